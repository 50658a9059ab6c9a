"""What a study's things are called in Dagster. All start with the study's name, so studies never clash."""

import dagster as dg

from gapfit.study import Study


def asset_key(study: Study, stage: str) -> dg.AssetKey:
    """`<study>/<stage>`."""
    return dg.AssetKey([study.name, *stage.split("/")])


def identifier(*parts: str) -> str:
    """A name for an op, job, group or resource, which may not hold the hyphens and slashes that ours can."""
    return "__".join(parts).replace("/", "__").replace("-", "_")


def resource_key(study: Study) -> str:
    """The key of the study's `StudyResource`."""
    return f"gapfit_{identifier(study.name)}"
