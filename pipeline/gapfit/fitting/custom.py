"""The user's own analysis: a function from a completed table to estimates and their covariance."""

import inspect
import runpy
from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd

from gapfit.design import Coding
from gapfit.design.model_frame import Problem
from gapfit.errors import FitError, StudyError
from gapfit.imputation.completed import completed_frame
from gapfit.models.base import Estimate
from gapfit.table import Table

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


def _informative(frame: pd.DataFrame, table: Table, coding: Coding) -> pd.DataFrame:
    """Blanks as the informative coding reads them: a level, or the mean beside an indicator column."""
    frame = frame.copy(deep=False)
    for part in coding.parts:
        if part.source is None and not part.label.endswith("]"):
            frame[part.label] = part.gaps[0].mask(table).astype(np.float64)
    for name in (name for name in table.columns if name in frame and np.isnan(table[name]).any()):
        if table.columns[name].is_numeric:
            frame[name] = np.where(np.isnan(table[name]), np.nanmean(table[name]), table[name])
        else:
            frame[name] = frame[name].astype("str").replace("Missing", '"Missing"').fillna("Missing")
    return frame


def run_analysis(
    frame: pd.DataFrame, problem: Problem, table: Table, rows: np.ndarray, coding: Coding | None
) -> Estimate:
    """Call the study's analysis on the chosen rows of a completed table, informatively coded if `coding` is given.

    It may return `(estimates, covariance)`, the same with the complete-data degrees of freedom third, or a
    statsmodels result. Estimates are a Series, a mapping or an array; variances may stand for the covariance.
    """
    analysis = problem.study.analysis
    assert analysis is not None
    completed = completed_frame(frame, problem, table)[rows]
    if coding:
        completed = _informative(completed, table.take(rows), coding)
    function = analysis if callable(analysis) else _load(analysis, analysis_source(analysis))
    try:
        result = function(completed)
    except Exception as error:
        raise FitError(f"The analysis raised {type(error).__name__}: {error}") from error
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
    return Estimate(
        terms, (-1,) * len(terms), estimates.to_numpy(), covariance, len(completed), df, t_based=bool(np.isfinite(df))
    )
