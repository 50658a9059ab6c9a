"""The intervals that one method gives on one random problem, in the form that the coverage benchmark counts."""

import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd

import gapfit
from benchmarks.problems import RandomProblem, clustered_problem, random_problem

FIGURES = ["estimate", "std_error", "conf_low", "conf_high"]
Fit = tuple[pd.DataFrame, str]
"""The `FIGURES` of each term, and the verdict."""


def fit(table: pd.DataFrame, settings: dict[str, Any], method: str, seed: int = 0, **options: Any) -> Fit:
    """One variant's fit. A variant that fails raises its error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gapfit.GapfitWarning)
        analysis = gapfit.analyze(table, variants={method: {"method": method, **options}}, seed=seed, **settings)
        if failures := analysis.pooled.failures:
            raise gapfit.GapfitError(failures[method])
        return analysis.tidy().set_index("term")[FIGURES], analysis.glance()["inference"].item()


def attempt(fitter: Callable[[], Fit]) -> tuple[pd.DataFrame, str, str]:
    """The fit and its verdict; or no figures, `failed` and the reason."""
    try:
        return *fitter(), ""
    except Exception as error:  # a crash of any kind is a result
        return pd.DataFrame(columns=FIGURES, dtype=float), "failed", f"{type(error).__name__}: {error}"


def slopes(seed: int, problem: RandomProblem, method: str, fitter: Callable[[], Fit]) -> pd.DataFrame:
    """A row for each true slope. `error` is in standard errors, and a slope with no interval is not `covered`."""
    figures, verdict, reason = attempt(fitter)
    truth = pd.Series(problem.truth)
    found = figures.reindex(truth.index)
    columns = {
        "estimate": found["estimate"],
        "std_error": found["std_error"],
        "covered": truth.between(found["conf_low"], found["conf_high"]),
        "error": (found["estimate"] - truth) / found["std_error"],
        "width": found["conf_high"] - found["conf_low"],
    }
    table = pd.DataFrame(columns).rename_axis("term").reset_index()
    return table.assign(seed=seed, method=method, verdict=verdict, reason=reason, **problem.traits)


def ours(seed: int, rows: int | None = None, *, clustered: bool = False, **options: Any) -> pd.DataFrame:
    """The slopes of `chained` on a seed's problem, and those of the fit to its full table."""
    problem = clustered_problem(seed) if clustered else random_problem(seed, rows)
    chained = slopes(seed, problem, "gapfit", lambda: fit(problem.holed, problem.settings, "chained", seed, **options))
    full = slopes(seed, problem, "full data", lambda: fit(problem.full, problem.settings, "listwise"))
    return pd.concat([chained, full], ignore_index=True)


def markdown(rows: list[dict[str, Any]]) -> str:
    """A table whose headings are the rows' keys."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
