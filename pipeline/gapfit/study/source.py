"""Where a study's table comes from, and how to read it."""

from os import PathLike, fspath
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PlainSerializer, field_validator, model_validator

from gapfit.core import limits
from gapfit.core.addresses import holds_password, public
from gapfit.errors import redacted
from gapfit.study.base import Settings
from gapfit.study.columns import Label

Format = Literal["csv", "parquet", "excel", "sas", "xport", "stata", "spss"]

Address = Annotated[str, PlainSerializer(public)]
"""A path or URL. Settings that are written out have only its `public` part."""


class Source(Settings):
    """A path or URL, a SQL query, or an upstream Dagster asset. A bare string is a path.

    The reader's options are worked out from the data unless they are given.
    """

    model_config = ConfigDict(hide_input_in_errors=True)

    path: Address | None = None
    query: Annotated[str, PlainSerializer(redacted)] | None = None
    asset: str | None = None
    partitions: Literal["all", "window"] | None = Field(default=None, description="Those of an asset to load")
    connection: Address | None = Field(default=None, description="A SQLAlchemy URL with no password")
    connection_env: str | None = Field(default=None, description="The environment variable that holds the URL")
    format: Format | None = None
    sheet: str | None = Field(default=None, description="The name of a workbook's sheet")
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = Field(default=None, description="Whether a row of column names comes before the records")
    names: tuple[Label, ...] | None = Field(default=None, min_length=1, description="The names of all the columns")
    header_row: int | None = Field(default=None, ge=1, le=500, description="The row of column names, from 1")
    decimal: Literal[".", ","] | None = None
    percent: Literal["points", "fraction"] | None = Field(default=None, description="Is 5% read as 5, or as 0.05?")
    date_order: Literal["day_first", "month_first"] | None = None
    missing_tokens: tuple[Label, ...] | None = Field(default=None, description="Replaces the usual NA, NULL and so on")

    @property
    def has_header(self) -> bool:
        """Whether to expect a row of column names. `names` alone says that there is none."""
        return bool(self.header_row or not self.names) if self.header is None else self.header

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, given: Any) -> Any:
        return {"path": fspath(given)} if isinstance(given, str | PathLike) else given

    @field_validator("path", "connection", mode="before")
    @classmethod
    def _no_secret(cls, place: Any) -> Any:
        if isinstance(place, str) and holds_password(place):
            raise ValueError(
                "the URL holds a password or token, which would be saved with the results. Put a database's "
                "URL in an environment variable and name it with 'connection_env: DATABASE_URL'; file systems "
                "read their own variables, such as AWS_SECRET_ACCESS_KEY"
            )
        return fspath(place) if isinstance(place, PathLike) else place

    @field_validator("connection")
    @classmethod
    def _is_url(cls, place: str | None) -> str | None:
        if place is not None and "://" not in place:
            raise ValueError("give a SQLAlchemy URL, or name an environment variable that holds one in connection_env")
        return place

    @field_validator("connection_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not name.isidentifier():
            raise ValueError("give the name of an environment variable, such as DATABASE_URL, not its value")
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding {name!r}. Try utf-8, utf-16 or cp1252") from None
        return name

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        given = {"tab": "\t", r"\t": "\t", "space": " "}.get(given or "", given)
        if given is not None and (len(given) != 1 or not given.isascii() or given in '"\r\n\0'):
            raise ValueError(f'{given!r} cannot separate fields. Give one character, such as ";", or tab or space')
        return given

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if sum(map(bool, (self.path, self.query, self.asset))) != 1:
            raise ValueError("give exactly one of path, query and asset")
        if sum(map(bool, (self.connection, self.connection_env))) != bool(self.query):
            raise ValueError("a query, and only a query, needs one of connection_env and connection")
        if self.header is False and self.header_row:
            raise ValueError("a file with 'header: false' has no header_row. Remove one of the two")
        return self


class _LaterRows(Source):
    @model_validator(mode="before")
    @classmethod
    def _any_source(cls, given: Any) -> Any:
        return dict(given) if isinstance(given, Source) else given


class RowsToScore(_LaterRows):
    """The study's `score`: a source, and what to say about each of its rows."""

    reasons: int = Field(default=0, ge=0, le=limits.REASONS, description="How many reasons to give for each score")


class RowsToEvaluate(_LaterRows):
    """The study's `evaluate`: a source of rows with their outcomes, and how to divide them."""

    by: str | None = Field(default=None, description="A column whose values or periods are judged one by one too")
    every: Literal["day", "week", "month", "quarter", "year"] | None = None
