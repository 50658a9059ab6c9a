import dagster as dg
import pytest

from small_study import skip_trimmings


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    skip_trimmings(monkeypatch)


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance
