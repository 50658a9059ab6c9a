"""A new fit is one object and one entry: a toy stump, with no coefficients, goes from the study to published scores."""

from dataclasses import replace

import numpy as np
import pytest

import gapfit
from dagster_gapfit import build_definitions
from gapfit.errors import StudyError
from gapfit.example import loan_book
from gapfit.fitting import FITS, Fit, variants_of
from gapfit.graph.runs import recipe_version
from gapfit.graph.stages import stage_graph
from gapfit.imputation import Options
from gapfit.models import Estimate
from gapfit.publishing.exports import model_sql

DATA = loan_book(400)
STUDY = {"formula": "age ~ income", "comparison": {"folds": 2}}


class StumpOptions(Options):
    cut: float = 50.0


def learn_stump(fitter, options, workers):
    estimates = []
    for table in map(fitter.table, range(fitter.imputed.m)):
        y, high = fitter.problem.response(table).y, table["income"] > options.cut
        nodes = {"cut": np.array(options.cut), "leaves": np.array([y[~high].mean(), y[high].mean()])}
        estimates.append(Estimate((), (), np.empty(0), np.empty((0, 0)), len(y), len(y) - 2.0, nuisance=nodes))
    return tuple(estimates)


def predict_stump(estimate, design, table, offset):
    return estimate.nuisance["leaves"][(table["income"] > estimate.nuisance["cut"]).astype(int)]


def learn_halved(fitter, options, workers):
    return tuple(replace(fit, params=fit.params / 2) for fit in map(fitter.fit_one, range(fitter.imputed.m)))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FITS, "stump", Fit("One split.", learn_stump, StumpOptions, predict_stump))
    monkeypatch.setitem(FITS, "halved", Fit("Shrunk by half.", learn_halved))


def load(variants, **more):
    return gapfit.load_study(STUDY | {"variants": variants} | more)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("chained", {}, ("chained", "ml")),
        ("chained", {"fit": "ml"}, ("chained", "ml")),
        ("chained", {"fit": {"kind": "Stump"}}, ("chained", "stump")),
        ("ml", {}, ("informative", "ml")),
        ("stump", {"fit": {"cut": 3}}, ("informative", "stump")),
        ("stump", {"method": "mean"}, ("mean", "stump")),
        ("mine", {"fit": "stump"}, ("informative", "stump")),
    ],
)
def test_what_is_not_stated_follows_from_the_name(name, given, expected):
    variant = variants_of(load({name: given}))[name]
    assert (variant.method_name, variant.fit_name) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"fit": "stmp"}, "In variants.mine: there is no fit 'stmp'. Did you mean 'stump'"),
        ({"fit": {"kind": "ml", "cut": 1}}, "In variants.mine.fit: unknown key 'cut'"),
        ({"fit": {"kind": "stump", "cut": "high"}}, "In variants.mine.fit.cut"),
        ({"method": "fiml", "fit": "stump"}, "fiml fits by its own likelihood"),
    ],
)
def test_a_wrong_fit_is_refused(given, message):
    with pytest.raises(StudyError, match=message):
        load({"mine": given})


def test_a_misspelt_method_does_not_become_informative():
    with pytest.raises(StudyError, match=r"no method 'chaned'\. Did you mean 'chained'"):
        load({"chaned": {"fit": "ml"}})


def test_a_fit_changes_its_own_stage_alone():
    def recipes(given):
        study = load({"mean": given})
        return [recipe_version(study, stage_graph(study)[name]) for name in ("imputed/mean", "fits/mean", "comparison")]

    plain, stump, other = map(recipes, ({}, {"fit": "stump"}, {"fit": {"kind": "stump", "cut": 1}}))
    assert plain == recipes({"fit": {"kind": "ml"}})
    assert [len(set(each)) for each in zip(plain, stump, other, strict=True)] == [1, 3, 3]


def test_other_coefficients_score_linearly_but_support_no_inference():
    variants = {"chained": {"m": 2, "fit": "halved"}, "informative": {}, "halved": {}}
    analysis = gapfit.analyze(DATA, **STUDY, variants=variants)
    halved, whole = (analysis.scorer(name) for name in ("halved", "informative"))
    assert halved.kind == "linear"
    np.testing.assert_allclose(halved.score(DATA)["prediction"], whole.score(DATA)["prediction"] / 2)
    assert analysis.fits("chained").inference == "biased"
    with pytest.raises(StudyError, match="gives no valid tests"):
        analysis.test("income")


def test_a_version_holds_scorers_of_different_kinds(tmp_path, monkeypatch):
    DATA.to_csv(tmp_path / "loans.csv", index=False)
    variants = {"stump": {}, "informative": {}, "chained": {"m": 2, "fit": "stump"}}
    study = load(variants, source=tmp_path / "loans.csv", store=tmp_path / "store", publish={"variant": "stump"})
    assert build_definitions(study).resolve_implicit_global_asset_job_def().execute_in_process().success

    model = gapfit.load_model(tmp_path / "store")
    assert [model.scorer(name).kind for name in variants] == ["stump", "linear", "stump"]
    known = DATA.dropna(subset="age")
    expected = known.groupby(known["income"] > 50)["age"].transform("mean")
    np.testing.assert_allclose(model.score(known)["prediction"], expected)
    for asked in (None, "stump"):
        with pytest.raises(StudyError, match="stump model has no SQL form"):
            model_sql(model, asked)
    model.manifest.settings["publish"]["variant"] = None  # as if the comparison had chosen it
    assert model_sql(model)[0] == "informative"

    monkeypatch.delitem(FITS, "stump")
    model = gapfit.load_model(tmp_path / "store")
    assert model.scorer("informative").score(known)["prediction"].notna().all()
    with pytest.raises(StudyError, match="no fit 'stump'"):
        model.score(known)
