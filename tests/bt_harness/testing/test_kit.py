import asyncio

import pytest

from bt_harness import ConfigurationError, Harness, Library, Res, SpecError, Status
from bt_harness.leaves import add_agent
from bt_harness.testing import Doubles, MockClock, ScriptedModel

library = Library()


class Database: ...


@library.action
async def lookup(database: Res[Database], order: str, shop: str = "eu") -> int:
    raise AssertionError("the real leaf ran")


@library.action
async def rest():
    await asyncio.sleep(0)


def test_a_scripted_model_replies_in_turn_or_by_words_and_says_when_it_has_run_out():
    spec = 'tree t(q: str) -> a\n symbol a: list[int]\n action llm("{q}") -> a'
    model = ScriptedModel([1], lambda request: [len(request.messages)], when={"fail": ConnectionError()})
    results = [Harness(spec, model=model).run({"q": q}) for q in ("one", "fail", "two", "three")]
    assert [r.outputs.get("a") or r.error.code for r in results] == [[1], "outage", [2], "script_ended"]
    assert [request.messages[-1]["content"] for request in model.requests] == ["one", "fail", "two", "three"]


def test_a_double_keeps_the_signature_and_needs_no_resources():
    doubles = Doubles(library)
    double = doubles.replace("lookup", Status.FAILURE, lambda order, shop: len(order))
    harness = Harness('tree t -> n\n action lookup("abc") -> n', doubles)
    assert [harness.run().outputs for _ in range(3)] == [{}, {"n": 3}, {"n": 3}]
    assert double.calls == [{"order": "abc", "shop": "eu"}] * 3
    assert library.leaves["lookup"].function is lookup
    with pytest.raises(SpecError, match="must be str"):
        Harness("tree t\n action lookup(1)", doubles)
    with pytest.raises(ConfigurationError, match="did you mean 'lookup'"):
        doubles.replace("lookop")


def test_an_agent_calls_the_double_of_a_tool_and_not_the_real_one():
    own, refunds = Library(), []
    own.action(lambda amount: refunds.append(amount), name="refund")
    add_agent(own, allow=["refund"])
    doubles = Doubles(own)
    double = doubles.replace("refund")
    for used, amount in [(own, 1), (doubles, 2), (own, 3)]:
        model = ScriptedModel(
            {"thought": "", "tool": "refund", "arguments": {"amount": amount}},
            {"thought": "", "tool": "finish", "arguments": {"answer": "Done."}},
        )
        assert (
            Harness('tree t -> a\n action agent("Refund.") -> a', used, model).run().outputs["a"] == "Done."
        )
    assert (refunds, double.calls) == ([1, 3], [{"amount": 2}])


def test_a_double_of_one_second_ends_after_ten_ticks_of_a_tenth():
    doubles = Doubles(library)
    doubles.replace("rest", seconds=1)
    with Harness("tree t\n action rest", doubles).start() as run:
        run.skip_waits(0)
        run.tick(dt=0)
        assert [run.tick(dt=0.1) for _ in range(10)] == [Status.RUNNING] * 9 + [Status.SUCCESS]


def test_the_clock_jumps_over_back_off():
    doubles, clock = Doubles(library), MockClock()
    doubles.replace("lookup", ConnectionError(), ConnectionError(), 7)
    harness = Harness('tree t -> n\n retry(times=3, delay=10)\n  action lookup("a") -> n', doubles)
    result = clock.run(harness, trace=True)
    assert (result.outputs, clock.now) == ({"n": 7}, 30)
    assert [span.start for span in result.trace] == [0, 0, 10, 30]


def test_a_slow_double_times_out_and_async_work_takes_no_time():
    doubles, clock = Doubles(library), MockClock()
    slow = doubles.replace("lookup", 7, seconds=600)
    spec = (
        'tree t\n timeout(seconds=60)\n  sequence\n   action rest\n   action llm("?")\n   action lookup("a")'
    )
    result = clock.run(Harness(spec, doubles, ScriptedModel("yes")), trace=True)
    assert (result.error.code, slow.halts, clock.now) == ("timeout", 1, pytest.approx(60))
    assert [span.start for span in result.trace] == [0] * 5
