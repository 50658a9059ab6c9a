"""R's mice and smcfcs on the random problems that both support. Their completed tables get gapfit's fit and pooling.

python -m benchmarks.peers --first SEED --count N --folder FOLDER [--clustered]

On the clustered problems the peers are mice's `2l.pan` and jomo.
The results do not depend on gapfit's imputer, so they can be made ahead, and `benchmarks.coverage` reads the folder.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd

import gapfit
from benchmarks.intervals import FIGURES, Fit, slopes
from benchmarks.problems import RandomProblem, clustered_problem, random_problem

PEERS, TWO_LEVEL_PEERS = ("mice", "smcfcs"), ("2l.pan", "jomo")
M = 10
SECONDS = 90  # of processor time, for one peer's imputations of one problem
_FAMILIES = ("gaussian", "binomial", "poisson", "cox", "weibull")


def supported(seeds: Iterable[int], *, clustered: bool = False) -> Iterator[int]:
    """The seeds whose problems smcfcs can take: those of its families, with no weights.

    Of the clustered ones, `2l.pan` takes those that are gaussian and all numbers.
    """
    for seed in seeds:
        problem = clustered_problem(seed) if clustered else random_problem(seed)
        if clustered:
            suits = problem.settings["family"] == "gaussian" and "levels" not in problem.traits["shapes"]
        else:
            suits = problem.settings["family"] in _FAMILIES and "weights" not in problem.settings
        if suits:
            yield seed


def _for_smcfcs(problem: RandomProblem) -> tuple[str, list[str]]:
    """The formula's terms in R, and the columns to hand over as logarithms.

    Its normal fills can be negative, so a column that the formula logs is imputed on that scale. It reads no offset,
    so the logarithm of an exposure is a predictor.
    """
    terms = problem.settings["formula"].split("~")[1].replace(" ** ", "^")
    terms += " + log(exposure)" * ("exposure" in problem.settings)
    logged = sorted(set(re.findall(r"log\((\w+)\)", terms)))
    for name in logged:
        terms = re.sub(rf"\b{name}\b", f"exp({name})", terms).replace(f"log(exp({name}))", name)
    return terms, logged


def _completed(peer: str, seed: int, problem: RandomProblem) -> list[pd.DataFrame]:
    terms, logged = _for_smcfcs(problem) if peer != "mice" else ("", [])
    with tempfile.TemporaryDirectory() as folder:
        holed, completed = Path(folder, "holed.csv"), Path(folder, "completed.csv")
        problem.holed.assign(**{name: np.log(problem.holed[name]) for name in logged}).to_csv(holed, index=False)
        given = [peer, holed, completed, M, seed, SECONDS, problem.settings["family"], terms]
        command = ["Rscript", Path(__file__).with_suffix(".R"), *map(str, given)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=20 * SECONDS, check=False)
        if done.returncode:
            raise RuntimeError(" ".join(done.stderr.split())[:300])
        tables = pd.read_csv(completed)[problem.holed.columns]
    tables = tables.assign(**{name: np.exp(tables[name]) for name in logged})
    return [table for _, table in tables.groupby(tables.index // len(problem.holed))]


def _pooled(peer: str, seed: int, problem: RandomProblem) -> Fit:
    analyses = (
        gapfit.analyze(table, variants=["listwise"], **problem.settings) for table in _completed(peer, seed, problem)
    )
    fits = [analysis.fits("listwise").estimates[0] for analysis in analyses]
    df = fits[0].df_residual if fits[0].t_based else None
    pooled = gapfit.pool([each.params for each in fits], [each.covariance for each in fits], df, fits[0].terms)
    return pooled.tidy().set_index("term")[FIGURES], "valid"


def theirs(folder: Path, seed: int, *, clustered: bool = False) -> pd.DataFrame:
    """Both peers' slopes on a seed's problem: from the folder if they are there, else made and saved in it."""
    path = folder / f"{'clustered-' * clustered}{seed}.csv"
    if not path.exists():
        problem, peers = (clustered_problem(seed), TWO_LEVEL_PEERS) if clustered else (random_problem(seed), PEERS)
        found = pd.concat(slopes(seed, problem, peer, partial(_pooled, peer, seed, problem)) for peer in peers)
        folder.mkdir(parents=True, exist_ok=True)
        found.to_csv(unfinished := path.with_suffix(".part"), index=False)
        unfinished.replace(path)
    return pd.read_csv(path, dtype={"reason": "str"}).fillna({"reason": ""})


def main() -> None:
    """Fill the folder, a problem at a time, so that a run which is stopped keeps what it has."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, required=True, help="the first seed")
    parser.add_argument("--count", type=int, required=True, help="how many supported problems to run")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--clustered", action="store_true")
    arguments = parser.parse_args()
    for seed in islice(supported(count(arguments.first), clustered=arguments.clustered), arguments.count):
        found = theirs(arguments.folder, seed, clustered=arguments.clustered).drop_duplicates("method")
        print(seed, *(f"{row.method}: {row.reason or 'done'}" for row in found.itertuples()), sep="; ", flush=True)


if __name__ == "__main__":
    main()
