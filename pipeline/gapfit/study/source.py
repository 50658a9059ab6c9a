"""Where a study's table comes from, and how to read it."""

from typing import Any

from pydantic import model_validator

from gapfit.study.base import Settings


class Source(Settings):
    """A path or URL, a SQL query, or an upstream Dagster asset. A bare string is a path."""

    path: str | None = None
    query: str | None = None
    asset: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given
