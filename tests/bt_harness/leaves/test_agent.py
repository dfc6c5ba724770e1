import asyncio
import contextlib
from typing import Annotated

import pydantic
import pytest
from annotated_types import Interval

from bt_harness import ConfigurationError, Harness, Library, Res, ResourceError, SpecError, Status, Template
from bt_harness.leaves import add_agent
from bt_harness.leaves.agent import guarded_actions
from tests.model_server import ModelServer


class Ledger(list):
    pass


def call(tool, **arguments):
    return {"thought": "", "tool": tool, "arguments": arguments}


@pytest.fixture
def library():
    library = Library()

    @library.action
    async def lookup(order: str) -> dict:
        """Find an order."""
        await asyncio.sleep(0)
        return {"total": {"A1": 30}[order]}

    @library.action
    def refund(ledger: Res[Ledger], amount: Annotated[int, Interval(ge=1, le=50)]) -> None:
        ledger.append(amount)

    @library.action
    def wipe(ledger: Res[Ledger]) -> None:
        ledger.append("wiped")

    return library


def spec(options="", answer="str"):
    return f"""tree t -> answer, steps
  symbol answer: {answer}
  symbol steps: list[dict]
  action agent("Help.", steps=steps{options}) -> answer
"""


def run(library, *script, text=None):
    ledger = Ledger()
    with ModelServer(*script) as server:
        model = server.model(native_tools=False)
        result = Harness(text or spec(), library, model).run(resources=[ledger])
    return result, [step["result"] for step in result.outputs["steps"]], ledger, server


def test_tools_get_their_resources_and_the_model_gets_their_results(library):
    add_agent(library, allow=["lookup", "refund"])
    script = call("lookup", order="A1"), call("refund", amount=30), call("finish", answer="Refunded")
    result, results, ledger, server = run(library, *script)
    assert (result.outputs["answer"], results, ledger) == ("Refunded", ['{"total": 30}', "Done."], [30])
    assert server.calls[1].prompt == 'Result of lookup: {"total": 30}'
    assert "lookup(order: str): Find an order." in server.calls[0].text
    assert "wipe" not in server.calls[0].text
    assert "tools" not in server.calls[0].body
    assert result.usage.tokens == server.tokens


def test_tool_calls_show_in_the_trace(library):
    add_agent(library, allow=["lookup"])
    with ModelServer(call("lookup", order="A1"), call("finish", answer="30")) as server:
        trace = Harness(spec(), library, server.model()).run(trace=True).trace
    assert str(trace).splitlines()[1] == '  · lookup({"order": "A1"}) -> {"total": 30}'
    assert len(trace.to_json()[0]["notes"]) == 1


@pytest.mark.parametrize(
    ("rules", "options"),
    [
        ({"allow": ["lookup"]}, ""),
        ({"allow": ["*"], "deny": ["w*"]}, ""),
        ({"allow": ["*"]}, ', tools=["lookup"]'),
        ({"allow": ["*"], "confirm": ["wipe"], "approve": lambda name, arguments: False}, ""),
        ({"confirm": ["wipe"], "approve": lambda name, arguments: "no"}, ""),
    ],
)
def test_a_call_that_is_not_permitted_does_not_happen(library, rules, options):
    add_agent(library, **rules)
    script = call("wipe"), call("wipe"), call("llm", prompt="x"), call("finish", answer="Sorry")
    result, _, ledger, server = run(library, *script, text=spec(options))
    assert (result.outputs["answer"], ledger, len(server.calls)) == ("Sorry", [], 4)


def test_each_call_is_confirmed_with_its_checked_arguments(library):
    asked = []

    async def approve(name, arguments):
        asked.append((name, dict(arguments)))
        return arguments["amount"] < 20

    add_agent(library, confirm=["refund"], approve=approve)
    script = [call("refund", amount=amount) for amount in (10.0, 40, 999)]
    _, results, ledger, _ = run(library, *script, call("finish", answer=""))
    assert (asked, ledger) == ([("refund", {"amount": 10}), ("refund", {"amount": 40})], [10])
    assert "at most 50" in results[2]


