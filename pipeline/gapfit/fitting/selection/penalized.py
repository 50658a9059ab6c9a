"""`lasso`, `ridge` and `elastic_net`: the likelihood under a penalty on the slopes of standardized columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from gapfit.core import formats
from gapfit.core.linalg import invert
from gapfit.core.records import Event
from gapfit.core.workers import Workers, one_blas_thread
from gapfit.design.splitting import Split
from gapfit.errors import FitError, listing
from gapfit.fitting.fits import Fitter
from gapfit.fitting.registry import Fit, Selected
from gapfit.fitting.selection.descent import Descent, descend
from gapfit.fitting.selection.options import SelectionOptions
from gapfit.fitting.selection.stack import Rows, Stack
from gapfit.fitting.selection.terms import margins, path_estimates, term_columns, what_was_kept
from gapfit.models import Estimate

# The grid of penalties is glmnet's, so that paths can be compared. It goes on, as far again, while its last is best.
_PENALTIES = 100
_LEAST, _LEAST_IF_WIDE = 1e-4, 1e-2  # the last penalty, as a share of the one at which a lasso keeps nothing
_LEAST_L1_RATIO = 1e-3
_SATURATED = 0.999  # the share of the deviance that is explained
_LEVEL = 1e-4  # a fall in the deviance over the recent steps that is too small to go on, relative to what is at stake

_PAST_THE_BEST = 10  # steps, after which a clearly higher held-out deviance ends the path
_ON_THE_PATH = 5e-3  # the tolerance, in rows' worth of deviance: a useless coefficient gains 1
_AT_THE_END = 1e-15
_CONSTANT = 1e-10  # the variance, in a fold, of a column whose variance in all the rows is 1
_ALL_ZERO = 1e200  # a penalty that leaves only the free columns


class PenaltyOptions(SelectionOptions):
    """Without a `penalty`, it is chosen on `folds` folds of the training rows."""

    penalty: float | None = Field(None, gt=0, allow_inf_nan=False)
    l1_ratio: float = Field(0.5, ge=0, le=1)
    folds: int = Field(5, ge=2, le=100)


class LassoOptions(PenaltyOptions):
    l1_ratio: Literal[1] = 1


class RidgeOptions(PenaltyOptions):
    l1_ratio: Literal[0] = 0


@dataclass(frozen=True)
class _Fold:
    """A fit to some rows, and the rows that judge it."""

    fit: Descent
    judges: Rows
    weight: float

    def loss(self) -> float:
        """The mean held-out deviance.

        Under a partial likelihood it is what the held-out rows add to that of the training rows (Verweij and van
        Houwelingen, 1993), so `judges` holds both.
        """
        positions, deviance = self.judges
        total = deviance.at(self.fit.eta[positions]).deviance
        return (total if deviance.is_additive else total - self.fit.tangent.deviance) / self.weight


class _Path:
    """The fits along falling penalties, and the `chosen` step."""

    def __init__(self, stack: Stack, spread: np.ndarray, options: PenaltyOptions, folds: list[Split]) -> None:
        self.stack, self.options = stack, options
        self.fit, self.folds = _descents(stack, spread, folds)
        self.penalties, self.params, self.deviances = list[float](), list[np.ndarray](), list[float]()
        self.losses, self.errors = list[float](), list[float]()
        fits = [self.fit, *(fold.fit for fold in self.folds)]
        descend(fits, _ALL_ZERO, 0.0, np.inf)  # which only evaluates the start
        self.null = self.fit.tangent.deviance
        self.unit = self.null / (2 * self.fit.weight)
        descend(fits, _ALL_ZERO, 0.0, self._tolerance() / 1000)
        self.l1_ratio, grid = self._grid()
        for penalty in grid:
            descend(fits, penalty * self.l1_ratio, penalty * (1 - self.l1_ratio), self._tolerance())
            self._record(penalty)
            if self.folds and self._is_over():
                break
        self.chosen = int(np.argmin(self.losses)) if self.folds else len(self.penalties) - 1

    def _tolerance(self) -> float:
        per_row = self.fit.tangent.deviance / (2 * self.fit.weight * self.stack.n_observations)
        return max(_ON_THE_PATH * per_row, _AT_THE_END * self.unit)

    def _grid(self) -> tuple[float, np.ndarray]:
        """The l1 ratio, and the penalties.

        Where the slopes have the outcome's units, one part of the penalty grows with them and the other with their
        square. So a penalty that is tuned mixes the two for a standardized outcome, and units change nothing.
        """
        fit, ratio, given = self.fit, self.options.l1_ratio, self.options.penalty
        shrunk, size = fit.spread > 0, 1.0
        if self.stack.plain.has_units:
            curvature = fit.tangent.information(np.ones((len(fit.tangent.score), 1)))[0, 0]
            size = np.sqrt(self.null / (fit.weight if self.stack.plain.is_quadratic else curvature))
        pull = (np.abs(fit.gradient[shrunk]) / fit.spread[shrunk]).max(initial=0) or self.unit
        least = _LEAST if shrunk.sum() < self.stack.n_observations else _LEAST_IF_WIDE
        first = (1 + 1e-9) / max(ratio, _LEAST_L1_RATIO)
        steps = first * (least / first) ** (np.arange(2 * _PENALTIES if shrunk.any() else 1) / (_PENALTIES - 1))
        if given is not None:
            return ratio, np.append(pull * steps[pull * steps > given], given)
        total = ratio * size + (1 - ratio)
        return ratio * size / total, pull / size * total * steps

    def _record(self, penalty: float) -> None:
        self.penalties.append(float(penalty))
        self.params.append(self.fit.params)
        self.deviances.append(self.fit.tangent.deviance)
        losses = np.array([fold.loss() for fold in self.folds])
        if not len(losses) or not np.isfinite(losses).all():
            mean, variance = np.inf if len(losses) else np.nan, np.nan
        else:
            shares = np.array([fold.weight for fold in self.folds])
            mean = losses @ shares / shares.sum()
            variance = (losses - mean) ** 2 @ shares / shares.sum() / (len(losses) - 1) if len(losses) > 1 else 0.0
        self.losses.append(float(mean))
        self.errors.append(float(np.sqrt(variance)))

    def _is_over(self) -> bool:
        best, recent = int(np.argmin(self.losses)), self.deviances[-_PAST_THE_BEST:]
        explained, since = self.null - recent[-1], len(self.losses) - 1 - best
        is_worse = since >= _PAST_THE_BEST and self.losses[-1] > self.losses[best] + self.errors[best]
        is_level = len(recent) == _PAST_THE_BEST and recent[0] - recent[-1] < _LEVEL * min(explained, recent[-1])
        is_saturated = self.stack.plain.can_separate and explained > _SATURATED * self.null
        return is_worse or is_level or is_saturated or (since > 0 and len(self.losses) >= _PENALTIES)

    def finish(self, start: np.ndarray) -> Descent:
        """The fit at the chosen penalty, to full precision."""
        penalty, before = self.penalties[self.chosen], self.fit
        rows = before.rows if self.stack.plain.is_quadratic else self.stack.subsets([slice(None)])[1][0]
        fit = Descent(before.x, rows, before.weight, np.where(before.usable, before.spread, np.nan), start)
        descend([fit], penalty * self.l1_ratio, penalty * (1 - self.l1_ratio), _AT_THE_END * self.unit)
        self.params[self.chosen], self.deviances[self.chosen] = fit.params, fit.tangent.deviance
        return fit

    def table(self, estimates: np.ndarray) -> pd.DataFrame:
        """A row for each penalty. `estimates` has the design's coefficients at each."""
        names, kept = np.array(self.stack.names, object), estimates != 0
        kept[:, : self.stack.has_intercept] = False
        changes = [
            ", ".join([*("add " + names[now & ~before]), *("drop " + names[before & ~now])])
            for before, now in zip([np.zeros(len(names), bool), *kept], kept, strict=False)
        ]
        steps = np.arange(len(kept))
        return pd.DataFrame(
            {"step": steps, "change": changes, "n_terms": kept.sum(axis=1), "deviance": self.deviances}
            | {"chosen": steps == self.chosen, "penalty": self.penalties}
            | {"cv_deviance": self.losses, "cv_std_error": self.errors}
        )


