"""Each main feature through each interface that offers it, at a usual size and at ten times that.

python benchmarks/interfaces.py [WORD]      only the features whose names hold WORD

A time is the best of several, as the caller waits for it. A command's includes starting its process.
The fitted leaf has n-grams alone, as without the `embeddings` extra, unless BTH_EMBEDDINGS names a model.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from functools import cache
from itertools import count
from pathlib import Path

import httpx2
from timing import duration

from bt_harness import Harness, Library, check_spec, parse_bt_spec, print_spec
from bt_harness.fitted import names_in
from bt_harness.interop.btcpp import export_xml, import_xml
from bt_harness.protocol import ProcessTool, ToolClient
from meta_harness import Budget, answered_right, demo, distill, optimize, read_cases
from meta_harness.evaluation.heuristic import structural_score
from meta_harness.report import render_report

BTH = str(Path(sys.executable).with_name("bth"))
INTERFACES = ("Python", "Frames", "CLI", "HTTP")
ROUNDS, RULES, CASES, CALLS = 3, 40, 1000, 2
DAYS_IN = r"""
def days_in(text: str, so_far: int) -> int:
    import re
    found = re.search(r"(\d+) days", text)
    return so_far + int(found[1]) if found else so_far
"""
_serial = count()


def router(rules):
    """Every text is new, so that no cache of parsed specs answers."""
    stamp = next(_serial)
    lines = [f"tree route{rules}(text: str, amount: int) -> team", "  symbol team: str", "  selector"]
    for rule in range(rules):
        lines += ["    sequence", f'      condition mentions(text, word="w{rule}v{stamp}")']
        lines += [f"      check amount > {rule}", f'      set team = "t{rule}"']
    return "\n".join([*lines, '    set team = "general"', ""])


def saved(name, text):
    Path(name).write_text(text)
    return Path(name)


def bth(*words):
    return subprocess.run([BTH, *map(str, words)], check=True, capture_output=True).stdout


class Server:
    def __init__(self, opened):
        specs = [saved("fitted.bt", classifying())]
        for times in (1, 10):
            specs.append(saved(f"router{times}.bt", router(RULES * times)))
            specs.append(saved(f"written{times}.bt", written(CALLS * times)))
        words = [BTH, "serve", *specs, "--port", "0", "--allow-code"]
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        opened.enter_context(process)
        opened.callback(process.terminate)
        address, key = (process.stdout.readline().strip().partition("=")[2] for _ in range(2))
        client = httpx2.Client(base_url=address, headers={"X-API-Key": key}, timeout=120, trust_env=False)
        self.client = opened.enter_context(client)

    def ask(self, path, body=None):
        return self.client.request("POST" if body else "GET", path, json=body).raise_for_status()

    def job(self, **parameters):
        with self.client.stream("GET", "/api/polarislink/stream") as events:
            id = self.ask("/api/polarislink/compute/dispatch", {"parameters": parameters}).json()["jobId"]
            end = next(line for line in events.iter_lines() if line.endswith(("_completed", "_failed")))
        assert end.endswith("_completed"), self.ask(f"/api/polarislink/compute/jobs/{id}").text
        return id


def checking(times, server, opened):
    rules = RULES * times
    return f"{4 * rules + 2:,} nodes", {
        "Python": lambda: check_spec(parse_bt_spec(router(rules)), Library()),
        "CLI": lambda: bth("check", saved("a.bt", router(rules))),
        "HTTP": lambda: server.ask("/playground/check", {"spec": router(rules)}).json()["size"],
    }


def formatting(times, server, opened):
    rules = RULES * times
    return f"{4 * rules + 2:,} nodes", {
        "Python": lambda: print_spec(parse_bt_spec(router(rules))),
        "CLI": lambda: bth("fmt", saved("a.bt", router(rules).replace("  ", "\t"))),
    }


def written(calls):
    """A tree that passes a text through that many calls of a function."""
    lines = [DAYS_IN, f"tree due{calls}(text: str) -> days", "  symbol days: int = 0", "  sequence"]
    return "\n".join([*lines, *["    action days_in(text, days) -> days"] * calls, ""])


@cache
def classifying():
    """A tree of one `classify`. Its file is in the cache, where every interface finds it."""
    agent = 'tree route(ticket: str) -> team\n  action llm("{ticket}") -> team'
    cases = [{"ticket": case["ticket"], "team": case["team"]} for case in demo.make_cases(1500, seed=4)]
    [name] = names_in(distill(agent, cases, agreement=0.6).best_spec)
    call = f'classify(ticket, "{name}", confidence=0)'
    return f"tree classified(ticket: str) -> team\n  action {call} -> team\n"


def ways_to_call(spec, inputs, server, opened):
    """`spec` is one of the files that the server serves. `inputs` makes those of one call."""
    harness, tool = Harness(Path(spec)), ProcessTool([BTH, "tool", spec])
    opened.callback(tool.abort)
    client, same = ToolClient(tool), inputs()
    assert harness.run(same).outputs == client.call(same)
    return {
        "Python": lambda: harness.run(inputs()),
        "Frames": lambda: client.call(inputs()),
        "CLI": lambda: bth("run", spec, *(f"--input={name}={value}" for name, value in inputs().items())),
        "HTTP": lambda: server.ask(f"/v1/harnesses/{harness.spec.entry.name}/call", inputs()),
    }


def calling(times, server, opened):
    inputs = {"text": "No rule knows this ticket.", "amount": 5}
    return f"{4 * RULES * times + 2:,} nodes", ways_to_call(f"router{times}.bt", inputs.copy, server, opened)


def calling_written(times, server, opened):
    inputs = {"text": "Payment is due in 30 days."}
    return f"{CALLS * times} calls of a `def`", ways_to_call(
        f"written{times}.bt", inputs.copy, server, opened
    )


def calling_fitted(times, server, opened):
    words = " ".join(case["ticket"] for case in demo.make_cases(10 * times, seed=7)).split()[: 40 * times]
    text = " ".join(words)

    def inputs():
        """Every text is new, so that no remembered prediction answers."""
        return {"ticket": f"{next(_serial)} {text}"}

    return f"a text of {len(words)} words", ways_to_call("fitted.bt", inputs, server, opened)


def example(cases):
    cases = demo.make_cases(cases, seed=5)
    return saved("triage.bt", demo.SPEC), saved("cases.jsonl", "\n".join(map(json.dumps, cases))), cases


def ways_to_score(text, cases, server):
    spec, file = saved("scored.bt", text), saved("cases.jsonl", "\n".join(map(json.dumps, cases)))

    def in_python():
        for model in Path(os.environ["BTH_CACHE"]).glob("fitted/*.model"):
            model.touch()  # So it is read again, and has no predictions to remember.
        harness = Harness(spec)
        return sum(answered_right(harness, case).objectives for case in read_cases(file, harness))

    return f"{len(cases):,} cases", {
        "Python": in_python,
        "CLI": lambda: bth("score", spec, "--cases", file),
        "HTTP": lambda: server.job(kind="score", spec=text, cases=cases),
    }


def scoring(times, server, opened):
    return ways_to_score(demo.SPEC, demo.make_cases(CASES * times, seed=5), server)


def scoring_written(times, server, opened):
    cases = [{"text": f"Payment is due in {days} days.", "days": days} for days in range(200 * times)]
    return ways_to_score(written(1), cases, server)


def scoring_fitted(times, server, opened):
    made = demo.make_cases(200 * times, seed=5)
    cases = [{"ticket": f"{case['ticket']} #{n}", "team": case["team"]} for n, case in enumerate(made)]
    return ways_to_score(classifying(), cases, server)


def scoring_structure(times, server, opened):
    rules = RULES * times
    return f"{4 * rules + 2:,} nodes", {
        "Python": lambda: structural_score(parse_bt_spec(router(rules)), Library()),
        "CLI": lambda: bth("score", saved("a.bt", router(rules))),
        "HTTP": lambda: server.job(kind="score", spec=router(rules)),
    }


def optimizing(times, server, opened):
    spec, file, cases = example(200 * times)
    held, target = demo.make_cases(100 * times, seed=6), 0.8
    validation = saved("held.jsonl", "\n".join(map(json.dumps, held)))
    return f"{len(cases):,} cases, to a score of {target}", {
        "Python": lambda: optimize(spec, answered_right, train=cases, validation=held, target=target),
        "CLI": lambda: bth("optimize", spec, "--cases", file, "--validation", validation, "--target", target),
        "HTTP": lambda: server.job(spec=demo.SPEC, cases=cases, validation=held, target=target),
    }


def optimizing_structure(times, server, opened):
    """The optimizer's tool takes no cases and no budget, so it has one round of that many proposals."""
    spec, most, tool = saved("triage.bt", demo.SPEC), 20 * times, ProcessTool([BTH, "tool", "--meta"])
    opened.callback(tool.abort)
    client = ToolClient(tool)
    return f"{most:,} candidates", {
        "Python": lambda: optimize(spec, budget=Budget(most)),
        "Frames": lambda: client.call({"baseSpec": demo.SPEC, "proposals": most, "maxImprovements": 1}),
        "CLI": lambda: bth("optimize", spec, "--evaluations", most),
        "HTTP": lambda: server.job(spec=demo.SPEC, evaluations=most),
    }


