"""What every method in the registry owes its caller. A new method is picked up from there."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapfit
from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError, GapfitError
from gapfit.fitting import variants_of
from gapfit.imputation import METHODS
from gapfit.study import Study

ALL = {name: variants_of(Study(variants={name: {}}))[name].method for name in METHODS}
FILLING = [name for name, method in ALL.items() if method.impute and name != "fiml"]
MULTIPLE = [name for name in FILLING if ALL[name].multiple]


def options(method):
    return {"m": 3} if ALL[method].multiple else {}


def impute(frame, method, **settings):
    return gapfit.impute(frame, method, **{**options(method), **settings})


def holed(frame, share=0.2, seed=0, keep=()):
    blank = pd.DataFrame(np.random.default_rng(seed).random(frame.shape) < share, frame.index, frame.columns)
    blank[list(keep)] = False
    return frame.mask(blank)


def numbers(rows=120, seed=1):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(rows)
    z, w = 0.5 * x + rng.standard_normal(rows), np.exp(0.3 * x + rng.standard_normal(rows))
    return pd.DataFrame({"y": x + z + 0.3 * w + rng.standard_normal(rows), "x": x, "z": z, "w": w})


def every_dtype(rows=150):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(
        {
            "float": rng.standard_normal(rows),
            "small float": rng.standard_normal(rows).astype("float32"),
            "nullable float": pd.array(rng.standard_normal(rows), "Float64"),
            "count [n]": pd.array(rng.poisson(2, rows), "Int64"),
            "a|b `c`": pd.array(rng.choice(["u", "v", "Missing"], rows), TEXT),
            "<script>": pd.Series(rng.choice(["p", "q"], rows), dtype=object),
            "category": pd.Categorical(rng.choice([10, 2, 33], rows), [33, 2, 10, 99]),
            "ordered": pd.Categorical(rng.choice(["low", "mid", "high"], rows), ["low", "mid", "high"], ordered=True),
            "flag": pd.array(rng.random(rows) < 0.4, "boolean"),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            7: rng.integers(0, 50, rows),
        }
    )
    return holed(frame, 0.1, keep=[7]).set_axis([f"row {i // 2}" for i in range(rows, 0, -1)])


def assert_completes(frame, imputations):
    for completed in imputations:
        assert not completed.isna().any(axis=None)
        pd.testing.assert_frame_equal(completed.mask(frame.isna().to_numpy()), frame.mask(frame.isna().to_numpy()))
        assert completed.dtypes.equals(frame.dtypes)


@pytest.mark.parametrize("method", FILLING)
class TestImputers:
    def test_only_the_holes_change(self, method):
        frame = every_dtype()
        before = frame.copy(deep=True)
        assert_completes(frame, impute(frame, method))
        pd.testing.assert_frame_equal(frame, before, check_exact=True)

    def test_same_seed_same_result(self, method):
        frame = holed(numbers())
        first, second = (impute(frame, method, seed=5).complete(0) for _ in range(2))
        pd.testing.assert_frame_equal(first, second, check_exact=True)

    @pytest.mark.parametrize("scale", [1e-9, 1e9])
    def test_units_do_not_matter(self, method, scale):
        frame = holed(numbers())
        expected = impute(frame, method).complete(0)
        found = impute(frame.assign(z=frame["z"] * scale, w=frame["w"] * scale), method).complete(0)
        pd.testing.assert_frame_equal(found.assign(z=found["z"] / scale, w=found["w"] / scale), expected, rtol=1e-5)

    def test_constant_column(self, method):
        frame = holed(numbers().assign(same=0.1, word="a"))
        imputations = impute(frame, method)
        assert_completes(frame, imputations)
        np.testing.assert_allclose(imputations.complete(0)["same"], 0.1)

    def test_empty_column_is_named(self, method):
        with pytest.raises(DataError, match=r"'void' is empty in all 120 training rows"):
            impute(holed(numbers()).assign(void=np.nan), method)

    def test_duplicate_columns(self, method):
        frame = holed(numbers().assign(x2=lambda f: f["x"]))
        frame = frame.assign(z2=frame["z"])
        assert_completes(frame, impute(frame, method))

    def test_all_predictions_tie(self, method):
        frame = holed(numbers()[["z"]].assign(x=1.0), keep=["x"])
        assert_completes(frame, impute(frame, method))

    def test_more_columns_than_rows(self, method):
        frame = holed(pd.DataFrame(np.random.default_rng(3).standard_normal((12, 30))), 0.1)
        imputations = impute(frame, method)
        assert_completes(frame, imputations)
        assert imputations.complete(0).abs().max(axis=None) < 50

    def test_rare_levels_and_hundreds_of_them(self, method):
        rng = np.random.default_rng(4)
        frame = numbers(900).assign(many=[f"t{k}" for k in rng.integers(200, size=900)], rare="common")
        frame = holed(frame, 0.05)
        frame.loc[[3, 4], "rare"] = "seldom", "once"
        options = {"m": 1} if method in MULTIPLE else {}
        assert_completes(frame, impute(frame, method, **options))

    def test_structural_blanks_stay_blank(self, method):
        frame = holed(numbers(), keep=["x"])
        frame.loc[frame["x"] < 0, "w"] = np.nan
        completed = impute(frame, method, columns={"w": {"applies_when": "x >= 0"}}).complete(0)
        assert completed["w"].isna().equals(frame["x"] < 0)
        assert completed["z"].notna().all()

    def test_no_holes(self, method):
        pd.testing.assert_frame_equal(impute(numbers(), method).complete(0), numbers())

    @given(st.integers(0, 10_000), st.integers(3, 25), st.floats(0.05, 0.7))
    def test_any_small_table_is_filled_or_refused_in_words(self, method, seed, rows, share):
        frame = numbers(rows, seed).assign(k=lambda f: f["x"].round(), g=lambda f: np.where(f["z"] > 0, "a", "b"))
        frame = holed(frame, share, seed)
        if frame.isna().all().any():
            with pytest.raises(GapfitError, match="empty"):
                impute(frame, method)
        else:
            assert_completes(frame, impute(frame, method))


@pytest.mark.parametrize("method", MULTIPLE)
class TestMultipleImputers:
    def test_imputations_and_seeds_differ(self, method):
        frame = holed(numbers())
        one, other = impute(frame, method, seed=1), impute(frame, method, seed=2)
        assert not one.complete(0).equals(one.complete(1))
        assert not one.complete(0).equals(other.complete(0))

    def test_raising_m_keeps_the_earlier_imputations(self, method):
        frame = every_dtype()
        few, more = impute(frame, method, m=2), impute(frame, method, m=4)
        pd.testing.assert_frame_equal(few.complete(1), more.complete(1), check_exact=True)

    def test_threads_do_not_matter(self, method, monkeypatch):
        frame, found = holed(numbers(30_000).assign(g=lambda f: np.where(f["x"] > 1, "a", "b")), 0.05), []
        for threads in "13":
            monkeypatch.setenv("GAPFIT_THREADS", threads)
            sweeps = {"iterations": 1} if "iterations" in ALL[method].options.model_fields else {}
            found.append(impute(frame, method, m=2, **sweeps).complete(1))
        pd.testing.assert_frame_equal(*found, check_exact=True)

    def test_declared_bounds_hold_without_a_pile_on_them(self, method):
        frame = holed(numbers(400), 0.4)
        fills = impute(frame, method, columns={"w": {"min": 0}}).complete(0)["w"][frame["w"].isna()]
        assert fills.min() > 0


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethodInAnAnalysis:
    def tidy(self, frame, method, formula="y ~ x + z"):
        given = {"selection": "x + z + w"} if method == "heckman" else options(method)
        return gapfit.analyze(frame, formula, variants={method: given}).tidy().set_index("term")

    def test_it_is_repeatable_and_leaves_the_data_alone(self, method):
        frame = holed(numbers(300))
        before = frame.copy(deep=True)
        first = self.tidy(frame, method)
        pd.testing.assert_frame_equal(first, self.tidy(frame, method), check_exact=True)
        pd.testing.assert_frame_equal(frame, before, check_exact=True)
        assert (first["std_error"] > 0).all()

    def test_units_change_the_slope_and_nothing_else(self, method):
        frame = holed(numbers(300))
        plain, scaled = self.tidy(frame, method), self.tidy(frame.assign(z=frame["z"] * 1e-7), method)
        np.testing.assert_allclose(scaled["p_value"], plain["p_value"], rtol=1e-3)
        assert scaled["estimate"].abs().max() > 1e6

    def test_a_duplicate_predictor_has_no_estimate(self, method):
        frame = holed(numbers(300), keep=["x"]).assign(twin=lambda f: 2 * f["x"])
        table = self.tidy(frame, method, "y ~ x + twin + z")
        assert np.isnan(table.loc["twin", "estimate"])
        assert "linear combination" in table.loc["twin", "note"]
        assert table.loc["x", "std_error"] > 0
