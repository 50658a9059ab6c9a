"""A study that is quick to run, and ways to run it."""

import json
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from gapfit.graph.loading import load_study
from gapfit.graph.runs import Run
from gapfit.report.summaries import Summary


def table(seed=0, rows=200):
    """y = 1 + 2x - z + noise, with a fifth of z blank."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.standard_normal((3, rows))
    frame = pd.DataFrame({"y": 1 + 2 * x - z + noise, "x": x, "z": z}).round(3)
    return frame.assign(z=frame["z"].mask(rng.random(rows) < 0.2))


def write_data(folder, seed=0):
    table(seed).to_csv(folder / "data.csv", index=False)


def write_study(folder, **changes):
    """Write `study.yaml`, and `data.csv` if it is not there. The store is `.gapfit` beside them."""
    if not (folder / "data.csv").exists():
        write_data(folder)
    keys = {
        "name": "small",
        "source": "data.csv",
        "formula": "y ~ x + z",
        "variants": {"mean": {}, "chained": {"m": 3}},
        "comparison": {"folds": 2},
    }
    (folder / "study.yaml").write_text(json.dumps(keys | changes))
    return folder / "study.yaml"


def walk(study, until="pooled", force=False):
    """Materialize the stages up to `until` without Dagster. Returns the run, and its steps by name."""
    run = Run(load_study(study), force=force)
    steps = {"raw": run.read_source()}
    for name in list(run.stages)[1 : list(run.stages).index(until) + 1]:
        steps[name] = run.materialize(name)
    run.finish()
    return run, steps


def computed(steps):
    return [name for name, step in steps.items() if not step.reused]


def assert_same_numbers(left, right):
    pd.testing.assert_frame_equal(left["pooled"].coefficients, right["pooled"].coefficients, check_exact=True)


def skip_trimmings(patch):
    """Leave out the plots and Great Expectations, which are nine tenths of a small run. The rules still apply."""
    patch.setattr("gapfit.graph.runs.summarize", lambda *_: Summary())
    patch.setattr("gapfit.graph.stages.validate", _validate_in_numpy)


def _validate_in_numpy(frame, study, great_expectations, rows):
    from gapfit.validation import validate

    return validate(frame, study, great_expectations=False, rows=rows)


@dataclass
class Ended:
    status: int
    out: str
    err: str


def gapfit_command(capsys, *arguments):
    """Run the command line in this process. A traceback would be an exception here, and so fail the test."""
    from dagster_gapfit.cli import main

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(sys, "argv", ["gapfit", *map(str, arguments)])
        patch.delenv("DAGSTER_HOME", raising=False)
        main()
    return Ended(ended.value.code or 0, *capsys.readouterr())
