"""Each group's own effects in a mixed model, pooled over imputations, with their credibility."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.models.grouping import RandomFit


def group_effects(fits: Sequence[RandomFit], levels: Sequence[str]) -> pd.DataFrame:
    """A row for each effect of each of the `levels` that the fits have rows of.

    The variance is the conditional one, plus that between imputations. Credibility is the share of the variance
    between groups that a group's own rows explain away. For a random intercept alone that is Bühlmann's
    Z = n / (n + σ² / τ²), the weight on the group's own experience.
    """
    grouping, seen, m = fits[0].grouping, np.flatnonzero(fits[0].rows), len(fits)
    estimate = sum(fit.effects[seen] for fit in fits) / m
    between = sum((fit.effects[seen] - estimate) ** 2 for fit in fits) / max(m - 1, 1)
    variance = sum(fit.effect_variances[seen] for fit in fits) / m + (1 + 1 / m) * between
    prior = np.mean([fit.covariance.diagonal() for fit in fits], axis=0)
    left = np.divide(variance, prior, out=np.ones(np.shape(variance)), where=prior > 0)
    q = len(grouping.labels)
    names = {
        "group": [grouping.name] * (q * len(seen)),
        "level": np.array(levels, object)[seen].repeat(q),
        "term": grouping.labels * len(seen),
    }
    figures = {"estimate": estimate, "std_error": np.sqrt(variance), "credibility": np.maximum(1 - left, 0)}
    return pd.DataFrame(
        {key: pd.array(values, TEXT) for key, values in names.items()}
        | {key: np.ravel(values) for key, values in figures.items()}
    )
