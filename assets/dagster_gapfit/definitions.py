"""Studies as Dagster definitions, ready to stand alone or to be merged into a project."""

from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path

import dagster as dg

from dagster_gapfit.assets import study_assets
from dagster_gapfit.automation import schedules, sensors
from dagster_gapfit.edits import as_planned
from dagster_gapfit.io_manager import results_io_manager
from dagster_gapfit.names import identifier, io_manager_key, named, resource_key
from dagster_gapfit.resource import StudyResource, launchable
from dagster_gapfit.specs import GapfitTranslator, Layout
from dagster_gapfit.traits import TRAITS
from gapfit.errors import StudyError
from gapfit.graph.loading import StudyLike, load_study
from gapfit.study import Study


def build_definitions(
    *studies: StudyLike,
    folder: str | PathLike[str] | None = None,
    resource: StudyResource | None = None,
    translator: GapfitTranslator | None = None,
    publish: bool = True,
) -> dg.Definitions:
    """The assets, checks, jobs, schedules and sensors of each study. No data is read, and no executor is set.

    Parameters
    ----------
    studies
        Study files, or mappings of their keys.
    folder
        What relative paths are relative to; by default the working folder.
    resource
        Overrides for all these studies, such as a Dask scheduler or a store. The launchpad starts from them.
    translator
        Sets the assets' keys, groups, owners, tags, automation conditions and IO managers.
    publish
        False leaves out `model`, `scores` and `evaluation`, and so their checks and what runs by itself.

    Examples
    --------
    >>> defs = build_definitions({"name": "loans", "source": "loans.csv", "formula": "income ~ age"})
    >>> [job.name for job in defs.jobs]
    ['loans_retrain']
    """
    layouts, start = [], Path(folder or "").absolute()
    for given in studies:
        home, outdated = start, None
        if isinstance(given, Study):
            study = load_study(given, start)
        elif isinstance(given, Mapping):
            study, outdated = as_planned(f"{start}:{given.get('name')}", partial(load_study, given, start))
        else:
            home = (start / given).parent
            study, outdated = as_planned(str(start / given), partial(load_study, given, start))
        overrides = resource or StudyResource()
        layouts.append(Layout(study, home, overrides, translator or GapfitTranslator(), publish, outdated))
    return definitions_of(layouts)


def definitions_of(layouts: Iterable[Layout]) -> dg.Definitions:
    """The definitions of studies that are loaded."""
    layouts = list(layouts)
    names = [identifier(layout.study.name) for layout in layouts]
    for name in (name for name in names if names.count(name) > 1):
        raise StudyError(f"Two studies are both called {name!r}. Give each its own `name`.")
    return dg.Definitions.merge(*map(_define, layouts))


def _define(layout: Layout) -> dg.Definitions:
    study, assets = layout.study, study_assets(layout)
    jobs = {"retrain": (layout.retrained, "Read the source, and recompute whatever has changed.")}
    jobs |= {traits.job: ([name], traits.about) for name, traits in TRAITS.items() if traits.job}
    return dg.Definitions(
        list(assets.values()),
        # A process for each step would cost more than the steps do; they use threads or Dask within.
        jobs=[
            dg.define_asset_job(
                named(study, name), [assets[s] for s in stages], description=about, executor_def=dg.in_process_executor
            )
            for name, (stages, about) in jobs.items()
            if stages[0] in assets
        ],
        schedules=schedules(layout) if layout.publishes else None,
        sensors=sensors(layout),
        resources={resource_key(study): launchable(layout.resource), io_manager_key(study): results_io_manager(layout)},
    )
