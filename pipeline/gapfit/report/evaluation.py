"""The report's sections on the held-out comparison and the simulation."""

from typing import Any

import pandas as pd

from gapfit import plots
from gapfit.core import formats
from gapfit.evaluation.comparison.result import Comparison
from gapfit.evaluation.simulation.result import Simulation
from gapfit.report.blocks import Block, Cell, Text, counts, names, numbers, picture, table


def describe_comparison(comparison: Comparison) -> list[Block]:
    """All that the comparison found."""
    return [*describe_held_out(comparison), *describe_by_holes(comparison)]


def describe_held_out(comparison: Comparison) -> list[Block]:
    """How well each variant predicts the held-out rows."""
    failures = table(
        "Left out of the comparison", {"Variant": names(comparison.failures), "Why": comparison.failures.values()}
    )
    if comparison.reason:
        return [Text("No comparison", comparison.reason), *failures]
    return [
        Text("Folds", comparison.folds),
        *(block for kind in comparison.metrics["rows"].unique()[:1] for block in _metrics(comparison, kind)),
        *failures,
        *picture(plots.calibration, comparison),
    ]


def describe_by_holes(comparison: Comparison) -> list[Block]:
    """The same for complete and incomplete rows, where the gain of informative coding comes from, and the lift."""
    if comparison.reason:
        return []
    kinds, gain = list(comparison.metrics["rows"].unique()), comparison.gain
    gains = {
        "Column": names(gain["column"]),
        "Rise in loss": numbers(gain["gain"], lambda value: formats.number(value, 3)),
        "Std. error": numbers(gain["std_error"], lambda value: formats.number(value, 2)),
        "Share": numbers(gain["share"], formats.percent),
    }
    gain_note = f"How much the held-out loss of {comparison.gain_variant} rises without a column’s indicator of blanks."
    return [
        *picture(plots.comparison, comparison),
        *(block for kind in (kinds[1:] if len(kinds) > 2 else ()) for block in _metrics(comparison, kind)),
        *table("Whose blanks carry the gain", gains, gain_note, 6),
        *picture(plots.lift, comparison),
    ]


def _with_std_error(value: float, error: float) -> Cell:
    return Cell(formats.number(value), "number", "" if pd.isna(error) else f"({formats.number(error, 2)})")


def _metrics(comparison: Comparison, kind: str) -> list[Block]:
    own = comparison.metrics[comparison.metrics["rows"] == kind]
    variants = list(own["variant"].unique())
    roles = dict.fromkeys(comparison.yardsticks, "yardstick") | dict.fromkeys(comparison.tied, "tied")
    columns: dict[str, Any] = {
        "Variant": [
            Cell(name, "name", "best overall" if name == comparison.best else roles.get(name, "")) for name in variants
        ]
    }
    for metric, figures in own.groupby("metric", sort=False):
        figures = figures.set_index("variant").reindex(variants)
        columns[formats.in_words(metric)] = map(_with_std_error, figures["value"], figures["std_error"])
        if metric == comparison.loss_name and comparison.best:
            others = figures.drop(comparison.best, errors="ignore").reindex(variants)
            differences = map(_with_std_error, others["difference"], others["difference_std_error"])
            columns[f"Loss above {comparison.best}"] = differences
    notes = own[own["note"].fillna("") != ""].groupby("note", sort=False)["variant"].unique()
    note = f"{formats.counted(int(own['n_rows'].max()), 'row')}. Standard errors are in brackets. "
    note += " ".join(f"{', '.join(whom)}: {why}" for why, whom in notes.items())
    return table(f"Held-out figures: {kind} rows", columns, note.strip())


def describe_simulation(simulation: Simulation) -> list[Block]:
    """Each variant's bias and coverage under simulated holes."""
    each, terms, failures = simulation.glance(), simulation.terms, simulation.failures
    overall = {
        "Variant": names(each["variant"]),
        "Mean coverage": numbers(each["mean_coverage"], formats.percent),
        "Worst coverage": numbers(each["worst_coverage"], formats.percent),
        "Worst bias, in SDs": numbers(each["worst_bias_in_sd"], formats.fixed),
        "Interval width": numbers(each["relative_width"], formats.fixed),
    }
    note = f"Coverage should be near {formats.confidence(simulation.level)}. Width is a multiple of that with no holes."
    failed = {
        "Variant": names(failures["variant"]),
        "Repetitions": counts(failures["failed"]),
        "First cause": failures["reason"],
    }
    by_term = {
        "Variant": names(terms["variant"]),
        "Term": names(terms["term"]),
        "Truth": numbers(terms["truth"]),
        "Bias": map(_with_std_error, terms["bias"], terms["bias_mc_error"]),
        "RMSE": numbers(terms["rmse"]),
        "Coverage": [
            Cell(formats.percent(share), "number", f"({formats.percent(error)})")
            for share, error in zip(terms["coverage"], terms["coverage_mc_error"], strict=True)
        ],
    }
    return [
        Text("Design", simulation.design),
        *table("Each variant, over all terms", overall, note),
        *picture(plots.simulation, simulation),
        *table("Repetitions that failed", failed),
        *table("Each variant and term", by_term, "Monte Carlo errors are in brackets.", 0),
    ]
