import json
from datetime import date, datetime
from typing import Literal

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness import Harness, Library
from bt_harness.errors import ConfigurationError, ModelError
from bt_harness.models import Model, blocking
from bt_harness.models.answers import Shape, without_reasoning
from tests.model_server import ModelServer
from tests.mutating import mutations

LABEL = {"enum": ["billing", "bug", "bug report"]}
POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
INT, BOOL = {"type": "integer"}, {"type": "boolean"}
NUMBER, TEXT, OBJECT = {"type": "number"}, {"type": "string"}, {"type": "object"}
STARS, TOXIC, LETTER = {"enum": [1, 2, 3, 4, 5]}, {"enum": ["toxic", "safe"]}, {"enum": ["A", "B"]}


class Address(pydantic.BaseModel):
    city: str | None = None


class Person(pydantic.BaseModel):
    name: str | None = None
    title: str | None = None
    age: int | None = None
    born: datetime | None = None
    address: Address | None = None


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
        ("-$40", NUMBER, -40),
        ("$-1,200.50", NUMBER, -1200.5),
        ("\N{MINUS SIGN}12", INT, -12),
        (".5", NUMBER, 0.5),
        ("**Rating:** 4", STARS, 4),
        ("6 boxes hold 7 each.\n\n**Answer:**\n42", INT, 42),
        ("6 times 7 is 42. So the answer is $\\boxed{42}$.", INT, 42),
        ("6 * 7 = 42\n#### 42", INT, 42),
        ("1.10", {"enum": ["1.1", "1.10"]}, "1.10"),
        ('{"answer": 3}', {"enum": ["2", "3"]}, "3"),
        ("The answer is C++.", {"enum": ["C", "C++"]}, "C++"),
        ("non-toxic", {"enum": ["toxic", "non-toxic"]}, "non-toxic"),
        ("(b)", LETTER, "B"),
        ("1.10", TEXT, "1.10"),
        ("Multiply 6 by 7.</think>42", INT, 42),
        ("Multiply 6 by 7.</think>42", None, "42"),
        ('Maybe {"answer": 41}. </think> {"answer": 42}', INT, 42),
        ('It is [5" or so</think>42', None, "42"),
        ("[THINK]41?[/THINK]42", None, "42"),
        ('Sure. <think>{"x": 1}</think> {"x": 2}', POINT, {"x": 2}),
        ("End with the </think> tag.", None, "End with the </think> tag."),
        ("Write `</think>` there", None, "Write `</think>` there"),
        ('{"tip": "end</think>\\n{}"}', OBJECT, {"tip": "end</think>\n{}"}),
        ('{"tip": "write <answer>{}</answer>"}', OBJECT, {"tip": "write <answer>{}</answer>"}),
        ('So:\n```json\n{"tip": "<answer>{}</answer> ```"}\n```', OBJECT, {"tip": "<answer>{}</answer> ```"}),
        ('{"Person": {"name": "Ann"}}', Person, Person(name="Ann")),
        ('{"age": "3"}', Person, Person(age=3)),
        ("{}", Person, Person()),
        ('{"x": 1, "why": "because"}', POINT, {"x": 1, "why": "because"}),
        (json.dumps(POINT) + '\n{"x": 1}', POINT, {"x": 1}),
        ("Here is the list: [1, 2].", list[int], [1, 2]),
        (r'{"answer": "\\frac{1}{2} \\times \\beta"}', TEXT, r"\frac{1}{2} \times \beta"),
        (r'{"answer": "if a:\n\ttext = 1\r\nnext\ni = 0"}', TEXT, "if a:\n\ttext = 1\r\nnext\ni = 0"),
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
        ('{"a": oops, "inner": {"x": 1}}', POINT),
        ("{'outer': {\"x\": 1}}", POINT),
        ('{"x": 1} or {"x": 2}', POINT),
        ('{"x": 1} No, it is {"x": "unknown"}', POINT),
        ('{"x": 1}, or better {"x": 2,', POINT),
        ('{"x": 1, "x": 2}', POINT),
        ('I cannot tell. For example: {"x": 1}', POINT),
        ("<answer>1</answer> <answer>2</answer>", INT),
        ("Q1\nAnswer: 1\nQ2\nAnswer: 2", INT),
        ("```\n6\n```\ntimes 7 makes 42", INT),
        ("```\nbug\n```\nOn second thought, billing.", LABEL),
        *[(text, NUMBER) for text in ("2 million", "2^2", "2k", "1/2", "5%", "(40)", "- 40", "5!", "1,250")],
        *[(text, NUMBER) for text in ("half of 10", "under 5", "minus 3", "2²", "0.33...", "1,5", "--4")],
        ("1.000", INT),
        ("9007199254740993.0", INT),
        ('{"confidence": 0.9}', NUMBER),
        ("Rating: 0.5", STARS),
        ("Rating: -3", STARS),
        ("0.85", {"enum": [0, 1]}),
        ('{"answer": 1.10}', {"enum": ["1.1", "1.10"]}),
        *[(text, TOXIC) for text in ("This text is non-toxic.", "Far from safe", "toxic?", "~~toxic~~")],
        ('{"not": "toxic"}', TOXIC),
        ("A good guess would be the second one", LETTER),
        ("The text is clear", {"enum": ["text", "clear"]}),
        ("Yes, but not really", BOOL),
        ("As shown in [1], I cannot say.", list[int]),
        ('{"error": "I cannot answer"}', TEXT),
        ('{"answer": "cut o', TEXT),
        ('{"Human": {"name": "Ann"}}', Person),
        ('{"Name": "Ann", "age": 3}', Person),
        ('{"address": {"Address": {"city": "Oslo"}}}', Person),
        ('[{"Person": {"name": "Ann"}}]', list[Person]),
        (json.dumps(Person.model_json_schema()), Person),
        (json.dumps(Person.model_json_schema()), Person.model_json_schema()),
        (json.dumps(OBJECT), OBJECT),
        ("Call print({}) to see.", Person),
        *[(text, Person) for text in ('{"age": true}', '{"born": 1990}', '{"born": "1990"}')],
        ('{"answer": "nan"}', float),
        (r'{"answer": "\frac{1}{2} \times \beta"}', TEXT),
        *[(f'{{"answer": "{text}"}}', TEXT) for text in (r"2 \times 3", r"a \neq b", r"$\nu$", r"C:\temp")],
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


