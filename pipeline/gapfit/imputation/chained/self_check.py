"""The self-check: would this imputer have got the model right on the cells that were observed?

Under MAR a column has the same distribution, given all else, where it is observed as where it is a hole. So it is drawn
anew at its observed rows, and the analysis model's score s there is compared with the score at the true values. With
H the information, and each row weighted by its odds of being a hole,

    bias = H⁻¹ Σ odds × (mean s(drawn) − s(true)),

which is the correction term of augmented inverse probability weighting (Robins, Rotnitzky and Zhao, 1994).

A cluster's random effects, as drawn, are among the "all else", and its rows are summed before their errors are taken.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from gapfit.errors import FitError
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.enrichment import Enricher
from gapfit.imputation.chained.features import holds
from gapfit.imputation.chained.finishing import round_fills
from gapfit.imputation.chained.modelling import Modeller
from gapfit.imputation.chained.planning import Plan
from gapfit.imputation.chained.sampler import Sampler
from gapfit.imputation.predictors import has_outcome_model
from gapfit.models import Response

COLUMNS = ["term", "bias", "std_error", "column", "complete_std_error", "unseen_share", "unseen_rows", "unseen_column"]
_DRAWS = 2
_STEPS = 3  # of the slice sampler, which starts from the true value


@np.errstate(over="ignore", invalid="ignore")  # a term that overflows is not judged
def self_check(sampler: Sampler, keeps_outcomes: bool) -> pd.DataFrame | None:
    """The columns `COLUMNS`, with a row for each term; None if the completed table cannot be fitted.

    `column` is the one whose fills add most to the bias. `complete_std_error` is the term's error if nothing were
    missing. `unseen_share` of its information comes from the `unseen_rows`, whose holes, mostly in `unseen_column`, are
    like no observed row: the check can say nothing about those. With clusters, they lie in `unseen_clusters`.
    With no model of an outcome, the terms are the means.
    """
    problem = sampler.problem
    round_fills(sampler)  # or the odds of a hole could be read off the other columns' decimals
    try:
        model = _Analysis(sampler, keeps_outcomes) if has_outcome_model(problem) else _Means(sampler)
    except FitError:
        return None
    targets = [target for target in sampler.plan.whole_targets.values() if model.reads(target.name)]
    if not targets:
        return pd.DataFrame(columns=COLUMNS)
    enricher, influence = Enricher(sampler), model.influence
    summands, unseen = np.zeros(influence.shape), np.zeros(len(influence), bool)
    biases, unseen_by_column, clusters = [], [], sampler.plan.clusters or problem.clusters

    def error(parts: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(clusters.sums(parts.T) if clusters else parts).sum(axis=0))

    for target in targets:
        if problem.table.columns[target.name].applies_when:  # a fill counts only where its column applies
            target = replace(
                target, holes=target.holes[holds(problem.table, target.name, sampler.values)[target.holes]]
            )
        odds, rows = _odds(sampler, enricher, target), np.flatnonzero(target.observed & model.rows)
        drawn = sum(model.influence_with(target.name, _redrawn(sampler, target, rows), rows) for _ in range(_DRAWS))
        own = np.nan_to_num(drawn / _DRAWS - influence[rows]) * odds[rows, None]
        summands[rows] += own
        biases.append(own.sum(axis=0))
        beyond = target.holes[odds[target.holes] > odds[target.observed].max()]
        beyond = np.union1d(beyond, _blind(sampler.plan, target))
        unseen[beyond] = True
        unseen_by_column.append(np.square(influence[beyond]).sum(axis=0))
    names, bias, variance = np.array([t.name for t in targets], object), sum(biases), np.square(influence).sum(axis=0)
    table = {
        "term": model.terms,
        "bias": bias,
        "std_error": error(summands),
        "column": names[np.argmax(np.sign(bias) * biases, axis=0)],
        "complete_std_error": np.maximum(error(influence), model.rounding),
        "unseen_share": np.square(influence[unseen]).sum(axis=0) / np.maximum(variance, 1e-300),
        "unseen_rows": int(unseen.sum()),
        "unseen_column": names[np.argmax(unseen_by_column, axis=0)],
    }
    if clusters:
        table["unseen_clusters"] = len(np.unique(clusters.codes[unseen]))
    return pd.DataFrame(table).dropna(subset="term").reset_index(drop=True)


def _odds(sampler: Sampler, enricher: Enricher, target: Target) -> np.ndarray:
    """Each row's odds of having a hole in a column, by a logistic regression with the curves that it needs."""
    own = sampler.node_of(target.name)
    effects = own.model.equations[0].effects if own else None
    node = Modeller(sampler.problem, sampler.plan, sampler.dictionary).chance_of_hole(target, effects)
    node = enricher.proposals(node, node.target.values).applied()
    given = sampler.predictors(node.features)
    node.model.fit(given, node.target.values, node.weights)
    return np.exp(np.minimum(node.model.index(given)[0], 30))


def _blind(plan: Plan, target: Target) -> np.ndarray:
    """Holes whose fills rest on a line through skewed parts of a total, of which the row lacks another too.

    The check cannot see how good that line is, since where one part is observed the others give it exactly.
    """
    others = [plan.whole_targets[name].holes for name in plan.in_identities - {target.name}]
    if target.name not in plan.in_identities or target.recipe == "regression" or not others:
        return target.holes[:0]
    return np.intersect1d(target.holes, np.concatenate(others))


