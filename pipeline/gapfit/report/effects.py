"""The report's sections on what the coefficients mean: each variable's effect, and the relativities."""

from dataclasses import replace

import pandas as pd

from gapfit import plots
from gapfit.core import formats
from gapfit.effects import Effects
from gapfit.effects.relativities import BASE
from gapfit.plots.curves import by_importance
from gapfit.pooling.levels import FEWEST_ROWS
from gapfit.report.blocks import Block, Cell, Columns, Text, counts, names, numbers, picture, table
from gapfit.report.findings import Findings

_MOST_ROWS = 40


def describe_effects(found: Findings) -> list[Block]:
    """The plot, and the leading variant's relativities of the variables that matter most."""
    effects: Effects = found.results["effects"]
    if not _is_of_chosen(found):
        return []
    if found.leading != effects.leading and found.leading in set(effects.curves["variant"]):
        effects = replace(effects, leading=str(found.leading))
    blocks, curves = picture(plots.effects, effects), effects.curves[effects.curves["variant"].isin(effects.shown)]
    if (own := _of(effects, effects.leading)).empty:
        return [*blocks, *(Text("Left out", event.message) for event in effects.events)]
    sizes = own.groupby("variable").size().reindex([BASE, *by_importance(curves)]).dropna()
    kept = own[own["variable"].isin(sizes.index[sizes.cumsum() <= _MOST_ROWS])]
    more = f" The appendix has all {len(own):,} rows." * (len(kept) < len(own))
    return blocks + _relativities(effects, effects.leading, kept, more, _MOST_ROWS)


def describe_all_relativities(found: Findings) -> list[Block]:
    """The chosen variants' whole tables, unless the main part has shown one whole. If they have none, another's."""
    effects, blocks = found.results["effects"], list[Block]()
    if len(effects.curves) and not _is_of_chosen(found):
        return describe_stage(effects)
    for place, name in enumerate(name for name in found.chosen if len(_of(effects, name))):
        own = _of(effects, name)
        is_cut = len(own) > _MOST_ROWS or not _are_main_effects(effects, own)
        if found.has_holes if place else is_cut:
            blocks += _relativities(effects, name, own)
    return blocks


def describe_stage(effects: Effects) -> list[Block]:
    """The plot and the leading variant's relativities, for an asset's metadata."""
    own = _of(effects, effects.leading)
    return picture(plots.effects, effects) + (_relativities(effects, effects.leading, own) if len(own) else [])


def _is_of_chosen(found: Findings) -> bool:
    return not set(found.results["effects"].curves.get("variant", ())).isdisjoint(found.chosen)


def _of(effects: Effects, variant: str) -> pd.DataFrame:
    every = effects.relativities
    return every if every.empty else every[every["variant"] == variant]


def _are_main_effects(effects: Effects, own: pd.DataFrame) -> bool:
    return bool(own["variable"].isin([BASE, *effects.curves.get("variable", ())]).all())


def _relativities(effects: Effects, variant: str, own: pd.DataFrame, more: str = "", visible: int = 25) -> list[Block]:
    def interval(low: float, high: float, rows: float, is_base: bool) -> Cell:
        if is_base or pd.isna(low) or rows < FEWEST_ROWS:
            return Cell("base" if is_base else formats.NONE, "number")
        return Cell(f"{formats.number(low, 3)} to {formats.number(high, 3)}", "number")

    curves, bases = effects.curves, own[own["is_base"]]
    levelled = set(curves["variable"]) - set(curves["variable"][curves["value"].notna()]) if len(curves) else set()
    against = bases[bases["variable"].isin(levelled)].groupby("variable")["rows"].min()
    fewest = own["rows"].clip(upper=own["variable"].map(against))
    differs = (own["exposure"] - own["rows"]).abs().max() > 1e-6
    columns: Columns = {
        "Outcome": names(own.get("outcome", ())),
        "Variable": names(own["variable"].replace(BASE, "At every base")),
        "Level": names(_levels(own, curves)),
        "Rows": counts(own["rows"]),
        "Exposure": numbers(own["exposure"]) if differs else (),
        "Ratio": [Cell("no estimate" if pd.isna(ratio) else formats.number(ratio), "number") for ratio in own["ratio"]],
        f"{formats.confidence(effects.level)} interval": map(
            interval, own["ratio_low"], own["ratio_high"], fewest, own["is_base"]
        ),
    }
    note = (
        "The ratios that a row falls under multiply. A number is shown at some of its values, each with the rows "
        f"nearest to it. Rows with holes are counted where their fills fall. A level with fewer than {FEWEST_ROWS} "
        "rows has no interval, nor has any against such a base."
    )
    return table(f"Relativities of {variant}", columns, note + more, visible)


def _levels(own: pd.DataFrame, curves: pd.DataFrame) -> list[str]:
    """The levels, with separators in the values of numbers. A category's are names, even if they are digits."""
    shown = dict[tuple[str, str], str]()
    for variable, labels in curves[curves["value"].notna()].groupby("variable")["level"] if len(curves) else ():
        for label, text in zip(labels, formats.with_thousands(labels.tolist()), strict=True):
            shown[str(variable), label] = text

    def written(variable: str, level: str) -> str:
        cell = zip(variable.split(":"), level.split(":"), strict=True)
        if variable.count(":") != level.count(":"):  # a name or a level has a colon of its own
            return shown.get((variable, level), level)
        return ":".join(shown.get(pair, pair[1]) for pair in cell)

    return list(map(written, own["variable"], own["level"]))
