"""What a model family is given, what it returns, and what it must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd

from gapfit.core.records import Array, Event
from gapfit.errors import DataError, StudyError, suggestion
from gapfit.models.grouping import RandomFit
from gapfit.models.links import INVERSE_LINKS
from gapfit.models.support import SUPPORTS, Outcome
from gapfit.study import ModelSettings, Settings

if TYPE_CHECKING:
    from gapfit.models.deviance import Deviance


@dataclass(frozen=True)
class Response:
    """The outcome and what goes with it. Every array has shape (n,) and no hole.

    `y` holds 0 or 1 for a binary outcome, or the share of events among its `trials`; codes into `levels` for an ordered
    or nominal one; and the time for survival. `offset` is the log of `exposure` plus the formula's `offset()` terms.
    `weights` are variance weights, as the trials are. `cluster` holds codes, `group` the codes of the levels of a
    random term's column, and `stratum` a number for each of the formula's `strata()`. In a table of counts, `copies` is
    how many observations each row is. `implied_exposure` is exp(`offset`) where that stands in for an exposure: rates
    are reported per unit of it, but it plays no part in a fit.
    """

    y: np.ndarray
    levels: tuple[str, ...] = ()
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None
    event: np.ndarray | None = None
    cluster: np.ndarray | None = None
    group: np.ndarray | None = None
    copies: np.ndarray | None = None
    exposure: np.ndarray | None = None
    trials: np.ndarray | None = None
    stratum: np.ndarray | None = None
    implied_exposure: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Response":
        """The same for some rows, given by position or by mask."""
        return replace(self, **{k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)})

    def weigh(self, values: np.ndarray) -> np.ndarray:
        """One value for each row, times the row's weight."""
        return values if self.weights is None else values * self.weights

    @property
    def n_observations(self) -> float:
        """The number of rows, or of the observations that a table of counts has."""
        return len(self.y) if self.copies is None else float(self.copies.sum())

    @property
    def mean_weight(self) -> float:
        """The mean of the weights, which is 1 if there are none."""
        return 1.0 if self.weights is None else float(self.weights.mean())

    @property
    def relative_weights(self) -> np.ndarray:
        """The weights scaled to a mean of 1, so that an optimiser's tolerances do not depend on their units."""
        return self.weigh(np.ones(len(self.y))) / self.mean_weight


@dataclass(frozen=True)
class Estimate:
    """One fit to one completed table.

    Attributes
    ----------
    terms
        The k parameters' names.
    design_column
        For each parameter, the design column that it multiplies, or -1 (a threshold, a log scale).
    params, covariance
        Shapes (k,) and (k, k). Always finite, so that they can predict and start the next fit.
    undetermined
        Term to reason, for the parameters that have no estimate (aliased or separated). Their entries in
        `params` and `covariance` are never shown as results.
    separated
        Those of them whose coefficients run off to infinity.
    diverging
        The directions in which they do, shape (k, d), each as long as its standard error. Variance terms have no row.
    df_residual
        Complete-data degrees of freedom, as pooling needs them.
    t_based
        Whether a single fit's intervals use t on `df_residual`, rather than the normal.
    nuisance
        What else the likelihood or the prediction needs: dispersion, theta, a baseline hazard.
    statistics
        Figures to report: `r_squared` and `loglik` always (NaN where undefined), `aic`, `bic`, `deviance` and so on.
    random
        For a mixed model, its random part. Its variance terms are the last of `terms`.
    """

    terms: tuple[str, ...]
    design_column: tuple[int, ...]
    params: Array
    covariance: Array
    n_rows: int
    df_residual: float
    t_based: bool = False
    undetermined: dict[str, str] = field(default_factory=dict)
    nuisance: dict[str, Array] = field(default_factory=dict)
    statistics: dict[str, float] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    separated: tuple[str, ...] = ()
    random: RandomFit | None = None
    diverging: Array | None = None


