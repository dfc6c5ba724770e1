"""A first spec from a table alone: its columns are the inputs and outputs, and it gives the usual answer."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bt_harness import InputError, Node, Spec, parse_bt_spec
from bt_harness.leaves.btcpp.entries import identifier
from bt_harness.spec import Symbol, Tree, Type, literal
from bt_harness.spec.messages import suggest
from bt_harness.spec.types import STR, choice
from meta_harness.datasets.cases import Case, read_cases, wanted_columns
from meta_harness.datasets.cells import guess_type
from meta_harness.datasets.tables import folded, loosely, read_table

MOST_LABELS = 200
_FEWEST_CASES_A_LABEL = 2


def draft_spec(files: Sequence[Path], answers: Sequence[str]) -> Spec:
    """The first file has the columns, and by default its last is the answer. The others only widen types."""
    first, *others = (read_table(file, answers) for file in files)
    headings = dict.fromkeys(heading for row in first.rows for heading in row.cells)
    names = {folded(heading): _name(heading) for heading in headings if folded(heading)}
    if len(names) < 2:
        raise InputError(f"{files[0]}: to start from a table, it needs cases with an input and an answer")
    for answer in answers:
        if folded(answer) not in names:
            raise InputError(f"{files[0]}: there is no column '{answer}'; {suggest(answer, names.values())}")
    outputs = tuple(dict.fromkeys(names[folded(answer)] for answer in answers or list(names)[-1:]))
    tables = [table for table in (first, *others) if table.is_text == first.is_text]
    rows = [{folded(h): cell for h, cell in row.cells.items()} for table in tables for row in table.rows]
    inputs, results = [], []
    for key, name in names.items():
        cells = [row.get(key) for row in rows]
        kind, has_gaps = guess_type(cells, first.is_text)
        if name in outputs:
            results.append(Symbol(name, (kind == STR and _as_labels(filter(None, cells))) or kind))
        else:
            inputs.append(Symbol(name, kind, literal(None) if has_gaps else None))
    inputs.sort(key=lambda symbol: symbol.default is not None)

    def spec_with(root: Node) -> Spec:
        return Spec(
            (Tree(_name(files[0].name.partition(".")[0]), tuple(inputs), outputs, tuple(results), root),)
        )

    cases = read_cases(files[0], spec_with(Node("sequence")))
    steps = [Node("set", expr=literal(_usual(cases, name, files[0])), targets=(name,)) for name in outputs]
    root = steps[0] if len(steps) == 1 else Node("sequence", children=tuple(steps))
    return parse_bt_spec(str(spec_with(root)), f"the spec for {files[0]}")


def refuse_respelled_labels(file: Path, tree: Tree, cases: Sequence[Case]) -> None:
    """A search would take `Spam` and `spam` for two answers, and could never get both right."""
    for name, declared in wanted_columns(tree).items():
        texts = [case[name] for case in cases if isinstance(case.get(name), str)]
        labels = None if declared.choices else _as_labels(texts)
        if labels and (stray := next((t for t in texts if t.strip() and t not in labels.choices), None)):
            raise InputError(
                f"{file}: '{name}' has one answer in several spellings, such as {stray!r}. Declare the "
                f"answers in the spec, and letter case and spaces will not matter: `symbol {name}: {labels}`"
            )


def _as_labels(texts: Iterable[str]) -> Type | None:
    """Each in its most common spelling. None for free text."""
    counts = Counter(text.strip() for text in texts if text.strip())
    spellings = defaultdict(list)
    for text, _ in counts.most_common():
        spellings[loosely(text)].append(text)
    if 0 < len(spellings) <= min(MOST_LABELS, counts.total() / _FEWEST_CASES_A_LABEL):
        return choice(*(alike[0] for alike in spellings.values()))
    return None


def _usual(cases: Sequence[Case], name: str, file: Path) -> Any:
    values = [case[name] for case in cases if name in case]
    if not values:
        raise InputError(f"{file}: the column '{name}' is empty; name the answer with --answer")
    shown = list(map(repr, values))  # A list or a dict cannot be counted.
    return values[shown.index(Counter(shown).most_common(1)[0][0])]


def _name(heading: str) -> str:
    """`Order ID` is `order_id`."""
    return identifier("_".join(re.findall(r"[^\W_]+", loosely(heading))))
