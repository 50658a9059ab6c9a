"""The steps that follow the stages. They depend on what is published now, so they are never cached.

fits, comparison -> model -> scores, evaluation
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import pandas as pd

from gapfit.errors import StoreError, StudyError
from gapfit.evaluation.monitoring.verdict import HOLDS
from gapfit.graph.runs import Run
from gapfit.graph.segments import open_store
from gapfit.graph.walk import Stage
from gapfit.ingest import write_table
from gapfit.publishing.champions import ALL_SCORED, published
from gapfit.publishing.drift import check_names
from gapfit.publishing.evaluation import Evaluation
from gapfit.publishing.model import Scored, rows_to_score
from gapfit.publishing.promotion import ACCEPTED, publish
from gapfit.scoring.building import why_unscorable
from gapfit.store import Store, leases
from gapfit.study import Study

_SCORES, _EVALUATION, _PAGE = "scores.parquet", "evaluation.parquet", "evaluation.html"


def decision_steps(study: Study) -> dict[str, Stage]:
    """`model` if the study's model can score, and then `scores` and `evaluation` if the study names rows for them."""
    if why := why_unscorable(study):
        for key in study.sources.keys() - {"source"}:
            raise StudyError(f"{why} Remove `{key}` from the study.")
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
    if study.evaluate:
        steps.append(
            Stage(
                "evaluation",
                "How the champion does on rows whose outcomes have come in.",
                "gapfit.publishing.evaluation:Evaluation",
                lambda run: evaluate_rows(cast(Run, run))[0],
                ("model",),
                checks={HOLDS: study.monitoring.block},
            )
        )
    return {step.name: step for step in steps}


def score_rows(run: Run, rows: pd.DataFrame | None = None) -> Scored:
    """Write the champion's scores for `rows`, by default those that the study names, to `scores_address`."""
    champion, source = published(run.study), rows_to_score(run.study) if rows is None else rows
    assert source is not None
    with _writing(run, _SCORES) as out:
        return champion.score_to(source, out, reasons=run.study.score.reasons if run.study.score else 0)


def evaluate_rows(run: Run, rows: pd.DataFrame | None = None) -> tuple[Evaluation, str]:
    """Judge the champion on `rows`, by default the study's, and store the figures. Also gives the report's address."""
    study, files = run.study, run.store.files
    source, page = rows_to_score(study, key="evaluate") if rows is None else rows, f"{run.store.home}/{_PAGE}"
    assert source is not None and study.evaluate is not None
    found = published(study).evaluate(source, by=study.evaluate.by, every=study.evaluate.every)
    with _writing(run, _EVALUATION) as out:
        write_table([found.metrics], out)
        files.write(page, found.report().html.encode())
    return found, files.address(page)


@contextmanager
def _writing(run: Run, name: str) -> Iterator[str]:
    """The URL of one of the study's files, whose draft is kept from `gapfit gc` meanwhile."""
    leases.take(run.store, claim := f"{run.name}-{name.partition('.')[0]}", {})
    try:
        yield run.store.files.url(f"{run.store.home}/{name}")
    finally:
        leases.release(run.store, claim)


def scores_address(store: Store) -> str:
    """The file that `scores` replaces."""
    return store.files.address(f"{store.home}/{_SCORES}")


def stored_scores(study: Study) -> pd.DataFrame:
    """The table that `scores` last wrote."""
    return _stored(study, _SCORES)


def stored_evaluation(study: Study) -> pd.DataFrame:
    """The table that `evaluation` last wrote."""
    return _stored(study, _EVALUATION)


def _stored(study: Study, name: str) -> pd.DataFrame:
    store = open_store(study)
    try:
        return pd.read_parquet(store.files.address(f"{store.home}/{name}"))
    except FileNotFoundError:
        raise StoreError(f"{study.name} has no {name.partition('.')[0]} yet. Materialize that asset first.") from None
