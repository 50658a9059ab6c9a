"""What the `design` stage keeps of a sharded table, so that no later stage has to look through every shard for it."""

from dataclasses import dataclass

from gapfit.core.records import Array, Event, Frame


@dataclass(frozen=True)
class Survey:
    """What was found in one pass over all the shards.

    Attributes
    ----------
    sample
        How many of the first shards make the sample.
    witnesses
        A few rows that show all there is: each level, each kind of blank and each extreme, as the source has them.
    batches, fullest
        The runs of shards that are imputed together, which are single ones unless those are too thin; and the position
        of the first run that has holes in the most columns.
    with_outcome, averages
        How many rows have an outcome, and each column's mean or commonest level in them.
    level_sizes
        For a factor whose reference is its largest level, shape (2, levels): the codes, and their sizes.
    """

    sample: int
    witnesses: Frame
    batches: tuple[tuple[int, ...], ...]
    fullest: int
    with_outcome: int
    averages: dict[str, float]
    level_sizes: dict[str, Array]
    events: tuple[Event, ...]
