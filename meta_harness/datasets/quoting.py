"""Whether a text repeats the text of a case."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from bt_harness.leaves.text import WORD
from bt_harness.spec import Spec
from meta_harness.datasets.fields import scalars_in

_RUN = 4
"""So many words in a row are a quotation, and so is the whole of a shorter text."""
_FEWEST_IN_A_CATEGORY = 5
"""A short text that this many cases hold is a category, such as an answer, and tells of none of them."""


class Quotations:
    """Finds the text of `cases` in other texts. What the `base` spec already says is passed over."""

    def __init__(self, cases: Iterable[Any], base: Spec) -> None:
        texts = Counter(value for case in cases for _, value in scalars_in(case) if isinstance(value, str))
        self._texts = [
            text for text, count in texts.items() if count < _FEWEST_IN_A_CATEGORY or len(_words(text)) > _RUN
        ]
        self._own = _runs_in(str(base))

    def among(self, texts: Iterable[str]) -> set[str]:
        """Those of the texts that quote a case."""
        runs = {text: _runs_in(text) - self._own for text in texts}
        sought = set().union(*runs.values())
        if not sought:
            return set()
        quoted = set()
        for case_text in self._texts:
            words = _words(case_text)
            quoted.update(sought.intersection(_runs(words, min(_RUN, len(words)))))
        return {text for text in runs if runs[text] & quoted}


def strings_in(spec: Spec) -> str:
    """The string constants and the functions of a spec, each on its own lines."""
    expressions = (expr for tree in spec.trees for _, node in tree.root.walk() for expr in node.expressions())
    parts = (part for expr in expressions for part in expr.walk())
    strings = [part.value for part in parts if part.op == "const" and isinstance(part.value, str)]
    return "\n".join([*strings, *(function.text for function in spec.functions)])


def _words(text: str) -> list[str]:
    # Examples are written as JSON, where a line break is two signs.
    return re.findall(WORD, re.sub(r"\\[nrt]", " ", text).casefold())


def _runs(words: list[str], length: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(length)), strict=False)


def _runs_in(text: str) -> set[tuple[str, ...]]:
    words = _words(text)
    return {run for length in range(1, _RUN + 1) for run in _runs(words, length)}
