"""What kind of column an incomplete one is, and which recipe suits it."""

from dataclasses import replace

import numpy as np

from gapfit.design.clusters import Clusters
from gapfit.design.model_frame import Problem
from gapfit.errors import StudyError, listing
from gapfit.expressions import unknown
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.features import SAMPLE
from gapfit.imputation.chained.matrix import Place
from gapfit.imputation.chained.scales import skewness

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
_MULTINOMIAL_LEVELS, _MULTINOMIAL_PARAMETERS = 25, 600
_FEW = 20  # values


def describe(
    problem: Problem,
    name: str,
    place: Place,
    holes: np.ndarray,
    predictors: np.ndarray,
    donors: int,
    clusters: Clusters | None = None,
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
    p, firsts, once = len(predictors), None, seen
    if clusters and name in clusters.constant:
        firsts = clusters.firsts(observed | unknown(problem.table, name))
        once = values[observed & firsts]
    return Target(
        name,
        "",
        place,
        values,
        observed,
        holes,
        outside=holes if len(holes) + len(seen) == len(values) else np.flatnonzero(~observed),
        sample=once[:: 1 + len(once) // SAMPLE].copy(),
        predictors=predictors,
        classes=classes,
        donors=donors,
        ridge=float(p) if p > 1 and len(seen) < max(1.5 * p, p + 4) else 0.0,
        low=-np.inf if column.minimum is None else column.minimum,
        high=np.inf if column.maximum is None else column.maximum,
        firsts=firsts,
    )


def choose(problem: Problem, target: Target, asked: str | None, default: str | None) -> tuple[Target, str]:
    """The target with its plain recipe, and the reason for it."""
    column, k, why = problem.table.columns[target.name], len(target.classes), ""
    if k == 1:
        return replace(target, recipe="constant"), ""
    if k == 2:
        allowed = ["logistic", "pmm", "cart", *(_FOR_NUMBERS if column.is_numeric else ())]
    elif column.is_numeric:
        allowed = list(_FOR_NUMBERS)
    else:
        allowed = ["multinomial", "discriminant", "cart"]
        if not suits_multinomial(k, len(target.predictors)):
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

    target = with_possible_values(target)
    is_normal = not len(target.classes) and abs(skewness(target.sample)) < 1
    return replace(target, recipe=recipe or ("regression" if is_normal else "pmm")), "as asked" * bool(asked)


def suits_multinomial(classes: int, predictors: int) -> bool:
    """Whether a multinomial regression of this size can be refitted in every sweep."""
    return classes <= _MULTINOMIAL_LEVELS and (classes - 1) * predictors <= _MULTINOMIAL_PARAMETERS


def with_possible_values(target: Target) -> Target:
    """A numeric target that keeps its sign, stays whole if it is, and has `classes` if it takes few values."""
    seen = target.values.compress(target.observed)
    others = np.sort(np.unique(target.sample, return_counts=True)[1])[-2::-1]  # all but the commonest value
    few = len(others) < min(3 * _FEW, len(target.sample) / 2) and others[:_FEW].sum() >= 0.95 * others.sum()
    return replace(
        target,
        low=max(target.low, 0.0) if seen.min() >= 0 else target.low,
        high=min(target.high, 0.0) if seen.max() <= 0 else target.high,
        whole_numbers=bool((seen == seen.round()).all()),
        classes=np.unique(seen) if few else target.classes,
    )
