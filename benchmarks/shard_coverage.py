"""Do the intervals of `chained` hold when shards are imputed apart? Each table is also imputed as one.

    python -m benchmarks.shard_coverage [--repetitions 200] [--rows 8000] [--shards 8] [--m 5] [--only NAME]...

The shards are far smaller than real ones, so whatever a shard's smallness does shows much more here. `x` and `level`
have holes that follow the outcome. The level `rare` has 40 rows in the table, and `rarest` has 12.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.intervals import attempt, fit, markdown

TRUTH = {"x": 0.5, "z": -0.4, "level[b]": 0.3, "level[rare]": 0.6, "level[rarest]": -0.5}
FAMILIES = ("gaussian", "binomial", "poisson")


def table(seed: int, rows: int, family: str) -> pd.DataFrame:
    """Sorted by the outcome, as a careless export may be. `x` is higher in the rare levels."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    level = rng.choice(np.array(["a", "b"], object), rows)
    level[:52] = ["rare"] * 40 + ["rarest"] * 12
    z = rng.standard_normal(rows)
    x = 0.5 * z + 0.7 * (np.arange(rows) < 52) + rng.standard_normal(rows)
    index = TRUTH["x"] * x + TRUTH["z"] * z + np.array([TRUTH.get(f"level[{name}]", 0) for name in level])
    draws = {"gaussian": rng.normal(index), "binomial": 1 * (rng.random(rows) < expit(index))}
    y = draws.get(family, rng.poisson(np.exp(index)))
    frame, high = pd.DataFrame({"y": y, "x": x, "z": z, "level": level}), (y > np.mean(y)) * 1.0
    frame["x"] = frame["x"].mask(rng.random(rows) < expit(high + 0.5 * z - 1.3))
    frame["level"] = frame["level"].mask(rng.random(rows) < 0.05 + 0.1 * high)
    return frame.sort_values("y", ignore_index=True)


def repeat(arguments: argparse.Namespace, family: str, seed: int) -> list[dict[str, Any]]:
    """A row for each term, with the table in shards and as one."""
    frame, found = table(seed, arguments.rows, family), []
    for shards in (arguments.shards, 1):
        settings = {"formula": "y ~ x + z + level", "family": family, "shard_rows": -(-arguments.rows // shards)}
        figures, verdict, _ = attempt(partial(fit, frame, settings, "chained", seed, m=arguments.m))
        for term, own in figures.reindex(list(TRUTH)).iterrows():
            covered, width = own["conf_low"] <= TRUTH[str(term)] <= own["conf_high"], own["conf_high"] - own["conf_low"]
            row = {"family": family, "term": term, "shards": shards, "error": own["estimate"] - TRUTH[str(term)]}
            found.append(
                row | {"covered": covered if width > 0 else np.nan, "width": width, "valid": verdict == "valid"}
            )
    return found


def main() -> None:
    """Print a Markdown table. Each cell has the figure with shards, and then without."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"repetitions": 200, "rows": 8000, "shards": 8, "m": 5, "seed": 0, "processes": None}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--only", action="append", choices=FAMILIES)
    arguments = parser.parse_args()
    seeds, lines = range(arguments.seed, arguments.seed + arguments.repetitions), []
    with ProcessPoolExecutor(arguments.processes) as pool:
        for family in arguments.only or FAMILIES:
            found = pd.DataFrame([row for rows in pool.map(partial(repeat, arguments, family), seeds) for row in rows])
            for term, own in found.astype({"covered": float}).groupby("term", sort=False):
                each = own.groupby("shards", sort=False)
                figures = {
                    "Coverage, %": (100 * each["covered"].mean(), ".1f"),
                    "Bias, in SDs": (each["error"].mean() / each["error"].std(), "+.2f"),
                    "Median width": (each["width"].median(), ".3f"),
                    "With an estimate": (each["covered"].count(), "d"),
                    "Called valid": (each["valid"].sum(), "d"),
                }
                cells = {name: " / ".join(format(v, form) for v in values) for name, (values, form) in figures.items()}
                lines.append({"Family": family, "Term": term} | cells)
    print(markdown(lines))


if __name__ == "__main__":
    main()
