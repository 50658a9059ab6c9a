"""The report's sections on what each variable contributes, and on a scorecard's points."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapfit.core import formats
from gapfit.errors import GapfitError
from gapfit.fitting import Variant, variants_of
from gapfit.fitting.points import KIND, OTHER, Scorecard
from gapfit.models import Family
from gapfit.plots.contributions import contribution_bars
from gapfit.report.blocks import Block, Cell, Heading, Text, counts, names, numbers, picture, table
from gapfit.scoring.building import build_scorer, why_unscorable
from gapfit.scoring.contributions import why_unexplained
from gapfit.scoring.importance import VALUES, importance
from gapfit.scoring.rows import missing_codes

if TYPE_CHECKING:
    from gapfit.graph.walk import Walk

_MOST_LEVELS = 6
_ROUNDING = 1e-9  # a blank that is filled with the mean adds nothing but this
_SCALES = {"identity": "the outcome’s own units", "logit": "log-odds", "log": "the logarithm of the prediction"}


def describe_contributions(results: "Walk", variants: Mapping[str, Variant]) -> list[Block]:
    """What each variable contributes in some variants, with a plot for the first."""
    if why_unscorable(results.study):
        return []
    blocks: list[Block] = []
    shown = False
    for name in variants:
        fitter = results.lean_fitter(variants[name])
        try:
            scorer = build_scorer(fitter, results[f"fits/{name}"])
            why = why_unexplained(scorer)
        except GapfitError as error:
            why = error.recorded
        if why:
            blocks.append(Text(name, why))
            continue
        rows = fitter.problem.table.take(fitter.rows)
        weights = fitter.problem.response(rows).weigh(np.ones(rows.n_rows))
        levels = dict(enumerate(scorer.levels[:_MOST_LEVELS])) if scorer.family.outcome == "nominal" else {None: ""}
        for code, level in levels.items():
            found = importance(scorer, rows, weights, code)
            title = f"Contributions in {name}" + (f", to the level {level}" if level else "")
            if found.empty:
                continue
            if not shown:
                blocks.append(Heading(title))
                blocks += picture(contribution_bars, found)
            blocks += _importance_table(
                title if shown else "Each variable and its blanks", found, scorer.family, 0 if shown else 20
            )
            shown = True
        if len(scorer.levels) > len(levels) > 1:
            blocks.append(Text(name, f"Those are the first {len(levels)} of {len(scorer.levels):,} levels."))
    return blocks


def _importance_table(title: str, found: pd.DataFrame, family: Family, visible: int) -> list[Block]:
    values = found[found["kind"] == VALUES]
    both = values.merge(found[found["kind"] != VALUES], "left", "variable", suffixes=("_values", ""))
    further = both["variable"].duplicated()
    columns = {
        "Variable": names(both["variable"]),
        "Its values move a row by": numbers(both["effect_values"].mask(further), _figure),
        "Blank": both["kind"].fillna(""),
        "Share of rows": numbers(both["share"], formats.percent),
        "Being blank adds": numbers(
            both["effect"].mask(both["effect"].abs() < _ROUNDING * both["effect_values"], 0), _figure
        ),
    }
    scale = _SCALES.get(family.link, f"units of the {family.link} link")
    note = (
        f"In {scale}, against the average row in which the variable has a value. The figures are means over a sample "
        "of the training rows, and say how the model predicts, not what causes the outcome."
    )
    return table(title, columns, note, visible)


def _figure(value: float) -> str:
    return formats.number(value, 3)


def scorecards(results: "Walk") -> dict[str, tuple[Scorecard, pd.DataFrame]]:
    """Each scorecard variant that has a fit, with its table of points."""
    found = {name: scorecard_of(results, name) for name in results.study.variants}
    return {name: each for name, each in found.items() if each}


def scorecard_of(results: "Walk", name: str) -> tuple[Scorecard, pd.DataFrame] | None:
    """A variant's scorecard and its table of points, if it has one."""
    if variants_of(results.study)[name].fit_name != KIND or (fits := results[f"fits/{name}"]).failure:
        return None
    card, columns = Scorecard.of(fits.estimates[0].nuisance, fits.coding), results["design"].columns
    return card, card.table(columns, missing_codes(results.study, columns))


def describe_scorecards(results: "Walk") -> list[Block]:
    """Each scorecard in full."""
    return [block for name, each in scorecards(results).items() for block in (Heading(name), *describe_points(*each))]


def describe_points(card: Scorecard, points: pd.DataFrame, most: int | None = None) -> list[Block]:
    """How to add a score up, the information values and the points, in tables of at `most` so many rows."""
    at, odds, double = map(formats.short, (card.points, card.odds, card.double_every))
    scaling = (
        f"A score is the base points plus, for each variable, the points of the row’s bin. At {at} points "
        f"the odds against the event are {odds} to 1, and they double with every {double} more: "
        f"its probability is 1 / (1 + {odds} × 2^((score − {at}) / {double}))."
    )
    ranked = sorted(card.characteristics, key=lambda each: -each.information_value)
    overview = {
        "Variable": names(each.name for each in ranked),
        "Information value": numbers((each.information_value for each in ranked), lambda v: formats.fixed(v, 3)),
        "Bins": counts(len(each.points) for each in ranked),
        "Fewest points": counts(each.points.min() for each in ranked),
        "Most points": counts(each.points.max() for each in ranked),
    }
    blocks: list[Block] = [Text("Scaling", scaling), *table("Information values", overview)]
    note = (
        f"“{OTHER}” is a level, or a kind of blank, that no training row had. The weight of evidence is the logarithm "
        "of the bin’s share of the non-events over its share of the events."
    )
    size, bins = most or len(points), points["bin"].copy()
    for _, own in points[points["lower"].notna()].groupby("variable")["bin"]:
        bins[own.index] = formats.with_thousands(own.tolist())
    for start in range(0, len(points), size):
        part = points.iloc[start : start + size]
        trained = part["rows"].where(part["bin"] != OTHER)
        columns = {
            "Variable": names(part["variable"].mask(part["variable"].duplicated(), "")),
            "Bin": names(bins[part.index]),
            "Points": [Cell(formats.fixed(value, 0), "strong") for value in part["points"]],
            "Rows": counts(trained),
            "Events": counts(part["events"].where(trained.notna())),
            "Event rate": numbers(part["event_rate"], formats.percent),
            "Weight of evidence": numbers(part["woe"], lambda value: formats.fixed(value, 3)),
        }
        title = "Points" + (f", part {start // size + 1}" if size < len(points) else "")
        blocks += table(title, columns, "" if start else note, size)
    return blocks
