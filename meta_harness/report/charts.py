"""Charts as inline SVG, drawn by Matplotlib. The page's style sheet colors them, in light and in dark."""

from __future__ import annotations

import io
import math
import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from markupsafe import Markup, escape

from meta_harness.report.figures import compact

if TYPE_CHECKING:
    from matplotlib.axes import Axes

XY = tuple[float, float]
GRID = (110, 60)
"""Of the candidates that fall in one cell of this grid, one is drawn."""

# Matplotlib knows no CSS variables, so each gets a stand-in color that is replaced afterwards.
_COLORS = {
    name: f"#0a0b{index:02x}"
    for index, name in enumerate(["muted", "line", "cloud", "accent", "good", "card", "faint"])
}
_DOTS = {"base": ("muted", 70), "step": ("accent", 46), "best": ("good", 110)}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "path.simplify": False,
    "path.snap": False,
    "font.size": 11.5,
    "axes.labelcolor": _COLORS["muted"],
    "axes.labelpad": 7,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _COLORS["faint"],
    **{f"axes.spines.{side}": False for side in ("top", "right", "left", "bottom")},
    **{f"{axis}tick.labelcolor": _COLORS["muted"] for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 6 for axis in "xy"},
}
_ONE_AT_A_TIME = threading.Lock()  # Matplotlib's settings are global.


class Dot(NamedTuple):
    """A candidate that can be clicked. `role` is `base`, `step` or `best`."""

    x: float
    y: float
    id: int
    role: str
    title: str


@dataclass(frozen=True)
class Chart:
    x_label: str
    y_label: str
    cloud: Sequence[XY]
    staircase: Sequence[XY]
    dots: Sequence[Dot]
    is_log: bool = False

    def __html__(self) -> Markup:
        import matplotlib.style
        from matplotlib.figure import Figure

        svg = io.StringIO()
        salt = {"svg.hashsalt": f"{self.x_label} {self.y_label} {self.staircase}"}
        with _ONE_AT_A_TIME, matplotlib.style.context(["default", _STYLE | salt]):
            figure = Figure((7.5, 4.2))
            self._plot(figure.add_axes((0.105, 0.15, 0.875, 0.83)))
            figure.savefig(svg, format="svg", transparent=True)
        return Markup(self._for_the_page(svg.getvalue()))

    def _plot(self, axes: Axes) -> None:
        from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator

        cloud = thinned(_near(self.cloud, self.dots), self.is_log)
        # Strokes of no length with round ends: one element for the browser, where markers would be thousands.
        specks = [end for point in cloud for end in (point, point, (math.nan, math.nan))]
        axes.plot(*_columns(specks), color=_COLORS["cloud"], linewidth=4, solid_capstyle="round")
        axes.plot(*_columns(self.staircase), color=_COLORS["accent"], linewidth=2, drawstyle="steps-post")
        for role, (color, size) in _DOTS.items():
            if dots := [dot for dot in self.dots if dot.role == role]:
                look = {"color": _COLORS[color], "edgecolors": _COLORS["card"], "linewidths": 1.5}
                drawn = axes.scatter(*_columns(dots), size, zorder=3, clip_on=False, **look)  # type: ignore[arg-type]
                drawn.set_urls([f"#{dot.id}" for dot in dots])
        for index, axis in enumerate((axes.xaxis, axes.yaxis)):
            is_whole = all(point[index] % 1 == 0 for point in (*cloud, *self.dots))
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_whole and index == 0))
        if self.is_log:
            axes.set_xscale("log")
            axes.minorticks_off()
            low, high = axes.get_xlim()
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 3000 * low else (1,), numticks=12))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))
        axes.set(xlabel=self.x_label, ylabel=self.y_label)

    def _for_the_page(self, svg: str) -> str:
        titles = {str(dot.id): escape(dot.title) for dot in self.dots}
        box = re.findall(r'viewBox="[^"]*"', svg)[0]
        body = svg[svg.index('<g id="figure_1">') :]
        body = re.sub(r'<g id="[^"]*"', "<g", re.sub(r">\s+<", "><", body))
        body = re.sub(r'(<text [^>]*?)font-family:[^;"]*;? ?', r"\1", body)
        body = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(?<=\.\d\d)\d+|\n", "", path[0]), body)
        for name, color in _COLORS.items():
            body = body.replace(f": {color}", f": var(--{name})")
        body = re.sub(
            r'<a xlink:href="#(\d+)"[^>]*>',
            lambda link: f'<a href="#candidate" data-pick="{link[1]}"><title>{titles[link[1]]}</title>',
            body,
        )
        label = escape(f"{self.y_label} against {self.x_label}")
        return f'<svg {box} class="chart" role="group" aria-label="{label}">{body}'


def thinned(points: Sequence[XY], is_log: bool) -> list[XY]:
    """Looks the same as all of `points` would: lone ones stay, and crowds are thinned."""
    import numpy

    if not points:
        return []
    array = numpy.array(points, float)
    if is_log:
        array[:, 0] = numpy.log(array[:, 0].clip(1e-12))
    low = array.min(axis=0)
    span = numpy.ptp(array, axis=0)
    cells = ((array - low) / numpy.where(span > 0, span, 1) * GRID).astype(int)
    _, firsts = numpy.unique(cells[:, 0] * (GRID[1] + 1) + cells[:, 1], return_index=True)
    return [points[index] for index in firsts]


def _near(points: Sequence[XY], dots: Sequence[Dot]) -> Sequence[XY]:
    """A few dreadful candidates must not squeeze the good ones into a line."""
    heights = _columns(dots)[1]
    low, high = min(heights), max(heights)
    reach = 2 * max(high - low, abs(low), abs(high))
    if not reach:
        return points
    return [point for point in points if low - reach <= point[1] <= high + reach]


def _columns(points: Iterable[XY | Dot]) -> tuple[list[float], list[float]]:
    listed = list(points)
    return [point[0] for point in listed], [point[1] for point in listed]
