"""After each fault no partial result shows, the published model is intact, and the next run recovers or explains."""

import errno
import itertools
import json
import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from gapfit import variants
from gapfit.errors import DamagedError, DataError, LimitError, StoreError
from gapfit.graph.loading import load_study
from gapfit.graph.runs import Run
from gapfit.graph.segments import open_store
from gapfit.ingest import training
from gapfit.publishing.model import Model
from gapfit.publishing.registry import read_registry
from small_study import assert_same_numbers, computed, skip_trimmings, table, walk, write_data, write_study
from store import faults
from store.faults import retrain


@dataclass
class Site:
    """A store with a published model, whose source has since changed. `expected` is a faultless run on that."""

    study: Path
    scores: pd.DataFrame
    expected: Run

    @property
    def home(self):
        return self.study.parent / ".gapfit/studies/small"

    def assert_sound(self):
        store = open_store(load_study(self.study))
        for path in self.home.rglob("manifest.json"):
            stage = path.parent.parent.relative_to(self.home).as_posix()
            store.verify(store.manifest(stage, path.parent.name))
        self.assert_model_intact()

    def assert_model_intact(self):
        pd.testing.assert_frame_equal(scores_of(self.study), self.scores)

    def assert_recovers(self):
        run, steps = retrain(self.study)
        assert_same_numbers(run, self.expected)
        assert len(read_registry(run.store).versions) == 2
        return steps


def scores_of(study):
    return Model.of(load_study(study)).score(table(seed=9), allow_drift=True)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder, apart = tmp_path_factory.mktemp("published"), tmp_path_factory.mktemp("faultless")
    with pytest.MonkeyPatch.context() as patch:
        skip_trimmings(patch)
        retrain(study := write_study(folder))
        write_data(folder, seed=1)
        write_data(apart, seed=1)
        return Site(study, scores_of(study), walk(write_study(apart))[0])


@pytest.fixture
def site(template, tmp_path):
    shutil.copytree(template.study.parent, tmp_path, dirs_exist_ok=True)
    return Site(tmp_path / "study.yaml", template.scores, template.expected)


def test_kill_9_during_every_stage(site):
    stages = list(site.expected.stages)
    first_files = ["small/raw/*/table-*.parquet", "small/descriptions/raw/*/manifest.json"]
    manifests = [f"small/{stage}/*/manifest.json" for stage in (*stages[1:], "models")]
    for pattern in (*first_files, *manifests, "registry.json"):
        assert faults.start(faults.killed_writing, site.study, pattern)() == (-signal.SIGKILL, ""), pattern
        site.assert_sound()
    assert computed(site.assert_recovers()) == []


def test_a_disk_that_fills_at_any_write(site, monkeypatch):
    fsync, failures = os.fsync, 0

    def fill_after(writes):
        count = itertools.count()

        def sync(descriptor):
            if next(count) >= writes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return sync

    # Each attempt keeps what it finished, so with a little room each time the fault moves through the whole run.
    for writes in (writes for most in range(4, 25, 2) for writes in range(most)):
        monkeypatch.setattr(os, "fsync", fill_after(writes))
        try:
            retrain(site.study)
            break
        except StoreError as error:
            assert "No space left on device" in str(error)
        site.assert_sound()
        assert not list(site.home.rglob("*.writing"))
        failures += 1
    else:
        pytest.fail("The run never got to its end.")
    monkeypatch.setattr(os, "fsync", fsync)
    assert failures > 20
    site.assert_recovers()


