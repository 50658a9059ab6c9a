from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, xlogy

import gapfit
from gapfit.errors import FitError, StudyError
from gapfit.fitting import binning
from gapfit.store.codec import decode, encode

FORMULA = "risky ~ x + z + job + grade + flag + mortgage + income + since + twin + ratio + log(amount)"


def analysis_of(frame, formula, fit=(), **more):
    variants = {"scorecard": {"fit": dict(fit)}}
    return gapfit.analyze(frame, formula, **{"family": "binomial", "variants": variants} | more)


def card_of(frame, formula, fit=(), **more):
    return analysis_of(frame, formula, fit, **more).scorer("scorecard")


def points_of(scorer, variable):
    """The points of a number's bins of values."""
    return scorer.points_table().dropna(subset="lower").query("variable == @variable")["points"].to_numpy()


@pytest.fixture(scope="module")
def card(risky, rules):
    return card_of(risky, FORMULA, {"points": 500, "odds": 10, "double_every": 40}, columns=rules)


def by_hand(table, row):
    """A validator's sum, from the words of the table alone."""
    with np.errstate(all="ignore"):
        row = row | {"ratio": np.float64(row["amount"]) / row["count"], "log(amount)": np.log(row["amount"])}
    total = table["points"].iloc[0]
    for name, bins in table[1:].groupby("variable"):
        value, points = row[name], dict(zip(bins["bin"], bins["points"], strict=True))
        if name == "income" and value in (-1, -99.9):
            found = "Missing (refused, code -1)" if value == -1 else "Missing (unknown, code -99.9)"
        elif pd.isna(value) or value == "":
            found = "Not applicable" if name == "mortgage" and row["home"] == "rent" else "Missing"
        elif name in ("job", "grade", "flag"):
            level = '"Missing"' if value == "Missing" else f"{value:g}" if name == "grade" else str(value)
            found = next((text for text in points if level in text.split(", ")), None)
        else:
            read = pd.Timestamp if name == "since" else float
            found = next((text for text in points if value not in (np.inf, -np.inf) and holds(text, value, read)), None)
        total += points.get(found, points["Anything else"])
    return total


def holds(text, value, read):
    low, _, high = text.removeprefix("from ").removesuffix(" up").partition("below ")
    is_interval = text.startswith(("from ", "below "))
    return text == "Any value" or (
        is_interval and (not low or value >= read(low.removesuffix(" to "))) and (not high or value < read(high))
    )


def test_the_table_adds_up_to_the_score_and_the_score_gives_the_prediction(card, new):
    table, scores = card.points_table(), card.score(new)
    assert table.groupby("variable")["points"].any()[["x", "job", "mortgage", "income", "since", "ratio"]].all()
    assert [by_hand(table, row) for row in new.to_dict("records")] == scores["points"].tolist()
    np.testing.assert_allclose(scores["prediction"], 1 / (1 + 10 * 2 ** ((scores["points"] - 500) / 40)), rtol=1e-12)
    np.testing.assert_allclose(card.contributions(new).sum(axis=1), logit(scores["prediction"]), atol=1e-9)
    stored = encode(card)
    pd.testing.assert_frame_equal(decode(type(card), lambda name: bytes(stored[name])).score(new), scores)


def test_evidence_and_information_follow_from_the_counts(card, risky):
    table = card.points_table().query("variable == 'income' and rows > 0")
    assert table["bin"].tolist()[-3:] == ["Missing", "Missing (refused, code -1)", "Missing (unknown, code -99.9)"]
    assert table["events"].iloc[-2] == risky["risky"][risky["income"] == -1].sum()
    bad, good = table["events"] / risky["risky"].sum(), (table["rows"] - table["events"]) / (1 - risky["risky"]).sum()
    np.testing.assert_allclose(table["woe"], np.log(good / bad))
    np.testing.assert_allclose(table["information_value"], (good - bad) @ np.log(good / bad))
    assert card.score(risky)["prediction"].mean() == pytest.approx(risky["risky"].mean(), abs=0.01)


@pytest.mark.parametrize("formula", ["risky ~ z + exp(z) + I(z / count)", "risky ~ I(z / count) + z"])
def test_each_use_of_a_column_has_its_own_bin_of_blanks(risky, formula):
    table = card_of(risky, formula).points_table()[1:]
    assert (table.groupby("variable")["rows"].sum() == len(risky)).all()


def test_a_special_code_is_a_reason(card, risky):
    reasons = card.score(risky[risky["income"] == -1], reasons=3).filter(like="reason")
    assert (reasons == "income is missing (refused, code -1)").any(axis=1).all()


def test_units_origins_reference_levels_and_row_order_change_nothing(risky):
    formula, moved = "risky ~ x + z + job", risky.assign(x=3 - 70 * risky["x"], z=risky["z"] / 900 + 1)
    other = card_of(moved[::-1], formula, columns={"job": {"levels": ["smith", "o'brien; --", "clerk", "Missing"]}})
    pd.testing.assert_frame_equal(other.contributions(moved), card_of(risky, formula).contributions(risky))


