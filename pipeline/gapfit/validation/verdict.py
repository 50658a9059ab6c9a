"""Evaluate the rules, and keep the verdict."""

import json
from collections.abc import Callable
from dataclasses import astuple, dataclass, fields

import numpy as np
import pandas as pd

from gapfit.core.formats import counted
from gapfit.core.records import Check, Event
from gapfit.design.model_frame import study_formula
from gapfit.errors import CheckError, DataError, recorded
from gapfit.ingest import Raw, Reading, Rows, Shard
from gapfit.models import family_for
from gapfit.study import Study
from gapfit.table import is_number
from gapfit.validation.declared import USER_CHECKS, declared_checks
from gapfit.validation.judging import as_suite, judge
from gapfit.validation.outcome import event_level, outcome_values
from gapfit.validation.rules import LEVEL_COUNT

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


def validate(
    table: Raw | pd.DataFrame, study: Study, *, great_expectations: bool, rows: np.ndarray | None = None
) -> Verdict:
    """Apply the study's rules, and its `suite` file if it has one, to every row.

    Parameters
    ----------
    great_expectations
        Whether the rules run as a Great Expectations suite, or in NumPy. The verdict is the same. A `suite` file
        always needs Great Expectations.
    rows
        Where each row is in the source, if the table is only a part of it. Messages number rows as the source does.
    """
    raw, declared = _as_raw(table), declared_checks(study)
    judged, seen = judge(raw, study, rows, great_expectations=great_expectations)
    results = [
        Result(
            each.check,
            each.rule.expectation,
            each.rule.arguments.get("column", ""),
            each.held,
            recorded(each.complaint),
        )
        for each in judged
    ]
    checks = {}
    for name, check in declared.items():
        own = (each.rule.metrics(each.tally) for each in judged if each.check == name)
        checks[name] = _check(name, results, check.success, True, {k: v for each in own for k, v in each.items()})
    if study.suite:
        results += _user_results(raw, study.suite, rows)
        for name, blocking in USER_CHECKS.items():
            count = sum(result.check == name for result in results)
            success = f"The suite holds: {counted(count, ('critical' if blocking else 'other') + ' expectation')}."
            checks[name] = _check(name, results, success, blocking, {})

    events: tuple[Event, ...] = ()
    if "outcome" in checks and checks["outcome"].passed and family_for(study).support.classes == 2:
        outcome = study_formula(study).outcome
        assert outcome is not None
        if is_number((y := outcome_values(outcome, seen, study)).series):  # these rows may not show both numbers
            y.series = pd.Series([*next(each.tally.values for each in judged if each.rule.expectation == LEVEL_COUNT)])
        events = (event_level(y),)
    return Verdict(tuple(checks.values()), events, tuple(results), json.dumps(as_suite(study, judged)))


def _as_raw(table: Raw | pd.DataFrame) -> Raw:
    return table if isinstance(table, Raw) else Raw((Shard.of(Rows(table)),), "", pd.DataFrame(), (), Reading({}))


def require_passed(verdict: Verdict, quote: Callable[[str], str] = str) -> None:
    """Raise `CheckError` if a blocking check failed, or `DataError` if the data lacks a column that is named."""
    failed = {check.name: check.message for check in verdict.checks if check.blocking and not check.passed}
    if "columns" in failed:
        raise DataError(failed["columns"])
    if failed:
        raise CheckError(quote("\n".join(failed.values())))


def with_values(message: str, table: Raw | pd.DataFrame, study: Study, rows: np.ndarray | None = None) -> str:
    """A verdict's complaints with the values at fault put back as `private` parts, for an error to show."""
    for each in judge(_as_raw(table), study, rows, great_expectations=False)[0]:
        if not each.held:
            message = message.replace(recorded(each.complaint), each.complaint)
    return message


def _check(name: str, results: list[Result], success: str, blocking: bool, metrics: dict[str, float]) -> Check:
    complaints = [result.message for result in results if result.check == name and not result.passed]
    shown = complaints[:_COMPLAINTS_SHOWN]
    if len(complaints) > len(shown):
        shown.append(f"{counted(len(complaints) - len(shown), 'more expectation')} failed.")
    metrics = {"failed expectations": float(len(complaints)), **metrics}
    return Check(name, not complaints, "\n".join(shown) or success, blocking, metrics)


def _user_results(raw: Raw, place: str, rows: np.ndarray | None) -> list[Result]:
    """The user's suite runs on the table alone, so that its expectations on the set of columns see no view."""
    from gapfit.validation.gx import read_suite
    from gapfit.validation.user_suite import suite_findings

    suite, results = read_suite(place), []
    for item, finding in zip(suite["expectations"], suite_findings(raw, suite, rows), strict=True):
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
