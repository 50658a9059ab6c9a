import pytest

from small_study import gapfit_command, skip_trimmings


@pytest.fixture
def gapfit(tmp_path, monkeypatch, capsys):
    """The command line, run in an empty folder."""
    monkeypatch.chdir(tmp_path)
    skip_trimmings(monkeypatch)
    return lambda *arguments: gapfit_command(capsys, *arguments)
