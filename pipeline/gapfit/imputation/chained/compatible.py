"""Imputation that is compatible with the analysis model: SMC-FCS (Bartlett et al., 2015).

A predictor z is drawn from p(outcome | predictors) p(z | other predictors) p(auxiliary | both). Candidates come
from the second factor, and one of them or the current value is kept in proportion to the other two: a step
that leaves that distribution invariant however few the candidates are (Andrieu et al., 2010). Every factor is
fitted to the chain's bootstrap sample of the completed rows, which is the parameter draw.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from gapfit.design import learn_coding
from gapfit.errors import FitError
from gapfit.imputation.chained.categorical import classifier, discriminant, first_fit, pick
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.linear import ALIASED, regress
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.planning import Plan
from gapfit.linalg import ordered_cholesky
from gapfit.models.base import Estimate
from gapfit.problem import Problem
from gapfit.table import Table

_CANDIDATES = 24
_SMOOTHING = 0.3  # of the residuals' spread; it lets a fill go beyond the residuals that were seen
_CELLS = 1 << 20  # of a design matrix of candidates


def equations(problem: Problem) -> int:
    """How many linear predictors the analysis model has."""
    assert problem.outcome is not None
    return len(problem.table.columns[problem.outcome].levels) - 1 if problem.family.outcome == "nominal" else 1


class Compatible:
    """What the chains share: the analysis model's design, and each predictor's model without the outcome."""

    def __init__(self, problem: Problem, plan: Plan) -> None:
        self.problem, self.places = problem, plan.places
        self.has_outcome = problem.has_outcome
        self.coding = learn_coding(problem.formula, problem.table, intercept=problem.family.has_intercept)
        predictors = problem.formula.predictors
        auxiliary = [name for name in problem.modelled if name not in (*predictors, problem.outcome)]
        self.auxiliary = self._slots(auxiliary)
        self.fitted = [place for name, place in plan.places.items() if name.startswith("(fitted ")]
        about_outcome = [problem.outcome, "(event)", "(cumulative hazard)"]
        barred = np.r_[self.auxiliary, self._slots(about_outcome)]
        self.explaining = np.r_[0, np.setdiff1d(self._slots(list(plan.places)), self.auxiliary)]
        self.targets = []
        for target in plan.targets:
            if target.name in predictors:
                # Fitted to all rows, so the columns that are blank together are needed again.
                own = [name for name in predictors if name != target.name and self._blank_with(name, target)]
                slots = np.setdiff1d(np.r_[target.predictors, self._slots(own)], barred)
                target = replace(target, predictors=slots)
            elif target.name == problem.outcome:
                target = replace(target, predictors=np.r_[target.predictors, [place.index for place in self.fitted]])
            self.targets.append(target)

    def _slots(self, names: list) -> np.ndarray:
        found = [self.places[name].predicting for name in names if name in self.places]
        return np.concatenate([np.empty(0, np.intp), *found])

    def _blank_with(self, name: str, target: Target) -> bool:
        return bool(np.isnan(self.problem.table[name][target.holes]).all())

    def draws(self, target: Target) -> bool:
        """Whether a column is drawn here, and not by its own recipe."""
        return target.name in self.problem.formula.predictors and target.recipe != "constant"

    def completed(self, chain: Chain) -> Table:
        """The table with the chain's current draws."""
        table, filled = self.problem.table, {}
        for target in self.targets:
            filled[target.name] = table[target.name].copy()
            filled[target.name][target.holes] = chain.fills[target.name]
        return table.updated(filled)

    def fit(self, chain: Chain, last: Estimate | None) -> Estimate:
        """Fit the analysis model, and give an incomplete outcome its linear predictors to be imputed from."""
        table = self.completed(chain)
        x, response = self.coding.matrix(table, strict=False), self.problem.response(table)
        usable = self.has_outcome & np.isfinite(x).all(axis=1)
        rows = chain.resample[usable[chain.resample]]
        try:
            estimate = self.problem.family.fit(x[rows], self.coding.names, response.take(rows), last)
        except FitError:  # a small bootstrap sample can be separated when the table is not
            estimate = self.problem.family.fit(x[usable], self.coding.names, response.take(usable), last)
        if self.fitted:
            slopes = estimate.params[np.array(estimate.design_column) >= 0].reshape(-1, x.shape[1])
            for place, index in zip(self.fitted, slopes @ np.nan_to_num(x).T, strict=False):
                standard = (index - index.mean()) / (index.std() or 1.0)
                chain.write(place, np.arange(len(x)), chain.matrix, standard)
            if last is None and self.problem.outcome in chain.memory:  # its classifier has new predictors
                outcome = next(target for target in self.targets if target.name == self.problem.outcome)
                chain.memory[outcome.name] = first_fit(chain, outcome)
        return estimate

    def draw(self, chain: Chain, target: Target, block: Matrix, estimate: Estimate) -> np.ndarray:
        """New fills for one predictor."""
        table = self.completed(chain)
        if target.recipe in ("logistic", "multinomial", "ordinal", "discriminant") or target.place.is_dummies:
            prior = _class_probabilities(chain, target, block, table[target.name])
            candidates = np.broadcast_to(target.classes[:, None], prior.shape)
            log_weights = np.log(np.maximum(prior, 1e-300))
        else:
            candidates = np.vstack([chain.fills[target.name], _proposals(chain, target, table[target.name])])
            log_weights = np.where((candidates < target.low) | (candidates > target.high), -np.inf, 0.0)
        log_weights += self._outcome_loglik(table, target, candidates, estimate)
        if len(self.auxiliary):
            log_weights += self._auxiliary_loglik(chain, target, block, candidates)
        log_weights = np.nan_to_num(log_weights, nan=-1e300, neginf=-1e300)
        weights = np.exp(log_weights - log_weights.max(axis=0))
        if len(target.classes) == len(candidates):
            return pick(chain, target, weights)
        positions = replace(target, classes=np.arange(len(candidates)))
        return np.take_along_axis(candidates, pick(chain, positions, weights)[None], axis=0)[0]

    def _outcome_loglik(self, table: Table, target: Target, candidates: np.ndarray, estimate: Estimate) -> np.ndarray:
        """Shape (candidates, holes); NaN for a value at which the formula is undefined."""
        result = np.empty(candidates.shape)
        step = max(_CELLS // (len(candidates) * len(self.coding.terms)), 1)
        for start in range(0, len(target.holes), step):
            span = slice(start, start + step)
            rows = target.holes[span]
            trial = table.take(np.tile(rows, len(candidates))).updated({target.name: candidates[:, span].ravel()})
            x = self.coding.matrix(trial, strict=False)
            undefined = np.isnan(x).any(axis=1)
            x[undefined] = 0.0
            with np.errstate(all="ignore"):
                loglik = self.problem.family.row_loglik(x, self.problem.response(trial), estimate)
            result[:, span] = np.where(undefined, np.nan, loglik).reshape(-1, len(rows))
        if not len(self.auxiliary):  # an imputed outcome then says nothing, and would only slow the chain
            result[:, ~self.has_outcome[target.holes]] *= 0.0
        return result

    def _auxiliary_loglik(self, chain: Chain, target: Target, block: Matrix, candidates: np.ndarray) -> np.ndarray:
        """The auxiliary columns as normal regressions on everything else, which may include the outcome."""
        gram, order = chain.gram(bootstrap=True), np.r_[self.explaining, self.auxiliary]
        factor, kept = ordered_cholesky(gram[np.ix_(order, order)], ALIASED)
        inverse = solve_triangular(factor, np.eye(len(kept)), lower=True)[kept >= len(self.explaining)]
        residual_maker = np.zeros((len(inverse), block.size))
        residual_maker[:, order[kept]] = inverse * np.sqrt(gram[0, 0])
        place, total = target.place, np.zeros(candidates.shape)
        for weights, residuals in zip(residual_maker, block.dot(residual_maker), strict=True):
            if place.is_dummies:
                change = weights[place.stored(candidates)] - weights[place.view(block)]
            else:
                change = weights[place.index] * (place.stored(candidates) - place.view(block))
            total -= np.square(residuals + change) / 2
        return total


def _class_probabilities(chain: Chain, target: Target, block: Matrix, values: np.ndarray) -> np.ndarray:
    if target.recipe == "discriminant":
        return np.hstack(list(discriminant(chain.gram(), target, block, chain.rng)))
    model, key = classifier(target, values), f"({target.name} without the outcome)"
    chain.memory[key] = model.mode(chain.matrix, chain.memory.get(key))
    return model.draw(chain.matrix, chain.memory[key], block, chain.rng)


def _proposals(chain: Chain, target: Target, values: np.ndarray) -> np.ndarray:
    """Draws of a numeric column given the other predictors, shape (candidates, holes).

    A continuous column adds smoothed residuals to its prediction. Any other takes the values of rows whose
    predictions are near in rank, so that it keeps its shape.
    """
    rng, place, shape = chain.rng, target.place, (_CANDIDATES, len(target.holes))
    scores = chain.matrix.dot(regress(chain.gram(bootstrap=True), target, rng).beta).round(9)
    pool = chain.resample[~np.isnan(values[chain.resample])]
    if target.recipe == "regression" or target.is_continuous:
        residuals = place.view(chain.matrix)[pool] - scores[pool]
        blur = 1.0 if target.recipe == "regression" else _SMOOTHING
        drawn = np.sqrt(1 - blur**2) * residuals[rng.integers(len(pool), size=shape)]
        drawn += blur * residuals.std() * rng.standard_normal(shape)
        return place.centre + place.scale * (scores[target.holes] + drawn)
    pool = rng.permutation(pool)
    pool = pool[scores[pool].argsort(kind="stable")]
    first, last = (np.searchsorted(scores[pool], scores[target.holes], side) for side in ("left", "right"))
    reach = np.maximum(int(np.sqrt(len(pool))) + 5 - (last - first) // 2, 0)
    first, last = np.maximum(first - reach, 0), np.minimum(last + reach, len(pool))
    return values[pool[first + (rng.random(shape) * (last - first)).astype(np.intp)]]
