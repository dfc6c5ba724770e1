import asyncio
import functools
import inspect
import pickle
from enum import Enum
from typing import Annotated, Literal

import cloudpickle
import openai
import pytest
import trio
from annotated_types import Interval
from hypothesis import given
from hypothesis import strategies as st

from bt_harness import ConfigurationError, InputError, Prompt, SpecError, report_usage, unwrap, wrap
from meta_harness import Budget, answered_right, measure, optimize
from tests.model_server import DROP, ModelServer, http_error


class Mode(Enum):
    LIVE = "live"
    TEST = "test"


def agent(
    question: str,
    system: Prompt = "Answer briefly.",
    key: str = "sk-secret",
    depth: Annotated[int, Interval(ge=1, le=9)] = 3,
    *,
    tone: Literal["dry", "warm"] = "dry",
    dry_run: bool = True,
    mode: Mode = Mode.TEST,
) -> tuple:
    """Answers a question."""
    report_usage(tokens=depth, usd=0.5)
    return question, system, key, depth, tone, dry_run, mode


def edited(function, old, new):
    text = str(wrap(function).spec)
    assert old in text
    return text.replace(old, new)


def test_only_annotated_defaults_are_in_the_spec():
    harness = wrap(agent)
    assert str(harness.spec) == (
        "tree agent(question: str) -> result\n"
        '  action agent(question=question, system="Answer briefly.", depth=3, tone="dry") -> result\n'
    )
    result = harness.run({"question": "why"})
    assert result.outputs["result"] == agent("why")
    assert (result.usage.tokens, result.usage.usd) == (3, 0.5)
    with pytest.raises(SpecError, match="no argument 'dry_run'"):
        harness.edited(edited(agent, "depth=3", "dry_run=false"))


def test_the_unwrapped_function_is_called_like_the_original():
    better = unwrap(edited(agent, 'briefly.", depth=3', 'at length.", depth=7'), agent)
    assert better("why") == agent("why", "Answer at length.", depth=7)
    assert better("why", "Shout.", "k", 2, dry_run=False) == agent("why", "Shout.", "k", 2, dry_run=False)
    assert (better.__name__, better.__doc__) == ("agent", "Answers a question.")
    assert inspect.signature(better).parameters["depth"].default == 7
    assert "depth=7" in str(wrap(better).spec)
    assert agent("why")[3] == 3


@given(st.text('{}a."\\\n ', max_size=12))
def test_a_prompt_reaches_the_function_as_it_was_written(text):
    def echo(a: str, prompt: Prompt = text):
        return prompt

    harness = wrap(echo)
    assert harness.run({"a": "filled"}).outputs == {"result": text}
    assert unwrap(str(harness.spec), echo)("filled") == text


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("briefly.", "{question}", "has a {hole}"),
        ("depth=3", "depth=len(question)", "must be a literal"),
        ("question=question", 'question="why"', "must stay the input"),
        ("  action", '  selector\n    check question == ""\n    action', "only the arguments"),
    ],
)
def test_an_edit_that_a_function_cannot_express_is_refused(old, new, reason):
    with pytest.raises(InputError, match=reason):
        unwrap(edited(agent, old, new), agent)


async def on_asyncio(text, /, suffix: Prompt = "!"):
    await asyncio.sleep(0)
    report_usage(tokens=2)
    return text + suffix


async def on_trio(text, /, suffix: Prompt = "!"):
    await trio.sleep(0)
    report_usage(tokens=2)
    return text + suffix


@pytest.mark.parametrize(
    ("function", "run"), [(on_asyncio, lambda f, x: asyncio.run(f(x))), (on_trio, trio.run)]
)
def test_an_async_function_stays_async(function, run):
    result = wrap(function).run({"text": "hi"})
    assert (result.outputs["result"], result.usage.tokens) == ("hi!", 2)
    better = unwrap(edited(function, '"!"', '"?"'), function)
    assert inspect.iscoroutinefunction(better)
    assert run(better, "hi") == "hi?"


class Bot:
    def reply(self, text: "str | None", suffix: "Prompt" = "!", client: "Unimported" = None):  # noqa: F821
        return f"{text}{suffix}"

    __call__ = reply


@pytest.mark.parametrize(
    "function", [Bot(), Bot().reply, functools.partial(Bot.reply, None), functools.cache(Bot().reply)]
)
def test_any_callable_will_do(function):
    assert wrap(function).run({"text": None}).outputs == {"result": "None!"}
    assert unwrap(edited(function, '"!"', '"?"'), function)("hi") == "hi?"


