"""Draws for a column of levels."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import solve_triangular

from gapfit.core.linalg import ordered_cholesky
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.classifiers import Multinomial, ProportionalOdds
from gapfit.imputation.chained.conditionals import Discrete, Equation, Levels, Rng
from gapfit.imputation.chained.features import Predictors
from gapfit.imputation.chained.linear import ALIASED
from gapfit.imputation.chained.matrix import Matrix

_CELLS = 1 << 16  # probabilities held at once, for a column of many levels


def levels_model(target: Target, equation: Equation) -> Levels:
    """The logistic, multinomial or proportional-odds model that a column's recipe names."""
    return Levels.of(ProportionalOdds if target.recipe == "ordinal" else Multinomial, equation, target)


def by_regression(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """A draw from that model, refitted to the observed rows."""
    key = target.name, len(target.predictors)
    model = chain.memory[key] = chain.memory.get(key) or levels_model(target, Equation(target.predictors))
    model.fit(Predictors(chain.matrix), target.values, target.observed.astype(np.float64), chain.rng)
    return pick(chain, target.name, *model.probabilities(Predictors(block)))


def by_discriminant(chain: Chain, target: Target, block: Matrix) -> np.ndarray:
    """A draw from linear discriminant analysis, for more levels than a multinomial model can afford."""
    pieces = discriminant(chain.observed_gram(target, block), target, block, chain.rng)
    return np.concatenate([pick(chain, target.name, target.classes, weights) for weights in pieces])


@dataclass
class Discriminant(Discrete):
    """The same as a model of the completed column, on the plain columns alone."""

    equations: list[Equation]
    target: Target
    gram: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    seed: int = 0
    title = "discriminant analysis"

    def fit(self, given: Predictors, values: np.ndarray, weights: np.ndarray, rng: Rng = None) -> None:
        self.gram, self.seed = given.matrix.gram(weights), int(rng.integers(2**63)) if rng else 0

    def kernel(self, index: np.ndarray, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        raise NotImplementedError  # it is never the outcome's model, and has no rival

    def probabilities(self, given: Predictors) -> tuple[np.ndarray, np.ndarray]:
        pieces = discriminant(self.gram, self.target, given.matrix, np.random.default_rng(self.seed))
        return self.target.classes, np.hstack(list(pieces))


def pick(chain: Chain, name: str, classes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One of the classes for each column of `weights`, shape (K, rows), which need not sum to one."""
    uniforms = chain.rng.random(weights.shape[1])
    if len(weights) == 2:
        low, high = classes.argsort()
        with np.errstate(divide="ignore"):
            latent = np.log(weights[high] * (1 - uniforms)) - np.log(weights[low] * uniforms)
        chain.latents[name] = latent.clip(-1e3, 1e3)
        return np.where(latent > 0, classes[high], classes[low])
    for k in range(1, len(weights)):
        weights[k] += weights[k - 1]
    return classes[(weights[:-1] < uniforms * weights[-1]).sum(axis=0)]


def discriminant(gram: np.ndarray, target: Target, block: Matrix, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Unnormalised class probabilities, shape (K, rows), for successive rows of `block`.

    The predictors are normal within each level, with one covariance; all of that is in the Gram matrix. The
    levels' shares are drawn from their Dirichlet posterior, and their means from a normal one that is shrunk
    to the grand mean as far as the levels fail to differ, so that rare levels are not fitted to noise.
    """
    slots, predictors = target.place.slots[target.classes.astype(np.intp)], target.predictors[1:]
    counts, n = gram[slots, slots].round(), gram[0, 0]
    centre = gram[0, predictors] / n
    total = gram[predictors][:, predictors] - n * np.outer(centre, centre)
    sums = gram[slots][:, predictors] - np.outer(counts, centre)
    means = sums / np.maximum(counts, 1)[:, None]
    # The ridge keeps a predictor that the levels determine, such as a coarser region, from dividing by zero.
    within = total - sums.T @ means + np.diag((1e-4 + target.ridge / n) * total.diagonal())
    within[np.diag(total.diagonal() < ALIASED)] = 0.0
    factor, kept = ordered_cholesky(within / max(n - len(slots), n / 2), ALIASED)
    whitened = solve_triangular(factor, means[:, kept].T, lower=True).T
    between = np.maximum((counts @ np.square(whitened) - len(slots)) / n, 1 / n)
    variance = 1 / (1 / between + counts[:, None])
    whitened = whitened * counts[:, None] * variance + np.sqrt(variance) * rng.standard_normal(whitened.shape)

    coefficients = np.zeros((len(slots), block.size))
    coefficients[:, predictors[kept]] = solve_triangular(factor, whitened.T, lower=True, trans="T").T
    coefficients[:, 0] = np.log(rng.gamma(counts + 0.5)) - np.square(whitened).sum(axis=1) / 2
    coefficients[:, 0] -= coefficients[:, predictors] @ centre
    step = max(_CELLS // len(slots), 512)
    for start in range(0, len(block), step):
        logits = block.take(np.arange(start, min(start + step, len(block)))).dot(coefficients)
        logits -= logits.max(axis=0)
        yield np.exp(np.maximum(logits, -100, out=logits), out=logits)
