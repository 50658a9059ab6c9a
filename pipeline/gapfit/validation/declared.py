"""Which checks a study has, and the rules of each. A rule is declared here once, whatever evaluates it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from gapfit.core.formats import counted
from gapfit.design.formula import Factor, columns_of
from gapfit.design.model_frame import derived_columns, needed_columns, study_formula
from gapfit.errors import GapfitError
from gapfit.fitting import variants_of
from gapfit.ingest.exemplars import Trait, has_value, level_traits
from gapfit.models import family_for
from gapfit.study import Study
from gapfit.validation.outcome import outcome_rules, outcome_values
from gapfit.validation.rules import CheckedColumn, Rule, enough_rows, evaluate, exists, faultless, in_rows

USER_CHECKS = {"user_suite": True, "user_suite_warnings": False}

_MOST_DECIMALS = 6

Rules = Iterable[Rule]
Maker = Callable[[pd.DataFrame, Study], Rules]


@dataclass(frozen=True)
class Declared:
    """A blocking check: what it says if it passes, and for each subject, how to make the rules for a table."""

    success: str
    makers: Mapping[str, Maker]

    def rules(self, subject: str, frame: pd.DataFrame, study: Study) -> Rules:
        """A subject's rules. What cannot be checked, as its column is absent or unreadable, gets a rule that fails."""
        try:
            yield from self.makers[subject](frame, study)
        except GapfitError as error:
            why = f"{subject!r} cannot be checked. {error.marked}"
            yield faultless(subject, "cannot be checked", np.ones(len(frame), bool), lambda _: why)


def check_names(study: Study) -> dict[str, bool]:
    """The name of each check that applies to a study, and whether it blocks. It needs no data."""
    return dict.fromkeys(declared_checks(study), True) | (USER_CHECKS if study.suite else {})


def required_columns(study: Study) -> tuple[str, ...]:
    """The source columns that a study names, or that its rules and definitions read."""
    extra = [name for variant in variants_of(study).values() for name in variant.extra_columns()]
    folds = study.comparison.columns
    formula = study_formula(study)
    return needed_columns(study, formula, (*extra, *formula.given, *study.roles.values(), *folds, *study.columns))


def declared_checks(study: Study) -> dict[str, Declared]:
    columns, derived = study.columns.items(), {name: partial(_derived, name) for name in derived_columns(study)}

    def each(make: Callable[[CheckedColumn], Rules], *names: str | None) -> dict[str, Maker]:
        return {name: partial(_on_column, make, name) for name in names if name is not None}

    formula = study_formula(study)
    checks = {
        "columns": Declared("Every column that the study names is there.", {"columns": _columns}),
        "row_count": Declared(f"The table has at least {counted(study.min_rows, 'row')}.", {"rows": _row_count}),
        "unique_key": Declared(f"Every row has its own {study.key!r}.", each(_key, study.key)),
        "numbers": Declared(
            "Every column that is declared numeric holds numbers.",
            each(lambda values: [values.no_text()], *(name for name, column in columns if column.type == "numeric")),
        ),
        "missing_shares": Declared(
            "No column is past its max_missing.",
            {name: partial(_missing_share, name) for name, column in columns if column.max_missing is not None},
        ),
        "bounds": Declared(
            "Every value is within its column's min and max.",
            each(_bounds, *(name for name, column in columns if (column.min, column.max) != (None, None))),
        ),
        "levels": Declared(
            "Every value is among its column's levels.",
            each(_levels, *(name for name, column in columns if column.levels)),
        ),
        "derived": Declared("No derived column contradicts its definition.", derived),
        "outcome": Declared(f"The outcome suits the {study.family} family.", _outcome(study)),
        "exposure": Declared("Every exposure is positive.", each(partial(_positive, "exposure"), study.exposure)),
        "weights": Declared("Every weight is positive.", each(partial(_positive, "weight"), study.weights)),
        "trials": Declared("Every row's events are among its trials.", {study.trials: _trials} if study.trials else {}),
        "offset": Declared("Every offset is finite.", {f.label: partial(_offset, f) for f in formula.offsets}),
        "strata": Declared("Every row has a stratum.", each(partial(_no_hole, "stratum"), *columns_of(formula.strata))),
        "event": Declared("Every event flag is 0 or 1.", each(_event, study.event)),
        "cluster": Declared("Every row has a cluster.", each(partial(_no_hole, "cluster"), study.cluster, study.group)),
    }
    return {name: check for name, check in checks.items() if check.makers}


def _columns(frame: pd.DataFrame, study: Study) -> Rules:
    return (exists(name, frame.columns) for name in required_columns(study))


def _row_count(frame: pd.DataFrame, study: Study) -> Rules:
    yield enough_rows(study.min_rows)


def _outcome(study: Study) -> dict[str, Maker]:
    outcome, support = study_formula(study).outcome, family_for(study).support
    return {outcome.label: partial(outcome_rules, outcome, support)} if outcome and support.modelled else {}


def _on_column(make: Callable[[CheckedColumn], Rules], name: str, frame: pd.DataFrame, study: Study) -> Rules:
    return make(CheckedColumn.of(name, frame, study))


def _no_hole(role: str, values: CheckedColumn) -> Rules:
    yield values.filled(f"Every row needs its {role}: fill in or remove those rows.")


