"""One variant's coefficients: Rubin's rules over several fits, or the ordinary intervals of one."""

from collections.abc import Sequence

import numpy as np

from gapfit.errors import FitError, listing
from gapfit.models.base import Estimate
from gapfit.pooling.rubin import pool, t_inference
from gapfit.pooling.variances import variance_rows
from gapfit.study.base import LEVEL

FIGURES = ("estimate", "std_error", "df", "p_value", "conf_low", "conf_high", "fmi", "riv", "lambda", "mc_error")


def coefficients(estimates: Sequence[Estimate], level: float = LEVEL) -> dict[str, np.ndarray]:
    """The columns `term`, `FIGURES` and `note`. A term with no estimate in any one fit has NaN, and says why."""
    first, random = estimates[0], [estimate.random for estimate in estimates if estimate.random]
    for other in estimates[1:]:
        if other.terms != first.terms:
            odd = listing(sorted(set(first.terms) ^ set(other.terms))) or "their order"
            raise FitError(f"The fits cannot be pooled, because their terms differ in {odd}.")
    notes = {term: why for estimate in estimates for term, why in estimate.undetermined.items()}
    variance_terms = variance_rows(random, level) if random else []
    fixed = len(first.terms) - len(variance_terms)
    known = np.array([k < fixed and term not in notes for k, term in enumerate(first.terms)], bool)
    params = np.array([estimate.params for estimate in estimates])
    variances = np.array([estimate.covariance.diagonal() for estimate in estimates])
    columns = {"term": np.array(first.terms, object)} | {name: np.full(len(known), np.nan) for name in FIGURES}
    df = complete_data_df(estimates)
    for nu in np.unique(df[known]):
        alike = known & (df == nu)
        if len(estimates) > 1:
            pooled = pool(params[:, alike], variances[:, alike], nu, level=level)
            figures = {name: getattr(pooled, name.replace("lambda", "lambda_")) for name in FIGURES}
        else:
            own = np.full(alike.sum(), nu if first.t_based else np.inf)
            figures = t_inference(params[0, alike], np.sqrt(variances[0, alike]), own, level)
        for name, values in figures.items():
            columns[name][alike] = values
    for name in FIGURES:
        columns[name][fixed:] = [row.get(name, np.nan) for row, _ in variance_terms]
    remarks = [notes.get(term, "") for term in first.terms[:fixed]] + [note for _, note in variance_terms]
    return columns | {"note": np.array(remarks, object)}


def complete_data_df(estimates: Sequence[Estimate]) -> np.ndarray:
    """Each term's degrees of freedom if nothing were missing. In a mixed model, each fixed term has its own."""
    df = np.full(len(estimates[0].terms), float(min(estimate.df_residual for estimate in estimates)))
    if own := [estimate.random.df for estimate in estimates if estimate.random]:
        df[: len(own[0])] = np.mean(own, axis=0)
    return df
