"""`fiml`: linear regression by full-information maximum likelihood."""

from gapfit.design import Coding
from gapfit.design.model_frame import Problem
from gapfit.errors import FitError, StudyError
from gapfit.imputation.base import Imputed, Method, Options
from gapfit.imputation.chained import check_normal_model
from gapfit.imputation.joint_normal import moments
from gapfit.models.base import Estimate
from gapfit.study import Study

_REFUSAL = "fiml cannot be used, since {}. Use chained, which suits any model."


class FimlOptions(Options):
    """There are none: the study's `auxiliary` columns are the saturated correlates."""

    def check(self, study: Study) -> None:
        """See `Options.check`."""
        if why := moments.study_obstacle(study):
            raise StudyError(_REFUSAL.format(why))


def _estimate(problem: Problem, options: FimlOptions, imputed: Imputed) -> tuple[Estimate, Coding]:
    if why := moments.data_obstacle(problem):
        raise FitError(_REFUSAL.format(why))
    return moments.regression(problem)


FIML = Method(
    "Full-information maximum likelihood under the multivariate normal. Valid if the holes are missing at random.",
    "valid",
    FimlOptions,
    estimate=_estimate,
    rank=2,
    self_check=check_normal_model,
)
