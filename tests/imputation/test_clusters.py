"""`chained` on rows that come in clusters."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import gapfit
from benchmarks.problems import clustered_problem
from gapfit.design.clusters import Clusters
from gapfit.imputation.chained.effects import _inverse_roots


class Draws:
    """Normal draws for each row, and for each cluster."""

    def __init__(self, clusters, size, seed=0):
        self.rng, self.g = np.random.default_rng(seed), np.arange(clusters).repeat(size)

    def row(self):
        return self.rng.standard_normal(len(self.g))

    def cluster(self):
        return self.rng.standard_normal(self.g[-1] + 1)[self.g]

    def mean(self, values):
        return pd.Series(values).groupby(self.g).transform("mean").to_numpy()

    def chance(self, log_odds):
        return self.rng.random(len(self.g)) < expit(log_odds)

    def tables(self, holes, **columns):
        full = pd.DataFrame(columns | {"g": self.g})
        return full, full.assign(**{name: full[name].mask(rows) for name, rows in holes.items()})


def analyzed(frame, formula, options=None, **keys):
    return gapfit.analyze(frame, formula, variants={"chained": {"m": 5, **(options or {})}}, cluster="g", **keys)


def assert_like_the_full_data(full, holed, formula, **keys):
    """Every term is within 3 of its standard errors, and the run is valid."""
    analysis = analyzed(holed, formula, **keys)
    found = analysis.tidy().set_index("term")
    expected = gapfit.analyze(full, formula, variants=["listwise"], cluster="g", **keys).tidy().set_index("term")
    distances = (found["estimate"] - expected["estimate"]) / found["std_error"]
    assert (distances.abs() < 3).all(), distances
    assert analysis.glance()["inference"].item() == "valid", analysis.glance()["summary"].item()
    return analysis


def schools(clusters=40, size=8):
    """`w` and `kind` describe a school. Some rows lack them, and so do some whole schools."""
    d = Draws(clusters, size)
    x, w, kind = d.row() + d.cluster(), d.cluster(), np.where(d.cluster() > 0, "town", "village")
    holes = {name: (d.cluster() > 0.7) | (d.row() > 0.5) for name in ("w", "kind")} | {"x": d.row() > 0.7}
    full, holed = d.tables(holes, y=x + w + d.cluster() + d.row(), x=x, w=w, kind=kind)
    order = d.rng.permutation(len(full))
    return full.iloc[order], holed.iloc[order]


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z + (1 | g)"])
@pytest.mark.parametrize("skewed", [False, True])
def test_a_contextual_effect_that_the_formula_lacks_survives(formula, skewed):
    d = Draws(600, np.tile([1, 2, 12], 200))
    x, z = d.row(), d.cluster() + d.row()
    y = x + 0.5 * z + 1.5 * d.mean(z) + 0.5 * d.cluster() + (np.exp(0.7 * d.row()) if skewed else d.row())
    assert_like_the_full_data(*d.tables({"z": d.chance(0.4 * (y - y.mean()))}, y=y, x=x, z=z), formula)


def test_a_random_slope_keeps_its_variance():
    d = Draws(200, 15)
    x = d.row()
    y = (1 + 0.8 * d.cluster()) * x + d.cluster() + d.row()
    assert_like_the_full_data(*d.tables({"x": d.chance(0.5 * y)}, y=y, x=x), "y ~ x + (1 + x | g)")


def test_binary_outcomes_in_small_clusters_show_no_bias():
    """Normal approximations to the effects are at their worst here."""
    d = Draws(4000, 5)
    x, w = d.cluster() + d.row(), d.cluster()
    y = 1.0 * d.chance(-1 + 0.6 * x + 0.7 * w + 1.5 * d.cluster())
    holes = {"x": d.chance(2 * y - 1), "w": d.cluster() + 2 * d.mean(y) > 1.3}
    assert_like_the_full_data(*d.tables(holes, y=y, x=x, w=w), "y ~ x + w + (1 | g)", family="binomial")


def test_levels_and_counts_with_exposure_keep_their_clustering():
    d = Draws(150, 12)
    k = np.array(list("abc"))[np.argmax([2 * d.cluster() + d.row() for _ in range(3)], axis=0)]
    years = d.rng.uniform(0.2, 2, len(k))
    y = d.rng.poisson(years * np.exp(0.6 * (k == "b") + 0.6 * d.cluster()))
    full, holed = d.tables({"k": d.row() > 0.2}, y=y, k=k, years=years)
    analysis = assert_like_the_full_data(full, holed, "y ~ k + (1 | g)", family="poisson", exposure="years")
    right = (analysis.imputations().complete(0)["k"] == k)[holed["k"].isna()].mean()
    assert right > 0.55  # fills that ignore the clusters get about 0.37


@pytest.mark.parametrize("slope", [0.0, 0.4])
def test_dropping_out_of_a_panel_does_not_bias_the_trend(slope):
    d = Draws(800, 5)
    t = np.arange(4000) % 5
    noise = d.cluster() + slope * t * d.cluster() + 0.7 * d.row()
    leaves = d.chance(noise - 2).reshape(-1, 5)
    full, holed = d.tables({"y": (leaves.cumsum(axis=1) > leaves).ravel()}, y=0.3 * t + noise, t=t)
    analysis = assert_like_the_full_data(full, holed, "y ~ t")
    assert analysis.fits("chained").estimates[0].n_rows == 4000
    assert ("random slope" in analysis.imputations().choices["y"]) == bool(slope)
    dropped = analyzed(holed, "y ~ t", {"keep_missing_outcomes": False}).tidy().set_index("term")
    assert dropped.loc["t", "estimate"] < 0.3 - 5 * dropped.loc["t", "std_error"]


def test_a_cluster_that_lacks_a_column_altogether_gets_a_new_mean_in_each_imputation():
    d = Draws(60, 80)
    x = d.cluster() + d.row()
    holed = d.tables({"x": d.g < 20}, y=1.0 * d.chance(0.3 * x + d.cluster()), x=x)[1]
    imputations = analyzed(holed, "y ~ x", family="binomial").imputations()
    means = np.array([table.groupby("g")["x"].mean()[:20] for table in imputations])
    assert 0.7 < np.sqrt(means.var(axis=0, ddof=1).mean()) < 1.3  # the outcome says little, and the prior's is 1


@pytest.mark.parametrize("options", [{}, {"delta": {"w": 5, "kind": 2, "x": 1}}, {"compatible": False}])
def test_a_clusters_own_column_is_copied_or_else_drawn_once(options):
    full, holed = schools()
    imputations = analyzed(holed, "y ~ x + w + kind", options).imputations()
    for name in ("w", "kind"):
        known = holed.groupby("g")[name].transform("count") > 0
        for table in imputations:
            assert (table.groupby("g")[name].nunique(dropna=False) == 1).all()
            assert table[name][known].equals(full[name][known])
        assert len({tuple(table[name]) for table in imputations}) > 1


def test_a_tipping_search_shifts_only_the_clusters_that_have_no_value():
    holed = schools()[1].assign(w=lambda t: t["w"].fillna(t.groupby("g")["w"].transform("first")).fillna(0))
    holed["w"] = holed["w"].mask(holed.groupby("g").cumcount() > 3)
    analysis = analyzed(holed, "y ~ w", {"tipping": {"column": "w"}})
    assert analysis.fits("chained").tipping_curve.groupby("term")["estimate"].std().max() < 1e-9
    assert analysis.glance()["inference"].item() == "valid"


def test_a_copied_value_settles_where_another_column_applies():
    full, holed = schools()
    holed = holed.assign(x=holed["x"].where(full["kind"] == "town"))
    analysis = analyzed(holed, "y ~ x + kind", columns={"x": {"applies_when": "kind == 'town'"}})
    table = analysis.imputations().complete(0)
    assert table["x"].notna().equals(table["kind"] == "town")


def test_the_fills_do_not_depend_on_units_or_on_what_the_clusters_are_called():
    holed = schools()[1]
    other = holed.assign(x=7 - 100 * holed["x"], g="school " + (99 - holed["g"]).astype(str))
    first, second = (analyzed(t, "y ~ x + w", {"m": 2}).imputations().complete(1) for t in (holed, other))
    np.testing.assert_allclose((7 - second["x"]) / 100, first["x"], atol=1e-4)
    np.testing.assert_allclose(second["w"], first["w"], atol=1e-4)


def test_clusters_that_all_have_one_row_change_nothing():
    holed = schools()[1].assign(g=np.arange(320))
    alone = gapfit.analyze(holed, "y ~ x + w", variants={"chained": {"m": 5}}).imputations().complete(4)
    assert analyzed(holed, "y ~ x + w").imputations().complete(4).equals(alone)


def test_a_long_table_is_sampled_by_the_cluster(monkeypatch):
    for module in ("gapfit.imputation.chained", "gapfit.imputation.chained.sampler"):
        monkeypatch.setattr(f"{module}.MOST_ROWS", 1000)
    assert_like_the_full_data(*schools(300), "y ~ x + w + kind")


@pytest.mark.parametrize(
    ("options", "clusters", "words"),
    [({"columns": {"x": {"method": "pmm"}}}, 40, "plain recipe that fills 'x'"), ({}, 10, "clusters alone")],
)
def test_chained_is_doubtful_where_it_cannot_allow_for_the_clusters(options, clusters, words):
    glance = analyzed(schools(clusters, 20)[1], "y ~ x + w", options).glance()
    assert glance["inference"].item() == "doubtful" and words in glance["summary"].item()


@pytest.mark.parametrize("name", ["x", "y"])
def test_a_column_that_is_observed_once_in_each_cluster_is_doubtful(name):
    d = Draws(60, 3)
    x = d.cluster()
    holed = d.tables({name: np.arange(180) % 3 > 0}, y=x + d.cluster() + d.row(), x=x)[1]
    glance = analyzed(holed, "y ~ x", {"m": 2}).glance()
    assert glance["inference"].item() == "doubtful"
    assert f"{name!r} is never observed again in the same 'g'" in glance["summary"].item()


def test_a_predictor_that_is_observed_once_in_each_cluster_keeps_its_slope():
    d = Draws(400, 4)
    x = d.cluster() + 0.5 * d.row()
    holed = d.tables({"x": np.arange(1600) % 4 > 0}, y=x + 0.7 * d.cluster() + d.row(), x=x)[1]
    found = analyzed(holed, "y ~ x + (1 | g)", {"m": 3}).tidy().set_index("term")["estimate"]
    assert found["x"] == pytest.approx(1, abs=0.12)


def test_sampling_weights_inform_the_outcomes_that_stay_in_the_fit():
    d = Draws(900, 6)
    x = d.row()
    y = x + d.cluster() + d.row()
    chance = 0.1 + 0.8 * expit(2 * y + d.row())
    kept = d.rng.random(len(y)) < chance
    full, holed = (t[kept] for t in d.tables({"y": d.row() > 0}, y=y, x=x, w=1 / chance))
    found = analyzed(holed, "y ~ x", weights="w", errors="robust").tidy()
    expected = np.polyfit(full["x"], full["y"], 1, w=np.sqrt(full["w"]))[::-1]
    assert (abs(found["estimate"] - expected) < 1.5 * found["std_error"]).all()


def test_a_mistyped_cell_does_not_make_a_clusters_level_one_of_rows():
    d = Draws(200, 10)
    town = d.cluster() > 0
    kind = np.where(town ^ (np.arange(2000) == 39), "town", "village")
    holes = ((d.cluster() > 0.3) & (d.g != 3)) | (np.arange(2000) == 35)
    full, holed = d.tables({"kind": holes}, y=town + 0.5 * d.cluster() + d.row(), kind=kind)
    imputations = assert_like_the_full_data(full, holed, "y ~ kind").imputations()
    table = imputations.complete(0)
    assert table["kind"][30:40].equals(full["kind"][30:40])
    assert (table.groupby("g")["kind"].nunique() > 1).sum() == 1
    assert any("two values in 1 cluster, such as 3." in event.message for event in imputations.events)


def test_the_level_of_a_blank_cluster_changes_between_imputations():
    d = Draws(100, 20)
    x = 1.0 * d.chance(8 * d.cluster())
    holed = d.tables({"x": d.g < 30}, y=0.2 * x + d.cluster() + d.row(), x=x)[1]
    means = np.array([table.groupby("g")["x"].mean()[:30] for table in analyzed(holed, "y ~ x").imputations()])
    assert means.var(axis=0, ddof=1).mean() > 0.7 * means.var()  # the outcome says next to nothing


@pytest.mark.parametrize("summary", ["mean", "sum"])
def test_a_column_that_sums_up_an_incomplete_one_is_doubtful(summary):
    d = Draws(60, np.tile([2, 3, 4], 20))
    x = d.cluster() + d.row()
    whole = pd.Series(x).groupby(d.g).transform(summary)
    holed = d.tables({"x": d.row() > 0.7}, y=x - whole + d.row(), x=x, whole=whole)[1]
    glance = analyzed(holed, "y ~ x + whole", {"m": 2}).glance()
    assert glance["inference"].item() == "doubtful"
    assert "'whole' is the mean or the total of 'x'" in glance["summary"].item()


def test_the_self_check_counts_clusters_not_rows():
    analysis = analyzed(schools(100, 20)[1], "y ~ x")
    errors = analysis.imputations().diagnostics["self_check"]["complete_std_error"]
    np.testing.assert_allclose(errors, analysis.tidy()["std_error"], rtol=0.2)  # by rows they are under half that


def test_a_benchmark_problem_has_a_slope_for_each_truth():
    problem = clustered_problem(2)
    found = gapfit.analyze(problem.full, variants=["listwise"], **problem.settings).tidy().set_index("term")
    assert all(
        abs(found["estimate"][term] - slope) < 4 * found["std_error"][term] for term, slope in problem.truth.items()
    )


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(1, 5), st.integers(1, 12))
def test_the_clusters_arithmetic_is_that_of_numpy_and_pandas(seed, size, count):
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((count, size, size + 2))
    roots = _inverse_roots(precisions := factors @ factors.transpose(0, 2, 1) + 0.1 * np.eye(size))
    np.testing.assert_allclose(roots @ roots.transpose(0, 2, 1), np.linalg.inv(precisions), atol=1e-9)
    codes, values, rows = rng.integers(count, size=40), rng.standard_normal(40), rng.random(40) < 0.5
    clusters, series = Clusters("g", codes, count), pd.Series(values)
    np.testing.assert_allclose(clusters.means(values)[codes], series.groupby(codes).transform("mean"))
    assert set(np.flatnonzero(clusters.firsts(rows))) == set(series[rows].groupby(codes[rows]).head(1).index)
