"""The stage graph, declared once. `Analysis` walks it in memory, and `dagster_gapfit` makes assets of it.

    raw -> profile -> validated -> design -> imputed/<variant> -> fits/<variant> -> pooled
    validated -> comparison, simulation          profile, pooled, comparison -> report

Each stage imports its libraries when it is computed, so that declaring the graph or reusing a result is quick.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import pandas as pd

from gapfit import variants
from gapfit.design import build_design
from gapfit.errors import StudyError
from gapfit.fitting import Fitter
from gapfit.formula import has_dot
from gapfit.imputation import Variant, variants_of
from gapfit.models import family_for
from gapfit.pooled import pool_variants
from gapfit.problem import Problem, require_observed
from gapfit.study import ModelSettings, Study
from gapfit.validation import check_names, require_passed, required_columns, validate
from gapfit.workers import LOCAL, Workers

_TABLE = ("formula", "family", "key", "exposure", "weights", "event", "cluster", "auxiliary", "columns", "reserved")
_MODEL = (*_TABLE, *ModelSettings.model_fields, "analysis")


@dataclass(frozen=True)
class Stage:
    """A pure function of its inputs and its settings.

    Attributes
    ----------
    result
        Where the class of its result is found.
    keys, options
        The study's keys that the result depends on, and any other settings.
    checks
        The name of each check on the result, and whether it blocks.
    """

    name: str
    description: str
    result: str
    compute: Callable[["Walk"], Any]
    inputs: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    checks: dict[str, bool] = field(default_factory=dict)


class Walk:
    """A study's stages, each computed in memory when it is first asked for."""

    thorough = False
    """Whether imputations are diagnosed, and validation runs Great Expectations, not just its rules in NumPy."""

    def __init__(self, study: Study, workers: Workers = LOCAL, **results: Any) -> None:
        self.study, self.workers = study, workers
        self.stages = stage_graph(study)
        self.results: dict[str, Any] = results
        self._problems: dict[tuple[str, ...], Problem] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self.results:
            self.results[name] = self.obtain(self.stages[name])
        return self.results[name]

    def obtain(self, stage: Stage) -> Any:
        """The result of a stage that this walk has not met yet."""
        return stage.compute(self)

    def versions(self) -> dict[str, str]:
        """Each stage's version, where results are stored."""
        return {}

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The data, if it passed validation."""
        require_passed(self["validated"])
        return self["raw"].frame

    def problem(self, variant: Variant | None = None) -> Problem:
        """The validated data under frozen levels, with any further columns that a variant asks for."""
        extra = variant.options.extra_columns() if variant else ()
        if extra not in self._problems:
            self._problems[extra] = Problem.bind(self.frame, self.study, extra)
        return self._problems[extra]

    def fitter(self, variant: Variant) -> Fitter:
        """A variant's completed tables, ready to be fitted."""
        frame = self.frame if self.study.analysis else None
        return Fitter(self.problem(variant), variant, self[f"imputed/{variant.name}"], frame)


