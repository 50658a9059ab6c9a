from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import gapfit
from gapfit.profiling import Profile
from gapfit.store.codec import decode, encode
from outside import data, reference

NAN = np.nan


def holed(mask):
    values = np.random.default_rng(0).normal(size=mask.shape)
    return pd.DataFrame(np.where(mask, NAN, values)).add_prefix("x")


@pytest.mark.parametrize("name", ["airquality", "hmeq"])
def test_flux_matches_mice(name):
    table, expected = gapfit.profile(data(name)).tidy().set_index("column"), reference("patterns")[name]["flux"]
    for ours, theirs in ((1 - table["share"], "pobs"), (table["influx"], "influx"), (table["outflux"], "outflux")):
        assert ours.to_dict() == pytest.approx(expected[theirs], abs=1e-12)


def test_patterns_match_mice():
    expected = reference("patterns")
    profile, air = gapfit.profile(data("airquality")), expected["airquality"]
    theirs = pd.DataFrame(air["patterns_1_is_observed"], columns=air["columns"])[list(profile.incomplete)] == 0
    assert (profile.patterns.tolist(), list(profile.pattern_counts)) == (theirs.to_numpy().tolist(), air["counts"])
    loans = gapfit.profile(data("hmeq"), "BAD ~ .", family="binomial")
    assert (loans.n_patterns, loans.n_complete, loans.monotone) == (expected["hmeq"]["n_patterns"], 3364, False)


@pytest.mark.parametrize(
    ("case", "name"), [("first_four", "airquality"), ("all_six", "airquality"), ("monotone", "airquality_monotone")]
)
def test_littles_test_matches_r(case, name):
    expected = reference("em_mvn")[case]
    profile, theirs = gapfit.profile(data(name)[expected["columns"]]), expected["little_mcar"]
    ours = profile.little
    assert (ours.statistic, ours.df, ours.p_value) == pytest.approx(
        (theirs["statistic"], theirs["df"], theirs["p"]), rel=1e-6
    )
    assert profile.monotone == (case == "monotone")


@given(arrays(bool, st.tuples(st.integers(1, 30), st.sampled_from([1, 2, 4, 70]))))
def test_counts_agree_with_pandas(mask):
    frame = holed(mask)
    profile, gaps = gapfit.profile(frame), frame.isna()
    assert list(profile.columns["missing"]) == list(gaps.sum())
    assert dict(profile.rows.to_numpy()) == gaps.sum(axis=1).value_counts().to_dict()
    assert profile.n_complete == len(frame.dropna())
    ordered = gaps[list(profile.incomplete)].to_numpy()
    distinct, counts = np.unique(ordered, axis=0, return_counts=True)
    ours = zip(map(tuple, profile.patterns), profile.pattern_counts, strict=True)
    assert dict(ours) == dict(zip(map(tuple, distinct), counts, strict=True))
    assert profile.monotone == (ordered[:, :-1] <= ordered[:, 1:]).all()
    np.testing.assert_array_equal(profile.both_missing, ordered.T.astype(int) @ ordered)
    np.testing.assert_allclose(profile.correlation, pd.DataFrame(ordered).corr(), atol=1e-12)
    sizes = np.diff([*profile.block_starts, len(frame)])
    assert (sizes >= 5).all()
    if len(frame) >= 5:
        np.testing.assert_allclose(sizes @ profile.gap_map, gaps.sum())


def test_only_the_commonest_patterns_are_kept():
    mask = np.random.default_rng(1).random((3_000, 40)) < 0.2
    mask[-50:] = False
    profile = gapfit.profile(holed(mask))
    assert profile.n_patterns == len(np.unique(mask, axis=0))
    assert (profile.patterns.shape, profile.gap_map.shape) == ((1_000, 40), (200, 40))
    assert profile.pattern_counts[0] >= 50
    assert not profile.patterns[0].any()


def test_a_formula_chooses_the_columns_and_listwise_ignores_auxiliary_ones():
    frame = pd.DataFrame({"y": [1, 2, NAN, 4], "x": [NAN, 1, 2, 3], "aux": [1, NAN, 2, 3], "unused": NAN})
    profile = gapfit.profile(frame, "y ~ x", auxiliary="aux")
    assert (list(profile.columns["column"]), profile.n_complete) == (["y", "x", "aux"], 2)


