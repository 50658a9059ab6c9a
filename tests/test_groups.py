"""Groups and clusters beyond the fit: scores, SQL, the comparison, the report, the profile and the simulation."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.design.model_frame import Problem
from gapfit.evaluation.simulation.holes import plan_holes
from gapfit.report.groups import describe_groups
from gapfit.scoring import Scorer, to_sql
from gapfit.store.codec import decode, encode


def branches(seed=0, groups=40, size=10):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    frame = pd.DataFrame(
        {"branch": [f"b'{k}" for k in g], "x": rng.normal(size=len(g)), "c": rng.normal(size=groups)[g]}
    )
    effects = rng.normal(size=(groups, 2))[g]
    return frame.assign(
        y=(1 + effects[:, 1] / 2) * frame["x"] + frame["c"] + 2 * effects[:, 0] + rng.normal(size=len(g))
    )


def analyze(frame, formula="y ~ x + c + (1 + x | branch)", **settings):
    return gapfit.analyze(frame, formula, variants=["informative"], **settings)


def test_a_known_group_gets_its_effects_and_any_other_none():
    analysis = analyze(branches(groups=2_100, size=3))  # more levels than a predictor may have
    files = encode(analysis.scorer())
    scorer = decode(Scorer, lambda name: bytes(files[name]))
    new = pd.DataFrame({"branch": ["b'7", "elsewhere", None], "x": 2.0, "c": 0.0})
    fixed, own = analysis.tidy()["estimate"][:2], analysis.group_effects().query('level == "b\'7"')["estimate"]
    scores, expected = scorer.score(new), fixed @ [1, 2] + np.array([own @ [1, 2], 0, 0])
    assert scores["prediction"].to_numpy() == pytest.approx(expected)
    assert [flag.partition(",")[0] for flag in scores["flags"]] == ["", "branch: new group", "branch: blank"]
    assert scorer.contributions(new)["branch"].tolist() == pytest.approx([own @ [1, 2], 0, 0])
    with duckdb.connect() as database:
        database.execute("CREATE TABLE t (i INTEGER, branch TEXT, x DOUBLE, c DOUBLE)")
        database.execute("INSERT INTO t VALUES (0, 'b''7', 2, 0), (1, 'elsewhere', 2, 0), (2, NULL, 2, 0)")
        assert np.ravel(database.execute(f"SELECT {to_sql(scorer)} FROM t ORDER BY i").fetchall()) == pytest.approx(
            expected
        )


def test_numbers_name_groups_even_if_they_look_like_codes_for_missing():
    frame = branches().assign(branch=np.repeat([*range(1, 40), 9999], 10))
    assert analyze(frame).group_effects()["level"].iloc[-1] == "9999"


def test_a_padded_label_is_its_group_in_python_and_in_sql():
    scorer = analyze(branches().assign(branch=np.arange(400) // 10), "y ~ x + (1 | branch)").scorer()
    new = pd.DataFrame({"branch": ["3", " 3", "3.0 ", "  ", "3 3"], "x": 1.0})
    scores = scorer.score(new)
    assert scores["prediction"][:3].nunique() == 1
    assert [flag.partition(",")[0] for flag in scores["flags"]] == ["", "", "", "branch: blank", "branch: new group"]
    with duckdb.connect() as database:
        database.register("t", new.astype({"branch": object}))
        in_sql = np.ravel(database.execute(f"SELECT {to_sql(scorer)} FROM t").fetchall())
    assert in_sql == pytest.approx(scores["prediction"].to_numpy())


def test_the_comparison_predicts_known_groups_unless_asked_for_new_ones():
    frame = branches().assign(policy=np.arange(400) // 2)
    known, new = (analyze(frame, comparison=asked).comparison() for asked in ({}, {"predicts": "new"}))
    assert (known.predicts, new.predicts) == ("known", "new")
    assert "predicts known groups" in known.folds and "predicts new groups" in new.folds
    assert 2 * known.losses["informative"].mean() < new.losses["informative"].mean()
    assert analyze(frame, comparison={"group": "branch"}).comparison().losses.equals(new.losses)
    renewals = analyze(frame, cluster="policy").comparison()
    assert renewals.predicts == "known" and "keep each 'policy' together" in renewals.folds


def test_a_large_table_is_compared_on_whole_groups():
    frame = branches(groups=300, size=5)
    held_out = analyze(frame, "y ~ x + (1 | branch)", comparison={"max_rows": 500}).comparison().losses.index
    assert len(held_out) < 700 and set(frame["branch"][held_out].value_counts()) == {5}


def test_the_report_names_groups_but_not_people():
    def shown(frame):
        return str(describe_groups("informative", analyze(frame).group_effects(), frame["branch"]))

    frame = branches(groups=12).assign(branch=np.repeat([f"site{k}" for k in range(12)], 10))
    assert "site3" in shown(frame) and "site3" not in shown(frame.assign(branch=frame["branch"] + "@example.org"))


def test_the_profile_takes_holes_in_random_clusters_for_random_and_still_finds_a_pattern():
    def finds(frame, **settings):
        profile = analyze(frame, "y ~ x + c", **settings).profile()
        return "are not completely at random" in profile.verdict, profile.little.p_value < 0.05

    tables = [branches(seed, size=20) for seed in range(20)]
    holed = [frame.assign(c=frame["c"].mask(frame.index < 240)) for frame in tables]
    assert (np.sum([finds(frame) for frame in holed], axis=0) >= 10).all()
    assert (np.sum([finds(frame, cluster="branch") for frame in holed], axis=0) <= 3).all()
    assert finds(tables[0].assign(y=tables[0]["y"].mask(tables[0]["x"] > 0.5)), cluster="branch") == (True, True)


@pytest.mark.parametrize("mechanism", ["patterns", "mcar", "mar"])
def test_a_simulation_blanks_a_clusters_own_column_for_all_its_rows(mechanism):
    frame = branches()
    frame = frame.assign(c=frame["c"].mask(frame.index < 100), x=frame["x"].mask(frame.index % 5 == 0))
    study = gapfit.load_study({"formula": "y ~ x + c", "cluster": "branch", "simulation": {"mechanism": mechanism}})
    problem = Problem.bind(frame, study)
    rule, rows = plan_holes(problem, problem.is_complete, study.simulation)[1], np.arange(240)
    shares = pd.DataFrame(rule(rows, rows // 8, np.random.default_rng(0))).groupby(rows // 8).mean()
    assert set(shares["c"]) == {0, 1} and shares["x"].between(0.1, 0.9).any()


def test_a_simulation_counts_a_group_that_is_drawn_twice_as_two():
    terms = analyze(branches(), "y ~ x + c + (1 | branch)").simulate(repetitions=20, mechanism="mcar").tidy()
    control = terms[terms["variant"] == terms["variant"][0]].set_index("term")
    width = analyze(branches(), "y ~ x + c + (1 | branch)").tidy().set_index("term").eval("conf_high - conf_low")
    assert control["width"]["Intercept"] == pytest.approx(width["Intercept"], rel=0.1)  # not so if they are merged
    spread = control.loc["sd(Intercept | branch)"]
    assert abs(spread["bias"]) < 4 * spread["bias_mc_error"]


def test_a_method_with_a_likelihood_of_its_own_is_compared_as_the_mixed_model_that_it_fits():
    losses = gapfit.analyze(branches(), "y ~ x + (1 | branch)", variants=["em", "mean"]).comparison().losses
    assert losses["em"].to_numpy() == pytest.approx(losses["mean"].to_numpy())
