"""Principal components."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.errors import FitError
from gapfit.models import Response
from models.samples import errors, family

MIXING = np.array([[2.0, 1, 0.5], [0, 1, 0.7], [0, 0, 0.5]])


def fit(x, start=None, **options):
    return family("pca", **options).fit(x, list("abcd")[: x.shape[1]], Response(np.zeros(len(x))), start)


def test_components_are_the_singular_vectors():
    x = np.random.default_rng(0).normal(size=(200, 3)) @ MIXING + 1e6
    estimate = fit(x, standardize=False, components=2)
    _, values, vectors = np.linalg.svd(x - x.mean(axis=0))
    assert estimate.terms[2:4] + estimate.terms[-1:] == ("PC1: c", "PC2: a", "PC2 eigenvalue")
    np.testing.assert_allclose(np.abs(estimate.params), np.r_[np.abs(vectors[:2]).ravel(), values[:2] ** 2 / 199])
    np.testing.assert_allclose(family("pca").predict(x, estimate).var(axis=0, ddof=1), estimate.params[-2:])


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("draw", ["normal", "exponential"])
def test_errors_match_the_spread_over_samples(standardize, draw):
    rng = np.random.default_rng(0)
    tables = [getattr(rng, draw)(size=(2000, 3)) @ MIXING for _ in range(400)]
    first = fit(tables[0], standardize=standardize)
    fits = [fit(x, first, standardize=standardize) for x in tables]
    spread = np.std([each.params for each in fits], axis=0)
    # A standard deviation over 400 samples is itself uncertain by 3.5%.
    np.testing.assert_allclose(np.mean([errors(each) for each in fits], axis=0), spread, rtol=0.14)
    if draw == "normal":
        frame = pd.DataFrame(tables[0], columns=list("abc"))
        em = gapfit.analyze(frame, "~ a + b + c", family="pca", standardize=standardize, variants=["em"])
        np.testing.assert_allclose(em.tidy()["std_error"], spread, rtol=0.14)


def test_alignment_removes_arbitrary_turns_and_keeps_real_differences():
    rng, mixing = np.random.default_rng(0), np.diag([4.0, 2, 2, 1])
    first, second = (rng.normal(size=(3000, 4)) @ mixing for _ in range(2))
    second[:, 1:3] = first[:, 1:3] @ np.array([[0.6, 0.8], [-0.8, 0.6]])
    start = fit(first, standardize=False)
    alone, aligned = (fit(second, each, standardize=False).params[:16] - start.params[:16] for each in (None, start))
    assert 0.005 < np.abs(aligned).max() < 0.1 < np.abs(alone).max()
    assert "'PC2', 'PC3' are too close" in start.events[0].message


def test_an_axis_that_is_arbitrary_is_undetermined():
    estimate, *derivative = family("pca").from_moments(np.zeros(3), np.eye(3) + 1, 100, "abc")
    assert {term[:3] for term in estimate.undetermined} == {"PC2", "PC3"}
    assert all(np.isfinite(part).all() for part in derivative)


def test_hopeless_tables_are_refused():
    x = np.random.default_rng(0).normal(size=(20, 3))
    with pytest.raises(FitError, match="more rows than columns"):
        fit(x[:2])
    with pytest.raises(FitError, match="'components' is 5"):
        fit(x, components=5)
    x[:, 1] = 0.1
    with pytest.raises(FitError, match="no variation in 'b'"):
        fit(x)
