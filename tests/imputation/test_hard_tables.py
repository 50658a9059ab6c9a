"""Tables on which simple imputers are biased. The default must agree with the fit to the table before its holes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gapfit
from benchmarks.intervals import fit
from outside import data

ROBUST = {"errors": "robust"}


def correlated(rng, n, r=0.5):
    first = rng.standard_normal(n)
    return first, r * first + np.sqrt(1 - r * r) * rng.standard_normal(n)


def chance_by(driver):
    return expit((driver - driver.mean()) / driver.std() - 0.4)


def skewed_pair_in_logs(rng, n):
    u, v = correlated(rng, n, 0.7)
    columns = {"y": u - v + 2 * rng.standard_normal(n), "a": 900 * np.exp(u), "b": np.exp(1.1 * v)}
    return columns, {"a": 0.45, "b": 0.3}, {"formula": "y ~ log(a) + log(b)"}


def skewed_pair_and_counts(rng, n):
    a, b = np.exp(0.9 * np.array(correlated(rng, n, 0.7)))
    columns = {"y": rng.poisson(np.exp(1 - 0.25 * a - 0.1 * b)), "a": a, "b": b}
    return columns, {"a": 0.3, "b": 0.3}, {"formula": "y ~ a + b", "family": "poisson"}


def ratio(rng, n):
    loan, value = 1e5 * np.exp(0.6 * np.array(correlated(rng, n, 0.75)))
    columns = {"y": 1.0 * (rng.random(n) < expit(1.2 * loan / value - 2)), "loan": loan, "value": value}
    return columns, {"loan": 0.3, "value": 0.3}, {"formula": "y ~ I(loan / value)", "family": "binomial"}


def weights_that_follow_the_outcome(rng, n):
    x, z = correlated(rng, 6 * n)
    y = 1.0 * (rng.random(6 * n) < expit(0.4 * x + 0.8 * z + 0.3 * x * z - 3.2))
    population = pd.DataFrame({"y": y, "x": x, "z": z, "w": 12 - 11 * y})
    columns = population[rng.random(6 * n) < 1 / population["w"]]
    return columns, {"z": 0.45}, {"formula": "y ~ x * z", "family": "binomial", "weights": "w", **ROBUST}


def skewed_errors(rng, n):
    x, z = correlated(rng, n)
    y = z - x + rng.lognormal(0, 0.9, n)
    return {"y": y, "x": x, "z": z}, {"z": chance_by(y)}, ROBUST


def median_of_skewed_errors(rng, n):
    return skewed_errors(rng, n)[0], {"z": 0.45}, {"family": "quantile"}


def curved_neighbours(rng, n):
    x = rng.standard_normal(n)
    z = 1.5 * np.abs(x) + 0.6 * rng.standard_normal(n)
    y = x + z + rng.standard_normal(n)
    return {"y": y, "x": x, "z": z}, {"z": chance_by(y)}, {}


def spread_that_follows_a_neighbour(rng, n):
    x = rng.uniform(-2, 2, n)
    z = np.exp(0.5 * x) * rng.standard_normal(n)
    y = x + z + rng.standard_normal(n)
    return {"y": y, "x": x, "z": z}, {"z": chance_by(y)}, {}


def raw_amount_in_a_logistic(rng, n):
    x, u = correlated(rng, n)
    y = 1.0 * (rng.random(n) < expit(0.4 * x - 0.6 * np.exp(u)))
    return {"y": y, "x": x, "z": 5e4 * np.exp(u)}, {"z": chance_by(2 * y + x)}, {"family": "binomial"}


def mostly_zeros(rng, n):
    x, u = correlated(rng, n)
    z = (u > 0.3) * rng.lognormal(0, 0.7, n)
    y = 2 * x + z + rng.standard_normal(n)
    return {"y": y, "x": x, "z": z}, {"z": chance_by(y)}, {}


def little_overlap(rng, n):
    (x, z), part = correlated(rng, n, 0.7), rng.random(n)
    return {"y": x + rng.standard_normal(n), "x": x, "z": z}, {"x": part < 0.47, "z": part > 0.53}, {}


def raw_amount_with_a_hidden_tail(rng, n):
    x, u = correlated(rng, n)
    y = x + 0.6 * np.exp(u) + 1.5 * rng.standard_normal(n)
    return {"y": y, "x": x, "z": np.exp(u)}, {"z": chance_by(y)}, {}


def formula_without_its_interaction(rng, n):
    x, z = correlated(rng, n)
    return {"y": x + z - 0.6 * x * z + rng.standard_normal(n), "x": x, "z": z}, {"z": chance_by(x)}, ROBUST


def hazard_on_the_wrong_scale(rng, n):
    x, u = correlated(rng, n)
    time, censored = rng.exponential(np.exp(0.3 * x - 0.6 * u)), rng.exponential(2, n)
    columns = {"y": np.minimum(time, censored), "event": 1 * (time <= censored), "x": x, "z": np.exp(0.7 * u)}
    return columns, {"z": 0.45}, {"family": "cox", "event": "event"}


def nearly_as_many_columns_as_rows(rng, n):
    x = rng.standard_normal((140, 50)) + 0.6 * rng.standard_normal((140, 1))
    columns = {f"x{k}": values for k, values in enumerate(x.T)}
    y = x[:, :4].sum(axis=1) + rng.standard_normal(140)
    return {"y": y, **columns}, dict.fromkeys(columns, 0.1), {"formula": "y ~ ."}


def tables(case, rows, seed=0):
    rng = np.random.default_rng(seed)
    columns, chances, settings = case(rng, rows)
    full = pd.DataFrame(columns)
    holed = full.assign(**{name: full[name].mask(rng.random(len(full)) < p) for name, p in chances.items()})
    return full, holed, {"formula": "y ~ x + z", **settings}


def against_the_full_fit(case, rows, seed=0, method="chained", m=5):
    """Each term's difference, its standard error, and the verdict."""
    full, holed, settings = tables(case, rows, seed)
    found, verdict = fit(holed, settings, method, seed, m=m)
    return found["estimate"] - fit(full, settings, "listwise")[0]["estimate"], found["std_error"], verdict


