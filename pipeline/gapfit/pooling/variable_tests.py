"""Joint tests on a variant's fits: does a variable matter, and does its being missing?"""

import re
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from gapfit.core.formats import counted
from gapfit.design import Coding
from gapfit.errors import FitError, StudyError, suggestion
from gapfit.fitting.fits import Fits, Fitter
from gapfit.imputation import MultipleOptions
from gapfit.models.base import Estimate
from gapfit.pooling.joint import JointTest, d1, d2, d3, wald
from gapfit.pooling.levels import FEWEST_ROWS
from gapfit.pooling.terms import complete_data_df

COLUMNS = ["variable", "hypothesis", "method", "statistic", "df1", "df2", "p_value", "verdict"]
ALPHA = 0.05
MATTERS = "Being missing matters."


def design_columns(coding: Coding, names: Sequence[str]) -> list[int]:
    """The design columns of some formula terms, such as `JOB` or `x:z`, or of single columns."""
    names = [re.sub(r"\bC\(([^()]+)\)", r"\1", name) for name in names]
    known = {name for term in coding.terms for name in (term.group, term.name)}
    for name in names:
        if name not in known:
            raise StudyError(f"The model has no term {name!r}. {suggestion(name, sorted(known))}")
    return [j for j, term in enumerate(coding.terms) if term.group in names or term.name in names]


def _contrasts(fits: Fits, weights: Sequence[dict[int, float]]) -> np.ndarray:
    """Combinations of design columns as contrasts of parameters: one per equation, if all its terms have estimates."""
    first = fits.estimates[0]
    lost = {term for estimate in fits.estimates for term in estimate.undetermined}
    owner, rows = np.array(first.design_column), []
    for weight in weights:
        for params in zip(*(np.flatnonzero(owner == column) for column in weight), strict=True):
            if not any(first.terms[param] in lost for param in params):
                rows.append(np.zeros(len(owner)))
                rows[-1][list(params)] = list(weight.values())
    return np.array(rows).reshape(-1, len(owner))


def _wald_test(estimates: Sequence[Estimate], contrasts: np.ndarray, method: str) -> JointTest:
    values = np.array([contrasts @ estimate.params for estimate in estimates])
    covariances = np.array([contrasts @ estimate.covariance @ contrasts.T for estimate in estimates])
    df = float(complete_data_df(estimates)[contrasts.any(axis=0)].min())
    if len(estimates) == 1:
        return wald(values[0], covariances[0], df if estimates[0].t_based else np.inf)
    if method != "D2":
        return d1(values, covariances, df)
    each = [wald(value, covariance, np.inf).statistic for value, covariance in zip(values, covariances, strict=True)]
    return d2(np.array(each) * len(contrasts), len(contrasts))


def _likelihood_test(fitter: Fitter, fits: Fits, columns: list[int], k: int) -> JointTest:
    """Meng and Rubin's D3, which refits without the columns and evaluates both likelihoods at the pooled values."""
    family, m = fitter.problem.family, len(fits.estimates)
    kept = [j for j in range(len(fitter.coding.terms)) if j not in columns]
    names = [fitter.coding.names[j] for j in kept]
    reduced = [family.fit(x[:, kept], names, response) for x, response in map(fitter.data, range(m))]
    pooled = family.average(fits.estimates), family.average(reduced)
    ratios = []
    for i, (x, response) in enumerate(map(fitter.data, range(m))):
        pairs = ((fits.estimates[i], reduced[i]), pooled)
        ratios.append([2 * (family.loglik(x, response, a) - family.loglik(x[:, kept], response, b)) for a, b in pairs])
    own, at_pooled = np.array(ratios).T
    return d3(own, at_pooled, k)


def joint_test(fitter: Fitter, fits: Fits, columns: list[int], method: str = "D1") -> JointTest | None:
    """Test that some design columns have no effect. None if none of them has an estimate.

    Sampling weights give no likelihood to compare, so D1 then stands in for D3.
    """
    if not fitter.variant.fit.maximizes_likelihood:
        raise StudyError(f"The fit {fitter.variant.fit_name!r} gives no valid tests. Test a variant whose fit is ml.")
    contrasts = _contrasts(fits, [{column: 1.0} for column in columns])
    if not len(contrasts):
        return None
    if method == "D3" and len(fits.estimates) > 1 and fitter.weighting.errors == "model":
        return _likelihood_test(fitter, fits, columns, len(contrasts))
    return _wald_test(fits.estimates, contrasts, method)


