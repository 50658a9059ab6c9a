"""The two steps that follow the stages. They depend on what is published now, so they are never cached.

fits, comparison -> model -> scores
"""

from typing import cast

import pandas as pd

from gapfit.errors import StudyError
from gapfit.graph.runs import Run
from gapfit.graph.walk import Stage
from gapfit.publishing.champions import ALL_SCORED, published
from gapfit.publishing.drift import check_names
from gapfit.publishing.model import Scored, rows_to_score
from gapfit.publishing.promotion import ACCEPTED, publish
from gapfit.scoring.building import why_unscorable
from gapfit.store import Store, leases
from gapfit.study import Study

_SCORES = "scores.parquet"


def decision_steps(study: Study) -> dict[str, Stage]:
    """`model` if the study's model can score, and `scores` if the study also names rows to score."""
    if why := why_unscorable(study):
        if study.score:
            raise StudyError(f"{why} Remove `score` from the study.")
        return {}
    drift = check_names(study.drift)
    steps = [
        Stage(
            "model",
            "The champion. A run's model takes its place unless the data has drifted or the model is clearly worse.",
            "gapfit.publishing.promotion:Decision",
            lambda run: publish(cast(Run, run)),
            (*(f"fits/{name}" for name in study.variants), "comparison"),
            checks=drift | {ACCEPTED: False},
        )
    ]
    if study.score:
        steps.append(
            Stage(
                "scores",
                "The champion's predictions for new rows.",
                "gapfit.publishing.model:Scored",
                lambda run: score_rows(cast(Run, run)),
                ("model",),
                checks=drift | ({ALL_SCORED: False} if study.segments else {}),
            )
        )
    return {step.name: step for step in steps}


def score_rows(run: Run, rows: pd.DataFrame | None = None) -> Scored:
    """Write the champion's scores for `rows`, by default those that the study names, to `scores_address`."""
    champion, source = published(run.study), rows_to_score(run.study) if rows is None else rows
    assert source is not None
    claim = f"{run.name}-scores"  # keeps the file that is being written from `gapfit gc`
    leases.take(run.store, claim, {})
    try:
        reasons = run.study.score.reasons if run.study.score else 0
        out = run.store.files.url(f"{run.store.home}/{_SCORES}")
        return champion.score_to(source, out, reasons=reasons)
    finally:
        leases.release(run.store, claim)


def scores_address(store: Store) -> str:
    """The file that `scores` replaces."""
    return store.files.address(f"{store.home}/{_SCORES}")
