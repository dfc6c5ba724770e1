"""DSPy, LangGraph and OpenAI's client, as they are, against a loopback model server."""

import asyncio
import json
import pickle
import re
import runpy
from pathlib import Path
from typing import Literal

import cloudpickle
import pytest

from bt_harness import BudgetError, Harness, Library, ModelScope, unwrap, wrap
from bt_harness.models import Ceiling
from meta_harness import measure
from meta_harness.evaluation.metrics import Metric
from tests.model_server import ModelServer, Says, http_error

EXAMPLES = Path(__file__).parents[3] / "examples" / "wrapping"
# The frameworks leave their connections for the garbage collector to close.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def fill_fields(call):
    """Answers "billing" for each field that DSPy asks for, and to anything else."""
    wanted = re.findall(r"<(\w+)>\n\{", call.prompt.partition("Output format")[2])
    return "\n".join(f"<{name}>\nbilling\n</{name}>" for name in wanted) or "billing"


@pytest.fixture
def server():
    with ModelServer(fill_fields) as server:
        yield server


@pytest.fixture
def dspy(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path))
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "true")  # Or DSPy downloads its table of models.
    dspy = pytest.importorskip("dspy")
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=True, disk_cache_dir=str(tmp_path))
    model = dspy.LM("openai/gpt-4o-mini", model_type="chat", api_base=server.url, api_key="x", num_retries=0)
    with dspy.context(lm=model, adapter=dspy.XMLAdapter()):
        yield dspy


@pytest.fixture
def program(dspy):
    class Triage(dspy.Module):
        def __init__(self):
            self.summarize = dspy.ChainOfThought(dspy.Signature("ticket -> problem", "Keep {braces}."))
            self.route = dspy.Predict("problem -> team")

        def forward(self, ticket, verbose=False):
            return self.route(problem=self.summarize(ticket=ticket).problem)

    return Triage()


def test_a_dspy_program_is_metered_and_traced(program, server):
    result = wrap(program).run({"ticket": "Charged twice"}, trace=True)
    assert result.outputs["result"].team == "billing"
    assert (result.usage.tokens, result.usage.calls) == (server.tokens, 2)
    assert result.usage.usd > 0
    assert "Keep {braces}." in server.calls[0].text
    assert result.trace.spans[0].notes == [
        'summarize: ticket="Charged twice" -> reasoning="billing", problem="billing"',
        'route: problem="billing" -> team="billing"',
    ]
    assert result.trace.to_json()[0]["writes"] == {"result": {"team": "billing"}}


def test_dspys_examples_and_metrics_serve_as_they_are(dspy, program):
    examples = [dspy.Example(ticket="Lost", team=team).with_inputs("ticket") for team in ("billing", "post")]

    def evaluate(harness, example):
        team = harness.run(dict(example.inputs())).outputs["result"].team
        return dspy.Prediction(score=team == example.team, feedback=f"It is {example.team}.")

    for evaluator, feedback in [(evaluate, "It is post."), (Metric(), 'team was "billing", wanted "post"')]:
        measured = measure(wrap(program), evaluator, examples)
        assert (measured.objectives, measured.outcomes[1].feedback) == ([0.5], feedback)


def test_a_proposer_is_told_what_each_predictor_is_told(dspy):
    class Route(dspy.Signature):
        ticket: str = dspy.InputField()
        team: Literal["billing", "post"] = dspy.OutputField(desc="who answers")

    (leaf,) = wrap(dspy.Predict(Route)).library.signatures.values()
    assert "instructions: ticket -> team: Literal['billing', 'post'] (who answers)" in leaf.doc


def test_new_instructions_go_to_a_copy_of_the_program(dspy, program, server):
    harness = wrap(program)
    spec = str(harness.spec).replace("Keep {{braces}}.", "Be terse.")
    harness.edited(spec).run({"ticket": "Charged twice"})
    assert "Be terse." in server.calls[0].text
    better = unwrap(spec, program)
    assert type(better) is type(program)
    assert better.summarize.predict.signature.instructions == "Be terse."
    assert better.route.signature.instructions == program.route.signature.instructions
    assert program.summarize.predict.signature.instructions == "Keep {braces}."


def test_copies_of_a_program_leave_its_models_history_behind(dspy, program):
    program.set_lm(dspy.settings.lm)
    program(ticket="Lost")
    better = unwrap(wrap(program).spec, program)
    assert (len(program.route.lm.history), better.route.lm.history) == (2, [])
    assert better(ticket="Lost").team == "billing"


@pytest.mark.parametrize("kind", ["Predict", "ChainOfThought"])
def test_the_inputs_of_dspys_own_modules_are_their_signatures(dspy, kind):
    harness = wrap(getattr(dspy, kind)("context, question -> answer"))
    assert harness.run({"context": ["a", "b"], "question": "why"}).outputs["result"].answer == "billing"


