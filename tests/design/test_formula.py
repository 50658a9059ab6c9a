import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from formulaic import model_matrix
from hypothesis import given
from hypothesis import strategies as st

import gapfit
from gapfit.errors import DataError, LimitError, StudyError
from gapfit.expressions import backquote, quote


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 5, 200) for name in ("y", "x", "z", "Solar.R")}
    return pd.DataFrame(
        columns | {"g": rng.choice(list("abc"), 200), "h": rng.choice(["u", "v"], 200), "k": np.arange(200) % 3}
    )


def design(frame, formula, **settings):
    return gapfit.analyze(frame, formula, **settings).design().matrix


@pytest.mark.parametrize(
    "right",
    [
        "x + z - 1",
        "x * g",
        "x:g",
        "g * h",
        "0 + g + h",
        "g + g:h",
        "(x + z + g)**2",
        "g / x",
        "log(x) + I(z**2) + np.sqrt(z) + {x / z}",
        "center(x) + scale(z)",
        "poly(x, 3)",
        "poly(x, 2, raw=True)",
        "bs(x, df=5)",
        "bs(x, knots=[2, 3], degree=2)",
        "C(k) + x",
    ],
)
def test_columns_are_those_of_formulaic(frame, right):
    ours, theirs = design(frame, f"y ~ {right}").to_numpy(), model_matrix(right, frame).to_numpy(float)
    assert ours.shape == theirs.shape
    distances = np.abs(ours[:, :, None] - theirs[:, None, :]).max(axis=0)
    assert distances.min(axis=0).max() < 1e-9


def test_term_names(frame):
    names = list(design(frame, "y ~ g + x:z + log(Solar.R) + C(k) + I(x^2)"))
    assert names == ["Intercept", "g[b]", "g[c]", "log(Solar.R)", "k[1]", "k[2]", "I(x ^ 2)", "x:z"]


def test_dot_is_every_column_without_another_role(frame):
    found = design(frame.assign(id=range(200)), "y ~ . - g - `Solar.R` + x:h", key="id", weights="z", auxiliary="k")
    assert list(found) == ["Intercept", "x", "h[v]", "x:h[v]"]


def test_the_reference_is_the_first_declared_level_else_the_first_in_order(frame):
    assert list(design(frame, "y ~ g", columns={"g": {"levels": ["c", "a", "b"]}}))[1:] == ["g[a]", "g[b]"]
    assert list(design(frame.assign(k=frame["k"] * 5 + 2), "y ~ C(k)"))[1:] == ["k[7]", "k[12]"]


def test_an_outcome_can_be_arithmetic(frame):
    ours = gapfit.analyze(frame, "log(y / z) ~ x", variants=["listwise"]).tidy()["estimate"]
    np.testing.assert_allclose(ours[::-1], np.polyfit(frame["x"], np.log(frame["y"] / frame["z"]), 1))


@given(st.text(min_size=1, max_size=12).filter(lambda name: name not in ("y", "x", "Intercept")))
def test_any_column_name_works(frame, name):
    table = frame[["y", "x"]].assign(**{name: frame["z"]})
    for formula in ("y ~ .", f"y ~ x + {backquote(name)}", f"y ~ x + {quote(name)}"):
        np.testing.assert_array_equal(design(table, formula)[name], frame["z"])
    np.testing.assert_array_equal(
        design(table, f"y ~ x:log({quote(name)})").iloc[:, 1], frame["x"] * np.log(frame["z"])
    )


@pytest.mark.parametrize(
    "name", ["class", "lambda", "None", "in", "I", "C", "log", "np.x", "1", "a`b", "_quoted0_", "a~b", "."]
)
def test_awkward_column_names(frame, name):
    table = frame[["y", "x"]].assign(**{name: frame["z"]})
    np.testing.assert_array_equal(design(table, "y ~ .")[name], frame["z"])
    np.testing.assert_array_equal(design(table, f"y ~ x + sqrt({backquote(name)})").iloc[:, 2], np.sqrt(frame["z"]))


