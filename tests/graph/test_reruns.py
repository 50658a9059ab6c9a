"""What a second run reuses, and what it must not."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gapfit
from gapfit.errors import CheckError, StoreError
from gapfit.graph.loading import load_study
from gapfit.graph.runs import Run
from gapfit.graph.stages import stage_graph
from gapfit.store import code_version
from gapfit.store.migrations import FORMAT
from small_study import assert_same_numbers, computed, table, walk, write_data, write_study

CHAINED = ["imputed/chained", "fits/chained", "pooled"]


def test_a_second_run_computes_nothing(tmp_path, monkeypatch):
    study = write_study(tmp_path)
    first, steps = walk(study, "report")
    assert computed(steps) == list(first.stages)
    monkeypatch.setattr(Run, "_compute", lambda *_: pytest.fail("a stage was computed"))
    monkeypatch.setattr("gapfit.ingest.ingest", lambda *_, **__: pytest.fail("the source was parsed"))
    second, again = walk(study, "report")
    assert computed(again) == []
    assert_same_numbers(first, second)
    assert second["report"].html == first["report"].html
    assert [step.description for step in again.values()] == [step.description for step in steps.values()]


def test_stored_numbers_are_those_of_analyze(tmp_path):
    study = write_study(tmp_path)
    walk(study)
    stored, _ = walk(study)
    direct = gapfit.analyze(table(), "y ~ x + z", variants={"mean": {}, "chained": {"m": 3}}).tidy()
    assert stored["pooled"].coefficients[direct.columns].equals(direct)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"variants": {"mean": {}, "chained": {"m": 4}}}, CHAINED),
        ({"seed": 1}, [*CHAINED, "comparison"]),
        ({"comparison": {"folds": 3}}, ["comparison"]),
        ({"variants": {"chained": {"m": 3}}}, ["pooled", "comparison"]),
        ({"schedule": "0 3 * * 1"}, []),
    ],
)
def test_a_setting_recomputes_only_what_depends_on_it(tmp_path, change, expected):
    walk(write_study(tmp_path), "comparison")
    assert computed(walk(write_study(tmp_path, **change), "comparison")[1]) == expected


def test_raising_m_keeps_the_earlier_imputations(tmp_path):
    few, _ = walk(write_study(tmp_path))
    more, _ = walk(write_study(tmp_path, variants={"chained": {"m": 5}}))
    assert (more["imputed/chained"].fills["z"][:3] == few["imputed/chained"].fills["z"]).all()


def test_going_back_to_old_data_reuses_its_results(tmp_path):
    study = write_study(tmp_path)
    old, _ = walk(study)
    write_data(tmp_path, seed=1)
    new, steps = walk(study)
    assert computed(steps) == list(steps)
    assert not new["pooled"].coefficients.equals(old["pooled"].coefficients)
    write_data(tmp_path, seed=0)
    back, steps = walk(study)
    assert computed(steps) == []
    assert_same_numbers(old, back)


def test_the_same_table_under_another_name_is_reused(tmp_path):
    walk(write_study(tmp_path))
    (tmp_path / "copy.csv").write_bytes((tmp_path / "data.csv").read_bytes().replace(b"\n", b"\r\n"))
    assert computed(walk(write_study(tmp_path, source="copy.csv"))[1]) == []


def test_force_recomputes_the_same_numbers(tmp_path):
    study = write_study(tmp_path)
    _, before = walk(study, "comparison")
    _, after = walk(study, "comparison", force=True)
    assert computed(after) == list(after)
    assert [step.manifest.checksums for step in after.values()] == [step.manifest.checksums for step in before.values()]


def test_changed_code_reuses_nothing(tmp_path, monkeypatch):
    study = write_study(tmp_path)
    walk(study)
    monkeypatch.setattr("gapfit.graph.runs.code_version", lambda: "another")
    steps = walk(study)[1]
    assert computed(steps) == list(steps)


def test_the_code_version_follows_the_source_and_not_its_place(tmp_path, monkeypatch):
    here = code_version.__wrapped__()
    shutil.copytree(Path(gapfit.__file__).parent, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr("gapfit.store.versions.__file__", str(tmp_path / "copy/store/versions.py"))
    assert code_version.__wrapped__() == here
    (tmp_path / "copy/pooling/rubin.py").write_text("")
    assert code_version.__wrapped__() != here


def test_an_edited_analysis_is_run_again(tmp_path):
    study, means = write_study(tmp_path, analysis="own.py:fit", variants=["mean"]), []
    for column in "xz":
        (tmp_path / "own.py").write_text(f"def fit(table):\n    return {{'mean': table['{column}'].mean()}}, [1.0]\n")
        means.append(walk(study)[0]["pooled"].coefficients["estimate"].item())
    assert means == pytest.approx([table()["x"].mean(), table()["z"].mean()])


def test_a_manifest_names_its_true_inputs(tmp_path):
    run, steps = walk(write_study(tmp_path))
    for name, stage in stage_graph(run.study).items():
        if name in steps:
            path = Path(run.store.files.address(run.store.folder(name, run.versions()[name])), "manifest.json")
            manifest = json.loads(path.read_text())
            assert manifest["inputs"] == {given: steps[given].manifest.version for given in stage.inputs}
            assert manifest["libraries"]["numpy"] and manifest["format"] == FORMAT
    assert {path.suffix for path in (tmp_path / ".gapfit").rglob("*.*")} <= {".json", ".parquet", ".lock"}


def test_a_later_run_refuses_data_that_failed(tmp_path):
    study = write_study(tmp_path, min_rows=1_000)
    failed, _ = walk(study, "validated")
    later = Run(load_study(study))
    later.pin(failed.versions()["raw"])
    for name in ("design", "comparison"):
        with pytest.raises(CheckError, match="1,000"):
            later.materialize(name)


def test_a_later_run_refuses_an_upstream_built_under_other_settings(tmp_path):
    built, _ = walk(write_study(tmp_path))
    later = Run(load_study(write_study(tmp_path, seed=1)))
    later.pin(built.versions()["raw"])
    with pytest.raises(StoreError, match="Materialize imputed/chained too"):
        later.materialize("fits/chained")


def test_the_statistics_never_import_dagster():
    script = """
import importlib, pkgutil, sys
import gapfit
names = [module.name for module in pkgutil.walk_packages(gapfit.__path__, "gapfit.")]
for name in names:
    importlib.import_module(name)
print(len(names), *(name for name in sys.modules if name.startswith("dagster")))
"""
    count, *found = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split()
    assert int(count) > 100 and found == []
    sources = Path(gapfit.__file__).parent.rglob("*.py")
    lines = [line.strip() for path in sources for line in path.read_text().splitlines()]
    assert [line for line in lines if line.startswith(("import dagster", "from dagster"))] == []
