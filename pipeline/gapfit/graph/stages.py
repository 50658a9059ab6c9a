"""The stage graph, declared once. `Analysis` walks it in memory, and `dagster_gapfit` makes assets of it.

    raw -> profile -> validated -> design -> imputed/<variant> -> fits/<variant> -> pooled -> report
    design -> comparison, simulation -> report          fits/<variant> -> effects -> report

Each stage imports its libraries when it is computed, so that declaring the graph or reusing a result is quick.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from gapfit import variants
from gapfit.core.records import Failure
from gapfit.core.workers import LOCAL, Workers, one_blas_thread
from gapfit.design import LazyDesign
from gapfit.design.formula import has_dot
from gapfit.design.model_frame import Problem, where_condition
from gapfit.errors import LimitError
from gapfit.fitting import Variant, variants_of
from gapfit.graph.walk import Stage, Walk
from gapfit.imputation import Imputed
from gapfit.ingest.dealing import whole_columns
from gapfit.models import family_for
from gapfit.pooling.pooled import pool_variants
from gapfit.sharding import imputing
from gapfit.sharding.design import ShardedDesign
from gapfit.study import ModelSettings, Study
from gapfit.validation import check_names, required_columns, validate

_TABLE = (
    "formula",
    "family",
    "key",
    "exposure",
    "weights",
    "trials",
    "event",
    "cluster",
    "auxiliary",
    "columns",
    "reserved",
)


def in_memory(study: Study, **results: Any) -> Walk:
    """A walk over a study's stages that stores nothing, starting from any `results` that are known."""
    return Walk(study, stage_graph(study), workers_for(study.scheduler), **results)


def workers_for(scheduler: str | None) -> Workers:
    """The workers of the Dask scheduler at an address or, given none, this process's threads."""
    if scheduler is None:
        return LOCAL
    from gapfit.graph.cluster import Cluster

    return Cluster(scheduler)


def stage_graph(study: Study) -> dict[str, Stage]:
    """The study's stages by name, each after its inputs."""
    each = variants_of(study)
    model = (*_TABLE, *ModelSettings.model_fields, *study.family_options, "analysis", "weights_are")
    extra = sorted({name for variant in each.values() for name in variant.extra_columns()})
    tuning = study.comparison.model_dump(include={"group", "time"})  # a fit's own folds follow them
    stages = [
        Stage(
            "raw",
            "The source as a typed table, versioned by its content.",
            "gapfit.ingest:Raw",
            _raw,
            keys=("source", "columns", "key", "segments", "periods", "shard_rows", "where"),
            options={"only": used_columns(study), "whole": whole_columns(study)},
        ),
        Stage(
            "profile",
            "What is missing, in which patterns, and what predicts it.",
            "gapfit.profiling:Profile",
            _profile,
            ("raw",),
            _TABLE,
            {"extra": extra, "classes": family_for(study).support.classes},
        ),
        Stage(
            "validated",
            "The Great Expectations verdict. No later stage takes data that failed.",
            "gapfit.validation:Verdict",
            _validated,
            ("raw",),
            (*model, "min_rows", "suite"),
            {"extra": extra},
            checks=check_names(study),
            after=("profile",),  # so that data which fails can still be looked at
        ),
        Stage(
            "design",
            "The frozen levels, and the informative-missing matrix with its coding.",
            "gapfit.design:Design",
            _design,
            ("raw", "validated"),
            _TABLE,
        ),
    ]
    for name, variant in each.items():
        stages += [
            Stage(
                f"imputed/{name}",
                variant.method.summary,
                "gapfit.imputation:Imputed",
                partial(_imputed, variant),
                ("raw", "design"),
                (*model, "seed") if variant.method.multiple else model,
                variant.method_settings,
                dict.fromkeys(variants.imputation_checks(variant), False),
            ),
            Stage(
                f"fits/{name}",
                f"Estimates and their covariance for each table that `{name}` completes.",
                "gapfit.fitting:Fits",
                partial(_fits, variant),
                ("raw", "design", f"imputed/{name}"),
                (
                    *model,
                    *["seed"] * bool(variant.fit_settings),
                    *["level"] * bool(variant.method_settings.get("tipping")),
                ),
                variant.fit_settings and variant.fit_settings | tuning,
                checks=dict.fromkeys(variants.fit_checks(variant), False),
            ),
        ]
    # Folds and repetitions have an m of their own, and nothing in them is tested or tipped.
    unpooled = {
        name: {key: value for key, value in given.items() if key not in ("m", "tipping", "joint_test")}
        for name, given in ((name, v.method_settings | v.fit_settings) for name, v in each.items())
    }
    resampled = {"variants": list(unpooled.items()), "extra": extra}
    stages += [
        Stage(
            "pooled",
            "Every variant's coefficients side by side, pooled by Rubin's rules where there are several fits.",
            "gapfit.pooling.pooled:Pooled",
            _pooled,
            tuple(f"fits/{name}" for name in each),
            ("level",),
        ),
        Stage(
            "comparison",
            "Each variant's predictions for the same held-out rows, with everything learned inside the fold.",
            "gapfit.evaluation.comparison:Comparison",
            _comparison,
            ("raw", "design"),
            (*model, "comparison", "seed", "level"),
            resampled,
        ),
        Stage(
            "effects",
            "Each variant's relativities, and its mean prediction along each variable.",
            "gapfit.effects:Effects",
            _effects,
            ("raw", "design", *(f"{stage}/{name}" for name in each for stage in ("imputed", "fits"))),
            ("level",),
        ),
    ]
    if study.simulation:
        stages.append(
            Stage(
                "simulation",
                "Each variant's bias and coverage when holes are made in this table's complete rows.",
                "gapfit.evaluation.simulation:Simulation",
                _simulation,
                ("raw", "design"),
                (*model, "simulation", "seed", "level"),
                resampled,
            )
        )
    stages.append(
        Stage(
            "report",
            "One HTML file: which answer to trust, and the evidence.",
            "gapfit.report:Report",
            _report,
            tuple(stage.name for stage in stages),
            ("name", "seed"),
            {"published": study.publish.variant},
            checks={"every_variant_ran": True},
        )
    )
    return {stage.name: stage for stage in stages}


