"""What each source column adds to a row's prediction, on the link's scale, for any kind of scorer."""

from typing import TYPE_CHECKING

import numpy as np

from gapfit.design.new_rows import NewRows
from gapfit.errors import StudyError, listing
from gapfit.fitting import fit_named
from gapfit.scoring.shapley import INTERCEPT, linear_contributions
from gapfit.table import Table

if TYPE_CHECKING:
    from gapfit.scoring.scorer import Scorer


def why_unexplained(scorer: "Scorer") -> str | None:
    """Why a scorer gives no contributions, if it gives none."""
    if not (scorer.is_linear or fit_named(scorer.kind).contributions):
        return (
            f"{scorer.variant!r} is a {scorer.kind} model, which cannot be split into contributions or reasons. "
            "Use a linear, tree or scorecard variant."
        )
    if INTERCEPT in scorer.inputs:
        return f"A column called {INTERCEPT!r} cannot be told from the intercept's contribution. Rename it."
    return None


def level_code(scorer: "Scorer", level: str) -> int:
    """The code of the level that is to be explained."""
    if scorer.family.outcome != "nominal":
        raise StudyError(f"`level` is for a multinomial model, and this one is {scorer.model.family}. Leave it out.")
    if level not in scorer.levels:
        raise StudyError(f"{scorer.outcome!r} has no level {level!r}. Choose from {listing(scorer.levels)}.")
    return scorer.levels.index(level)


def model_contributions(
    scorer: "Scorer", table: Table, rows: NewRows, design: np.ndarray, codes: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Arrays of shape (n,) for `Intercept` and every predictor, without the offsets.

    Where each level has a linear predictor, `codes` says which level to explain in each row. Its predictor is
    taken less the mean of all the levels', which unlike a log-odds does not depend on the reference level.
    """
    if scorer.is_linear:
        slopes = _slopes(scorer, design.shape[1])
        found = linear_contributions(
            lambda column: slopes[column if codes is None else (codes, column)], design, rows, table, scorer.typical
        )
        found[INTERCEPT] = found.get(INTERCEPT, np.zeros(len(design))) + scorer.family.shift(scorer.estimate)
        if codes is not None:
            found[INTERCEPT][scorer.nuisance["present"][codes] == 0] = -np.inf
    else:
        split = fit_named(scorer.kind).contributions
        assert split is not None
        found = _of_level(split(scorer.estimate, design, rows), codes)
    return {name: found[name] if name in found else np.zeros(len(design)) for name in (INTERCEPT, *scorer.predictors)}


def presence_contributions(
    scorer: "Scorer", rows: NewRows, design: np.ndarray, codes: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The parts of `model_contributions` that come of a column's having a value at all, if the fit tells them."""
    split = fit_named(scorer.kind).presence
    return _of_level(split(scorer.estimate, design, rows), codes) if split else {}


def _of_level(found: dict[str, np.ndarray], codes: np.ndarray | None) -> dict[str, np.ndarray]:
    if codes is None:
        return found
    present, own = np.isfinite(found[INTERCEPT]).all(axis=0), (np.arange(len(codes)), codes)
    return {name: each[own] - sum(each.T[present]) / present.sum() for name, each in found.items()}


def _slopes(scorer: "Scorer", width: int) -> np.ndarray:
    """Each design column's coefficient: shape (p,), or (levels, p) about their mean."""
    if scorer.family.outcome == "nominal":
        slopes = np.vstack([np.zeros(width), scorer.params.reshape(len(scorer.levels) - 1, width)])
        return slopes - slopes[scorer.nuisance["present"] > 0].mean(axis=0)
    columns = np.array(scorer.design_column, np.intp)
    return np.bincount(columns[columns >= 0], scorer.params[columns >= 0], width)
