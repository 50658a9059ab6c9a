"""CPU seconds to read and to score a source by segment and period, beside the same source as one study.

python -m benchmarks.partitions [ROWS] [SEGMENTS]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import gapfit
from gapfit.example import loan_book
from gapfit.graph.choosing import choose
from gapfit.graph.feed import Feed
from gapfit.graph.runs import Run
from gapfit.publishing.champions import published
from gapfit.publishing.promotion import publish
from gapfit.study import Partition, Source, Study


class Quick(Run):
    """Fits without storing or drawing: only the model is wanted here."""

    thorough = False

    def obtain(self, stage):
        return stage.compute(self)


def timed(what: str, work: Callable[[], object]) -> None:
    """Print the CPU seconds that some work takes."""
    began = time.process_time()
    work()
    print(f"{what:<44}{time.process_time() - began:7.2f}", flush=True)


def read_all(study: Study, period: str | None = None) -> None:
    """Materialize `raw` for every partition, as `gapfit run` does."""
    with (feed := Feed(study)).shared():
        for partition in choose(feed.rows, period=period)[0]:
            Run(study.of(partition)).read_source()


def train(study: Study) -> None:
    """Publish a champion for each segment, or for the whole study."""
    with (feed := Feed(study)).shared():
        for partition in choose(feed.rows)[0] if study.segments else [Partition()]:
            run = Quick(study.of(partition))
            run.pin("0" * 16)
            publish(run)


def main(folder: Path, rows: int = 1_000_000, segments: int = 20) -> None:
    """Time each step on a made-up loan book of two years."""
    rng, book = np.random.default_rng(0), loan_book(rows)
    book["region"] = rng.choice([f"region {k}" for k in range(segments)], rows)
    book["opened"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 730, rows), "D")
    book.to_csv(folder / "book.csv", index=False)
    book[: 1_000 * segments].to_csv(folder / "few.csv", index=False)
    keys = {"key": "loan_id", "formula": "default ~ credit_score + income + debt_to_income + home + purpose"}
    keys |= {"family": "binomial", "variants": ["informative"], "comparison": {"folds": 2}}
    periods = {"column": "opened", "start": "2023-01-01", "window": 12}

    def study(name: str, source: str = "book.csv", **more: object) -> Study:
        return gapfit.load_study(keys | {"name": name, "source": source} | more, folder)

    Run(study("warm", "few.csv")).read_source()
    by_region, both = study("b", segments="region"), study("c", segments="region", periods=periods)
    for again in ("", ", again"):
        timed(f"read as one study{again}", Run(study("a")).read_source)
        timed(f"read {segments} segments{again}", lambda: read_all(by_region))
        timed(f"read {segments} segments of 12 periods{again}", lambda: read_all(both, "all"))
    timed("read one segment in a run of its own", Run(by_region.of(Partition(segment="region 0"))).read_source)
    for label, each in (("one model", study("d", "few.csv")), ("by segment", study("e", "few.csv", segments="region"))):
        train(each)
        timed(f"load, {label}", lambda each=each: published(each))
        model, source = published(each), Source(path=str(folder / "book.csv"))
        timed(
            f"score the file, {label}", lambda m=model, s=source: m.score_to(s, folder / "o.parquet", allow_drift=True)
        )
        timed(f"score 1 row, {label}", lambda m=model: m.score(book[:1]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        main(Path(place), *map(int, sys.argv[1:]))
