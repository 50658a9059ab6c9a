"""What a notebook shows, the study's `level`, and fitting many models to one set of imputations."""

import doctest
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gapfit
from gapfit.analysis import answers
from gapfit.errors import GapfitWarning, StudyError

FIGURES = ["estimate", "std_error", "df", "conf_low", "conf_high", "fmi"]


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 300
    x, z, w = rng.normal(size=(3, n))
    y = x + z + rng.normal(size=n)
    columns = {"x": np.where(rng.random(n) < 0.2, np.nan, x), "z": z, "w": w, "y": y, "high": (y > 0) * 1}
    return pd.DataFrame(columns | {"g": rng.choice(["a", "<b>", "c", None], n), "site": np.arange(n) % 30})


@pytest.fixture(scope="module")
def imputations(table):
    return gapfit.impute(table, formula="y ~ x * z + g", m=3)


def test_the_examples_run():
    failed, attempted = doctest.testmod(answers)
    assert attempted and not failed


def test_a_printed_analysis_shows_its_errors(table):
    analysis = gapfit.analyze(table, "y ~ x + g", variants={"listwise": {}, "chained": {"m": 3}}, level=0.9)
    listwise, chained = (row for _, row in analysis.tidy().query("term == 'x'").iterrows())
    text, page = repr(analysis), analysis._repr_html_()
    assert text.startswith(str(analysis.summary("chained"))) and re.search(r"\[0\.05 +0\.95\]", text)
    summarized, beside = (re.findall(r"\d[\d.]*", line) for line in text.splitlines() if line.startswith("x "))
    shown = [chained[name] for name in ("estimate", "std_error", "conf_low", "conf_high")]
    assert [float(summarized[k]) for k in (0, 1, 5, 6)] == pytest.approx(shown, rel=1e-3)
    assert float(beside[1]) == pytest.approx(listwise["std_error"], rel=1e-2)
    assert summarized[1] in page and "g[&lt;b&gt;]" in page and "g[<b>]" not in page


def test_the_level_is_that_of_every_interval(table):
    def at(level):
        variants = {"listwise": {}, "chained": {"m": 2, "tipping": {"column": "x", "terms": ["x"], "reach": 0.1}}}
        return gapfit.analyze(table, "y ~ x", variants=variants, level=level)

    wide, narrow = at(0.95), at(0.5)
    tidy = narrow.tidy()
    np.testing.assert_allclose(tidy["conf_high"] - tidy["estimate"], stats.t.ppf(0.75, tidy["df"]) * tidy["std_error"])
    assert narrow.glance()["r_squared_low"][1] > wide.glance()["r_squared_low"][1]
    assert narrow.fits("chained").tipping_curve.query("shift == 0")["conf_low"].item() == tidy["conf_low"][3]
    mixed = [gapfit.analyze(table, "y ~ z + (1 | site)", variants="listwise", level=k).tidy() for k in (0.5, 0.95)]
    assert mixed[0]["conf_high"].iloc[-1] < mixed[1]["conf_high"].iloc[-1]
    widths = [gapfit.analyze(table, "y ~ x", variants="listwise", level=k).simulate(repetitions=2) for k in (0.5, 0.95)]
    np.testing.assert_allclose(widths[0].terms["width"] / widths[1].terms["width"], 0.675 / 1.97, rtol=0.01)
    assert widths[0].level == 0.5
    with pytest.raises(StudyError, match="level"):
        at(95)


def test_a_model_of_imputations_is_the_pooled_fits_to_their_tables(table, imputations):
    import statsmodels.formula.api as smf

    same = gapfit.analyze(table, "y ~ x * z + g", variants={"chained": {"m": 3}})
    pd.testing.assert_frame_equal(gapfit.analyze(imputations).tidy(), same.tidy())
    smaller = gapfit.analyze(imputations, "y ~ g + x", columns={"g": {"levels": ["c", "a", "<b>"]}})
    pooled = gapfit.pool([smf.ols("y ~ C(g, levels=['c', 'a', '<b>']) + x", each).fit() for each in imputations])
    np.testing.assert_allclose(smaller.tidy()[FIGURES], pooled[FIGURES], rtol=1e-7)
    assert smaller.glance()["inference"].tolist() == ["valid"]


@pytest.mark.parametrize(
    ("formula", "settings", "fault"),
    [
        ("y ~ x * g", {}, "the term 'x:g'"),
        ("y ~ x + I(x**2) + w", {}, r"the terms 'I\(x \*\* 2\)', 'w'"),
        ("high ~ x", {"family": "binomial"}, "the outcome 'high'"),
        ("y ~ x + (1 | site)", {}, "the clusters of 'site'"),
        ("y ~ x + offset(w)", {}, r"offset\(w\)"),
        ("y ~ x", {"where": "w > 0"}, "a model of its own where w > 0"),
    ],
)
def test_a_model_that_the_fills_did_not_allow_for_is_doubtful(imputations, formula, settings, fault):
    with pytest.warns(GapfitWarning, match=f"do not allow for {fault}"):
        analysis = gapfit.analyze(imputations, formula, **settings)
    assert analysis.glance()["inference"].tolist() == ["doubtful"]
    assert re.search(fault, " ".join(repr(analysis).split()))


def test_a_model_that_uses_no_fill_is_not_doubted(imputations):
    assert gapfit.analyze(imputations, "y ~ z * w").glance()["inference"].tolist() == ["valid"]


def test_imputations_that_cannot_serve_are_refused(table):
    imputations = gapfit.impute(table, formula="y ~ x", m=2)
    with pytest.raises(StudyError, match="'g' has holes that these imputations do not fill"):
        gapfit.analyze(imputations, "y ~ x + g")
    with pytest.raises(StudyError, match="None of the variants 'listwise' would use"):
        gapfit.analyze(imputations, "y ~ x", variants=["listwise"])


def test_a_scorers_methods_take_a_dataframe(table):
    scorer = gapfit.analyze(table, "y ~ x + g").scorer()
    np.testing.assert_array_equal(scorer.predict(table), scorer.score(table)["prediction"])
    pd.testing.assert_frame_equal(pd.DataFrame(scorer.explain(table)), scorer.contributions(table))
    np.testing.assert_allclose(scorer.design(table) @ scorer.params, scorer.predict(table))
    assert scorer.offsets(table) == {} and not scorer.refuses(table).any()