def _against_the_mean(coding: Coding, variable: str) -> list[dict[int, float]]:
    """Contrasts that are zero if a blank in `variable` acts like its average value.

    For a numeric column, cut or not, they are its indicators. For a categorical one a blank is set against the
    share-weighted levels, since the indicator alone only compares it with the reference level.
    """
    position = {frozenset(term.parts): j for j, term in enumerate(coding.terms)}
    own = ((i, part) for i, part in enumerate(coding.parts) if part.variables == (variable,))
    levels = {i: part.share for i, part in own if part.share and part.mean is None}
    contrasts = []
    for j, term in enumerate(coding.terms):
        if variable in coding.indicated(term):
            rest = {i for i in term.parts if not (coding.parts[i].blanks and variable in coding.parts[i].variables)}
            siblings = ((position.get(frozenset({*rest, i})), share) for i, share in levels.items())
            contrasts.append({j: 1.0, **{sibling: -share for sibling, share in siblings if sibling is not None}})
    return contrasts


def _missingness_tests(fits: Fits, coding: Coding) -> list[dict]:
    """Whether each variable's indicators matter, judged by Holm's correction over the variables."""
    rows: list[dict] = []
    counts = fits.levels["level_rows"]
    for variable in dict.fromkeys(name for term in coding.terms for name in coding.indicated(term)):
        weights = _against_the_mean(coding, variable)
        most = max(counts[next(iter(weight))] for weight in weights)
        weights = [weight for weight in weights if counts[next(iter(weight))] >= min(FEWEST_ROWS, most)]
        contrasts = _contrasts(fits, weights)
        if not len(contrasts):  # a level has no estimate, so fall back on the indicators alone
            contrasts = _contrasts(fits, [{next(iter(weight)): 1.0} for weight in weights])
        row: dict = {"variable": variable, "hypothesis": "a blank acts like the mean"}
        try:
            if most < FEWEST_ROWS:
                raise FitError(f"It is blank in only {counted(int(most), 'row')}, and a test needs {FEWEST_ROWS}.")
            if not len(contrasts):
                first, indicator = fits.estimates[0], next(iter(weights[0]))
                raise FitError(first.undetermined[first.terms[first.design_column.index(indicator)]])
            rows.append(row | asdict(_wald_test(fits.estimates, contrasts, "D1")))
        except FitError as error:
            rows.append(row | {"verdict": f"Cannot be tested. {error}"})
    tested = sorted((row for row in rows if "p_value" in row), key=lambda row: row["p_value"])
    matters: bool = True
    for rank, row in enumerate(tested):
        matters = matters and row["p_value"] * (len(tested) - rank) < ALPHA
        row["verdict"] = MATTERS if matters else "The mean alone would have done."
    return rows


def variable_tests(fitter: Fitter, fits: Fits) -> pd.DataFrame:
    """A test of each formula term that has several parameters and, if informative, of each variable's blanks."""
    coding, options, rows = fits.coding, fitter.variant.options, []
    assert coding is not None
    method = options.joint_test if isinstance(options, MultipleOptions) else "D1"
    owners = np.array(fits.estimates[0].design_column)
    groups: dict[str, list[int]] = {}
    for j, term in enumerate(coding.terms):
        if not (coding.indicated(term) and fits.levels["level_rows"][j] < FEWEST_ROWS):
            groups.setdefault(term.group, []).append(j)
    for group, columns in groups.items():
        if group == "Intercept" or np.isin(owners, columns).sum() < 2:
            continue
        row = {"variable": group, "hypothesis": "no effect"}
        try:
            if test := joint_test(fitter, fits, columns, method):
                rows.append(
                    row | asdict(test) | {"verdict": "It matters." if test.p_value < ALPHA else "No clear effect."}
                )
        except FitError as error:
            rows.append(row | {"verdict": f"Cannot be tested. {error}"})
    if fitter.variant.method.informative and (owners >= 0).any():
        rows += _missingness_tests(fits, coding)
    return pd.DataFrame(rows, columns=COLUMNS)
