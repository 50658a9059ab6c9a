"""The self-check: would this imputer have got the model right on the cells that were observed?

Under MAR a column has the same distribution, given all else, where it is observed as where it is a hole. So it is drawn
anew at its observed rows, and the analysis model's score s there is compared with the score at the true values. With
H the information, and each row weighted by its odds of being a hole,

    bias = H⁻¹ Σ odds × (mean s(drawn) − s(true)),

which is the correction term of augmented inverse probability weighting (Robins, Rotnitzky and Zhao, 1994).

A cluster's random effects, as drawn, are among the "all else", and its rows are summed before their errors are taken.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from gapfit.errors import FitError
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.enrichment import Enricher
from gapfit.imputation.chained.features import holds
from gapfit.imputation.chained.finishing import round_fills
from gapfit.imputation.chained.influence import Analysis, Means
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.modelling import Modeller, Node
from gapfit.imputation.chained.planning import Plan
from gapfit.imputation.chained.sampler import Sampler
from gapfit.imputation.diagnostics import MOST_UNSEEN
from gapfit.imputation.predictors import has_outcome_model

COLUMNS = ["term", "bias", "std_error", "column", "complete_std_error"]
COLUMNS += ["unseen_share", "unseen_shift", "unseen_rows", "unseen_column"]
_ENDS = (0.05, 0.95)  # quantiles of a column's distinct observed values
_DRAWS = 2
_FEWEST_CASES, _CASES_PER_SLOPE = 6_000, 200
_UNPINNED = 16  # rows of each cluster, every one of which costs a pass over the table
_STEPS = 3  # of the slice sampler, which starts from the true value


@np.errstate(over="ignore", invalid="ignore")  # a term that overflows is not judged
def self_check(sampler: Sampler, keeps_outcomes: bool) -> pd.DataFrame | None:
    """The columns `COLUMNS`, with a row for each term; None if the completed table cannot be fitted.

    `column` is the one whose fills add most to the bias. `complete_std_error` is the term's error if nothing were
    missing. `unseen_share` of its information comes from the `unseen_rows`, whose holes, mostly in `unseen_column`, are
    like no observed row: the check can say nothing about those. With clusters, they lie in `unseen_clusters`.
    `unseen_shift` is by how many errors those fills could move the term, if some share is over `MOST_UNSEEN`.
    With no model of an outcome, the terms are the means.
    """
    problem = sampler.problem
    round_fills(sampler)  # or the odds of a hole could be read off the other columns' decimals
    try:
        model = Analysis(sampler, keeps_outcomes) if has_outcome_model(problem) else Means(sampler)
    except FitError:
        return None
    targets = [target for target in sampler.plan.whole_targets.values() if model.reads(target.name)]
    if not targets:
        return pd.DataFrame(columns=COLUMNS)
    enricher, influence = Enricher(sampler), model.influence
    unseen = np.zeros(len(influence), bool)
    biases, unseen_holes, clusters = [], [], sampler.plan.clusters or problem.clusters

    def error(parts: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(clusters.sums(parts.T) if clusters else parts).sum(axis=0))

    for target in targets:
        if problem.table.columns[target.name].applies_when:  # a fill counts only where its column applies
            target = replace(
                target, holes=target.holes[holds(problem.table, target.name, sampler.values)[target.holes]]
            )
        odds, rows = _odds(sampler, enricher, target), np.flatnonzero(counted := target.observed & model.rows)
        block = sampler.chain.matrix.take(rows)
        draws = [_redrawn(sampler, target, rows, block) for _ in range(_DRAWS)]
        weights = odds * counted
        if sampler.plan.clusters:  # one row's huge odds would swamp the error, and pass any bias (Ionides, 2008)
            weights = np.minimum(weights, np.sqrt(len(rows)) * len(target.holes) / max(len(rows), 1))
        biases.append(model.add_change(target.name, draws, weights))
        beyond = target.holes[odds[target.holes] > (odds * target.observed).max()]
        beyond = np.union1d(beyond, _blind(sampler.plan, target))
        unseen[beyond] = True
        unseen_holes.append(beyond)
    names, bias, variance = np.array([t.name for t in targets], object), sum(biases), np.square(influence).sum(axis=0)
    share = np.square(influence[unseen]).sum(axis=0) / np.maximum(variance, 1e-300)
    table = {
        "term": model.terms,
        "bias": bias,
        "std_error": error(model.changes),
        "column": names[np.argmax(np.sign(bias) * biases, axis=0)],
        "complete_std_error": np.maximum(error(influence), model.rounding),
        "unseen_share": share,
        "unseen_shift": np.nan,
        "unseen_rows": int(unseen.sum()),
        "unseen_column": names[np.argmax([np.square(influence[rows]).sum(axis=0) for rows in unseen_holes], axis=0)],
    }
    if (share > MOST_UNSEEN).any():  # last, since it adds to `model.changes`
        shift = sum(_shift(sampler, model, *pair) for pair in zip(targets, unseen_holes, strict=True))
        table["unseen_shift"] = shift / np.maximum(table["complete_std_error"], model.std_errors)
    if clusters:
        table["unseen_clusters"] = len(np.unique(clusters.codes[unseen]))
    return pd.DataFrame(table).dropna(subset="term").reset_index(drop=True)


def _shift(sampler: Sampler, model: Analysis | Means, target: Target, holes: np.ndarray) -> np.ndarray:
    """The most that each term would move if some holes held a low observed value, or a high one, and not their fills.

    Rows can carry most of a term's information while their fills hardly bear on it, as a rare level's few events do.
    """
    values, chosen = sampler.values(target.name), np.zeros(len(model.rows), bool)
    chosen[holes] = True
    ends = np.quantile(np.unique(values[target.observed]), _ENDS, method="nearest")
    moves = [model.add_change(target.name, [np.where(chosen, end, values)], 1.0 * chosen) for end in ends]
    return np.abs(moves).max(axis=0)


def _odds(sampler: Sampler, enricher: Enricher, target: Target) -> np.ndarray:
    """Each row's odds of having a hole in a column, by a logistic regression with the curves that it needs."""
    own = sampler.node_of(target.name)
    effects = own.model.equations[0].effects if own else None
    node = Modeller(sampler.problem, sampler.plan, sampler.dictionary).chance_of_hole(target, effects)
    node.model.equations[0].rough, offset = True, 0.0
    if not sampler.plan.clusters and (sample := _cases_and_controls(node, sampler.chain.rng)):
        enricher, node, offset = Enricher(sampler, sample[0]), node.take(sample[0]), sample[1]
    node = enricher.proposals(node, node.target.values).applied()
    if not node.model.equations[0].mode:
        node.model.fit(enricher.given(node.features), node.target.values, node.weights)
    odds = np.exp(np.minimum(node.model.index(sampler.predictors(node.features))[0] + offset, 30))
    if not sampler.plan.clusters:
        sampler.use(sampler.nodes, sampler.outcome)  # frees the features that only these odds read
    return odds