def test_the_model_hears_of_its_mistakes_and_can_mend_them(library):
    add_agent(library, allow=["lookup"])
    script = [call("lookup", ordr="A1"), call("lookup"), call("lookup", order="Z"), "prose", "more prose"]
    script += [call("finish"), call("finish", answer="thirty"), call("finish", answer=30)]
    result, results, _, _ = run(library, *script, text=spec(answer="int"))
    assert result.outputs["answer"] == 30
    for text, clue in zip(
        results, ["'order'", "needs order", "KeyError", "'answer'", "must be int"], strict=True
    ):
        assert clue in text


def test_steps_are_bounded_and_the_last_calls_no_tool(library):
    add_agent(library, allow=["refund"])
    result, _, ledger, server = run(library, call("refund", amount=1), text=spec(", max_steps=3"))
    assert (result.status, result.error, ledger) == (Status.FAILURE, None, [1, 1])
    assert server.calls[2].schema["properties"]["tool"]["enum"] == ["finish"]
    assert len(server.calls) == 3 + 1  # The last step gets its repair.
    assert "last step" in server.calls[2].prompt


def test_every_kind_of_action_is_a_tool_and_text_stays_text(library):
    @library.action
    def echo(text: Template, times: int | None = 1):
        yield
        return text * (times or 1)

    @library.action
    def give_up() -> Status:
        return Status.FAILURE

    add_agent(library, allow=["echo", "give_up"])
    script = call("echo", text="{answer}", times=None), call("echo", text="x", times=20_000), call("give_up")
    _, results, _, _ = run(library, *script, call("finish", answer=""))
    assert results == ["{answer}", "x" * 16_000 + "\n[4,000 more characters were cut]", "The tool failed."]


def test_a_tool_uses_an_async_resource_on_the_loop_that_opened_it(library):
    class Pool:
        pass

    @library.resource
    @contextlib.asynccontextmanager
    async def pool() -> Pool:
        made = Pool()
        made.loop = asyncio.get_running_loop()
        yield made

    @library.action
    async def query(pool: Res[Pool]) -> bool:
        return pool.loop is asyncio.get_running_loop()

    add_agent(library, allow=["query"])
    assert run(library, call("query"), call("finish", answer=""))[1] == ["true"]


def test_records_are_explained_to_the_model_and_built_for_the_tool(library):
    class Parcel(pydantic.BaseModel):
        grams: int

    @library.action
    def weigh(parcels: list[Parcel]) -> int:
        return sum(parcel.grams for parcel in parcels)

    add_agent(library, allow=["weigh"])
    script = call("weigh", parcels=[{"grams": 2}, {"grams": 3}]), call("finish", answer={"grams": 5})
    result, results, _, server = run(library, *script, text=spec(answer="Parcel"))
    assert (result.outputs["answer"], results) == (Parcel(grams=5), ["5"])
    assert "grams" in server.calls[0].text


def test_a_tools_outage_is_the_runs(library):
    @library.action
    def fetch() -> str:
        raise ConnectionError("down")

    add_agent(library, allow=["fetch"])
    assert run(library, call("fetch"))[0].error.retryable


def test_a_spec_cannot_widen_the_tools_and_their_resources_are_checked_first(library):
    add_agent(library, allow=["refund"])
    with pytest.raises(SpecError, match="wipe"):
        Harness(spec(', tools=["wipe"]'), library)
    with ModelServer() as server, pytest.raises(ResourceError, match="Ledger"):
        Harness(spec(), library, server.model()).run()


@pytest.mark.parametrize(
    ("rules", "clue"),
    [
        ({}, "needs a tool"),
        ({"allow": "lookup"}, "lists"),
        ({"allow": ["*"], "deny": ["wipee"]}, "did you mean"),
        ({"confirm": ["wipe"]}, "approve"),
    ],
)
def test_bad_rules_are_refused(library, rules, clue):
    with pytest.raises(ConfigurationError, match=clue):
        add_agent(library, **rules)


def test_a_library_tells_which_actions_its_agents_guard(library):
    assert guarded_actions(library) == set()
    add_agent(library, allow=["lookup"], deny=["w*"])
    add_agent(library, confirm=["refund"], approve=lambda name, arguments: True, name="second")
    library.action(lambda: None, name="withdraw")
    assert guarded_actions(library) == {"wipe", "withdraw", "refund"}
