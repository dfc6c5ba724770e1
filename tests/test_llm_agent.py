import runpy
from pathlib import Path

from tests.model_server import ModelServer

EXAMPLE = Path(__file__).parents[1] / "examples" / "llm_agent" / "search.py"


def test_the_example_finds_a_front_within_its_budget(monkeypatch, capsys):
    with ModelServer({"answer": "bug"}) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        runpy.run_path(str(EXAMPLE))["main"]("scripted", "9000")
    rows = [line.split() for line in capsys.readouterr().out.partition("a ticket  nodes\n")[2].splitlines()]
    start, best = (next(row for row in rows if row[-1] == mark) for mark in ("start)", "best)"))
    assert float(best[0]) > float(start[0])
    assert float(best[1]) < float(start[1])
    assert server.tokens <= 9000
