"""What the store holds, for other programs."""

from dataclasses import replace

from gapfit.analysis import Analysis
from gapfit.errors import StoreError
from gapfit.fitting import FITS, fit_named
from gapfit.graph.runs import Run
from gapfit.imputation.completed import Imputations
from gapfit.publishing.champions import SegmentedModel
from gapfit.publishing.garbage import latest_versions
from gapfit.publishing.model import Model
from gapfit.scoring import Scorer, to_sql
from gapfit.scoring.sql_cells import CellReader, string
from gapfit.study import Study
from gapfit.table import Column


def model_sql(model: Model | SegmentedModel, variant: str | None = None, *, points: bool = False) -> tuple[str, str]:
    """The variant's name, or those of the segments' variants, and one SQL expression: the prediction, or `points`.

    It is NULL for a row whose segment has no model.
    """
    if isinstance(model, Model):
        return _sql(model, variant, points)
    each = {segment: _sql(own, variant, points) for segment, own in model.items()}
    how = model.segment_reading
    reading = replace(next(iter(model.values())).release.reading, columns={model.column: how})
    segment = CellReader(Column(model.column, "categorical", how.levels), (), reading).value
    cases = "".join(f"\nWHEN {string(name)} THEN {text}" for name, (_, text) in each.items())
    return ", ".join(dict.fromkeys(name for name, _ in each.values())), f"CASE {segment}{cases}\nEND"


def _sql(model: Model, variant: str | None, points: bool) -> tuple[str, str]:
    """A variant's name and its SQL expression: by default an informative-missing one's, if the version has any."""
    release = model.release
    has_sql = {name: scorer.rule == "coding" and _has_sql(scorer, points) for name, scorer in release.scorers.items()}
    informative = (name for name in (release.default, *release.scorers) if has_sql[name])
    scorer = model.scorer(variant or next(informative, None))
    return scorer.variant, to_sql(scorer, points=points)


def _has_sql(scorer: Scorer, points: bool) -> bool:
    if scorer.is_linear or scorer.kind not in FITS:
        return scorer.is_linear and not points
    fit = fit_named(scorer.kind)
    return (fit.scorecard if points else fit.sql) is not None


def latest_imputations(study: Study, variant: str) -> Imputations:
    """A variant's completed tables, for the data that the latest run read."""
    run = Run(study)
    if not (latest := latest_versions(run.store)):
        raise StoreError(f"The store {study.store} has no run of {study.name}. Run the study first.")
    run.pin(latest["raw"])
    try:
        stage = f"imputed/{variant}"
        if stage in run.stages and run.versions()[stage] != latest.get(stage):
            raise StoreError(f"The settings of {variant}, or gapfit, changed since the last run. Run the study again.")
        return Analysis(run).imputations(variant)
    finally:
        run.finish()
