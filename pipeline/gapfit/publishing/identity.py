"""Whether a run's model is a stored version over again, judged from what that version's manifest and release hold."""

import json
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numpy as np

from gapfit.errors import DataError, FitError, StudyError
from gapfit.evaluation.comparison import row_losses
from gapfit.graph.stages import in_memory
from gapfit.publishing.challenger import CHOSEN, Challenger, fitted_scorer
from gapfit.publishing.release import Release
from gapfit.scoring import Scorer
from gapfit.store import Manifest, code_version, digest
from gapfit.store.codec import RESULT, encode
from gapfit.study import Study

_NO_NUMBERS = dict.fromkeys(("model", "fences", "typical", "where"))  # settings, flags and reasons move no prediction
_FORMAT_1_DEFAULTS = {
    "family": "gaussian", "errors": "model", "seed": 0, "m": 20, "joint_test": "D1", "iterations": 10, "donors": 5,
    "prior": "jeffreys", "monotone": False, "estimator": "two_step", "maximum": "nearest",
}  # fmt: skip
_FORMAT_1_GATES = ("source", "suite", "min_rows", "drift", "publish", "comparison")


def content_hash(release: Release) -> str:
    """A hash of a version's data and numbers, to nine digits so that rounding does not count. No setting is in it."""
    parts = (bytes(encode(part)[RESULT]) for part in (release.reading, *release.scorers.values()))
    rounded = [json.loads(part, parse_float=lambda text: f"{float(text):.9g}") | _NO_NUMBERS for part in parts]
    estimates = [f"{value:.9g}" for value in release.coefficients[["estimate", "std_error"]].to_numpy().ravel()]
    for scorer in (scorer for scorer in release.scorers.values() if not scorer.is_linear):
        # Its large arrays are not in the JSON. Single precision keeps seven digits.
        estimates += [sha256(np.asarray(array, np.float32).tobytes()).hexdigest() for array in scorer.nuisance.values()]
    return digest(release.data, release.default, release.target, rounded, estimates)


def same_model(challenger: Challenger, manifest: Manifest, release: Release) -> bool:
    """Whether the challenger predicts as a stored version does, or as it would if today's code had fitted it."""
    run, name, own = challenger.run, challenger.default, challenger.release.scorer
    if release.census.n_rows != challenger.table.n_rows:
        return False
    # Where the study names no variant, an upgrade may change which one is recommended.
    recommended = not (run.study.publish.variant or manifest.settings["publish"]["variant"])
    variant = name if recommended and name in release.scorers else release.default

    def predicts_alike(scorer: Scorer) -> bool:
        if (scorer.method, scorer.outcome) != (own.method, own.outcome):
            return False
        losses = [row_losses(each, challenger.examples.frame, run.study) for each in (scorer, own)]
        return np.allclose(losses[0], losses[1], rtol=1e-7, atol=1e-12, equal_nan=True)

    with suppress(DataError):  # it cannot read these rows
        if predicts_alike(release.scorers[variant]):
            return True
    if release.data != challenger.data:
        return False
    now = _with_variant(challenger.settings[CHOSEN], name)
    then = _with_variant(manifest.settings.get(CHOSEN) or _chosen_in_format_1(manifest.settings), variant)
    if (then := _spelled_as(now, then, manifest.settings)) == now:
        return True
    if manifest.code != code_version():  # only a refit can tell whether the settings that differ move a number
        with suppress(StudyError, DataError, FitError):
            study = Study.parse(then | {"comparison": run.study.comparison, "scheduler": run.study.scheduler})
            return predicts_alike(fitted_scorer(in_memory(study, raw=run["raw"]), variant))
    return False


def _with_variant(chosen: dict[str, Any], name: str) -> dict[str, Any]:
    options = {key: value for key, value in chosen["variants"][name].items() if (key, value) != ("method", name)}
    return chosen | {"variants": {name: options}}


def _spelled_as(now: dict[str, Any], then: dict[str, Any], in_force: dict[str, Any]) -> dict[str, Any]:
    """The settings chosen `then`, and those chosen `now` that only spell out what was `in_force` at that time."""
    spelled = dict(then)
    for key, value in now.items():
        if isinstance(value, dict) and isinstance(in_force.get(key), dict):
            spelled[key] = _spelled_as(value, then.get(key, {}), in_force[key])
        elif key in in_force and in_force[key] == value:
            spelled[key] = value
    return spelled


def _chosen_in_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not record which settings the user chose, so they are those that differ from its defaults."""

    def chosen(block: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in block.items() if value not in (None, [], {}, _FORMAT_1_DEFAULTS.get(key))}

    blocks = {key: {name: chosen(block) for name, block in settings[key].items()} for key in ("columns", "variants")}
    return chosen(settings | blocks | dict.fromkeys(_FORMAT_1_GATES))
