"""A study bound to its data: which columns play which part, encoded once for every later stage."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gapfit.core import limits
from gapfit.core.formats import counted
from gapfit.core.records import Event
from gapfit.design.clusters import Clusters
from gapfit.design.formula import Formula, columns_of, has_dot, parse_formula, spell_out
from gapfit.design.references import with_references
from gapfit.design.response import as_share, response_of, with_shares
from gapfit.errors import DataError, StudyError, listing, suggestion
from gapfit.expressions import Expression, expression, not_applicable, quote, unknown
from gapfit.models import family_for
from gapfit.models.base import Family, Response
from gapfit.models.grouping import determines
from gapfit.study import ColumnSettings, Study
from gapfit.study.columns import reason_column
from gapfit.table import Column, Table, is_mostly_unique, looks_like_identifier


def study_formula(study: Study, others: Iterable[str] = ()) -> Formula:
    """The study's formula, with "." standing for `others`. A study with no formula has "~ ."."""
    derived = derived_columns(study)
    declared = ((name, study.column(name)) for name in derived)
    levels = tuple((name, c.levels or ()) for name, c in declared if c.levels or c.type in ("categorical", "ordered"))
    return parse_formula(study.formula or "~ .", tuple(others), tuple(derived.items()), levels)


def derived_columns(study: Study) -> dict[str, str]:
    """Each derived column's definition."""
    return {name: column.derived for name, column in study.columns.items() if column.derived}


def where_condition(study: Study) -> Expression | None:
    """The study's `where`, with derived columns spelled out."""
    return None if study.where is None else expression(spell_out(expression(study.where), derived_columns(study)))


def resolve_formula(study: Study, frame: pd.DataFrame) -> tuple[Formula, tuple[Event, ...]]:
    """The study's formula with "." expanded over a table, less the identifier-like columns, which are named."""
    stated = study_formula(study)
    if not has_dot(study.formula or "."):
        return stated, ()
    taken = study.reserved | {*stated.given}
    if stated.outcome:
        taken |= {stated.outcome.label, *stated.outcome.expression.variables}
    free = [name for name in frame.columns if name not in taken]
    names = [name for name in free if is_identifier(study, name, frame[name])]
    if not (study.formula or study.analysis):  # no model will show the values, and hundreds of levels can be imputed
        names = [name for name in names if is_mostly_unique(frame[name])]
    message = "{!r} looks like an identifier, so it is left out. To use it, declare its type as categorical."
    events = tuple(Event("identifier", message.format(name), name) for name in names)
    return study_formula(study, (name for name in free if name not in names)), events


def outcome_alone(study: Study) -> Study:
    """The study with no predictor and no offset, which binds to any rows that have the outcome and its roles."""
    formula = study_formula(study)
    assert formula.outcome is not None
    spelled = (quote(f.label) if study.column(f.label).derived else f.source for f in formula.strata)
    strata = "".join(f" + strata({text})" for text in spelled)
    # In a few rows, many strata would look like an identifier.
    names = (factor.label for factor in formula.strata if factor.expression.column == factor.label)
    columns = study.columns | {name: study.column(name).model_copy(update={"type": "categorical"}) for name in names}
    return study.model_copy(
        update={"formula": f"{formula.outcome.source} ~ 1{strata}", "auxiliary": (), "columns": columns}
    )


def is_identifier(study: Study, name: str, series: pd.Series) -> bool:
    """Whether a column looks like an identifier, and the study does not say that it is wanted."""
    declared = study.column(name)
    if declared.type or declared.levels or not looks_like_identifier(series):
        return False
    return is_mostly_unique(series) or name not in needed_columns(study, study_formula(study))


def needed_columns(study: Study, formula: Formula, extra: Iterable[str] = ()) -> tuple[str, ...]:
    """The source columns that a model reads: the formula's but for its offsets, the auxiliary ones, and those of
    their rules.
    """
    outcome = formula.outcome and formula.outcome.label
    others = (name for name in extra if name != outcome)
    return with_inputs(study, (*formula.variables, *columns_of(formula.strata), *study.auxiliary, *others))