def test_a_write_that_the_system_cuts_short(site):
    status, message = faults.start(faults.with_small_files, site.study, 2_000)()
    assert status == 0 and message.startswith("StoreError: Cannot write") and "File too large" in message
    site.assert_sound()
    site.assert_recovers()


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def alter(path):
    data = bytearray(path.read_bytes())
    data[next(i for i in range(len(data) // 2, len(data)) if chr(data[i]).isdigit())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [truncate, alter, Path.unlink])
@pytest.mark.parametrize(
    ("stage", "file"), [("raw", "*.parquet"), ("imputed/chained", "result-*.json"), ("pooled", "manifest.json")]
)
def test_a_damaged_result_is_made_again(site, stage, file, damage):
    run, _ = walk(site.study)
    path = next((site.home / stage / run.versions()[stage]).glob(file))
    damage(path)
    run, steps = walk(site.study)
    assert computed(steps) == [stage]
    if (file, damage) != ("manifest.json", Path.unlink):  # without its manifest a result was never there
        assert str(path) in steps[stage].repaired
    assert_same_numbers(run, site.expected)
    site.assert_sound()


def test_a_step_names_a_damaged_upstream_that_it_cannot_make(site):
    run, _ = walk(site.study, "imputed/chained")
    alter(path := next((site.home / "imputed/chained" / run.versions()["imputed/chained"]).glob("result-*.json")))
    later = Run(run.study)
    later.pin(run.versions()["raw"])
    with pytest.raises(DamagedError, match=f"{path.name} is damaged"):
        later.materialize("fits/chained")


def test_damaged_notes_cost_no_result(site):
    walk(site.study)
    for folder in ("sources", "descriptions"):
        for path in (site.home / folder).rglob("*.json"):
            truncate(path)
    steps = site.assert_recovers()
    assert computed(steps) == ["comparison"] and steps["validated"].description.checks


def test_runs_at_once_on_one_store(site):
    barrier = faults.PROCESSES.Barrier(3)
    runs = [faults.start(faults.together, site.study, barrier) for _ in range(3)]
    assert [wait() for wait in runs] == [(0, "")] * 3
    assert computed(site.assert_recovers()) == []


def test_a_source_that_changes_while_it_is_read(site, monkeypatch):
    opened = training.opened

    class Overwritten:
        def __init__(self, *arguments):
            self.reading = opened(*arguments)

        def __enter__(self):
            cells = self.reading.__enter__()
            write_data(site.study.parent, seed=2)
            return cells

        def __exit__(self, *error):
            return self.reading.__exit__(*error)

    with monkeypatch.context() as patch, pytest.raises(DataError, match="changed while it was being read"):
        patch.setattr(training, "opened", Overwritten)
        retrain(site.study)
    assert len(list((site.home / "raw").iterdir())) == 1
    site.assert_sound()
    write_data(site.study.parent, seed=1)
    site.assert_recovers()


def test_a_source_that_changes_between_its_hash_and_its_parsing(site, monkeypatch):
    from gapfit.ingest import fingerprint

    def then_overwritten(source):
        found = fingerprint(source)
        write_data(site.study.parent, seed=2)
        return found

    with monkeypatch.context() as patch:
        patch.setattr("gapfit.graph.feed.fingerprint", then_overwritten)
        walk(site.study, "raw")
    write_data(site.study.parent, seed=1)
    site.assert_recovers()


@pytest.mark.parametrize("file", ["format.json", "studies/small/raw/*/manifest.json"])
def test_a_later_format_is_refused_and_left_alone(site, file):
    write_data(site.study.parent, seed=0)
    path = next((site.study.parent / ".gapfit").glob(file))
    before = path.read_text()
    path.write_text(later := json.dumps(json.loads(before) | {"format": 99}))
    with pytest.raises(StoreError, match=r"format version 99, .* Upgrade gapfit"):
        retrain(site.study)
    assert path.read_text() == later
    path.write_text(before)
    site.assert_sound()


def test_one_failing_variant_costs_the_others_nothing(site):
    study = write_study(site.study.parent, variants={"heckman": {}, "mean": {}, "chained": {"m": 3}})
    run, steps = walk(study, "report")
    assert_same_numbers(run, site.expected)
    (check,) = steps["report"].description.checks
    assert check.blocking and not check.passed and "heckman" in check.message
    site.assert_sound()


def short_of_memory(patch):
    impute = variants.impute

    def fail_chained(problem, variant, *arguments, **options):
        if variant.name == "chained":
            raise MemoryError
        return impute(problem, variant, *arguments, **options)

    patch.setattr(variants, "impute", fail_chained)


def test_a_failure_that_may_pass_is_tried_again(site, monkeypatch):
    with monkeypatch.context() as patch:
        short_of_memory(patch)
        run, _ = walk(site.study, "comparison")
    assert list(run["pooled"].failures) == list(run["comparison"].failures) == ["chained"]
    site.assert_sound()
    assert computed(site.assert_recovers()) == ["imputed/chained", "fits/chained", "pooled", "comparison"]


def test_a_failure_is_not_made_lasting_by_a_run_that_succeeds_beside_it(site, monkeypatch):
    with monkeypatch.context() as patch:
        short_of_memory(patch)
        unlucky, _ = walk(site.study, "fits/chained")
    walk(site.study, "fits/chained")
    unlucky.materialize("pooled")
    site.assert_recovers()


def test_a_job_that_cannot_fit_under_a_memory_cap_is_refused(tmp_path):
    table(rows=500_000).assign(z=lambda rows: rows["z"].mask(rows["x"] > -1)).to_parquet(tmp_path / "tall.parquet")
    study = write_study(tmp_path, source="tall.parquet", variants={"mean": {}, "chained": {"m": 1_000}})
    status, message = faults.start(faults.with_little_memory, study, 2_500 << 20)()
    assert status == 0 and "Keeping 1,000 fills" in message and "Lower m" in message and "'mean'" not in message


def test_once_a_stage_is_refused_no_other_keeps_the_user_waiting(site, monkeypatch):
    run, _ = walk(site.study, "validated")
    with monkeypatch.context() as patch, pytest.raises(LimitError, match="no memory left for design"):
        patch.setattr("gapfit.core.limits.free_memory", lambda: 0)
        run.materialize("design")
    with pytest.raises(LimitError, match="no memory left for design"):
        run.materialize("comparison")
    site.assert_recovers()
