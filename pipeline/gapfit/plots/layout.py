"""The layout of every plot. It is fixed, in inches, because matplotlib's layout engines are slow."""

import io
import textwrap
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from gapfit.core import formats
from gapfit.errors import StudyError
from gapfit.plots.labels import MUTED, SIZE, label_style, shorten, shorten_each, width, write

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Result = TypeVar("Result")

OBSERVED, MISSING = "#2f6fb3", "#cc3b3b"
RULE = "#c9d1d9"
WIDTH = 8.0
ROW = 0.22
AXIS = 0.5
"""Heights in inches: of a row of text, and of an axis with its label."""

PANEL_WIDTH, PANEL_HEIGHT, PANELS_ACROSS = WIDTH / 4, 1.45, 4

_UNITS = ((1e9, 1e9, "bn"), (1e6, 1e6, "M"), (1e4, 1e3, "k"))
_DPI = 108  # Dagster shows a picture at its own size, and its dialog has 984 pixels on a screen of 1280


class Mark(NamedTuple):
    """A series' colour and marker. Markers differ too, for printing in grey."""

    color: str
    marker: str = "o"


_DEFAULT_MARKS = {
    "listwise": Mark("#78838f", "s"),
    "informative": Mark("#e08a00", "D"),
    "mean": Mark("#9a5fb5", "^"),
    "chained": Mark("#13866b", "o"),
}
_COLORS = ("#1c2733", "#8c5a2b", "#d667a6", "#2aa9c2", "#8a9a1b", "#4b3f9e", "#c2a878")


def variant_marks(variants: Iterable[str]) -> dict[str, Mark]:
    """A mark for each variant, in colours other than those of observed and missing values."""
    names = list(dict.fromkeys(variants))
    others = [name for name in names if name not in _DEFAULT_MARKS]
    known = _DEFAULT_MARKS | {name: Mark(_COLORS[i % len(_COLORS)], "vPX<>p"[i % 6]) for i, name in enumerate(others)}
    return {name: known[name] for name in names}


def require_result(result: object, kind: type[Result], example: str) -> Result:
    """The result, or a `StudyError` that names the `example` if it is not of the type that a plot takes."""
    if not isinstance(result, kind):
        raise StudyError(f"This plot takes a result such as {example}, not a {type(result).__name__}.")
    return result


def dots(ax: "Axes", table: pd.DataFrame, series: Mapping[str, Mark]) -> None:
    """A dot plot of the columns `row, variant, value`, with intervals if there are `low, high`. Variants are dodged."""
    for place, (name, mark) in enumerate(series.items()):
        own = table[table["variant"] == name]
        y = own["row"].to_numpy(float) + 0.8 * ((place + 0.5) / len(series) - 0.5)
        if "low" in own:
            breaks = np.full(len(y), np.nan)  # one line broken by NaN draws faster than many lines
            ax.plot(np.c_[own["low"], own["high"], breaks].ravel(), np.repeat(y, 3), color=mark.color, lw=1.2)
        ax.plot(own["value"].to_numpy(float), y, ls="", ms=4.8, mew=0, **mark._asdict())


def dots_height(rows: int, series: int) -> float:
    """The height in inches that `dots` needs."""
    return rows * max(ROW, 0.075 * series + 0.06)


def tick(value: float, _: object = None) -> str:
    """A number where there is little room: 25k, 1.5M."""
    unit, suffix = next(((unit, suffix) for least, unit, suffix in _UNITS if abs(value) >= least), (1, ""))
    return formats.short(value / unit) + suffix


def take_caption(figure: "Figure") -> str:
    """Take the title and the note off a figure's `png`, so that a page can set them as text. Returns the note."""
    note, texts, inches = vars(figure).pop("_caption", ("", (), 0.0))
    for text in texts:
        text.remove()
    vars(figure)["_blank_top"] = inches
    return note


