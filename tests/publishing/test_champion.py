"""The wrong model must not become champion: not by a late run, a damaged store or a failed check."""

import json
import shutil
import time
from dataclasses import replace

import dagster as dg
import pytest

import gapfit
from dagster_gapfit import build_definitions
from gapfit.errors import DamagedError, StoreError
from gapfit.imputation import METHODS, Imputed, method_named
from gapfit.imputation.base import Downgrade
from gapfit.publishing.promotion import publish

HOME = ".gapfit/studies/loans"


def test_a_slow_run_does_not_replace_the_champion_of_later_data(desk, book):
    desk.train(book[:1500])
    started, slow = time.time(), desk.ready(book[:1520])
    assert desk.train(book[:1500]).action == "unchanged"
    late = publish(slow, started)
    assert (late.action, late.champion) == ("held", "v1") and "older than the choice of v1" in late.reason
    assert desk.train(book[:1520]).champion == "v2"


def test_reexecuting_an_old_runs_model_leaves_the_champion(desk, book):
    desk.write(book[:500])
    job, instance = build_definitions(desk.path).resolve_job_def("loans_retrain"), dg.DagsterInstance.ephemeral()
    old = job.execute_in_process(instance=instance)
    desk.write(book[:520])
    job.execute_in_process(instance=instance)

    def reexecute(**selection):
        lineage = {"parent_run_id": old.run_id, "root_run_id": old.run_id}
        with pytest.MonkeyPatch.context() as patch:  # Dagster's own re-execution needs a job that is in a file
            create = instance.create_run_for_job
            patch.setattr(instance, "create_run_for_job", lambda *given, **keys: create(*given, **keys | lineage))
            result = job.execute_in_process(instance=instance, **selection)
        assert result.dagster_run.parent_run_id == old.run_id
        return desk.registry.history[-1]

    record = reexecute(asset_selection=[dg.AssetKey(["loans", "model"])])
    assert (record.version, record.action, record.champion) == ("v1", "held", "v2")
    desk.write(book[:540])
    assert reexecute().champion == "v3"  # this one reads the source again


EMPTY = json.dumps({"champion": None, "versions": {}, "history": [], "format": 1})


@pytest.mark.parametrize("content", [None, "", "{}", EMPTY])
def test_a_lost_registry_is_damage_that_a_person_can_repair(desk, book, command, content):
    for rows in (1500, 1700):
        desk.train(book[:rows])
    path = desk.folder / HOME / "registry.json"
    path.unlink() if content is None else path.write_text(content)
    flipped = book[:1700].assign(default=1 - book["default"])
    for use in (lambda: desk.train(flipped), lambda: gapfit.load_model(desk.folder / ".gapfit")):
        with pytest.raises(DamagedError, match=r"gapfit promote VERSION.*v2.*v1"):
            use()
    assert command("gc").status != 0 and command("promote", "v9").status != 0
    assert "rebuilt" in command("promote", "v1").out and gapfit.load_model(desk.path).version == "v1"
    assert path.with_suffix(".json.damaged").exists() == bool(content)
    assert "A person chose v1 over v2" in desk.train(book[:1700]).reason
    assert desk.train(flipped).action == "held"
    assert desk.train(book[:1900]).champion == "v4"


DAMAGE = {
    "result": lambda folder: next(folder.glob("result-*")).write_text("{}"),
    "manifest": lambda folder: (folder / "manifest.json").write_text(""),
    "folder": shutil.rmtree,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_advice_for_a_damaged_champion_works(desk, book, command, damage):
    desk.train(book[:1500])
    DAMAGE[damage](desk.folder / HOME / "models/v1")
    with pytest.raises(DamagedError, match="run the study again"):
        gapfit.load_model(desk.path)
    assert desk.train(book[:1500]).champion == gapfit.load_model(desk.path).version == "v2"
    DAMAGE[damage](desk.folder / HOME / "models/v2")
    desk.write(book[:1700])
    said = command("run", "study.yaml")
    assert said.status != 0 and "gapfit promote v3" in said.text
    assert command("promote", "v3").status == 0
    assert desk.train(book[:1900]).champion == "v4"


def test_a_champion_with_no_row_hashes_scores_and_is_replaced(desk, book):
    desk.train(book[:1500])
    shutil.rmtree(desk.folder / HOME / "models/v1/rows")
    assert gapfit.load_model(desk.path).version == "v1"
    assert desk.train(book[:1500]).champion == "v2"


@pytest.fixture
def shaky(monkeypatch):
    def impute(*_):
        return Imputed(downgrade=Downgrade("doubtful", "The chains have not settled."))

    monkeypatch.setitem(METHODS, "shaky", replace(method_named("informative"), impute=impute))


def test_a_doubtful_variant_gives_way_to_one_that_scores_every_row(desk, book, shaky):
    assert desk.train(book[:1500], variants=["shaky", "listwise", "mean"]).action == "published"
    assert gapfit.load_model(desk.path).release.default == "mean"


@pytest.mark.parametrize(
    "keys", [{"variants": ["shaky", "listwise"]}, {"variants": ["shaky", "mean"], "publish": {"variant": "shaky"}}]
)
def test_a_doubtful_challenger_waits_for_a_person(desk, book, shaky, keys):
    desk.train(book[:1500])
    decision = desk.train(book[:1700], **keys)
    assert decision.action == "held" and "shaky is doubtful. The chains have not settled." in decision.reason


def test_a_doubtful_first_version_waits_for_a_person(desk, book, shaky, command):
    desk.write(book[:600], variants=["shaky"])
    said = command("run", "study.yaml")
    assert said.status == 0 and "Held v1 back. There is no champion yet." in said.text
    with pytest.raises(StoreError, match="gapfit history"):
        gapfit.load_model(desk.path)
    assert desk.train(book[:600], variants=["shaky"]).action == "unchanged"
    assert [command(word).status for word in ("history", "gc")] == [0, 0]
    assert command("promote", "v1").status == 0 and gapfit.load_model(desk.path).version == "v1"


def test_a_sound_version_follows_a_held_first_one(desk, book, shaky):
    desk.train(book[:1500], variants=["shaky"])
    assert desk.train(book[:1500]).champion == "v2"
    assert desk.train(book[:1700]).champion == "v3"


def test_a_crash_after_storing_the_first_version_needs_no_repair(desk, book):
    def crash(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("gapfit.publishing.promotion._rule", crash)
        desk.train(book[:1500])
    assert (desk.folder / HOME / "models/v1/manifest.json").exists()
    assert desk.train(book[:1500]).action == "published" and gapfit.load_model(desk.path).version == "v2"


def test_a_damaged_champion_that_was_replaced_does_not_stop_gc(desk, book, command):
    desk.train(book[:1500])
    shutil.rmtree(desk.folder / HOME / "models/v1")
    assert command("gc").status == 2
    desk.train(book[:1500])
    assert command("gc").status == 0


def test_drift_with_nothing_to_compare_with_is_not_judged_and_not_printed(desk, book, command):
    first, again = desk.train(book[:600]), desk.train(book[:600])
    assert [(check.judged, check.passed, check.blocking) for check in first.drift] == [(False, False, False)] * 4
    assert all(check.judged and check.passed for check in again.drift)
    desk.write(name="other")
    said = command("run", "study.yaml")
    assert said.status == 0 and "Published v1" in said.text and "Not judged" not in said.text