def _descents(stack: Stack, spread: np.ndarray, folds: list[Split]) -> tuple[Descent, list[_Fold]]:
    """The fit to all the rows, and those of the folds, each of which scales the columns by its own rows."""
    sides = [[stack.weights * share[stack.origin] for share in fold.shares(len(stack.first.y))] for fold in folds]
    trains = [train for train, _ in sides]
    judges = [test if stack.plain.is_additive else train + test for train, test in sides]
    weights = [None, *(None if stack.response.weights is None else each for each in (*trains, *judges))]
    x, rows = stack.subsets([slice(None), *map(np.flatnonzero, (*trains, *judges))], weights)
    shares = np.array([train / train.sum() for train in trains])
    variances = (
        shares @ stack.z**2 - stack.is_centred * (shares @ stack.z) ** 2 if folds else np.empty((0, len(spread)))
    )
    variances[:, : stack.has_intercept] = 1
    spreads = spread * np.sqrt(np.where(variances > _CONSTANT, variances, np.nan))
    each = [
        _Fold(
            Descent(x, rows[1 + k], train.sum(), spreads[k], stack.start()),
            rows[1 + len(folds) + k],
            test.sum(),
        )
        for k, (train, test) in enumerate(sides)
    ]
    return Descent(x, rows[0], stack.weights.sum(), spread, stack.start()), each


