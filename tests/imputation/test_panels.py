"""`chained` on clusters whose rows follow one another in time."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import gapfit
from gapfit.design.model_frame import Problem
from gapfit.imputation.panels import in_order


def long(**columns):
    """A table in long form, unit by unit, from arrays of shape (waves, units)."""
    count, units = columns["y"].shape
    given = {"g": np.arange(units).repeat(count), "t": np.tile(np.arange(count), units)}
    return pd.DataFrame(given | {name: values.T.ravel() for name, values in columns.items()})


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def autocorrelated(rng, correlation, shape):
    values = rng.standard_normal(shape)
    for wave in range(1, len(values)):
        values[wave] = correlation * values[wave - 1] + np.sqrt(1 - correlation**2) * values[wave]
    return values


def after_leaving(frame, leaves):
    """A mask of the rows that follow one after which a unit `leaves`."""
    return leaves.groupby(frame["g"]).cumsum() - leaves > 0


def analyzed(frame, formula, iterations=8, **keys):
    """Short chains, unless a test bears on how long they must be."""
    return gapfit.analyze(frame, formula, variants={"chained": {"m": 5, "iterations": iterations}}, cluster="g", **keys)


def assert_like_the_full_data(full, holes, formula, iterations=8, **keys):
    """Every term is within 2.5 of its standard errors, and the run is valid. Returns the imputations."""
    holed = full.assign(**{name: full[name].mask(rows) for name, rows in holes.items()})
    analysis = analyzed(holed, formula, iterations, **keys)
    found = analysis.tidy().set_index("term")
    expected = gapfit.analyze(full, formula, variants=["listwise"], cluster="g", **keys).tidy().set_index("term")
    distances = (found["estimate"] - expected["estimate"]) / found["std_error"]
    assert (distances.abs() < 2.5).all(), distances
    assert analysis.glance()["inference"].item() == "valid", analysis.glance()["summary"].item()
    return analysis.imputations()


def order(frame, formula):
    return in_order(Problem.bind(frame, gapfit.Study(formula=formula, cluster="g")))


@pytest.mark.parametrize("times", ["irregular", "none", "absent rows"])
def test_a_predictor_that_acts_on_the_next_wave_is_told_by_it(times):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5, 800))
    full = long(x=x[1:], y=x[:-1] + 0.5 * x[1:] + 0.5 * rng.standard_normal((4, 800)))
    if times == "irregular":
        full["t"] = rng.exponential(size=(800, 4)).cumsum(axis=1).ravel()
    if times == "absent rows":
        full = full[rng.random(len(full)) > 0.3]
    holes = {"x": expit(2 * full.groupby("g")["y"].shift(-1) - 1) > rng.random(len(full))}
    full, formula = (full, "y ~ x") if times == "none" else (shuffled(full), "y ~ x + t")
    assert "'x' in the wave before" in assert_like_the_full_data(full, holes, formula).choices["x"]


def test_a_predictor_that_acts_late_and_by_a_curve_is_told_by_it():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((7, 600))
    full = long(x=x[3:], y=x[:-3] + np.abs(x[2:-1]) + 0.5 * x[3:] + 0.5 * rng.standard_normal((4, 600)))
    holes = {"x": expit(2 * full.groupby("g")["y"].shift(-3) - 1) > rng.random(len(full))}
    choice = assert_like_the_full_data(full, holes, "y ~ x + t").choices["x"]
    assert "'x' in the wave before, 'x' 3 waves before" in choice


def test_a_predictor_that_follows_the_last_outcome_keeps_its_random_slope():
    rng = np.random.default_rng(0)
    (x, y), (level, slope, own) = rng.standard_normal((2, 5, 1500)), 0.5 * rng.standard_normal((3, 1500))
    for wave in range(5):
        x[wave] = 0.7 * x[wave] + (0.4 * y[wave - 1] if wave else 0) + 0.5 * (level + own)
        y[wave] += (0.4 + slope) * x[wave] + level
    full = long(x=x, y=y)
    holes = {"x": expit(1.5 * full.groupby("g")["y"].shift() - 1) > rng.random(len(full))}
    choice = assert_like_the_full_data(shuffled(full), holes, "y ~ x + t + (1 + x | g)").choices["x"]
    assert "'y' in the wave before" in choice and "weighed by the analysis model" in choice


@pytest.mark.parametrize("case", ["drop-out among absent rows", "returns"])
def test_autocorrelated_waves_keep_their_means_and_their_correlation(case):
    rng = np.random.default_rng(0)
    full = long(y=autocorrelated(rng, 0.7, (6, 2000)))
    full = full[rng.random(len(full)) > 0.3 * (case != "returns")]
    leaves = expit(1.5 * full["y"] - 2) > rng.random(len(full))
    holes, steps = after_leaving(full, leaves), full.groupby("g")["t"].diff().clip(upper=2)
    if case == "returns":
        holes = leaves.groupby(full["g"]).shift(fill_value=False) & (full["t"] % 2 == 1)
    full = full.assign(t="visit " + full["t"].astype(str))
    imputations = assert_like_the_full_data(shuffled(full), {"y": holes}, "y ~ t", 8 if case == "returns" else "auto")

    def correlations(frame):
        """Of the holes with the row before, one wave back and further."""
        return frame["y"][holes].groupby(steps).corr(frame.groupby("g")["y"].shift())

    found = np.mean([correlations(imputations.complete(k).sort_index()) for k in range(5)], axis=0)
    np.testing.assert_allclose(found, correlations(full), atol=0.1)


def test_a_level_that_follows_its_last_value_is_not_taken_for_a_trait_of_the_unit():
    rng = np.random.default_rng(0)
    y = 1.0 * (rng.random((5, 3000)) < 0.3)
    for wave in range(1, 5):
        y[wave] = rng.random(3000) < expit(3 * y[wave - 1] - 1.8)
    full = long(y=y)
    holes = after_leaving(full, 0.04 + 0.45 * full["y"] > rng.random(len(full)))
    imputations = assert_like_the_full_data(full, {"y": holes}, "y ~ C(t)", family="binomial", iterations="auto")
    filled = np.hstack([imputations.complete(k)["y"].to_numpy().reshape(-1, 5).T for k in range(5)])
    gone = np.tile(holes.to_numpy().reshape(-1, 5)[:, 4], 5)
    relapses = filled[4, gone & (filled[:3].sum(axis=0) > 1) & (filled[3] == 0)]
    assert relapses.mean() == pytest.approx(expit(-1.8), abs=0.07)  # a trait would make them twice as common


def test_a_bias_from_lags_that_no_model_can_learn_is_doubted():
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal((2, 5, 1500))
    frame = long(x=x[1:], z=z[1:], y=x[:-1] * z[:-1] + 0.5 * x[1:] + 0.5 * rng.standard_normal((4, 1500)))
    holes = expit(2 * frame.groupby("g")["y"].shift(-1) * frame["z"] - 1) > rng.random(len(frame))
    found = analyzed(frame.assign(x=frame["x"].mask(holes)), "y ~ x + z + t").glance().iloc[0]
    assert found["inference"] == "doubtful" and "The fills of 'x' bias 'Intercept'" in found["summary"]


def test_named_waves_follow_the_rows():
    frame = long(y=np.random.default_rng(0).standard_normal((3, 30))).assign(t=["start", "middle", "end"] * 30)
    clusters = order(frame, "y ~ t")
    assert clusters.time == "t" and clusters.neighbours["before"][:6].tolist() == [-1, 0, 1, -1, 3, 4]


@pytest.mark.parametrize("stray", [0, np.nan])
def test_one_repeated_or_blank_wave_leaves_it_a_panel(stray):
    frame = long(y=np.random.default_rng(0).standard_normal((3, 200))).assign(t=[0, stray, 2] + [0, 1, 2] * 199)
    assert order(frame, "y ~ t").time == "t"


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(2, 9))
def test_times_that_keep_their_distance_order_the_rows_however_those_are_listed(seed, count):
    rng = np.random.default_rng(seed)
    x, y = rng.standard_normal((2, count, 200))
    frame = shuffled(long(x=x, y=y, t=rng.uniform(0.7, 1.3, (count, 200)).cumsum(axis=0)))
    assert order(frame, "y ~ x + t").positions.tolist() == (frame.index % count).tolist()


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(2, 12), st.sampled_from([[], ["y"], ["x"], ["kind", "x"]]))
def test_rows_that_are_exchangeable_or_sorted_by_what_is_modelled_have_no_order(seed, count, keys):
    rng = np.random.default_rng(seed)
    (x, z, y), (level, slope) = rng.standard_normal((3, count, 300)), rng.standard_normal((2, 300))
    y += x + level + slope * z + z**2
    frame = long(x=np.where(rng.random(x.shape) < expit(y - 2), np.nan, x), z=z, y=y, kind=rng.random(x.shape) < 0.5)
    assert order(frame.sort_values(["g", *keys]), "y ~ x + z + kind").waves is None


@pytest.mark.parametrize("declared", [False, True])
def test_waves_that_only_the_alphabet_orders_are_doubted(declared):
    rng, months = np.random.default_rng(0), ["Jan", "Feb", "Mar", "Apr"]
    holed = long(y=np.where(rng.random((4, 200)) < 0.2, np.nan, autocorrelated(rng, 0.8, (4, 200))))
    holed["t"] = months * 200
    found = analyzed(shuffled(holed), "y ~ t", columns={"t": {"levels": months}} if declared else {}).glance().iloc[0]
    assert (found["inference"], "columns.t.levels" in found["summary"]) == (
        ("valid", False) if declared else ("doubtful", True)
    )


def test_levels_that_every_cluster_has_once_are_not_doubted_as_waves():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 4, 200)) + rng.standard_normal((2, 1, 200))
    frame = long(x=np.where(rng.random(x.shape) < expit(y - 1), np.nan, x), y=y + np.arange(4)[:, None])
    frame["t"] = ["car", "home", "life", "pet"] * 200
    assert analyzed(frame, "y ~ x + t").glance()["inference"].item() == "valid"


@pytest.mark.parametrize(
    "names",
    [["wave 9", "wave 10", "wave 11"], ["Q3 2020", "Q4 2020", "Q1 2021"], ["2020-9-30", "2020-10-1", "2021-1-1"]],
)
def test_waves_follow_the_numbers_in_their_names(names):
    frame = shuffled(long(y=np.random.default_rng(0).standard_normal((3, 30))).assign(t=names * 30))
    assert order(frame, "y ~ t").positions.tolist() == (frame.index % 3).tolist()


def with_last_outcome(units):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 5, units))
    for wave in range(1, 5):
        y[wave] += 0.6 * y[wave - 1] + 0.6 * x[wave]
    return rng, long(x=x[1:], y=y[1:], last=y[:-1])


@pytest.mark.parametrize("form", ["lag", "running total", "newest first"])
def test_no_model_reads_its_own_outcome_in_the_next_wave(form):
    rng, full = with_last_outcome(600)
    if form == "running total":
        full["last"] = full.groupby("g")["last"].cumsum()
    if form == "newest first":
        full["t"] *= -1
    clusters = order(full, "y ~ last + x + t")
    assert clusters.echoes == {("last", "y")} and clusters.positions[:4].tolist() == [0, 1, 2, 3]
    if form == "lag":
        holes = {"x": expit(full["y"] - 1) > rng.random(len(full))}
        assert "'last'" not in assert_like_the_full_data(full, holes, "y ~ last + x + t").choices["x"]


def test_the_fills_of_a_lag_are_those_of_its_source():
    rng, full = with_last_outcome(300)
    gone = after_leaving(full, expit(1.5 * full["y"] - 2) > rng.random(len(full)))
    holes = {"y": gone, "last": gone | (rng.random(len(full)) < 0.1)}
    filled = assert_like_the_full_data(full, holes, "y ~ last + x + t").complete(1)
    last, y = (filled[name].to_numpy().reshape(-1, 4) for name in ("last", "y"))
    assert np.isfinite(last).all() and (last[:, 1:] == y[:, :-1]).all()


@pytest.mark.parametrize("fault", ["not exact", "no first value"])
def test_an_echo_whose_fills_do_not_follow_its_source_is_doubted(fault):
    rng, frame = with_last_outcome(60)
    frame["last"] = np.exp(frame["last"]).mask(rng.random(len(frame)) < 0.2)
    if fault == "no first value":
        frame["last"] = frame.groupby("g")["y"].shift()
    found = analyzed(frame, "y ~ last + t", iterations=2)
    assert "'last' is worked out from 'y' in the wave before" in found.glance()["summary"].item()
