import numpy as np
import pandas as pd
import pytest

import gapfit


def sample(seed=0, n=400):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    y = 3 + x + 2 * z + rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "y": np.where(rng.logistic(size=n) < x - 0.5, np.nan, y)})


def test_the_interval_for_a_mean_covers_the_truth():
    def interval(seed):
        table = gapfit.analyze(sample(seed), "y ~ 1", auxiliary="x", variants={"propensity": {"m": 10}}).tidy()
        return table.conf_low.item() < 3 < table.conf_high.item()

    assert np.mean([interval(seed) for seed in range(200)]) == pytest.approx(0.95, abs=0.046)  # 3 Monte Carlo errors


def test_slopes_are_biased_and_labelled_so():
    analysis = gapfit.analyze(sample(n=5000), "y ~ x + z", variants={"propensity": {"m": 3}})
    fits = analysis.fits("propensity")
    assert analysis.tidy().set_index("term").estimate["z"] < 1.5
    assert (fits.inference, fits.estimates[0].n_rows) == ("biased", 5000)


def test_a_fill_is_an_observed_value_from_the_same_fifth():
    frame = sample()[["x", "y"]]
    done, fifth = gapfit.impute(frame, "propensity", m=1).complete(0), pd.qcut(frame.x, 5)
    assert done.groupby(fifth).y.nunique().sum() == done.y.nunique()
    assert set(done.y) == set(frame.y.dropna())


def test_donors_are_bootstrapped():
    frame = pd.DataFrame({"y": np.r_[np.arange(20.0), [np.nan] * 2000]})
    means = gapfit.impute(frame, "propensity", m=200).imputed.fills["y"].mean(axis=1)
    assert means.std() == pytest.approx(np.arange(20).std() / np.sqrt(20), rel=0.15)


def test_an_earlier_columns_fills_place_the_rows_of_a_later_one():
    frame = sample(n=5000)[["x", "y"]]
    dropouts = frame.y.isna() & (frame.index % 4 == 0)
    done = gapfit.impute(frame.assign(x=frame.x.mask(dropouts)), "propensity", m=1).complete(0)
    assert done[dropouts].corr().loc["x", "y"] > 0.25


def test_a_group_with_no_donors_borrows_and_says_so():
    frame = sample().assign(y=lambda frame: frame.z.mask(frame.x > 0))
    imputations = gapfit.impute(frame[["x", "y"]], "propensity", m=2)
    assert imputations.complete(0).y.notna().all()
    assert [event.kind for event in imputations.events] == ["few_donors"]
