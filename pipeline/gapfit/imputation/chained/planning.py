"""Decide, once for all chains, how each incomplete column is imputed and from what."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gapfit import limits
from gapfit.errors import StudyError, listing
from gapfit.expressions import not_applicable, rule_inputs, unknown
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.linear import ALIASED, regress
from gapfit.imputation.chained.matrix import Matrix, Place, lay_out
from gapfit.imputation.chained.options import SweepOptions
from gapfit.imputation.predictors import fixed_predictors
from gapfit.linalg import ordered_cholesky
from gapfit.problem import Problem
from gapfit.records import Event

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


@dataclass(frozen=True)
class Plan:
    """The matrix with its holes still empty, and the incomplete columns in the order of their visits."""

    matrix: Matrix
    places: dict[str, Place]
    targets: list[Target]
    choices: dict[str, str]
    one_pass: bool
    sample_gram: np.ndarray
    events: tuple[Event, ...]


def make_plan(problem: Problem, options: SweepOptions, default: str | None, spare: int = 0) -> Plan:
    """Plan the chains.

    Parameters
    ----------
    default
        The recipe for numeric columns, or None to choose one for each.
    spare
        How many more numeric columns to lay out, named `(fitted 0)` and so on, for the caller to fill.
    """
    table = problem.table
    holes = {name: np.flatnonzero(unknown(table, name)) for name in problem.incomplete}
    # Fewest holes first, with columns that are blank together next to one another.
    order = sorted(holes, key=lambda name: (len(holes[name]), holes[name].sum()))
    columns = {name: (values, 0) for name, values in fixed_predictors(problem).items()}
    shared = list(columns)
    for name in (*(name for name in problem.modelled if name not in holes), *order):
        columns[name] = table[name], len(table.columns[name].levels)
    flags = _structural_flags(problem, order)
    columns |= {name: (values.astype(np.float64), 0) for name, (values, _) in flags.items()}
    columns |= {f"(fitted {k})": (np.zeros(table.n_rows), 0) for k in range(spare)}
    slots = sum(levels + 1 for _, levels in columns.values())
    limits.require_at_most(
        slots, limits.TERMS, "columns and levels to impute from", "Group levels, or use fewer columns."
    )
    limits.require_memory(
        8 * table.n_rows * (len(columns) + 4) * 3, f"Imputing {table.n_rows:,} rows", "Use fewer columns or rows."
    )
    matrix, places = lay_out(columns, table.n_rows)

    gram = _sample_gram(problem, matrix, places, order)
    silent = _aliased(gram, places, [name for name in order if name != problem.outcome])
    events = [
        Event("aliased", f"{name!r} is a linear function of other columns: it is imputed, but predicts none.", name)
        for name in silent
    ]
    silent += [problem.outcome] if problem.study.event and problem.outcome else []  # the hazard stands for the time
    nested = [bool(np.isnan(table[b][holes[a]]).all()) for a, b in pairwise(order)]
    one_pass = len(order) == 1 or (default == "regression" and all(nested))

    targets, choices = [], {}
    for position, name in enumerate(order):
        # A later column that is blank wherever this one is says nothing about these holes but what an earlier
        # sweep drew. Leaving it out draws the two as a block, where they would otherwise hold each other still.
        later = order[position + 1 :]
        if not one_pass:
            later = later[: next((k for k, both in enumerate(nested[position:]) if not both), len(later))]
        asked = options.columns.get(name)
        names = [other for other in problem.modelled if other not in silent]
        if asked and asked.predictors is not None:
            names = list(asked.predictors)
            events += _outcome_left_out(problem, name, names)
        names = {*shared, *names, *(flag for flag, (_, users) in flags.items() if name in users)} - {name, *later}
        names -= {other for other in problem.modelled if name in rule_inputs(table, other)}
        predictors = np.concatenate([[0], *(places[other].predicting for other in columns if other in names)])
        target = _describe(problem, name, places[name], holes[name], predictors.astype(np.intp), options.donors)
        target, why = _choose(problem, target, (asked and asked.method) or None, default, gram)
        if target.ridge:
            message = (
                f"{name!r} has few observed rows for its {len(predictors) - 1} predictors, so a ridge steadies them."
            )
            events.append(Event("ridge", message, name))
        targets.append(target)
        choices[name] = DESCRIPTIONS[target.recipe] + (f" ({why})" if why else "")
    return Plan(matrix, places, targets, choices, one_pass, gram, tuple(events))


def _structural_flags(problem: Problem, incomplete: list[str]) -> dict[str, tuple[np.ndarray, set[str]]]:
    """Indicators that go with `applies_when`, each with the columns that it helps to impute.

    Rows where a column does not apply get an intercept of their own. A hole in the rule's own input is told
    instead whether the column is blank, since a value there shows that the rule holds.
    """
    table, flags = problem.table, {}
    for name in problem.modelled:
        if inputs := set(rule_inputs(table, name)):
            flags[f"({name} does not apply)"] = not_applicable(table, name), set(incomplete) - inputs - {name}
            flags[f"({name} is blank)"] = np.isnan(table[name]), inputs
    return flags


def _outcome_left_out(problem: Problem, name: str, predictors: list[str]) -> list[Event]:
    """Put the outcome among a column's own predictors, since slopes shrink towards zero without it."""
    if problem.outcome in (None, name, *predictors) or problem.study.event:
        return []
    predictors.append(str(problem.outcome))
    return [Event("predictors", f"The outcome is added to the predictors of {name!r}; slopes need it there.", name)]


def _sample_gram(problem: Problem, matrix: Matrix, places: dict[str, Place], incomplete: list[str]) -> np.ndarray:
    """The Gram matrix of some complete rows or, if they are too few to tell anything, of some mean-filled ones."""
    step = 1 + len(matrix) // (4 * _SAMPLE)
    rows = np.arange(0, len(matrix), step)
    complete = rows[~np.logical_or.reduce([np.isnan(problem.table[name][::step]) for name in incomplete])]
    return matrix.take(complete if len(complete) > 2 * matrix.size + 10 else rows).gram()


def _aliased(gram: np.ndarray, places: dict[str, Place], candidates: list[str]) -> list[str]:
    """The incomplete columns that earlier ones determine. Each would freeze the draws of those that it copies."""
    q = 1 + sum(not place.is_dummies for place in places.values())
    if gram[0, 0] < 2 * q:
        return []
    kept = ordered_cholesky(gram[:q, :q].copy(), ALIASED)[1]
    varies = gram.diagonal() - np.square(gram[0]) / gram[0, 0] > ALIASED * gram[0, 0]
    numbers = {name: places[name].index for name in candidates if not places[name].is_dummies}
    return [name for name, slot in numbers.items() if slot not in kept and varies[slot]]


def _describe(
    problem: Problem, name: str, place: Place, holes: np.ndarray, predictors: np.ndarray, donors: int
) -> Target:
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


def _choose(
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
        return replace(target, recipe=recipe), "as asked" if asked else why * (recipe == allowed[0])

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
