"""The rules that an outcome must meet to suit its family."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.design.formula import Factor
from gapfit.errors import private
from gapfit.models.support import Support
from gapfit.study import ColumnSettings, Study
from gapfit.study.columns import IN_CODE_ORDER
from gapfit.table import Column
from gapfit.validation.rules import CheckedColumn, Rule, evaluate, faultless, in_rows
from gapfit.validation.tally import examples

_ALL_BUT_ONE = 1 - 1e-12


def outcome_values(outcome: Factor, frame: pd.DataFrame, study: Study) -> CheckedColumn:
    """The outcome, which may be an expression."""
    if name := outcome.expression.column:
        return CheckedColumn.of(name, frame, study)
    return CheckedColumn(outcome.label, pd.Series(evaluate(outcome.source, frame, study)), ColumnSettings(), "computed")


def outcome_rules(outcome: Factor, wanted: Support, frame: pd.DataFrame, study: Study) -> Iterator[Rule]:
    y, family = outcome_values(outcome, frame, study), f"The {study.family} family"
    if y.view:
        yield _defined(y, frame[list(outcome.expression.variables)])
    if most := wanted.classes:
        needs = "exactly two" if most == 2 else f"from 2 to {most:,}"
        way_out = f"{family} needs {needs}. Correct the values, declare missing_codes, or choose another family."
        yield y.level_count(most, way_out)
        if wanted.ordered:
            yield _in_known_order(y)
        return

    yield y.filled("The outcome needs some values. Check the source.", _ALL_BUT_ONE)
    if not y.is_boolean:
        yield y.numeric()
    if not wanted.unbounded and y.has_numbers:
        strict = wanted.above_least
        way_out = (
            f"{family} needs an outcome that is {'positive' if strict else 'not negative'}. "
            "Correct or remove those rows, declare missing_codes, or choose another family."
        )
        yield y.bounded("min", wanted.least, way_out, strict=strict)
    if wanted.whole and not study.weights:  # a rate, weighted by its exposure, is the same model
        fraction = np.floor(y.numbers) < y.numbers
        way_out = f"{family} needs counts. For a rate, name its `weights`, or model the count with `exposure`."
        complaint = in_rows(f"Column {y.name!r} is not a whole number", way_out)
        yield faultless(y.name, "is a fraction", fraction, complaint, y.shown(y.numbers))


def event_level(y: CheckedColumn) -> Event:
    """Say which value of a binary outcome is the one whose probability is modelled."""
    declared = y.declared.model_copy(update={"type": "categorical"})
    other, event = Column.learn(y.name, y.series, declared).levels
    swap = "" if y.view else f" To swap them, declare its levels as [{event!r}, {other!r}]."
    return Event(
        "event_level", f"The model is of the chance that {y.name!r} is {event!r}, not {other!r}.{swap}", y.name
    )


def _defined(y: CheckedColumn, inputs: pd.DataFrame) -> Rule:
    wrong = ~np.isfinite(y.numbers) & inputs.notna().all(axis=1).to_numpy()
    name, way_out = y.name, "Remove those rows, or declare the values that cause it in missing_codes."
    return faultless(
        name,
        "is undefined",
        wrong,
        lambda found: f"The outcome {name!r} is undefined {found}, as a division by zero would be. {way_out}",
    )


def _in_known_order(y: CheckedColumn) -> Rule:
    coded = y.name in y.series.attrs.get(IN_CODE_ORDER, ())
    typed = isinstance(y.series.dtype, pd.CategoricalDtype) and (y.series.dtype.ordered or coded)
    known = y.declared.levels or typed or y.is_boolean or y.no_text().picks_none
    words = private(f": {examples(sorted(y.labels.categories))}")
    fault = f"The order of the outcome {y.name!r} is not known, as it holds words{words}."
    way_out = "Declare its levels under `columns`, from lowest to highest."
    return faultless(y.name, "has no order", y.series.notna().to_numpy() & (not known), lambda _: f"{fault} {way_out}")
