"""What the store holds, for other programs."""

from dataclasses import replace

from gapfit.analysis import Analysis
from gapfit.errors import StoreError, StudyError, listing
from gapfit.fitting import FITS, fit_named, variants_of
from gapfit.fitting.registry import DEFAULT_FIT
from gapfit.graph.runs import Run
from gapfit.imputation.completed import Imputations
from gapfit.publishing.champions import SegmentedModel
from gapfit.publishing.garbage import latest_versions
from gapfit.publishing.model import Model
from gapfit.scoring import Scorer, to_sql
from gapfit.scoring.sql_cells import CellReader, string
from gapfit.sharding.exporting import ShardedImputations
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
    """A variant's name and its SQL expression. By default it is the variant that scores, or else `_stand_in`."""
    scorer = model.scorer(variant or (None if points else _stand_in(model)))
    try:
        return scorer.variant, to_sql(scorer, points=points)
    except StudyError as error:
        if variant or not (others := [name for name, each in model.release.scorers.items() if _has_sql(each, points)]):
            raise
        raise StudyError(
            f"Nothing was exported, since {scorer.variant!r} is the variant that scores in {model.version}. {error} "
            f"To export another model than that, name it with --variant: {listing(others)}."
        ) from None


def _stand_in(model: Model) -> str | None:
    """The informative-missing variant, which stands for a default one whose fit is `ml` or a program's own.

    Nothing stands for a variant that the study names.
    """
    if model.manifest.settings["publish"]["variant"]:
        return None
    release, variants = model.release, model.manifest.settings["variants"]
    fit = variants.get(release.default, {}).get("fit", {}).get("kind", DEFAULT_FIT)
    if fit != DEFAULT_FIT and str(FITS.get(fit)).startswith("gapfit."):
        return None
    linear = [name for name, each in release.scorers.items() if each.rule == "coding" and each.is_linear]
    return min(linear, key=lambda name: (name != release.default, "fit" in variants.get(name, {})), default=None)


def _has_sql(scorer: Scorer, points: bool) -> bool:
    if points or scorer.is_linear:
        return scorer.scorecard is not None if points else scorer.rule == "coding"
    return scorer.rule == "coding" and scorer.kind in FITS and fit_named(scorer.kind).sql is not None


def latest_imputations(study: Study, variant: str) -> Imputations | ShardedImputations:
    """A variant's completed tables, for the data that the latest run read."""
    run = Run(study)
    if not (latest := latest_versions(run.store)):
        raise StoreError(f"The store {study.store} has no run of {study.name}. Run the study first.")
    run.pin(latest["raw"])
    try:
        stage = f"imputed/{variant}"
        if stage in run.stages and run.versions()[stage] != latest.get(stage):
            raise StoreError(f"The settings of {variant}, or gapfit, changed since the last run. Run the study again.")
        if stage in run.stages and run[stage].shards and (table := run.sharded(variants_of(study)[variant])):
            return ShardedImputations(table, run[stage])
        return Analysis(run).imputations(variant)
    finally:
        run.finish()
