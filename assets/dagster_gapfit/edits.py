"""Notice that a study was edited after the UI loaded it.

Dagster plans a run from the definitions that its code server holds, and then loads them anew in the process that
executes it. If the two graphs differ, it fails with an error of its own before any step begins. So the server leaves
each study in its environment, which those processes inherit. They declare that one, and its steps say what to do.
"""

import base64
import multiprocessing
import os
import zlib
from collections.abc import Callable
from contextlib import suppress

from dagster_gapfit.specs import asset_stages
from gapfit.errors import GapfitError
from gapfit.store import digest
from gapfit.study import Study

_LONGEST = 30_000  # characters; Windows allows 32,767 in a variable
_RELOAD = 'Click "Reload definitions", under Deployment or Lineage, and launch a new run.'


def as_planned(place: str, load: Callable[[], Study]) -> tuple[Study, str | None]:
    """The study to declare and, if it is outdated, why. `place` tells it from the code location's other studies."""
    variable = f"GAPFIT_LOADED_{digest(place).upper()}"
    if multiprocessing.parent_process() is None or variable not in os.environ:
        study = load()
        os.environ.pop(variable, None)
        with suppress(ValueError, GapfitError):  # JSON cannot hold it, as with a function for its analysis
            text = study.model_dump_json(exclude_unset=True).encode()
            packed = base64.b64encode(zlib.compress(text)).decode()
            if len(packed) <= _LONGEST and _graph(Study.model_validate_json(text)) == _graph(study):
                os.environ[variable] = packed
        return study, None
    planned = Study.model_validate_json(zlib.decompress(base64.b64decode(os.environ[variable])))
    edited = f"The study {planned.name} was edited after Dagster loaded it"
    try:
        if _graph(study := load()) == _graph(planned):
            return study, None
    except GapfitError as error:
        return planned, f"{edited}, and now has a mistake. {error.recorded} Mend it, then reload definitions."
    return planned, f"{edited}, and its assets or checks changed: reload definitions. {_RELOAD}"


def _graph(study: Study) -> object:
    """All that Dagster's plan of a run depends on."""
    stages = [(stage.name, stage.inputs, stage.checks) for stage in asset_stages(study).values()]
    assets = {key: (source.asset, source.partitions) for key, source in study.sources.items() if source.asset}
    return study.name, stages, assets, study.segments, study.periods
