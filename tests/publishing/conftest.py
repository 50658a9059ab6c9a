import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import gapfit
from dagster_gapfit.cli import main
from gapfit.example import loan_book
from gapfit.graph.runs import Run
from gapfit.graph.segments import open_store
from gapfit.publishing.promotion import publish
from gapfit.publishing.registry import read_registry

STUDY = {
    "name": "loans",
    "source": "loans.csv",
    "key": "loan_id",
    "formula": "default ~ credit_score + debt_to_income + income + home",
    "family": "binomial",
    "variants": ["informative"],
}


class RunInMemory(Run):
    """Computes the stages without storing or describing them, which is most of a small run's time."""

    thorough = False

    def obtain(self, stage):
        return stage.compute(self)


@dataclass
class Desk:
    """A folder with a study file and its data."""

    folder: Path

    @property
    def path(self):
        return self.folder / "study.yaml"

    @property
    def store(self):
        return open_store(gapfit.load_study(self.path))

    @property
    def registry(self):
        return read_registry(self.store)

    def write(self, frame=None, **keys):
        if frame is not None:
            frame.to_csv(self.folder / "loans.csv", index=False)
        self.path.write_text(json.dumps(STUDY | keys))
        return gapfit.load_study(self.path)

    def ready(self, frame, **keys):
        return self.run_of(self.write(frame, **keys))

    def run_of(self, study):
        run = RunInMemory(study)
        run.pin(gapfit.ingest.content_hash(run["raw"].frame)[:16])
        run.finish()
        return run

    def train(self, frame, **keys):
        return publish(self.ready(frame, **keys))


@dataclass
class Said:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return " ".join(f"{self.out} {self.err}".split())


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture(scope="session")
def book():
    return loan_book(6_000)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """`gapfit ...` in this process, from the desk's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DAGSTER_HOME", raising=False)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["gapfit", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Said(ended.value.code, *capsys.readouterr())

    return call
