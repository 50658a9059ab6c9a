"""Find a random term's effects among the columns of a design."""

from gapfit.design.coding import Coding
from gapfit.design.formula import RandomEffects
from gapfit.errors import DataError
from gapfit.models.grouping import CONSTANT, Grouping
from gapfit.table import Table

MOST_EFFECTS = 8
"""For each group. Their covariance then has 36 entries."""


def grouping_of(random: RandomEffects, coding: Coding, table: Table) -> Grouping:
    """The intercept and the design columns of the slopes. Indicators of blanks have one effect for all groups."""
    slopes = random.slope_labels
    effects = {CONSTANT: "Intercept"} if random.intercept else {}
    effects |= {
        j: term.name for j, term in enumerate(coding.terms) if term.group in slopes and not coding.indicated(term)
    }
    if not 0 < len(effects) <= MOST_EFFECTS:
        raise DataError(
            f"The random term gives each {random.group!r} {len(effects):,} effects, but it needs 1 to {MOST_EFFECTS}. "
            f"Use fewer slopes or levels, or write (1 | {random.group})."
        )
    return Grouping(random.group, len(table.columns[random.group].levels), tuple(effects), tuple(effects.values()))
