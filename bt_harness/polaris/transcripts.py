"""Saving a debate or a session's memory, playing a debate back, and comparing two."""

import difflib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from bt_harness.errors import InputError
from bt_harness.files import read_text, write_file
from bt_harness.models.messages import encodable
from bt_harness.polaris.debate import Debate
from bt_harness.polaris.memory import Memory
from bt_harness.polaris.turns import finished_event

Saved = TypeVar("Saved", Debate, Memory)

MAX_BYTES = 50_000_000
_OPENING = {
    "question",
    "context",
    "actions",
    "task",
    "token_budget",
    "agent_timeout",
    "min_survivors",
    "agents",
}


def save(record: Debate | Memory, path: str | Path) -> None:
    """Write a debate or a memory to a file, as JSON.

    Args:
        record: What to save.
        path: The file.

    Raises:
        InputError: The file cannot be written.
    """
    text = json.dumps(record.model_dump(by_alias=True), indent=1, ensure_ascii=False)
    write_file(Path(path), encodable(text) + "\n")


def load(kind: type[Saved], path: str | Path) -> Saved:
    """Read what `save` wrote.

    Args:
        kind: `Debate` or `Memory`.
        path: The file, of 50 MB at most.

    Returns:
        The debate or the memory.

    Raises:
        InputError: The file cannot be read, or holds something else.
    """
    try:
        return kind.model_validate_json(read_text(Path(path), MAX_BYTES))
    except ValidationError as error:
        problems = {".".join(map(str, problem["loc"])): problem["msg"] for problem in error.errors()}
        place, why = next(iter(problems.items()))
        if "format" in problems:
            cause = "if a newer release wrote it, upgrade"
        else:
            cause = f"{place or 'the text'}: {why}"
        raise InputError(f"{path} is not a saved {kind.__name__.lower()} in format 1 ({cause})") from None


def replay(saved: Debate | str | Path, on_event: Callable[[dict[str, Any]], object] | None = None) -> Debate:
    """Build a debate again from its messages. No model is called.

    Args:
        saved: A debate, or its file.
        on_event: Gets the event with which each layer ended.

    Returns:
        The debate.

    Raises:
        InputError: The file is not a saved debate.
    """
    whole = saved if isinstance(saved, Debate) else load(Debate, saved)
    debate = Debate(**{name: getattr(whole, name) for name in _OPENING})
    for message in whole.messages:
        debate = debate.after(message)
        if on_event and message.source_layer != "convene":
            on_event(finished_event(debate))
    return debate.model_copy(update={"charged": whole.charged, "iteration": whole.iteration})


def compare(old: Debate | str | Path, new: Debate | str | Path) -> str:
    """Show how two debates differ.

    Args:
        old: A debate, or its file.
        new: Another.

    Returns:
        A unified diff whose lines name their round and layer. Times are left out, so equal runs give "".

    Raises:
        InputError: A file is not a saved debate.
    """
    before, after = (list(_lines(replay(debate))) for debate in (old, new))
    changes = difflib.unified_diff(before, after, "old", "new", n=0, lineterm="")
    return "".join(line + "\n" for line in changes)


def _lines(debate: Debate) -> Iterator[str]:
    yield from _flattened("debate", debate.model_dump(include=_OPENING, by_alias=True))
    for message in debate.messages:
        spent = message.metadata.model_dump(include={"token_count", "failures"}, by_alias=True)
        content = message.payload.model_dump(exclude={"kind"}, by_alias=True) | spent
        yield from _flattened(
            f"round {message.metadata.pipeline_iteration + 1} {message.source_layer}", content
        )


def _flattened(place: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _flattened(f"{place}.{key}", part)
    elif isinstance(value, list):
        for index, part in enumerate(value):
            yield from _flattened(f"{place}[{index}]", part)
    else:
        yield from (f"{place}: {line}" for line in str(value).splitlines())
