"""The project's own tables, which are simulated here."""

import dagster as dg
import pandas as pd

from gapfit.example import loan_book


@dg.asset(key_prefix="warehouse", group_name="warehouse")
def loans() -> pd.DataFrame:
    """Loans whose outcome is known."""
    return loan_book(2_000)


@dg.asset(key_prefix="warehouse", group_name="warehouse")
def applications() -> pd.DataFrame:
    """Applications that wait for a decision."""
    return loan_book(300, seed=1).drop(columns="default")
