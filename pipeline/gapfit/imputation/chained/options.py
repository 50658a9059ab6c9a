"""The options of the methods that impute one column at a time."""

from typing import Annotated, Literal

from pydantic import Field

from gapfit.core import limits
from gapfit.design.model_frame import Problem
from gapfit.errors import StudyError
from gapfit.imputation.base import MultipleOptions
from gapfit.imputation.clusters import informs_missing_outcomes
from gapfit.models import family_for
from gapfit.study import Settings, Study

Recipe = Literal["local_residuals", "pmm", "regression", "cart", "logistic", "multinomial", "ordinal", "discriminant"]


class ColumnOptions(Settings):
    """How to impute one column, in place of the variant's own choice."""

    method: Recipe | None = None
    predictors: tuple[str, ...] | None = None


class SweepOptions(MultipleOptions):
    """Options of `regression`, `pmm` and `cart`. `donors` is also the least size of a tree's leaf."""

    iterations: int = Field(10, ge=1, le=limits.ITERATIONS)
    donors: int = Field(5, ge=1, le=100)
    columns: dict[str, ColumnOptions] = Field(default_factory=dict)

    def extra_columns(self) -> tuple[str, ...]:
        """See `Options.extra_columns`."""
        predictors = (name for column in self.columns.values() for name in column.predictors or ())
        return tuple(dict.fromkeys((*super().extra_columns(), *self.columns, *predictors)))


class ChainedOptions(SweepOptions):
    """Options of `chained`. `compatible` forces imputing from the analysis model on or off."""

    iterations: Annotated[int, Field(ge=1, le=limits.ITERATIONS)] | Literal["auto"] = "auto"  # type: ignore[assignment]
    compatible: bool | None = None

    def keeps_outcomes(self, problem: Problem) -> bool:
        """See `MultipleOptions.keeps_outcomes`. The other rows of a cluster inform an outcome, too."""
        is_open = self.keep_missing_outcomes is None and self.compatible is not False and not problem.study.event
        return super().keeps_outcomes(problem) or (is_open and informs_missing_outcomes(problem))

    def check(self, study: Study) -> None:
        """See `Options.check`."""
        if self.compatible and not family_for(study).support.modelled:
            raise StudyError("`compatible` needs a likelihood for the outcome, and this model has none. Remove it.")
