"""Impute once, and fit many models: carry fills over to another study, and say what they did not allow for.

Fills keep only the relations that their own model has. Any other is weakened in the completed tables (Meng, 1994).
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gapfit.core.records import Event
from gapfit.design.formula import Factor
from gapfit.design.model_frame import Problem, resolve_formula, study_formula
from gapfit.errors import GapfitWarning, StudyError, listing
from gapfit.expressions import unknown
from gapfit.fitting import Variant, variants_of
from gapfit.graph.loading import load_study
from gapfit.graph.walk import Walk
from gapfit.imputation import Imputed
from gapfit.imputation.base import Downgrade
from gapfit.imputation.completed import Imputations, fills_in_rows
from gapfit.study import Study
from gapfit.table import Table
from gapfit.validation.where import meets_where

_OF_THE_DATA = ("columns", "key", "weights", "weights_are", "cluster", "seed", "level", "scheduler", "where")
_NOT_CARRIED = ("variants", "auxiliary", "publish", "segments", "periods", "partition", "source")


def study_for(imputations: Imputations, formula: str | None, settings: Mapping[str, Any]) -> Study:
    """The study that made the fills, with other settings. Its family and roles stay only if its outcome does."""
    old = imputations.problem
    for key in {"segments", "periods"}.intersection(settings):
        raise StudyError(f"{key} cannot be used with imputations. Give analyze the data, so that each part is imputed.")
    given = {key: getattr(old.study, key) for key in old.study.model_fields_set if key not in _NOT_CARRIED}
    if settings.get("weights", old.study.weights) != old.study.weights:
        given.pop("weights_are", None)
    if isinstance(formula, str) and _outcome(old.study, formula) != _outcome(old.study, old.study.formula):
        given = {key: value for key, value in given.items() if key in _OF_THE_DATA}
    elif settings.get("family", old.study.family) != old.study.family:
        given = {key: value for key, value in given.items() if key not in ("link", *old.study.family_options)}
    given |= {**settings, "formula": formula or old.study.formula}
    declared = {name: column.model_dump(exclude_unset=True) for name, column in old.study.columns.items()}
    if isinstance(more := settings.get("columns", {}), Mapping):
        more = Study.parse({"columns": more}).columns
        given["columns"] = declared | {
            k: declared.get(k, {}) | v.model_dump(exclude_unset=True) for k, v in more.items()
        }
    source = variants_of(old.study)[imputations.variant]
    options = {key: value for key, value in old.study.variants[source.name].items() if key not in ("fit", "tipping")}
    options |= {"method": source.method_name}
    asked = Study.parse({"variants": settings.get("variants", [source.name])}).variants
    fits_only = {name: own for name, own in asked.items() if own.keys() <= {"method", "fit"}}
    sharing = [name for name, own in fits_only.items() if own.get("method", name) in (source.name, source.method_name)]
    if not sharing:
        raise StudyError(
            f"None of the variants {listing(asked)} would use these imputations. Add {source.name!r} with no options, "
            "or give analyze the data."
        )
    study = load_study(given | {"variants": {k: v | options if k in sharing else v for k, v in asked.items()}})
    if "auxiliary" in settings:
        return study
    # The other columns inform a missing outcome, as auxiliary ones do, and so its rows stay in the fit.
    new = Problem.bind(imputations.frame, study)
    used = {*resolve_formula(study, imputations.frame)[0].variables, *study.reserved}
    others = tuple(name for name in old.modelled if name not in used and name in imputations.frame)
    informs = new.outcome in imputations.imputed.fills and not _unallowed(old, new)
    return study.model_copy(update={"auxiliary": others}) if informs else study


def _outcome(study: Study, formula: str | None) -> str | None:
    """A formula's outcome, in the same words however it is spelled."""
    outcome = study_formula(study.model_copy(update={"formula": formula})).outcome
    return outcome.source if outcome else None


def with_fills(walk: Walk, imputations: Imputations) -> Walk:
    """The walk, in which each variant of the imputations' method takes their fills in place of making its own."""
    source = variants_of(imputations.problem.study)[imputations.variant]
    for name, variant in variants_of(walk.study).items():
        if _same_method(variant, source):
            walk.results[f"imputed/{name}"] = _carried_over(imputations, walk.problem(variant), variant)
    return walk


def _same_method(a: Variant, b: Variant) -> bool:
    return a.method_settings | {"tipping": None} == b.method_settings | {"tipping": None}


