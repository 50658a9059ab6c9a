"""Bad input ends with status 2 and a message that names it."""

import shlex
import socket

import pytest

from small_study import gapfit_command, skip_trimmings, write_study


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    skip_trimmings(monkeypatch)
    write_study(tmp_path)
    (tmp_path / "empty.csv").touch()

    def refuse(*arguments):
        ended = gapfit_command(capsys, *arguments)
        assert ended.status == 2 and "Traceback" not in ended.err and "hunter2" not in ended.err + ended.out
        return ended.err

    return refuse


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run data.csv", "needs a model"),
        ("run --formula y~x", "Name the DATA"),
        ("run study.yaml --family poisson", "Set it in study.yaml"),
        ("run absent.yaml", "Cannot read the study file"),
        ("run dta.csv --formula y~x", "Did you mean 'data.csv'?"),
        ("run data.csv --formula y~xx", "Did you mean 'x'?"),
        ("run data.csv --formula 'y ~ ('", "Cannot read the formula"),
        ("run data.csv --formula y~x --family binomal", "Did you mean 'binomial'?"),
        ("run data.csv --formula y~x --variant chaind", "Did you mean 'chained'?"),
        ("run study.yaml --out data.csv", "data.csv"),
        ("run study.yaml --store data.csv", "Not a directory"),
        ("run study.yaml --store nowhere://store", "nowhere"),
        ("run study.yaml --store s3://me:hunter2@bucket", "holds a password"),
        ("run http://me:hunter2@127.0.0.1/data.csv", "needs a model"),
        ("run --frce", "--force"),
        ("profile empty.csv", "empty.csv is empty"),
        ("init data.csv", "study.yaml already exists"),
        ("simulate study.yaml --share 2", "simulation.share"),
        ("ui data.csv", "takes study files"),
    ],
)
def test_a_mistake_in_the_arguments(refusal, command, message):
    assert message in refusal(*shlex.split(command))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"formla": "y ~ x"}, "Did you mean 'formula'?"),
        ({"source": {"asset": "upstream"}}, "run this study in its project"),
        ({"variants": {"a-b": {"method": "mean"}, "a_b": {"method": "median"}}}, "'a-b', 'a_b' differ"),
        ({"suite": "absent.json"}, "Cannot read the suite"),
        ({"analysis": "absent.py:fit"}, "absent.py"),
        ({"scheduler": "nowhere://scheduler"}, "No Dask scheduler answers"),
    ],
)
def test_a_mistake_in_the_study(refusal, tmp_path, change, message):
    assert message in refusal("run", write_study(tmp_path, **change))


def test_a_port_that_is_taken(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal("ui", "study.yaml", "--port", taken.getsockname()[1])
