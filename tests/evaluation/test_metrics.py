import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import trapezoid
from scipy.special import expit, logit

from gapfit.evaluation import metrics
from gapfit.evaluation.bands import totals
from gapfit.evaluation.figures import Figure, HeldOut
from gapfit.evaluation.metrics import calibration_slope, concordance, deciles, gini, ks, lift
from gapfit.models import Response
from gapfit.models.support import SUPPORTS


def one_fold(y, offset=None, **more):
    more |= {} if offset is None else {"offset": offset, "exposure": np.exp(offset)}
    return HeldOut(Response(np.asarray(y, float), **more), np.zeros(len(y), int), None)


def placements(score, y):
    wins = (np.sign(score[y == 1, None] - score[y == 0]) + 1) / 2
    return wins.mean(axis=1), wins.mean(axis=0)


@given(seed=st.integers(0, 1_000))
def test_the_auc_and_the_error_of_a_difference_are_delongs(seed):
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(seed)
    y = np.repeat([0.0, 1.0], 100)
    first = (y + rng.normal(size=200)).round(1)
    second = (first + rng.normal(size=200)).round()
    a, b = (gini(one_fold(y), score, y, 1 - y) for score in (first, second))
    assert (1 + a.value) / 2 == pytest.approx(roc_auc_score(y, first))
    pairs = zip(placements(first, y), placements(second, y), strict=True)
    delong = np.sqrt(sum(np.var(one - other, ddof=1) / 100 for one, other in pairs))
    # DeLong divides by each class's n - 1, and the influence formula by the whole n - 1.
    assert (a - b).std_error() / 2 == pytest.approx(delong * np.sqrt(99 / 100 * 200 / 199))


def test_gini_is_twice_the_area_above_the_ordered_lorenz_curve():
    rng = np.random.default_rng(0)
    rate, exposure = rng.lognormal(size=300), rng.uniform(0.1, 1, 300)
    claims, order = rng.poisson(rate * exposure), np.argsort(rate)
    curve = [np.r_[0, values[order].cumsum() / values.sum()] for values in (claims, exposure)]
    assert gini(one_fold(claims), rate, claims, exposure).value == pytest.approx(1 - 2 * trapezoid(*curve))


@given(seed=st.integers(0, 1_000))
def test_concordance_counts_the_pairs_within_folds(seed):
    rng = np.random.default_rng(seed)
    time, risk, event, fold = rng.integers(0, [[8], [5], [2], [2]], (4, 60))
    weights = rng.uniform(0.5, 2, 60)
    before = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    known = before * (fold[:, None] == fold) * np.outer(weights * event, weights)
    agree = known * (np.sign(risk[:, None] - risk) + 1) / 2
    found = concordance(HeldOut(Response(time * 1.0, weights=weights, event=event), fold, None), risk)
    assert found.value == pytest.approx(agree.sum() / known.sum())
    excess = agree - found.value * known
    np.testing.assert_allclose(found.influence, (excess.sum(0) + excess.sum(1)) / known.sum(), atol=1e-12)


@pytest.mark.parametrize("kind", ["binary", "count", "numeric"])
def test_the_calibration_slope_and_its_error_match_statsmodels(kind):
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    eta, offset = rng.normal(size=500), np.log(rng.uniform(0.2, 1, 500)) if kind == "count" else None
    y, predictions, family = {
        "binary": lambda: (rng.random(500) < expit(eta), expit(2 * eta), sm.families.Binomial()),
        "count": lambda: (rng.poisson(np.exp(eta + offset)), np.exp(2 * eta + offset), sm.families.Poisson()),
        "numeric": lambda: (eta + rng.normal(size=500), 2 * eta, sm.families.Gaussian()),
    }[kind]()
    expected = sm.GLM(y * 1.0, sm.add_constant(2 * eta), family, offset=offset).fit(cov_type="HC0")
    found = calibration_slope(one_fold(y, offset=offset), predictions, SUPPORTS[kind].scale)
    assert found.value == pytest.approx(expected.params[1], rel=1e-6)
    assert found.std_error() == pytest.approx(expected.bse[1] * np.sqrt(500 / 499), rel=1e-5)


