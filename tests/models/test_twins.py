"""`Analysis.to_statsmodels`, and pooling what it gives."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.errors import FitError, StudyError
from gapfit.models import FAMILIES
from gapfit.models.poisson import Poisson
from models.samples import LEVELS, outcome

GLMS = ["gaussian", "binomial", "poisson", "negative_binomial", "gamma", "tweedie"]
ERRORS = [{}, {"errors": "robust"}, {"cluster": "school"}]
pytestmark = pytest.mark.filterwarnings("error")


def analysis(name, formula="y ~ income + kind", variants=None, edit=lambda frame: frame, **settings):
    """A study of 300 rows, whose `income` has holes and is large enough to upset numerical derivatives."""
    rng = np.random.default_rng(0)
    z, kind = rng.normal(size=300), rng.choice(["p", "q", "r"], 300)
    response = outcome(name, 0.5 + 0.3 * z - 0.3 * (kind == "q"), rng)
    frame = pd.DataFrame({"y": response.y, "income": np.where(rng.random(300) < 0.2, np.nan, 5e4 + 1e4 * z)})
    frame = frame.assign(kind=kind, w=rng.uniform(0.5, 2, 300), t=rng.uniform(0.5, 1, 300), school=np.arange(300) % 25)
    if response.levels:
        frame["y"] = pd.Categorical.from_codes(response.y, LEVELS, ordered=True)
    if response.event is not None:
        frame["seen"], settings["event"] = response.event, "seen"
    return gapfit.analyze(edit(frame), formula, family=name, variants=variants or {"pmm": {"m": 2}}, **settings)


def assert_pools_to_tidy(study, terms=slice(None), rtol=1e-6):
    pooled, ours = gapfit.pool([study.to_statsmodels("pmm", i) for i in range(2)])[terms], study.tidy()[terms]
    pd.testing.assert_frame_equal(pooled, ours[list(pooled)], rtol=rtol, atol=0, check_dtype=False)


@pytest.mark.parametrize("errors", ERRORS, ids=str)
@pytest.mark.parametrize("name", [*GLMS, "multinomial", "cox", "quantile"])
def test_the_twins_pool_to_our_own_table(name, errors):
    study = analysis(name, **errors)
    assert_pools_to_tidy(study)
    assert "kind[q]" in str(study.to_statsmodels().summary())


@pytest.mark.parametrize("errors", ERRORS, ids=str)
@pytest.mark.parametrize("name", GLMS)
def test_weights_and_exposure_carry_over(name, errors):
    link = "cloglog" if name == "binomial" else "log"
    edit = lambda frame: frame.assign(y=frame["y"] + 3 * (name == "gaussian"))  # noqa: E731
    assert_pools_to_tidy(analysis(name, link=link, weights="w", exposure="t", edit=edit, **errors))
    assert_pools_to_tidy(analysis(name, weights="w", **errors))


@pytest.mark.parametrize("errors", ERRORS, ids=str)
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_an_ordinal_twin_has_our_slopes(link, errors):
    # Its derivatives are numerical, and its later thresholds are the logs of their steps.
    assert_pools_to_tidy(analysis("ordinal", link=link, **errors), slice(3), rtol=1e-4)


def test_a_twin_that_disagrees_is_refused(monkeypatch):
    monkeypatch.setattr(Poisson, "_twin_family", lambda self, families, link, estimate: families.Gaussian(link))
    with pytest.raises(FitError, match="same estimate or error for 'Intercept', 'income'"):
        analysis("poisson").to_statsmodels()


def test_a_twin_that_fails_under_separation_says_so():
    study = analysis("tweedie", "y ~ w + kind", ["listwise"], lambda t: t.assign(y=t.y * (t.kind != "p")), power=1.7)
    with pytest.warns(match="Separation"), pytest.raises(FitError, match="statsmodels' GLM"), np.errstate(all="ignore"):
        study.to_statsmodels()


def test_a_quantile_twin_is_where_statsmodels_own_fit_heads():
    result = analysis("quantile", "y ~ income", tau=0.73).to_statsmodels("pmm", 1)
    refitted = result.model.fit(result.q, max_iter=10_000, p_tol=1e-10)
    np.testing.assert_allclose(result.params, refitted.params, rtol=1e-4)  # it stops short of the vertex
    assert result.prsquared == pytest.approx(refitted.prsquared, rel=1e-4)


@pytest.mark.parametrize("name", ["binomial", "multinomial", "cox"])
def test_terms_with_no_estimate_are_warned_of_and_leave_the_others_alone(name):
    def edit(frame):
        rare = frame["seen"] == 0 if name == "cox" else frame["y"] == frame["y"].min()
        return frame.assign(twice=2 * frame["w"], rare=1.0 * (rare & (frame.index < 30)))

    study = analysis(name, "y ~ w + twice + rare", ["listwise"], edit)
    with pytest.warns() as caught:
        result = study.to_statsmodels()
    assert all(word in str([str(each.message) for each in caught]) for word in ("linear combination", "Separation"))
    theirs = gapfit.pool([result, result]).set_index("term")
    assert not theirs.index.str.contains("twice").any()
    ours = study.tidy().set_index("term").filter(regex="w$", axis=0)[["estimate", "std_error"]]
    np.testing.assert_allclose(theirs.loc[ours.index, list(ours)], ours, rtol=1e-4)


def test_the_default_is_the_variant_recommended_for_inference_and_rows_keep_their_places():
    study = analysis("gaussian", variants={"mean": {}, "listwise": {}, "mcmc": {"m": 2}})
    np.testing.assert_allclose(study.to_statsmodels().params, study.fits("mcmc").estimates[0].params)
    income = study.imputations("mcmc").complete(0)["income"]
    listwise = study.to_statsmodels("listwise").model.data.orig_exog["income"]
    assert len(listwise) < 300 and listwise.equals(income[listwise.index])


class Rate(Poisson):
    pass


@pytest.mark.parametrize(
    ("name", "settings", "arguments", "message"),
    [
        ("weibull", {}, (), "no twin of the weibull family"),
        ("pca", {"formula": "~ income + w"}, (), "no twin of the pca family"),
        ("rate", {"edit": lambda frame: frame.assign(y=frame["school"])}, (), "no twin of the rate family"),
        ("gaussian", {"analysis": lambda frame: ([1], [1])}, (), "no twin of your own analysis"),
        ("cox", {"weights": "w"}, (), "PHReg takes no 'weights'"),
        ("ordinal", {"weights": "w"}, (), "OrderedModel takes no 'weights'"),
        ("multinomial", {"weights": "w"}, (), "MNLogit takes no 'weights'"),
        ("quantile", {"weights": "w"}, (), "QuantReg takes no 'weights'"),
        ("gaussian", {"variants": ["em"]}, ("em",), "'em' is no ordinary fit"),
        ("gaussian", {"variants": ["fiml"]}, (), "'fiml' is no ordinary fit"),
        ("gaussian", {}, ("pmm", 2), "numbered 0 to 1"),
        ("gaussian", {}, ("pm",), "Did you mean 'pmm'"),
    ],
)
def test_what_has_no_twin_says_so(monkeypatch, name, settings, arguments, message):
    monkeypatch.setitem(FAMILIES, "rate", f"{__name__}:Rate")
    with pytest.raises(StudyError, match=message):
        analysis(name, **settings).to_statsmodels(*arguments)


def test_em_has_a_twin_where_it_fits_its_filled_table():
    study = analysis("binomial", variants=["em"])
    np.testing.assert_allclose(study.to_statsmodels("em").params, study.tidy()["estimate"], rtol=1e-6)
