"""What a study's things are called in Dagster. All start with the study's name, so studies never clash."""

import dagster as dg

from gapfit.study import Study

VERSION, RECIPE, REUSED, INPUTS = "gapfit/version", "gapfit/recipe", "gapfit/reused", "gapfit/inputs"
"""Metadata keys: a result's version, the hash of its code and settings, whether it was reused, its inputs' versions."""

STAGE, ACTION, ERROR = "gapfit/stage", "gapfit/action", "gapfit/error"
"""Metadata keys: the stage that an asset is, what a run did about its model, and an error's class."""

STORE, SEGMENT, ALERT = "gapfit/store", "gapfit/segment", "gapfit/alert"
"""Metadata keys: a hash of the launchpad's store, a model's segment, and whether a person should look at it."""

DECISION, REASON, ADVICE, SCORED, JUDGED, REUSE = "Decision", "Why", "What to do", "Scored", "Verdict", "Stages"
"""Titles of the metadata that `gapfit run` prints too."""


def asset_key(study: Study, stage: str) -> dg.AssetKey:
    """`<study>/<stage>`, which a translator may change."""
    return dg.AssetKey([study.name, *stage.split("/")])


def written(key: dg.AssetKey) -> str:
    """A key as the UI shows it."""
    return "/".join(key.path)


def identifier(*parts: str) -> str:
    """A name for an op, job, group or resource, which may not hold the hyphens and slashes that ours can."""
    return "__".join(parts).replace("/", "__").replace("-", "_")


def named(study: Study, what: str) -> str:
    """The name of one of the study's jobs, schedules or sensors, such as `loans_retrain`."""
    return f"{identifier(study.name)}_{what}"


def resource_key(study: Study) -> str:
    """The key of the study's `StudyResource`."""
    return f"gapfit_{identifier(study.name)}"


def io_manager_key(study: Study) -> str:
    """The key of the IO manager that loads the study's assets for other assets."""
    return f"gapfit_io__{identifier(study.name)}"
