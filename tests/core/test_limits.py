"""Input past a stated limit, names that reach outside the store, and addresses with secrets in them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.core import limits
from gapfit.errors import GapfitError, LimitError, StudyError
from gapfit.graph.loading import load_study
from small_study import table, write_study


def test_too_many_columns(tmp_path):
    names = [f"x{i}" for i in range(limits.COLUMNS + 1)]
    (tmp_path / "wide.csv").write_text(",".join(names) + "\n" + ",".join(["1"] * len(names)) + "\n")
    with pytest.raises(LimitError, match="5,001 columns; the limit is 5,000"):
        gapfit.read(tmp_path / "wide.csv")


def test_too_many_levels():
    codes = np.arange(3 * (limits.LEVELS + 1)) // 3
    frame = pd.DataFrame({"y": codes % 7, "town": [f"town {code}" for code in codes]})
    with pytest.raises(LimitError, match="2,001 levels in 'town'; the limit is 2,000"):
        gapfit.analyze(frame, "y ~ town").tidy()


@pytest.mark.parametrize(
    "right", ["*".join(f"x{i}" for i in range(40)), "(a + b + c + d + e + f + g + h + i + j + k + l + m + n)**10"]
)
def test_a_formula_that_expands_too_far(tmp_path, right):
    with pytest.raises(LimitError, match="in the formula; the limit is"):
        load_study(write_study(tmp_path, formula=f"y ~ {right}"))


def test_interactions_with_too_many_design_columns():
    rows = np.arange(1_000)
    frame = table(rows=1_000).assign(a=pd.Categorical(rows % 100), b=pd.Categorical(rows // 10))
    with pytest.raises(GapfitError, match="design columns; the limit is 5,000"):
        gapfit.analyze(frame, "y ~ a * b", variants=["mean"]).tidy()


def test_more_terms_than_rows_are_refused_before_any_imputing(monkeypatch):
    monkeypatch.setattr("gapfit.variants._draw", lambda *_: pytest.fail("It began to impute."))
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 30))).add_prefix("x").mask(np.eye(20, 30, 5) > 0)
    with pytest.raises(GapfitError, match="30 terms but only 20 rows"):
        gapfit.analyze(frame, "x0 ~ .", variants=["chained"]).tidy()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces ulimit -v.")
def test_a_small_wide_file_is_read_under_a_cap_on_address_space(tmp_path):
    pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2_000)).round(2)).add_prefix("x").to_csv(tmp_path / "t.csv")
    script = """
import resource, gapfit
from gapfit.core import limits
resource.setrlimit(resource.RLIMIT_AS, (3_900_000 << 10,) * 2)
limits.spare_address_space()
assert gapfit.read("t.csv").shape == (300, 2_000)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_kernels_compile_where_neither_the_package_nor_the_home_can_be_written(tmp_path):
    shutil.copytree(Path(gapfit.__file__).parent, tmp_path / "gapfit", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {path.parent for path in tmp_path.rglob("*.py")}:
        (folder / "__pycache__").touch()  # a file in a folder's place stops even root
    (tmp_path / "home").touch()
    variables = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    for first in ("gapfit", "numba"):
        subprocess.run([sys.executable, "-c", f"import {first}, gapfit.core.linalg"], env=variables, check=True)
    assert (tmp_path / f"gapfit-kernels-{os.getuid()}").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("m", [0, 1_001, 2.5, "many"])
def test_m_out_of_range(tmp_path, m):
    with pytest.raises(StudyError, match=r"^In variants.chained.m: give a whole number from 1 to 1,000, or auto, not"):
        load_study(write_study(tmp_path, variants={"chained": {"m": m}}))


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (limits.STUDY_BYTES + 1), "bytes in study.yaml; the limit is 1,000,000"),
        (LAUGHS, "Use fewer YAML aliases"),
        ("auxiliary: &self [*self]", "alias that refers to itself"),
        ("auxiliary: " + "[" * 600 + "]" * 600, "nested too deeply"),
    ],
    ids=["size", "aliases", "cycle", "depth"],
)
def test_a_study_file_that_is_too_large(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(GapfitError, match=message):
        load_study(tmp_path / "study.yaml")


@pytest.mark.parametrize("name", ["..", "../up", "/root", "a/b", "a\\b", "C:", ".", "", "a\n", "a\0", "x" * 65])
def test_a_name_cannot_reach_outside_the_store(tmp_path, name):
    for change in ({"name": name}, {"variants": {name: {"method": "mean"}}}):
        with pytest.raises(StudyError, match="cannot be a name"):
            load_study(write_study(tmp_path, **change))


@pytest.mark.parametrize(
    "change",
    [
        {"store": "s3://me:hunter2@bucket/gapfit"},
        {"store": "abfs://container/gapfit?sig=hunter2"},
        {"suite": "https://hunter2@127.0.0.1/suite.json"},
        {"scheduler": "tcp://me:hunter2@127.0.0.1:8786"},
        {"scheduler": "me:hunter2@127.0.0.1:8786"},
    ],
)
def test_an_address_with_a_secret_is_refused_without_repeating_it(tmp_path, change):
    with pytest.raises(StudyError, match="holds a password or token") as refusal:
        load_study(write_study(tmp_path, **change))
    assert "hunter2" not in str(refusal.value)


def test_a_syntax_error_does_not_quote_its_line(tmp_path):
    (tmp_path / "study.yaml").write_text("name: small\nstore: s3://me:hunter2@bucket: x\n")
    with pytest.raises(StudyError, match="not valid YAML, at line 2") as refusal:
        load_study(tmp_path / "study.yaml")
    assert "hunter2" not in str(refusal.value)
