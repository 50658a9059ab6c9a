"""What kind of column an incomplete one is, and which recipe suits it."""

from dataclasses import replace

import numpy as np

from gapfit.design.model_frame import Problem
from gapfit.errors import StudyError, listing
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.linear import regress
from gapfit.imputation.chained.matrix import Place

DESCRIPTIONS = {
    "constant": "its one observed value",
    "local_residuals": "regression plus a near donor's residual",
    "pmm": "predictive mean matching with bootstrapped donors",
    "regression": "Bayesian normal regression",
    "cart": "a donor from the leaf of a bootstrapped tree",
    "logistic": "logistic regression",
    "multinomial": "multinomial regression",
    "ordinal": "proportional-odds regression",
    "discriminant": "discriminant analysis",
}
_FOR_NUMBERS = ("local_residuals", "pmm", "regression", "cart")
_SAMPLE = 10_000  # rows that are enough to judge a column's shape
_MULTINOMIAL_LEVELS, _MULTINOMIAL_PARAMETERS = 25, 600
_DISCRETE, _SPIKE, _SKEWED, _WELL_PREDICTED, _THIN_TAIL = 20, 0.1, 1.0, 0.6, 0.03


def describe(
    problem: Problem, name: str, place: Place, holes: np.ndarray, predictors: np.ndarray, donors: int
) -> Target:
    """An incomplete column as a target that has no recipe yet."""
    column, values = problem.table.columns[name], problem.table[name]
    observed = ~np.isnan(values)
    seen = values.compress(observed)
    if column.is_numeric:
        ends = np.unique([seen.min(), seen.max()])
        classes = ends if ((seen == ends[0]) | (seen == ends[-1])).all() else np.empty(0)
    else:
        classes = np.flatnonzero(np.bincount(seen.astype(np.intp))).astype(np.float64)
    p = len(predictors)
    return Target(
        name,
        "",
        place,
        values,
        observed,
        holes,
        outside=holes if len(holes) + len(seen) == len(values) else np.flatnonzero(~observed),
        sample=seen[:: 1 + len(seen) // _SAMPLE].copy(),
        predictors=predictors,
        classes=classes,
        donors=donors,
        ridge=float(p) if p > 1 and len(seen) < max(1.5 * p, p + 4) else 0.0,
        low=-np.inf if column.minimum is None else column.minimum,
        high=np.inf if column.maximum is None else column.maximum,
    )


def choose(
    problem: Problem, target: Target, asked: str | None, default: str | None, gram: np.ndarray
) -> tuple[Target, str]:
    """The target with its recipe, and the reason for it."""
    column, k, why = problem.table.columns[target.name], len(target.classes), ""
    if k == 1:
        return replace(target, recipe="constant"), ""
    if k == 2:
        allowed = ["logistic", "pmm", "cart", *(_FOR_NUMBERS if column.is_numeric else ())]
    elif column.is_numeric:
        allowed = list(_FOR_NUMBERS)
    else:
        allowed = ["multinomial", "discriminant", "cart"]
        if k > _MULTINOMIAL_LEVELS or (k - 1) * len(target.predictors) > _MULTINOMIAL_PARAMETERS:
            allowed, why = ["discriminant", *allowed], f"{k} levels by {len(target.predictors) - 1} predictors"
        if column.kind == "ordered":
            allowed, why = ["ordinal", *allowed], ""
    if asked and asked not in allowed:
        raise StudyError(
            f"{target.name!r} cannot be imputed by {asked}. Choose from {listing(dict.fromkeys(allowed))}."
        )
    recipe = asked or (default if default == "cart" or not k else allowed[0])
    if k or recipe in ("regression", "cart"):
        return replace(target, recipe=str(recipe)), "as asked" if asked else why * (recipe == allowed[0])

    target = _with_shape(target)
    why = {"symmetric": "continuous", "spiked": "many equal values", "count": "counts"}.get(target.shape, target.shape)
    if recipe:
        why = "as asked" * bool(asked)
    elif len(target.values) - len(target.outside) < 4 * len(target.predictors):
        recipe, why = "pmm", "few observed rows"
    elif target.shape == "symmetric":
        recipe = "local_residuals"
    elif target.shape in ("skewed", "spiked") and r_squared(gram, target, target.predictors) > _WELL_PREDICTED:
        # Matching cannot reach past the donors, which costs most where the predictions are sharp.
        recipe, why = "local_residuals", f"{why}, but well predicted"
    return replace(target, recipe=recipe or "pmm"), why


def _with_shape(target: Target) -> Target:
    """A numeric target with what its observed values show about the possible ones."""
    values, sample = target.values, target.sample
    distinct, counts = np.unique(sample, return_counts=True)
    whole, standard = all(not (np.abs(v - v.round()) > 0).any() for v in (sample, values)), target.place.stored(sample)
    spike, shape = np.nan, "symmetric"
    if len(distinct) <= min(_DISCRETE, len(sample) / 2):
        open_ended = whole and distinct[0] == 0 and distinct[1] == 1 and counts[-1] < _THIN_TAIL * len(sample)
        shape = "count" if open_ended else "discrete"
    elif counts.max() > max(_SPIKE * len(sample), 4):
        spike, shape = distinct[counts.argmax()], "spiked"
    elif abs(np.mean(standard * standard * standard)) > _SKEWED:
        shape = "skewed"
    low = max(target.low, 0.0) if np.fmin.reduce(values) >= 0 else target.low
    high = min(target.high, 0.0) if np.fmax.reduce(values) <= 0 else target.high
    return replace(target, low=low, high=high, spike=spike, whole_numbers=whole, shape=shape)  # type: ignore[arg-type]


def r_squared(gram: np.ndarray, target: Target, predictors: np.ndarray) -> float:
    """Of a numeric column on some slots, adjusted for their number."""
    fit, slot = regress(gram, replace(target, predictors=predictors), np.random.default_rng(0)), target.place.index
    total = gram[slot, slot] - gram[0, slot] ** 2 / fit.n_rows
    if total <= 0 or fit.n_rows <= fit.rank:
        return 0.0
    return 1 - fit.residual_squares / (fit.n_rows - fit.rank) / (total / (fit.n_rows - 1))
