"""A first spec from a table alone: its columns are the inputs and outputs, and it gives the usual answer."""

from __future__ import annotations

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from bt_harness import InputError, Node, Spec, parse_bt_spec
from bt_harness.leaves.btcpp.entries import identifier
from bt_harness.spec import Symbol, Tree, Type, literal
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.types import FLOAT, IMAGE, INT, STR, choice
from meta_harness.datasets.cases import Case, read_cases, wanted_columns
from meta_harness.datasets.guessing import guess_type, names_row_numbers, numbers_the_rows, starts_with_names
from meta_harness.datasets.measurements import measured_columns
from meta_harness.datasets.spelling import folded, loosely
from meta_harness.datasets.tables import Table, read_table

MOST_LABELS = 200
MOST_COLUMNS = 5000
MOST_CELLS = 100_000_000
_FEWEST_CASES_A_LABEL = 2


def draft_spec(files: Sequence[Path], answers: Sequence[str]) -> Spec:
    """A spec with a table's columns, that always gives the most common answer, or a measurement's mean.

    The first file has the columns, and by default its last is the answer. The others only widen types.
    """
    tree = _tree_of_columns(files, answers)
    cases = read_cases(files[0], Spec((tree,)))
    # Whole numbers may be measurements too, and then the best estimate lies between them.
    widened = [replace(symbol, type=FLOAT) if symbol.type == INT else symbol for symbol in tree.symbols]
    measured = measured_columns(replace(tree, symbols=tuple(widened)), cases)
    symbols = []
    steps = []
    for symbol in tree.symbols:
        values = [case[symbol.name] for case in cases if symbol.name in case]
        if not values:
            raise InputError(
                f"{files[0]}: the column '{symbol.name}' is empty; name the answer with --answer"
            )
        if symbol.name in measured:
            symbols.append(replace(symbol, type=FLOAT))
            usual = float(format(fmean(values), ".6g"))
        else:
            symbols.append(symbol)
            usual = _most_common(values)
        steps.append(Node("set", expr=literal(usual), targets=(symbol.name,)))
    root = steps[0] if len(steps) == 1 else Node("sequence", children=tuple(steps))
    drafted = Spec((replace(tree, symbols=tuple(symbols), root=root),))
    return parse_bt_spec(str(drafted), f"the spec for {files[0]}")


def _tree_of_columns(files: Sequence[Path], answers: Sequence[str]) -> Tree:
    """A tree that declares the inputs and the answers, and does nothing."""
    first, *others = (read_table(file, answers) for file in files)
    headings = {folded(heading): heading for heading in first.headings if folded(heading)}
    if len(headings) < 2:
        raise InputError(f"{files[0]}: to start from a table, it needs cases with an input and an answer")
    if len(headings) > MOST_COLUMNS or len(headings) * len(first.rows) > MOST_CELLS:
        limits = f"{MOST_COLUMNS:,} columns and {MOST_CELLS:,} cells"
        raise InputError(f"{files[0]}: to start from a table, it may have at most {limits}")
    if first.is_text and starts_with_names(first.rows):
        shown = shorten(", ".join(first.rows[0].values()))
        raise InputError(
            f"{files[0]}:{first.lines[0]}: this row ({shown}) looks like a second row of the header; "
            "keep only the row that names the columns or, if this is a case, move it down"
        )
    outputs = _answer_headings(files[0], headings, answers)
    inputs = _without_row_numbers(first, [heading for heading in headings.values() if heading not in outputs])

    columns = _cells_by_column([table for table in (first, *others) if table.is_text == first.is_text])
    marks = first.decimal_marks(headings.values())
    parameters = []
    results = []
    for heading in (*inputs, *outputs):
        cells = columns[folded(heading)]
        kind, has_gaps = guess_type(heading, cells, first.is_text, marks[heading])
        if heading not in outputs:
            parameters.append(Symbol(_name(heading), kind, literal(None) if has_gaps else None))
        elif kind == IMAGE:
            raise InputError(
                f"{files[0]}: the column '{heading}' holds images; name the answer with --answer"
            )
        else:
            labels = _as_labels(filter(None, cells)) if kind == STR else None
            results.append(Symbol(_name(heading), labels or kind))
    parameters.sort(key=lambda symbol: symbol.default is not None)
    name = tree_name(files[0].name)
    return Tree(name, tuple(parameters), tuple(map(_name, outputs)), tuple(results), Node("sequence"))


def _answer_headings(file: Path, headings: dict[str, str], answers: Sequence[str]) -> list[str]:
    for answer in answers:
        if folded(answer) not in headings:
            advice = suggest(answer, map(_name, headings.values()))
            raise InputError(f"{file}: there is no column '{answer}'; {advice}")
    if answers:
        return list(dict.fromkeys(headings[folded(answer)] for answer in answers))
    # pandas puts its index last in a Parquet file.
    others = [heading for heading in headings.values() if not names_row_numbers(heading)]
    if len(others) > 1:
        return others[-1:]
    return list(headings.values())[-1:]


def _without_row_numbers(table: Table, headings: list[str]) -> list[str]:
    """A rule on a row's number fits any table that is sorted by its answer, and no case in use."""
    distinct_rows = len({hash(repr(row)) for row in table.rows})
    kept = [h for h in headings if not numbers_the_rows(h, table.column(h), distinct_rows)]
    if not kept:
        # The numbers are then all that the answer can depend on, as in a table of squares.
        kept = headings[-1:]
    for heading in headings:
        if heading not in kept:
            print(f"leaving out the column '{heading}', which only numbers the rows", file=sys.stderr)
    return kept


def _cells_by_column(tables: Sequence[Table]) -> dict[str, list[Any]]:
    """By folded heading, since another file may spell one otherwise, and so may another line of JSON."""
    count = sum(len(table.rows) for table in tables)
    columns: dict[str, list[Any]] = {folded(heading): [None] * count for heading in tables[0].headings}
    start = 0
    for table in tables:
        under = {heading: columns.get(folded(heading)) for heading in table.headings}
        for index, row in enumerate(table.rows, start):
            for heading, cell in row.items():
                if (column := under[heading]) is not None:
                    column[index] = cell
        start += len(table.rows)
    return columns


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


def _most_common(values: Sequence[Any]) -> Any:
    shown = list(map(repr, values))  # A list or a dict cannot be counted.
    return values[shown.index(Counter(shown).most_common(1)[0][0])]


def tree_name(file_name: str) -> str:
    """The name of the tree that is drafted from a file."""
    stem = file_name.partition(".")[0]
    return _name(stem) if folded(stem) else "cases"


def _name(heading: str) -> str:
    """`Order ID` is `order_id`."""
    return identifier("_".join(re.findall(r"[^\W_]+", loosely(heading))))
