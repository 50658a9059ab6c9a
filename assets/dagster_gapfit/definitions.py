"""Studies as Dagster definitions, ready to stand alone or to be merged into a project."""

from os import PathLike

import dagster as dg

from dagster_gapfit.assets import stage_assets
from dagster_gapfit.automation import schedules, sensors
from dagster_gapfit.names import identifier, resource_key
from dagster_gapfit.production import decision_assets
from dagster_gapfit.resource import StudyResource
from gapfit.errors import StudyError
from gapfit.graph.loading import StudyLike, load_study
from gapfit.study import Study


def build_definitions(
    *studies: StudyLike,
    folder: str | PathLike[str] | None = None,
    resource: StudyResource | None = None,
    publish: bool = True,
) -> dg.Definitions:
    """The assets, checks, job, schedule and sensor of each study. No data is read, and no executor is set.

    Parameters
    ----------
    studies
        Study files, or mappings of their keys.
    folder
        What relative paths are relative to; by default the working folder.
    resource
        Overrides for all these studies, such as a Dask scheduler or a store. The launchpad starts from them.
    publish
        False leaves out `model` and `scores`, and so the drift checks, the schedule and the sensor.

    Examples
    --------
    >>> defs = build_definitions({"name": "loans", "source": "loans.csv", "formula": "income ~ age"})
    >>> [job.name for job in defs.jobs]
    ['loans_retrain']
    """
    loaded = [load_study(study, folder) for study in studies]
    names = [identifier(study.name) for study in loaded]
    for name in (name for name in names if names.count(name) > 1):
        raise StudyError(f"Two studies are both called {name!r}. Give each its own `name`.")
    return dg.Definitions.merge(*(_define(study, resource or StudyResource(), publish) for study in loaded))


def job_name(study: Study) -> str:
    """The name of the job that materializes a whole study."""
    return f"{identifier(study.name)}_retrain"


def _define(study: Study, resource: StudyResource, publish: bool) -> dg.Definitions:
    assets = [*stage_assets(study), *(decision_assets(study) if publish else ())]
    # A process for each step would cost more than the steps do; they use threads or Dask within.
    job = dg.define_asset_job(
        job_name(study),
        assets,
        description="Read the source, and recompute whatever has changed.",
        executor_def=dg.in_process_executor,
    )
    return dg.Definitions(
        assets,
        jobs=[job],
        schedules=schedules(study, job.name) if publish else None,
        sensors=sensors(study, job.name) if publish else None,
        resources={resource_key(study): resource},
    )