def test_async_and_parallel_dspy_calls_are_metered(dspy, server):
    class Waiting(dspy.Module):
        def __init__(self):
            self.ask = dspy.Predict("question -> answer")

        async def aforward(self, question):
            return await self.ask.acall(question=question)

    class Fanning(Waiting):
        def forward(self, question):
            pairs = [(self.ask, {"question": f"{question} {n}"}) for n in range(3)]
            return dspy.Parallel(disable_progress_bar=True)(pairs)

    usages = [wrap(kind()).run({"question": "why"}).usage for kind in (Waiting, Fanning)]
    assert [usage.calls for usage in usages] == [1, 3]
    assert sum(usage.tokens for usage in usages) == server.tokens


def test_a_reply_from_dspys_cache_has_its_cost_but_spends_no_budget(program, server):
    harness, ceiling = wrap(program), Ceiling(tokens=100_000)
    with ModelScope(ceiling):
        first, second = (harness.run({"ticket": "Charged twice"}).usage.tokens for _ in range(2))
    assert first == second == ceiling.spent.tokens == server.tokens


def test_dspys_own_tracking_still_works_and_calls_outside_runs_are_left_alone(dspy, program, server):
    with dspy.track_usage() as tracker:
        usage = wrap(program).run({"ticket": "Charged twice"}).usage
    assert tracker.get_total_tokens()["openai/gpt-4o-mini"]["total_tokens"] == usage.tokens == server.tokens
    program(ticket="Lost parcel")
    assert usage.tokens < server.tokens


def test_a_worker_process_gets_the_configured_model(dspy, program):
    sent = cloudpickle.dumps(wrap(program).blueprint())
    with dspy.context(lm=None):
        assert pickle.loads(sent)(None).run({"ticket": "Lost"}).outputs["result"].team == "billing"


def test_the_trace_names_the_predictor_whose_reply_could_not_be_read(program, server):
    server.script = [fill_fields, "No idea."]
    result = wrap(program).run({"ticket": "Lost"}, trace=True)
    assert result.trace.spans[0].notes[-1] == 'route: problem="billing" -> (it failed)'


def test_an_outage_under_dspy_is_an_outage(program, server):
    server.script = [http_error(503)]
    assert wrap(program).run({"ticket": "Lost"}).error.retryable


@pytest.fixture
def graph(server):
    chat = pytest.importorskip("langchain_openai").ChatOpenAI(model="m", base_url=server.url, api_key="x")
    return runpy.run_path(str(EXAMPLES / "with_langgraph.py"))["build_graph"](chat)


def graph_harness(graph, asynchronous=False):
    library, state = Library(), {"text": "Charged twice", "summarizing": "s", "routing": "r"}

    async def wait():
        await asyncio.sleep(0)
        return await graph.ainvoke(state)

    library.action(wait if asynchronous else lambda: graph.invoke(state), name="triage")
    return Harness("tree t\n  action triage", library)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_langgraph_graph_in_any_leaf_is_metered_and_traced(graph, server, asynchronous):
    result = graph_harness(graph, asynchronous).run(trace=True)
    assert (result.usage.tokens, result.usage.calls, result.usage.usd) == (server.tokens, 2, None)
    assert result.trace.spans[0].notes == ["summarize: Charged twice -> billing", "route: billing -> billing"]


def test_missing_usage_is_unknown(graph, server):
    server.script = [Says("billing", usage=None)]
    assert graph_harness(graph).run().usage.tokens is None


def test_a_spent_budget_stops_either_framework_at_once(graph, program, server):
    for harness, inputs in [(graph_harness(graph), {}), (wrap(program), {"ticket": "Lost"})]:
        server.calls.clear()
        with ModelScope(Ceiling(tokens=1)) as scope:
            assert harness.run(inputs).error
        assert isinstance(scope.error, BudgetError)
        assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("name", "needs", "tokens"),
    [("dspy", "dspy", 30_000), ("langgraph", "langgraph", 6_000), ("openai", "openai", 6_000)],
)
@pytest.mark.usefixtures("dspy")
def test_the_examples_run(name, needs, tokens, server, tmp_path, monkeypatch, capsys):
    pytest.importorskip(needs)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    questions = [{"question": f"Who reads form {n}?", "answers": [{"text": "Sales"}]} for n in range(6)]
    file = tmp_path / "questions.json"
    file.write_text(json.dumps({"data": [{"paragraphs": [{"context": "Sales reads.", "qas": questions}]}]}))
    arguments = [str(file)] * (name == "openai") + ["scripted", "scripted", tokens]
    runpy.run_path(str(EXAMPLES / f"with_{name}.py"))["main"](*arguments)
    assert capsys.readouterr().out.endswith("answer: billing\n")
    # What another client spends is known only after each call.
    assert server.tokens < 1.2 * tokens