NEUTRAL = [
    "{}",
    "**{}**",
    "`{}`",
    "{}.",
    "The answer is {}.",
    "Answer: {}",
    "```\n{}\n```",
    '{{"answer": "{}"}}',
]
NEUTRAL += [
    "<answer>{}</answer>",
    "Sure! Here is the result:\n```text\n{}\n```",
    "First 7, then 9.\nAnswer: {}",
]
CHATTY = [
    "{} apples",
    "After 3 tries I get {}",
    "{}, I hope",
    "Step 1: {}",
    "{}\n\nAs in [2].",
    "I rate it {} of 10",
]
CHANGING = [
    "not {}",
    "non-{}",
    "{} million",
    "{}k",
    "{}%",
    "{}^2",
    "{}/3",
    "twice {}",
    "below {}",
    "hardly {}",
]
CHANGING += ["{} or 77", "{}-ish", "√{}", "anything but {}", "{}?", "{} squared", "{}-free", "negative {}"]
REASONING = ["{}", '<think>{{"answer": 77}} or safe</think>{}', "Maybe <answer>77</answer>.</think>{}"]
REASONING += ["<thinking>\nAnswer: safe\n</thinking>\n\n{}", "77 [or\n</think>\n{}"]


@st.composite
def known_values(draw):
    """A schema, a value of it, and a way that people write that value."""
    if draw(st.booleans()):
        label = draw(st.sampled_from(["toxic", "safe", "very safe"]))
        return {"enum": ["toxic", "safe", "very safe"]}, label, draw(st.sampled_from([label, label.title()]))
    schema, value = draw(
        st.tuples(st.just(INT), st.integers(-(10**12), 10**12))
        | st.tuples(st.just(NUMBER), st.integers(-(10**8), 10**8).map(lambda n: (2 * n + 1) / 8))
    )
    sign = draw(st.sampled_from(["-", "\N{MINUS SIGN}"] if value < 0 else ["", "+"]))
    digits = format(abs(value), draw(st.sampled_from(["", ","])))
    return schema, value, sign + draw(st.sampled_from(["", "$", "£"])) + digits


