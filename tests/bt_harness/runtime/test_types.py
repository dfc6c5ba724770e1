"""What a leaf is given, for each kind of annotation."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NotRequired, Protocol, TypedDict
from uuid import UUID

import cloudpickle
import numpy as np
import pytest
from annotated_types import Gt, MaxLen, MultipleOf
from py_trees.common import OneShotPolicy
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from bt_harness import ConfigurationError, Harness, InputError, Library, SpecError
from bt_harness.images import Image


class Color(Enum):
    RED = "red"
    BLUE = "blue"


class Access(Flag):
    READ = 1
    WRITE = 2


@dataclass
class Visit:
    day: date
    guests: int = 1


class Point(NamedTuple):
    x: int
    y: int


class Item(BaseModel):
    price: Decimal


class Calendar(BaseModel):
    model_config = ConfigDict(strict=True)
    days: list[date]


class Folder(BaseModel):
    name: str
    folders: list["Folder"] = []


class Booking(TypedDict):
    day: date
    note: NotRequired[str]


class Greeter(Protocol):
    def greet(self) -> str: ...


class Robot:
    pass


DAY = date(2024, 3, 1)


def library_taking(hint, default=()):
    library = Library()

    def take(value):
        return [value]

    take.__annotations__ = {"value": hint}
    take.__defaults__ = default
    library.action(take)
    return library


def given(hint, argument, default=(), **inputs):
    call = "take" if argument is None else f"take({argument})"
    spec = f"tree t(x = null) -> got\n  action {call} -> got"
    result = Harness(spec, library_taking(hint, default)).run(inputs)
    if result.error:
        raise result.error.__cause__
    return result.outputs["got"][0]


@pytest.mark.parametrize(
    ("hint", "argument", "wanted"),
    [
        (date, '"2024-03-01"', DAY),
        (date | None, "null", None),
        (timedelta, "90", timedelta(seconds=90)),
        (Decimal, '"12.50"', Decimal("12.50")),
        (Decimal, "19.99", Decimal("19.99")),
        (Path, '"a/b.txt"', Path("a/b.txt")),
        (UUID, f'"{UUID(int=7)}"', UUID(int=7)),
        (bytes, '"hi"', b"hi"),
        (Visit, '{"day": "2024-03-01"}', Visit(DAY)),
        (Point, "[1, 2]", Point(1, 2)),
        (Booking, '{"day": "2024-03-01"}', {"day": DAY}),
        (list[Booking] | None, '[{"day": "2024-03-01"}]', [{"day": DAY}]),
        (set[int], "[1, 1, 2]", {1, 2}),
        (tuple[int, str], '[1, "a"]', (1, "a")),
        (Color, '"red"', Color.RED),
        (Color | None, '"red"', Color.RED),
        (Literal[Color.RED], '"red"', Color.RED),
        (OneShotPolicy, '"ON_COMPLETION"', OneShotPolicy.ON_COMPLETION),
        (Access, "3", Access.READ | Access.WRITE),
        (list[Color], '["red", "blue"]', [Color.RED, Color.BLUE]),
        (dict[str, Item], '{"a": {"price": "1.50"}}', {"a": Item(price=Decimal("1.50"))}),
        (dict[int, date], '{"1": "2024-03-01"}', {1: DAY}),
        (list[int | None], "[1, null]", [1, None]),
        (int | str, '"3"', "3"),
        (Calendar, '{"days": ["2024-03-01"]}', Calendar(days=[DAY])),
        (Folder, '{"name": "a", "folders": [{"name": "b"}]}', Folder(name="a", folders=[Folder(name="b")])),
        (Annotated[str, AfterValidator(str.upper)], '"a"', "A"),
        (Annotated[list[str], BeforeValidator(str.split)], '"a b"', ["a", "b"]),
        (Annotated[Decimal, Gt(0)], '"0.1"', Decimal("0.1")),
    ],
    ids=str,
)
def test_a_leaf_gets_the_type_that_it_asks_for(hint, argument, wanted):
    assert repr(given(hint, argument)) == repr(wanted)


def test_a_symbols_value_is_converted_as_a_literal_is():
    assert given(datetime, "x", x="2024-03-01T12:00:00Z") == datetime(2024, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("hint", "argument", "message"),
    [
        (date, '"2024-13-01"', "'value' must be date .*month value is outside"),
        (date, "null", "'value' must be date"),
        (Visit, '{"guests": 2}', r"must be Visit \(day: Field required\)"),
        (dict[str, Item], '{"a": {"price": "free"}}', r"dict\[str, Item\] \(a.price: "),
        (list[int | None], '["many"]', "valid integer"),
        (list[PositiveInt], "[1, 0]", "1: Input should be greater than 0"),
        (Annotated[str, MaxLen(2)], '"abc"', "at most 2 characters"),
        (Annotated[int, Field(multiple_of=5, le=20)], "7", "multiple of 5"),
        (Annotated[int, MultipleOf(5)], "7", "multiple of 5"),
        (Annotated[date, Gt(DAY)], '"2020-01-01"', "greater than 2024-03-01"),
        (OneShotPolicy, '"ONCE"', "the names are ON_COMPLETION, "),
        (Robot, '"r2"', "instance of Robot"),
    ],
    ids=str,
)
def test_a_value_that_does_not_fit_is_refused(hint, argument, message):
    with pytest.raises(InputError, match=message):
        given(hint, argument)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Robot, Robot()),
        (Greeter, Robot()),
        (Visit, Visit(DAY)),
        (np.ndarray, np.zeros(3)),
        (list[np.ndarray], [np.zeros(3)]),
        (Callable[[int], int], abs),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_object_of_the_right_type_passes(hint, value):
    got = given(hint, "x", x=value)
    assert got is value or got[0] is value[0]


def test_a_leaf_may_change_a_typed_dict_in_place():
    library = Library()

    @library.action
    def count(seen: dict[str, int]) -> None:
        seen["a"] = seen.get("a", 0) + 1

    spec = (
        "tree t -> seen\n  symbol seen: dict = {}\n  sequence\n    action count(seen)\n    action count(seen)"
    )
    assert Harness(spec, library).run().outputs == {"seen": {"a": 2}}


@pytest.mark.parametrize(
    ("hint", "default"),
    [(int, (Field(default=3, le=5),)), (Annotated[int, Field(default=3, le=5)], ())],
    ids=["as the default", "as a note"],
)
def test_a_field_gives_its_default_and_its_limits(hint, default):
    assert given(hint, None, default) == 3
    assert "value: int (at most 5) = 3" in str(library_taking(hint, default).signatures["take"])
    with pytest.raises(SpecError, match="at most 5"):
        given(hint, "99", default)
    with pytest.raises(InputError, match="at most 5"):
        given(hint, "x", default, x=99)


def test_a_field_with_no_default_is_required():
    with pytest.raises(SpecError, match="needs the argument"):
        given(str, None, (Field(description="Who"),))


def test_a_default_factory_is_called_each_time():
    library = library_taking(list[int], (Field(default_factory=list),))
    harness = Harness("tree t -> got\n  action take -> got", library)
    harness.run().outputs["got"][0].append(1)
    assert harness.run().outputs == {"got": [[]]}


def test_an_image_is_made_from_its_bytes_or_its_uri_and_never_from_a_name():
    image = Image(b"GIF89a")
    assert given(Image, "x", x=b"GIF89a") == given(Image, "x", x=str(image)) == image
    assert "value: list[image]" in str(library_taking(list[Image]).signatures["take"])
    with pytest.raises(InputError, match="input 'photo' must be an image"):
        Harness("tree t(photo: image)\n  check true").run({"photo": "cat.gif"})


def test_a_type_that_cannot_be_validated_is_refused_at_registration():
    with pytest.raises(ConfigurationError, match="action take: 'value' cannot have the type str"):
        library_taking(Annotated[str, Field(pattern="(")])


def test_a_library_that_has_converted_can_go_to_a_worker():
    library = cloudpickle.loads(cloudpickle.dumps(library_taking(date)))
    assert Harness('tree t -> d\n  action take("2024-03-01") -> d', library).run().outputs == {"d": [DAY]}


@pytest.mark.parametrize(
    ("kind", "value", "held"),
    [("float", 2, 2.0), ("int", 2.0, 2), ("int", np.int8(2), 2), ("float", Decimal("0.5"), 0.5)],
)
def test_a_number_converts_where_nothing_is_lost(kind, value, held):
    outputs = Harness(f"tree t(x: {kind}) -> x\n  check true").run({"x": value}).outputs
    assert repr(outputs["x"]) == repr(held)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("int", "3"),
        ("int", True),
        ("int", 2.5),
        ("float", True),
        ("float", 10**400),
        ("bool", 1),
        ("str", b""),
    ],
    ids=lambda each: str(each)[:9],
)
def test_a_symbol_takes_no_other_kind_of_value(kind, value):
    with pytest.raises(InputError, match=f"must be {kind}, not"):
        Harness(f"tree t(x: {kind})\n  check true").run({"x": value})


def test_plain_types_do_not_load_pydantic():
    program = """
import sys
from bt_harness import Harness
Harness("tree t(x: float, xs: list[str], d: dict)\\n  check x > 0").run({"x": 1, "xs": ("a",), "d": {}})
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
