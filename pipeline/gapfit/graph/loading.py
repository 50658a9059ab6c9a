"""Read a study, and refuse what makes no sense before any data is touched."""

import math
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from os import PathLike, fspath
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from gapfit.core import limits
from gapfit.core.addresses import holds_password, public
from gapfit.design.formula import has_dot, spell_out
from gapfit.design.model_frame import derived_columns, study_formula, where_condition
from gapfit.design.response import offset_is_exposure
from gapfit.errors import StudyError, listing
from gapfit.expressions import expression
from gapfit.fitting import variants_of
from gapfit.imputation import MultipleOptions
from gapfit.ingest.sources.delimited import text_encoding
from gapfit.models import family_for
from gapfit.models.mixed import require_mixable
from gapfit.study import Study

StudyLike = Study | Mapping[str, Any] | str | PathLike[str]

STORE_FOLDER = ".gapfit"


def load_study(study: StudyLike, folder: str | PathLike[str] | None = None) -> Study:
    """A checked study with absolute paths, or a `StudyError` that says what is wrong. No data is read.

    Parameters
    ----------
    study
        The path of a YAML file, or a mapping of its keys.
    folder
        What relative paths start from, by default the working folder. Those in a file start from the file's.

    Examples
    --------
    >>> import gapfit
    >>> gapfit.load_study({"formula": "y ~ x", "family": "Negative Binomial"}).family
    'negative_binomial'
    """
    if isinstance(study, str | PathLike):
        path = Path(folder or "", study).absolute()
        study, folder = {"name": default_name(str(path)), **_read_yaml(path)}, path.parent
    if not isinstance(study, Study):
        study = Study.parse({key: fspath(v) if isinstance(v, PathLike) else v for key, v in study.items()})
    study = _with_zones(_anchored(study, Path(folder or "").absolute()))
    check_study(study)
    return study.model_copy(update=family_for(study).options.model_dump(exclude_unset=True))


def _with_zones(study: Study) -> Study:
    """Give the periods and the schedule each other's time zone, where only one has one.

    Periods that are an upstream asset's partitions keep their own. A schedule that is ahead of the periods' clock
    could run just before one ends, and so a period late.
    """
    periods, schedule = study.periods, study.schedule
    if not (periods and schedule):
        return study
    if "timezone" not in schedule.model_fields_set:
        schedule = schedule.model_copy(update={"timezone": periods.timezone})
    if "timezone" not in periods.model_fields_set and not (study.source and study.source.partitions == "window"):
        periods = periods.model_copy(update={"timezone": schedule.timezone})
    if (hour := _hours_ahead(schedule.timezone, periods.timezone)) > schedule.first_hour:
        raise StudyError(
            f"periods.timezone is {periods.timezone} and schedule.timezone is {schedule.timezone}, so the schedule "
            f"could run before a period has ended, and miss it. Give both one zone, or run at {hour}:00 or later."
        )
    return study.model_copy(update={"periods": periods, "schedule": schedule})


def _hours_ahead(zone: str, other: str) -> int:
    """The most that one zone's clock is ahead of another's in the coming year, rounded up."""
    now, own, others = datetime.now(UTC), ZoneInfo(zone), ZoneInfo(other)
    times = (now + timedelta(days=day) for day in range(366))
    lead = max(t.astimezone(own).replace(tzinfo=None) - t.astimezone(others).replace(tzinfo=None) for t in times)
    return math.ceil(lead / timedelta(hours=1))


