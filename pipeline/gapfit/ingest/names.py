"""Match a source's header to the column names that the study uses."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core.records import Event
from gapfit.core.spill import Repeats
from gapfit.errors import DataError, listing
from gapfit.ingest.sources.layout import is_blank
from gapfit.ingest.sources.sheet import Sheet
from gapfit.ingest.text import fold, strings


def require_alike(part: str, names: Collection[str], first: str, first_names: Collection[str], way_out: str) -> None:
    """Refuse a source's part whose columns are not the first's. Stacked, what one lacks would pass for holes."""
    if odd := set(names) ^ set(first_names):
        raise DataError(
            f"{part} and {first} do not have the same columns: only one has {listing(sorted(odd))}. {way_out}"
        )


def respelled(names: Sequence[str], known: Collection[str]) -> list[str]:
    """The header, with each name that differs from a `known` one only in case or spacing replaced by it."""
    absent = sorted(set(known) - set(names))
    folded = _folded(names)
    spelled = list(names)
    for name, like in zip(absent, _folded(absent), strict=True):
        if folded.count(like) == 1 and spelled[folded.index(like)] not in known:
            spelled[folded.index(like)] = name
    return spelled


def _folded(names: Sequence[str]) -> list[str]:
    return fold(strings(name.replace("_", " ") for name in names)).to_pylist()


def require_once(name: str, names: Sequence[str]) -> None:
    """Refuse a name that stands for two columns."""
    if names.count(name) > 1:
        raise DataError(f"More than one column is called {name!r}. Rename or remove one of them.")


def named_columns(
    header: Sequence[str], sheet: Sheet, known: Collection[str], only: Collection[str] | None
) -> tuple[dict[str, int], list[Event]]:
    """Each column's name and position, without the nameless columns that hold no data."""
    names = respelled(header, known)
    positions: dict[str, int] = {}
    seen: Counter[str] = Counter()
    events = []
    for position, (written, name) in enumerate(zip(header, names, strict=True)):
        if not name and all(is_blank(cells).all() for cells in sheet.column(position)):
            continue
        if not name and position == 0 and _begins_with_row_numbers(sheet):
            events.append(Event("row_numbers", "The first column has no name and numbers the rows. It was skipped."))
            continue
        seen[name] += 1
        if name and seen[name] > 1 and (only is None or name in only):
            require_once(name, names)
        if not name or seen[name] > 1:
            name = f"{name or 'column'} {position + 1}"
            require_once(name, [*names, name])
        if name != written:
            events.append(Event("renamed", f"Column {position + 1}, headed {written!r}, is read as {name!r}.", name))
        positions[name] = position
    return positions, events


def _begins_with_row_numbers(sheet: Sheet) -> bool:
    """Whether the first column holds distinct whole numbers, as the row names that R and pandas write do."""
    if not all(np.all(pc.utf8_is_digit(cells.cast(pa.string())).fill_null(False)) for cells in sheet.column(0)):
        return False
    repeats = Repeats(len(sheet.sizes))
    for cells in sheet.column(0):
        repeats.add(cells.to_pandas(), np.arange(len(cells)))
    return not any(map(len, repeats.found()))
