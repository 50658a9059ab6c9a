"""Settings for comparing variants and for simulating holes."""

import re
from keyword import iskeyword
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from gapfit.core import limits
from gapfit.study.base import Settings

Item = TypeVar("Item")
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]

Mechanism = Literal["mcar", "mar", "nmar", "patterns"]

_WORD = re.compile(r"""`((?:[^`]|``)+)`|"[^"]*"|'[^']*'|[\w.]+\s*\(|[\d.][\w.]*|([\w.]+)""")


class ComparisonSettings(Settings):
    """The `comparison` block. Folds follow `group` or `time` if one is named, else the study's `cluster`.

    A `holdout` takes the place of the folds.
    A mixed model `predicts` more rows of `known` groups, unless it is asked about `new` ones.
    """

    folds: int = Field(default=5, ge=2, le=100)
    holdout: str | None = Field(default=None, min_length=1, description="The rows to test on, as in quarter == 4")
    group: str | None = None
    time: str | None = None
    predicts: Literal["known", "new"] | None = None
    m: int = Field(default=2, ge=1, le=limits.IMPUTATIONS, description="Imputations in each fold")
    iterations: int = Field(default=5, ge=1, le=limits.ITERATIONS, description="The most sweeps of a chain in a fold")
    max_rows: int = Field(default=50_000, ge=100, description="The most rows that train a fold")
    yardsticks: OneOrMore[Literal["trees", "neural"]] = ()

    @model_validator(mode="after")
    def _one_kind_of_fold(self) -> Self:
        if self.group is not None and self.time is not None:
            raise ValueError("folds follow either group or time; remove one of them")
        if self.holdout and self.folds != type(self).model_fields["folds"].default:
            raise ValueError("a holdout takes the place of folds; remove one of them")
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that say which rows are held out."""
        words = _WORD.findall(self.holdout or "")
        named = (quoted.replace("``", "`") or plain for quoted, plain in words if not iskeyword(plain))
        return tuple(filter(None, (self.group, self.time, *named)))


class SimulationSettings(Settings):
    """The `simulation` block.

    The mechanism is `patterns` by default, or `mar` if a `share` is given or the columns have no holes to copy.
    """

    mechanism: Mechanism | None = None
    columns: OneOrMore[str] = ()
    share: float | None = Field(default=None, gt=0, lt=1, description="Of each column's cells to blank; 0.3 by default")
    repetitions: int = Field(default=200, ge=2, le=100_000)
    m: int = Field(default=5, ge=2, le=limits.IMPUTATIONS, description="Imputations in each repetition")
    max_rows: int = Field(default=1_000, ge=10, description="The most rows in a repetition")

    @model_validator(mode="after")
    def _patterns_have_their_own_share(self) -> Self:
        if self.mechanism == "patterns" and self.share is not None:
            raise ValueError("the table's own patterns decide the share; remove it, or choose mcar, mar or nmar")
        return self