@pytest.mark.parametrize(
    "case",
    [
        skewed_pair_in_logs,
        skewed_pair_and_counts,
        ratio,
        weights_that_follow_the_outcome,
        skewed_errors,
        median_of_skewed_errors,
        curved_neighbours,
        spread_that_follows_a_neighbour,
        raw_amount_in_a_logistic,
        mostly_zeros,
        little_overlap,
    ],
)
def test_the_full_datas_fit_is_recovered(case):
    difference, error, _ = against_the_full_fit(case, 20_000)
    assert (difference.abs() < 3 * error).all(), difference / error


@pytest.mark.parametrize(
    "case", [raw_amount_with_a_hidden_tail, formula_without_its_interaction, hazard_on_the_wrong_scale]
)
def test_it_is_recovered_or_else_called_doubtful(case):
    # Rare, extreme fills make most of the hazard's error, and five imputations can miss them all.
    difference, error, verdict = against_the_full_fit(case, 30_000, m=20 if case is hazard_on_the_wrong_scale else 5)
    assert (difference.abs() < 3 * error).all() or verdict == "doubtful", difference / error


def test_little_overlap_gets_more_sweeps_unasked():
    def sweeps(case):
        _, holed, settings = tables(case, 2000)
        return gapfit.impute(holed, m=1, **settings).traces["iteration"].max()

    assert sweeps(little_overlap) >= 2 * sweeps(skewed_pair_and_counts)


def test_nearly_as_many_columns_as_rows_are_doubtful():
    assert against_the_full_fit(nearly_as_many_columns_as_rows, 140, m=2)[2] == "doubtful"


def test_the_bias_shrinks_with_the_rows_where_that_of_a_fixed_model_stays():
    def off(method, rows, repetitions):
        each = [against_the_full_fit(curved_neighbours, rows, seed, method, m=3)[0] for seed in range(repetitions)]
        return np.sqrt(np.mean(np.square(each)))

    assert off("chained", 64_000, 1) < off("chained", 1000, 6) / 2.5  # with no bias it would be an eighth
    assert off("regression", 64_000, 1) > off("regression", 1000, 6) / 2


@pytest.mark.parametrize("case", [skewed_pair_in_logs, skewed_pair_and_counts, ratio])
def test_skewed_columns_do_not_inflate_one_another(case):
    full, holed, settings = tables(case, 1000)
    for completed in gapfit.impute(holed, m=5, **settings):
        amounts = completed.drop(columns="y")
        assert ((amounts > 0) & (amounts < 10 * full[amounts.columns].max())).all(axis=None)


@pytest.mark.parametrize("terms", ["I(MORTDUE / VALUE) + DELINQ", "log(MORTDUE) + log(VALUE)"])
def test_home_equity_loans_with_amounts_in_a_ratio_or_in_logs(terms):
    frame = data("hmeq")
    analysis = gapfit.analyze(frame, f"BAD ~ {terms}", family="binomial", variants={"chained": {"m": 5}})
    assert np.isfinite(analysis.tidy()[["estimate", "std_error"]]).all(axis=None)
    for name in ("MORTDUE", "VALUE"):
        fills = analysis.imputations().imputed.fills[name]
        assert frame[name].min() / 10 < fills.min() and fills.max() < 3 * frame[name].max()
        assert 0.5 < np.median(fills) / frame[name].median() < 2


def test_fills_made_with_no_formula_keep_a_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 4000)
    z, blank = np.sin(1.5 * x) + 0.3 * rng.standard_normal(4000), rng.random(4000) < chance_by(x)
    completed = gapfit.impute(pd.DataFrame({"x": x, "z": np.where(blank, np.nan, z)}), m=1).complete(0)
    assert (completed["z"] - np.sin(1.5 * x))[blank].std() == pytest.approx(0.3, rel=0.15)


def test_a_cox_model_gives_the_same_numbers_twice():
    _, holed, settings = tables(hazard_on_the_wrong_scale, 1000)
    first, second, other = (fit(holed, settings, "chained", seed, m=3)[0] for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert not first.equals(other)
