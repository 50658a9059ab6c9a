"""The informative-missing coding as a scikit-learn transformer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gapfit.design import learn_coding
from gapfit.design.model_frame import Problem, require_columns
from gapfit.design.new_rows import NewRows
from gapfit.errors import DataError, listing
from gapfit.ingest import apply_rules
from gapfit.scoring.rows import encode, missing_codes
from gapfit.study import Study


class InformativeMissing(TransformerMixin, BaseEstimator):
    """Give a number's blanks its training mean and an indicator, and a category's blanks a level of their own.

    The columns are those of gapfit's `informative` variant, without the intercept. A first-time hole, an unseen
    level or an infinite value becomes the training average, with no indicator set.

    Parameters
    ----------
    columns
        As in the study file, such as `{"grade": {"type": "categorical", "missing_codes": [-9]}}`. An array's
        columns are called x0, x1 and so on.

    Attributes
    ----------
    coding_, columns_
        What `fit` learned: the design, and each column's type and levels.
    events_
        What it left out or merged, such as a column that looks like an identifier.

    Examples
    --------
    >>> InformativeMissing().fit_transform([[1.0], [np.nan], [3.0]]).tolist()
    [[1.0, 0.0], [2.0, 1.0], [3.0, 0.0]]
    """

    def __init__(self, columns: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self.columns = columns

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the means, levels and indicators. `y` is never read."""
        study, frame = Study.parse({"columns": self.columns or {}}), self._frame(X, reset=True)
        require_columns(frame, (name for name, column in study.columns.items() if not column.derived))
        problem = Problem.bind(apply_rules(frame, study.columns).frame, study)
        self.coding_ = learn_coding(problem.formula, problem.table, informative=True, intercept=False)
        self.columns_ = problem.table.columns
        self.events_ = problem.events + self.coding_.events
        self._codes = missing_codes(study, self.columns_)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The design matrix, shape (n, p), with no hole."""
        check_is_fitted(self)
        return NewRows(self.coding_, encode(self._frame(X, reset=False), self.columns_, self._codes)).matrix()

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The design's terms. `input_features` names the columns of an array that it was fitted to."""
        check_is_fitted(self)
        if input_features is None or list(input_features) == self._names:
            return np.array(self.coding_.names, object)
        if hasattr(self, "feature_names_in_") or len(input_features) != self.n_features_in_:
            raise ValueError(f"input_features is not equal to the features that were fitted: {listing(self._names)}.")
        given = dict(zip(self._names, input_features, strict=True))
        return np.array([_renamed(name, given) for name in self.coding_.names], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    @property
    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", (f"x{j}" for j in range(self.n_features_in_))))

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            if X.columns.has_duplicates:
                raise DataError(f"More than one column is called {listing(X.columns[X.columns.duplicated()])}.")
            validate_data(self, X, reset=reset, skip_check_array=True)
            return X.set_axis(self._names, axis=1)
        cells = np.array(X, object) if isinstance(X, list) else X  # NumPy would turn mixed rows into text
        array = validate_data(self, cells, reset=reset, dtype=None, ensure_all_finite=False)
        return pd.DataFrame(array, columns=self._names)


def _renamed(term: str, given: Mapping[str, str]) -> str:
    """A term of an array's design, with other names in place of the x0 or "x0, x1" that it starts with."""
    return re.sub(r"^x\d+(, x\d+)*", lambda match: ", ".join(given[name] for name in match[0].split(", ")), term)