def _usable_folds(fitter: Fitter, stack: Stack, count: int) -> list[Split]:
    """The tuning folds in which something can be learned, and judged."""
    folds = []
    for fold in fitter.tuning_folds(count):
        response = stack.response.take(stack.positions(fold.train))
        has_signal = (response.y != response.y[:1]).any() if response.event is None else response.event.any()
        if has_signal and len(stack.positions(fold.test)):
            folds.append(fold)
    if not folds:
        raise FitError("There are too few rows, or events, to choose the penalty on folds. Give a `penalty`.")
    return folds


def _spreads(fitter: Fitter, stack: Stack, options: PenaltyOptions) -> tuple[np.ndarray, list[Event]]:
    """For each column, 1 if it is shrunk, 0 if it is free, and NaN if it is held at zero, with the reasons."""
    names, spread = stack.names, np.ones(len(stack.names))
    spread[: stack.has_intercept] = 0
    reasons = dict.fromkeys(np.flatnonzero(~stack.varies).tolist(), "adds nothing in the rows fitted")
    events = []
    if terms := options.kept_terms(fitter.problem.formula):
        columns = term_columns(fitter.problem, fitter.coding)
        free = sorted({*range(stack.has_intercept), *(j for k in terms for j in columns[k])})
        x, response = fitter.data(0)
        alone = stack.family.fit(x[:, free], [names[j] for j in free], response)
        spread[[j for j in free if names[j] not in alone.separated]] = 0
        for name in alone.undetermined.keys() - alone.separated:
            reasons.setdefault(names.index(name), "is a linear combination of other kept terms")
        if shrunk := [name for name in alone.separated if name != "Intercept"]:
            message = f"In spite of `keep`, the penalty applies to {listing(shrunk)}: there is no estimate without it."
            events.append(Event("separation", message))
    if options.l1_ratio == 1:  # a lasso could share an effect between copies in any proportion
        for j, original in _copies(stack, np.argsort(spread, kind="stable")):
            reasons.setdefault(j, f"says the same as {names[original]!r}")
    spread[list(reasons)] = np.nan
    return spread, events + [
        Event("aliased", f"{names[j]!r} {reasons[j]}, so it is left out.") for j in sorted(reasons)
    ]


