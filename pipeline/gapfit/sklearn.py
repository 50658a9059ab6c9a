"""For scikit-learn: any variant as an estimator, and the informative-missing coding as a transformer."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gapfit.design import learn_coding
from gapfit.design.model_frame import Problem, require_columns
from gapfit.design.new_rows import NewRows
from gapfit.errors import DataError, GapfitError, GapfitWarning, StudyError, listing
from gapfit.expressions import quote
from gapfit.fitting import variants_of
from gapfit.graph.loading import load_study
from gapfit.graph.predicting import PRIOR, Predicting
from gapfit.graph.stages import stage_graph, used_columns, workers_for
from gapfit.ingest import apply_rules
from gapfit.models import family_for
from gapfit.scoring import build_scorer
from gapfit.scoring.rows import encode, missing_codes
from gapfit.study import Study
from gapfit.validation.where import narrowed


class InputError(DataError, ValueError):
    """The rows or labels cannot be used. scikit-learn expects a `ValueError` for that."""


class _TakesTables(BaseEstimator):
    """Takes a DataFrame as it is, with its blanks and text, and an array as columns x0, x1 and so on."""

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


class InformativeMissing(TransformerMixin, _TakesTables):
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


def _renamed(term: str, given: Mapping[str, str]) -> str:
    """A term of an array's design, with other names in place of the x0 or "x0, x1" that it starts with."""
    return re.sub(r"^x\d+(, x\d+)*", lambda match: ", ".join(given[name] for name in match[0].split(", ")), term)


