"""Imputation that is compatible with the analysis model: SMC-FCS (Bartlett et al., 2015).

A predictor z is drawn from p(outcome | predictors) p(z | other predictors) p(auxiliary | both). Candidates come
from the second factor, and one of them or the current value is kept in proportion to the other two: a step
that leaves that distribution invariant however few the candidates are (Andrieu et al., 2010). Every factor is
fitted to the chain's bootstrap sample of the completed rows, which is the parameter draw.
"""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from gapfit.core.linalg import ordered_cholesky
from gapfit.design import Coding, learn_coding
from gapfit.design.model_frame import Problem
from gapfit.errors import FitError
from gapfit.expressions import not_applicable, rule_inputs, unknown
from gapfit.imputation.chained import proposals
from gapfit.imputation.chained.categorical import first_fit, pick
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.congeniality import analysed
from gapfit.imputation.chained.linear import ALIASED
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.planning import Plan
from gapfit.imputation.chained.precision import log_variance, spread_features, widened
from gapfit.imputation.predictors import EVENT, HAZARD
from gapfit.models.base import Estimate, Family
from gapfit.table import Table

_CELLS = 1 << 17  # of a design matrix of candidates


def equations(problem: Problem) -> int:
    """How many linear predictors the analysis model has."""
    assert problem.outcome is not None
    return problem.family.equations(len(problem.table.columns[problem.outcome].levels))


class Fit(NamedTuple):
    """The analysis model in one sweep. Each row's `precision`, if it has one, stands for weight over dispersion."""

    family: Family
    estimate: Estimate
    precision: np.ndarray | None = None


