"""What gapfit takes Dagster to do. If one of these fails after an upgrade, the code that it names needs a look."""

import dagster as dg
import numpy as np
import pytest


def test_dagster_never_caches():
    """So every step runs, and `Run` decides whether to compute."""
    calls = []

    @dg.asset(code_version="1")
    def steady():
        calls.append(None)
        return dg.MaterializeResult(data_version=dg.DataVersion("1"))

    with dg.DagsterInstance.ephemeral() as instance:
        for _ in range(2):
            dg.materialize([steady], instance=instance)
    assert len(calls) == 2


def test_the_default_io_manager_loads_another_runs_data():
    """So `sessions` finds a run's own version, and no stage goes through an IO manager."""
    values = iter("AB")

    @dg.asset
    def source():
        return next(values)

    @dg.asset(deps=[source])
    def meanwhile():
        dg.materialize([source], instance=instance)

    @dg.asset(deps=[meanwhile])
    def reader(source):
        return source

    with dg.DagsterInstance.ephemeral() as instance:
        assert dg.materialize([source, meanwhile, reader], instance=instance).output_for_node("reader") == "B"


def test_a_blocking_check_stops_only_its_own_run():
    """So the verdict is stored, and `Run.materialize` asks for it."""

    @dg.asset(check_specs=[dg.AssetCheckSpec("sound", asset="source", blocking=True)])
    def source():
        return dg.MaterializeResult(check_results=[dg.AssetCheckResult(passed=False)])

    @dg.asset(deps=[source])
    def reader(): ...

    with dg.DagsterInstance.ephemeral() as instance:
        whole = dg.materialize([source, reader], instance=instance, raise_on_error=False)
        assert whole.asset_materializations_for_node("source") and not whole.asset_materializations_for_node("reader")
        assert dg.materialize([source, reader], instance=instance, selection=[reader]).success


def test_numpy_scalars_are_refused():
    """So `metadata` converts them."""
    with pytest.raises(Exception, match="bool"):
        dg.AssetCheckResult(passed=np.True_)


def test_two_executors_cannot_be_merged():
    """So `build_definitions` sets none."""
    with pytest.raises(dg.DagsterInvariantViolationError, match="executor"):
        dg.Definitions.merge(*(dg.Definitions(executor=e) for e in (dg.in_process_executor, dg.multiprocess_executor)))
