"""The tables that speed is measured on, each with a model and one slope to show beside the times."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

SHARED = Path(os.environ.get("GAPFIT_SHARED", Path(__file__).parents[2] / "shared"))


@dataclass(frozen=True)
class Case:
    """The first column of the table is the outcome, and the others are its predictors."""

    make: Callable[[], pd.DataFrame]
    family: str = "gaussian"
    slope: str = "x1"


def numeric(rows: int, columns: int, incomplete: int, share: float, seed: int = 0) -> pd.DataFrame:
    """Correlated normal predictors with slopes of 1, in which holes depend on the last one, which is complete."""
    rng = np.random.default_rng(seed)
    common = rng.standard_normal(rows)
    table = {f"x{j}": 0.6 * common + 0.8 * rng.standard_normal(rows) for j in range(1, columns)}
    y = sum(table.values()) + np.sqrt(columns) * rng.standard_normal(rows)
    chance = 2 * share * expit(table[f"x{columns - 1}"])
    for j in range(1, incomplete + 1):
        table[f"x{j}"][rng.random(rows) < chance] = np.nan
    return pd.DataFrame({"y": y, **table})


def insurance(rows: int = 50_000, seed: int = 0) -> pd.DataFrame:
    """Claim counts by eight categorical columns, one of 200 levels, and two numbers. The slope of `value` is 0.1."""
    rng = np.random.default_rng(seed)
    risk, table = rng.standard_normal(rows), {}
    index = np.full(rows, -1.0)
    sizes = {"territory": 200, "make": 20, "body": 10, "band": 6, "use": 4, "cover": 3, "garage": 2, "gender": 2}
    for name, levels in sizes.items():
        codes = np.digitize(
            0.4 * risk + rng.standard_normal(rows),
            np.sort(rng.uniform(-1.5, 1.5, levels - 1)) * 0.1 + np.linspace(-1.6, 1.6, levels + 1)[1:-1],
        )
        index += rng.normal(0, 0.15, levels)[codes]
        table[name] = pd.Categorical.from_codes(codes, [f"{name[0]}{level:03}" for level in range(levels)])
    table["value"], table["age"] = (
        np.exp(0.2 * risk + 0.5 * rng.standard_normal(rows)),
        rng.uniform(18, 80, rows).round(),
    )
    frame = pd.DataFrame({"claims": rng.poisson(np.exp(index + 0.1 * table["value"])), **table})
    holes = {"territory": 0.05, "body": 0.1, "band": 0.1, "garage": 0.2, "value": 0.2}
    return frame.assign(**{name: frame[name].mask(rng.random(rows) < share) for name, share in holes.items()})


def hmeq() -> pd.DataFrame:
    """SAS Institute's home-equity loans, which are kept beside the checkout."""
    return pd.read_csv(SHARED / "data" / "hmeq.csv", dtype={"REASON": "category", "JOB": "category"})


CASES = {
    "small": Case(partial(numeric, 200, 8, 4, 0.2)),
    "hmeq": Case(hmeq, "binomial", "DEBTINC"),
    "tall": Case(partial(numeric, 100_000, 20, 10, 0.2)),
    "wide": Case(partial(numeric, 10_000, 100, 50, 0.1)),
    "insurance": Case(insurance, "poisson", "value"),
}
