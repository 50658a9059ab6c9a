"""`neural`: one hidden layer of rectified units on the design matrix, trained on the family's own loss."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numba import njit
from pydantic import Field

from gapfit.core.formats import counted
from gapfit.core.workers import Workers, one_blas_thread
from gapfit.design.new_rows import NewRows
from gapfit.fitting.fits import Fitter
from gapfit.fitting.learners.objective import Objective, require_supported
from gapfit.fitting.learners.training import Training, after, shared, why_it_stopped
from gapfit.fitting.registry import Fit
from gapfit.imputation import Options
from gapfit.models import Estimate, family_for
from gapfit.study import Study

_SPREAD = 5.0  # standard deviations; a network extrapolates wildly from an outlier
_BATCHES, _SMALLEST_BATCH, _LARGEST_BATCH = 32, 32, 1_024
_PENALTIES = (20.0, 4.0, 0.5)
_PATIENCE = 10
_STREAM = 0x4E4E


class NeuralOptions(Options):
    """What is left out of `epochs` and `penalty` is chosen on rows that are held out from the training rows."""

    units: int = Field(128, ge=1, le=4_096)
    epochs: int | None = Field(None, ge=1, le=10_000, description="This many, with no early stopping")
    max_epochs: int = Field(200, ge=1, le=10_000)
    learning_rate: float = Field(0.005, gt=0, le=1)
    penalty: float | None = Field(None, ge=0, description="The ridge penalty on the weights")

    def check(self, study: Study) -> None:
        require_supported(family_for(study), "A network")


class Network:
    """A `Learner` whose round is one epoch of Adam (Kingma and Ba, 2015). It begins as the best constant.

    What predicts is a running mean of the weights, which is steadier than the weights after any one batch.
    """

    def __init__(
        self, x: np.ndarray, options: NeuralOptions, fitter: Fitter, penalty: float, objective: Objective
    ) -> None:
        self.x, self.options, self.start, seed = x, options, objective.start(), fitter.problem.study.seed
        # A row of counts is dealt out in pieces, so that an epoch takes as many steps as over its observations.
        piece = max(objective.weights.sum() / (_BATCHES * _LARGEST_BATCH), 1) if fitter.evidence.counted else np.inf
        self.pieces = np.ceil(objective.weights / piece).clip(1).astype(np.intp)
        self.objective = objective.only(1 / self.pieces)
        self.rng, self.penalty, self.steps = np.random.default_rng([_STREAM, seed]), penalty, 0
        inputs = x.shape[1] * options.units
        self.weights = np.zeros(inputs + (options.units + 1) * objective.width, np.float32)
        self.weights[:inputs] = self.rng.normal(0, x.shape[1] ** -0.5, inputs)
        self.mean, self._moments = self.weights.copy(), np.zeros((2, len(self.weights)), np.float32)

    def _layers(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Views of the inputs' weights, the hidden units' weights and the outputs' biases."""
        units, width = self.options.units, self.objective.width
        inputs = self.x.shape[1] * units
        return weights[:inputs].reshape(-1, units), weights[inputs:-width].reshape(units, width), weights[-width:]

    def _forward(self, x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inner, outer, bias = self._layers(weights)
        hidden = x @ inner
        np.maximum(hidden, 0, out=hidden)
        return hidden, self.start.constant + self.start.unit * (hidden @ outer + bias).astype(np.float64)

    def rounds(self) -> Iterator[np.ndarray]:
        rows = np.repeat(np.arange(len(self.x)), self.pieces * (self.objective.weights > 0))
        batches = -(-len(rows) // np.clip(len(rows) // _BATCHES, _SMALLEST_BATCH, _LARGEST_BATCH))
        blocks = np.array_split(self.x, 1 + len(self.x) // _LARGEST_BATCH)
        total = self.objective.weights[rows].sum()
        decay, scale = self.penalty / total, batches / total
        while True:
            yield np.concatenate([self._forward(block, self.mean)[1] for block in blocks])
            for batch in np.array_split(self.rng.permutation(rows), batches):
                self.steps += 1
                gradient = self._gradient(batch, scale) + np.float32(decay) * self.weights
                _adam(self.weights, self.mean, self._moments, gradient, self.options.learning_rate, self.steps)

    def _gradient(self, batch: np.ndarray, scale: float) -> np.ndarray:
        hidden, eta = self._forward(x := self.x[batch], self.weights)
        error = (scale * self.start.derivatives(self.objective.take(batch), eta)[0]).astype(np.float32)
        back = np.dot(error, self._layers(self.weights)[1].T)
        back *= hidden > 0
        return np.concatenate([(x.T @ back).ravel(), (hidden.T @ error).ravel(), error.sum(axis=0)])

    def arrays(self) -> dict[str, np.ndarray]:
        """The network so far, on the link's scale."""
        inner, outer, bias = (layer.astype(np.float64) for layer in self._layers(self.mean))
        return {"inner": inner, "outer": self.start.unit * outer, "bias": self.start.constant + self.start.unit * bias}


@njit(cache=True, nogil=True)
def _adam(
    weights: np.ndarray, mean: np.ndarray, moments: np.ndarray, gradient: np.ndarray, rate: float, step: int
) -> None:
    """One step, in place. The running `mean` spans about the last tenth of the steps so far."""
    rate, pull = rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step), 10 / (9 + step)
    for j in range(len(weights)):
        moments[0, j] += 0.1 * (gradient[j] - moments[0, j])
        moments[1, j] += 0.001 * (gradient[j] ** 2 - moments[1, j])
        weights[j] -= rate * moments[0, j] / (np.sqrt(moments[1, j]) + 1e-8)
        if abs(weights[j]) < 1e-12:  # a dead unit would decay to subnormal numbers, which are very slow
            weights[j] = moments[0, j] = 0.0
        mean[j] += pull * (weights[j] - mean[j])


def _inputs(design: np.ndarray, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """The standardised columns that varied in training, and a column of ones."""
    varies = arrays["spread"] > 0
    x = np.ones((len(design), varies.sum() + 1))
    x[:, 1:] = np.clip((design[:, varies] - arrays["centre"][varies]) / arrays["spread"][varies], -_SPREAD, _SPREAD)
    return x


@njit(cache=True, nogil=True)
def _scores(x: np.ndarray, inner: np.ndarray, outer: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Each row's sums run in a fixed order, where BLAS would order them by the row's place in the batch."""
    scores, hidden = np.empty((len(x), len(bias))), np.empty(len(outer))
    for i in range(len(x)):
        hidden[:] = 0.0
        for j in range(x.shape[1]):
            value, row = x[i, j], inner[j]
            for unit in range(len(hidden)):
                hidden[unit] += value * row[unit]
        for k in range(len(bias)):
            total = bias[k]
            for unit in range(len(hidden)):
                total += max(hidden[unit], 0.0) * outer[unit, k]
            scores[i, k] = total
    return scores


def _predictor(estimate: Estimate, design: np.ndarray, rows: NewRows) -> np.ndarray:
    arrays = estimate.nuisance
    scores = _scores(_inputs(design, arrays), arrays["inner"], arrays["outer"], arrays["bias"])
    return scores if scores.shape[1] > 1 else scores[:, 0]


def _learn(fitter: Fitter, options: NeuralOptions, workers: Workers) -> tuple[Estimate, ...]:
    training = Training(fitter)
    design = np.concatenate([fitter.coding.matrix(table) for table in training.tables])
    arrays = {"centre": design.mean(axis=0), "spread": design.std(axis=0) * (np.ptp(design, axis=0) > 0)}
    network = partial(Network, _inputs(design, arrays).astype(np.float32), options, fitter)
    with one_blas_thread():
        penalties = _PENALTIES if options.penalty is None else [options.penalty]
        if options.epochs:
            penalty, epochs = penalties[len(penalties) // 2], options.epochs
        else:
            penalty, epochs = training.search(network, penalties, options.max_epochs, _PATIENCE)
        eta = after(trained := network(penalty, training.objective), epochs)
        arrays |= trained.arrays()
        arrays["bias"] += training.objective.balance(eta)
    said = f"The network was trained for {counted(epochs, 'epoch')} with a penalty of {penalty:g}"
    said += why_it_stopped(epochs, options.epochs, options.max_epochs, "max_epochs")
    return training.estimates(arrays, {"epochs": epochs, "penalty": penalty}, said)


NEURAL = Fit(
    "A neural network with one hidden layer. Made for prediction: it has no slopes.",
    _learn,
    NeuralOptions,
    combine=shared,
    predictor=_predictor,
)