def exporting(times, server, opened):
    rules = RULES * times
    return f"{4 * rules + 2:,} nodes", {
        "Python": lambda: export_xml(router(rules)),
        "CLI": lambda: bth("export", saved("a.bt", router(rules))),
    }


def importing(times, server, opened):
    xml = export_xml(router(RULES * times)).xml

    def renamed():
        return xml.replace("amount", f"amount{next(_serial)}").replace("team", f"team{next(_serial)}")

    return f"{4 * RULES * times + 2:,} nodes", {
        "Python": lambda: str(import_xml(renamed()).spec),
        "CLI": lambda: bth("import", saved("a.xml", renamed())),
    }


def reporting(times, server, opened):
    cases = demo.make_cases(200 * times, seed=5)
    id = server.job(spec=demo.SPEC, cases=cases, evaluations=1000 * times)
    run = Path(".bth-server/jobs", id, "run")
    return f"{len(cases):,} cases, {1000 * times:,} evaluations", {
        "Python": lambda: render_report(run),
        "CLI": lambda: bth("report", run, "--out", "-"),
        "HTTP": lambda: server.ask(f"/runs/{id}/report.html"),
    }


FEATURES = {
    "Check": checking,
    "Format": formatting,
    "Run a call": calling,
    "Run written leaves": calling_written,
    "Run a fitted leaf": calling_fitted,
    "Score on cases": scoring,
    "Score a written leaf": scoring_written,
    "Score a fitted leaf": scoring_fitted,
    "Score the structure": scoring_structure,
    "Optimize on cases": optimizing,
    "Optimize the structure": optimizing_structure,
    "Export XML": exporting,
    "Import XML": importing,
    "Report": reporting,
}


