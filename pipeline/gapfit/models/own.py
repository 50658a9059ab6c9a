"""The user's own analysis: a function from a completed table to estimates and their covariance."""

import inspect
import runpy
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from gapfit.errors import FitError, StudyError
from gapfit.models.base import Estimate, Family
from gapfit.study import Study

Analysis = str | Callable[..., Any]


def analysis_source(analysis: Analysis) -> str:
    """The text of the file that defines the analysis, which its results' version includes."""
    try:
        if callable(analysis):
            return analysis.__qualname__ + inspect.getsource(inspect.getmodule(analysis) or analysis)
        place = analysis.rpartition(":")[0]
        path = place if place.endswith(".py") else getattr(find_spec(place), "origin", None)
        return analysis.rpartition(":")[2] + Path(path or place).read_text(encoding="utf-8")
    except (OSError, ImportError, TypeError, ValueError, AttributeError) as error:
        raise StudyError(
            f"Cannot find the source of the analysis {analysis!r}: {error}. "
            "Write it as 'file.py:function' or 'package.module:function'."
        ) from None


@lru_cache(maxsize=16)
def _load(analysis: str, source: str) -> Callable[..., Any]:
    """The function. `source` is part of the cache's key, so that an edited file is run again."""
    place, _, name = analysis.rpartition(":")
    try:
        return runpy.run_path(place)[name] if place.endswith(".py") else resolve_name(analysis)
    except (KeyError, AttributeError):
        raise StudyError(f"{place!r} has no function {name!r}.") from None


class OwnAnalysis(Family):
    """Calls the study's `analysis`. The family that the study names only bounds the outcome's fills."""

    outcome = "none"
    reads_frame = True
    has_likelihood = can_score = has_robust_errors = False
    title = "your own analysis"

    def __init__(self, study: Study, named: Family) -> None:
        super().__init__(study.model_construct())
        assert study.analysis is not None
        self.analysis = study.analysis
        self.support = replace(self.support, least=named.support.least, whole=named.support.whole)

    def fit_frame(self, frame: pd.DataFrame) -> Estimate:
        analysis = self.analysis
        function = analysis if callable(analysis) else _load(analysis, analysis_source(analysis))
        try:
            result = function(frame)
        except Exception as error:
            raise FitError(f"The analysis raised {type(error).__name__}: {error}") from error
        return _as_estimate(result, len(frame))

    def _no_design(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise StudyError("Your own analysis takes completed tables. It has no likelihood, and makes no predictions.")

    fit = row_loglik = loglik = predict = _no_design


def _as_estimate(result: Any, n_rows: int) -> Estimate:
    """Read `(estimates, covariance)`, the same with the complete-data degrees of freedom, or a statsmodels result.

    Estimates are a Series, a mapping or an array; variances may stand for the covariance.
    """
    if hasattr(result, "cov_params"):
        result = (result.params, result.cov_params(), getattr(result, "df_resid", np.inf))
    try:
        given, covariance, df = (*result, np.inf)[:3]
        estimates = pd.Series(given, dtype=np.float64)
        if isinstance(covariance, pd.DataFrame) and set(covariance.index) == set(estimates.index):
            covariance = covariance.loc[estimates.index, estimates.index]
        elif isinstance(covariance, pd.Series | dict):
            covariance = pd.Series(covariance)[estimates.index]
        covariance = np.atleast_1d(np.asarray(covariance, np.float64))
        covariance = np.diag(covariance) if covariance.ndim == 1 else covariance
        covariance, df = covariance.reshape(len(estimates), len(estimates)), float(df)
    except (TypeError, ValueError, KeyError) as error:
        raise FitError(f"The analysis must return k estimates and their k by k covariance ({error}).") from None
    if not (np.isfinite(estimates).all() and np.isfinite(covariance).all()):
        raise FitError("The analysis returned an estimate or a covariance that is not finite.")
    terms = tuple(map(str, estimates.index))
    return Estimate(terms, (-1,) * len(terms), estimates.to_numpy(), covariance, n_rows, df, bool(np.isfinite(df)))
