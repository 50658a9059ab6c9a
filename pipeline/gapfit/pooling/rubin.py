"""Rubin's rules: one estimate, with honest errors, from the fits to m completed tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri, stdtr, stdtrit

from gapfit.core.records import Array
from gapfit.errors import DataError, listing
from gapfit.study.base import LEVEL

_Z = float(ndtri(0.975))  # von Hippel's bound, which is no interval that anyone is shown


@dataclass(frozen=True)
class PooledEstimate:
    """k pooled terms. Every array has shape (k,), except the total `covariance`, (k, k).

    `riv` is the relative increase in variance due to the holes, `lambda_` the share of the variance that is
    due to them, and `fmi` that share corrected for the degrees of freedom. `mc_error` is the estimate's
    standard deviation over reruns with other seeds.
    """

    terms: tuple[str, ...]
    m: int
    estimate: Array
    std_error: Array
    df: Array
    p_value: Array
    conf_low: Array
    conf_high: Array
    fmi: Array
    riv: Array
    lambda_: Array
    within_variance: Array
    between_variance: Array
    total_variance: Array
    mc_error: Array
    covariance: Array

    def tidy(self) -> pd.DataFrame:
        """One row for each term."""
        shown = "estimate std_error df p_value conf_low conf_high fmi riv lambda_ mc_error"
        return pd.DataFrame({"term": self.terms} | {key.rstrip("_"): getattr(self, key) for key in shown.split()})


@dataclass(frozen=True)
class PooledRSquared:
    """A pooled R² with its interval."""

    estimate: float
    conf_low: float
    conf_high: float
    fmi: float


@overload
def pool(
    estimates: Any, *, df_complete: float | None = ..., terms: Sequence[str] | None = ..., level: float = ...
) -> pd.DataFrame: ...
@overload
def pool(
    estimates: Any,
    covariances: Any,
    df_complete: float | None = ...,
    terms: Sequence[str] | None = ...,
    *,
    level: float = ...,
) -> PooledEstimate: ...
def pool(
    estimates: Any,
    covariances: Any = None,
    df_complete: float | None = None,
    terms: Sequence[str] | None = None,
    *,
    level: float = LEVEL,
) -> PooledEstimate | pd.DataFrame:
    """Pool m fits by Rubin's rules, with Barnard and Rubin's (1999) degrees of freedom.

    With W the mean of the variances and B the variance of the estimates, the total variance is
    T = W + (1 + 1/m) B. With λ = (1 + 1/m) B / T and ν = `df_complete`,
    1/df = λ² / (m − 1) + (ν + 3) / ((1 − λ) ν (ν + 1)), a form that survives B = 0 and an infinite ν.

    Parameters
    ----------
    estimates
        m statsmodels results. Or, with `covariances`, numbers of shape (m,) or (m, k): lists, arrays, a
        DataFrame, or one Series for each fit.
    covariances
        Variances in the shape of `estimates`, or covariance matrices, shape (m, k, k). Labelled fits are
        matched by their labels.
    df_complete
        The residual degrees of freedom that one fit would have if nothing were missing. By default that of
        the statsmodels results, else infinite.
    terms
        The k names, if the fits carry none.
    level
        Of the intervals.

    Returns
    -------
    For statsmodels results, a table with the columns of `Analysis.tidy` from `term` to `fmi`. Else a `PooledEstimate`.

    Examples
    --------
    >>> pooled = pool([13, 14, 15, 16, 17], [3, 4, 5, 6, 7], df_complete=27)
    >>> print(pooled.total_variance, pooled.df.round(3))
    [8.] [10.137]
    """
    if covariances is None:
        estimates, covariances, df = _unpack_results(estimates)
        pooled = pool(estimates, covariances, df if df_complete is None else df_complete, terms, level=level)
        return pooled.tidy().loc[:, :"fmi"]
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise DataError(f"level must be a share between 0 and 1, such as 0.9, but it is {level!r}.")
    q, u, names = stack_fits(estimates, covariances, terms)
    m = len(q)
    estimate, within, between = moments(q, u)
    figures = rubin(estimate, within.diagonal().copy(), between.diagonal().copy(), m, complete_df(df_complete), level)
    return PooledEstimate(terms=names, m=m, **figures, covariance=within + (1 + 1 / m) * between)


def rubin(
    estimate: np.ndarray, within: np.ndarray, between: np.ndarray, m: int, nu: np.ndarray | float, level: float
) -> dict[str, np.ndarray]:
    """The arrays of a `PooledEstimate`, for quantities that are each pooled alone. `nu` may differ between them."""
    added = (1 + 1 / m) * between
    total = within + added
    with np.errstate(divide="ignore", invalid="ignore"):
        riv, share = np.where(added > 0, added / within, 0.0), np.where(added > 0, added / total, 0.0)
        observed = np.where(np.isinf(nu), 0.0, (nu + 3) / ((1 - share) * nu * (nu + 1)))
        df = 1 / (share**2 / (m - 1) + observed)
    return t_inference(estimate, np.sqrt(total), df, level) | {
        "fmi": share + (1 - share) * 2 / (df + 3),
        "riv": riv,
        "lambda_": share,
        "within_variance": within,
        "between_variance": between,
        "total_variance": total,
        "mc_error": np.sqrt(between / m),
    }


def t_inference(estimate: np.ndarray, std_error: np.ndarray, df: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """The columns of `tidy()` from `estimate` to `conf_high`: two-sided p-values and intervals."""
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = np.where(df > 0, 2 * stdtr(df, -np.abs(np.where(estimate == 0, 0, estimate / std_error))), 1)
        margin = np.where(df > 0, stdtrit(df, (1 + level) / 2), np.inf) * std_error
    interval = {"conf_low": estimate - margin, "conf_high": estimate + margin}
    return {"estimate": estimate, "std_error": std_error, "df": df, "p_value": p_value, **interval}


def _unpack_results(results: Any) -> tuple[list[pd.Series], list[pd.DataFrame], float]:
    """The labelled estimates and covariances of statsmodels results, and their least residual degrees of freedom."""
    estimates, covariances, df = [], [], math.inf
    for result in results if np.iterable(results) else [results]:
        if not hasattr(result, "cov_params"):
            raise DataError(
                f"Pooling needs fitted statsmodels results, but got {type(result).__name__}. "
                "Call fit() on each model, or give the estimates and then their covariances."
            )
        # MNLogit has a column of parameters for each level, and names each by a pair.
        names = [": ".join(map(str, name)) if isinstance(name, tuple) else name for name in result.model.data.cov_names]
        estimates.append(pd.Series(np.ravel(result.params, order="F"), names))
        covariances.append(pd.DataFrame(np.asarray(result.cov_params()), names, names))
        df = min(df, float(getattr(result, "df_resid_inference", result.df_resid)))  # clusters set the first
        if hasattr(result.model, "status"):  # PHReg, whose information comes from its events
            df = min(df, max(int(np.count_nonzero(result.model.status)) - len(names), 1))
            groups = getattr(result, "groups", result.model.groups)  # before statsmodels 0.15, only the model has them
            df = df if groups is None else min(df, len(np.unique(groups)) - 1)
    return estimates, covariances, df


def pool_r_squared(values: Any, n: int, level: float = LEVEL) -> PooledRSquared:
    """Pool the R² of m fits to n rows on Fisher's z scale, where √R² has variance 1 / (n − 3) (Harel 2009).

    The interval is floored at zero before it is squared, and so is a negative R².
    """
    r_squared = finite_numbers(values, "R² values")
    if n <= 3 or (r_squared > 1 + 1e-12).any():
        raise DataError(f"Pooling R² needs more than 3 rows (there are {n:,}) and no value above 1.")
    z = np.arctanh(np.sqrt(r_squared.clip(0, 1 - 1e-15)))
    pooled = pool(z, np.full(z.shape, 1 / (n - 3)))
    reach = round(float(ndtri((1 + level) / 2)), 3)  # 1.96, as in mice
    ends = pooled.estimate[0] + np.array([0, -reach, reach]) * pooled.std_error[0]
    estimate, low, high = (np.tanh(np.maximum(ends, 0)) ** 2).tolist()
    return PooledRSquared(estimate, low, high, float(pooled.fmi[0]))


def imputations_needed(fmi: Any, m: int, cv: float = 0.05) -> int:
    """The m at which standard errors vary by a share `cv` between seeds (von Hippel 2020).

    It is 1 + (γ / cv)² / 2, where γ is the upper 95% bound, expit(logit(fmi) + 1.96 √(2/m)), of the largest
    `fmi` in a pilot run of `m` imputations. Terms whose `fmi` is NaN are ignored.
    """
    if m < 2 or not cv > 0:
        raise DataError(f"The pilot needs m of at least 2 and a positive cv, but m is {m} and cv is {cv}.")
    largest = np.fmax.reduce(np.ravel(np.asarray(fmi, float)), initial=0.0)
    upper = expit(logit(min(largest, 1.0)) + _Z * math.sqrt(2 / m))
    return max(2, math.ceil(1 + (upper / cv) ** 2 / 2))


def moments(q: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean estimate and the within and between covariances. Identical fits give exactly zero between."""
    differences = q - q[0]
    mean = differences.mean(axis=0)
    differences -= mean
    return q[0] + mean, u.mean(axis=0), differences.T @ differences / (len(q) - 1)


