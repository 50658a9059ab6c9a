"""Which data a Dagster run works on, and what it says about reuse."""

import dagster as dg
import pytest

from dagster_assets import project
from dagster_assets.project import executed, failure_of, job_of, key, metadata, reused, versions
from dagster_gapfit import StudyResource, build_definitions
from gapfit.errors import FitError
from gapfit.graph.runs import Run
from small_study import walk, write_data, write_study


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path, variants={"chained": {"m": 3}})


def checks(result):
    return {(*c.asset_key.path, c.check_name): (c.passed, c.metadata) for c in result.get_asset_check_evaluations()}


def test_a_rerun_reuses_everything_and_still_emits_every_check(study, instance):
    first, second = (job_of(study).execute_in_process(instance=instance) for _ in range(2))
    assert metadata(second, "Stages") == {"report": "Reused 10 of 10 stages."}
    assert set(reused(first).values()) == {False} and set(reused(second).values()) == {True}
    assert versions(first) == versions(second) == walk(study, "raw")[0].versions()
    declared = build_definitions(study, publish=False).resolve_asset_graph().asset_check_keys
    assert len(checks(second)) == len(declared) > 5 and checks(second) == checks(first)
    for stage, version in versions(second).items():
        latest = instance.get_latest_materialization_event(key(stage)).asset_materialization
        assert latest.tags["dagster/data_version"] == version


def test_the_launchpad_changes_m_and_forces(study, instance):
    def run(**config):
        config = {"resources": {"gapfit_small": {"config": config}}}
        return executed(study, instance, *project.UP_TO_POOLED, run_config=config)

    first, more, forced = run(), run(m=4), run(force=True)
    assert [stage for stage, was in reused(more).items() if not was] == ["imputed/chained", "fits/chained", "pooled"]
    assert set(reused(forced).values()) == {False} and versions(forced) == versions(first)


def test_settings_are_in_the_code_version(tmp_path):
    """Dagster sees nothing else, and would call every asset fresh."""

    def code_versions(m):
        specs = build_definitions(write_study(tmp_path, variants={"chained": {"m": m}})).resolve_all_asset_specs()
        return {(spec.key, spec.code_version) for spec in specs}

    assert {changed for changed, _ in code_versions(3) ^ code_versions(4)} == {key("imputed/chained")}


def test_loading_definitions_reads_and_writes_nothing(study):
    (study.parent / "data.csv").unlink()
    definitions = build_definitions(study)
    dg.Definitions.validate_loadable(definitions)
    assert all(spec.description for spec in definitions.resolve_all_asset_specs())
    assert list(study.parent.iterdir()) == [study]


@pytest.mark.parametrize("downstream_only", [False, True])
def test_interleaved_runs_never_mix_versions(study, instance, monkeypatch, downstream_only):
    expected, inner = walk(study, "raw")[0].versions(), []
    if downstream_only:
        executed(study, instance, *project.UP_TO_POOLED[:4])
    materialize = Run.materialize

    def with_another_run_between(run, name):
        if name == "imputed/chained" and not inner:
            inner.append(None)
            write_data(study.parent, seed=1)
            inner[0] = executed(study, instance, *project.UP_TO_POOLED)
        return materialize(run, name)

    monkeypatch.setattr(Run, "materialize", with_another_run_between)
    # As under the multiprocess executor, no step inherits what an earlier one had in memory.
    monkeypatch.setattr(StudyResource, "sessions", property(lambda _: {}))
    outer = executed(study, instance, *project.UP_TO_POOLED[4 * downstream_only :])
    assert outer.success and inner[0].success
    assert versions(outer).items() <= expected.items() and "pooled" in versions(outer)
    assert not set(versions(outer).values()) & set(versions(inner[0]).values())
    assert metadata(outer, "gapfit/inputs")["pooled"] == {"fits/chained": expected["fits/chained"]}
    # Dagster's own record of the inputs agrees, though the other run's `raw` is the latest.
    tags = outer.asset_materializations_for_node("small__fits__chained")[0].tags
    pointed = dg.AssetRecordsFilter(key("raw"), storage_ids=[int(tags["dagster/input_event_pointer/small/raw"])])
    (record,) = instance.fetch_materializations(pointed, 1).records
    assert tags["dagster/input_data_version/small/raw"] == expected["raw"]
    assert record.asset_materialization.tags["dagster/data_version"] == expected["raw"]


def test_reexecution_from_failure_stays_with_its_own_data(study, tmp_path, monkeypatch):
    def broken(*_):
        raise FitError("Broken for now.")

    monkeypatch.setenv("SMALL_STUDY", str(study))
    job, expected = dg.reconstructable(project.in_one_process), walk(study, "raw")[0].versions()
    with dg.instance_for_test() as instance:
        with monkeypatch.context() as patch:
            patch.setattr("gapfit.graph.stages.pool_variants", broken)
            failed = dg.execute_job(job, instance)
        assert failure_of(failed) == "Broken for now."
        write_data(tmp_path, seed=1)
        assert executed(study, instance, *project.UP_TO_POOLED).success
        options = dg.ReexecutionOptions.from_failure(failed.run_id, instance)
        again = dg.execute_job(job, instance, reexecution_options=options)
    assert again.success and versions(again) == {stage: expected[stage] for stage in ("pooled", "report")}


def test_failed_data_stops_this_run_and_any_later_one(tmp_path, instance):
    study = write_study(tmp_path, min_rows=1_000)
    whole = job_of(study).execute_in_process(instance=instance, raise_on_error=False)
    assert list(versions(whole)) == ["raw", "profile", "validated"]
    assert failure_of(whole).startswith("row_count failed: The table has 200 rows")
    later = executed(study, instance, "design")
    assert "1,000" in failure_of(later) and versions(later) == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "Materialize imputed/chained too"),
        ({"columns": {"z": {"missing_codes": [0]}}}, "small/raw was read with other code or settings"),
        ({"name": "other"}, "other/raw has not been materialized"),
    ],
)
def test_a_downstream_run_refuses_upstreams_from_other_settings(tmp_path, instance, change, message):
    assert executed(write_study(tmp_path), instance, *project.UP_TO_POOLED[:5]).success
    later = executed(write_study(tmp_path, **change), instance, "fits/chained")
    assert message in failure_of(later) and versions(later) == {}


def test_a_secret_from_the_launchpad_is_refused(study, instance):
    config = {"resources": {"gapfit_small": {"config": {"store": "s3://me:hunter2@bucket"}}}}
    result = executed(study, instance, "raw", run_config=config)
    assert "holds a password" in failure_of(result) and "hunter2" not in repr(result.all_events)


def test_a_relative_store_from_the_launchpad_is_refused(study, instance):
    config = {"resources": {"gapfit_small": {"config": {"store": "models"}}}}
    assert "absolute path" in failure_of(executed(study, instance, "raw", run_config=config))
