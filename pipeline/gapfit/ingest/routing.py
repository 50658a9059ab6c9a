"""Reading new data whose rows go to different models, each of which reads them in its own way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from gapfit.core.formats import renumbered
from gapfit.errors import DataError
from gapfit.ingest.locale import Locale
from gapfit.ingest.partitions import segment_names
from gapfit.ingest.reading import ColumnReading, Reading
from gapfit.ingest.replay import Replay, batch_rows, numbers_as_stored, positions_of, records
from gapfit.ingest.sources import opened, origin
from gapfit.ingest.sources.cells import rebatched
from gapfit.study import Source


def routed_batches(
    source: Source | pd.DataFrame,
    column: str,
    how: ColumnReading,
    wanted: Mapping[str, tuple[Reading, Sequence[str]]],
    key: str | None,
    optional: Sequence[str] = (),
) -> Iterator[tuple[pd.DataFrame, dict[str, pd.DataFrame]]]:
    """Yield each batch's key and segments, and the rows of each segment that is `wanted`, as `batches` gives them.

    All are indexed by position in the source. A segment's columns are needed only if it has rows. The `optional`
    ones come too, if the source has them.
    """
    readings = [reading for reading, _ in wanted.values()]
    keys = {reading.columns[key].kind for reading in readings if key in reading.columns}
    shared = replace(readings[0], columns={key: ColumnReading("key" if keys == {"key"} else "text")} if key else {})
    with opened(source, [name for reading in readings for name in numbers_as_stored(reading)]) as cells:
        at = positions_of(cells.names, [column], (), origin(source))[column]
        keyed = Replay.names(cells, shared, (), [key] if key else ())
        blocks = records(cells, bool(keyed))
        head = next(blocks)
        locale = Locale.of(source if isinstance(source, Source) else None, head, cells.separator, shared)
        own_key, replays, start = Replay(source, cells, head, shared, keyed, locale), {}, 0
        size = batch_rows(max(len(names) for _, names in wanted.values()), len(wanted))
        for batch in rebatched(chain([head], blocks), size):
            names = segment_names(cells, at, batch.column(at), how, locale, learn=False)
            parts, order = {}, np.argsort(names.codes, kind="stable")
            starts = np.searchsorted(names.codes[order], np.arange(len(names.categories) + 1))
            for name, rows in zip(names.categories, np.split(order, starts)[1:], strict=False):
                if name in wanted and len(rows):
                    reading, columns = wanted[name]
                    try:
                        if name not in replays:
                            found = Replay.names(cells, reading, columns, optional)
                            replays[name] = Replay(source, cells, head, reading, found)
                        parts[name] = replays[name].typed(batch.take(rows), 0).set_axis(start + rows)
                    except DataError as error:
                        raise DataError(f"For {column} {name!r}: {renumbered(error.marked, start + rows)}") from None
            yield own_key.typed(batch, start).assign(**{column: names.astype(names.categories.dtype)}), parts
            start += len(batch)
