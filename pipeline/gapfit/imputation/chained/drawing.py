"""Draw a column by a plain recipe, or in proportion to its own model times a likelihood."""

from collections.abc import Callable

import numpy as np

from gapfit.imputation.chained import categorical, linear, trees
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.conditionals import Counts, Discrete
from gapfit.imputation.chained.features import Predictors
from gapfit.imputation.chained.likelihoods import Likelihood
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.modelling import Node
from gapfit.imputation.chained.shares import Shares
from gapfit.imputation.chained.slicing import from_prior, slice_step

RECIPES: dict[str, Callable[[Chain, Target, Matrix], np.ndarray]] = {
    "constant": lambda chain, target, block: target.sample[:1].repeat(len(block)),
    "local_residuals": linear.local_residuals,
    "pmm": linear.predictive_mean_matching,
    "regression": linear.normal,
    "cart": trees.leaf_donors,
    "logistic": categorical.by_regression,
    "multinomial": categorical.by_regression,
    "ordinal": categorical.by_regression,
    "discriminant": categorical.by_discriminant,
}
_CELLS = 1 << 17  # candidates that are weighed at once


def from_model(
    chain: Chain, node: Node, current: np.ndarray, given: Predictors, likelihood: Likelihood | None, steps: int
) -> np.ndarray:
    """New values for the rows of `given`. A number takes some `steps` of the slice sampler from its `current` ones."""
    model, rng = node.model, chain.rng
    assert isinstance(model, Amounts | Discrete)
    if isinstance(model, Amounts):
        values, index = current, model.index(given)
        bounds = node.target.low, node.target.high
        if not likelihood:
            return from_prior(model, index, values, bounds, rng)
        for _ in range(steps):
            with np.errstate(all="ignore"):  # a far candidate may overflow, and is then turned down
                values = slice_step(model, index, values, bounds, likelihood, rng)
        return values
    if isinstance(model, Counts) and not likelihood:
        return model.sample(given, rng)
    if isinstance(model, Shares):  # each row has its own possible values, so a likelihood judges a Metropolis step
        drawn = model.sample(given, rng)
        before, after = likelihood(np.array([current, drawn]), slice(None)) if likelihood else np.zeros((2, 1))
        return np.where(after - before < -rng.standard_exponential(len(drawn)), current, drawn)
    classes, weights = model.probabilities(given)
    for start in range(0, len(current), step := max(_CELLS // len(classes), 64)) if likelihood else ():
        span = slice(start, start + step)
        logs = likelihood(classes[:, None], span) + np.log(np.maximum(weights[:, span], 1e-300))  # type: ignore[misc]
        logs = np.fmax(logs, -1e300)
        weights[:, span] = np.exp(logs - logs.max(axis=0))
    return categorical.pick(chain, node.target.name, classes, weights)