def reading(text, schema):
    """What `ask` makes of a reply, without the cost of a call."""
    try:
        return [Shape(schema).read(without_reasoning(text))]
    except ValueError:
        return []


@settings(derandomize=True, deadline=None, max_examples=300)
@given(known_values(), *map(st.sampled_from, (NEUTRAL, CHATTY, CHANGING, REASONING)))
def test_a_wrapped_value_is_read_as_itself_or_refused(known, neutral, chatty, changing, reasoning):
    schema, value, written = known

    def read_in(phrase):
        return reading(reasoning.format(neutral.format(phrase)), schema)

    assert read_in(written) == [value]
    assert read_in(chatty.format(written)) in ([value], [])
    assert read_in(changing.format(written)) == []


PIECES = [
    "</think>",
    "<think>",
    "<answer>",
    "</answer>",
    "```",
    "{}",
    "[",
    '"',
    "\\",
    "\\frac",
    "\n",
    " ",
    "é",
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(st.sampled_from(PIECES)).map("".join),
    st.sampled_from(["{}", "Here it is: {} Done.", "```json\n{}\n```", "<answer>{}</answer>"]),
    st.sampled_from(REASONING),
)
def test_text_inside_a_record_is_never_taken_for_markup(tip, wrapping, reasoning):
    assert reading(reasoning.format(wrapping.format(json.dumps({"tip": tip}))), OBJECT) == [{"tip": tip}]


def test_a_damaged_reply_is_read_or_refused():
    samples = [form.format('{"name": "A", "x": -1.5e3, "answer": [4]}') for form in NEUTRAL + REASONING]
    for damaged in mutations([*samples, "The answer is $\\boxed{-1,200}$."], 300):
        for schema in (INT, STARS, TEXT, POINT, Person, list[int]):
            json.dumps(reading(damaged, schema), allow_nan=False, default=str)


@pytest.mark.parametrize(
    "piece", ['{"', '\\"', "<think>", "<answer>", "```", " ", "the ", "1,", "answer is "]
)
def test_a_model_that_repeats_itself_is_refused_in_time(piece):
    assert reading("[" + piece * 50_000, INT) == []


class Order(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    days: list[date]
    price: float = pydantic.Field(multiple_of=0.01)
    name: str = pydantic.Field(pattern=r"^\p{L}+$")
    parts: list["Order"] = []


@pytest.mark.parametrize("leaf", ["llm", "vote"])
@pytest.mark.parametrize("kind", ["Order", "list[Order]"])
@pytest.mark.parametrize("is_wrapped", [True, False])
def test_a_record_that_pydantic_accepts_is_accepted(leaf, kind, is_wrapped):
    order = {"days": ["2024-03-01"], "price": 19.99, "name": "Zoë"}
    order["parts"] = [dict(order)]
    sent, wanted = order, Order.model_validate_json(json.dumps(order))
    if kind != "Order":
        sent, wanted = [sent], [wanted]
    reply = json.dumps({"answer": sent} if is_wrapped else sent)
    library = Library()
    library.type(Order)
    model = Model(create_adapter=lambda config: lambda request: reply)
    harness = Harness(
        f'tree t -> order\n  symbol order: {kind}\n  action {leaf}("hi") -> order', library, model
    )
    assert harness.run().outputs == {"order": wanted}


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