def _carried_over(imputations: Imputations, new: Problem, variant: Variant) -> Imputed:
    old, rows = imputations.problem, np.flatnonzero(meets_where(imputations.frame, new.study))
    table, imputed = old.table.take(rows), fills_in_rows(imputations.diagnosed, old.table, rows)
    fills = {name: _recoded(imputed.fills[name], table, new, name) for name in new.incomplete if name in imputed.fills}
    if unfilled := [name for name in new.formula.predictors if name in new.incomplete and name not in fills]:
        raise StudyError(
            f"{listing(unfilled)} has holes that these imputations do not fill. Impute again, with it in the formula "
            "or among the `auxiliary` columns."
        )
    imputed = replace(imputed, fills=fills, latents={})
    options = variant.options
    keeps = variant.method.rows == "all" or getattr(options, "keeps_outcomes", lambda _: False)(new)
    if not any(keeps or name in new.formula.predictors for name in fills) or not (faults := _unallowed(old, new)):
        return imputed
    message = (
        f"The fills do not allow for {' or '.join(faults)}, so this model's estimates may be biased, mostly toward "
        "zero, and its intervals wrong. Give analyze the data, or give impute a model that has all that you will fit."
    )
    warnings.warn(message, GapfitWarning, stacklevel=4)
    downgrade = imputed.downgrade
    if downgrade or variant.method.inference == "valid":
        reasons = [message, downgrade.reason] if downgrade else [message]
        downgrade = Downgrade(downgrade.inference if downgrade else "doubtful", " ".join(reasons))
    return replace(imputed, downgrade=downgrade, events=(*imputed.events, Event("incompatible", message)))


def _recoded(fills: np.ndarray, old: Table, new: Problem, name: str) -> np.ndarray:
    """A column's fills as another problem encodes it, which may have other levels."""
    before, after, holes = old.columns[name], new.table.columns[name], unknown(old, name)
    if not np.array_equal(holes, unknown(new.table, name)):
        raise StudyError(f"These settings change which cells of {name!r} are holes. Give them to impute instead.")
    if (before.is_numeric, before.levels) == (after.is_numeric, after.levels):
        return fills
    seen = ~np.isnan(old[name])
    distinct, firsts = np.unique(old[name][seen], return_index=True)
    places = np.searchsorted(distinct, fills).clip(max=len(distinct) - 1)
    if ((distinct[places] != fills) & ~np.isnan(fills)).any():
        raise StudyError(
            f"{name!r} was imputed as a number, and some of its fills are none of its levels here. Impute again, with "
            f"columns={{{name!r}: {{'type': 'categorical'}}}}."
        )
    return np.where(np.isnan(fills), np.nan, new.table[name][seen][firsts][places])


def _unallowed(old: Problem, new: Problem) -> list[str]:
    """What the new model has that the model of the fills has not, in words."""
    known, faults = {*old.modelled, *old.formula.variables}, []
    outcome, before = new.formula.outcome, old.formula.outcome
    same = bool(outcome and before and outcome.source == before.source)
    form = [(each.family.link, each.family.support.censored) for each in (old, new)]
    is_plain = new.family.link == "identity" or new.family.support.classes  # what a chain's own regressions are
    if outcome and not same and outcome.expression.column not in old.modelled:
        faults.append(f"the outcome {outcome.label!r}")
    elif outcome and not is_plain and not (same and form[0] == form[1]):
        faults.append(f"{new.family.title} for {outcome.label!r}")
    spans = [set(map(_shape, term)) for term in old.formula.terms] if same else []
    terms = [
        ":".join(factor.label for factor in term)
        for term in new.formula.terms
        if not (len(term) == 1 and _shape(term[0]) in {_shape(Factor(n, f"`{n}`")) for n in known})
        and not any(set(map(_shape, term)) <= each for each in spans)
    ]
    faults += [f"the term{'s' * (len(terms) > 1)} {listing(terms)}"] * bool(terms)
    for call, wanted, held in (
        ("offset", new.formula.offsets, old.formula.offsets),
        ("strata", new.formula.strata, old.formula.strata),
    ):
        sources = {factor.source for factor in held if same}
        faults += [f"{call}({factor.label})" for factor in wanted if factor.source not in sources]
    if new.study.where not in (None, old.study.where):
        faults.append(f"a model of its own where {new.study.where}")
    clusters = (old.study.cluster, old.study.group)
    for role, name in new.study.roles.items():
        if role in ("cluster", "group"):
            faults += [f"the clusters of {name!r}"] * (name not in clusters)
        elif role != "key" and (old.study.roles.get(role) != name or not (same or role == "weights")):
            faults.append(f"the {role} {name!r}")
    if new.formula.random and new.study.group in clusters:
        had_slopes = old.formula.random.slope_labels if same and old.formula.random else set()
        if slopes := sorted(new.formula.random.slope_labels - had_slopes):
            faults.append(f"the random slope of {listing(slopes)}")
    return list(dict.fromkeys(faults))


def _shape(factor: Factor) -> tuple[object, ...]:
    """What a factor spans. Centring, scaling and a choice of reference level change nothing of that."""
    curve = None if factor.curve in ("center", "scale") else factor.curve
    return factor.expression.column or factor.source, curve, factor.arguments if curve else ()
