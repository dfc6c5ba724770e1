"""JSON from clients: no NaN, no half characters, and room left to nest it in a reply.

A parser holds the interpreter's lock until it is done, which for millions of values is most of a second. So a
large text is cut at its commas, and other threads get their turns between the pieces.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from bt_harness.protocol.frames import parse
from meta_harness.server.wire import Refusal

PIECE_BYTES = 2**16
MAX_NESTING = 100

_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")] = 1
_STEPS[list(b"]}")] = -1
_SPACE = b" \t\r\n"
_CLOSERS = {b"[": b"]", b"{": b"}"}


def parse_body(body: bytes) -> Any:
    """The value of a JSON text. Raises a `Refusal` if there is none."""
    try:
        if len(body) <= PIECE_BYTES and body.count(b"[") + body.count(b"{") <= MAX_NESTING:
            return parse(body)
        return _Outline(body).value(0, len(body), 1)
    except ValueError as error:
        why = str(error)
        if len(body) > PIECE_BYTES:
            why = why.partition(" at line ")[0]  # That is a place in one piece.
        raise Refusal(400, f"the body is not valid JSON: {why}") from None


class _Outline:
    """A text, and the depth of each comma and colon that is not in a string."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._commas = np.zeros(len(text), np.int8)
        self._colons = np.zeros(len(text), np.int8)
        depth = 0
        in_string = False
        is_escaped = False
        for start in range(0, len(text), PIECE_BYTES):
            piece = text[start : start + PIECE_BYTES]
            if is_escaped:
                piece = b"_" + piece[1:]
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            codes = np.frombuffer(piece, np.uint8)
            quoted = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
            depths = depth + np.cumsum(_STEPS[codes] * ~quoted)
            if depths.max() > MAX_NESTING:
                raise Refusal(400, f"the body is nested deeper than the limit of {MAX_NESTING} levels")
            self._commas[start : start + len(piece)] = depths * ((codes == ord(",")) & ~quoted)
            self._colons[start : start + len(piece)] = depths * ((codes == ord(":")) & ~quoted)
            depth = int(depths[-1])
            in_string = bool(quoted[-1])
            is_escaped = piece.endswith(b"\\")

    def value(self, start: int, end: int, depth: int) -> Any:
        """The value between two places. `depth` is that of its own commas."""
        text = self._text
        while start < end and text[start] in _SPACE:
            start += 1
        while start < end and text[end - 1] in _SPACE:
            end -= 1
        opener, closer = text[start : start + 1], text[end - 1 : end]
        if end - start <= PIECE_BYTES or _CLOSERS.get(opener) != closer:
            return parse(text[start:end])
        cuts = self._cuts(start, end - 1, depth)
        whole: Any = [] if opener == b"[" else {}
        for before, after in pairwise(cuts):
            if after - before <= 2 * PIECE_BYTES or not text[before + 1 : after].strip(_SPACE):
                members = parse(opener + text[before + 1 : after] + closer)
                if not members and len(cuts) > 2:
                    raise ValueError("a comma has no value beside it")
            elif opener == b"[":
                members = [self.value(before + 1, after, depth + 1)]
            else:
                members = self._member(before + 1, after, depth)
            if opener == b"[":
                whole += members
            else:
                whole |= members
        return whole

    def _cuts(self, start: int, end: int, depth: int) -> list[int]:
        """Both brackets, and some commas. Two that are far apart have a single member between them."""
        cuts = [start]
        for window in range(start, end, PIECE_BYTES):
            (commas,) = np.nonzero(self._commas[window : min(window + PIECE_BYTES, end)] == depth)
            if len(commas):
                cuts += sorted({window + int(commas[0]), window + int(commas[-1])})
        return [*cuts, end]

    def _member(self, start: int, end: int, depth: int) -> dict[str, Any]:
        colon = start + int(np.argmax(self._colons[start:end] == depth))
        (name,) = parse(b"{" + self._text[start : colon + 1] + b"0}")
        return {name: self.value(colon + 1, end, depth + 1)}
