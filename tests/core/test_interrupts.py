"""An interrupt stops the run, whatever the code that it lands in makes of it."""

import signal
from contextlib import suppress

import pytest

import gapfit
from gapfit import variants
from gapfit.core.interrupts import interruptible
from gapfit.store import Store
from small_study import gapfit_command, skip_trimmings, table, write_study


def disguised(number):
    """As numba reports an interrupt that is raised while it hands back a kernel's result."""
    try:
        signal.raise_signal(number)
    except BaseException:
        raise SystemError("CPUDispatcher returned a result with an exception set") from None


def dropped(number):
    """As in a callback of the compiler."""
    with suppress(BaseException):
        signal.raise_signal(number)


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def interrupt_imputing(patch, landing, number):
    draw = variants._draw
    patch.setattr(variants, "_draw", lambda *given, **named: landing(number) or draw(*given, **named))


@pytest.mark.parametrize(("landing", "number"), [(disguised, signal.SIGTERM), (dropped, signal.SIGINT)])
def test_a_run_stops_and_stores_nothing_of_the_stage(tmp_path, monkeypatch, capsys, landing, number):
    monkeypatch.chdir(tmp_path)
    skip_trimmings(monkeypatch)
    interrupt_imputing(monkeypatch, landing, number)
    assert gapfit_command(capsys, "run", write_study(tmp_path)).status == 130
    stored = {path.name for path in (tmp_path / ".gapfit/studies/small").iterdir()}
    assert "design" in stored and not stored & {"imputed", "fits", "models", "registry.json"}


@pytest.mark.parametrize("landing", [disguised, dropped])
def test_an_analysis_stops(monkeypatch, landing):
    interrupt_imputing(monkeypatch, landing, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        gapfit.analyze(table(), "y ~ x + z", variants=["mean"]).tidy()


def test_nothing_is_written_after_an_interrupt_until_its_block_ends(tmp_path):
    files = Store(str(tmp_path), "study").files
    with pytest.raises(KeyboardInterrupt), interruptible():
        dropped(signal.SIGINT)
        files.write("registry.json", b"{}")
    assert files.read("registry.json") is None
    files.write("registry.json", b"{}")
    assert files.read("registry.json") == b"{}"