def with_inputs(study: Study, columns: Iterable[str]) -> tuple[str, ...]:
    """The source columns among some columns, and those that their definitions and rules read."""
    names = dict.fromkeys(columns)
    waiting = list(names)
    while waiting:
        declared = study.column(waiting.pop())
        for rule in filter(None, (declared.applies_when, declared.derived)):
            waiting += [name for name in expression(rule).variables if name not in names]
            names.update(dict.fromkeys(waiting))
    return tuple(name for name in names if not study.column(name).derived)


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Raise `DataError` for the first name that is not a column."""
    for name in names:
        if name not in frame.columns:
            raise DataError(f"The data has no column {name!r}. {suggestion(name, map(str, frame.columns))}")


@dataclass(frozen=True)
class Problem:
    """The model frame: a study, its formula and its encoded columns. Imputers and fits work on this.

    Attributes
    ----------
    table
        Every column that the model reads. An outcome that is an expression is a column here, under its label.
    modelled
        The columns that are imputed and that predict one another: outcome, predictors and auxiliary ones.
    """

    study: Study
    formula: Formula
    table: Table
    modelled: tuple[str, ...]
    events: tuple[Event, ...] = ()

    @classmethod
    def bind(
        cls,
        frame: pd.DataFrame,
        study: Study,
        extra: Iterable[str] = (),
        frozen: Mapping[str, Column] | None = None,
        settled: Formula | None = None,
    ) -> "Problem":
        """Encode the table, with the `extra` columns that a method asks for. Levels not `frozen` are learned.

        A shard is given the whole table's `settled` formula, in which "." and the reference levels are decided.
        """
        frozen = frozen or {}
        formula, events = (settled, ()) if settled else resolve_formula(study, frame)
        formula = as_share(formula, study.trials)
        modelled = needed_columns(study, formula, extra)
        roles = [name for role, name in study.roles.items() if role != "key"]
        roles += with_inputs(study, formula.given)
        require_columns(frame, (*modelled, *roles, *(name for name in formula.removed if name not in study.columns)))
        factors = (*formula.factors, *formula.strata, formula.outcome)
        as_levels = {f.expression.column or f.label for f in factors if f and f.as_levels}
        if formula.outcome and family_for(study).support.classes:
            as_levels.add(formula.outcome.label)
        columns = {name: frozen.get(name) or _learn(frame[name], name, study, name in as_levels) for name in modelled}
        for name in modelled:
            if (reasons := study.column(name).reasons) and reason_column(name) in frame:
                columns[reason_column(name)] = Column(reason_column(name), "categorical", reasons)
        for name in roles:
            if name not in columns:
                columns[name] = frozen.get(name) or Column.learn(name, frame[name], study.column(name))
        table = Table.encode(frame, columns)
        if formula.outcome and study.trials:
            table = with_shares(table, formula.outcome)
            if empty := int(np.count_nonzero(table.numbers(study.trials) == 0)):
                message = f"{study.trials!r} is 0 in {counted(empty, 'row')}, and with no trial there is no outcome."
                events += (Event("no_trials", message, study.trials),)
        elif formula.outcome and formula.outcome.expression.column is None:
            table = _with_outcome(table, formula, formula.outcome.label in as_levels, frozen)
        if formula.outcome and formula.outcome.expression.column is None:
            label = formula.outcome.label
            modelled = (label, *needed_columns(study, replace(formula, outcome=None), (n for n in extra if n != label)))
            if np.isnan(table[label]).any() and not study.trials:
                events += (Event("outcome", f"The outcome is imputed as {label}; its inputs keep their holes."),)
        problem = cls(study, formula, table, modelled)
        formula, chosen = (formula, ()) if settled else with_references(formula, study, table, problem.has_outcome)
        return replace(problem, formula=formula, events=events + chosen + _unused_values(frame, study, table))

    @cached_property
    def family(self) -> Family:
        """The model family."""
        return family_for(self.study)

    @property
    def outcome(self) -> str | None:
        """The outcome's column in `table`."""
        factor = self.formula.outcome
        return (factor.expression.column or factor.label) if factor else None

    @cached_property
    def incomplete(self) -> tuple[str, ...]:
        """The modelled columns that have cells to impute."""
        return tuple(name for name in self.modelled if unknown(self.table, name).any())

    @cached_property
    def clusters(self) -> Clusters | None:
        """Those of a random term, else of the study's `cluster`. None if the rows are independent."""
        name = self.study.group or self.study.cluster
        return Clusters.of(self.table, name, self.modelled, self.outcome) if name else None

    @property
    def has_outcome(self) -> np.ndarray:
        """Mask of the rows whose outcome is observed."""
        return ~np.isnan(self.table[self.outcome]) if self.outcome else np.ones(self.table.n_rows, bool)

    @property
    def is_complete(self) -> np.ndarray:
        """Mask of the rows that listwise deletion keeps. A structural blank is not a hole."""
        complete = self.has_outcome
        for name in self.formula.predictors:
            complete &= ~unknown(self.table, name)
        return complete

    def response(self, table: Table | None = None) -> Response:
        """The outcome with its offset, weights, event flag, clusters and strata, from `table` or the problem's own."""
        return response_of(self.study, self.formula, table or self.table, self.outcome)

    def with_table(self, table: Table) -> "Problem":
        """The same study on other rows or values, with the same frozen levels."""
        return replace(self, table=table)