@pytest.mark.parametrize(
    "code",
    [
        "__import__('os').system('touch {}')",
        "open('{}', 'w')",
        "I([open('{}', 'w') for _ in x])",
        "I((lambda: open('{}', 'w'))())",
    ],
)
def test_no_code_runs(frame, tmp_path, code):
    code = code.format(tmp_path / "ran")
    rules = [{"formula": "y ~ z", "columns": {"z": {key: code}}} for key in ("applies_when", "derived")]
    for settings in ({"formula": f"y ~ {code}"}, {"formula": f"{code} ~ x"}, *rules):
        with pytest.raises(StudyError):
            gapfit.analyze(frame, **settings).tidy()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("formula", "error", "words"),
    [
        ("y ~ x +", StudyError, "Cannot read the formula"),
        ("y ~ ", StudyError, "nothing after"),
        ("y ~ x ~ z", StudyError, "more than one '~'"),
        ("x + z", StudyError, "has no outcome"),
        ("y ~ y + x", StudyError, "cannot also be a predictor"),
        ("y ~ lgo(x)", StudyError, "Did you mean 'log'"),
        ("y ~ x + x**2", StudyError, r"write I\(x\*\*2\)"),
        ("y ~ my column", StudyError, "backquotes"),
        ("y ~ X", DataError, "no column 'X'. Did you mean 'x'"),
        ("y ~ log(g)", DataError, "'g' holds levels"),
        ("y ~ I(g == 'd')", StudyError, "'g' has no level 'd'"),
        ("y ~ log(k)", DataError, "log\\(k\\) is undefined in 67 rows, such as where 'k' is 0"),
        ("y ~ (x + z + g + h + k + Solar.R)**9", LimitError, "the limit is"),
        ("y ~ " + "*".join(f"a{i}" for i in range(40)), LimitError, "the limit is"),
    ],
)
def test_mistakes_are_explained(frame, formula, error, words):
    with pytest.raises(error, match=words):
        gapfit.analyze(frame, formula).tidy()


def test_conditions_follow_three_valued_logic():
    a, b = np.array([(a, b) for a in (0, 1, np.nan) for b in (0, 1, np.nan)]).T
    frame = pd.DataFrame({"y": np.arange(9.0), "a": a, "b": b})
    left, right = pd.array(a, "boolean"), pd.array(b, "boolean")
    for text, expected in {"a and b": left & right, "a or not b": left | ~right, "a in [1, 5]": left}.items():
        found = design(frame, f"y ~ I({text})")
        np.testing.assert_array_equal(found.iloc[:, 2], expected.isna())
        np.testing.assert_array_equal(found.iloc[:, 1][~expected.isna()], expected.dropna().astype(float))


def test_a_thousand_terms(frame):
    wide = pd.DataFrame(np.ones((3, 1200)), columns=[f"c{i}" for i in range(1200)]).assign(y=[1.0, 2, 4])
    assert design(wide, "y ~ .").shape == (3, 1201)
    assert design(wide, "y ~ . - c7 + c1:c2").shape == (3, 1201)


def test_a_misspelt_name_after_a_minus_is_not_ignored(frame):
    with pytest.raises(DataError, match=r"no column 'Z'\. Did you mean 'z'"):
        design(frame, "y ~ . - Z")
    assert "z" not in design(frame, "y ~ . - z - log(x) + I(g == 'a') + bs(x, df=4)")


def test_levels_that_are_numbers_keep_their_values(frame):
    frame = frame.assign(k=10 * frame["k"] + 10, own=frame["x"] > 3)
    ours = gapfit.analyze(frame, "y ~ x + C(k)", weights="k", variants=["listwise"]).tidy()
    np.testing.assert_allclose(
        ours["estimate"], smf.wls("y ~ x + C(k)", frame, weights=frame["k"]).fit().params.iloc[[0, 3, 1, 2]]
    )
    matrix = design(frame, "y ~ C(k) + I(k > 15) + I(own * z)", columns={"own": {"levels": [True, False]}})
    np.testing.assert_array_equal(matrix.iloc[:, -2:], np.c_[frame["k"] > 15, frame["own"] * frame["z"]])


def test_a_declared_level_may_be_absent(frame):
    matrix = design(frame, "y ~ I(h in ['v', 'w'])", columns={"h": {"levels": ["u", "v", "w"]}})
    np.testing.assert_array_equal(matrix.iloc[:, 1], frame["h"] == "v")
