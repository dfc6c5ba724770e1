from typing import Literal

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness.errors import ConfigurationError, ModelError
from bt_harness.models import Model, blocking
from tests.model_server import ModelServer

LABEL = {"enum": ["billing", "bug", "bug report"]}
POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
INT, BOOL = {"type": "integer"}, {"type": "boolean"}


def read(text, schema=None):
    return blocking(Model(create_adapter=lambda config: lambda request: text).ask("hi", schema=schema)).value


@pytest.mark.parametrize(
    ("text", "schema", "value"),
    [
        ('{"answer": "bug"}', LABEL, "bug"),
        ('{"label": "Bug"}', LABEL, "bug"),
        ("**Billing.**", LABEL, "billing"),
        ("This is a bug report, clearly.", LABEL, "bug report"),
        ("<think>billing? {</think>\nbug", LABEL, "bug"),
        ("billing?\n</think>\n\nbug", LABEL, "bug"),
        ("Not billing. <answer>bug</answer>", LABEL, "bug"),
        ("It is a clear B", {"enum": ["A", "B"]}, "B"),
        ("```\nbug\n```\nIt is not billing.", LABEL, "bug"),
        ('Sure!\n```json\n{"x": 1}\n```\nAs in [1].', POINT, {"x": 1}),
        (
            '```python\nprint({})\n```\n```json\n{"x": 1}\n```\nNo, rather:\n```\n{"x": 2}\n```',
            POINT,
            {"x": 2},
        ),
        ('Use {braces} so: {"x": 3, "s": "}"} and so on', POINT, {"x": 3, "s": "}"}),
        ('{"x": 1, "code": "```json\\n{}\\n```"}', {"type": "object"}, {"x": 1, "code": "```json\n{}\n```"}),
        ("It makes 1,250 in all.", INT, 1250),
        ('{"answer": 4.0}', INT, 4),
        ('{"answer": "42"}', INT, 42),
        ("Yes, it is.", BOOL, True),
        ("False", BOOL, False),
        ('["a"]', list[str], ["a"]),
        ("<think>hm</think> Use the <think> tag", None, "Use the <think> tag"),
        ("Run:\n```sh\nls\n```", None, "Run:\n```sh\nls\n```"),
    ],
)
def test_the_answer_is_found(text, schema, value):
    found = read(text, schema)
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("billing or bug", LABEL),
        ("This is not a bug", LABEL),
        ("debugging", LABEL),
        ('{"answer": "other", "why": "like a bug"}', LABEL),
        ("3 plus 4", INT),
        ("2.5", INT),
        ("true", INT),
        ("No idea", BOOL),
        ('{"answer": NaN}', {"type": "number"}),
        ('{"answer": 1e999}', {"type": "number"}),
        ('{"outer": {"x": 1}, "broken', POINT),
        pytest.param("[" * 100_000, POINT, id="deep"),
        pytest.param("{ " * 100_000, POINT, id="unclosed"),
    ],
)
def test_a_doubtful_answer_is_no_answer(text, schema):
    with pytest.raises(ModelError, match="does not fit"):
        read(text, schema)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from([*'{}[]":, \n', "```", "x", "1", "bug", "answer", "<think>", "</think>"])))
def test_any_text_gives_a_fitting_value_or_a_model_error(parts):
    try:
        value = read("".join(parts), LABEL)
    except ModelError:
        return
    assert value in LABEL["enum"]


def test_one_repair_is_told_what_was_wrong_and_is_counted():
    with ModelServer({"x": "one"}, {"x": 1}, "no") as server:
        reply = blocking(server.model().ask("hi", schema=POINT))
        assert (reply.value, reply.tokens) == ({"x": 1}, server.tokens)
        assert "$.x: 'one' is not of type 'integer'" in server.calls[1].prompt
        with pytest.raises(ModelError, match="after a repair") as caught:
            blocking(server.model().ask("hi", schema=POINT))
    assert (len(server.calls), caught.value.retryable) == (4, False)


def test_a_pydantic_type_is_a_schema():
    class Finding(pydantic.BaseModel):
        level: Literal["low", "high"]

    assert read('{"answer": [{"level": "low"}]}', list[Finding]) == [Finding(level="low")]


def test_a_long_list_of_choices_is_not_paid_for_twice():
    choices = [f"intent_{n}" for n in range(20)]
    with ModelServer("intent_7") as server:
        blocking(server.model().ask(f"Pick from {choices}", schema={"enum": choices}))
        blocking(server.model().ask("Pick", schema={"enum": choices}))
    assert [call.text.count("intent_19") for call in server.calls] == [1, 1]


def test_a_bad_schema_is_refused():
    with pytest.raises(ConfigurationError, match="schema"):
        read("1", {"type": "whole number"})
