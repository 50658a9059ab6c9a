"""A restarted run keeps the imputations that it had finished."""

import pytest

from gapfit.core.workers import SERIAL
from gapfit.store import checkpoints
from small_study import assert_same_numbers, walk, write_study
from ui_driver import wait_for


class Watched:
    """Workers that note the imputations they make. With a `folder`, they hang at the fourth and are interrupted."""

    def __init__(self, folder=None):
        self.folder, self.made = folder, []

    def map(self, task, shared, items, cells):
        for item, result in zip(items, SERIAL.map(task, shared, items, cells), strict=True):
            if self.folder and item == 3:
                wait_for(lambda: len(saved(self.folder)) == 3, 20)
                raise KeyboardInterrupt
            self.made.append(item)
            yield result


def saved(folder):
    return sorted(folder.glob(".gapfit/studies/small/checkpoints/*/*/manifest.json"))


def impute_on(workers, patch, study, stage, **options):
    with patch.context() as inner:
        inner.setattr("gapfit.graph.runs.workers_for", lambda _: workers)
        walk(study, stage, **options)
    return workers.made


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    def interrupt(method):
        monkeypatch.setattr(checkpoints, "PATIENCE", 0.05)
        study = write_study(tmp_path, variants={"many": {"method": method, "m": 5}})
        with pytest.raises(KeyboardInterrupt):
            impute_on(Watched(tmp_path), monkeypatch, study, "imputed/many")
        return study

    return interrupt


@pytest.mark.parametrize("method", ["chained", "pmm", "mcmc", "propensity"])
def test_a_restart_makes_only_the_rest(interrupted, tmp_path, monkeypatch, method):
    study = interrupted(method)
    assert impute_on(Watched(), monkeypatch, study, "imputed/many") == [3, 4]
    assert saved(tmp_path) == []
    resumed, steps = walk(study)
    whole, again = walk(study, force=True)
    assert steps["imputed/many"].manifest.checksums == again["imputed/many"].manifest.checksums
    assert_same_numbers(resumed, whole)


def test_a_damaged_checkpoint_is_made_again(interrupted, tmp_path, monkeypatch):
    study = interrupted("chained")
    saved(tmp_path)[1].write_text("{")
    assert impute_on(Watched(), monkeypatch, study, "imputed/many") == [1, 3, 4]


def test_force_ignores_checkpoints(interrupted, monkeypatch):
    assert impute_on(Watched(), monkeypatch, interrupted("chained"), "imputed/many", force=True) == [0, 1, 2, 3, 4]