def seconds(work):
    """Quick work is repeated for a while, so that it is seen warm. Slow work is done once."""
    times = []
    while sum(times) < 0.3 or (len(times) < ROUNDS and sum(times) < 3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def main(word=""):
    print(f"| Feature | Usual size | {' | '.join(INTERFACES)} |\n|{'---|' * (2 + len(INTERFACES))}")
    with ExitStack() as opened:
        folder = opened.enter_context(tempfile.TemporaryDirectory())
        opened.enter_context(chdir(folder))
        os.environ |= {"BTH_CACHE": f"{folder}/cache", "PYTHONDONTWRITEBYTECODE": ""}
        os.environ.setdefault("BTH_EMBEDDINGS", "off")
        server = Server(opened)
        for name in (name for name in FEATURES if word.lower() in name.lower()):
            sizes, found = [], {}
            for times in (1, 10):
                size, ways = FEATURES[name](times, server, opened)
                sizes.append(size)
                for interface, work in ways.items():
                    found.setdefault(interface, []).append(seconds(work))
            cells = {key: f"{duration(a)} → {duration(b)} ({b / a:.1f}x)" for key, (a, b) in found.items()}
            print(f"| {name} | {sizes[0]} | {' | '.join(cells.get(i, '') for i in INTERFACES)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
