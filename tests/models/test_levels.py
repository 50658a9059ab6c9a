"""Ordinal and multinomial outcomes."""

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel

from gapfit.models import Response
from models.samples import errors, family, sample


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_ordinal_matches_statsmodels(link):
    x, names, response = sample("ordinal")
    estimate = family("ordinal", link=link).fit(x, names, response)
    theirs = OrderedModel(response.y, x, distr=link).fit(method="newton", disp=0)
    assert estimate.terms == ("a", "b", "Low|Medium", "Medium|High")
    np.testing.assert_allclose(errors(estimate)[:3], theirs.bse[:3], rtol=1e-4)  # theirs are numerical derivatives
    np.testing.assert_allclose(family("ordinal", link=link).predict(x, estimate), theirs.predict(x), atol=1e-6)


@pytest.mark.parametrize(("kind", "theirs", "factor"), [("model", "nonrobust", 1), ("robust", "HC0", 400 / 394)])
def test_multinomial_matches_statsmodels(kind, theirs, factor):
    x, names, response = sample("multinomial")
    estimate = family("multinomial", errors=kind).fit(x, names, response)
    theirs = sm.MNLogit(response.y, x).fit(disp=0, cov_type=theirs)
    assert estimate.terms[2:4] == ("Medium: b", "High: Intercept")
    np.testing.assert_allclose(estimate.params, theirs.params.T.ravel(), atol=1e-9)
    np.testing.assert_allclose(estimate.covariance, theirs.cov_params() * factor, atol=1e-8)
    assert estimate.statistics["r_squared"] == pytest.approx(theirs.prsquared, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "absent", "undetermined"),
    [
        ("ordinal", 0, {"A|B"}),
        ("ordinal", 1, set()),
        ("ordinal", 3, {"C|D"}),
        ("multinomial", 0, {"B: Intercept", "B: a", "B: b"}),
        ("multinomial", 2, {"C: Intercept", "C: a", "C: b"}),
    ],
)
def test_a_level_with_no_rows_is_named_and_never_predicted(name, absent, undetermined):
    model, (x, names, response) = family(name), sample(name)
    declared = Response(response.y + (response.y >= absent), tuple("ABCD"))
    estimate = model.fit(x, names, declared, model.fit(x[::-1], names, declared))
    assert set(estimate.undetermined) == undetermined
    assert f"never {'ABCD'[absent]!r}" in estimate.events[-1].message
    expected = np.insert(model.predict(x, model.fit(x, names, response)), absent, 0, axis=1)
    np.testing.assert_allclose(model.predict(x, estimate), expected, atol=1e-9)
