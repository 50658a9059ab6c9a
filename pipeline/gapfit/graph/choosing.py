"""Which of a study's partitions to run."""

from collections.abc import Callable, Sequence

import numpy as np

from gapfit.core.formats import counted
from gapfit.errors import DataError, StudyError, listing
from gapfit.graph.segments import find_segment
from gapfit.ingest.partitions import Partitioned
from gapfit.study import Partition, Study
from gapfit.study.partitions import Periods

ALL, LATEST = "all", "latest"


def require_partitions(study: Study, segments: Sequence[object], period: str | None) -> None:
    """Refuse a choice of segments or periods in a study that has none."""
    for key, given in (("segments", segments), ("periods", period)):
        if given and not getattr(study, key):
            raise StudyError(f"{study.name} has no `{key}`, so there is no {key[:-1]} to choose.")


def choose(
    rows: Partitioned,
    segments: Sequence[object] = (),
    period: str | None = None,
    until: Callable[[str | None], str | None] = lambda _: None,
) -> tuple[list[Partition], list[str]]:
    """Partitions in the order to run them, with the oldest period first, and a note on each that is left out.

    Parameters
    ----------
    segments
        By default, the study's own `partition`, or else all that have rows.
    period
        A day in one, a range such as `2024-01..2024-06` in which either end may be left out, or `all`. By default
        it is the `latest`, the last that has ended. If a segment has no row in that one's window, it is the period in
        which its rows end, and so is the open end of a range.
    until
        Gives a segment's `Registry.until`. Its rows never count as ending before its champion's period, or late ones
        would only be backfilled.
    """
    study, notes = rows.study, []
    require_partitions(study, segments, period)
    segments, period = segments or [*filter(None, [study.partition.segment])], period or study.partition.period
    names: list[str | None] = [None]
    if study.segments:
        if not (present := rows.segment_names):
            raise DataError(f"{study.segments!r} is blank in every row of {rows.origin}. Check the source.")
        declared = study.column(study.segments)
        names = list(dict.fromkeys(find_segment(given, present, declared) for given in segments) or present)
        if not segments and (gone := [name for name in rows.known if name not in present]):
            notes.append(f"The source no longer has rows whose {study.segments} is {listing(gone)}. Champions stay.")
    if not (periods := study.periods):
        return [Partition(segment=name) for name in names], notes
    chosen = []
    for name in names:
        numbers = _numbers(rows, periods, name, period, until(name))
        asked = [Partition(segment=name, period=periods.name(n)) for n in numbers]
        chosen += (found := [each for each in asked if not rows.is_empty(each)])
        if empty := [each for each in asked if each not in found]:
            more = f" and {counted(len(empty) - 1, 'later period')}" * (len(empty) > 1)
            notes.append(f"There is no row to train on for {empty[0]}{more}.")
    if not chosen:
        raise DataError(f"{' '.join(notes)} Check {periods.column!r}, or choose another period.".strip())
    return sorted(chosen, key=lambda each: str(each.period)), notes


def _numbers(rows: Partitioned, periods: Periods, segment: str | None, asked: str | None, until: str | None) -> range:
    if not (latest := periods.latest()):
        raise StudyError(f"No {periods.every} has ended since {periods.start}. Lower `periods.start`.")
    ended, dated = periods.number(latest) + 1, rows.periods(segment)
    reached = np.append(dated, periods.number(until) - 1 if until else -1)
    end = int(max(reached[(reached >= 0) & (reached < ended)], default=ended - 1))
    if asked in (None, LATEST):
        number = end if rows.is_empty(Partition(segment=segment, period=latest)) else ended - 1
        return range(number, number + 1)
    first, dots, last = (".." if asked == ALL else str(asked)).partition("..")
    low = periods.number(periods.named(first)) if first else 0
    high = periods.number(periods.named(last)) if last else end if dots else low
    if max(low, high) >= ended:
        name = periods.name(max(low, high))
        raise StudyError(f"The {periods.every} from {name} has not ended. The last that has is {latest}.")
    if last and low > high:
        raise StudyError(f"The periods {asked} run backwards. Write the earlier one first: {last}..{first}.")
    return range(low, high + 1)
