"""How often the default `chained` covers the true slopes of random problems, beside the fit to the full table.

python -m benchmarks.coverage --first SEED [--count 500] [--clustered] [--peers N] [--peers-folder FOLDER]

Seeds below 10,000 are for development. Reported figures start at 100,000.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.intervals import markdown, ours
from benchmarks.peers import SECONDS, supported, theirs

FAR = 4.5  # standard errors
MOST_APART, MOST_APART_CLUSTERED = 1.0, 1.5  # points of coverage
MOST_DOUBTFUL = 5.0  # percent of the problems
_TRAITS = ("family", "weights", "errors", "holes follow")
_CLUSTER_TRAITS = (
    "model",
    "layout",
    "times",
    "carried over",
    "clusters",
    "clustering",
    "contextual effect",
    "random slope",
)


def beside(results: pd.DataFrame, method: str, other: str = "full data") -> pd.DataFrame:
    """A method's slopes where it gave a fit, with another's in the columns that end in `_other`."""
    own = results[(results["method"] == method) & (results["verdict"] != "failed")]
    return own.merge(results[results["method"] == other], on=["seed", "term"], suffixes=("", "_other"))


def difference(pairs: pd.DataFrame) -> tuple[float, float]:
    """The difference in coverage, in points, and its Monte Carlo error. One problem's slopes are not independent."""
    each = pairs["covered"].astype(float) - pairs["covered_other"]
    totals = (each - each.mean()).groupby(pairs["seed"]).sum()
    return 100 * each.mean(), 100 * np.sqrt(len(totals) * totals.var()) / len(pairs)


def _percent(flags: pd.Series) -> str:
    return f"{100 * flags.mean():.1f}"


def _worst(pairs: pd.DataFrame, column: str = "error") -> pd.Series:
    return pairs[column].abs().groupby(pairs["seed"]).max()


def _coverage(pairs: pd.DataFrame) -> dict[str, Any]:
    return {
        "Problems": pairs["seed"].nunique(),
        "Slopes": len(pairs),
        "Coverage, %": _percent(pairs["covered"]),
        "Full data, %": _percent(pairs["covered_other"]),
        "Difference": "{:+.1f} ± {:.1f}".format(*difference(pairs)),
        "Relative width": f"{(pairs['width'] / pairs['width_other']).median():.2f}",
    }


def _ours(pairs: pd.DataFrame) -> dict[str, Any]:
    return _coverage(pairs) | {"Doubtful, %": _percent(pairs.drop_duplicates("seed")["verdict"] == "doubtful")}


def _peer(results: pd.DataFrame, peer: str) -> dict[str, Any]:
    """Coverage is on the problems that the peer finished."""
    runs, pairs = results[results["method"] == peer].drop_duplicates("seed"), beside(results, peer)
    late, with_ours = runs["reason"].str.contains("time limit|TimeoutExpired"), beside(results, peer, "gapfit")
    return {
        "Peer": peer,
        "Tried": len(runs),
        "Failed": ((runs["verdict"] == "failed") & ~late).sum(),
        f"Over {SECONDS} s": late.sum(),
        **_coverage(pairs),
        f"Over {FAR} SE": (_worst(pairs) > FAR).sum(),
        "gapfit: coverage, %": _percent(with_ours["covered_other"]),
        "gapfit: relative width": f"{(with_ours['width_other'] / pairs['width_other']).median():.2f}",
        f"gapfit: over {FAR} SE": (_worst(with_ours, "error_other") > FAR).sum(),
    }


def summary(results: pd.DataFrame) -> tuple[str, list[str]]:
    """The figures in Markdown, and the targets that they miss."""
    runs, pairs = results[results["method"] == "gapfit"].drop_duplicates("seed"), beside(results, "gapfit")
    crashed, valid = runs[runs["verdict"] == "failed"], pairs[pairs["verdict"] == "valid"]
    worst, worst_full = _worst(valid), _worst(valid, "error_other")
    far, doubtful = worst[worst > FAR], runs.loc[runs["verdict"] == "doubtful", "seed"].tolist()
    lines = [
        f"- Crashes: {len(crashed)} of {len(runs)} problems.",
        *(f"  - Seed {run.seed}: {run.reason}" for run in crashed.itertuples()),
        f"- Of the {len(worst)} called valid, {len(far)} are over {FAR} standard errors off, and the largest error is "
        f"{worst.max():.1f}. For the full data these are {(worst_full > FAR).sum()} and {worst_full.max():.1f}.",
        *(f"  - Seed {seed}: {error:.1f}; the full data, {worst_full[seed]:.1f}" for seed, error in far.items()),
        f"- Doubtful: {len(doubtful)}" + f", at seeds {', '.join(map(str, doubtful))}" * bool(doubtful) + ".",
    ]
    parts = [markdown([_ours(pairs)]), "\n".join(lines)]
    for trait in (trait for trait in (*_TRAITS, *_CLUSTER_TRAITS) if trait in pairs):
        parts.append(markdown([{trait.capitalize(): kind, **_ours(some)} for kind, some in pairs.groupby(trait)]))
    if peers := [method for method in results["method"].unique() if method not in ("gapfit", "full data")]:
        parts.append(markdown([_peer(results, peer) for peer in peers]))
    most = MOST_APART_CLUSTERED if "layout" in results else MOST_APART
    targets = {
        f"coverage within {most:g} points of the full data's": abs(difference(pairs)[0]) <= most,
        "no crash": crashed.empty,
        f"none called valid over {FAR} standard errors off": far.empty,
        f"at most {MOST_DOUBTFUL:g}% doubtful": 100 * len(doubtful) <= MOST_DOUBTFUL * len(runs),
    }
    return "\n\n".join(parts), [target for target, met in targets.items() if not met]


def main() -> None:
    """Print the summary, and fail if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, required=True, help="the first seed")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--clustered", action="store_true", help="problems with clusters and panels")
    parser.add_argument("--peers", type=int, default=0, help="add R's programs on this many of the problems")
    parser.add_argument("--peers-folder", type=Path, help="where their results are kept, as by benchmarks.peers")
    parser.add_argument("--save", type=Path, help="a CSV file for every slope's result")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    with ProcessPoolExecutor(arguments.processes) as pool, tempfile.TemporaryDirectory() as folder:
        clustered = arguments.clustered
        peers = partial(theirs, arguments.peers_folder or Path(folder), clustered=clustered)
        shared = islice(supported(seeds, clustered=clustered), arguments.peers)
        results = pd.concat([*pool.map(partial(ours, clustered=clustered), seeds), *pool.map(peers, shared)])
    if arguments.save:
        results.to_csv(arguments.save, index=False)
    text, missed = summary(results)
    print(text)
    sys.exit(f"Missed: {'; '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
