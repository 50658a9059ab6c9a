"""The slice sampler against posteriors that are known exactly, and the changes of scale that it draws through."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.conditionals import Equation
from gapfit.imputation.chained.scales import NormalScores, Scale
from gapfit.imputation.chained.slicing import from_prior, slice_step

ROWS = 10_000
ANYWHERE = (-np.inf, np.inf)
PLAIN, LOG = Scale(0.0, 1.0), Scale(0.0, 1.0, power=0.0)


def prior(mean=0.0, scale=PLAIN, spikes=None):
    """A normal with variance 1 on its scale, with any `spikes` by their log-odds; and its linear predictors."""
    spikes = spikes or {}
    index = np.outer([mean, 0.0, *spikes.values()], np.ones(ROWS))
    return Amounts([Equation(np.array([0])) for _ in index[:3]], scale, tuple(spikes)), index


def chain(model, index, start, likelihood, bounds=ANYWHERE, steps=25):
    rng, values = np.random.default_rng(0), np.zeros(ROWS) + start
    for _ in range(steps):
        with np.errstate(all="ignore"):
            values = slice_step(model, index, values, bounds, likelihood, rng)
    return values


def measured(value, error):
    """The likelihood of a measurement with a normal error. `value` may be one for each row."""
    return lambda candidates, rows: -np.square((candidates - np.broadcast_to(value, ROWS)[rows]) / error) / 2


def posterior(value, error, mean=0.0):
    """Its mean and standard deviation."""
    return (value + mean * error**2) / (1 + error**2), error / np.sqrt(1 + error**2)


def assert_follows(values, distribution):
    assert stats.kstest(values, distribution.cdf).pvalue > 1e-4


@pytest.mark.parametrize(("value", "error"), [(1, 10), (1, 1), (-2, 0.001), (12, 0.5), (-40, 0.1)])
def test_it_reaches_the_posterior_whether_that_is_wide_sharp_or_far_in_the_tail(value, error):
    assert_follows(chain(*prior(), 0.0, measured(value, error)), stats.norm(*posterior(value, error)))


def test_one_step_keeps_each_rows_own_posterior_and_moves_every_value():
    rng = np.random.default_rng(1)
    model, index = prior()
    index[0], value = rng.normal(0, 2, (2, ROWS))
    mean, spread = posterior(value, 0.5, index[0])
    start = rng.normal(mean, spread)
    values = chain(model, index, start, measured(value, 0.5), steps=1)
    assert_follows((values - mean) / spread, stats.norm)
    assert (values != start).all()


@pytest.mark.parametrize(("bounds", "start"), [((0.0, np.inf), 1.0), ((0.4, 0.5), 0.45), ((5.0, 7.0), 0.0)])
def test_bounds_truncate_the_posterior(bounds, start):
    mean, spread = posterior(1, 1)
    expected = stats.truncnorm(*(np.array(bounds) - mean) / spread, mean, spread)
    assert_follows(chain(*prior(), start, measured(1, 1), bounds, steps=40), expected)


@pytest.mark.parametrize("start", [0.0, 3.0])
@pytest.mark.parametrize("spikes", [{0.0: 0.5}, {0.0: 0.5, 1.0: -1.0}])
def test_each_spike_gets_its_share_of_the_posterior(start, spikes):
    values = chain(*prior(2.0, spikes=spikes), start, measured(1.2, 0.8))
    on_each = [log_odds + stats.norm.logpdf(1.2, spike, 0.8) for spike, log_odds in spikes.items()]
    shares = softmax([stats.norm.logpdf(1.2, 2, np.hypot(1, 0.8)), *on_each])[1:]
    np.testing.assert_allclose([np.mean(values == spike) for spike in spikes], shares, atol=0.02)
    assert_follows(values[~np.isin(values, list(spikes))], stats.norm(*posterior(1.2, 0.8, 2.0)))


def test_a_prior_on_the_log_scale():
    values = chain(*prior(scale=LOG), 1.0, lambda candidates, rows: measured(2, 0.5)(np.log(candidates), rows))
    assert_follows(np.log(values), stats.norm(*posterior(2, 0.5)))


def test_a_candidate_with_no_likelihood_is_never_taken():
    values = chain(*prior(), -1.0, lambda candidates, rows: 0 * np.log(candidates))
    assert_follows(values, stats.halfnorm)


def test_a_draw_from_the_prior_is_truncated_and_not_clipped():
    rng, expected = np.random.default_rng(0), stats.truncnorm(-0.5, 2)
    assert_follows(from_prior(*prior(), expected.rvs(ROWS, rng), (-0.5, 2.0), rng), expected)


@st.composite
def samples(draw):
    rng, n = np.random.default_rng(draw(st.integers(0, 2**32 - 1))), draw(st.integers(50, 3000))
    shapes = [rng.normal(3, 1, n), rng.lognormal(0, 1.5, n), rng.standard_t(2, n), rng.random(n), rng.poisson(2, n)]
    return shapes[draw(st.integers(0, 4))] * draw(st.sampled_from([-1e6, -1.0, 1e-3, 1.0, 1e9]))


@given(samples(), st.sampled_from([1, 2, 4, 16]), st.booleans())
def test_normal_scores_rise_and_go_there_and_back(sample, segments, drawn):
    scores = NormalScores.of(sample, segments, np.random.default_rng(0) if drawn else None)
    values = np.unique(sample)
    assert (np.diff(scores.forward(values)) > 0).all()
    np.testing.assert_allclose(scores.backward(scores.forward(values)), values, atol=1e-8 * sample.std())


def test_enough_segments_make_a_skewed_sample_normal():
    sample = np.random.default_rng(0).lognormal(size=ROWS)
    one, many = (stats.kstest(NormalScores.of(sample, k).forward(sample), "norm").statistic for k in (1, 32))
    assert many < 0.01 < 0.2 < one


def scales_of(sample):
    powers = Scale.powers(sample, sample.mean(), sample.std())
    return [*powers, *(scale.normalised(sample) for scale in powers)]


@given(samples())
def test_every_scale_goes_there_and_back(sample):
    for scale in scales_of(sample):
        np.testing.assert_allclose(scale.backward(scale.forward(sample)), sample, atol=1e-8 * sample.std())


@given(samples())
def test_a_scales_log_slope_is_that_of_its_derivative(sample):
    values = np.quantile(sample, 0.05) + np.ptp(np.quantile(sample, [0.05, 0.95])) * np.linspace(0.013, 0.987, 20)
    step = 1e-8 * np.ptp(values)
    for scale in scales_of(sample):
        slopes = (scale.forward(values + step) - scale.forward(values - step)) / (2 * step)
        np.testing.assert_allclose(scale.log_slope(values), np.log(np.abs(slopes)), atol=1e-3)