def stage_graph(study: Study) -> dict[str, Stage]:
    """The study's stages by name, each after its inputs."""
    each = variants_of(study)
    settings = {name: {"method": v.method_name, **v.options.model_dump(mode="json")} for name, v in each.items()}
    extra = sorted({name for variant in each.values() for name in variant.options.extra_columns()})
    stages = [
        Stage(
            "raw",
            "The source as a typed table, versioned by its content.",
            "gapfit.ingest:Raw",
            _raw,
            keys=("source", "columns", "key"),
            options={"only": used_columns(study)},
        ),
        Stage(
            "profile",
            "What is missing, in which patterns, and what predicts it.",
            "gapfit.profiling:Profile",
            _profile,
            ("raw",),
            _TABLE,
            {"extra": extra},
        ),
        Stage(
            "validated",
            "The Great Expectations verdict. No later stage takes data that failed.",
            "gapfit.validation:Verdict",
            _validated,
            ("raw", "profile"),
            (*_MODEL, "min_rows", "suite"),
            {"extra": extra},
            checks=check_names(study),
        ),
        Stage(
            "design",
            "The frozen levels, and the informative-missing matrix with its coding.",
            "gapfit.design:Design",
            lambda walk: build_design(walk.problem()),
            ("validated",),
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
                ("design",),
                (*_MODEL, "seed") if variant.method.multiple else _MODEL,
                settings[name],
                dict.fromkeys(variants.imputation_checks(variant), False),
            ),
            Stage(
                f"fits/{name}",
                f"Estimates and their covariance for each table that `{name}` completes.",
                "gapfit.fitting:Fits",
                partial(_fits, variant),
                (f"imputed/{name}",),
                _MODEL,
                checks=dict.fromkeys(variants.fit_checks(variant), False),
            ),
        ]
    # Folds and repetitions have an m of their own, and nothing in them is tested or tipped.
    unpooled = {
        name: {key: value for key, value in given.items() if key not in ("m", "tipping", "joint_test")}
        for name, given in settings.items()
    }
    resampled = {"variants": list(unpooled.items()), "extra": extra}
    stages += [
        Stage(
            "pooled",
            "Every variant's coefficients side by side, pooled by Rubin's rules where there are several fits.",
            "gapfit.pooled:Pooled",
            _pooled,
            tuple(f"fits/{name}" for name in each),
        ),
        Stage(
            "comparison",
            "Each variant's predictions for the same held-out rows, with everything learned inside the fold.",
            "gapfit.comparison:Comparison",
            _comparison,
            ("validated",),
            (*_MODEL, "comparison", "seed"),
            resampled,
        ),
    ]
    if study.simulation:
        stages.append(
            Stage(
                "simulation",
                "Each variant's bias and coverage when holes are made in this table's complete rows.",
                "gapfit.simulation:Simulation",
                _simulation,
                ("validated",),
                (*_MODEL, "simulation", "seed"),
                resampled,
            )
        )
    stages.append(
        Stage(
            "report",
            "One HTML file: which answer to trust, and the evidence.",
            "gapfit.report:Report",
            _report,
            ("profile", "pooled", "comparison", *(["simulation"] if study.simulation else [])),
            ("name", "seed"),
            checks={"every_variant_ran": True},
        )
    )
    return {stage.name: stage for stage in stages}


def used_columns(study: Study) -> list[str] | None:
    """The source columns that the study reads, or None if it reads them all."""
    return None if has_dot(study.formula or ".") else sorted({*required_columns(study), *study.reserved})


def _raw(walk: Walk) -> Any:
    from gapfit.ingest import ingest

    study = walk.study
    if study.source is None:
        raise StudyError("The study needs a source, such as 'source: policies.csv'.")
    return ingest(study.source, study.columns, key=study.key, only=used_columns(study))


def _profile(walk: Walk) -> Any:
    from gapfit.profiling import build_profile

    return build_profile(walk["raw"], walk.study)


def _validated(walk: Walk) -> Any:
    return validate(walk["raw"].frame, walk.study, great_expectations=walk.thorough)


def _imputed(variant: Variant, walk: Walk) -> Any:
    problem = walk.problem(variant)
    require_observed(problem)
    imputed = variants.imputed_stage(problem, variant, walk.frame, walk.workers)
    return variants.diagnosed(problem, variant, imputed) if walk.thorough else imputed


def _fits(variant: Variant, walk: Walk) -> Any:
    return variants.fits_stage(walk.fitter(variant), walk.workers)


def _pooled(walk: Walk) -> Any:
    ratio = None if walk.study.analysis else family_for(walk.study).ratio
    return pool_variants([walk[name] for name in walk.stages["pooled"].inputs], ratio)


def _comparison(walk: Walk) -> Any:
    from gapfit.comparison import compare

    return compare(walk.frame, walk.study, walk.workers)


def _simulation(walk: Walk) -> Any:
    from gapfit.simulation import simulate

    return simulate(walk.frame, walk.study, walk.workers)


def _report(walk: Walk) -> Any:
    from gapfit.report import build_report

    return build_report(walk.study, walk, walk.versions())
