"""Users' text in a figure: taken literally, short enough to fit, and in a font that has its letters."""

from collections.abc import Iterable
from functools import cache
from itertools import zip_longest
from typing import Any

INK, MUTED = "#1c2733", "#5b6875"
SIZE = 8.5

_FONT = "DejaVu Sans"  # ships with matplotlib


def shorten(name: str, most: int = 36) -> str:
    """A name on one line. A long one loses its middle, since similar names tend to differ at an end."""
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"


def shorten_each(names: Iterable[str], most: int = 36) -> list[str]:
    """Several names, shortened. Those that would then look alike keep the stretch where they start to differ."""
    given = list(names)
    short = [shorten(name, most) for name in given]

    def apart(name: str, label: str) -> str:
        alike = {other for other, its in zip(given, short, strict=True) if its == label}
        if len(alike) == 1 or "…" not in label:
            return label
        head = most // 4
        letters = enumerate(zip_longest(*alike))
        start = max(next(place for place, each in letters if len(set(each)) > 1) - head, head)
        rest = name[start:] if len(name) - start < most - head else f"{name[start : start + most - head - 2]}…"
        return shorten(f"{name[:head]}…{rest}", most)

    return list(map(apart, given, short))


def label_style(text: str, **style: Any) -> dict[str, Any]:
    """The properties of a `Text` that shows `text`. A letter that no installed font has is shown by its code."""
    fonts = {letter: _font_with(letter) for letter in text if letter != "\n"}
    shown = "".join(letter if fonts.get(letter, _FONT) else ascii(letter)[1:-1] for letter in text)
    families = list(dict.fromkeys([_FONT, *filter(None, fonts.values())]))
    plain = {"parse_math": False, "usetex": False, "fontsize": SIZE, "color": INK}
    return {"text": shown, "fontfamily": families, **plain, **style}


def width(text: str) -> float:
    """The inches that a line takes at the usual size."""
    return sum(map(_advance, label_style(text)["text"]))


@cache
def _advance(letter: str) -> float:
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