def _cases_and_controls(node: Node, rng: np.random.Generator) -> tuple[np.ndarray, float] | None:
    """Enough random holes and observed rows to learn the odds within a tenth, and the offset that they need.

    Sampling on the outcome changes nothing in a logistic regression but its intercept (Prentice and Pyke, 1979). None
    if most rows are needed.
    """
    most = max(_FEWEST_CASES, _CASES_PER_SLOPE * (len(node.model.equations[0].slots) + len(node.features)))
    groups = [np.flatnonzero((node.target.values == value) & (node.weights > 0)) for value in (0, 1)]
    if 2 * sum(min(len(group), most) for group in groups) > len(node.weights) or not all(map(len, groups)):
        return None
    controls, cases = (rng.choice(group, min(len(group), most), replace=False, shuffle=False) for group in groups)
    return np.sort(np.r_[controls, cases]), np.log(len(groups[1]) / len(cases) * len(controls) / len(groups[0]))


def _blind(plan: Plan, target: Target) -> np.ndarray:
    """Holes whose fills rest on a line through skewed parts of a total, of which the row lacks another too.

    The check cannot see how good that line is, since where one part is observed the others give it exactly.
    """
    others = [plan.whole_targets[name].holes for name in plan.in_identities - {target.name}]
    if target.name not in plan.in_identities or target.recipe == "regression" or not others:
        return target.holes[:0]
    return np.intersect1d(target.holes, np.concatenate(others))


def _redrawn(sampler: Sampler, target: Target, rows: np.ndarray, block: Matrix) -> np.ndarray:
    """The completed column, with new draws in some `rows`. `block` is the matrix's rows there."""
    if not sampler.plan.clusters:  # new effects would not be those that the other fills were drawn with
        sampler.refit(sampler.outcome)
        sampler.refit(sampler.nodes.get(target.name))
    values = sampler.values(target.name).copy()
    values[rows] = target.finished(sampler.draw(replace(target, holes=rows), block, _STEPS))
    if (clusters := sampler.plan.clusters) and sampler.is_pinned(target.name):  # such draws would hide any fault
        places = clusters.take(rows).positions
        for some in (rows[places == place] for place in range(min(places.max() + 1, _UNPINNED))):
            values[some] = target.finished(sampler.draw_unpinned(replace(target, holes=some), _STEPS))
    return values
