"""One variant's coefficients: Rubin's rules over several fits, or the ordinary intervals of one."""

from collections.abc import Sequence

import numpy as np

from gapfit.errors import FitError, listing
from gapfit.models.base import Estimate
from gapfit.pooling.rubin import pool, t_inference

FIGURES = ("estimate", "std_error", "df", "p_value", "conf_low", "conf_high", "fmi", "riv", "lambda", "mc_error")


def coefficients(estimates: Sequence[Estimate]) -> dict[str, np.ndarray]:
    """The columns `term`, `FIGURES` and `note`. A term with no estimate in any one fit has NaN, and says why."""
    first = estimates[0]
    for other in estimates[1:]:
        if other.terms != first.terms:
            odd = listing(sorted(set(first.terms) ^ set(other.terms))) or "their order"
            raise FitError(f"The fits cannot be pooled, because their terms differ in {odd}.")
    notes = {term: why for estimate in estimates for term, why in estimate.undetermined.items()}
    known = np.array([term not in notes for term in first.terms], bool)
    params = np.array([estimate.params[known] for estimate in estimates])
    variances = np.array([estimate.covariance.diagonal()[known] for estimate in estimates])
    if len(estimates) > 1:
        pooled = pool(params, variances, min(estimate.df_residual for estimate in estimates))
        figures = {name: getattr(pooled, name.replace("lambda", "lambda_")) for name in FIGURES}
    else:
        df = np.full(known.sum(), first.df_residual if first.t_based else np.inf)
        figures = t_inference(params[0], np.sqrt(variances[0]), df)
    columns = {"term": np.array(first.terms, object)}
    for name in FIGURES:
        columns[name] = np.full(len(known), np.nan)
        columns[name][known] = figures.get(name, np.nan)
    return columns | {"note": np.array([notes.get(term, "") for term in first.terms], object)}
