import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import gapfit
from gapfit.core.workers import Threads
from gapfit.design.model_frame import Problem
from gapfit.errors import DataError, StudyError
from gapfit.evaluation.simulation import CONTROL, Simulation, simulate
from gapfit.evaluation.simulation.holes import plan_holes
from gapfit.store import codec


def xz(n, noise=1.0):
    x, other, e = np.random.default_rng(0).normal(size=(3, n))
    z = 0.4 * x + np.sqrt(0.84) * other
    return pd.DataFrame({"x": x, "z": z, "y": 3 + 5 * x + 7 * z + noise * e})


def run(frame, variants, formula="y ~ x + z", study=(), **settings):
    return gapfit.analyze(frame, formula, variants=variants, **dict(study)).simulate(**settings)


def rows_of(simulation, variant):
    return simulation.tidy().query("variant == @variant").set_index("term")


def covers(simulation, variant):
    """Whether every term's coverage is within 3.5 Monte Carlo errors of 95%."""
    rows = rows_of(simulation, variant)
    return bool(((rows["coverage"] - 0.95).abs() < 3.5 * np.sqrt(0.95 * 0.05 / rows["repetitions"])).all())


def blanks(frame, **settings):
    study = gapfit.load_study({"formula": "y ~ x + z", "simulation": settings})
    problem = Problem.bind(frame, study)
    rule = plan_holes(problem, problem.is_complete, study.simulation)[1]
    rows = np.arange(problem.is_complete.sum())
    return rule(rows, rows, np.random.default_rng(0))


@pytest.fixture(scope="module")
def mcar():
    variants = ["listwise", "mean", "informative", "regression"]
    return run(xz(100_000), variants, mechanism="mcar", columns="z", share=0.5, repetitions=150, max_rows=500)


def test_mean_fills_have_the_bias_that_algebra_gives(mcar):
    for variant in ("mean", "informative"):
        rows = rows_of(mcar, variant).loc[["x", "z"]]
        assert (np.abs(rows["bias"] - [150 / 23 - 5, 147 / 23 - 7]) < 4 * rows["bias_mc_error"]).all()
        assert rows.loc["x", "coverage"] < 0.02


def test_valid_methods_cover_and_half_the_rows_widen_intervals_by_root_two(mcar):
    assert covers(mcar, CONTROL) and covers(mcar, "listwise") and covers(mcar, "regression")
    assert mcar.glance().set_index("variant")["relative_width"]["listwise"] == pytest.approx(np.sqrt(2), rel=0.03)
    assert [event.kind for event in mcar.events] == ["rows_capped"]


def test_it_is_stored_and_shown(mcar):
    files = codec.encode(mcar)
    stored = codec.decode(Simulation, lambda name: bytes(files[name]))
    assert repr(stored) == repr(mcar) and "completely at random" in stored._repr_html_()


def test_holes_that_follow_the_outcome_bias_listwise_and_not_imputation():
    simulation = run(xz(5_000, 8), ["listwise", "regression"], columns="z", repetitions=100, max_rows=500)
    assert simulation.mechanism == "mar" and covers(simulation, "regression")
    assert rows_of(simulation, "listwise").loc["Intercept", "coverage"] < 0.3


def test_the_control_shows_a_model_that_undercovers_with_no_holes():
    frame = xz(2_000, 0)
    frame["y"] += frame["x"] ** 2 * np.random.default_rng(1).normal(size=2_000)
    plain, robust = (
        run(frame, ["listwise"], study={"errors": errors}, repetitions=100) for errors in ("model", "robust")
    )
    assert not covers(plain, CONTROL) and "control" in [event.kind for event in plain.events]
    assert covers(robust, CONTROL) and "control" not in [event.kind for event in robust.events]


def test_clusters_are_resampled_whole():
    frame = xz(200).loc[np.arange(200).repeat(5)].reset_index(names="family")
    simulation = run(frame, ["listwise"], study={"cluster": "family"}, repetitions=100)
    assert covers(simulation, CONTROL)


