"""The page of an evaluation."""

import pandas as pd

from gapfit import plots
from gapfit.core import formats
from gapfit.evaluation.monitoring.result import ALL, COUNTS, Performance
from gapfit.report.blocks import (
    Block,
    Cell,
    Columns,
    Particulars,
    Signatures,
    Text,
    counts,
    names,
    numbers,
    picture,
    table,
)
from gapfit.report.page import Sections, render_page
from gapfit.report.validation import bands_table

_ACROSS = 6  # figures in one table


def evaluation_page(found: Performance) -> str:
    """The page. It has no path, time or row of data in it."""
    check, whole = found.check, found.side_by_side().loc[ALL]
    facts = {
        "verdict": "holds" if check.passed else "fails" if check.judged else "not judged",
        "rows judged": f"{whole['n_rows']:,.0f}",
    }
    for name in ("actual_over_expected", found.skill):
        if pd.notna(whole.get(name)):
            facts[formats.in_words(name) if name in ("auc", "rmse") else name.replace("_", " ")] = formats.number(
                whole[name], 3
            )
    about = {"Version": found.version, "Variant": found.variant, "Outcome": found.outcome, "By": found.by}
    faults = {"Group": names(found.faults["group"]), "Finding": found.faults["finding"]}
    main: Sections = {
        "Verdict": [
            Particulars("Model", {name: Cell(text, "name") for name, text in about.items() if text}),
            Text("Verdict", check.message),
            *table("Off both by much and beyond chance", faults),
        ],
        "Groups": [*picture(plots.by_group, found), *describe_groups(found)],
        "Rows": [*(Text("Rows", note) for note in found.notes), *_counts(found)],
        "Calibration and ranking": [
            *_against_training(found),
            *_deciles(found.calibration),
            *picture(plots.roc, found),
        ],
        "Variables": picture(plots.actual_against_expected, found),
        "Sign-off": [Signatures("Sign-off", ("Keep", "Watch", "Replace"), ("Reviewed by",))],
    }
    figures = [name for name in found.metrics["metric"].unique() if name not in COUNTS]
    each = (figures[start : start + _ACROSS] for start in range(0, len(figures), _ACROSS))
    appendix = {
        "Every figure": [block for some in each for block in _figures(found, some, "By group")],
        "Every band": bands_table(found.by_variable, "the judged rows"),
    }
    return render_page("Evaluation of a published model", found.name, facts, main, appendix)


def describe_groups(found: Performance) -> list[Block]:
    """The few figures to read first, for each group."""
    return _figures(found, [name for name in found.glance() if name not in ("group", *COUNTS)], "Main figures")


def _with_error(value: float, error: float) -> Cell:
    return Cell(formats.number(value, 3), "number", "" if pd.isna(error) else f"({formats.number(error, 2)})")


def _figures(found: Performance, metrics: list[str], title: str) -> list[Block]:
    values, errors, at_fault = found.side_by_side(), found.side_by_side("std_error"), set(found.faults["group"])
    columns: Columns = {
        "Group": [Cell(name, "name", "fails" * (name in at_fault)) for name in values.index],
        "Rows": counts(values["n_rows"]),
        **{_heading(name): map(_with_error, values[name], errors[name]) for name in metrics},
    }
    return table(title, columns, "Standard errors are in brackets.", 40) if metrics else []


def _heading(metric: str) -> str:
    name, bracket, level = metric.partition("[")
    return formats.in_words(name) + bracket + level


def _counts(found: Performance) -> list[Block]:
    values = found.side_by_side()
    shown = {title: counts(values[name]) for name, title in COUNTS.items() if name == "n_rows" or values[name].any()}
    if (values["exposure"] == values["n_rows"]).all():
        shown.pop(COUNTS["exposure"], None)
    return (
        table("What became of the rows", {"Group": names(values.index), **shown}, visible=12) if len(shown) > 1 else []
    )


def _against_training(found: Performance) -> list[Block]:
    now = found.metrics[found.metrics["group"] == ALL].merge(found.held_out, on="metric", suffixes=("", "_before"))
    columns: Columns = {
        "Figure": [_heading(name) for name in now["metric"]],
        "These rows": map(_with_error, now["value"], now["std_error"]),
        "Held out in training": map(_with_error, now["value_before"], now["std_error_before"]),
    }
    return table("Now and in training", columns, "Standard errors are in brackets.")


def _deciles(tenths: pd.DataFrame) -> list[Block]:
    if tenths.empty:
        return []
    is_amount = (tenths["observed"] >= 0).all() and (tenths["predicted"] >= 0).all()
    columns: Columns = {
        "Tenth": counts(tenths["decile"]),
        "Rows": counts(tenths["n_rows"]),
        "Actual": numbers(tenths["observed"]),
        "Expected": numbers(tenths["predicted"]),
        "Lift": numbers(tenths["lift"], formats.fixed) if is_amount else (),
        "Captured so far": numbers(tenths["captured"], formats.percent) if is_amount else (),
    }
    return table("By tenth of the prediction", columns, "The highest predictions come first.")