def _copies(stack: Stack, order: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each column that equals an earlier one but for units and sign, with that one."""
    z, order = stack.z, order[stack.varies[order]]
    marks = np.abs(np.random.default_rng(0).random(len(z)) @ z).take(order) / np.sqrt(len(z))
    ranked = np.argsort(marks, kind="stable")
    for run in np.split(ranked, np.flatnonzero(np.diff(marks[ranked]) > 1e-9) + 1):
        first, *others = order[np.sort(run)] if len(run) > 1 else [0]
        for j in others:
            if min(np.abs(z[:, j] - sign * z[:, first]).max() for sign in (1, -1)) < 1e-8:
                yield int(j), int(first)


def _learn(fitter: Fitter, options: PenaltyOptions, workers: Workers) -> Selected:
    with one_blas_thread(), np.errstate(all="ignore"):
        stack = Stack(fitter, margins(fitter.coding))
        spread, events = _spreads(fitter, stack, options)
        folds = _usable_folds(fitter, stack, options.folds) if options.penalty is None else []
        stack.reshape(stack.start())
        path = _Path(stack, spread, options, folds)
        if stack.reshape(path.params[path.chosen]):  # the first path had the shape of a model with no terms
            path = _Path(stack, spread, options, folds)
        fit = stack.settled(path.finish(path.params[path.chosen]), lambda fit: path.finish(fit.params))
        estimates, penalty = _estimates(fitter, stack, path, fit), path.penalties[path.chosen]
    if folds:
        message = f"The penalty is {formats.number(penalty)}: it has the lowest deviance on {len(folds)} folds."
        events.append(Event("penalty", message))
    along = stack.to_design(np.array(path.params))
    return Selected(
        tuple(replace(estimate, events=tuple(events)) for estimate in estimates),
        what_was_kept(fitter.coding, np.flatnonzero(estimates[0].params)),
        path.table(along),
        path_estimates(stack, along),
    )


def _estimates(fitter: Fitter, stack: Stack, path: _Path, fit: Descent) -> list[Estimate]:
    """The same coefficients for every completed table, with that table's own statistics."""
    penalty, active = path.penalties[path.chosen], np.flatnonzero(fit.params)
    ridge = fit.weight * penalty * (1 - path.l1_ratio) * fit.spread**2
    block = fit.information(active)
    # The degrees of freedom of Zou and Hastie (2005): the trace of the hat matrix of the columns that are kept.
    size = float(np.sum(invert(block + np.diag(ridge[active])) * block)) if ridge.any() else len(active)
    params, names, estimates = stack.to_design(fit.params), stack.names, list[Estimate]()
    for x, response in map(fitter.data, range(fitter.imputed.m if fitter.imputed.fills else 1)):
        statistics, nuisance = stack.plain.of(response).describe(x, params, size)
        statistics |= {"penalty": penalty, "l1_ratio": path.l1_ratio, "effective_terms": size}
        if not estimates:
            noise = stack.noise(lambda: fit.information() + np.diag(ridge))
            noise *= statistics.get("dispersion", 1.0)
        estimate = Estimate(names, tuple(range(len(names))), params, noise, len(x), float(max(len(x) - size, 1)))
        figures = {name: float(value) for name, value in statistics.items()}
        estimates.append(replace(estimate, nuisance=nuisance, statistics=figures))
    return estimates * (fitter.imputed.m // len(estimates))


_NO_INTERVALS = "It is for prediction, and has no intervals."
LASSO = Fit(f"The lasso shrinks every slope, and sets the weak ones to zero. {_NO_INTERVALS}", _learn, LassoOptions)
RIDGE = Fit(f"Ridge regression shrinks every slope toward zero. {_NO_INTERVALS}", _learn, RidgeOptions)
ELASTIC_NET = Fit(
    f"The elastic net sets weak slopes to zero, and keeps correlated ones together. {_NO_INTERVALS}",
    _learn,
    PenaltyOptions,
)