def test_weights_that_are_said_to_be_counts_are_repeated_rows(risky):
    repeated = card_of(risky.loc[risky.index.repeat(risky["count"])], "risky ~ x + z + job").points_table()
    weighted = card_of(risky, "risky ~ x + z + job", weights="count", errors="model").points_table()
    pd.testing.assert_frame_equal(weighted, repeated)


def test_the_options_bind():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(1, 5, 4_000)})
    frame["y"] = (rng.random(4_000) < expit((frame["x"] - 2.5) ** 2 - 2)).astype(int)
    assert (np.diff(points_of(card_of(frame, "y ~ x"), "x")) < 0).all()
    assert set(np.sign(np.diff(points_of(card_of(frame, "y ~ x", {"monotone": False}), "x")))) == {-1, 1}
    forced = points_of(card_of(frame, "y ~ I(-x)", {"monotone": {"x": "increasing"}}), "I(-x)")
    assert len(forced) > 2 and (np.diff(forced) > 0).all()
    assert (np.diff(points_of(card_of(frame, "y ~ x", {"monotone": {"x": "decreasing"}}), "x")) > 0).all()
    assert len(points_of(card_of(frame, "y ~ x", {"max_bins": 3}), "x")) == 3
    assert card_of(frame, "y ~ x", {"min_share": 0.2}).points_table().dropna(subset="lower")["rows"].min() >= 800


def test_a_shuffled_outcome_is_predicted_no_better_than_by_chance():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2_000, 8))).add_prefix("x").mask(rng.random((2_000, 8)) < 0.1)
    frame = frame.assign(g=rng.integers(0, 80, 2_000), y=rng.integers(0, 2, 2_000))
    metrics = analysis_of(frame, "y ~ .", columns={"g": {"type": "categorical"}}).comparison().metrics
    auc = metrics.query("rows == 'all' and metric == 'auc'").iloc[0]
    assert abs(auc["value"] - 0.5) < 3 * auc["std_error"] < 0.05


def test_what_is_left_out_is_said(risky):
    events = analysis_of(risky, "risky ~ x * z + years + income", columns={"income": {"missing_codes": [-1, -99.9]}})
    said = " ".join(events.events()["message"])
    assert all(words in said for words in ("omits 'x:z'", "'years' does not separate", "share the scorecard's bin"))


@pytest.mark.parametrize(
    ("more", "error", "words"),
    [
        ({"family": "gaussian"}, StudyError, "log-odds"),
        ({"link": "probit"}, StudyError, "log-odds"),
        ({"variants": {"scorecard": {"method": "mean"}}}, (StudyError, FitError), "takes no method: mean"),
        ({"fit": {"monotone": {"xx": "increasing"}}}, FitError, "Did you mean 'x'"),
        ({"fit": {"monotone": {"job": "increasing"}}}, FitError, "no order"),
        ({"fit": {"monotone": {"z": "increasing"}}}, FitError, "does not follow it one way"),
    ],
)
def test_what_cannot_be_a_scorecard_is_refused(risky, more, error, words):
    with pytest.raises(error, match=words):
        card_of(risky, "risky ~ x + job + abs(z)", **more)


@settings(max_examples=40)
@given(seed=st.integers(0, 10_000), max_bins=st.integers(2, 5))
def test_no_monotone_binning_is_better(seed, max_bins):
    counts = np.random.default_rng(seed).integers(1, 60, (7, 2)).astype(float)

    def worth(starts):
        bins = np.add.reduceat(counts, starts)
        rises, cuts = (np.diff(bins[:, 1] / bins.sum(axis=1)) > 0).all(), len(starts) - 1
        return (
            xlogy(bins, bins / bins.sum(axis=1, keepdims=True)).sum() - cuts - np.log(6) * (cuts > 0)
            if rises
            else -np.inf
        )

    best = max(worth([0, *cuts]) for k in range(max_bins) for cuts in combinations(range(1, 7), k))
    assert worth(binning.runs(counts, (1,), max_bins, 0)) == pytest.approx(best)


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=2, unique=True).map(sorted))
def test_a_cut_parts_its_two_values(pair):
    assert pair[0] < binning.cut_between(*pair) <= pair[1]


def test_a_turn_in_risk_that_monotone_bins_hide_is_said():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.uniform(18, 80, 2_000), "x": rng.normal(size=2_000)})
    frame["y"] = (rng.random(2_000) < expit(((frame["age"] - 49) / 18) ** 2 - 3 + frame["x"])).astype(int)
    for fit, expected in (({}, ["age"]), ({"monotone": {"age": "none"}}, [])):
        said = analysis_of(frame, "y ~ age + x", fit).events()["message"]
        assert said.str.extract(r"falls and rises with '(\w+)'")[0].dropna().tolist() == expected


def test_cuts_are_for_a_pencil():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(35, 8, 6_000), "days": rng.integers(0, 200, 6_000)})
    frame["y"] = (rng.random(6_000) < expit(frame["x"] / 8 + frame["days"] / 60 - 7)).astype(int)
    frame["day"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(frame["days"], "D")
    cuts = card_of(frame, "y ~ x + day").points_table().groupby("variable")["lower"]
    for name, decimals in {"x": 3, "day": 0}.items():
        own = cuts.get_group(name).dropna()
        assert len(own) > 4 and own.round(decimals).equals(own)
