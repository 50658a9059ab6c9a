import doctest
import subprocess
import sys
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import gapfit
from gapfit import example
from gapfit.errors import CheckError, DataError, FitError, StudyError
from gapfit.imputation import METHODS, Imputed, Method
from gapfit.pooling.joint import d3
from outside import data, program


@pytest.fixture(scope="module")
def loans():
    return example.loan_book(800)


def fitted(frame, **settings):
    return gapfit.analyze(frame, "default ~ income + age + purpose", family="binomial", **settings)


def test_tidy_has_the_promised_columns_and_variants(loans):
    table = fitted(loans).tidy()
    promised = ["variant", "term", "estimate", "std_error", "df", "p_value", "conf_low", "conf_high", "fmi"]
    assert list(table.columns[:9]) == promised
    assert list(table["variant"].unique()) == ["listwise", "informative", "mean", "chained"]
    assert table["fmi"].notna().equals(table["variant"] == "chained")
    np.testing.assert_allclose(table["ratio"], np.exp(table["estimate"]))


def test_tidy_loads_nothing_that_it_does_not_need():
    code = """
import sys, gapfit
gapfit.analyze(gapfit.example.loan_book(300), "default ~ income + age", family="binomial").tidy()
heavy = ("dagster", "great_expectations", "matplotlib", "sklearn", "gapfit.evaluation.comparison", "gapfit.profiling")
print([name for name in heavy if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize(
    "module", ["analysis.calls", "analysis.results", "pooling.rubin", "normal.estimation", "normal.little"]
)
def test_docstring_examples_run(module):
    failed, attempted = doctest.testmod(import_module(f"gapfit.{module}"))
    assert attempted and not failed


def test_the_studys_rules_apply(loans):
    with pytest.raises(CheckError, match="income"):
        fitted(loans, columns={"income": {"max_missing": 0.001}}).tidy()


def test_single_fills_come_from_the_rows_with_an_outcome():
    frame = pd.DataFrame({"y": [1, 2, 4, 3, 7, None], "x": [1, 2, 9, None, 4, 1000]})
    analysis = gapfit.analyze(frame, "y ~ x", variants=["mean", "median"])
    assert [analysis.imputations(name).complete(0)["x"][3] for name in ("mean", "median")] == [4, 3]
    assert list(analysis.glance()["n_rows"]) == [5, 5]
    assert "1 of 6 rows have no outcome" in analysis.events()["message"].str.cat()


def test_with_no_holes_every_variant_is_the_ordinary_fit():
    frame = example.loan_book(500, holes=False)
    theirs = smf.logit("default ~ income + age + purpose", frame).fit(disp=0)
    for _, rows in fitted(frame).tidy().groupby("variant"):
        np.testing.assert_allclose(np.sort(rows["estimate"]), np.sort(theirs.params), rtol=1e-6)
        np.testing.assert_allclose(np.sort(rows["std_error"]), np.sort(theirs.bse), rtol=1e-6)


def test_one_failing_variant_is_a_warning_and_all_are_an_error():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 4)), columns=["y", "a", "b", "c"])
    frame.loc[:32, "a"], frame.loc[33:65, "b"], frame.loc[66:, "c"] = np.nan, np.nan, np.nan
    with pytest.warns(gapfit.GapfitWarning, match="'listwise' failed: None of the 100 rows is complete"):
        assert "chained" in set(gapfit.analyze(frame, "y ~ a + b + c").tidy()["variant"])
    with pytest.raises(FitError, match="None of the 100 rows"):
        gapfit.analyze(frame, "y ~ a + b + c", variants=["listwise"]).tidy()


@pytest.mark.parametrize("given", [[[1, 2]], None, "data.csv"])
def test_the_data_must_be_a_frame(given):
    with pytest.raises(DataError, match="must be a pandas DataFrame"):
        gapfit.analyze(given, "y ~ x")


def test_a_new_method_is_one_entry(loans, monkeypatch):
    def zeros(job, options):
        table = job.problem.table
        return Imputed(fills={name: np.zeros((1, np.isnan(table[name]).sum())) for name in job.problem.incomplete})

    monkeypatch.setitem(METHODS, "zero", Method("Fills with zero.", "biased", impute=zeros))
    ours = gapfit.analyze(loans, "age ~ income", variants=["zero"]).tidy()["estimate"]
    np.testing.assert_allclose(ours, smf.ols("age ~ income", loans.fillna({"income": 0})).fit().params)


@pytest.mark.parametrize("method", ["D1", "D2", "D3"])
def test_joint_tests_on_identical_tables_are_the_ordinary_ones(method):
    frame = example.loan_book(2000, holes=False).assign(exposure=lambda f: f["age"] / 40)
    settings = {"family": "poisson", "exposure": "exposure", "variants": {"chained": {"m": 3, "joint_test": method}}}
    ours = gapfit.analyze(frame, "late_payments ~ credit_score + purpose", **settings).tests().iloc[0]
    full, null = (
        smf.poisson(f"late_payments ~ credit_score {more}", frame, exposure=frame["exposure"]).fit(disp=0)
        for more in ("+ purpose", "")
    )
    wald = full.wald_test_terms(scalar=True).table.loc["purpose", "statistic"]
    assert ours["method"] == method
    assert ours["statistic"] * ours["df1"] == pytest.approx(
        2 * (full.llf - null.llf) if method == "D3" else wald, rel=1e-5
    )


def test_d3_refits_each_completed_table(loans):
    analysis = fitted(loans, variants={"chained": {"m": 5}})
    tables = list(analysis.imputations())
    pairs = [
        [smf.logit(f"default ~ {terms}", t).fit(disp=0) for t in tables] for terms in ("income + age + purpose", "age")
    ]
    means = [np.mean([fit.params for fit in fits], axis=0) for fits in pairs]
    own = [2 * (a.llf - b.llf) for a, b in zip(*pairs, strict=True)]
    pooled = [2 * (a.model.loglike(means[0]) - b.model.loglike(means[1])) for a, b in zip(*pairs, strict=True)]
    expected = d3(np.array(own), np.array(pooled), len(means[0]) - 2)
    assert analysis.test("income", "purpose", method="D3").p_value == pytest.approx(expected.p_value, rel=1e-5)


class TestOwnAnalysis:
    def test_it_pools_as_the_built_in_family_does(self, loans):
        def ols(completed):
            return smf.ols("age ~ income + credit_score", completed).fit()

        settings = {"formula": "age ~ income + credit_score", "variants": ["listwise", "mean", "pmm"]}
        ours, built_in = (gapfit.analyze(loans, **settings, **more).tidy() for more in ({"analysis": ols}, {}))
        pd.testing.assert_frame_equal(ours.iloc[:, :9], built_in.iloc[:, :9], rtol=1e-6)

    def test_informative_coding_reaches_it(self, loans):
        def ols(completed):
            return smf.ols("age ~ income + Q('income Is Missing')", completed).fit()

        ours = gapfit.analyze(loans, "age ~ income", analysis=ols, variants=["informative"]).tidy()
        built_in = gapfit.analyze(loans, "age ~ income", variants=["informative"]).tidy()
        np.testing.assert_allclose(ours["estimate"], built_in["estimate"])

    def test_it_can_be_in_a_file_and_return_one_number(self, loans, tmp_path):
        (tmp_path / "mine.py").write_text(
            "def mean(t):\n    return {'mean': t.income.mean()}, t.income.var() / len(t)\n"
        )
        table = gapfit.analyze(loans, analysis=f"{tmp_path}/mine.py:mean", variants=["listwise", "chained"]).tidy()
        assert list(table["term"]) == ["mean", "mean"]
        assert (
            abs(table["estimate"][1] - example.loan_book(800, holes=False)["income"].mean()) < 3 * table["std_error"][1]
        )

    def test_a_wrong_return_value_is_explained(self, loans):
        with pytest.raises(FitError, match="k estimates and their k by k covariance"):
            gapfit.analyze(loans, analysis=lambda table: ([1, 2], [[1]]), variants=["mean"]).tidy()


class TestLongForm:
    def test_sas_style(self, loans):
        imputations = gapfit.impute(loans, m=2)
        long = imputations.long("sas")
        assert list(long["_Imputation_"].unique()) == [1, 2]
        np.testing.assert_array_equal(long["income"][800:], imputations.complete(1)["income"])

    def test_an_unknown_style_is_refused(self, loans):
        with pytest.raises(StudyError, match="'r' or 'sas'"):
            gapfit.impute(loans, m=1).long("stata")

    @pytest.mark.parametrize("factors", ["TRUE", "FALSE"])
    def test_mice_gets_back_every_imputed_level(self, tmp_path, factors):
        rng = np.random.default_rng(0)
        frame = pd.DataFrame({"x": rng.normal(size=80), "job": rng.choice(["clerk", 'o"b, jr', "smith"], 80)})
        imputations = gapfit.impute(frame.mask(rng.random(frame.shape) < 0.2), "pmm", m=2)
        imputations.export(tmp_path / "long.csv")
        script = f"""
            imp <- mice::as.mids(read.csv("long.csv", stringsAsFactors = {factors}))
            write.csv(mice::complete(imp, "long")[c("x", "job")], "back.csv", row.names = FALSE)
        """
        subprocess.run([program("Rscript"), "-e", script], cwd=tmp_path, check=True, capture_output=True)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "back.csv"), pd.concat(imputations, ignore_index=True))

    def test_a_real_na_is_not_written_as_rs_blank(self, tmp_path):
        frame = pd.DataFrame({"x": [np.nan, *range(19)], "region": ["NA", "EU"] * 10})
        with pytest.raises(DataError, match="'region' has the real value NA"):
            gapfit.impute(frame, "pmm", m=1).export(tmp_path / "long.csv")
        assert not list(tmp_path.iterdir())

    def test_mice_reads_it_and_pools_to_the_same_numbers(self, tmp_path):
        analysis = gapfit.analyze(
            data("nhanes2"), "chl ~ age + bmi", variants={"chained": {"keep_missing_outcomes": True}}
        )
        analysis.imputations().export(tmp_path / "long.csv")
        script = """
            long <- read.csv("long.csv", stringsAsFactors = TRUE)
            long$hyp <- NULL
            write.csv(summary(mice::pool(with(mice::as.mids(long), lm(chl ~ age + bmi)))), "pooled.csv")
        """
        subprocess.run([program("Rscript"), "-e", script], cwd=tmp_path, check=True, capture_output=True)
        theirs = pd.read_csv(tmp_path / "pooled.csv")[["estimate", "std.error", "df", "p.value"]]
        np.testing.assert_allclose(analysis.tidy()[["estimate", "std_error", "df", "p_value"]], theirs, rtol=1e-8)
