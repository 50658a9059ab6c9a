"""How far each row pulls an analysis's estimates, and how far it would with other values in its cells."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from gapfit.imputation.chained.sampler import Sampler
from gapfit.models import Response


class Means:
    """The mean of each incomplete number, and the share of a level of each other incomplete column."""

    rounding = std_errors = 0.0

    def __init__(self, sampler: Sampler) -> None:
        table, self.rows = sampler.problem.table, np.ones(sampler.problem.table.n_rows, bool)
        self._names, self._levels, self.terms, columns = list(sampler.plan.whole_targets), {}, [], []
        for name in self._names:
            if not table.columns[name].is_numeric:
                self._levels[name] = np.bincount(sampler.plan.whole_targets[name].sample.astype(np.intp)).argmax()
            level = self._levels.get(name)
            self.terms.append(
                f"mean of {name}" if level is None else f"share of {name}[{table.columns[name].levels[level]}]"
            )
            columns.append(self._value(name, sampler.values(name)))
        self._centres = np.nanmean(columns, axis=1)
        self.influence = np.nan_to_num(np.transpose(columns) - self._centres) / len(self.rows)
        self.changes = np.zeros(self.influence.shape)

    def _value(self, name: str, values: np.ndarray) -> np.ndarray:
        return 1.0 * (values == self._levels[name]) if name in self._levels else values

    def reads(self, name: str) -> bool:
        """See `Analysis.reads`."""
        return True

    def add_change(self, name: str, draws: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
        """See `Analysis.add_change`."""
        k, total = self._names.index(name), np.zeros(len(self._names))
        drawn = (np.mean([self._value(name, values) for values in draws], axis=0) - self._centres[k]) / len(self.rows)
        self.changes[:, k] = np.nan_to_num(drawn - self.influence[:, k]) * weights
        total[k] = self.changes[:, k].sum()
        return total


class Analysis:
    """The analysis model, fitted to the completed table. `influence` is H⁻¹ s for every row, shape (n, terms).

    Any family will do, since the scores are differences of its rows' log-likelihoods along each linear predictor. The
    step is wide enough to smooth the kink of a quantile's loss. `rows` is a mask of those in the fit, and `std_errors`
    are the fit's own.
    """

    def __init__(self, sampler: Sampler, keeps_outcomes: bool) -> None:
        problem, dictionary = sampler.problem, sampler.dictionary
        self._sampler, self._family, outcome = sampler, problem.family, str(problem.outcome)
        x, self._outcome = dictionary.design(sampler.values), outcome if keeps_outcomes else None
        self.rows = ~np.isnan(sampler.values(outcome) if keeps_outcomes else problem.table[outcome])
        self.rows &= ~np.isnan(x.sum(axis=1))
        response = replace(problem.response(), y=sampler.values(outcome), cluster=None)
        if response.weights is not None:
            response = replace(response, weights=response.weights / response.mean_weight)
        self._fitted = fitted = np.flatnonzero(self.rows)
        if self._family.support.censored:  # a baseline hazard is looked up far faster for times that are in order
            fitted[:] = fitted[response.y[fitted].argsort(kind="stable")]
        self._x, self._response = x, response = x.T.take(fitted, axis=1).T, response.take(fitted)
        self._estimate = estimate = self._family.fit(x, dictionary.coding.names, response)
        owners = np.array(estimate.design_column)
        slopes = estimate.params[owners >= 0].reshape(-1, x.shape[1])
        names = np.array([None if t in estimate.undetermined else t for t in estimate.terms], object)[owners >= 0]
        # A constant stands in for the thresholds or the baseline of a family that has no intercept.
        constant = int(not self._family.has_intercept)
        self.terms = np.hstack([names.reshape(slopes.shape), np.full((len(slopes), constant), None)]).ravel()
        errors = np.sqrt(estimate.covariance.diagonal()[owners >= 0]).reshape(slopes.shape)
        self.std_errors = np.pad(errors, ((0, 0), (0, constant))).ravel()
        self._wide = np.vstack([x.T, np.ones((constant, len(x)))])
        spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
        # To move r linear predictors it is enough to move r of the design's columns.
        self._levers = levers = qr(slopes * spread, mode="r", pivoting=True, check_finite=False)[1][: len(slopes)]
        self._directions = (np.linalg.pinv((slopes * spread)[:, levers]) * spread[levers, None]).T
        self._step, level = np.sqrt(np.square(x @ slopes.T).mean()) or 1.0, self._loglik(response, 0.0)
        for _ in range(5):
            bend = self._bend(level, self._directions[0]) * self._step**2
            self._step *= (factor := np.clip(np.sqrt(0.1 * bend.sum() / max(np.dot(bend, bend), 1e-300)), 1e-2, 1e2))
            if abs(factor - 1) < 0.02:
                break
        self._inverse, self._slopes = self._inverse_information(level), self._scores(response)
        self.influence = self._by_row(self._slopes[:, None] * self._wide)
        self.rounding = 1e-9 * np.pad((np.abs(slopes) @ spread)[:, None] / spread, ((0, 0), (0, constant))).ravel()
        # A changed score is the design's row times a change in `_slopes`, and more in the columns that changed too.
        self._moved, self._own = np.zeros(self._slopes.shape), np.zeros((len(slopes), *self._wide.shape))

    def reads(self, name: str) -> bool:
        """Whether a column's fills enter the fit."""
        return name == self._outcome or any(name in sources for sources in self._sampler.dictionary.term_sources)

    def add_change(self, name: str, draws: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
        """Add to `changes` how the rows' influence moves, on average over some draws of a whole column.

        Each row's change is multiplied by its entry in `weights`. Returns their sum, shape (terms,).
        """
        sampler, x, fitted, dictionary = self._sampler, self._x.T, self._fitted, self._sampler.dictionary
        own = [k for k, sources in enumerate(dictionary.term_sources) if name in sources and name != self._outcome]
        before, moved = self._wide[own], -len(draws) * self._slopes
        more = np.zeros((len(moved), *before.shape))
        for values in draws:
            read = lambda other, new=values: (new if other == name else sampler.values(other))[fitted]  # noqa: E731
            if own:
                x[own] = after = dictionary.terms(own, read, fitted)
                slopes = self._scores(self._response)
                more += slopes[:, None] * (after - before)
            else:
                slopes = self._scores(replace(self._response, y=read(name)))
            moved += slopes
        x[own], weights = before, weights[fitted] / len(draws)
        if len(undefined := np.flatnonzero(np.isnan(moved.sum(axis=0) + more.sum(axis=(0, 1))))):
            moved[:, undefined], more[:, :, undefined] = 0.0, 0.0
        moved *= weights
        more *= weights
        self._moved += moved
        self._own[:, own] += more
        total = moved @ self._wide.T
        total[:, own] += more.sum(axis=2)
        return total.ravel() @ self._inverse

    @property
    def changes(self) -> np.ndarray:
        """Each row's part of all that `add_change` has returned, shape (n, terms)."""
        return self._by_row(self._moved[:, None] * self._wide + self._own)

    def _by_row(self, scores: np.ndarray) -> np.ndarray:
        result = np.zeros((len(self.rows), len(self.terms)))
        result[self._fitted] = _thinned(scores.reshape(len(self.terms), -1)).T @ self._inverse
        return result

    def _loglik(self, response: Response, direction: np.ndarray | float) -> np.ndarray:
        x, before = self._x.T, self._x.T[self._levers]
        x[self._levers] = before + np.reshape(direction, (-1, 1))
        with np.errstate(all="ignore"):
            logliks = self._family.row_loglik(self._x, response, self._estimate)
        x[self._levers] = before
        return logliks

    def _either_side(self, response: Response, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._loglik(response, self._step * direction), self._loglik(response, -self._step * direction)

    def _bend(self, level: np.ndarray, direction: np.ndarray) -> np.ndarray:
        ahead, behind = self._either_side(self._response, direction)
        return np.nan_to_num(2 * level - ahead - behind, posinf=0, neginf=0) / self._step**2

    def _scores(self, response: Response) -> np.ndarray:
        """Each row's derivatives in the linear predictors, shape (r, rows)."""
        sides = (self._either_side(response, direction) for direction in self._directions)
        return np.array([ahead - behind for ahead, behind in sides]) / (2 * self._step)

    def _inverse_information(self, level: np.ndarray) -> np.ndarray:
        wide, directions = _thinned(self._wide), self._directions
        bends = {(a, a): self._bend(level, direction) for a, direction in enumerate(directions)}
        for a, b in combinations(range(len(directions)), 2):
            bends[a, b] = (self._bend(level, directions[a] + directions[b]) - bends[a, a] - bends[b, b]) / 2
        blocks = {pair: wide * bend @ wide.T for pair, bend in bends.items()}
        blocks = {pair: block.toarray() if sparse.issparse(block) else block for pair, block in blocks.items()}
        each = range(len(directions))
        information = np.block([[blocks[min(a, b), max(a, b)] for b in each] for a in each])
        unit = 1 / np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-300))
        return np.linalg.pinv(information * np.outer(unit, unit), 1e-11, hermitian=True) * np.outer(unit, unit)


def _thinned(matrix: np.ndarray) -> Any:
    """A matrix in sparse form, if it is nearly all zeros, as the dummies of many levels are."""
    sample = matrix[:, :: 1 + matrix.shape[1] // 100]
    return sparse.csr_array(matrix) if np.count_nonzero(sample) < sample.size / 25 else matrix
