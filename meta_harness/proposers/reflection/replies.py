"""Talking to the proposer's model, and reading what it answers."""

from __future__ import annotations

import re
from textwrap import dedent
from typing import Any

from bt_harness.errors import SPOILED_REPLY_CODES, ModelError
from bt_harness.models import Model
from bt_harness.models.answers import Shape, fenced

Json = dict[str, Any]

_OBJECTS = {"type": "array", "items": {"type": "object"}}
_REPLY = {
    "type": "object",
    "properties": dict.fromkeys(["proposals", "edits", "look"], _OBJECTS),
    "anyOf": [{"required": [name]} for name in ("proposals", "edits", "look")],
}
_SPEC_START = re.compile(r"^[ \t]*(?:tree \w+ *(?:\(|->|$)|extern \w+ |def \w+\()", re.MULTILINE)


class Conversation:
    def __init__(self, model: Model, system: str) -> None:
        self.model, self.system = model, system
        self.messages: list[dict[str, str]] = []

    async def say(self, text: str) -> str:
        """What the model answers. Raises `ValueError` if that is empty, refused or cut off."""
        self.messages.append({"role": "user", "content": text})
        answer = "(nothing)"
        try:
            answer = await self._answer()
        except ModelError as error:
            if error.code in SPOILED_REPLY_CODES:
                raise ValueError(error.message) from error
            raise
        finally:
            self.messages.append({"role": "assistant", "content": answer})
        return answer

    async def _answer(self) -> str:
        return (await self.model.ask(list(self.messages), system=self.system)).text


def read_reply(text: str) -> Json:
    """An object with `proposals` or `look`. A whole spec counts as a proposal. Raises `ValueError`."""
    try:
        reply: Json = Shape(_REPLY).read(text)
    except ValueError:
        if not (specs := specs_in(text)):
            raise
        return {"proposals": [{"edits": [{"op": "rewrite", "text": specs[-1]}]}]}
    return {"proposals": [reply]} if reply.get("edits") else reply


def specs_in(text: str) -> list[str]:
    """The whole specs in a reply's fences, or the one that it ends with."""
    specs = []
    for part in map(unwrapped, fenced(text) or [text]):
        if (start := _SPEC_START.search(part)) and re.search(r"(?m)^\s*tree \w", part):
            specs.append(dedent(part[start.start() :]))
    return specs


def unwrapped(text: str) -> str:
    """Spec text without the fence or the node numbers that a model may have copied."""
    if text.lstrip().startswith("```"):
        text = next(iter(fenced(text)), text)
    return outside_strings(r"(?m:^ *\d+\| ?)", "  ", text).strip("\n")


def outside_strings(pattern: str, replacement: str, text: str) -> str:
    """`re.sub`, except within triple quotes."""
    either = re.compile(rf'"""[\s\S]*?"""(?!")|{pattern}')
    return either.sub(
        lambda found: found[0] if found[0].startswith('"""') else found.expand(replacement), text
    )
