"""Real data and other programs' answers, which are kept beside the checkout and never in it."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(os.environ.get("GAPFIT_SHARED", Path(__file__).parents[2] / "shared"))


def absent(what):
    """Skip the test for want of `what`, except in CI, where everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def shared_file(*parts):
    path = SHARED.joinpath(*parts)
    if not path.exists():
        absent(path)
    return path


def data_path(name):
    return shared_file("data", f"{name}.csv")


def data(name):
    return pd.read_csv(data_path(name), keep_default_na=False, na_values=[""])


def reference(name):
    return json.loads(shared_file("reference", f"{name}.json").read_text())


def program(name):
    return shutil.which(name) or absent(f"the program {name}")
