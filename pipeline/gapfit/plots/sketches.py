"""A grid of small charts on one Axes. An Axes for each would take several times as long to draw."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gapfit.plots.labels import MUTED, SIZE, write
from gapfit.plots.layout import PANEL_HEIGHT, PANEL_WIDTH, PANELS_ACROSS, RULE, WIDTH, Layout, panels_height, tick

if TYPE_CHECKING:
    from matplotlib.transforms import Transform

Span = tuple[float, float]

_TICK = 0.035  # inches


class Sketches:
    """Room for `count` charts. Each is drawn on `ax`, with the transform that `frame` gives."""

    def __init__(self, layout: Layout, count: int) -> None:
        height = panels_height(count)
        self.ax = layout.axes(0, 0, WIDTH, height)
        self.ax.set(xlim=(0, WIDTH), ylim=(height, 0))
        self.ax.set_axis_off()

    def frame(
        self,
        place: int,
        title: str,
        x: Span,
        y: Span,
        *,
        x_ticks: Mapping[float, str] | None = None,
        has_y_axis: bool = True,
    ) -> "Transform":
        """Draw a chart's title and axes, which span `x` and `y`. By default, round numbers are the ticks."""
        from matplotlib.transforms import Bbox, BboxTransform

        row, column = divmod(place, PANELS_ACROSS)
        left, right = column * PANEL_WIDTH + (0.6 if has_y_axis else 0.2), (column + 1) * PANEL_WIDTH - 0.2
        top, bottom = row * PANEL_HEIGHT + 0.27, (row + 1) * PANEL_HEIGHT - 0.28
        x, y = _widened(x), _widened(y)
        to_inches = BboxTransform(Bbox(np.c_[x, y]), Bbox([[left, bottom], [right, top]]))
        write(self.ax, (column + 0.5) * PANEL_WIDTH, top - 0.04, title, ha="center", va="bottom")
        rules = [(left, bottom, right, bottom), *[(left, bottom, left, top)] * has_y_axis]
        style = {"color": MUTED, "fontsize": SIZE - 1}
        for value, label in ({at: tick(at) for at in round_numbers(x)} if x_ticks is None else x_ticks).items():
            at = to_inches.transform((value, y[0]))[0]
            rules.append((at, bottom, at, bottom + _TICK))
            write(self.ax, at, bottom + 2 * _TICK, label, ha="center", va="top", **style)
        for value in round_numbers(y) if has_y_axis else ():
            at = to_inches.transform((x[0], value))[1]
            rules.append((left, at, left - _TICK, at))
            write(self.ax, left - 2 * _TICK, at, tick(value), ha="right", **style)
        self.ax.plot(*np.c_[rules, np.full((len(rules), 2), np.nan)].reshape(-1, 2).T, color=RULE, lw=0.8)
        return to_inches + self.ax.transData


def span_of(values: ArrayLike) -> Span:
    """A span that holds the finite values, with a margin."""
    every = np.asarray(values, float)
    finite = every[np.isfinite(every)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    return _widened((low - 0.05 * (high - low), high + 0.05 * (high - low)))


def _widened(span: Span) -> Span:
    """A constant is shown in the middle of a span."""
    low, high = span
    reach = 0.05 * abs(low) or 0.5
    return span if abs(high - low) > 1e-12 * abs(low) else (low - reach, high + reach)


def round_numbers(span: Span) -> list[float]:
    """Two to four places for ticks."""
    from matplotlib.ticker import MaxNLocator

    return [
        value for value in MaxNLocator(3, steps=[1, 2, 2.5, 5, 10]).tick_values(*span) if span[0] <= value <= span[1]
    ]