def default_name(place: str) -> str:
    """A study's name, made from that of its file or its data's."""
    stem = Path(public(place)).name.partition(".")[0]
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in stem)[:64] or "study"


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        limits.require_at_most(
            path.stat().st_size, limits.STUDY_BYTES, f"bytes in {path.name}", "Is it the data, not the study file?"
        )
        given = YAML(typ="safe", pure=True).load(path.read_text(text_encoding(path)))
        values = sum(1 for _ in zip(_leaves(given), range(limits.STUDY_BYTES + 1), strict=False))
    except OSError as error:
        raise StudyError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except MarkedYAMLError as error:  # its own text quotes the line, which may hold a password
        line = f", at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise StudyError(f"{path.name} is not valid YAML{line}: {error.problem}.") from None
    except RecursionError:
        raise StudyError(f"{path.name} is nested too deeply, or has an alias that refers to itself.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise StudyError(f"{path.name} is not valid YAML: {error}") from None
    limits.require_at_most(values, limits.STUDY_BYTES, "values or more in the study", "Use fewer YAML aliases.")
    if not isinstance(given, dict):
        raise StudyError(f"{path.name} must hold keys and values, such as 'source: data.csv' and 'formula: y ~ x'.")
    return given


def _leaves(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)


def located(place: str, folder: Path) -> str:
    """A path made absolute against `folder`; a URL as it is."""
    return place if "://" in place else str(folder / Path(place).expanduser())


def _anchored(study: Study, folder: Path) -> Study:
    changes: dict[str, Any] = {"store": located(study.store or STORE_FOLDER, folder)}
    for key, source in study.sources.items():
        if source.path:
            changes[key] = source.model_copy(update={"path": located(source.path, folder)})
    if study.suite:
        changes["suite"] = located(study.suite, folder)
    if isinstance(study.analysis, str) and study.analysis.rpartition(":")[0].endswith(".py"):
        changes["analysis"] = located(study.analysis, folder)
    return study.model_copy(update=changes)


def check_study(study: Study, *, needs_model: bool = True) -> None:
    """Raise `StudyError` for settings that contradict one another."""
    family_for(study)  # first, since a misspelt key explains other faults
    _check_addresses(study)
    definitions = derived_columns(study)
    for name, column in study.columns.items():
        if column.derived:
            spell_out(expression(column.derived), definitions, (name,))
        if column.applies_when:
            inputs = expression(column.applies_when).variables
            if barred := [other for other in inputs if other == name or other in definitions]:
                raise StudyError(
                    f"The applies_when rule of {name!r} cannot read {barred[0]!r}: use other source columns."
                )
    if (condition := where_condition(study)) and not condition.variables:
        raise StudyError(f"`where: {study.where}` reads no column. Write a comparison, such as 'cost > 0'.")
    folded = [name.lower().replace("-", "_") for name in study.variants]
    if alike := [name for name, key in zip(study.variants, folded, strict=True) if folded.count(key) > 1]:
        raise StudyError(f"The variants {listing(alike)} differ only in case or hyphens. Rename one.")
    if needs_model:
        _check_model(study)
    for name, variant in variants_of(study).items():
        options = variant.options
        try:
            if needs_model and isinstance(options, MultipleOptions):
                _check_pooling(study, options)
            if needs_model and study.group and not variant.fit.maximizes_likelihood:
                raise StudyError(
                    f"the fit {variant.fit_name!r} cannot take the formula's random term. Remove this variant, or run "
                    f"it in a study with no random term and `cluster: {study.group}`."
                )
            if needs_model:
                options.check(study)
                variant.fit_options.check(study)
            outcome = study_formula(study).outcome
            named = set(variant.extra_columns()) - {outcome and outcome.label}
            if outcome and isinstance(options, MultipleOptions) and outcome.expression.column is None:
                own = set(outcome.expression.variables).difference(study_formula(study).predictors)
                if wrong := own.intersection(options.shifted):
                    raise StudyError(
                        f"the outcome is imputed as {outcome.label!r}, so shift that, not {listing(wrong)}."
                    )
            if outcome and study.trials and outcome.label in variant.extra_columns():
                raise StudyError(
                    f"with `trials`, the outcome {outcome.label!r} takes no options of its own. Remove them."
                )
            if derived := definitions.keys() & named:
                raise StudyError(f"{listing(derived)} is derived, so it follows its inputs. Name those instead.")
        except StudyError as error:
            raise StudyError(f"In variants.{name}: {error}") from None


def _check_addresses(study: Study) -> None:
    for key, place in (("store", study.store), ("suite", study.suite), ("scheduler", study.scheduler)):
        stray = {"store": "://.*[?;]", "scheduler": "[@?;]"}.get(key)  # neither has a use for a query
        if place and (holds_password(place) or (stray and re.search(stray, place))):
            raise StudyError(
                f"The {key}'s address holds a password or token, or a query that it has no use for. Leave it "
                "out: file systems and Dask read their own variables, such as AWS_SECRET_ACCESS_KEY."
            )


def _check_pooling(study: Study, options: MultipleOptions) -> None:
    if options.m == 1:
        raise StudyError("one imputation cannot be pooled, and its errors would be too small. Use m: 2 or more.")
    if options.joint_test == "D3" and not family_for(study).has_likelihood:
        raise StudyError("D3 compares likelihoods, and this model has none. Use joint_test: D1.")
    if options.joint_test == "D3" and (study.cluster or study.errors == "robust"):
        raise StudyError("D3 compares likelihoods, so it would ignore robust or clustered errors. Use joint_test: D1.")


def _check_model(study: Study) -> None:
    family, formula = family_for(study), study_formula(study)
    if formula.random:
        require_mixable(family)
    if family.reads_frame:
        return
    if study.formula is None:
        raise StudyError("The study needs a formula, such as 'y ~ x + z', or 'y ~ .' for all the other columns.")
    if not family.support.modelled and formula.outcome:
        raise StudyError(f"The {study.family} family has no outcome. Write the formula as '~ x + z'.")
    if family.support.modelled and not formula.outcome:
        raise StudyError(f"The formula {study.formula!r} has no outcome. Write it as 'y ~ x + z'.")
    if formula.outcome and formula.outcome.expression.column in (*formula.predictors, *study.auxiliary):
        raise StudyError(f"The outcome {formula.outcome.label!r} cannot also be a predictor or an auxiliary column.")
    for role, column in study.roles.items():
        if role not in ("key", "group") and role not in family.roles:
            raise StudyError(f"The {study.family} family has no use for `{role}: {column}`. Remove it.")
        if study.column(column).derived:
            raise StudyError(f"The {role} {column!r} must be a column of the source, not a derived one.")
    if study.trials and study.weights:
        raise StudyError(
            f"The trials are the weights of a binomial model, so it cannot take `weights: {study.weights}` too. If "
            "they count rows, multiply the events and the trials by them."
        )
    for role, factors in (("offset", formula.offsets), ("strata", formula.strata)):
        if factors and role not in family.roles:
            raise StudyError(f"The {study.family} family takes no {role}(). Make {factors[0].label} an ordinary term.")
    if formula.outcome and formula.outcome.expression.column in formula.given:
        raise StudyError(f"The outcome {formula.outcome.label!r} cannot also be in offset() or strata().")
    for factor in formula.offsets:
        if study.exposure in factor.expression.variables:
            raise StudyError(
                f"`exposure: {study.exposure}` is already an offset, so with offset({factor.label}) the model would "
                f"count it twice. Take {study.exposure!r} out of the offset, or the offset out of the formula."
            )
    if study.family == "tweedie" and family.exposure_power and offset_is_exposure(study, formula):
        raise StudyError(
            f"Under tweedie, offset({formula.offsets[0].label}) cannot stand for the exposure: it gives a short policy "
            "the weight of a long one, and the predicted total can be far off. Name the column of time at risk as "
            "`exposure` instead. If the offset is a known effect, keep it and add an `exposure`, even one of all ones."
        )
    if formula.strata and not (formula.terms or has_dot(study.formula)):
        raise StudyError(f"The formula {study.formula!r} has only strata(), which leaves nothing to estimate.")
    if family.support.censored and not study.event:
        raise StudyError(
            f"The {study.family} family needs `event`: the column that is 1 for an event, 0 if censored. "
            "On the command line, set it in a study file."
        )
