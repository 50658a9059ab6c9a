"""The `pooled` stage: every variant's results, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gapfit.core.records import Event, Frame
from gapfit.design.learning import FILLED
from gapfit.fitting import Fits
from gapfit.pooling.levels import LEVEL_COLUMNS
from gapfit.pooling.rubin import pool_r_squared
from gapfit.pooling.terms import FIGURES, coefficients
from gapfit.study.base import LEVEL


@dataclass(frozen=True)
class Pooled:
    """Tables with a `variant` column.

    Attributes
    ----------
    coefficients
        `variant, term`, the figures of Rubin's rules, a `note` for a term with no estimate, and `ratio`,
        `ratio_low`, `ratio_high` where exp(estimate) is what `ratio` names. `base_term` lines a term up across
        variants: it is `x` for `x Or Mean if Missing`, and `g[c] against b` where the usual reference level is lost.
        A level or a blank has `level_rows`, and a category's also its `reference` level with `reference_rows`.
    fits
        `variant, n_rows, r_squared` and more: one row for each variant that has a result.
    failures
        Variant to cause, for those that have none.
    selection, path
        Those of `Fits`, for the variants that choose among the terms.
    level
        Of the intervals.
    """

    coefficients: Frame
    fits: Frame
    tests: Frame
    tipping: Frame
    ratio: str | None
    failures: dict[str, str]
    events: tuple[Event, ...] = ()
    selection: Frame = field(default_factory=pd.DataFrame)
    path: Frame = field(default_factory=pd.DataFrame)
    level: float = LEVEL

    def tidy(self) -> pd.DataFrame:
        """The coefficients."""
        return self.coefficients.copy()

    def side_by_side(self, figure: str = "estimate") -> pd.DataFrame:
        """One figure, with a row for each term and a column for each variant."""
        table = self.coefficients
        wide = table.pivot(index="base_term", columns="variant", values=figure)
        return wide.loc[table["base_term"].unique(), table["variant"].unique()].rename_axis(index="term", columns=None)


def pool_variants(variants: Sequence[Fits], ratio: str | None, level: float = LEVEL) -> Pooled:
    """Pool each variant that has several fits, and stack them all."""
    fitted = [fits for fits in variants if fits.failure is None]
    blocks = [_coefficients(fits, ratio, level) for fits in fitted]
    names = ["variant", "term", *FIGURES, "ratio", "ratio_low", "ratio_high", "base_term", "note", *LEVEL_COLUMNS]
    return Pooled(
        pd.DataFrame({name: np.concatenate([block[name] for block in blocks] or [np.empty(0)]) for name in names}),
        pd.DataFrame(
            [_summary(fits, level) for fits in fitted], columns=None if fitted else ["variant", "n_rows", "r_squared"]
        ),
        _stacked({fits.variant: fits.tests for fits in fitted}),
        _stacked({fits.variant: fits.tipping for fits in fitted}),
        ratio,
        {fits.variant: fits.failure.message for fits in variants if fits.failure},
        selection=_stacked({fits.variant: fits.selection for fits in fitted}),
        path=_stacked({fits.variant: fits.path for fits in fitted}),
        level=level,
    )


def reported_coefficients(fits: Fits, level: float) -> dict[str, np.ndarray]:
    """A variant's `coefficients` as users see them: a fit that has no intervals shows nothing but its estimates."""
    table = coefficients(fits.estimates, level)
    hidden = () if fits.has_intervals else FIGURES[1:]
    return table | {name: np.full(len(table["term"]), np.nan) for name in hidden}


def _coefficients(fits: Fits, ratio: str | None, level: float) -> dict[str, np.ndarray]:
    table = reported_coefficients(fits, level)
    has_ratio = (np.array(fits.estimates[0].design_column) >= 0) & (ratio is not None)
    with np.errstate(over="ignore"):
        for name, figure in (("ratio", "estimate"), ("ratio_low", "conf_low"), ("ratio_high", "conf_high")):
            table[name] = np.where(has_ratio, np.exp(table[figure]), np.nan)
    table["base_term"] = np.array([term.replace(FILLED, "") for term in table["term"]], object)
    if (coding := fits.coding) and coding.rebased:
        for k, column in enumerate(fits.estimates[0].design_column):
            variables = coding.variables(coding.terms[column]) if column >= 0 else ()
            table["base_term"][k] += "".join(f" against {coding.rebased[v]}" for v in variables if v in coding.rebased)
    levels = fits.levels.reindex(fits.estimates[0].design_column, columns=LEVEL_COLUMNS)
    table |= {name: levels[name].to_numpy(float) for name in ("level_rows", "reference_rows")}
    table["reference"] = np.array([each if isinstance(each, str) else "" for each in levels["reference"]], object)
    return table | {"variant": np.full(len(has_ratio), fits.variant, object)}


def _summary(fits: Fits, level: float) -> dict[str, object]:
    first, m = fits.estimates[0], len(fits.estimates)
    each = {name: [estimate.statistics.get(name, np.nan) for estimate in fits.estimates] for name in first.statistics}
    figures = {name: float(np.mean(values)) for name, values in each.items()}
    row = {"variant": fits.variant, "n_rows": first.n_rows, "r_squared": np.nan, "method": fits.method, "m": m}
    row |= {"inference": fits.inference, "shifted": fits.shifted, "fit": fits.fit, "has_intervals": fits.has_intervals}
    row |= figures
    if m > 1 and fits.has_intervals and 0 <= min(each.get("r_squared", [np.nan])) <= max(each["r_squared"]) < 1:
        pooled = pool_r_squared(each["r_squared"], first.n_rows, level)
        row |= {"r_squared": pooled.estimate, "r_squared_low": pooled.conf_low, "r_squared_high": pooled.conf_high}
    return row | {"summary": fits.summary}


def _stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    filled = {name: table for name, table in tables.items() if len(table)}
    return pd.concat(filled, names=["variant"]).reset_index(0).reset_index(drop=True) if filled else pd.DataFrame()
