"""Text that a limit cut short. It is never passed on as if it were whole."""

import re
from typing import Any

from bt_harness.polaris.messages import CUT_MARK

# Some scripts put no spaces between words, so only a short tail is taken for a broken one.
_BROKEN_WORD = re.compile(r"\s\S{1,40}\Z")


def marked_as_cut(text: str) -> str:
    """The text without its last word, which may be half of one, and with a mark in its place."""
    return f"{_BROKEN_WORD.sub('', text).rstrip()} {CUT_MARK}"


def with_cuts_marked(value: Any, schema: Any) -> Any:
    """A server that enforces a schema closes a string at its `maxLength`, even in mid-word."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, str) and len(value) == schema.get("maxLength") and "enum" not in schema:
        return marked_as_cut(value)
    if isinstance(value, list):
        return [with_cuts_marked(item, schema.get("items")) for item in value]
    if isinstance(value, dict):
        fields = schema.get("properties", {})
        return {name: with_cuts_marked(item, fields.get(name)) for name, item in value.items()}
    return value
