"""One evaluation as plain data: for the store, and for the way back from a worker."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bt_harness import Trace
from bt_harness.spec.messages import shorten
from meta_harness.evaluation.scores import Evaluation

MOST_SPANS, LONGEST_TRACE, DEEPEST_VALUE = 2000, 200_000, 40
LONGEST_OUTPUT = 1000
_PLAIN = Evaluation(None)
_DETAILS = slice(2, 8)
"""An evaluation's fields from `feedback` to `usd`."""
_NAMED = ("unset", "judge_tokens", "judge_usd", "simulators")
_OF_EPISODES = ("rewards", "steps", "facts", "demonstration")
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}


def digest_of(text: str) -> int:
    """Names a spec by its canonical text."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), signed=True)


def storable(text: str) -> str:
    """Half of a surrogate pair fits neither SQLite nor JSON in UTF-8."""
    return text if text.isascii() else text.encode(errors="replace").decode()


@dataclass(frozen=True)
class SavedTrace:
    """Prints as the `Trace` did."""

    text: str
    spans: list[dict[str, Any]]

    @classmethod
    def of(cls, trace: Trace | SavedTrace) -> SavedTrace:
        if isinstance(trace, SavedTrace):
            return trace
        kept = trace.spans
        if len(kept) > MOST_SPANS:
            kept = [*kept[: MOST_SPANS // 2], *kept[-MOST_SPANS // 2 :]]
        spans = _rebuilt(_plain([span.to_json() for span in kept]), {})
        return cls(storable(_without_middle(str(trace))), spans)

    def to_json(self) -> list[dict[str, Any]]:
        return self.spans

    def __str__(self) -> str:
        return self.text


def _without_middle(text: str) -> str:
    """The end of a trace has the node that decided."""
    if len(text) <= LONGEST_TRACE:
        return text
    return f"{text[: LONGEST_TRACE // 2]}\n…\n{text[-LONGEST_TRACE // 2 :]}"


class Likeness:
    """Stands for an object that cannot be rebuilt without running code: it has its text and attributes."""

    def __init__(self, text: str, attributes: Mapping[str, Any]) -> None:
        vars(self).update(attributes, _text=text)

    def __repr__(self) -> str:
        return str(vars(self)["_text"])


def packed(evaluation: Evaluation, *, observed: bool = True) -> list[Any]:
    """A row that ends where the rest would hold only defaults. Its rarest fields go last, by name."""
    visits = None if evaluation.visits is None else f"{evaluation.visits:x}"
    row: list[Any] = [evaluation.objectives, evaluation.labels, visits]
    is_observed = observed and evaluation.symbols is not None
    if is_observed or evaluation[_DETAILS] != _PLAIN[_DETAILS]:
        row += [storable(evaluation.feedback), storable(evaluation.error), evaluation.malformed]
        row += [evaluation.reported, evaluation.tokens, evaluation.usd]
    if is_observed:
        traces = [[saved.text, _plain(saved.spans)] for saved in map(SavedTrace.of, evaluation.traces)]
        row += [_plain(evaluation.inputs), _plain(evaluation.symbols), traces]
        row.append(_plain(list(evaluation.samples)))
    named = {name: value for name in _NAMED if (value := getattr(evaluation, name))}
    if observed:
        named |= {name: _plain(list(value)) for name in _OF_EPISODES if (value := getattr(evaluation, name))}
    if evaluation.given:
        named["given"] = {name: _brief(value) for name, value in evaluation.given.items()}
    if named:
        row.append(named)
    return row


def unpacked(row: list[Any], records: Mapping[str, Any]) -> Evaluation:
    """The evaluation that `packed` gave the row for. `records` are the library's pydantic models, by name."""
    named: dict[str, Any] = {}
    if isinstance(row[-1], dict):
        row, named = row[:-1], dict(row[-1])
    objectives, labels, visits = row[:3]
    for name in named.keys() & {"steps", "demonstration"}:
        named[name] = _rebuilt(named[name], records)
    named["visits"] = visits and int(visits, 16)
    if len(row) > 9:
        named["inputs"] = _rebuilt(row[9], records)
        named["symbols"] = _rebuilt(row[10], records)
        named["traces"] = [SavedTrace(text, _rebuilt(spans, {})) for text, spans in row[11]]
        named["samples"] = _rebuilt(row[12], records)
    return Evaluation(objectives and tuple(objectives), tuple(labels), *row[3:9], **named)


def _brief(value: Any) -> Any:
    """An output as JSON for people to read, or as the start of its text if it is long."""
    if isinstance(value, str):
        return storable(shorten(value, LONGEST_OUTPUT))
    plain = _plain(value)
    text = str(plain)
    return plain if len(text) <= LONGEST_OUTPUT and "'$'" not in text else _brief(_text_of(value))


def _plain(value: Any, within: tuple[int, ...] = (), objects: int = 0) -> Any:
    """JSON, in which `{"$": [kind, …]}` holds what JSON has no word for.

    `within` has the ids of the containers around the value, and `objects` counts the objects among them.
    """
    kind = type(value)
    if value is None or kind is bool:
        return value
    if kind is str:
        return storable(value)
    if kind is int:
        return value if abs(value) < 2**63 else {"$": ["int", hex(value)]}
    if kind is float:
        return value if math.isfinite(value) else {"$": ["float", str(value)]}
    if id(value) in within or len(within) > DEEPEST_VALUE:
        return {"$": ["object", "…", {}]}

    def inner(part: Any, more: int = 0) -> Any:
        return _plain(part, (*within, id(value)), objects + more)

    if isinstance(value, list):
        return list(map(inner, value))
    if isinstance(value, dict):
        if all(type(key) is str and key.isascii() and key != "$" for key in value):
            return {key: inner(part) for key, part in value.items()}
        return {"$": ["dict", [[inner(key), inner(part)] for key, part in value.items()]]}
    if kind in _COLLECTIONS.values():
        return {"$": [kind.__name__, list(map(inner, value))]}
    for scalar, exact in ((str, str.__str__), (int, int), (float, float)):
        if isinstance(value, scalar):
            return _plain(exact(value))
    if kind is Likeness:
        return {"$": ["object", repr(value), inner({k: v for k, v in vars(value).items() if k != "_text"})]}
    if hasattr(kind, "model_construct"):
        return {"$": ["record", kind.__name__, inner(dict(value))]}
    names: Any = ()
    if objects < 2:  # A simulator's objects can reach everything, so only the nearest are described.
        names = getattr(kind, "__dataclass_fields__", None) or getattr(value, "__dict__", ())
    attributes = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    return {"$": ["object", storable(shorten(_text_of(value), 1000)), inner(attributes, 1)]}


def _text_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _rebuilt(data: Any, records: Mapping[str, Any]) -> Any:
    if type(data) is list:
        return [_rebuilt(part, records) for part in data]
    if type(data) is not dict:
        return data
    if "$" not in data:
        return {key: _rebuilt(part, records) for key, part in data.items()}
    kind, *parts = _rebuilt(data["$"], records)
    if kind == "record":
        return records[parts[0]].model_construct(**parts[1]) if parts[0] in records else parts[1]
    if kind == "object":
        return Likeness(*parts)
    if kind == "int":
        return int(parts[0], 16)
    return {"float": float, "dict": dict, **_COLLECTIONS}[kind](parts[0])
