"""gapfit's descriptions and checks as Dagster's metadata and check results."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from gapfit.core.records import Check
from gapfit.ingest.sources.provenance import Provenance
from gapfit.report.summaries import Summary

NOT_JUDGED = "not judged"
"""The metadata key that marks a check which could not be made."""

_ACROSS = 34  # characters that a value has on an asset's page, on a screen of 1280 pixels
_INLINE = 1_000  # characters; longer markdown opens in a dialog

_QUESTIONS = {
    "columns": "Is every column that the study names there?",
    "row_count": "Are there at least `min_rows` rows?",
    "unique_key": "Does every row have a key of its own?",
    "numbers": "Does every column that is declared numeric hold numbers?",
    "missing_shares": "Is each column's share of blanks within what the study allows?",
    "bounds": "Is every value within its column's `min` and `max`?",
    "levels": "Is every value among its column's declared `levels`?",
    "derived": "Does every derived column agree with its definition?",
    "outcome": "Does the outcome suit the family?",
    "exposure": "Is every exposure there, and positive?",
    "weights": "Is every weight there, and positive?",
    "trials": "Is every outcome a count of events, and no more than its trials?",
    "offset": "Is every offset there, and finite?",
    "strata": "Does every row have a stratum?",
    "event": "Is every event flag 0 or 1?",
    "cluster": "Does every row have a cluster?",
    "user_suite": "Does the data meet the study's own `suite`?",
    "user_suite_warnings": "Does the data meet those expectations of the `suite` that only warn?",
    "chains_settled": "Have the chains forgotten where they started?",
    "fills_plausible": "Are the fills possible values, near the observed ones?",
    "fills_unbiased": "Does imputing the observed values again leave every term as it was?",
    "enough_observed": "Do enough observed rows inform each column?",
    "fitted": "Could the model be fitted?",
    "every_term_estimated": "Does every term have an estimate?",
    "enough_imputations": "Would the standard errors hold under another seed?",
    "every_variant_ran": "Does every variant have a result?",
    "challenger_accepted": "Is this run's model the champion?",
    "missing_share_drift": "Is each predictor about as often blank as in the champion's training rows?",
    "value_shift": "Are the values free of strays, and of gross shifts that move the scores?",
    "pattern_drift": "Do blanks come in the same combinations as in the champion's training rows?",
    "every_row_has_a_model": "Does every row's segment have a champion?",
    "predictions_hold": "Do the outcomes that have come in agree with the champion's predictions, in every group?",
    "value_drift": "Are the values spread as in the champion's training rows?",
}


def summary_metadata(summary: Summary) -> dict[str, Any]:
    """Any estimates; texts; other tables and plots; numbers, which the UI plots over time; and a table's schema."""
    tables = {title: dg.MetadataValue.md(text) for title, text in summary.markdown.items()}
    first = {title: table for title, table in tables.items() if title.startswith("Estimates")}
    metadata: dict[str, Any] = first | summary.texts | tables
    metadata |= {name: _rounded(value) for name, value in summary.numbers.items()}
    if summary.row_count is not None:
        metadata["dagster/row_count"] = summary.row_count
    if summary.schema:
        columns = [dg.TableColumn(name, kind) for name, kind in summary.schema.items()]
        metadata["dagster/column_schema"] = dg.TableSchema(columns)
    return metadata


def within_page(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Metadata whose tables are not cut off on an asset's page, where one wide value widens every row.

    A wide table opens in a dialog, and so does any beside a long word. Dagster decides that by the markdown's length,
    so it gets trailing spaces. Texts, paths, hashes and JSON are never touched.
    """
    texts = (value for value in metadata.values() if isinstance(value, str))
    room = 0 if any(len(word) > _ACROSS for text in texts for word in text.split()) else _ACROSS
    return {title: _fitted(value, room) for title, value in metadata.items()}


def _fitted(value: Any, room: int) -> Any:
    if isinstance(value, dg.MarkdownMetadataValue) and _least_width(text := value.value or "") > room:
        return dg.MetadataValue.md(text.ljust(_INLINE))
    return value


def _least_width(markdown: str) -> int:
    """In characters. Text wraps at its spaces, and so may a table of two columns. More would be too narrow to read."""
    lines = markdown.replace("\\|", "x").replace("\\", "").replace("**", "").splitlines()
    rows = [line.strip("|").split("|") for line in lines if line.startswith("|")]
    words = (len(word) for line in lines if not line.startswith("|") for word in line.split())
    pieces = [" ".join(cells).split() if len(rows[0]) < 3 else cells for cells in zip(*rows, strict=False)]
    columns = (2 + max((len(piece.strip()) for piece in column), default=0) for column in pieces)
    return max(sum(columns), *words, 0)


def provenance_metadata(read: Provenance | None, title: str = "Source") -> dict[str, Any]:
    """A source's address and hash."""
    return {title: read.address, f"SHA-256 of its {read.of}": read.sha256} if read else {}


def provenance_of(metadata: Mapping[str, Any]) -> Provenance | None:
    """The inverse of `provenance_metadata`."""
    for of in ("bytes", "table"):
        if sha256 := metadata.get(f"SHA-256 of its {of}"):
            return Provenance(metadata["Source"], sha256, of)
    return None


def _rounded(value: float) -> float:
    """The UI shows every digit that it is given."""
    return float(f"{value:.7g}") if isinstance(value, float) else value


def check_specs(spec: dg.AssetSpec, checks: dict[str, bool]) -> list[dg.AssetCheckSpec]:
    """The specs of an asset's checks, given as name to whether it blocks."""
    return [
        dg.AssetCheckSpec(name, asset=spec.key, blocking=blocking, description=_QUESTIONS.get(name))
        for name, blocking in checks.items()
    ]


def check_results(checks: Iterable[Check]) -> list[dg.AssetCheckResult]:
    """A check that does not block is a warning, as is one that was not judged: Dagster has no third result.

    Its message is metadata, where it shows as plain text.
    """
    return [
        dg.AssetCheckResult(
            check_name=check.name,
            passed=bool(check.passed),
            severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
            metadata={
                "message": check.message,
                **({} if check.judged else {NOT_JUDGED: True}),
                **{name: _rounded(float(value)) for name, value in check.metrics.items()},
            },
        )
        for check in checks
    ]