def used_columns(study: Study) -> list[str] | None:
    """The source columns that the study reads, or None if it reads them all."""
    if has_dot(study.formula or "."):
        return None
    condition = where_condition(study)
    return sorted({*required_columns(study), *study.reserved, *(condition.variables if condition else ())})


def _raw(walk: Walk) -> Any:
    from gapfit.graph.feed import Feed

    return Feed(walk.study).raw(walk.study, used_columns(walk.study))


def _profile(walk: Walk) -> Any:
    from gapfit.profiling import build_profile

    with one_blas_thread():  # its products are small, and BLAS threads stall on them when the cores are busy
        return build_profile(walk["raw"], walk.study)


def _validated(walk: Walk) -> Any:
    return validate(walk["raw"], walk.study, great_expectations=walk.thorough, rows=walk.source_rows())


def _design(walk: Walk) -> Any:
    walk.require_valid()
    raw, study = walk["raw"], walk.study
    design = ShardedDesign(raw, study, walk.workers) if raw.is_sharded else LazyDesign(Problem.bind(raw.frame, study))
    return design.computed() if walk.thorough else design


def _imputed(variant: Variant, walk: Walk) -> Any:
    if (table := walk.sharded(variant)) and imputing.imputes_apart(variant):
        return imputing.imputed_stage(table, variant, walk.workers, walk.keeper(f"imputed/{variant.name}"))
    if table and not (variant.method.impute or variant.method.estimate):
        return Imputed()
    try:
        problem, frame = walk.problem(variant), walk.frame_for(variant)
    except LimitError as error:  # in gathering shards, which other variants may not need
        if not table:
            raise
        return variants.failed_imputation(variant, error)
    return variants.imputed_stage(problem, variant, frame, walk.workers)


def _fits(variant: Variant, walk: Walk) -> Any:
    table = walk.sharded(variant)
    try:
        fitter = walk.lean_fitter(variant)
    except LimitError as error:  # in gathering shards, which other variants may not need
        if not table:
            raise
        return variants.failed_fits(variant, Failure.of(error, f"fits/{variant.name}"))
    is_apart = table and walk[f"imputed/{variant.name}"].shards
    redraw = partial(imputing.in_memory, table, workers=walk.workers) if table and is_apart else None
    return variants.fits_stage(fitter, walk.workers, redraw)


def _pooled(walk: Walk) -> Any:
    fits = [walk[name] for name in walk.stages["pooled"].inputs]
    return pool_variants(fits, family_for(walk.study).ratio, walk.study.level)


def _effects(walk: Walk) -> Any:
    from gapfit.effects import Fitted, effects_stage

    each = ((variant, walk[f"fits/{name}"]) for name, variant in variants_of(walk.study).items())
    with one_blas_thread():
        return effects_stage(Fitted(walk.lean_fitter(variant), fits) for variant, fits in each if not fits.failure)


def _comparison(walk: Walk) -> Any:
    from gapfit.evaluation.comparison import compare
    from gapfit.evaluation.sampled import compare_sample

    if table := walk.sharded():
        result = compare_sample(table, walk.design, walk.workers)
    else:
        result = compare(walk["raw"].frame, walk.study, walk.workers, walk["design"])
    return replace(result, level=walk.study.level)


def _simulation(walk: Walk) -> Any:
    from gapfit.evaluation.sampled import simulate_sample
    from gapfit.evaluation.simulation import simulate

    if table := walk.sharded():
        return simulate_sample(table, walk.design, walk.workers)
    return simulate(walk["raw"].frame, walk.study, walk.workers, walk["design"])


def _report(walk: Walk) -> Any:
    from gapfit.report import build_report

    return build_report(walk.study, walk, walk.versions())
