"""The project's own tables in DuckDB. Their rows are simulated."""

import dagster as dg
import pandas as pd

from gapfit.example import loan_book


@dg.asset(
    key_prefix="warehouse",
    group_name="warehouse",
    partitions_def=dg.MonthlyPartitionsDefinition("2025-01-01"),
    backfill_policy=dg.BackfillPolicy.single_run(),
    metadata={"partition_expr": "opened"},
)
def loans(context: dg.AssetExecutionContext) -> pd.DataFrame:
    """Loans whose outcome is known, by the month in which they were opened."""
    return pd.concat(map(_month, map(pd.Timestamp, context.partition_keys)), ignore_index=True)


def _month(first: pd.Timestamp) -> pd.DataFrame:
    number = first.year * 100 + first.month
    book = loan_book(300, seed=number)
    return book.assign(loan_id=number * 1_000 + book.index, opened=first + pd.to_timedelta(book.index % 28, "D"))


@dg.asset(key_prefix="warehouse", group_name="warehouse")
def applications() -> pd.DataFrame:
    """Applications that wait for a decision."""
    return loan_book(300, seed=1).drop(columns="default")
