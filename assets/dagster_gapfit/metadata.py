"""gapfit's descriptions and checks as Dagster's metadata and check results."""

from collections.abc import Iterable
from typing import Any

import dagster as dg

from gapfit.records import Check
from gapfit.summaries import Summary


def summary_metadata(summary: Summary) -> dict[str, Any]:
    """Numbers, which the UI plots over time; texts; tables and plots; and a table's schema."""
    metadata: dict[str, Any] = {**summary.texts, **summary.numbers}
    metadata |= {title: dg.MetadataValue.md(text) for title, text in summary.markdown.items()}
    if summary.row_count is not None:
        metadata["dagster/row_count"] = summary.row_count
    if summary.schema:
        columns = [dg.TableColumn(name, kind) for name, kind in summary.schema.items()]
        metadata["dagster/column_schema"] = dg.TableSchema(columns)
    return metadata


def check_specs(key: dg.AssetKey, checks: dict[str, bool]) -> list[dg.AssetCheckSpec]:
    """The specs of an asset's checks, given as name to whether it blocks."""
    return [dg.AssetCheckSpec(name, asset=key, blocking=blocking) for name, blocking in checks.items()]


def check_results(checks: Iterable[Check]) -> list[dg.AssetCheckResult]:
    """A check that does not block is a warning. Its message is metadata, where it shows as plain text."""
    return [
        dg.AssetCheckResult(
            check_name=check.name,
            passed=bool(check.passed),
            severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
            metadata={"message": check.message, **{name: float(value) for name, value in check.metrics.items()}},
        )
        for check in checks
    ]