class Compatible:
    """What the chains share: the analysis model's design, and the models of `names` without the outcome."""

    def __init__(self, problem: Problem, plan: Plan, names: set[str]) -> None:
        self.problem, self.places, self.names = problem, plan.places, names
        study, self.family = problem.study, problem.family.for_imputing()
        suspect = study.errors == "robust" or bool(study.cluster) or self.family is not problem.family
        self.spread = spread_features(problem, suspect=suspect)
        self.coding = learn_coding(problem.formula, problem.table, intercept=problem.family.has_intercept)
        self.ruled = [name for name in problem.incomplete if rule_inputs(problem.table, name)]
        self.sources = [
            {*own, *(other for name in own for other in rule_inputs(problem.table, name))}
            for own in map(self.coding.variables, self.coding.terms)
        ]
        self.reads = {name: np.array([name in source for source in self.sources]) for name in names}
        self.has_transforms = any(factor.expression.column is None for factor in problem.formula.factors)
        predictors = analysed(problem)
        auxiliary = [name for name in problem.modelled if name not in (*predictors, problem.outcome)]
        self.auxiliary = self._slots(auxiliary)
        # An imputed outcome says nothing about the predictors, unless auxiliary columns went into it.
        self.informs = problem.has_outcome | (
            unknown(problem.table, str(problem.outcome)) & bool(auxiliary and not study.event)
        )
        self.fitted = plan.spare
        about_outcome = [problem.outcome, EVENT, HAZARD]
        barred = np.r_[self.auxiliary, self._slots(about_outcome)]
        self.explaining = np.r_[0, np.setdiff1d(self._slots(list(plan.places)), self.auxiliary)]
        self.targets = []
        for target in plan.targets:
            if target.name in names:
                # Fitted to all rows, so the columns that are blank together are needed again.
                own = [
                    name
                    for name in predictors
                    if name not in (target.name, *self.ruled) and self._blank_with(name, target)
                ]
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

    def completed(self, chain: Chain) -> Table:
        """The table with the chain's current draws."""
        table, filled = self.problem.table, {}
        for target in self.targets:
            filled[target.name] = table[target.name].copy()
            filled[target.name][target.holes] = chain.fills[target.name]
        return table.updated(filled | {_as_given(name): table[name] for name in self.ruled})

    def _design(self, coding: Coding, table: Table) -> np.ndarray:
        """A completed table's design, in which a fill counts only where its column applies."""
        for name in self.ruled:
            blank = not_applicable(table.updated({name: table[_as_given(name)]}), name)
            table = table.updated({name: np.where(blank, np.nan, table[name])})
        return coding.matrix(table, strict=False)

    def fit(self, chain: Chain, last: Fit | None) -> Fit:
        """Fit the analysis model, and give an incomplete outcome its fitted values to be imputed from."""
        table, start = self.completed(chain), last and last.estimate
        try:
            fit = self._fit(table, chain.resample[self.informs[chain.resample]].astype(np.intp), start)
        except FitError:  # a small bootstrap sample can be separated when the table is not
            fit = self._fit(table, np.flatnonzero(self.informs), start)
        if self.fitted:
            x = np.nan_to_num(self._design(self.coding, table))
            fitted = _split(fit.estimate, x.shape[1])[0] @ x.T
            if not (self.family.support.classes or self.family.support.censored):
                fitted = self.family.predict(x, fit.estimate, self.problem.response(table).offset)[None]
            for place, values in zip(self.fitted, fitted, strict=False):
                standard = (values - values.mean()) / (values.std() or 1.0)
                chain.write(place, np.arange(table.n_rows), chain.matrix, standard)
            if last is None and self.problem.outcome in chain.memory:  # its classifier has new predictors
                outcome = next(target for target in self.targets if target.name == self.problem.outcome)
                chain.memory[outcome.name] = first_fit(chain, outcome)
        return fit

    def _fit(self, table: Table, rows: np.ndarray, start: Estimate | None) -> Fit:
        sample = table.take(rows)
        x, response = self._design(self.coding, sample), self.problem.response(sample)
        if self.has_transforms and not (defined := ~np.isnan(x.sum(axis=1))).all():  # a plain sweep's fill can do that
            x, response, rows = x[defined], response.take(defined), rows[defined]
        estimate = self.family.fit(x, self.coding.names, replace(response, cluster=None), start)
        if self.spread.shape[1] == 1 and "dispersion" in estimate.nuisance and response.weights is None:
            return Fit(self.family, estimate)
        predictions = self.family.predict(x, estimate, response.offset)
        family, estimate = widened(self.family, estimate, response.y, predictions)
        if (residuals := family.squared_residuals(response.y, predictions, estimate)) is None:
            return Fit(self.family, estimate)
        precision = np.exp(-self.spread @ log_variance(self.spread[rows], *residuals))
        return Fit(family, replace(estimate, nuisance={**estimate.nuisance, "dispersion": np.array(1.0)}), precision)

    def draw(self, chain: Chain, target: Target, block: Matrix, fit: Fit) -> np.ndarray:
        """New fills for one predictor."""
        table = self.completed(chain)
        if len(target.classes):
            prior = proposals.class_probabilities(chain, target, block, table[target.name])
            candidates = np.broadcast_to(target.classes[:, None], prior.shape)
            log_weights = np.log(np.maximum(prior, 1e-300))
        else:
            candidates, log_weights = proposals.numbers(chain, target, table[target.name])
            log_weights[(candidates < target.low) | (candidates > target.high)] = -np.inf
        log_weights += self._outcome_loglik(table, target, candidates, fit)
        if len(self.auxiliary):
            log_weights += self._auxiliary_loglik(chain, target, block, candidates)
        log_weights = np.nan_to_num(log_weights, nan=-1e300, neginf=-1e300)
        weights = np.exp(log_weights - log_weights.max(axis=0))
        if len(target.classes):
            return pick(chain, target, weights)
        positions = replace(target, classes=np.arange(len(candidates)))
        return np.take_along_axis(candidates, pick(chain, positions, weights)[None], axis=0)[0]

    def _outcome_loglik(self, table: Table, target: Target, candidates: np.ndarray, fit: Fit) -> np.ndarray:
        """Shape (candidates, holes); NaN for a value at which the formula is undefined.

        Only the terms that read the column are worked out for each candidate, and the family is then asked
        about the linear predictors alone, so the cost does not grow with the rest of the model.
        """
        coding, name, count = self.coding, target.name, len(candidates)
        own = self.reads[name]
        terms, others = (replace(coding, terms=tuple(compress(coding.terms, mask))) for mask in (own, ~own))
        slopes, reduced = _split(fit.estimate, len(own))
        by_level = None
        if len(target.classes) and not self.ruled and all(len(source) == 1 for source in compress(self.sources, own)):
            levels = table.take(target.holes[:1].repeat(count)).updated({name: target.classes})
            by_level = slopes[:, own] @ self._design(terms, levels).T
        result = np.empty(candidates.shape)
        step = max(_CELLS // (count * (1 if by_level is not None else len(terms.terms) or 1)), 64)
        for start in range(0, len(target.holes), step):
            span = slice(start, start + step)
            here = table.take(target.holes[span])
            rest = np.nan_to_num(slopes[:, ~own] @ self._design(others, here).T)
            repeated = np.tile(np.arange(here.n_rows), count)
            if by_level is None:
                trial = here.take(repeated).updated({name: candidates[:, span].ravel()})
                part = (slopes[:, own] @ self._design(terms, trial).T).reshape(len(slopes), count, -1)
            else:
                part = by_level[:, :, None]
            index = (part + rest[:, None]).reshape(len(slopes), -1).T
            undefined = np.isnan(index[:, 0])
            index[undefined] = 0.0
            weights = None if fit.precision is None else fit.precision[target.holes[span]]
            with np.errstate(all="ignore"):
                response = replace(self.problem.response(here), weights=weights).take(repeated)
                loglik = fit.family.row_loglik(index, response, reduced)
            loglik = np.where(self.informs[target.holes[span]], loglik.reshape(count, -1), 0.0)
            result[:, span] = np.where(undefined.reshape(count, -1), np.nan, loglik)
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


def _as_given(name: str) -> str:
    """The key under which a completed table carries a column as it was."""
    return f"({name} as given)"


def _split(estimate: Estimate, columns: int) -> tuple[np.ndarray, Estimate]:
    """The slopes, shape (equations, columns), and the same model with its linear predictors as its design."""
    owner = np.array(estimate.design_column)
    first, slopes = np.argmax(owner >= 0), estimate.params[owner >= 0].reshape(-1, columns)
    params = np.insert(estimate.params[owner < 0], first, np.eye(len(slopes)).ravel())
    owner = np.insert(owner[owner < 0], first, np.tile(np.arange(len(slopes)), len(slopes)))
    return slopes, replace(estimate, params=params, design_column=tuple(owner))