def _learn(series: pd.Series, name: str, study: Study, as_levels: bool) -> Column:
    declared = study.column(name)
    if not declared.type and not declared.levels and is_mostly_unique(series):
        raise DataError(
            f"Column {name!r} looks like an identifier: it has {series.nunique():,} different values in "
            f"{len(series):,} rows. Remove it from the model, make it the key, or declare its type as categorical."
        )
    if as_levels and declared.type in (None, "numeric") and not isinstance(series.dtype, pd.CategoricalDtype):
        declared = declared.model_copy(update={"type": "categorical"})
    column = Column.learn(name, series, declared)
    limits.require_at_most(len(column.levels), limits.LEVELS, f"levels in {name!r}", "Group them, or leave it out.")
    return column


def _unused_values(frame: pd.DataFrame, study: Study, table: Table) -> tuple[Event, ...]:
    """Name the cells of derived columns that are given although an input is blank, since the model reads inputs."""
    definitions, events = derived_columns(study), []
    for name in (name for name in definitions if name in frame):
        source = expression(spell_out(expression(definitions[name]), definitions))
        if table.columns.keys() >= set(source.variables) and (
            count := (np.isnan(source.evaluate(table)) & frame[name].notna()).sum()
        ):
            message = (
                f"{name!r} is given in {counted(int(count), 'row')} where one of its inputs is blank. "
                "The model computes it from its inputs there too. To use the given values, drop `derived`."
            )
            events.append(Event("derived", message, name))
    return tuple(events)


def _with_outcome(table: Table, formula: Formula, as_levels: bool, frozen: Mapping[str, Column]) -> Table:
    assert formula.outcome is not None
    name, source = formula.outcome.label, formula.outcome.expression
    values = source.evaluate(table)
    require_defined(values, name, source.variables, table)
    series = pd.Series(values)
    declared = ColumnSettings(
        type="categorical" if as_levels else "numeric", levels=formula.outcome.level_order or None
    )
    column = frozen.get(name) or Column.learn(name, series, declared)
    return Table({**table.columns, name: column}, {**table.values, name: column.encode(series)}, table.n_rows)


def require_defined(values: np.ndarray, label: str, variables: Iterable[str], table: Table) -> None:
    """Refuse a transform that is undefined in a row whose inputs are all there, such as log(0)."""
    wrong = ~np.isfinite(values)
    for name in variables:
        wrong &= ~np.isnan(table[name])
    if wrong.any():
        inputs = ", ".join(f"{name!r} is {table[name][wrong.argmax()]:g}" for name in variables)
        raise DataError(
            f"{label} is undefined in {counted(wrong.sum(), 'row')}, such as where {inputs}. Change the transform "
            "(log1p allows zero), declare such values in missing_codes, or bound the fills with the column's min."
        )


def require_observed(problem: Problem) -> None:
    """Refuse a column that has no value to learn from, a transform that its values do not allow, and crossed groups."""
    table = problem.table
    if table.n_rows == 0:
        raise DataError("The table has no rows.")
    if empty := [name for name in problem.modelled if np.isnan(table[name]).all()]:
        if problem.outcome in empty:
            raise StudyError(f"The outcome {problem.outcome!r} is empty in all {table.n_rows:,} rows.")
        raise DataError(
            f"Column {listing(empty)} is empty in all {table.n_rows:,} training rows, so it cannot be imputed. "
            "Remove it from the predictors."
        )
    for factor in problem.formula.factors:
        if (source := factor.expression).column is None:
            require_defined(source.evaluate(table), factor.label, source.variables, table)
    for name in problem.modelled:
        not_applicable(table, name)  # a rule that the data contradicts fails once here, not in each variant
    _require_nested(problem)


def _require_nested(problem: Problem) -> None:
    """Refuse a `cluster` that neither lies within the random term's groups nor holds them whole."""
    random, name = problem.formula.random, problem.study.cluster
    if not (random and name):
        return
    group, cluster = (pd.factorize(problem.table[each], use_na_sentinel=False)[0] for each in (random.group, name))
    if not (determines(group, cluster) or determines(cluster, group)):
        raise DataError(
            f"The clusters of {name!r} cut across the levels of {random.group!r}, and crossed groups cannot be "
            "fitted. Remove `cluster`, or the random term."
        )
