"""The report's section on a mixed model's groups."""

import pandas as pd

from gapfit.core import formats
from gapfit.report.blocks import Block, Text, names, numbers, table
from gapfit.table import looks_like_identifier

_AT_EACH_END = 10
_WHERE = "`analysis.group_effects()`, and `group_effects.csv` in `--out`, have them all."


def describe_groups(variant: str, effects: pd.DataFrame, column: pd.Series) -> list[Block]:
    """How the groups' effects are spread, and the most extreme ones unless `column` seems to name people."""
    group, by_term = effects["group"].iloc[0], effects.groupby("term", sort=False)
    size = effects["level"].nunique()
    summary = {
        "Term": names(by_term.size().index),
        "Lowest": numbers(by_term["estimate"].min()),
        "Highest": numbers(by_term["estimate"].max()),
        "Least credibility": numbers(by_term["credibility"].min(), formats.fixed),
        "Median credibility": numbers(by_term["credibility"].median(), formats.fixed),
        "Most credibility": numbers(by_term["credibility"].max(), formats.fixed),
    }
    note = (
        f"Under {variant}, each of the {size:,} levels of {group!r} has its own effects, on the scale of the "
        "coefficients. Credibility is the weight on its own rows: at 0, it is treated as the average group."
    )
    blocks = table("Effects of the groups", summary, note)
    if looks_like_identifier(column.astype("category").cat.rename_categories(str)):
        return [*blocks, Text("Groups", f"The levels of {group!r} may identify people, so none is named. {_WHERE}")]
    for term, own in by_term:
        if not own["estimate"].any():
            continue
        own = own.sort_values("estimate", ascending=False, kind="stable")
        cut = size > 2 * _AT_EACH_END
        own = pd.concat([own.head(_AT_EACH_END), own.tail(_AT_EACH_END)]) if cut else own
        columns = {
            "Level": names(own["level"]),
            "Effect": numbers(own["estimate"]),
            "Std. error": numbers(own["std_error"], lambda value: formats.number(value, 3)),
            "Credibility": numbers(own["credibility"], formats.fixed),
        }
        blocks += table(f"{term} by {group}", columns, f"The {_AT_EACH_END} highest and lowest. {_WHERE}" * cut)
    return blocks