def test_curves_mean_the_same_in_every_resample():
    simulation = run(xz(4_000), ["listwise"], "y ~ poly(z, 2) + center(x)", mechanism="mcar", repetitions=100)
    assert covers(simulation, CONTROL) and covers(simulation, "listwise")


def test_a_principal_components_arbitrary_sign_is_no_bias():
    frame = xz(5_000).assign(z=lambda rows: -rows["z"] * rows["x"].std() / rows["z"].std())  # loadings of one size
    study = {"family": "pca", "standardize": False}
    assert covers(run(frame, ["listwise"], "~ x + z", study, mechanism="mcar", repetitions=100), "listwise")


@given(share=st.floats(0.05, 0.9), mechanism=st.sampled_from(["mcar", "mar", "nmar"]))
def test_each_mechanism_blanks_its_share_and_follows_its_driver(share, mechanism):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(10_000, 3)), columns=["x", "z", "y"])
    holes = blanks(frame, mechanism=mechanism, columns="z", share=share)["z"]
    assert holes.mean() == pytest.approx(share, abs=0.02)
    related = frame.corrwith(pd.Series(holes)) > 0.05
    assert related[related].index.tolist() == {"mcar": [], "mar": ["y"], "nmar": ["z"]}[mechanism]


def test_own_patterns_keep_their_shape_and_their_link_to_the_outcome():
    frame, rng = xz(10_000), np.random.default_rng(1)
    high = frame["y"] > frame["y"].quantile(0.8)
    frame.loc[rng.random(10_000) < np.where(high, 0.6, 0.1), ["x", "z"]] = np.nan
    holes, high = blanks(frame), high[frame["x"].notna()].to_numpy()
    assert (holes["x"] == holes["z"]).all()
    assert [holes["x"][high].mean(), holes["x"][~high].mean()] == pytest.approx([0.6, 0.1], abs=0.05)


def test_copies_that_keep_a_blanked_value_are_measured():
    simulation = run(xz(500), ["pmm"], mechanism="mcar", share=0.3, repetitions=20, m=2)
    assert simulation.twin_share == pytest.approx(1 - np.exp(-0.7), abs=0.04)  # the copies are Poisson
    assert "twins" in [event.kind for event in simulation.events]


def test_failures_are_counted_and_cost_the_others_nothing():
    simulation = run(xz(30), ["listwise", "mean"], mechanism="mcar", columns=["x", "z"], share=0.7, repetitions=30)
    failed = simulation.glance().set_index("variant")["failed"]
    assert failed["listwise"] > 0 == failed["mean"]
    assert rows_of(simulation, "listwise")["repetitions"]["Intercept"] == 30 - failed["listwise"]


def test_the_users_own_analysis_sees_the_holes():
    def mean_of_z(table):
        return {"z": table["z"].mean()}, [table["z"].var() / len(table)]

    study = {"analysis": mean_of_z}
    simulation = run(xz(2_000), ["listwise", "regression"], study=study, columns="z", repetitions=30, max_rows=300)
    bias = simulation.tidy().set_index("variant")["bias_in_sd"]
    assert bias["listwise"] < -2 and abs(bias["regression"]) < 4 / np.sqrt(30)


def test_threads_change_nothing(monkeypatch):
    monkeypatch.setattr("gapfit.core.workers._WORTH_THREADS", 0)
    study = gapfit.load_study({"formula": "y ~ x + z", "simulation": {"repetitions": 6}})
    assert_frame_equal(simulate(xz(200), study, Threads(3)).terms, simulate(xz(200), study).terms, check_exact=True)


@pytest.mark.parametrize(
    ("rows", "settings", "error", "words"),
    [
        (10, {}, DataError, "at least 20 complete rows"),
        (50, {"columns": "Z"}, StudyError, "Did you mean 'z'"),
        (50, {"mechanism": "patterns"}, StudyError, "no holes in 'x' to copy"),
        (50, {"mechanism": "patterns", "share": 0.2}, StudyError, "patterns decide the share"),
        (50, {"columns": ["x", "y", "z"]}, StudyError, "a column that stays complete"),
    ],
)
def test_bad_settings_are_named(rows, settings, error, words):
    with pytest.raises(error, match=words):
        run(xz(rows), ["mean"], **settings)