def information_criteria(loglik: float, parameters: float, n: float) -> dict[str, float]:
    """`aic` and `bic`. As in R, a dispersion or a scale is one of the `parameters`."""
    return {"aic": float(2 * parameters - 2 * loglik), "bic": float(np.log(n) * parameters - 2 * loglik)}


class Family(ABC):
    """A kind of model. `x` is a float64 design matrix, shape (n, p), with no hole.

    A subclass names its kind of `outcome` and writes the four abstract methods. All else has a default that follows
    from that kind. Code outside this package asks these attributes and methods, never the family's name.
    """

    class Options(Settings):
        """The study keys that are the family's own. A subclass declares them, and reads them from `self.options`."""

    outcome: ClassVar[Outcome]
    has_intercept: ClassVar[bool] = True
    """False where thresholds or a baseline take its place: `x` then has no `Intercept` column."""
    roles: frozenset[str] = frozenset({"weights", "cluster"})
    """Which of `exposure`, `weights`, `trials`, `event`, `cluster`, `offset` and `strata` the family can use."""
    has_likelihood: ClassVar[bool] = True
    has_deviance: ClassVar[bool] = False
    """Whether it writes `deviance`, which selection and penalties need."""
    can_score: ClassVar[bool] = True
    links: ClassVar[tuple[str, ...]] = ()
    """The links that it takes, the default first."""
    has_robust_errors: ClassVar[bool] = True
    reads_frame: ClassVar[bool] = False
    """Whether it is fitted by `fit_frame`, and so needs no formula."""
    loss_name: ClassVar[str] = "squared_error"

    def __init__(self, settings: ModelSettings) -> None:
        self.settings, self.support = settings, SUPPORTS[self.outcome]
        self.options: Any = self.Options.parse(settings.family_options)
        if settings.link is not None and settings.link not in self.links:
            hint = suggestion(settings.link, self.links)
            raise StudyError(f"The family {settings.family!r} has no link {settings.link!r}. {hint}")
        self.link = settings.link or next(iter(self.links), "identity")

    @property
    def inverse_link(self) -> str | None:
        """The link whose inverse turns `x @ coefficients + shift + offset` into the prediction.

        None where a prediction is not a single number.
        """
        return None if self.support.classes > 2 or not self.support.modelled else self.link

    @property
    def title(self) -> str:
        """What a message calls it."""
        return f"the {self.settings.family} family" + (f" with the {self.link} link" if self.settings.link else "")

    @property
    def from_normal_moments(self) -> Literal["regression", "components"] | None:
        """How the fit follows from the columns' means and covariances alone, if it does."""
        return None

    @property
    def predicts_mean(self) -> bool:
        """Whether a prediction is the outcome's expected value."""
        return "calibration_slope" in self.support.metrics

    @property
    def exposure_power(self) -> float:
        """A row's weight is multiplied by its exposure to this power."""
        return 0.0

    def per_exposure(self, response: Response) -> np.ndarray | float:
        """That factor, shape (n,), or 1 for all rows."""
        return 1.0 if response.exposure is None or not self.exposure_power else response.exposure**self.exposure_power

    def equations(self, levels: int) -> int:
        """How many linear predictors a row has, for an outcome with this many levels."""
        return levels - 1 if self.outcome == "nominal" else 1

    def strata(self, response: Response) -> np.ndarray:
        """Codes, shape (n,), for the kinds of row that can be rare: each class, the events, or the zeros."""
        if response.levels or response.event is not None:
            return response.y if response.event is None else response.event
        return response.y > self.support.least

    def risk(self, predictions: np.ndarray) -> np.ndarray:
        """For a time, scores that are higher where the event is predicted to come sooner."""
        return predictions if self.ratio == "hazard ratio" else -predictions

    def opposed(self, estimates: pd.Series, reference: pd.Series) -> np.ndarray:
        """Mask of the terms whose sign is arbitrary, and must be flipped to agree with another fit."""
        return np.zeros(len(estimates), bool)

    def for_scoring(self, nuisance: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What a scorer keeps of `Estimate.nuisance`, which must show no training row."""
        return nuisance

    def average(self, estimates: Sequence[Estimate]) -> Estimate:
        """The mean of several fits of one model: what D3 evaluates, and what scores new rows.

        Its covariance is the mean of theirs, not Rubin's total. A term that any fit leaves undetermined is so here.
        """
        first = estimates[0]
        if any(estimate.terms != first.terms for estimate in estimates):
            raise DataError("Fits whose terms differ cannot be averaged. Fix each column's levels before imputing.")
        return replace(
            first,
            params=_mean([estimate.params for estimate in estimates]),
            covariance=_mean([estimate.covariance for estimate in estimates]),
            undetermined={term: why for estimate in estimates for term, why in estimate.undetermined.items()},
            separated=tuple(dict.fromkeys(term for estimate in estimates for term in estimate.separated)),
            nuisance=self.mean_nuisance([estimate.nuisance for estimate in estimates]),
            statistics={key: float(np.mean([e.statistics[key] for e in estimates])) for key in first.statistics},
            events=tuple(dict.fromkeys(event for estimate in estimates for event in estimate.events)),
        )

    def mean_nuisance(self, each: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """The `average` fit's `Estimate.nuisance`."""
        return {key: _mean([one[key] for one in each]) for key in each[0]}

    def fit_frame(self, frame: pd.DataFrame) -> Estimate:
        """Fit to a completed table in the user's own dtypes, for a family that `reads_frame`."""
        raise NotImplementedError

    def deviance(self, response: Response) -> "Deviance":
        """The deviance of these rows as a function of the linear predictor, for a family that `has_deviance`."""
        raise NotImplementedError

    def shift(self, estimate: Estimate) -> float:
        """The constant that a prediction adds to the linear predictor, besides any intercept."""
        return 0.0

    @property
    def ratio(self) -> str | None:
        """What exp(coefficient) is called, such as "odds ratio", if it means anything."""
        return None

    @abstractmethod
    def fit(self, x: np.ndarray, names: Sequence[str], response: Response, start: Estimate | None = None) -> Estimate:
        """Fit, from `start` if given (a fit of the same terms to similar data), or raise `FitError`."""

    @abstractmethod
    def row_loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> np.ndarray:
        """Each row's log-likelihood at any `estimate.params`, shape (n,), up to a term that is free of `x`."""

    @abstractmethod
    def loglik(self, x: np.ndarray, response: Response, estimate: Estimate) -> float:
        """The whole log-likelihood at any `estimate.params` and `estimate.nuisance`, as D3 needs it."""

    @abstractmethod
    def predict(self, x: np.ndarray, estimate: Estimate, offset: np.ndarray | None = None) -> np.ndarray:
        """Predictions on the outcome's scale, shape (n,), or (n, levels) of probabilities.

        A row's value is the same to the last bit whichever rows come with it.
        """

    def loss(self, response: Response, predictions: np.ndarray, estimate: Estimate) -> np.ndarray:
        """Each held-out row's `loss_name`, shape (n,), before any weight. Lower is better."""
        return (response.y - predictions) ** 2

    def derivatives(self, response: Response, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a learner: the gradient and expected curvature of each row's loss in `eta`, before any weight.

        `eta` is on the link's scale, with the offset. By default they are those of a GLM whose canonical link this is.
        """
        mu = INVERSE_LINKS[self.link](eta)
        return mu - response.y, {"identity": np.ones_like(mu), "log": mu}.get(self.link, mu * (1 - mu))

    def actual_and_expected(
        self, response: Response, predictions: np.ndarray, estimate: Estimate
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Pairs of arrays of shape (n,) whose totals agree if the predictions are right, by what is totalled."""
        if predictions.ndim > 1:
            each = enumerate(response.levels)
            return {
                f"number of rows of level {level!r}": ((response.y == k) * 1.0, predictions[:, k]) for k, level in each
            }
        return {"total of the outcome": (response.y, predictions)} if self.predicts_mean else {}


def _mean(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The mean, which for identical arrays is the same to the last bit."""
    return np.asarray(arrays[0] + sum(array - arrays[0] for array in arrays) / len(arrays))