def test_a_separated_outcome_has_no_calibration_slope():
    predictions = np.linspace(0.1, 0.9, 20)
    assert np.isnan(calibration_slope(one_fold(logit(predictions) > 0), predictions, "logit").value)


def test_copies_of_a_row_in_one_group_do_not_shrink_the_error():
    values = np.random.default_rng(0).normal(size=50)
    figure = one_fold(np.zeros(200)).mean(values.repeat(4))
    assert figure.std_error(3 * np.arange(50).repeat(4)) == pytest.approx(values.std(ddof=1) / np.sqrt(50))


def test_deciles_run_from_the_highest_prediction_and_keep_ties_together():
    predictions = np.arange(100.0)
    table = deciles(one_fold(predictions >= 80), predictions)
    assert table["n_rows"].tolist() == [10] * 10
    assert table["lift"].tolist() == [5, 5] + [0] * 8
    assert table["captured"][:3].tolist() == [0.5, 1, 1]
    assert deciles(one_fold(predictions), predictions // 50)["n_rows"].tolist() == [50, 50]


@given(seed=st.integers(0, 1_000))
def test_ks_and_the_roc_curve_are_scipys_and_scikit_learns(seed):
    from scipy.stats import ks_2samp
    from sklearn.metrics import roc_curve

    rng = np.random.default_rng(seed)
    y, weights = np.repeat([0.0, 1.0], 40), rng.uniform(0.5, 2, 80)
    score = (y + rng.normal(size=80)).round(1)
    assert ks(one_fold(y), score).value == pytest.approx(ks_2samp(score[:40], score[40:], method="asymp").statistic)
    _, *found = metrics.roc_curve(one_fold(y, weights=weights), score)
    false, true, _ = roc_curve(y, score, sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose(found, [false[1:], true[1:]], atol=1e-12)


def test_the_errors_of_ks_and_lift_are_their_spread_over_samples():
    rng, figures = np.random.default_rng(0), []
    for _ in range(300):
        score, exposure = rng.normal(size=1_000), rng.uniform(0.2, 1, 1_000)
        claims = one_fold(rng.poisson(np.exp(score) * exposure), offset=np.log(exposure))
        figures.append([ks(one_fold(rng.logistic(size=1_000) < score), score), lift(claims, score)])
    for each in zip(*figures, strict=True):
        # 300 samples know a spread to 4%. The widest cut-off is chosen on the same rows, which narrows that of KS.
        assert np.mean([f.std_error() for f in each]) == pytest.approx(np.std([f.value for f in each]), rel=0.15)


def test_the_error_of_actual_against_expected_is_its_spread_under_weights_and_clusters():
    rng, groups, found = np.random.default_rng(0), np.arange(600) // 6, []
    for _ in range(400):
        expected, weights = rng.uniform(0.2, 2, 600), rng.uniform(1, 9, 600)
        actual = rng.poisson(expected * rng.gamma(3, 1 / 3, 100)[groups]) * 1.0
        held = HeldOut(Response(actual, weights=weights), np.zeros(600, int), groups)
        ratio, band = Figure.ratio(weights * actual, weights * expected), np.arange(600) % 2
        first = {key: each[0] for key, each in totals(held, actual, expected, weights * expected, band).items()}
        found.append([(ratio.value, held.std_error(ratio)), (first["actual"] - first["expected"], first["std_error"])])
    values, errors = np.transpose(found, (2, 0, 1))
    np.testing.assert_allclose(errors.mean(axis=0), values.std(axis=0), rtol=0.11)  # three errors of such a spread


def test_lift_shares_out_ties_at_the_edge_of_the_top_tenth():
    assert lift(one_fold(np.arange(100) >= 80), np.arange(100.0)).value == pytest.approx(5)
    assert lift(one_fold(np.arange(100) >= 80), np.ones(100)).value == pytest.approx(1)
