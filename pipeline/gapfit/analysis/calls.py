"""What a program calls first: `profile`, `impute` and `analyze`, on a DataFrame."""

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import pandas as pd

from gapfit import variants
from gapfit.analysis.results import Analysis
from gapfit.analysis.reuse import study_for, with_fills
from gapfit.core.dtypes import TEXT
from gapfit.design.model_frame import Problem, require_columns, require_observed
from gapfit.errors import DataError, GapfitWarning, StudyError, listing
from gapfit.fitting import variants_of
from gapfit.graph.by_partition import Analyses, divided, walk_of
from gapfit.graph.choosing import choose
from gapfit.graph.loading import check_study, load_study
from gapfit.graph.stages import in_memory, used_columns, workers_for
from gapfit.graph.walk import Walk, modelled_rows
from gapfit.imputation.completed import Imputations
from gapfit.ingest import Raw, apply_rules
from gapfit.models import family_class
from gapfit.sharding import imputing
from gapfit.sharding.design import ShardedTable
from gapfit.study import ModelSettings, Study

if TYPE_CHECKING:
    from gapfit.profiling import Profile


def _named(data: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"The data must be a pandas DataFrame, not {type(data).__name__}. gapfit.read(path) makes one.")
    if data.columns.dtype != TEXT:
        data = data.set_axis([str(name) for name in data.columns], axis=1)
    if data.columns.has_duplicates:
        raise DataError(
            f"More than one column is called {listing(data.columns[data.columns.duplicated()])}. Rename one."
        )
    return data


def _raw(data: pd.DataFrame, study: Study) -> Raw:
    if not study.is_partitioned:
        raw = modelled_rows(apply_rules(_named(data), study.columns, key=study.key, only=used_columns(study)), study)
        for event in (event for event in raw.events if event.kind == "where" and event.warns):
            warnings.warn(event.message, GapfitWarning, stacklevel=4)
        return raw
    return _walk(data, study)["raw"]


def _walk(data: pd.DataFrame, study: Study) -> Walk:
    if not study.is_partitioned:
        return in_memory(study, raw=_raw(data, study))
    study.require_one_model()
    rows = divided(data := _named(data), study)
    return walk_of(data, rows, choose(rows)[0][0])


def profile(data: pd.DataFrame, formula: str | None = None, **settings: Any) -> "Profile":
    """What is missing, in which patterns, and what predicts it.

    Parameters
    ----------
    data
        The table. It is not changed.
    formula
        With one, the profile also tests whether each column's missingness predicts the outcome.
    **settings
        Other keys of the study file, such as `columns`.

    Examples
    --------
    >>> profile(pd.DataFrame({"x": [1.0, 2, 3], "z": [2.0, None, 5]})).n_complete
    2
    """
    study = Study.parse({"formula": formula, **settings})
    return in_memory(study, raw=_raw(data, study))["profile"]


def impute(data: pd.DataFrame, method: str = "chained", **settings: Any) -> Imputations:
    """Fill the holes of a table.

    Parameters
    ----------
    data
        The table. It is not changed.
    method
        A name in `gapfit.imputation.METHODS`. All assume that the holes are missing at random, or more.
    **settings
        The method's options (`m`, `iterations`) and keys of the study file (`seed`, `columns`). With a `formula`
        and its `family`, the imputations suit that model, and only its columns and the `auxiliary` ones are filled.

    Examples
    --------
    >>> imputations = impute(pd.DataFrame({"x": [1.0, 2, 3, 4, 5], "z": [2.0, 4, None, 9, 9]}), m=3)
    >>> bool(imputations.complete(0).notna().all(axis=None))
    True
    """
    family = family_class(ModelSettings.parse({"family": settings.get("family", "gaussian")}).family)
    options = {k: settings.pop(k) for k in list(settings) if k not in Study.model_fields | family.Options.model_fields}
    # `columns` may hold both what a study declares about a column and how this method should impute it.
    for name, given in settings["columns"].items() if isinstance(settings.get("columns"), dict) else ():
        if isinstance(given, dict) and (own := {key: given[key] for key in ("method", "predictors") if key in given}):
            options.setdefault("columns", {})[name] = own
            settings["columns"] = settings["columns"] | {name: {key: given[key] for key in given if key not in own}}
    study = Study.parse({**settings, "variants": {method: options}})
    check_study(study, needs_model=False)
    variant = variants_of(study)[method]
    if variant.method.impute is None:
        raise StudyError(f"{method!r} fills no holes. Use it as a variant of gapfit.analyze.")
    raw, workers, extra = _raw(data, study), workers_for(study.scheduler), variant.extra_columns()
    require_columns(frame := raw.whole(), (name for name, column in study.columns.items() if not column.derived))
    table = ShardedTable.of(raw, study, extra, workers) if raw.is_sharded else None
    problem = table.whole if table else Problem.bind(frame, study, extra)
    if table and imputing.imputes_apart(variant):
        require_observed(table.outline)
        imputed = imputing.in_memory(table, variant, workers)
    else:
        imputed = variants.impute(problem, variant, workers, frame=frame)
    return Imputations(frame, problem, imputed, data.columns, partial(variants.diagnosed, problem, variant), method)


@overload
def analyze(data: pd.DataFrame | Imputations, formula: str | None = None, *, segments: str, **settings: Any) -> Any: ...
@overload
def analyze(data: pd.DataFrame | Imputations, formula: str | None = None, *, periods: Any, **settings: Any) -> Any: ...
@overload
def analyze(data: pd.DataFrame | Imputations, formula: str | None = None, **settings: Any) -> "Analysis": ...
def analyze(data: pd.DataFrame | Imputations, formula: str | None = None, **settings: Any) -> "Analysis | Analyses":
    """Fit a model under each way of handling the holes.

    With `segments` or `periods`, the result maps each partition to its analysis, unless `partition` names one.

    Parameters
    ----------
    data
        The table, which is not changed. Or the result of `impute`, to fit many models to one set of fills. A model
        with terms, an outcome or clusters that the fills did not allow for gets a warning, and is `doubtful`.
    formula
        The model, such as `"default ~ income + age"`.
    **settings
        Other keys of the study file, such as `family`, `variants` and `seed`.

    Examples
    --------
    >>> from gapfit.example import loan_book
    >>> analysis = analyze(loan_book(), "default ~ income + age", family="binomial", variants=["chained"])
    >>> analysis.tidy()["term"].tolist()
    ['Intercept', 'income', 'age']
    """
    for option in {"m", "iterations"}.intersection(settings):
        raise StudyError(
            f"{option} is an option of a variant: variants={{'chained': {{{option!r}: {settings[option]!r}}}}}."
        )
    if isinstance(data, Imputations):
        return Analysis(with_fills(_walk(data.frame, study_for(data, formula, settings)), data))
    study = load_study({"formula": formula, **settings})
    if not study.names_one_model:
        return Analyses(data := _named(data), divided(data, study), Analysis)
    return Analysis(_walk(data, study))
