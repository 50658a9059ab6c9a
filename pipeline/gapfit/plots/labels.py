"""Text in a figure. Users' names are never parsed as TeX, are shortened to fit, and get a font that shows them."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from gapfit.core.formats import counted
from gapfit.plots.shortening import MOST_LETTERS, cut_middle, distinct_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, MUTED = "#1c2733", "#5b6875"
SIZE = 8.5
"""In points. No text is smaller than `SIZE - 1`, which is 10 pixels at the least width that the report gives a plot."""

_LETTER = 0.072  # inches
_BAND = "#f0f3f6"
_FONT = "DejaVu Sans"  # ships with matplotlib


def shorten(text: str, most: int = MOST_LETTERS) -> str:
    """One text on one line, without its middle if it is long. Names that stand together need `shorten_each`."""
    return cut_middle(text, most, _length)


def shorten_each(names: Iterable[str], most: int = MOST_LETTERS, among: Iterable[str] = ()) -> list[str]:
    """A label for each name, which tells it from the others and from those `among` which it was chosen."""
    return distinct_labels(names, most, among, _length)


def _length(text: str) -> int:
    """A text's letters or, if they are wide ones, the ordinary letters that would take as much room."""
    shown = text if text.isascii() and text.isprintable() else label_style(text)["text"]
    return max(len(shown), math.ceil(sum(map(_letter_width, shown)) / _LETTER))


def label_style(text: str, **style: Any) -> dict[str, Any]:
    """The properties of a `Text` that shows `text`. A letter that no installed font has is shown by its code."""
    fonts = {letter: _font_with(letter) for letter in text if letter != "\n"}
    shown = "".join(letter if fonts.get(letter, _FONT) else ascii(letter)[1:-1] for letter in text)
    families = list(dict.fromkeys([_FONT, *filter(None, fonts.values())]))
    plain = {"parse_math": False, "usetex": False, "fontsize": SIZE, "color": INK}
    return {"text": shown, "fontfamily": families, **plain, **style}


def width(text: str) -> float:
    """The width in inches of a line of text at the default size."""
    return sum(map(_letter_width, label_style(text)["text"]))


def left_out(shown: int, total: int, noun: str, rule: str) -> str:
    """A sentence that says which items a plot shows, by what `rule`. Empty if it shows all."""
    return f" Shown: the {counted(shown, noun)} {rule}; {total - shown:,} more left out." if total > shown else ""


def label_margin(names: Iterable[str]) -> float:
    """The inches to leave on the left of an Axes for its rows' names."""
    return max(map(width, shorten_each(names))) * 1.05 + 0.25


def write(ax: "Axes | Figure", x: float, y: float, text: str, **style: Any) -> None:
    """Put text on an Axes or a figure, centred on `y` unless `style` says otherwise."""
    properties = label_style(text, **{"va": "center", **style})
    ax.text(x, y, properties.pop("text"), **properties)


def label_rows(ax: "Axes", names: Sequence[str], *, banded: bool = False) -> None:
    """Give an Axes a row for each name, from the top down. Plain text is much quicker to draw than ticks."""
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    for row, name in enumerate(shorten_each(names)):
        if name:
            write(ax, 0, row, f"{name}  ", ha="right", transform=ax.get_yaxis_transform())
    if banded:
        edges = np.arange(len(names) + 1) - 0.5
        shaded = np.arange(len(edges)) % 2 == 0
        ax.fill_betweenx(edges, 0, shaded, step="post", color=_BAND, lw=0, zorder=0, transform=ax.get_yaxis_transform())


def annotate_rows(ax: "Axes", heading: str, remarks: Iterable[str]) -> None:
    """Write a column of text on the right of an Axes that has rows."""
    write(ax, 1, 1, f"  {heading}", va="bottom", color=MUTED, fontsize=SIZE - 1, transform=ax.transAxes)
    for row, remark in enumerate(remarks):
        write(ax, 1, row, f"  {remark}", color=MUTED, transform=ax.get_yaxis_transform())


def as_percent(value: float, _: object) -> str:
    """A formatter for an axis of shares."""
    return f"{100 * value:z.4g}%"


@cache
def _letter_width(letter: str) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(family=[_font_with(letter) or _FONT], size=SIZE)
    return text_to_path.get_text_width_height_descent(letter, font, ismath=False)[0] / 72


@cache
def _font_with(letter: str) -> str | None:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    for family in _families() if letter.isprintable() else ():
        if get_font(findfont(FontProperties(family=[family]))).get_char_index(ord(letter)):
            return family
    return None


@cache
def _families() -> list[str]:
    from matplotlib.font_manager import fontManager

    regular = {font.name for font in fontManager.ttflist if font.weight == 400 and font.style == "normal"}
    return [_FONT, *sorted(name for name in regular if not name.startswith("Last Resort"))]  # that one draws boxes
