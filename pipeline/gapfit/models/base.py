"""What a model family is given, what it returns, and what it must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

import numpy as np

from gapfit.core.records import Array, Event
from gapfit.errors import StudyError, suggestion
from gapfit.study import ModelSettings

Outcome = Literal["numeric", "binary", "count", "positive", "non_negative", "ordered", "nominal", "time", "none"]


@dataclass(frozen=True)
class Response:
    """The outcome and what goes with it. Every array has shape (n,) and no hole.

    `y` holds 0 or 1 for a binary outcome, codes into `levels` for an ordered or nominal one, and the time for
    survival. `offset` is the log of exposure, `weights` are variance weights, and `cluster` holds codes.
    """

    y: np.ndarray
    levels: tuple[str, ...] = ()
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None
    event: np.ndarray | None = None
    cluster: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Response":
        """The same for some rows, given by position or by mask."""
        return replace(self, **{k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)})

    def weigh(self, values: np.ndarray) -> np.ndarray:
        """One value for each row, times the row's weight."""
        return values if self.weights is None else values * self.weights

    @property
    def mean_weight(self) -> float:
        """The mean of the weights, which is 1 if there are none."""
        return 1.0 if self.weights is None else float(self.weights.mean())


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
    df_residual
        Complete-data degrees of freedom, as pooling needs them.
    t_based
        Whether a single fit's intervals use t on `df_residual`, rather than the normal.
    nuisance
        What else the likelihood or the prediction needs: dispersion, theta, a baseline hazard.
    statistics
        Figures to report: `r_squared` and `loglik` always (NaN where undefined), `deviance` and so on.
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


class Family(ABC):
    """A kind of model. `x` is a float64 design matrix, shape (n, p), with no hole.

    Constructing one raises `StudyError` for an option that the family does not take.
    """

    outcome: ClassVar[Outcome]
    has_intercept: ClassVar[bool] = True
    """False where thresholds or a baseline take its place: `x` then has no `Intercept` column."""
    roles: frozenset[str] = frozenset({"weights", "cluster"})
    """Which of `exposure`, `weights`, `event` and `cluster` the family can use."""
    has_likelihood: ClassVar[bool] = True
    can_score: ClassVar[bool] = True
    links: ClassVar[tuple[str, ...]] = ()
    """The links that it takes, the default first."""
    options: ClassVar[frozenset[str]] = frozenset({"errors"})
    """Which other keys of `ModelSettings` it takes."""
    loss_name: ClassVar[str] = "squared_error"

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        taken = {"family", *self.options, *(["link"] if self.links else [])}
        for key, declared in ModelSettings.model_fields.items():
            if key not in taken and (value := getattr(settings, key)) != declared.default:
                raise StudyError(
                    f"The family {settings.family!r} takes no {key!r}, but it is set to {value!r}. "
                    "Remove it, or choose another family."
                )
        if settings.link is not None and settings.link not in self.links:
            hint = suggestion(settings.link, self.links)
            raise StudyError(f"The family {settings.family!r} has no link {settings.link!r}. {hint}")
        self.link = settings.link or next(iter(self.links), "identity")

    @property
    def inverse_link(self) -> str | None:
        """The link whose inverse turns `x @ coefficients + shift + offset` into the prediction.

        None where a prediction is not a single number.
        """
        return self.link

    @property
    def nearly_linear(self) -> bool:
        """Whether a predictor, given the outcome and the other predictors, is close to linear in them."""
        return self.outcome in ("ordered", "nominal")

    def for_imputing(self) -> "Family":
        """The family whose likelihood to impute from: itself, unless its own describes no data."""
        return self

    def squared_residuals(
        self, y: np.ndarray, predictions: np.ndarray, estimate: Estimate
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Each row's unweighted squared Pearson residual, and how much it says about the dispersion.

        None where the outcome's kind fixes its spread, so that a weight cannot be a precision.
        """
        return None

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
