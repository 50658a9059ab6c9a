import pytest

from small_study import skip_trimmings


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    skip_trimmings(monkeypatch)
