"""The `validated` stage."""

from dataclasses import dataclass

import pandas as pd

from gapfit.errors import CheckError
from gapfit.records import Check, Event
from gapfit.study import Study


@dataclass(frozen=True)
class Verdict:
    """The checks on the data."""

    checks: tuple[Check, ...] = ()
    events: tuple[Event, ...] = ()


def check_names(study: Study) -> dict[str, bool]:
    """The name of each check, and whether it blocks."""
    return {}


def validate(frame: pd.DataFrame, study: Study, *, great_expectations: bool) -> Verdict:
    """Apply the study's rules."""
    return Verdict()


def require_passed(verdict: Verdict) -> None:
    """Raise `CheckError` if a blocking check failed."""
    if failed := [check.message for check in verdict.checks if check.blocking and not check.passed]:
        raise CheckError("\n".join(failed))