def _key(values: CheckedColumn) -> Rules:
    yield from _no_hole("key", values)
    yield values.unique("Remove the duplicates, or choose another key.")


def _positive(role: str, values: CheckedColumn) -> Rules:
    yield from _no_hole(role, values)
    yield values.numeric()
    if values.has_numbers:
        way_out = f"Every {role} must be positive and finite: correct or remove those rows."
        yield values.bounded("min", 0.0, way_out, strict=True)
        complaint = in_rows(f"Column {values.name!r} is infinite", way_out)
        yield faultless(values.name, "is infinite", np.isposinf(values.numbers), complaint)


def _trials(frame: pd.DataFrame, study: Study) -> Rules:
    trials, outcome = CheckedColumn.of(str(study.trials), frame, study), study_formula(study).outcome
    yield from _no_hole("number of trials", trials)
    yield trials.numeric()
    way_out = "The outcome counts events out of `trials`. For a share, multiply it by the trials."
    counts = [trials, *([outcome_values(outcome, frame, study)] if outcome else [])]
    for each in counts:
        wrong = (each.numbers < 0) | np.isinf(each.numbers) | (np.floor(each.numbers) < each.numbers)
        complaint = in_rows(f"Column {each.name!r} is not a count", way_out)
        yield faultless(each.name, "is no count", wrong, complaint, each.shown(each.numbers))
    complaint = in_rows(f"Column {counts[-1].name!r} is above {trials.name!r}", "The trials must include the events.")
    yield faultless(trials.name, "is below the events", counts[-1].numbers > trials.numbers, complaint)


def _offset(term: Factor, frame: pd.DataFrame, study: Study) -> Rules:
    wrong = ~np.isfinite(evaluate(f"0 + ({term.source})", frame, study))  # as a number, not as a level's code
    way_out = (
        "An offset must be known: correct those rows, leave them out with `where`, or make it an ordinary term, whose "
        "holes are handled."
    )
    yield faultless(term.label, "is no offset", wrong, in_rows(f"offset({term.label}) is blank or not finite", way_out))


def _event(values: CheckedColumn) -> Rules:
    yield from _no_hole("event flag", values)
    way_out = "Recode it as 1 for an event and 0 for a censored row."
    flags = values.among(("0", "1", "False", "True"), way_out)
    yield flags
    if flags.picks_none and not values.is_boolean:
        yield values.numeric()


def _missing_share(name: str, frame: pd.DataFrame, study: Study) -> Rules:
    values, declared = CheckedColumn.of(name, frame, study), study.column(name)
    assert declared.max_missing is not None
    way_out = f"Its max_missing is {declared.max_missing:g}. Check the source, or raise max_missing."
    if declared.applies_when:
        holes = values.series.isna().to_numpy() & (evaluate(declared.applies_when, frame, study) != 0)
        values = replace(values, series=pd.Series(np.where(holes, np.nan, 0.0)), view="less structural blanks")
    yield values.filled(way_out, declared.max_missing)


def _bounds(values: CheckedColumn) -> Rules:
    declared = values.declared
    if declared.type != "numeric" and not (text := values.no_text()).picks_none:
        yield text
    if values.has_numbers:
        way_out = "Correct the values, declare them in missing_codes, or change the column's {}."
        if declared.min is not None:
            yield values.bounded("min", declared.min, way_out.format("min"))
        if declared.max is not None:
            yield values.bounded("max", declared.max, way_out.format("max"))


def _levels(values: CheckedColumn) -> Rules:
    way_out = "Correct the values, or add them to the column's levels or missing_codes."
    yield values.among(values.declared.levels or (), way_out)


def _derived(name: str, frame: pd.DataFrame, study: Study) -> Rules:
    computed = CheckedColumn.of(name, frame, study).numbers
    if name not in frame.columns:
        return
    stated = CheckedColumn(name, frame[name], study.column(name))
    yield stated.no_text()
    given = stated.numbers.astype(np.float64)
    # The source may have rounded the column, so allow half a unit of its last decimal.
    close = np.isclose(given, computed, rtol=1e-6, atol=0.5 * 10.0 ** -float(_decimals(given).max(initial=0)))
    wrong = ~close & ~np.isnan(given) & ~np.isnan(computed)
    complaint = in_rows(
        f"Column {name!r} differs from {stated.declared.derived!r}", "Correct the column or its definition."
    )
    yield faultless(name, "contradicts its definition", wrong, complaint)


def _decimals(numbers: np.ndarray) -> np.ndarray:
    """How many decimals each number has, up to the most that count."""
    decimals = np.where(np.isnan(numbers), 0, _MOST_DECIMALS)
    for count in reversed(range(_MOST_DECIMALS)):
        decimals[numbers.round(count) == numbers] = count
    return decimals


def rule_traits(frame: pd.DataFrame, study: Study) -> dict[str, Trait]:
    """What the rules ask of a whole column before they judge its rows: its levels, any value at all, its decimals."""
    names = tuple(name for name in required_columns(study) if name in frame)
    traits: dict[str, Trait] = dict.fromkeys(names, has_value)
    for name in derived_columns(study):
        if name in frame:
            traits[name] = lambda values: pd.Series(
                _decimals(CheckedColumn("", values, study.column("")).numbers * 1.0)
            )
    return traits | level_traits(frame, study, names)