def test_structural_blanks_are_not_holes():
    rng = np.random.default_rng(2)
    married = rng.random(2_000) < 0.5
    lost = married & (rng.random(2_000) < 0.2)
    spouse = np.where(married & ~lost, rng.normal(size=2_000), NAN)
    frame = pd.DataFrame({"married": married, "age": 40 + 10 * married + rng.normal(size=2_000), "spouse": spouse})
    assert gapfit.profile(frame).columns["finding"].iloc[2] == "depends on others"
    profile = gapfit.profile(frame, columns={"spouse": {"applies_when": "married"}})
    row = profile.columns.iloc[2]
    assert (row["missing"], row["not_applicable"], row["finding"]) == (lost.sum(), (~married).sum(), "no evidence")
    assert profile.n_complete == 2_000 - lost.sum()


def test_codes_are_counted_by_token_and_by_reason():
    frame = pd.DataFrame({"x": [-1, -1, -2, 5, NAN], "z": range(5)})
    profile = gapfit.profile(frame, columns={"x": {"missing_codes": {-1: "no file", -2: "refused"}}})
    assert profile.reasons.to_numpy().tolist() == [["x", "no file", 2], ["x", "refused", 1]]
    assert dict(profile.tokens[["token", "count"]].to_numpy()).items() >= {"-1": 2, "-2": 1}.items()
    assert list(profile.columns["column"]) == ["x", "z"]


def awkward():
    rng = np.random.default_rng(3)
    gaps = rng.random((3, 100)) < 0.3
    return pd.DataFrame(
        {
            "y": rng.normal(size=100),
            "<b>x</b>": np.where(gaps[0], NAN, rng.normal(size=100)),
            "name": pd.Series([f"Secret{i}" for i in range(100)]).mask(gaps[1]),
            "when": pd.Series(pd.date_range("2020-01-01", periods=100, tz="UTC")).mask(gaps[2]),
            "empty": NAN,
            "constant": 0.1,
            "huge": np.where(gaps[1], NAN, rng.normal(size=100) * 1e25),
            "words": rng.choice(["a", "b", "c"], 100),
        }
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [0, 1, 7, 100])
@pytest.mark.parametrize(
    ("formula", "settings", "said"),
    [
        (None, {}, "Little's test"),
        ("y ~ .", {"key": "name"}, ""),
        ("y ~ whenn + when", {}, "Did you mean 'when'?"),
        ("absent ~ .", {}, "cannot be compared with 'absent'"),
        ("name ~ .", {}, "is an identifier"),
        ("words ~ .", {}, ""),
        ("empty ~ .", {"family": "binomial"}, "No level of it"),
        ("empty ~ .", {"exposure": "y"}, ""),
        ("constant ~ .", {}, ""),
        ("y ~ .", {"family": "binomial"}, "No level of it"),
        ("log(words) ~ .", {}, "holds levels"),
        ("y ~ .", {"family": "cox", "event": "words"}, "is not numeric"),
        ("y ~ .", {"family": "cox", "event": "constant"}, ""),
        ("y ~ .", {"columns": {"when": {"applies_when": "words == 'no'"}}}, "has no level 'no'"),
    ],
)
def test_bad_data_is_described_and_never_shown(rows, formula, settings, said):
    profile = gapfit.profile(awkward().head(rows), formula, **settings)
    assert profile.n_rows == rows
    assert len(profile.tidy()) == len(profile.columns)
    assert rows < 100 or said in repr(profile)
    assert "<b>" not in profile._repr_html_()
    values = [getattr(profile, field.name) for field in fields(profile)]
    assert "Secret" not in "".join(v.to_csv() if isinstance(v, pd.DataFrame) else str(v) for v in values)


@pytest.mark.parametrize("rows", [0, 1, 100])
def test_a_profile_survives_the_store(rows):
    profile = gapfit.profile(awkward().head(rows), "y ~ .")
    files = encode(profile)
    loaded = decode(Profile, lambda name: bytes(files[name]))
    pd.testing.assert_frame_equal(loaded.tidy(), profile.tidy())
    np.testing.assert_equal((loaded.patterns, loaded.gap_map), (profile.patterns, profile.gap_map))
    assert repr(loaded) == repr(profile)


def test_tables_with_nothing_to_profile():
    assert "no holes" in gapfit.profile(pd.DataFrame({"x": [1, 2]})).verdict
    assert "no rows" in gapfit.profile(pd.DataFrame()).verdict
    assert "no column" in gapfit.profile(pd.DataFrame({"x": [1, 2]}), "a ~ b").verdict


def test_many_columns_and_levels():
    rng = np.random.default_rng(4)
    frame = holed(rng.random((100, 200)) < 0.2)
    assert set(gapfit.profile(frame, "x0 ~ .").columns["finding"]) == {"no evidence"}
    frame = holed(rng.random((10_000, 2)) < 0.2).assign(code=rng.integers(2_000, size=10_000).astype(str))
    assert "20 commonest levels of 'code'" in repr(gapfit.profile(frame, columns={"code": {"type": "categorical"}}))
