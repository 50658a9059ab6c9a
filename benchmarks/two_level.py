"""Two-level `chained` beside mice's `2l.pan` and jomo, and as the table grows, in CPU seconds on one thread.

    python -m benchmarks.two_level [peers] [rows] [--m 20]

The peers are Debian's r-cran-mice, r-cran-pan and r-cran-jomo. gapfit's time includes choosing and checking its models.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import gapfit
from benchmarks.intervals import markdown

FORMULA = "y ~ x1 + x2 + x3"
_PEERS = {"2l.pan": "pan", "jomo": "jomo", "jomo, 10 sweeps apart": "hurried"}


def table(rows: int, clusters: int) -> pd.DataFrame:
    """Normal columns with random intercepts, in clusters of unequal sizes. Two predictors have 30% holes."""
    rng = np.random.default_rng(0)
    g = np.sort(np.r_[:clusters, rng.integers(clusters, size=rows - clusters)])
    x1, x2, x3, error = 0.6 * rng.standard_normal((4, clusters))[:, g] + 0.8 * rng.standard_normal((4, rows))
    frame = pd.DataFrame({"y": x1 + x2 + x3 + 2 * error, "x1": x1 + 0.4 * x3, "x2": x2 + 0.4 * x1, "x3": x3, "g": g})
    return frame.assign(**{name: frame[name].mask(rng.random(rows) < 0.3) for name in ("x1", "x2")})


def ours(frame: pd.DataFrame, m: int, compatible: bool | None = None) -> tuple[float, int]:
    """The seconds that the default imputer takes, and the sweeps that it gives each chain."""
    start = time.process_time()
    variants = {"chained": {"m": m, "compatible": compatible}}
    imputations = gapfit.analyze(frame, FORMULA, cluster="g", variants=variants).imputations("chained")
    return time.process_time() - start, int(imputations.traces["iteration"].max())


def theirs(frame: pd.DataFrame, m: int, work: str) -> float:
    """The seconds of one of the programs in `two_level.R`."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "table.csv"), index=False)
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), work, str(path), str(m)]
        return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])


def main() -> None:
    """Print Markdown tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "rows"])
    parser.add_argument("--m", type=int, default=20, help="imputations beside the peers")
    arguments = parser.parse_args()
    os.environ |= dict.fromkeys(("GAPFIT_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    ours(table(500, 50), 2)  # loads the compiled kernels
    if "peers" in arguments.parts:
        frame = table(5_000, 250)
        others, lines = {name: theirs(frame, arguments.m, work) for name, work in _PEERS.items()}, []
        for title, compatible in (("default", None), ("compatible: true", True)):
            seconds = min(ours(frame, arguments.m, compatible)[0] for _ in range(2))
            cells = {name: f"{each:.3g} ({each / seconds:.1f}×)" for name, each in others.items()}
            lines.append({"chained": title, "Seconds": f"{seconds:.3g}", **cells})
        print(markdown(lines), flush=True)
    if "rows" in arguments.parts:
        lines = []
        for rows, clusters in ((10_000, 1_000), (100_000, 1_000), (100_000, 10_000), (1_000_000, 100_000)):
            seconds, sweeps = ours(table(rows, clusters), 5)
            figures = {"Sweeps": sweeps, "Seconds": f"{seconds:.3g}", "µs a row": f"{1e6 * seconds / rows:.0f}"}
            lines.append({"Rows": f"{rows:,}", "Clusters": f"{clusters:,}", **figures})
        print(markdown(lines))


if __name__ == "__main__":
    main()