def png(figure: "Figure") -> bytes:
    """A figure as a PNG of 256 colours, which is under half the size."""
    from PIL import Image

    pixels = io.BytesIO()
    figure.savefig(pixels, format="rgba", dpi=_DPI, bbox_inches=figure.bbox_inches, facecolor="white")
    across = round(figure.get_figwidth() * _DPI)
    drawn = pixels.getbuffer()[4 * across * round(vars(figure).get("_blank_top", 0) * _DPI) :]
    image = Image.frombytes("RGB", (across, len(drawn) // (4 * across)), drawn, "raw", "RGBX")
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(file := io.BytesIO(), "png")
    return file.getvalue()


def _legend_entries(legend: Mapping[str, Mark]) -> list[tuple[float, int, str, Mark]]:
    """Wrap a legend into lines. Each entry is its inches from the left, its line, its label and its mark."""
    entries, left, line = [], 0.0, 0
    for label, mark in zip(shorten_each(legend), legend.values(), strict=True):
        across = width(label) * 1.05 + 0.4
        left, line = (left, line) if left + across < WIDTH else (0.0, line + 1)
        entries.append((left + 0.11, line, label, mark))
        left += across
    return entries


class Layout:
    """A figure with a title, a note on how to read it, a legend, and `height` inches below them for Axes."""

    def __init__(self, title: str, note: str, height: float = 0.0, legend: Mapping[str, Mark] | None = None) -> None:
        from matplotlib.figure import Figure
        from matplotlib.lines import Line2D

        lines, entries = textwrap.wrap(note, 124), _legend_entries(legend or {})
        legend_top = 0.36 + 0.165 * len(lines)
        self._top = legend_top + 0.08 + ROW * (entries[-1][1] + 1 if entries else 0)
        self._height = round((self._top + height) * 20) / 20  # a whole number of pixels
        self.figure = Figure((WIDTH, self._height), facecolor="white")
        self.figure.set_layout_engine("none")
        self.figure.set_label(title)
        vars(self.figure)["_repr_png_"] = partial(png, self.figure)  # a notebook shows it without pyplot
        self._write(0.05, 0.06, shorten(title, 80), fontsize=SIZE + 2, fontweight="bold", va="top")
        self._write(0.05, 0.31, "\n".join(lines), color=MUTED, va="top", linespacing=1.35)
        vars(self.figure)["_caption"] = note, tuple(self.figure.texts), legend_top - 0.02
        for left, line, label, mark in entries:
            x, y = self._place(left, legend_top + ROW * (line + 0.5))
            self.figure.add_artist(Line2D([x], [y], ls="", ms=6.5, mew=0, color=mark.color, marker=mark.marker))
            self._write(left + 0.11, legend_top + ROW * (line + 0.5), label, va="center")

    def axes(self, left: float, top: float, across: float, down: float, xlabel: str = "", ylabel: str = "") -> "Axes":
        """An Axes, placed in inches from the top left corner of the space below the legend."""
        x, y = self._place(left, self._top + top + down)
        ax = self.figure.add_axes((x, y, across / WIDTH, down / self._height), facecolor="none")
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(RULE)
        ax.tick_params(length=2.5, pad=2, color=RULE, labelcolor=MUTED, labelsize=SIZE - 1)
        ax.locator_params(nbins=max(3, round(across * 1.2)), axis="x")
        ax.locator_params(nbins=max(3, round(down * 2)), axis="y")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(tick)
        # With fixed positions for labels and titles, matplotlib need not measure every tick.
        ax.set_title("", y=1)
        ax.xaxis.set_label_coords(0.5, -0.24 / down)
        ax.yaxis.set_label_coords(-0.55 / across, 0.5)
        ax.xaxis.label.set(**label_style(xlabel, color=MUTED))
        ax.yaxis.label.set(**label_style(ylabel, color=MUTED))
        return ax

    def _place(self, left: float, top: float) -> tuple[float, float]:
        return left / WIDTH, 1 - top / self._height

    def _write(self, left: float, top: float, text: str, **style: Any) -> None:
        write(self.figure, *self._place(left, top), text, **style)


def panels_height(count: int) -> float:
    """The height in inches of `count` small charts of `Sketches`."""
    return PANEL_HEIGHT * -(-count // PANELS_ACROSS)