def out_of_range(depth: Annotated[int, Interval(ge=1)] = 0): ...


def streaming():
    yield ""


@pytest.mark.parametrize(
    ("wrong", "message"),
    [(Bot, "is a class"), ("text", "not a str"), (streaming, "generator"), (out_of_range, "at least 1")],
)
def test_what_cannot_be_wrapped_is_named(wrong, message):
    with pytest.raises(ConfigurationError, match=message):
        wrap(wrong)


def test_a_wrapped_function_travels_to_a_worker_with_its_origin():
    harness = pickle.loads(cloudpickle.dumps(wrap(agent).blueprint()))(None)
    assert harness.run({"question": "why"}).outputs["result"][0] == "why"
    assert harness.origin.objection(harness.edited(edited(agent, "briefly.", "{question}")).spec)


@pytest.mark.parametrize(
    ("step", "code", "retryable"),
    [
        (http_error(503), "outage", True),
        (DROP, "outage", True),
        (http_error(400, "Your credit balance is too low"), "no_credit", False),
        (http_error(400), "bad_request", False),
    ],
)
def test_a_clients_error_is_told_from_a_wrong_answer(step, code, retryable):
    def ask(text: str):
        return client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])

    with (
        ModelServer(step) as server,
        openai.OpenAI(base_url=server.url, api_key="x", max_retries=0) as client,
    ):
        error = wrap(ask).run({"text": "hi"}).error
    assert (error.code, error.retryable) == (code, retryable)


def test_a_search_tunes_a_function():
    def evaluate(harness, question):
        *_, depth, tone, _, _ = harness.run({"question": question}).outputs["result"]
        return (tone == "warm") - abs(depth - 7)

    result = optimize(wrap(agent), evaluate, train=["a", "b"], target=1, budget=Budget(evaluations=2000))
    assert unwrap(result.best_spec, agent)("why")[3:6] == (7, "warm", True)


def test_a_search_with_no_model_gives_a_prompt_examples_and_keeps_its_placeholder():
    def shout(word: str, prompt: Prompt = "Say it. The word is {word}."):
        prompts.add(prompt)
        return word.upper() if "Example" in prompt else word

    prompts, cases = set(), [{"word": word, "result": word.upper()} for word in ["ant", "bee", "cat", "dog"]]
    result = optimize(wrap(shout), answered_right, train=cases, budget=Budget(evaluations=200))
    assert unwrap(result.best_spec, shout)("elk") == "ELK"
    assert all("{word}" in prompt for prompt in prompts)


def test_a_proposing_model_may_change_each_prompt():
    def chain(text: str, first: Prompt = "Read.", second: Prompt = "Reply."):
        return ("Mind" in first) + ("Mind" in second)

    def evaluate(harness, text):
        return harness.run({"text": text}).outputs["result"] / 2

    edits = [{"op": "append", "node": 1, "name": name, "value": "Mind it."} for name in ("first", "second")]
    with ModelServer({"proposals": [{"diagnosis": "Careless.", "edits": edits}]}) as server:
        options = {"proposer_model": server.model(), "target": 1, "budget": Budget(evaluations=200)}
        result = optimize(wrap(chain), evaluate, train=list("abc"), **options)
    assert unwrap(result.best_spec, chain)("d") == 2


def test_an_agents_error_is_not_hidden_by_the_evaluator_that_misses_its_result():
    def answer(question: str) -> str:
        raise OSError("the index is gone")

    def evaluate(harness, case):
        return harness.run({"question": case}).outputs["result"] == "Yes"

    with pytest.raises(Exception, match=r"KeyError: 'result', after the run had failed: .*the index is gone"):
        measure(wrap(answer), evaluate, ["Why?"])


def test_a_reported_call_may_leave_a_note_in_the_trace():
    def answer(question: str, system: Prompt = "Be brief.") -> str:
        report_usage(tokens=3, note="It read: passage 7")
        return question

    assert wrap(answer).run({"question": "Why?"}, trace=True).trace.spans[0].notes == ["It read: passage 7"]
    assert wrap(answer).run({"question": "Why?"}).usage.tokens == 3
    assert answer("Outside any run") == "Outside any run"


def test_wrap_says_when_nothing_is_marked_for_tuning(caplog):
    def marked(question: str, system: Prompt = "Be brief."): ...

    def unmarked(question: str, system: str = "Be brief."): ...

    wrap(marked), wrap(unmarked)
    assert [message.partition(";")[0] for message in caplog.messages] == [
        "a search has nothing to tune in unmarked"
    ]
