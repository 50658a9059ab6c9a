import subprocess
import sys
from pathlib import Path

from gapfit.store import leases
from small_study import assert_same_numbers, computed, walk, write_study

# A process has one fork server, which keeps the modules and the environment that it started with.
SCRIPT = """
import dagster as dg
from dagster_assets.project import in_many_processes

with dg.instance_for_test() as instance:
    result = dg.execute_job(dg.reconstructable(in_many_processes), instance, raise_on_error=True)
    print(len({event.pid for event in result.get_asset_materialization_events()}))
"""


def test_a_process_for_each_step_gives_the_same_results(tmp_path, monkeypatch):
    study = write_study(tmp_path, variants={"chained": {"m": 3}})
    walk(study, "validated")
    monkeypatch.setenv("SMALL_STUDY", str(study))
    ended = subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], capture_output=True)
    assert ended.returncode == 0, ended.stderr.decode()
    stored, steps = walk(study, "report")
    assert int(ended.stdout) == len(steps) + 1  # and the model
    assert computed(steps) == [] and leases.live(stored.store) == {}
    assert_same_numbers(stored, walk(study, force=True)[0])
