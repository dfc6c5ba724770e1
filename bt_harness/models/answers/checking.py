"""Whether a JSON value is an answer of a given schema, and the Python value that it stands for."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from typing import Any

from bt_harness.errors import ConfigurationError, InputError
from bt_harness.runtime.validation import Validator

Schema = dict[str, Any]

_MOST_ERRORS = 200
_LARGEST_EXACT_FLOAT = 2**53
_DOUBTFUL_NUMBER = re.compile(r"\s*[-+]?(?:nan|inf|infinity|[1-9][0-9]{0,2}\.000)\s*", re.IGNORECASE)


class Checker:
    """With a type, pydantic decides, and the schema only words the problem. Without one, the schema does."""

    def __init__(self, schema: Schema, typed: Validator | None) -> None:
        self._schema, self._typed = schema, typed
        self._validator = _schema_validator(json.dumps(schema))

    def checked(self, value: Any) -> Any:
        """The value in its Python form. Raises `ValueError`, with what to tell the model."""
        errors = self._errors(value)
        if self._typed is None:
            _raise_best(errors)
            _refuse_stray_keys(value, self._schema, self._schema)
            return _whole(value) if self._schema.get("type") == "integer" else value

        _raise_best([error for error in errors if _would_be_guessed(error)])
        text = json.dumps(value)
        try:
            converted = self._typed.from_json(text)
        except InputError as error:
            _raise_best(errors)
            raise ValueError(str(error)) from None
        # A record may take names that its schema does not show.
        if not self._typed.knows_every_key(text):
            _refuse_stray_keys(value, self._schema, self._schema)
        return converted

    def _errors(self, value: Any) -> list[Any]:
        from referencing.exceptions import Unresolvable

        try:
            return list(islice(self._validator.iter_errors(value), _MOST_ERRORS))
        except (re.error, Unresolvable) as error:
            if self._typed:
                return []
            raise ConfigurationError(f"the JSON schema is not valid: {error}") from error


def _raise_best(errors: list[Any]) -> None:
    from jsonschema.exceptions import best_match

    if error := best_match(errors):
        raise ValueError(f"{error.json_path}: {error.message}" if error.path else error.message)


def _would_be_guessed(error: Any) -> bool:
    """Whether pydantic would accept by a guess what the schema refuses.

    It reads `true` as 1, 2024 as a time in 1970, and "nan" as a number.
    """
    from jsonschema.exceptions import best_match

    error = best_match([error])
    if error.validator == "format":
        return True
    if error.validator not in ("type", "anyOf", "enum", "const"):
        return False
    if isinstance(error.instance, str):
        return bool(_DOUBTFUL_NUMBER.fullmatch(error.instance))
    return isinstance(error.instance, int | float)


def _whole(number: float) -> int:
    if isinstance(number, float) and abs(number) >= _LARGEST_EXACT_FLOAT:
        raise ValueError(f"{number} has lost digits; write the whole number with no point or exponent")
    return int(number)


def _refuse_stray_keys(value: Any, schema: Any, root: Schema) -> None:
    """Optional fields fit anything, so a record that is wrapped or misspelled would read as an empty one."""
    if not isinstance(value, dict | list):
        return
    schema = _followed(schema, root)
    if isinstance(value, list):
        for item in value:
            _refuse_stray_keys(item, schema.get("items"), root)
        return
    fields, others = schema.get("properties", {}), schema.get("additionalProperties")
    if _echoes(value, schema):
        raise ValueError("that is the schema itself; send a value that follows it")
    is_open = others or schema.keys() & {"patternProperties", "allOf", "anyOf", "oneOf", "if"}
    stray = [key for key in value if key not in fields]
    missing = [key for key in fields if key not in value]
    if stray and missing and not is_open:
        raise ValueError(f"there is no field {stray[0]!r}; the fields are {', '.join(fields)}")
    for key, part in value.items():
        _refuse_stray_keys(part, fields.get(key, others), root)


def _echoes(value: dict[str, Any], schema: Schema) -> bool:
    if "properties" not in schema:
        return bool(value) and value == schema
    echoed = value.get("properties")
    fields = schema["properties"]
    return "properties" not in fields and isinstance(echoed, dict) and echoed.keys() == fields.keys()


def _followed(schema: Any, root: Schema) -> Schema:
    """The schema behind any `$ref` and any "this or null". Other alternatives are left as they are."""
    if not isinstance(schema, dict):
        return {}
    if str(schema.get("$ref")).startswith("#") and "properties" not in schema:
        target: Any = root
        for key in schema["$ref"].split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return _followed(target, root)
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1 and "properties" not in schema:
        return _followed(options[0], root)
    return schema


@lru_cache(maxsize=256)
def _schema_validator(schema_text: str) -> Any:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError, validators
    from referencing import Registry

    schema = json.loads(schema_text)
    try:
        # Checking formats would hold patterns to Python's syntax.
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(formats=()))
    except SchemaError as error:
        raise ConfigurationError(f"the JSON schema is not valid: {error.message}") from error
    keywords = {"multipleOf": _multiple_of, "pattern": _pattern, "format": _format}
    extended = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    # With an empty registry, a `$ref` is never fetched.
    return extended(schema, registry=Registry())


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[Exception]:
    """As decimals, since in binary 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield _error(f"{value!r} is not a multiple of {step}")


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[Exception]:
    if isinstance(value, str) and not _matcher(pattern)(value):
        yield _error(f"{value!r} does not match {pattern!r}")


def _format(validator: Any, name: str, value: Any, schema: Schema) -> Iterator[Exception]:
    if name in ("date", "date-time") and isinstance(value, str) and re.fullmatch(r"[-+]?[0-9.]+", value):
        yield _error(f"{value!r} is not a {name}; write it as in 2031-12-25")


def _error(message: str) -> Exception:
    from jsonschema import ValidationError

    return ValidationError(message)


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], object]:
    """pydantic's engine knows Unicode classes and takes linear time. Python's knows lookarounds."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        return re.compile(pattern).search
