"""Which candidates go where in the two charts: score against cost, and the front."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from meta_harness.report.charts import XY, Chart, Dot
from meta_harness.report.figures import number
from meta_harness.report.portrait import scores_of
from meta_harness.store import CandidateRow, SavedRun

T = TypeVar("T")
MOST_TRADE_OFFS = 6
_COSTS = {"evaluations": "evaluations", "seconds": "seconds", "tokens": "tokens", "usd": "dollars"}


def evenly(items: Sequence[T], most: int) -> list[T]:
    """The first and the last are kept."""
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


class Plots:
    """`leaders` were the best in turn. Only candidates that are `shown` can be clicked."""

    def __init__(
        self,
        run: SavedRun,
        leaders: Sequence[CandidateRow],
        front: Sequence[CandidateRow],
        shown: Mapping[int, CandidateRow],
    ) -> None:
        self._run = run
        self._leaders = leaders
        self._front = front
        self._shown = shown
        self._labels, self._signs, self._best = run.labels, run.signs, run.best_id
        self.front_by_size = self._unbeaten(list(shown.values()), _size, -1)[::-1]

    def progress(self) -> dict[str, Chart]:
        """One for each kind of cost that the run had."""
        total = self._run.spent._asdict()
        return {
            label: self._progress(cost, label, total[cost])
            for cost, label in _COSTS.items()
            if total[cost] or cost == "evaluations"
        }

    def fronts(self) -> dict[str, Chart]:
        """The first objective against each of the others; if it is the only one, against size."""
        if len(self._labels) == 1:
            return {"nodes": self._trade_off("nodes", "size", _size, -1, self.front_by_size)}
        return {
            label: self._trade_off(
                label, _objective(index), _reader(index), self._signs[index], rows=self._front
            )
            for index, label in list(enumerate(self._labels))[1 : MOST_TRADE_OFFS + 1]
        }

    def _progress(self, cost: str, label: str, total: float) -> Chart:
        def x_of(row: CandidateRow) -> float:
            return float(getattr(row.spent, cost) or 0)

        stairs = [(x_of(row), scores_of(row)[0]) for row in self._leaders]
        stairs.append((max(total, stairs[-1][0]), stairs[-1][1]))
        dots = self._dots(self._leaders, x_of)
        # Most gains come early, and would crowd at the left edge.
        is_log = 0 < 30 * stairs[0][0] < total
        name = f"{label} spent (log scale)" if is_log else f"{label} spent"
        return Chart(name, self._labels[0], self._cloud(f"spent_{cost}"), stairs, dots, is_log)

    def _trade_off(
        self,
        label: str,
        column: str,
        x_of: Callable[[CandidateRow], float],
        sign: int,
        rows: Sequence[CandidateRow],
    ) -> Chart:
        stairs = [(x_of(row), scores_of(row)[0]) for row in self._unbeaten(rows, x_of, sign)]
        dots = self._dots([*{row.id: row for row in (self._shown[0], *rows)}.values()], x_of)
        better = f"{label} ({'higher' if sign > 0 else 'lower'} is better)"
        return Chart(better, self._labels[0], self._cloud(column, estimates=False), stairs, dots)

    def _unbeaten(
        self, rows: Sequence[CandidateRow], x_of: Callable[[CandidateRow], float], sign: int
    ) -> list[CandidateRow]:
        """In these two dimensions, from the best x to the worst."""

        def height(row: CandidateRow) -> float:
            return scores_of(row)[0] * self._signs[0]

        kept: list[CandidateRow] = []
        for row in sorted(rows, key=lambda row: (-sign * x_of(row), -height(row), row.id != self._best)):
            if not kept or height(row) > height(kept[-1]) or row.id == self._best:
                kept.append(row)
        return kept

    def _dots(self, rows: Sequence[CandidateRow], x_of: Callable[[CandidateRow], float]) -> list[Dot]:
        def dot(row: CandidateRow) -> Dot:
            role = "step" if row.id else "base"
            if row.id == self._best:
                role = "best"
            scores = ", ".join(f"{a} {number(b)}" for a, b in zip(self._labels, scores_of(row), strict=False))
            return Dot(x_of(row), scores_of(row)[0], row.id, role, f"#{row.id}: {scores}; {row.size} nodes")

        return [dot(row) for row in rows if row.id in self._shown]

    def _cloud(self, column: str, *, estimates: bool = True) -> list[XY]:
        """A dropped candidate's score is an estimate, which counts only within the range of real ones."""
        points = f"SELECT {column} AS x, {_objective(0)} AS y FROM candidates WHERE x + y IS NOT NULL"
        real: list[XY] = self._run.rows(f"{points} AND status NOT IN ('invalid', 'dropped')")
        if not (estimates and real):
            return real
        low, high = min(y for _, y in real), max(y for _, y in real)
        return real + self._run.rows(f"{points} AND status = 'dropped' AND y BETWEEN ? AND ?", low, high)


def _objective(index: int) -> str:
    return f"json_extract(objectives, '$[{index}]')"


def _reader(index: int) -> Callable[[CandidateRow], float]:
    return lambda row: scores_of(row)[index]


def _size(row: CandidateRow) -> float:
    return row.size or 0
