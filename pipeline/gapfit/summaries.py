"""What each stage's result comes to, as plain values that Dagster shows as an asset's metadata."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from gapfit.stages import Walk

_MOST_ROWS = 60
_MARKUP = re.compile(r"([\\`*_{}\[\]()<>#!|~&$:@.])")


@dataclass(frozen=True)
class Summary:
    """Metadata by title. `markdown` holds tables and plots, and `schema` the column types of a table."""

    numbers: dict[str, float | int] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    markdown: dict[str, str] = field(default_factory=dict)
    row_count: int | None = None
    schema: dict[str, str] = field(default_factory=dict)


def markdown_table(frame: pd.DataFrame) -> str:
    """A table's first rows as markdown, in which every cell shows as text."""

    def line(cells: object) -> str:
        texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)  # type: ignore[attr-defined]
        return "| " + " | ".join(_MARKUP.sub(r"\\\1", " ".join(text.split())) for text in texts) + " |"

    lines = [line(frame.columns), "|" + " --- |" * frame.shape[1], *map(line, frame.head(_MOST_ROWS).to_numpy(object))]
    if len(frame) > _MOST_ROWS:
        lines += ["", f"And {len(frame) - _MOST_ROWS:,} more rows."]
    return "\n".join(lines)


def summarize(stage: str, results: "Walk") -> Summary:
    """The summary of one stage."""
    result = results[stage]
    if failure := getattr(result, "failure", None):
        return Summary(texts={"Failed": failure.message})
    if stage == "raw":
        return Summary(
            row_count=len(result.frame), schema={name: str(kind) for name, kind in result.frame.dtypes.items()}
        )
    return Summary(markdown={"Table": markdown_table(result.tidy())} if hasattr(result, "tidy") else {})
