import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import gapfit
from gapfit.errors import DataError
from gapfit.example import loan_book
from gapfit.sklearn import InformativeMissing


@pytest.fixture(scope="module")
def loans():
    return loan_book(500).drop(columns="loan_id").set_axis(range(1_000, 1_500))


def test_a_pipeline_is_the_informative_variant(loans):
    x, y = loans.drop(columns="default"), loans["default"]
    pipeline = clone(make_pipeline(InformativeMissing(), LinearRegression())).fit(x, y)
    scorer = gapfit.analyze(loans, "default ~ .").scorer("informative")
    new = x.assign(purpose="boat", age=np.nan)
    assert pipeline[0].get_feature_names_out().tolist() == list(scorer.terms[1:])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(pipeline)).predict(new), scorer.score(new)["prediction"])


@given(seed=st.integers(0, 1_000), p=st.integers(1, 5))
def test_an_array_is_coded_as_scikit_learns_imputer_codes_it(seed, p):
    rng = np.random.default_rng(seed)
    train, new = np.where(rng.random((2, 60, p)) < 0.3, np.nan, rng.normal(size=(2, 60, p)))
    expected = SimpleImputer(add_indicator=True).fit(train).transform(new)
    found = InformativeMissing().fit(train).transform(new)
    np.testing.assert_allclose(np.hstack([found[:, ::2], found[:, 1::2]]), expected)


def test_pandas_output_keeps_the_index_and_declared_columns_apply():
    frame = pd.DataFrame({"grade": [1, 2, -9, 2], "a b": [1.0, np.nan, 3, 2]}, index=list("wxyz"))
    coder = InformativeMissing({"grade": {"type": "categorical", "missing_codes": [-9]}}).set_output(transform="pandas")
    assert coder.fit_transform(frame).to_dict("split") == {
        "index": list("wxyz"),
        "columns": ["grade[2]", "grade[Missing]", "a b Or Mean if Missing", "a b Is Missing"],
        "data": [[0, 0, 1, 0], [1, 0, 2, 1], [0, 1, 3, 0], [1, 0, 2, 0]],
    }


def test_an_arrays_columns_can_be_named_afterwards():
    coder = InformativeMissing().fit([[1.0, "x1", 5], [None, "a", None], [2.0, "a", 6]])
    names = ["u Or Mean if Missing", "u, w Is Missing", "v[x1]", "w Or Mean if Missing"]
    assert coder.get_feature_names_out(["u", "v", "w"]).tolist() == names


def test_it_works_in_a_column_transformer(loans):
    both = make_column_transformer((InformativeMissing(), ["income"]), ("passthrough", ["age"])).fit(loans)
    assert both.get_feature_names_out()[1] == "informativemissing__income Is Missing"


def test_misuse_is_refused(loans):
    with pytest.raises(NotFittedError):
        InformativeMissing().transform(loans)
    with pytest.raises(ValueError, match="feature names"):
        InformativeMissing().fit(loans).transform(loans.drop(columns="age"))
    with pytest.raises(DataError, match="'income' is empty"):
        InformativeMissing().fit(loans.assign(income=np.nan))
    with pytest.raises(DataError, match="Did you mean 'income'"):
        InformativeMissing({"incme": {"missing_codes": [0]}}).fit(loans)
