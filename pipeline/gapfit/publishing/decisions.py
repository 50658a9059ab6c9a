"""The two steps that follow the stages. They depend on what is published now, so they are never cached.

fits, comparison -> model -> scores
"""

from dataclasses import dataclass

from gapfit.errors import StudyError
from gapfit.publishing.drift import check_names
from gapfit.publishing.promotion import ACCEPTED
from gapfit.scoring.building import why_unscorable
from gapfit.store import Store
from gapfit.study import Study


@dataclass(frozen=True)
class DecisionStep:
    """`checks` has the name of each check, and whether it blocks."""

    name: str
    description: str
    inputs: tuple[str, ...]
    checks: dict[str, bool]


def decision_steps(study: Study) -> dict[str, DecisionStep]:
    """`model` if the study's model can score, and `scores` if the study also names rows to score."""
    if why := why_unscorable(study):
        if study.score:
            raise StudyError(f"{why} Remove `score` from the study.")
        return {}
    drift = check_names(study.drift)
    steps = [
        DecisionStep(
            "model",
            "The champion. A run's model takes its place unless the data has drifted or the model is clearly worse.",
            (*(f"fits/{name}" for name in study.variants), "comparison"),
            drift | {ACCEPTED: False},
        )
    ]
    if study.score:
        steps.append(DecisionStep("scores", "The champion's predictions for new rows.", ("model",), drift))
    return {step.name: step for step in steps}


def scores_address(store: Store) -> str:
    """The file that `scores` replaces."""
    return store.files.address(f"{store.home}/scores.parquet")
