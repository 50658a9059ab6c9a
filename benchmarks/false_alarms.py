"""How often the gates stop ordinary change: three simulated years of monthly retraining and scoring.

python -m benchmarks.false_alarms [--seeds 100 110] [--book loans]... [--why]

Volume grows by 3% a month and prices by 5% a year. One level's share goes from 30% to 45%, applicants get two years
older, and one column's blanks go from 15% to 19%. Nothing is ever broken, so every stop is a false alarm. A version
that is stopped is then promoted, as a person would.
"""

import argparse
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import gapfit
from gapfit.graph.runs import Run
from gapfit.graph.walk import Stage
from gapfit.ingest import content_hash
from gapfit.publishing.model import DriftError, Model
from gapfit.publishing.promotion import publish
from gapfit.publishing.registry import promote

MONTHS = 36
BATCHES = (1, 5, 20, 100, 1_000, 10_000)
PREDICTORS = "income + log(amount) + ratio + age + arrears + channel + region"


@dataclass(frozen=True)
class Book:
    """A study, the rows of its first year and of its first month after that, and how many months it keeps."""

    keys: dict[str, Any] = field(default_factory=dict)
    history: int = 2_400
    monthly: int = 200
    window: int = 100


BOOKS = {
    "loans": Book(),
    "loans, small": Book(history=600, monthly=15),
    "loans, no key, last 12 months": Book({"key": None}, window=12),
    "loans, with a date": Book({"formula": f"bad ~ {PREDICTORS} + opened"}, monthly=60),
    "claims (poisson)": Book({"formula": f"claims ~ {PREDICTORS}", "family": "poisson", "exposure": "years"}),
    "costs (gamma)": Book({"formula": f"cost ~ {PREDICTORS}", "family": "gamma"}, monthly=100),
    "spending (gaussian)": Book({"formula": f"spend ~ {PREDICTORS}", "family": "gaussian"}),
    "lapses (cox)": Book({"formula": f"tenure ~ {PREDICTORS}", "family": "cox", "event": "lapsed"}, monthly=100),
}


def month(number: int, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """One month's rows. Months up to 0 are the history."""
    years, (wealth, care, *noise) = number / 12, rng.standard_normal((7, rows))
    prices, online = 1.05**years, 0.30 + 0.05 * years
    channel = rng.choice(["online", "branch", "broker"], rows, p=[online, 0.85 - online, 0.15])
    ratio, arrears = np.clip(33 + 7 * noise[0] - 3 * wealth, 1, None), rng.poisson(np.exp(-1 - 0.7 * care))
    hidden = rng.random(rows) < 0.15 + 0.013 * years
    risk = 0.05 * (ratio - 33) + 0.5 * arrears - 0.4 * wealth + 1.2 * hidden + 0.4 * (channel == "online") + 0.1 * years
    exposure, lapse = rng.uniform(0.1, 1, rows), rng.exponential(30 * np.exp(-risk / 2))
    return pd.DataFrame(
        {
            "id": (number + 12) * 1_000_000 + np.arange(rows),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(30 * number + rng.integers(30, size=rows), "D"),
            "income": np.where(rng.random(rows) < 0.03, np.nan, 50 * prices * np.exp(0.4 * wealth)).round(1),
            "amount": (15 * prices * np.exp(0.3 * wealth + 0.6 * noise[1])).round(1),
            "ratio": np.where(hidden, np.nan, ratio).round(1),
            "age": np.round(21 + 54 * rng.beta(2, 3, rows) + 0.7 * years),
            "arrears": arrears,
            "channel": channel,
            "region": rng.choice(list("ABCDEF"), rows, p=[0.4, 0.25, 0.15, 0.1, 0.08, 0.02]),
            "bad": (rng.random(rows) < expit(risk - 2.4)).astype(int),
            "years": exposure,
            "claims": rng.poisson(exposure * np.exp(risk / 2 - 1.5)),
            "cost": rng.gamma(1.5, 600 * prices * np.exp(0.3 * wealth + risk / 4)),
            "spend": prices * (20 * np.exp(0.4 * wealth) + 2 * hidden + 4 * noise[2]),
            "tenure": np.minimum(lapse, 24),
            "lapsed": (lapse < 24).astype(int),
        }
    )


class Unstored(Run):
    """Computes the stages without storing or describing them, which the gates do not need."""

    thorough = False

    def obtain(self, stage: Stage) -> Any:
        return stage.compute(self)


def three_years(book: Book, seed: int, folder: Path) -> Iterator[tuple[str, str | None]]:
    """Each retraining and each scoring, with why it was stopped if it was."""
    rng, source = np.random.default_rng(seed), folder / "book.parquet"
    keys = {"key": "id", "formula": f"bad ~ {PREDICTORS}", "family": "binomial", "variants": ["informative"]}
    study = gapfit.load_study(
        keys | book.keys | {"name": "book", "source": str(source), "store": str(folder / "store")}
    )
    months = [month(number, book.history // 12, rng) for number in range(-11, 0)]
    for number in range(MONTHS + 1):
        months.append(month(number, round(book.monthly * 1.03**number), rng))
        pd.concat(months[-book.window :]).to_parquet(source, index=False)
        run = Unstored(study)
        run.pin(content_hash(run["raw"].frame)[:16])
        decision = publish(run)
        run.finish()
        if number:
            yield "retraining", None if decision.action == "published" else decision.reason
        promote(run.store, decision.version)
        for kind, model in {"scoring": Model.of(study), "scoring, never retrained": Model.of(study, 1)}.items():
            for size in BATCHES if number < MONTHS else ():
                try:
                    model.score(month(number + 1, size, rng))
                    yield kind, None
                except DriftError as error:
                    yield kind, str(error)


def main() -> None:
    """Print a markdown table of the stops."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=(100, 105), metavar=("FIRST", "END"))
    parser.add_argument("--book", action="append", choices=BOOKS)
    parser.add_argument("--why", action="store_true", help="print the reason for each stop")
    given = parser.parse_args()
    warnings.simplefilter("ignore", gapfit.errors.GapfitWarning)
    kinds, runs, stops = ("retraining", "scoring", "scoring, never retrained"), Counter[Any](), Counter[Any]()
    for place, name in enumerate(BOOKS):
        for seed in range(*given.seeds) if name in (given.book or BOOKS) else ():
            with tempfile.TemporaryDirectory() as folder:
                for kind, why in three_years(BOOKS[name], len(BOOKS) * seed + place, Path(folder)):
                    runs.update([(name, kind), ("All", kind)])
                    stops.update([(name, kind), ("All", kind)] if why else [])
                    if why and given.why:
                        print(f"{name}, seed {seed}, {kind}: {why}", flush=True)
    print("| Book |", " | ".join(map(str.capitalize, kinds)), "|\n|---|---|---|---|")
    for name in (*(given.book or BOOKS), "All"):
        print(f"| {name} |", " | ".join(f"{stops[name, kind]} of {runs[name, kind]:,}" for kind in kinds), "|")


if __name__ == "__main__":
    main()
