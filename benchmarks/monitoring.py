"""How often the check of `gapfit evaluate` fails a sound model, and how often it catches a broken one.

python -m benchmarks.monitoring [--seeds 100 130] [--book loans]... [--why]

Each seed trains a model of the right form on 1,000 or 8,000 rows, with a fifth of one column blank. It is then judged
on fresh tables of 300, 3,000 and 30,000 rows, by month and by region. On those, every failure is a false alarm. Then
come tables of 10,000 rows with one fault each, judged by month.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gapfit
from benchmarks.false_alarms import Unstored
from gapfit.core.records import Check
from gapfit.ingest import content_hash
from gapfit.publishing.model import Model
from gapfit.publishing.promotion import publish

PREDICTORS = "income + ratio + region"
BOOKS: dict[str, dict[str, Any]] = {
    "loans": {"formula": "bad", "family": "binomial"},
    "loans, in clusters": {"formula": "bad_together", "family": "binomial", "cluster": "branch"},
    "claims": {"formula": "claims", "family": "poisson", "exposure": "years"},
    "severity": {"formula": "cost", "family": "gamma", "where": "cost > 0"},
    "pure premium": {"formula": "cost", "family": "tweedie", "power": 1.6, "exposure": "years"},
    "spending": {"formula": "spend", "family": "gaussian"},
    "grades": {"formula": "grade", "family": "ordinal"},
    "lapses": {"formula": "tenure", "family": "cox", "event": "lapsed"},
}
FAULTS = ("all rows +0.3", "blank rows +0.6", "one month +1", "half the effects")


def rows(n: int, rng: np.random.Generator, fault: str = "") -> pd.DataFrame:
    """A table with every book's outcome. A fault changes the linear predictor, which has a spread of about 0.8."""
    income, ratio, region, month = (
        rng.normal(size=n),
        rng.normal(size=n),
        rng.integers(6, size=n),
        rng.integers(12, size=n),
    )
    blank, years, branch = rng.random(n) < 0.2, rng.uniform(0.2, 1, n), rng.integers(max(n // 20, 1), size=n)
    eta = 0.6 * income + 0.5 * ratio * ~blank + 0.3 * blank + 0.1 * region
    shifts = dict(zip(FAULTS, (0.3, 0.6 * blank, 1.0 * (month == 11), -eta / 2), strict=True))
    eta = eta + shifts.get(fault, 0)
    claims = rng.poisson(years * np.exp(eta - 2) * rng.gamma(2, 1 / 2, n))
    life, watched = rng.exponential(np.exp(-eta)), rng.exponential(1, n)
    table = {
        "id": rng.integers(2**50, size=n),
        "opened": np.datetime64("2024-01") + month,
        "region": np.array([*"abcdef"])[region],
        "branch": branch,
        "years": years,
        "income": income,
        "ratio": np.where(blank, np.nan, ratio),
        "bad": 1 * (rng.logistic(size=n) < eta - 2.3),
        "bad_together": 1 * (rng.logistic(size=n) < eta - 2.3 + rng.normal(0, 0.7, n)[branch]),
        "claims": claims,
        "cost": claims * rng.lognormal(6 + eta / 2, 1.2),
        "spend": eta + rng.standard_t(5, n),
        "grade": np.digitize(eta + rng.logistic(size=n), [0, 2]),
        "tenure": np.minimum(life, watched),
        "lapsed": 1 * (life < watched),
    }
    return pd.DataFrame(table)


def checks(book: dict[str, Any], seed: int, folder: Path) -> Iterator[tuple[str, Check]]:
    """Train one model, and judge it on each table."""
    rng, source = np.random.default_rng(seed), folder / "book.parquet"
    keys = {"name": "book", "source": str(source), "store": str(folder), "key": "id", "variants": ["informative"]}
    study = gapfit.load_study(keys | book | {"formula": f"{book['formula']} ~ {PREDICTORS}"})
    rows(size := (1_000, 8_000)[seed % 2], rng).to_parquet(source)
    run = Unstored(study)
    run.pin(content_hash(run["raw"].frame)[:16])
    model = Model.of(study, publish(run).version)
    run.finish()
    for n in (300, 3_000, 30_000):
        for by in ("opened", "region"):
            yield "sound", model.evaluate(rows(n, rng), by=by).check
    for fault in FAULTS if size > 1_000 else ():
        yield fault, model.evaluate(rows(10_000, rng, fault), by="opened").check


def main() -> None:
    """Print a markdown table of the checks that failed and, in brackets, of those that were not judged."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=(100, 130), metavar=("FIRST", "END"))
    parser.add_argument("--book", action="append", choices=BOOKS)
    parser.add_argument("--why", action="store_true", help="print each false alarm")
    given, kinds = parser.parse_args(), ("sound", *FAULTS)
    runs, failed, undecided = Counter[Any](), Counter[Any](), Counter[Any]()
    for place, name in enumerate(BOOKS):
        for seed in range(*given.seeds) if name in (given.book or BOOKS) else ():
            with tempfile.TemporaryDirectory() as folder:
                for kind, check in checks(BOOKS[name], 1_000_000 * place + seed, Path(folder)):
                    runs.update(cells := [(name, kind), ("All", kind)])
                    (failed if check.judged else undecided).update(cells * (not check.passed))
                    if given.why and kind == "sound" and check.judged and not check.passed:
                        print(f"{name}, seed {seed}: {check.message}", flush=True)
    print("| Book |", " | ".join(map(str.capitalize, kinds)), f"|\n|{'---|' * (1 + len(kinds))}")
    for name in (*(given.book or BOOKS), "All"):
        line = (f"{failed[name, kind]} ({undecided[name, kind]}) of {runs[name, kind]:,}" for kind in kinds)
        print(f"| {name} |", " | ".join(line), "|")


if __name__ == "__main__":
    main()
