"""Jobs of the small study, and what their runs reported."""

import os

import dagster as dg

from dagster_gapfit import build_definitions
from gapfit.graph.loading import load_study

UP_TO_POOLED = ("raw", "profile", "validated", "design", "imputed/chained", "fits/chained", "pooled")


def key(stage, study="small"):
    return dg.AssetKey([study, *stage.split("/")])


def job_of(study):
    return build_definitions(study, publish=False).resolve_job_def(f"{load_study(study).name}_retrain")


def executed(study, instance, *stages, **options):
    selection = [key(stage, load_study(study).name) for stage in stages]
    return job_of(study).execute_in_process(
        instance=instance, asset_selection=selection, raise_on_error=False, **options
    )


def launched(definitions, job, instance, config=None, **options):
    """A run of one of the small study's jobs, with `config` in its launchpad."""
    run_config = {"resources": {"gapfit_small": {"config": config}}} if config else None
    job = definitions.resolve_job_def(f"small_{job}")
    return job.execute_in_process(run_config, instance, raise_on_error=False, **options)


def everything(definitions, instance, *keys, **options):
    """Materialize some assets, as from the asset graph."""
    job = definitions.resolve_implicit_global_asset_job_def()
    return job.execute_in_process(instance=instance, asset_selection=list(keys) or None, **options)


def ticker(definitions, name, instance):
    """A function that evaluates a sensor as the daemon would, keeping its cursor, and returns the run requests."""
    sensor, cursor = definitions.resolve_sensor_def(name), None

    def tick():
        nonlocal cursor
        place = {"instance": instance} if instance.is_ephemeral else {"instance_ref": instance.get_ref()}
        # An instance that a context leaves open stays current in Dagster, for later tests too.
        with dg.build_sensor_context(cursor=cursor, definitions=definitions, **place) as context:
            found = sensor.evaluate_tick(context)
        cursor = found.cursor
        return found.run_requests

    return tick


def in_one_process():
    return job_of(os.environ["SMALL_STUDY"])


def in_another_test():
    """`dg.reconstructable` keeps the job of each function."""
    return in_one_process()


def in_many_processes():
    """As in a project that keeps Dagster's default executor."""
    preloaded = [__name__, "dagster._core.storage.event_log", "formulaic", "matplotlib.figure", "gapfit.profiling"]
    executor = dg.multiprocess_executor.configured({"start_method": {"forkserver": {"preload_modules": preloaded}}})
    host = dg.Definitions(jobs=[dg.define_asset_job("everything")], executor=executor)
    return dg.Definitions.merge(host, build_definitions(os.environ["SMALL_STUDY"])).resolve_job_def("everything")


def metadata(result, name):
    found = (event.materialization for event in result.get_asset_materialization_events())
    return {"/".join(each.asset_key.path[1:]): each.metadata[name].value for each in found if name in each.metadata}


def versions(result):
    return metadata(result, "gapfit/version")


def reused(result):
    return metadata(result, "gapfit/reused")


def failure_of(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description
