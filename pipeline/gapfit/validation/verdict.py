"""Evaluate the rules, and keep the verdict."""

import json
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, fields, replace

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.core.formats import counted, renumbered
from gapfit.core.records import Check, Event
from gapfit.design.model_frame import study_formula
from gapfit.errors import CheckError, DataError, recorded
from gapfit.models import family_for
from gapfit.study import Study
from gapfit.validation.declared import USER_CHECKS, declared_checks
from gapfit.validation.outcome import event_level, outcome_values
from gapfit.validation.rules import Rule

_COMPLAINTS_SHOWN = 10


@dataclass(frozen=True)
class Result:
    """One expectation of a check. `message` is empty if it passed."""

    check: str
    expectation: str
    column: str
    passed: bool
    message: str


@dataclass(frozen=True)
class Verdict:
    """The checks on the data.

    Attributes
    ----------
    checks
        One for each of `check_names(study)`, in that order.
    results
        Every expectation behind them.
    suite
        The study's own rules as a Great Expectations suite, in JSON. A column such as "y (as levels)" is a view of
        the source's column, computed for the suite.
    """

    checks: tuple[Check, ...] = ()
    events: tuple[Event, ...] = ()
    results: tuple[Result, ...] = ()
    suite: str = ""

    def tidy(self) -> pd.DataFrame:
        """A row for each expectation: `check, expectation, column, passed, message`."""
        return pd.DataFrame(map(astuple, self.results), columns=[field.name for field in fields(Result)])


def validate(frame: pd.DataFrame, study: Study, *, great_expectations: bool, rows: np.ndarray | None = None) -> Verdict:
    """Apply the study's rules, and its `suite` file if it has one.

    Parameters
    ----------
    great_expectations
        Whether the rules run as a Great Expectations suite, or in NumPy. The verdict is the same. A `suite` file
        always needs Great Expectations.
    rows
        Where each row is in the source, if the table is only a part of it. Messages number rows as the source does.
    """
    declared = declared_checks(study)
    rules = [(name, rule) for name, check in declared.items() for rule in check.rules(frame, study)]
    items = [{"type": rule.expectation, "kwargs": rule.arguments, "meta": {"check": name}} for name, rule in rules]
    suite = {"name": study.name, "expectations": items}
    passed = [rule.holds for _, rule in rules]
    if great_expectations:
        from gapfit.validation.gx import run_suite

        batch = _batch(frame, (rule for _, rule in rules))
        passed = [finding.passed for finding in run_suite(batch, suite, "BOOLEAN_ONLY")]
    results = [
        Result(name, rule.expectation, rule.arguments.get("column", ""), held, recorded(complaint))
        for (name, rule), held in zip(rules, passed, strict=True)
        for complaint in ["" if held else renumbered(rule.complaint, rows)]
    ]
    checks = {}
    for name, check in declared.items():
        metrics = {key: value for of, rule in rules if of == name for key, value in rule.metrics.items()}
        checks[name] = _check(name, results, check.success, True, metrics)
    if study.suite:
        results += [replace(r, message=renumbered(r.message, rows)) for r in _user_results(frame, study.suite)]
        for name, blocking in USER_CHECKS.items():
            count = sum(result.check == name for result in results)
            success = f"The suite holds: {counted(count, ('critical' if blocking else 'other') + ' expectation')}."
            checks[name] = _check(name, results, success, blocking, {})

    events: tuple[Event, ...] = ()
    if "outcome" in checks and checks["outcome"].passed and family_for(study).support.classes == 2:
        outcome = study_formula(study).outcome
        assert outcome is not None
        events = (event_level(outcome_values(outcome, frame, study)),)
    return Verdict(tuple(checks.values()), events, tuple(results), json.dumps(suite))


def require_passed(verdict: Verdict, quote: Callable[[str], str] = str) -> None:
    """Raise `CheckError` if a blocking check failed, or `DataError` if the data lacks a column that is named."""
    failed = {check.name: check.message for check in verdict.checks if check.blocking and not check.passed}
    if "columns" in failed:
        raise DataError(failed["columns"])
    if failed:
        raise CheckError(quote("\n".join(failed.values())))


def with_values(message: str, frame: pd.DataFrame, study: Study, rows: np.ndarray | None = None) -> str:
    """A verdict's complaints with the values at fault put back as `private` parts, for an error to show."""
    for check in declared_checks(study).values():
        for rule in check.rules(frame, study):
            if not rule.holds:
                complaint = renumbered(rule.complaint, rows)
                message = message.replace(recorded(complaint), complaint)
    return message


def _batch(frame: pd.DataFrame, rules: Iterable[Rule]) -> pd.DataFrame:
    """The table with the rules' views beside it. No column is copied."""
    views = {name: getattr(values, "array", values) for rule in rules for name, values in rule.views.items()}
    columns = {name: series.array for name, series in frame.items()}
    return pd.DataFrame(columns | views, copy=False)


def _check(name: str, results: list[Result], success: str, blocking: bool, metrics: dict[str, float]) -> Check:
    complaints = [result.message for result in results if result.check == name and not result.passed]
    shown = complaints[:_COMPLAINTS_SHOWN]
    if len(complaints) > len(shown):
        shown.append(f"{counted(len(complaints) - len(shown), 'more expectation')} failed.")
    metrics = {"failed expectations": float(len(complaints)), **metrics}
    return Check(name, not complaints, "\n".join(shown) or success, blocking, metrics)


def _user_results(frame: pd.DataFrame, place: str) -> list[Result]:
    """The user's suite runs on the table alone, so that its expectations on the set of columns see no view."""
    from gapfit.validation.gx import read_suite, run_suite

    suite, results = read_suite(place), []
    # To Great Expectations, only a column of objects holds values of the type `str`.
    frame = frame.astype({name: object for name, kind in frame.dtypes.items() if kind in ("category", TEXT)})
    for item, finding in zip(
        suite["expectations"], run_suite(frame.reset_index(drop=True), suite, "SUMMARY"), strict=True
    ):
        arguments = item.get("kwargs", {})
        named = [arguments[key] for key in ("column", "column_A", "column_B") if key in arguments]
        column = ", ".join(map(str, named))
        message = (
            f"The suite's {item['type']} failed{f' on {column!r}' if column else ''}"
            f"{f': {finding.detail}' if finding.detail else ''}. Correct the data, or change the suite."
        )
        check = "user_suite" if item["severity"] == "critical" else "user_suite_warnings"
        results.append(Result(check, item["type"], column, finding.passed, "" if finding.passed else message))
    return results
