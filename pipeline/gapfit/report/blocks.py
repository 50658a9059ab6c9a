"""The building blocks of a report: headings, text, tables and plots, to be rendered as HTML or markdown."""

import base64
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gapfit.core import formats
from gapfit.core.records import Check, Event
from gapfit.plots.layout import png, take_caption

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Cell(NamedTuple):
    """A table cell: plain text, its style, and a `detail` in smaller type beside it."""

    text: str
    style: Literal["text", "name", "number", "strong", "good", "warn", "bad", "plain", "code"] = "text"
    detail: str = ""


@dataclass(frozen=True)
class Heading:
    """A subheading within a section."""

    title: str


@dataclass(frozen=True)
class Text:
    """A paragraph. Its title is shown only as metadata."""

    title: str
    text: str


@dataclass(frozen=True)
class TableBlock:
    """A table with a title and a note.

    A long one scrolls in a window of about `visible` rows, and in an appendix only those are printed.
    """

    title: str
    note: str
    headings: list[Cell]
    rows: list[tuple[Cell, ...]]
    visible: int


@dataclass(frozen=True)
class Picture:
    """A plot, as a data URI. Its title and note are not in the image, so that they wrap and can be searched."""

    title: str
    uri: str
    note: str = ""


@dataclass(frozen=True)
class Particulars:
    """Values by their names, one to a line."""

    title: str
    entries: Mapping[str, Cell]


class Card(NamedTuple):
    """An answer in large type, under its `topic` and `question` and above its evidence. Unless `found`, it is grey."""

    topic: str
    question: str
    answer: str
    evidence: tuple[str, ...]
    found: bool = True


@dataclass(frozen=True)
class Cards:
    """A few cards."""

    title: str
    cards: tuple[Card, ...]


@dataclass(frozen=True)
class Listing:
    """Text to be copied, whose lines and spaces are kept."""

    title: str
    note: str
    text: str


@dataclass(frozen=True)
class Signatures:
    """Lines to be filled in by hand: a choice among `decisions`, and a name, date and signature for each role."""

    title: str
    decisions: tuple[str, ...]
    roles: tuple[str, ...]


Block = Heading | Text | TableBlock | Picture | Particulars | Cards | Listing | Signatures
Columns = Mapping[Any, Iterable[Cell | str]]
"""A table's cells by column heading, which is text or a `Cell`."""

PASSED, FAILED, WARNING = Cell("passed", "good"), Cell("failed", "bad"), Cell("warning", "warn")


def names(values: Iterable[str]) -> list[Cell]:
    """A column of users' names."""
    return [Cell(value, "name") for value in values]


def numbers(values: Iterable[float], written: Callable[[Any], str] = formats.number) -> list[Cell]:
    """A column of figures."""
    return [Cell(written(value), "number") for value in values]


def counts(values: Iterable[float]) -> list[Cell]:
    """A column of whole numbers."""
    return numbers(values, lambda value: formats.fixed(value, 0))


def table(title: str, columns: Columns, note: str = "", visible: int = 25) -> list[Block]:
    """A table from columns by heading, without the empty columns. With no rows, the list is empty."""
    headings, kept = [], []
    for heading, column in columns.items():
        cells = [cell if isinstance(cell, Cell) else Cell(cell) for cell in column]
        if any(cell.text not in ("", formats.NONE) for cell in cells):
            heading = heading if isinstance(heading, Cell) else Cell(heading)
            is_numeric = any(cell.style in ("number", "strong") for cell in cells)
            headings.append(heading._replace(style="number" if is_numeric else "text"))
            kept.append(cells)
    return [TableBlock(title, note, headings, list(zip(*kept, strict=True)), visible)] if kept else []


def picture(plot: Callable[[Any], "Figure"], result: Any) -> list[Block]:
    """A plot of a result, if it has anything to show. It is cached on the result, so that it is drawn only once."""
    drawn = vars(result).setdefault("_pictures", {})
    if plot.__name__ not in drawn:
        figure, pictures = plot(result), []
        if figure.axes:
            from gapfit.plots.ticks import stamp_ticks

            stamp_ticks(figure)
            note = take_caption(figure)
            uri = f"data:image/png;base64,{base64.b64encode(png(figure)).decode()}"
            pictures.append(Picture(str(figure.get_label()), uri, note))
        drawn[plot.__name__] = pictures
    return list(drawn[plot.__name__])


def result_of(check: Check) -> Cell:
    """How a check came out, in a word or two."""
    if not check.judged:
        return Cell("not judged", "plain")
    return PASSED if check.passed else FAILED if check.blocking else WARNING


def checks_table(checks: Mapping[str, Iterable[Check]]) -> list[Block]:
    """The checks of some stages, those that did not pass first."""
    found = sorted(((stage, check) for stage in checks for check in checks[stage]), key=lambda pair: pair[1].passed)
    columns = {
        "Result": [result_of(check) for _, check in found],
        "Stage": names(stage for stage, _ in found) if len(checks) > 1 else (),
        "Check": names(formats.in_words(check.name) for _, check in found),
        "Finding": [check.message for _, check in found],
    }
    return table("Every check", columns)


def events_table(events: Mapping[str, Iterable[Event]]) -> list[Block]:
    """The events of some stages, each message once."""
    stages: dict[str, dict[str, None]] = {}
    for stage in events:
        for event in events[stage]:
            stages.setdefault(event.message, {})[stage] = None
    where = [", ".join(each) for each in stages.values()] if len(events) > 1 else ()
    return table("Dropped, merged or decided", {"What happened": list(stages), "Stage": where})
