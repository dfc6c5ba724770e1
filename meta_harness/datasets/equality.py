"""Whether an output is the answer that a case has for it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

from bt_harness.errors import ConfigurationError, InputError
from bt_harness.runtime.validation import Validator
from bt_harness.spec.operations import as_json, as_text, to_json

_JSON_SCALARS = (str, int, type(None))


def same_value(given: Any, wanted: Any) -> bool:
    """Whether two values are equal as values, however they are written.

    `wanted` may be plain JSON where `given` is a record, a set, a `Decimal` or a date. Floats match to nine
    digits.
    """
    given, wanted = _unwrapped(given), _unwrapped(wanted)
    if isinstance(given, float | Decimal) or isinstance(wanted, Decimal):
        return _same_number(given, wanted)
    if isinstance(given, _JSON_SCALARS):
        return bool(given == wanted)
    if isinstance(given, set | frozenset) or isinstance(wanted, set | frozenset):
        kinds = (list, tuple, set, frozenset)
        return isinstance(given, kinds) and isinstance(wanted, kinds) and _same_members(given, wanted)
    if isinstance(given, list | tuple):
        is_alike = isinstance(wanted, list | tuple) and len(given) == len(wanted)
        return is_alike and all(map(same_value, given, wanted))
    if isinstance(given, Mapping):
        return isinstance(wanted, Mapping) and _same_entries(given, wanted)
    return given == wanted or same_value(to_json(given), wanted) or _same_as_its_type(given, wanted)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    return value.tolist() if hasattr(value, "tolist") else value


def _same_number(given: Any, wanted: Any) -> bool:
    with suppress(ArithmeticError):
        if isinstance(given, float):
            is_number = isinstance(wanted, int | float | Decimal)
            return is_number and math.isclose(given, wanted, rel_tol=1e-9, abs_tol=1e-12)
        return Decimal(str(given)) == Decimal(str(wanted))
    return False


def _same_members(given: Collection[Any], wanted: Collection[Any]) -> bool:
    ours, theirs = ({as_json(member): member for member in members} for members in (given, wanted))
    # Only those that are written differently need comparing in pairs.
    unmatched = [member for text, member in theirs.items() if text not in ours]
    for text, member in ours.items():
        if text not in theirs:
            match = next((index for index, other in enumerate(unmatched) if same_value(member, other)), None)
            if match is None:
                return False
            del unmatched[match]
    return not unmatched


def _same_entries(given: Mapping[Any, Any], wanted: Mapping[Any, Any]) -> bool:
    if given.keys() != wanted.keys():
        # In JSON, every key is text.
        given, wanted = (
            {as_text(to_json(key)): part for key, part in each.items()} for each in (given, wanted)
        )
    return given.keys() == wanted.keys() and all(same_value(part, wanted[key]) for key, part in given.items())


def _same_as_its_type(given: Any, wanted: Any) -> bool:
    if type(wanted) is not type(given):
        kind: Any = type(given)
        validate = _validator_of(kind)
        try:
            # A key that the type would drop is a part of the answer that the output lacks.
            if not validate.knows_every_key(as_json(wanted)):
                return False
            wanted = validate.from_json(as_json(wanted))
        except (InputError, ConfigurationError):
            return False
    if hasattr(given, "model_fields_set"):
        return _same_entries(dict(given), dict(wanted))
    if dataclasses.is_dataclass(given):
        names = [field.name for field in dataclasses.fields(given)]
        return all(same_value(getattr(given, name), getattr(wanted, name)) for name in names)
    return bool(given == wanted)


@lru_cache(maxsize=256)
def _validator_of(kind: Any) -> Validator:
    return Validator(kind, "the answer")
