"""The chain's shortcuts against the plain arithmetic that they stand for."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from statsmodels.miscmodels.ordinal_model import OrderedModel

from gapfit.imputation.chained import screening
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.classifiers import Multinomial, ProportionalOdds
from gapfit.imputation.chained.matching import match
from gapfit.imputation.chained.matrix import Extended, Unchanging, lay_out
from gapfit.imputation.chained.regressions import LogLinear, ProportionalHazards
from gapfit.imputation.chained.scales import segments_of
from gapfit.imputation.chained.trees import from_leaves
from gapfit.imputation.predictors import RiskSets, nelson_aalen

seeds = st.integers(0, 2**32 - 1)


def example(rng, rows=300):
    columns = {"a": (rng.normal(size=rows), 0), "g": (1.0 * rng.integers(4, size=rows), 4)}
    columns |= {"b": (rng.normal(size=rows), 0), "h": (1.0 * rng.integers(3, size=rows), 3)}
    return lay_out(columns, rows)


def dense(matrix):
    full = np.eye(matrix.size)[matrix.dummies].sum(axis=1)
    full[:, : matrix.numbers.shape[1]] = matrix.numbers
    return full


@given(seeds)
def test_products_equal_those_of_the_written_out_matrix(seed):
    rng = np.random.default_rng(seed)
    matrix, _ = example(rng)
    x, weights, beta = dense(matrix), rng.random(300) * (rng.random(300) < 0.6), rng.normal(size=(2, matrix.size))
    np.testing.assert_allclose(matrix.dot(beta), beta @ x.T, atol=1e-10)
    np.testing.assert_allclose(matrix.sums(weights), weights @ x, atol=1e-10)
    np.testing.assert_allclose(matrix.gram(weights), x.T * weights @ x, atol=1e-10)


@given(seeds, st.integers(1, 4))
def test_an_extended_matrix_has_the_products_of_the_written_out_one(seed, count):
    rng = np.random.default_rng(seed)
    base, extras = example(rng)[0], rng.normal(size=(count, 300))
    matrix, x = Extended(base, extras), np.hstack([dense(base), extras.T])
    weights, beta = rng.random((2, 300)) * (rng.random(300) < 0.6), rng.normal(size=(2, matrix.size))
    np.testing.assert_allclose(matrix.dot(beta), beta @ x.T, atol=1e-10)
    np.testing.assert_allclose(matrix.sums(weights), weights @ x, atol=1e-10)
    np.testing.assert_allclose(matrix.gram(weights[0]), x.T * weights[0] @ x, atol=1e-10)
    np.testing.assert_allclose(matrix.written_out(), x.T, rtol=1e-6)
    slots = np.flatnonzero(rng.random(matrix.size) < 0.6)
    np.testing.assert_allclose(matrix.gram(weights[0], slots), x[:, slots].T * weights[0] @ x[:, slots], atol=1e-10)


@given(seeds, st.booleans())
def test_a_shared_gram_matrix_serves_only_equal_weights(seed, equal):
    rng = np.random.default_rng(seed)
    base, weights = example(rng)[0], (0.3 if equal else rng.random(300)) * (rng.random(300) < 0.8)
    matrix, slots = Unchanging(base.numbers, base.dummies, base.size), np.array([0, 2, 4, 5, 9])
    np.testing.assert_allclose(matrix.gram(weights, slots), base.gram(weights, slots), atol=1e-10)


@given(seeds)
def test_gram_matrices_follow_the_fills(seed):
    rng = np.random.default_rng(seed)
    matrix, places = example(rng)
    chain = Chain(matrix, [], rng)
    chain.gram(), chain.gram(bootstrap=True)
    for name in "agbh":
        rows = np.flatnonzero(rng.random(300) < 0.3)
        chain.write(
            places[name], rows, chain.matrix.take(rows), places[name].stored(1.0 * rng.integers(3, size=len(rows)))
        )
    x = dense(chain.matrix)
    np.testing.assert_allclose(chain.gram(), x.T @ x, atol=1e-9)
    np.testing.assert_allclose(chain.gram(bootstrap=True), x.T * chain.counts @ x, atol=1e-9)


def test_the_observed_rows_gram_matrices_follow_the_fills_of_a_wide_table():
    rng = np.random.default_rng(0)
    columns = {f"x{j}": (rng.normal(size=200), 0) for j in range(20)} | {"g": (1.0 * rng.integers(3, size=200), 3)}
    (matrix, places), targets = lay_out(columns, 200), []
    for name in ("x0", "x1", "x2"):
        values, holes = columns[name][0], np.flatnonzero(blank := rng.random(200) < 0.3)
        targets.append(Target(name, "", places[name], values, ~blank, holes, holes, values, holes[:0], values[:0]))
    chain = Chain(matrix, targets, rng)
    assert chain._outside
    for sweep in range(3):
        chain = chain.branch(rng) if sweep == 2 else chain
        for target in targets:
            x, block = dense(chain.matrix)[target.observed], chain.matrix.take(target.holes)
            np.testing.assert_allclose(chain.observed_gram(target, block), x.T @ x, atol=1e-9)
            chain.fill(target, block, rng.normal(size=len(block)))


@given(seeds, st.integers(0, 70))
def test_the_search_without_branches_is_numpys(seed, count):
    rng = np.random.default_rng(seed)
    knots, values = np.sort(rng.normal(size=count).round(1)), rng.normal(size=(2, 700)).round(1)
    np.testing.assert_array_equal(segments_of(values, knots), np.searchsorted(knots, values))


def test_candidates_are_right_when_there_is_no_room_to_keep_them(monkeypatch):
    monkeypatch.setattr(screening, "_KEPT_FEATURES", 5)
    rng = np.random.default_rng(0)
    table = {(): np.ones(20_000)} | {(k,): rng.normal(size=20_000) for k in range(12)}
    kept, rows = screening.Candidates(20_000, lambda new, rows: [table[f][rows] for f in new]), np.arange(0, 20_000, 7)
    for count in (2, 2, 2, 5, 1, 4, 4):
        asked, residuals = [list(table)[k] for k in rng.integers(13, size=2 * count)], rng.normal(size=(2, 20_000))
        pairs = kept.positions(asked).reshape(-1, 2)
        products = np.array([table[feature] for feature in asked]).reshape(count, 2, -1).prod(axis=1)
        np.testing.assert_allclose(kept.columns(pairs), products, rtol=1e-6)
        np.testing.assert_allclose(kept.sample(pairs, rows), products[:, rows], rtol=1e-6)
        np.testing.assert_allclose(kept.scores(pairs, residuals), residuals @ products.T, atol=1e-3)


def test_the_screen_on_all_rows_and_forward_selection_give_the_sandwich_score_test():
    rng = np.random.default_rng(0)
    (matrix, places), candidates = example(rng), rng.normal(size=(3, 300))
    slots = np.r_[0, 1, 2, places["g"].predicting]
    x, residuals = dense(matrix)[:, slots], candidates[1] + 3 * rng.normal(size=300)
    variances = screening.score_variances(residuals)
    new = candidates.T - x @ np.linalg.solve(x.T * variances @ x, x.T * variances @ candidates.T)
    expected = np.square(residuals @ new) / (variances @ np.square(new))
    screen = screening.Screen(matrix, slots, candidates.astype(np.float32))
    np.testing.assert_allclose(screen.statistics(candidates @ residuals, residuals @ x, variances), expected, rtol=1e-3)
    assert screening.forward(matrix, slots, candidates, residuals, 2.0, 1) == {1: pytest.approx(expected[1] / 2)}


@given(seeds, st.integers(1, 3000), st.sampled_from(["normal", "ties", "outlier", "cluster", "constant"]))
def test_a_match_is_among_the_five_nearest(seed, donors, kind):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=donors)
    scores = {
        "normal": scores,
        "ties": scores.round(1),
        "outlier": np.r_[scores[1:], 1e12],
        "cluster": np.where(rng.random(donors) < 0.7, scores * 1e-9, scores),
        "constant": scores * 0,
    }[kind]
    wanted = np.r_[rng.normal(size=50) * 2, rng.choice(scores, 50)]
    distances = np.abs(scores - wanted[:, None])
    fifth = np.sort(distances, axis=1)[:, min(4, donors - 1)]
    assert (distances[np.arange(100), match(scores, wanted, 5, rng)] <= fifth).all()


def test_matches_are_spread_evenly_with_ties_at_the_edge():
    scores = np.array([0.1, -0.2, 0.3, *[0.5] * 8, 9.0])
    chosen = match(scores, np.zeros(200_000), 5, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(chosen, minlength=12) / 200_000, [0.2] * 3 + [0.05] * 8 + [0], atol=0.004)


@pytest.mark.parametrize("kind", [Multinomial, ProportionalOdds])
def test_classifiers_agree_with_statsmodels_when_the_prior_is_negligible(kind):
    rng = np.random.default_rng(0)
    matrix, places = example(rng, 20_000)
    predictors = np.r_[0, 1, 2, places["g"].predicting]
    x = dense(matrix)[:, predictors]
    labels = np.digitize(x[:, 1] - 0.5 * x[:, 3] + rng.logistic(size=20_000), [0.5, 1.5])
    known = rng.random(20_000) < 0.8
    mode = kind(labels, 3, predictors, 1.0 * known).mode(matrix)
    errors = np.sqrt(np.linalg.inv(np.tril(mode.factor) @ np.tril(mode.factor).T).diagonal())
    if kind is Multinomial:
        fit = sm.MNLogit(labels[known], x[known]).fit(disp=0)
        ours, theirs, their_errors = slice(None), fit.params.T.ravel(), fit.bse.T.ravel()
    else:
        fit = OrderedModel(labels[known], x[known, 1:], distr="logit").fit(method="bfgs", disp=0)
        ours, theirs, their_errors = slice(2, None), fit.params[:-2], fit.bse[:-2]
    assert (np.abs(mode.theta[ours] - theirs) < 0.1 * their_errors).all()
    np.testing.assert_allclose(errors[ours], their_errors, rtol=0.02)


def test_a_climb_gives_up_only_on_a_goal_that_is_out_of_reach():
    rng = np.random.default_rng(0)
    matrix, places = example(rng, 5000)
    labels = rng.poisson(np.exp(matrix.numbers[:, 1] - 1)).clip(0, 5)
    regression = Multinomial(labels, 6, np.r_[0, 1, 2, places["g"].predicting], np.ones(5000))
    best = regression.mode(matrix)
    top = regression.loglik(regression.index(matrix, best.theta), best.theta)
    regression.goal = top - 0.1
    np.testing.assert_array_equal(regression.mode(matrix).theta, best.theta)
    regression.goal = top + 300
    assert not regression.mode(matrix).factor.size


def assert_draws_follow(regression, matrix, theirs, terms=slice(None)):
    """The mode is their estimate, and draws about it have their standard errors."""
    rng, mode = np.random.default_rng(0), regression.mode(matrix)
    draws = np.array([regression.draw(matrix, mode, rng) for _ in range(4000)])
    assert (np.abs(mode.theta[terms] - theirs.params) < 0.1 * theirs.bse).all()
    np.testing.assert_allclose(draws.std(axis=0)[terms], theirs.bse, rtol=0.06)


@pytest.mark.parametrize("excess", [1e-6, 0.5])
def test_the_count_regression_agrees_with_statsmodels(excess):
    rng = np.random.default_rng(0)
    matrix, places = example(rng, 5000)
    predictors = np.r_[0, 1, 2, places["g"].predicting]
    x, weights = dense(matrix)[:, predictors], 1.0 * rng.integers(3, size=5000)
    y = 1.0 * rng.poisson(np.exp(0.5 + 0.4 * x[:, 1] - 0.5 * x[:, 3]) * rng.gamma(1 / excess, excess, 5000))
    family = sm.families.NegativeBinomial(alpha=excess) if excess > 0.1 else sm.families.Poisson()
    theirs = sm.GLM(y, x, family, freq_weights=weights).fit()
    assert_draws_follow(LogLinear(y, predictors, weights, excess), matrix, theirs)


@pytest.mark.parametrize("decimals", [1, 9])
def test_the_hazard_regression_agrees_with_statsmodels(decimals):
    rng = np.random.default_rng(0)
    matrix, places = example(rng, 2000)
    predictors = np.r_[0, 1, 2, places["g"].predicting]
    x, known = dense(matrix)[:, predictors[1:]], rng.random(2000) < 0.8
    time, censored = rng.exponential(np.exp(0.5 * x[:, 2] - 0.6 * x[:, 0])), rng.exponential(2, 2000)
    time, event = np.minimum(time, censored).round(decimals), 1.0 * (time <= censored)
    theirs = sm.PHReg(time[known], x[known], event[known], ties="breslow").fit()
    regression = ProportionalHazards(RiskSets(time, event), predictors, 1.0 * known)
    assert_draws_follow(regression, matrix, theirs, slice(1, None))


def test_nelson_aalen_by_hand():
    hazard = nelson_aalen(np.array([2.0, 1, 2, 3]), np.array([1.0, 1, 0, 1]))
    np.testing.assert_allclose(hazard, [1 / 4 + 1 / 3, 1 / 4, 1 / 4 + 1 / 3, 1 / 4 + 1 / 3 + 1])


@pytest.mark.parametrize("levels", [0, 4])
def test_donors_come_from_the_leaves_of_scikit_learns_tree(levels):
    rng = np.random.default_rng(levels)
    x, new, weights = rng.normal(size=(3, 600)), rng.normal(size=(3, 40_000)), rng.uniform(1, 3, 600)
    x[2] = x[2].round()
    x, new, y = x.astype(np.float32), new.astype(np.float32), x[0] * x[2] + rng.normal(size=600)
    classes = (np.digitize(y, [-1, 0, 1]) * bool(levels)).astype(np.uint32)
    kind = DecisionTreeClassifier if levels else DecisionTreeRegressor
    tree = kind(min_samples_leaf=20, min_impurity_decrease=1e-3).fit(x.T, classes if levels else y, weights)
    chosen = from_leaves(x, classes, np.ones(600) if levels else y, weights, new, 20, 1e-3 * weights.sum(), rng)
    leaves, wanted = tree.apply(x.T), tree.apply(new.T)
    np.testing.assert_array_equal(leaves[chosen], wanted)
    expected = np.bincount(wanted)[leaves] * weights / np.bincount(leaves, weights)[leaves]
    assert np.mean(np.square(np.bincount(chosen, minlength=600) - expected) / expected) < 1.25