def _redrawn(sampler: Sampler, target: Target, rows: np.ndarray) -> np.ndarray:
    if not sampler.plan.clusters:  # new effects would not be those that the other fills were drawn with
        sampler.refit(sampler.outcome)
        sampler.refit(sampler.nodes.get(target.name))
    return target.finished(sampler.draw(replace(target, holes=rows), sampler.chain.matrix.take(rows), _STEPS))


class _Means:
    """The mean of each incomplete number, and the share of a level of each other incomplete column."""

    rounding = 0.0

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

    def _value(self, name: str, values: np.ndarray) -> np.ndarray:
        return 1.0 * (values == self._levels[name]) if name in self._levels else values

    def reads(self, name: str) -> bool:
        return True

    def influence_with(self, name: str, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        influence, k = self.influence[rows], self._names.index(name)
        influence[:, k] = (self._value(name, values) - self._centres[k]) / len(self.rows)
        return influence


class _Analysis:
    """The analysis model, fitted to the completed table. `influence` is H⁻¹ s for every row, shape (n, terms).

    Any family will do, since the scores are differences of its rows' log-likelihoods along each linear predictor. The
    step is wide enough to smooth the kink of a quantile's loss.
    """

    def __init__(self, sampler: Sampler, keeps_outcomes: bool) -> None:
        problem, dictionary = sampler.problem, sampler.dictionary
        self._sampler, self._family, outcome = sampler, problem.family, str(problem.outcome)
        self._x = dictionary.design(sampler.values)
        self._outcome = outcome if keeps_outcomes else None
        self.rows = ~np.isnan(sampler.values(outcome) if keeps_outcomes else problem.table[outcome])
        self.rows &= ~np.isnan(self._x.sum(axis=1))
        response = replace(problem.response(), y=sampler.values(outcome), cluster=None)
        if response.weights is not None:
            response = replace(response, weights=response.weights / response.mean_weight)
        self._response, x, response = response, self._x[self.rows], response.take(self.rows)
        self._estimate = estimate = self._family.fit(x, dictionary.coding.names, response)
        owners = np.array(estimate.design_column)
        slopes = estimate.params[owners >= 0].reshape(-1, x.shape[1])
        names = np.array([None if t in estimate.undetermined else t for t in estimate.terms], object)[owners >= 0]
        # A constant stands in for the thresholds or the baseline of a family that has no intercept.
        self._constant = not self._family.has_intercept
        self.terms = np.hstack([names.reshape(slopes.shape), np.full((len(slopes), int(self._constant)), None)]).ravel()
        spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
        self._directions = (np.linalg.pinv(slopes * spread) * spread[:, None]).T
        self._step = np.sqrt(np.square(x @ slopes.T).mean()) or 1.0
        for _ in range(5):
            bend = self._bend(x, response, self._directions[0]) * self._step**2
            self._step *= np.clip(np.sqrt(0.1 * bend.sum() / max(np.dot(bend, bend), 1e-300)), 1e-2, 1e2)
        self._inverse = self._inverse_information(x, response)
        self.influence = np.zeros((len(self.rows), len(self.terms)))
        self.influence[self.rows] = self._influence(x, response)
        self.rounding = (
            1e-9 * np.pad((np.abs(slopes) @ spread)[:, None] / spread, ((0, 0), (0, int(self._constant)))).ravel()
        )

    def reads(self, name: str) -> bool:
        return name == self._outcome or any(name in sources for sources in self._sampler.dictionary.term_sources)

    def influence_with(self, name: str, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sampler, x, response = self._sampler, self._x[rows], self._response.take(rows)
        if name == self._outcome:
            return self._influence(x, replace(response, y=values))
        own = [k for k, sources in enumerate(sampler.dictionary.term_sources) if name in sources]
        x[:, own] = sampler.dictionary.terms(own, lambda n: values if n == name else sampler.values(n)[rows], rows).T
        return self._influence(x, response)

    def _loglik(self, x: np.ndarray, response: Response, direction: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._family.row_loglik(x + self._step * direction, response, self._estimate)

    def _bend(self, x: np.ndarray, response: Response, direction: np.ndarray) -> np.ndarray:
        here, ahead, behind = (self._loglik(x, response, sign * direction) for sign in (0, 1, -1))
        return np.nan_to_num(2 * here - ahead - behind, posinf=0, neginf=0) / self._step**2

    def _widened(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([x, np.ones(len(x))]) if self._constant else x

    def _inverse_information(self, x: np.ndarray, response: Response) -> np.ndarray:
        wide, directions = self._widened(x), self._directions
        bends = {(a, a): self._bend(x, response, direction) for a, direction in enumerate(directions)}
        for a, b in combinations(range(len(directions)), 2):
            both = self._bend(x, response, directions[a] + directions[b])
            bends[a, b] = bends[b, a] = (both - bends[a, a] - bends[b, b]) / 2
        each = range(len(directions))
        information = np.block([[np.dot(wide.T * bends[a, b], wide) for b in each] for a in each])
        unit = 1 / np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-300))
        return np.linalg.pinv(information * np.outer(unit, unit), 1e-11, hermitian=True) * np.outer(unit, unit)

    def _influence(self, x: np.ndarray, response: Response) -> np.ndarray:
        wide = self._widened(x)
        slopes = (self._loglik(x, response, each) - self._loglik(x, response, -each) for each in self._directions)
        return np.hstack([wide * (slope / (2 * self._step))[:, None] for slope in slopes]) @ self._inverse