def complete_df(df: Any) -> float:
    """The complete-data degrees of freedom as a positive number; None means infinite."""
    if df is None:
        return math.inf
    if not isinstance(df, int | float | np.number) or not df > 0:
        raise DataError(f"df_complete must be a positive number (rows less terms), but it is {df!r}.")
    return float(df)


def require_several(m: int) -> None:
    """Refuse to pool fewer than two fits."""
    if m < 2:
        raise DataError(
            f"Pooling needs at least 2 fits, but m is {m}: one imputation cannot show how much the holes "
            "matter. Raise m."
        )


def stack_fits(
    estimates: Any, covariances: Any, terms: Sequence[str] | None = None
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Check m fits, and return estimates (m, k), covariances (m, k, k) and the terms' names."""
    estimates, labels = _aligned(estimates, None, "estimates")
    covariances, labels = _aligned(covariances, labels, "covariances")
    q, u = finite_numbers(estimates, "estimates"), finite_numbers(covariances, "covariances")
    require_several(len(q) if q.ndim else 1)
    m, k = len(q), q.size // len(q)
    if q.ndim > 2 or u.shape not in {q.shape, (m, k), (m, k, k)}:
        raise DataError(
            f"The estimates have shape {q.shape} and the covariances {u.shape}. Give estimates of shape (m,) or "
            "(m, k), with variances of the same shape or covariance matrices of shape (m, k, k)."
        )
    q = q.reshape(m, k)
    if u.ndim < 3:
        u = u.reshape(m, k, 1) * np.eye(k)
    given = [terms] if isinstance(terms, str) else labels if terms is None else terms
    names = tuple(map(str, range(k) if given is None else given))
    if len(names) != k:
        raise DataError(f"Each fit has {k} estimates, but {len(names)} terms are named.")
    if (negative := np.argwhere(u.diagonal(axis1=1, axis2=2) < 0)).size:
        fit, term = negative[0]
        raise DataError(f"Fit {fit} gives {names[term]!r} a negative variance, {u[fit, term, term]:g}. Refit it.")
    return q, u, names


def _aligned(fits: Any, labels: list[Any] | None, what: str) -> tuple[Any, list[Any] | None]:
    """Put labelled fits in the order of `labels`, or of the first of them; refuse any whose terms differ."""
    if isinstance(fits, pd.DataFrame):
        fits = [row for _, row in fits.iterrows()]
    if (isinstance(fits, np.ndarray) and fits.dtype != object) or not np.iterable(fits):
        return fits, labels
    ordered = []
    for number, fit in enumerate(fits):
        fit = pd.Series(fit) if isinstance(fit, dict) else fit
        if isinstance(fit, pd.Series | pd.DataFrame):
            labels = list(fit.index) if labels is None else labels
            fit = _in_order(fit, labels, f"The {what} of fit {number}")
        ordered.append(fit)
    return ordered, labels


def _in_order(fit: pd.Series | pd.DataFrame, labels: list[Any], which: str) -> np.ndarray:
    for axis, own in enumerate(fit.axes):
        if list(own) == labels:
            continue
        if odd := set(own) ^ set(labels) or set(own[own.duplicated()]) or len(own) != len(labels):
            differing = listing(sorted(odd, key=str) if isinstance(odd, set) else labels)
            raise DataError(
                f"{which} have other terms than the first fit: they differ in {differing}. "
                "Fix each column's levels before imputing, so that every fit has the same terms."
            )
        fit = fit.reindex(labels, axis=axis)
    return fit.to_numpy()


def finite_numbers(given: Any, what: str) -> np.ndarray:
    """An array with one entry or row for each fit, or a `DataError` that names the fit at fault."""
    try:
        numbers = np.asarray(given, float)
    except (TypeError, ValueError):
        raise DataError(f"The {what} must be numbers, with the same terms in every fit.") from None
    if not np.isfinite(numbers).all():
        place = tuple(np.argwhere(~np.isfinite(np.atleast_1d(numbers)))[0])
        raise DataError(
            f"The {what} of fit {place[0]} hold {np.atleast_1d(numbers)[place]}. A failed fit cannot be pooled, "
            "and leaving it out would bias the result: find out why it failed."
        )
    return numbers