class _VariantEstimator(_TakesTables):
    """What the classifier and the regressor share. They predict as `gapfit.analyze(...).scorer(...)` does."""

    def __init__(
        self,
        variant: str | Mapping[str, Any] = "informative",
        *,
        formula: str = ".",
        family: str | None = None,
        columns: Mapping[str, Mapping[str, Any]] | None = None,
        weights: str | None = None,
        exposure: str | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.variant = variant
        self.formula = formula
        self.family = family
        self.columns = columns
        self.weights = weights
        self.exposure = exposure
        self.settings = settings
        self.random_state = random_state

    def contributions(self, X: Any) -> pd.DataFrame:
        """What each column adds to each row's prediction, on the link's scale; see `Scorer.contributions`."""
        check_is_fitted(self)
        return self.scorer_.contributions(self._frame(X, reset=False))

    def _study(self, family: str, outcome: str = "y") -> dict[str, Any]:
        """The keys of a study with this one variant."""
        if not isinstance(self.formula, str) or "~" in self.formula:
            raise StudyError(f'formula is {self.formula!r}. Give only its right-hand side, such as "income + age".')
        seed = self.random_state
        own = {
            "formula": f"{quote(outcome)} ~ {self.formula}",
            "family": self.family or family,
            "variants": {self.variant: {}} if isinstance(self.variant, str) else {"model": self.variant},
            "columns": self.columns or {},
            "weights": self.weights,
            "exposure": self.exposure,
            "seed": int(seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31 - 1)),
        }
        if twice := own.keys() & dict(self.settings or {}):
            raise StudyError(f"settings has {listing(sorted(twice))}, which the estimator's own parameters set.")
        return own | dict(self.settings or {})

    def _training(self, X: Any, y: Any) -> tuple[pd.DataFrame, np.ndarray]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        frame, y = self._frame(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(frame, y)
        if len(y) < 2:
            raise InputError(f"A model cannot be fitted to {len(y)} sample. Give more rows.")
        return frame, y

    def _learn(self, frame: pd.DataFrame, y: Any, family: str, *, classes: bool) -> None:
        outcome = "y"
        while outcome in frame or outcome in (self.columns or {}):
            outcome += "_"
        study = load_study(self._study(family, outcome))
        if bool((chosen := family_for(study)).support.classes) != classes:
            other = "GapfitRegressor" if classes else "GapfitClassifier"
            raise StudyError(f"{type(self).__name__} cannot fit {chosen.title}. Use {other}.")
        raw = apply_rules(frame.assign(**{outcome: y}), study.columns, key=study.key, only=used_columns(study))
        raw = narrowed(raw, study)
        walk = Predicting(study, stage_graph(study), workers_for(study.scheduler), raw=raw)
        (variant,) = variants_of(study).values()
        fitter, fits = walk.fitter(variant), walk[f"fits/{variant.name}"]
        self.scorer_ = build_scorer(fitter, fits)
        self.events_ = (*raw.events, *fitter.problem.events, *fitter.imputed.events, *fits.events)
        for event in (event for event in fits.events if event.kind == PRIOR):
            warnings.warn(event.message, GapfitWarning, stacklevel=3)

    def _predicted(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.scorer_.predict(self.scorer_.encode(self._frame(X, reset=False)))


class GapfitClassifier(ClassifierMixin, _VariantEstimator):
    """A variant as a classifier of tables with blanks and text.

    Parameters
    ----------
    variant
        A method or a fit by name, such as `"chained"` or `"scorecard"`, or a variant as in the study file, such as
        `{"fit": {"kind": "scorecard", "max_bins": 5}}`.
    formula
        The right-hand side of the formula; by default every column. An array's are called x0, x1 and so on.
    family
        By default `binomial` for two classes and `multinomial` for more. `ordinal` takes the order of `classes_`.
    columns
        As in the study file, such as `{"income": {"missing_codes": {-1: "refused"}}}`.
    weights, exposure
        The names of columns of X that are these, and so no predictors.
    settings
        Any other keys of the study file, such as `{"link": "probit"}`.
    random_state
        The study's seed.

    Attributes
    ----------
    scorer_
        The fitted `Scorer`, which also gives flags, reasons, points and SQL.
    events_
        All that was dropped, merged or decided.

    Examples
    --------
    >>> from gapfit.example import loan_book
    >>> loans = loan_book(500)
    >>> X, y = loans[["income", "purpose"]], loans["default"]
    >>> GapfitClassifier("scorecard").fit(X, y).predict_proba(X).shape
    (500, 2)
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the variant. `y` may hold any labels, but no blank."""
        frame, y = self._training(X, y)
        if pd.isna(y).any():
            raise InputError(f"y is blank (NaN) in {pd.isna(y).sum():,} of {len(y):,} rows. Leave those rows out.")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {self.classes_.tolist()[0]!r}. A classifier needs two.")
        if len(self.classes_) > 2 and (why := self._why_binary()):
            raise InputError(f"Only binary classification is supported, and y has {len(self.classes_)} classes. {why}")
        ordered = pd.Categorical(codes, ordered=True)
        self._learn(frame, ordered, "binomial" if len(self.classes_) == 2 else "multinomial", classes=True)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, shape (n, classes). `listwise` gives NaN for a row with a hole."""
        predicted = self._predicted(X)
        return np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        probabilities = self.predict_proba(X)
        if refused := np.isnan(probabilities[:, 0]).sum():
            raise DataError(
                f"{refused:,} of {len(probabilities):,} rows have a hole, so {self.scorer_.variant} gives them no "
                "class. Leave them out, or use a variant such as informative."
            )
        return self.classes_[probabilities.argmax(axis=1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self._why_binary()
        return tags

    def _why_binary(self) -> str | None:
        """Why the settings allow two classes and no more, if that is so."""

        def fault(family: str) -> str | None:
            try:
                chosen = family_for(load_study(self._study(family)))
            except (GapfitError, TypeError, ValueError) as error:
                return str(error)
            return (
                f"That is all that {chosen.title} takes."
                if family != "binomial" and chosen.support.classes == 2
                else None
            )

        return None if fault("binomial") else fault("multinomial")


class GapfitRegressor(RegressorMixin, _VariantEstimator):
    """A variant as a regressor of tables with blanks and text.

    Parameters
    ----------
    variant, formula, columns, weights, exposure, settings, random_state
        As for `GapfitClassifier`, whose attributes it has too.
    family
        By default `gaussian`; or any other that predicts a number, such as `poisson`.

    Examples
    --------
    >>> X = pd.DataFrame({"x": [1.0, 2.0, None, 4.0, None]})
    >>> GapfitRegressor().fit(X, [2, 4, 9, 8, 11]).predict(X).round(6).tolist()
    [2.0, 4.0, 10.0, 8.0, 10.0]
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the variant. `y` may hold no blank."""
        frame, y = self._training(X, y)
        self._learn(frame, check_array(y, dtype=np.float64, ensure_2d=False, input_name="y"), "gaussian", classes=False)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's prediction, shape (n,). `listwise` gives NaN for a row with a hole."""
        return self._predicted(X)
