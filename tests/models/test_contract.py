"""What every registered family must do."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapfit.errors import FitError, StudyError
from gapfit.models.links import INVERSE_LINKS
from models.samples import REGRESSIONS, assert_same_terms, design, errors, family, outcome, sample

every_family = pytest.mark.parametrize("name", REGRESSIONS)


def test_constructing_families_imports_nothing_heavy():
    code = (
        "import sys; from gapfit.models import *; from gapfit.study import ModelSettings\n"
        "for name in FAMILIES: family_for(ModelSettings(family=name))\n"
        "assert not {'statsmodels', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("poison", {}, "Did you mean 'poisson'"),
        ("logistic", {}, "Did you mean 'binomial'"),
        ("binomial", {"link": "probitt"}, "Did you mean 'probit'"),
        ("poisson", {"tau": 0.9}, "takes no 'tau'"),
        ("quantile", {"link": "log"}, "takes no 'link'"),
        ("pca", {"errors": "robust"}, "takes no 'errors'"),
    ],
)
def test_wrong_settings_are_refused(name, options, message):
    with pytest.raises(StudyError, match=message):
        family(name, **options)


@every_family
def test_a_start_changes_nothing_and_the_rows_are_left_alone(name):
    x, names, response = sample(name)
    before = x.copy(), response.y.copy()
    cold, other = family(name).fit(x, names, response), family(name).fit(*sample(name, seed=1))
    for start in (other, replace(other, params=other.params * 60), replace(other, terms=("else",))):
        assert_same_terms(family(name).fit(x, names, response, start), cold, cold.terms)
    assert np.array_equal(x, before[0]) and np.array_equal(response.y, before[1])


@every_family
def test_likelihoods_peak_at_the_estimate(name):
    x, names, response = sample(name)
    response = replace(response, weights=np.random.default_rng(0).uniform(0.5, 3, len(x)))
    model = family(name)
    estimate = model.fit(x, names, response)
    best = model.loglik(x, response, estimate)
    if model.has_likelihood:
        assert best == pytest.approx(estimate.statistics["loglik"], rel=1e-10)
    for move in np.vstack([np.diag(errors(estimate)), -np.diag(errors(estimate))]) / 20:
        moved = replace(estimate, params=estimate.params + move)
        assert model.loglik(x, response, moved) < best
        far = replace(estimate, params=estimate.params + 40 * move)
        assert model.row_loglik(x, response, far).sum() < model.row_loglik(x, response, estimate).sum()


@every_family
def test_a_prediction_does_not_depend_on_its_batch(name):
    x, names, response = sample(name)
    model = family(name)
    estimate = model.fit(x, names, response)
    whole = model.predict(x, estimate)
    for rows in (slice(3, 4), slice(5, 42), slice(None, None, -1)):
        assert np.array_equal(model.predict(np.ascontiguousarray(x[rows]), estimate), whole[rows])
    if model.inverse_link:
        eta = x @ estimate.params[: x.shape[1]] + model.shift(estimate)
        np.testing.assert_allclose(INVERSE_LINKS[model.inverse_link](eta), whole, atol=1e-12)


@every_family
def test_the_held_out_loss_prefers_the_true_model(name):
    model, (x, names, response), (new_x, _, new) = family(name), sample(name, 2000), sample(name, 4000, seed=1)
    losses = []
    for rows in (x, x[::-1]):
        estimate = model.fit(rows, names, response)
        losses.append(model.loss(new, model.predict(new_x, estimate), estimate))
    assert losses[0].shape == (4000,)
    assert losses[0].mean() < losses[1].mean() < np.inf


@given(st.sampled_from(REGRESSIONS), st.integers(-9, 9), st.sampled_from([0, 2020, -1e6]), st.integers(0, 99))
def test_units_and_origin_do_not_matter(name, exponent, origin, seed):
    x, names, response = sample(name, 201, seed)
    a, unit = names.index("a"), 10.0**exponent
    plain = family(name).fit(x, names, response)
    x[:, a] = (x[:, a] + origin) * unit
    moved = family(name).fit(x, names, response)
    own = np.array(plain.design_column) == a
    assert not moved.undetermined
    np.testing.assert_allclose(moved.params[own] * unit, plain.params[own], atol=1e-6)
    np.testing.assert_allclose(errors(moved)[own] * unit, errors(plain)[own], rtol=1e-5)


@every_family
def test_a_year_and_its_square_are_told_apart(name):
    rng = np.random.default_rng(0)
    year = rng.uniform(2015, 2025, 500)
    response = outcome(name, (year - 2020) ** 2 / 30, rng)
    raw, centred = (family(name).fit(*design(name, t=t, square=t**2), response) for t in (year, year - 2020))
    assert_same_terms(raw, centred, [term for term in raw.terms if term.endswith("square")])


@every_family
def test_later_aliases_are_named_and_change_nothing(name):
    x, names, response = sample(name)
    a, b = x[:, -2:].T
    plain = family(name).fit(x, names, response)
    extra = {"zero": 0 * a, "sum": 3 * a - 1e6 * b + 7, "flat": np.where(b, 0.1 + 0.2, 0.3), "other": 1 - b}
    estimate = family(name).fit(*design(name, a=a, b=b, **extra), response)
    assert {term.split(": ")[-1] for term in estimate.undetermined} == set(extra)
    assert "'other' is a linear combination of 'b'" in " ".join(event.message for event in estimate.events)
    assert_same_terms(estimate, plain, plain.terms)
    assert estimate.df_residual == plain.df_residual


@every_family
def test_hopeless_fits_are_refused(name):
    x, names, response = sample(name, 30)
    wide = np.random.default_rng(0).normal(size=(30, 31))
    with pytest.raises(FitError, match="31 terms but only 30 rows"):
        family(name).fit(wide, [f"x{j}" for j in range(31)], response)
    with pytest.raises(FitError, match="nothing to model"):
        family(name).fit(x, names, replace(response, y=np.ones(30), event=np.zeros(30)))
    x[0, -1] = np.inf
    with pytest.raises(FitError, match="'b' are infinite"):
        family(name).fit(x, names, response)


@every_family
def test_a_model_of_no_predictor_has_no_r_squared(name):
    x, names, response = sample(name)
    assert family(name).fit(x[:, :-2], names[:-2], response).statistics["r_squared"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("name", sorted(set(REGRESSIONS) - {"cox"}))  # copies of a row would be ties to Efron
def test_a_whole_weight_repeats_its_row(name):
    x, names, response = sample(name)
    weights = np.random.default_rng(0).integers(0, 4, len(x))
    rows = np.repeat(np.arange(len(x)), weights)
    weighted = family(name).fit(x, names, replace(response, weights=weights.astype(float)))
    np.testing.assert_allclose(weighted.params, family(name).fit(x[rows], names, response.take(rows)).params, atol=1e-7)
    assert weighted.n_rows == np.count_nonzero(weights)
    assert "zero_weight" in {event.kind for event in weighted.events}


@every_family
def test_clusters_of_copies_add_no_information(name):
    x, names, response = sample(name, 1001)
    if name == "cox":
        response = replace(response, y=response.y + np.linspace(0, 0.5, len(x)))
    rows = np.repeat(np.arange(len(x)), 3)
    once = family(name, errors="robust").fit(x, names, response)
    thrice = family(name).fit(x[rows], names, replace(response.take(rows), cluster=rows))
    # Only the small-sample factor differs, and for quantiles the kernel's bandwidth.
    np.testing.assert_allclose(errors(thrice), errors(once), rtol=0.15 if name == "quantile" else 0.01)
    assert (thrice.df_residual, thrice.t_based) == (1000, True)
    # The model is right, so its own errors estimate the same thing.
    np.testing.assert_allclose(errors(once), errors(family(name).fit(x, names, response)), rtol=0.2)
    with pytest.raises(FitError, match="at least 2 clusters"):
        family(name).fit(x, names, replace(response, cluster=np.zeros(len(x), int)))


@every_family
def test_a_wide_factor_gives_the_same_fit_sparse_as_dense(name):
    rng = np.random.default_rng(0)
    a, level = rng.normal(size=3000), rng.integers(0, 30, 3000)
    response = outcome(name, 0.5 * a + level / 60, rng)
    fits = [
        family(name, errors="robust").fit(
            *design(name, **{f"level{j}": (level == j) + lift for j in range(1, 30)}, a=a), response
        )
        for lift in (0, 1)
    ]
    assert_same_terms(*fits, [term for term in fits[0].terms if term.split(": ")[-1] == "a"], 1e-3)
    assert fits[0].statistics["r_squared"] == pytest.approx(fits[1].statistics["r_squared"], rel=1e-9)
