"""Learn a coding from training rows: treatment contrasts, and JMP's Informative Missing coding."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from gapfit.core import limits
from gapfit.core.records import Event
from gapfit.design.coding import BlankKind, Coding, Part, Term
from gapfit.design.curves import learn_curves
from gapfit.design.formula import Factor, Formula
from gapfit.design.model_frame import Problem, require_defined
from gapfit.design.totals import Totals
from gapfit.errors import DataError, listing
from gapfit.expressions import Expression, expression
from gapfit.table import Table

FILLED = " Or Mean if Missing"
"""Ends the name of a factor that the informative coding fills."""

_ROUNDING = 1e-12
_SUFFIX = {"missing": "Is Missing", "reason": "Is Missing", "not_applicable": "Is Not Applicable"}


def learn_coding(
    formula: Formula,
    table: Table,
    *,
    informative: bool = False,
    intercept: bool = True,
    curves_from: Table | None = None,
    totals: Totals | None = None,
) -> Coding:
    """Freeze the design of `formula` on the rows of `table`.

    Parameters
    ----------
    informative
        Give each blank factor its value at the training means and an indicator, and each blank category a level.
        An interaction also interacts the indicator, so that predictions do not depend on the fill. Otherwise only
        structural blanks get indicators, since other holes are to be imputed or dropped.
    intercept
        False for a family whose thresholds or baseline stand in for it: the contrasts are then as with an
        intercept, but there is no such column.
    curves_from
        The rows from which centres, scales and knots are learned, if not `table`'s. Variants that fit different
        rows share them, so that a term means the same in each.
    totals
        Those of a larger table, from which the means and shares then come. `table` need only have some of its rows:
        each level, each kind of blank, and each difference between two of those.
    """
    learner = _Learner(table, informative, curves_from or table, totals)
    blocks = {factor: learner.block(factor) for factor in formula.factors}
    terms = [Term("Intercept", (), "Intercept")] if formula.intercept and intercept else []
    spanned: set[frozenset[Factor]] = {frozenset()} if formula.intercept or not intercept else set()
    chosen: dict[frozenset[int], tuple[tuple[int, ...], str]] = {}
    for factors in formula.terms:
        options = []
        for factor in factors:
            # R's rule: a factor drops its reference level only if the rest of its term is in the model.
            reference, others = blocks[factor]
            rest = frozenset(factors) - {factor}
            options.append(others if rest in spanned else reference + others)
            if reference:
                spanned.add(rest)
        spanned.add(frozenset(factors))
        count = len(chosen) + prod(map(len, options))
        limits.require_at_most(count, limits.TERMS, "design columns", "Group levels, or use fewer interactions.")
        for parts in product(*options):
            chosen.setdefault(frozenset(parts), (tuple(dict.fromkeys(parts)), ":".join(f.label for f in factors)))
    terms += [Term(":".join(learner.parts[i].label for i in parts), parts, group) for parts, group in chosen.values()]
    names = [term.name for term in terms]
    if len(set(names)) < len(names):
        twice = listing({name for name in names if names.count(name) > 1})
        raise DataError(f"Two terms would both be called {twice}. Rename the column that has this name.")
    return Coding(tuple(learner.parts), tuple(terms), learner.unseen, learner.events(), learner.rebased)


def learn_for_rows(
    problem: Problem,
    rows: np.ndarray,
    *,
    informative: bool,
    curves_from: Table | None = None,
    totals: Totals | None = None,
) -> Coding:
    """The coding of a problem's model on a mask of its rows, by default with centres and knots from all of them."""
    return learn_coding(
        problem.formula,
        problem.table.take(rows),
        informative=informative,
        intercept=problem.family.has_intercept,
        curves_from=curves_from or problem.table,
        totals=totals,
    )


def with_fill(part: Part, observed: np.ndarray, tables: Sequence[Table] = (), totals: Totals | None = None) -> Part:
    """A numeric part with its fill, from the `observed` values of its source.

    An indicator compares a blank with a row that has the fill, so such a part is given the `tables` in which to find
    its columns' means, and is filled with its value there. The mean of a transform may be like no row at all: for a
    spline, a few wild ones decide it. It is used only where the value at the means is undefined, or near a pole.
    """
    source, values = expression(str(part.source)), part.curve(observed) if part.curve else observed
    mean = totals.mean(part) if totals else float(values.mean())
    central = _central(source, tables, totals)
    if observed.min() - np.ptp(observed) <= central[0] <= observed.max() + np.ptp(observed):
        fill = float((part.curve(central) if part.curve else central)[0])
        if abs(fill - mean) > _ROUNDING * np.abs(values).max():
            return replace(part, fill=fill, mean=mean)
    return replace(part, fill=mean, mean=None)


def _central(source: Expression, tables: Sequence[Table], totals: Totals | None) -> np.ndarray:
    """An expression's value at the means of its columns, shape (1,). NaN if there are none."""
    if not (tables and all(tables[0].columns[name].is_numeric for name in source.variables)):
        return np.array([np.nan])
    mean = totals.column_mean if totals else lambda name: np.nanmean([table[name] for table in tables])
    means = {name: np.array([mean(name)]) for name in source.variables}
    return source.evaluate(Table({name: tables[0].columns[name] for name in means}, means, 1))


def _at_the_mean(bands: list[Part], table: Table, totals: Totals | None) -> list[Part]:
    """A cut's parts, which put a blank in the band of its column's mean or, if no row is there, in the average one."""
    central = _central(expression(str(bands[0].source)), [table], totals)[0]
    has_rows = any(part.level == central and part.share for part in bands)
    return [
        replace(part, fill=float(part.level == central) if has_rows else part.share, mean=part.share) for part in bands
    ]


def refilled(coding: Coding, part: Part, tables: Sequence[Table], totals: Totals | None = None) -> Part:
    """One of a coding's numeric parts, with its fill learned again from some tables of equal size."""
    values = np.concatenate([expression(str(part.source)).evaluate(table) for table in tables])
    return with_fill(part, values[np.isfinite(values)], tables if coding.blanks_of(str(part.source)) else (), totals)


class _Learner:
    """Collects the parts of each factor, sharing an indicator between factors that are blank together."""

    def __init__(self, table: Table, informative: bool, curves_from: Table, totals: Totals | None) -> None:
        self.table, self.informative, self.curves_from, self.totals = table, informative, curves_from, totals
        self.rebased: dict[str, str] = {}
        self.parts: list[Part] = []
        self.unseen: dict[str, tuple[str, ...]] = {}
        self._notes: list[Event] = []
        self._indicator: dict[tuple[bytes, str], int] = {}
        self._subjects: dict[int, list[str]] = {}

    def block(self, factor: Factor) -> tuple[list[int], list[int]]:
        """Positions in `parts` of the factor's reference level (if it has levels), and of its other columns."""
        source = factor.expression
        values = source.evaluate(self.table)
        require_defined(values, factor.label, source.variables, self.table)
        observed = values[~np.isnan(values)]
        if not len(observed):
            raise DataError(
                f"{factor.label!r} is empty in all {len(values):,} training rows. Remove it from the predictors."
            )
        kinds = self._blank_kinds(factor) if len(observed) < len(values) else []
        if levels := factor.levels(self.curves_from):
            if factor.curve:
                raise DataError(f"{factor.label} needs a numeric column, but {source.column!r} holds levels.")
            parts = self._levels(factor, levels, observed, bool(kinds))
            parts = _at_the_mean(parts, self.table, self.totals) if kinds and source.bands else parts
            reference, *others = map(self._add, parts)
            blanks = [self._add_indicator(factor, each, mask, level=not source.bands) for each, mask in kinds]
            return [reference], others + blanks
        suffix = FILLED if self.informative and kinds else ""
        if factor.curve:
            inputs = source.evaluate(self.curves_from)
            curves = learn_curves(factor, inputs[np.isfinite(inputs)])
            names = [f"{factor.label}[{k + 1}]" for k in range(len(curves))] if len(curves) > 1 else [factor.label]
            parts = [Part(name + suffix, factor.source, curve=curve) for name, curve in zip(names, curves, strict=True)]
        else:
            parts = [Part(factor.label + suffix, factor.source)]
        parts = [with_fill(part, observed, [self.table] if kinds else (), self.totals) for part in parts]
        return [], [*map(self._add, parts), *(self._add_indicator(factor, each, mask) for each, mask in kinds)]

    def events(self) -> tuple[Event, ...]:
        """What the user should know about the coding."""
        merged = [
            Event("merged", f"{listing(names)} are blank in the same rows, so they share {self.parts[i].label!r}.")
            for i, names in self._subjects.items()
            if len(names) > 1
        ]
        return (*self._notes, *merged)

    def _add(self, part: Part) -> int:
        self.parts.append(part)
        return len(self.parts) - 1

    def _levels(self, factor: Factor, levels: dict[int, str], observed: np.ndarray, flagged: bool) -> list[Part]:
        """The parts for `levels`, which maps each code to its label. The reference leads: the factor's own or, if no
        row has that, the first that occurs.
        """
        counts = dict(zip(*np.unique(observed, return_counts=True), strict=True))
        total = sum((counts := self.totals.levels[factor.source] if self.totals else counts).values())
        share = {code: counts.get(code, 0) / total for code in levels}
        if factor.expression.bands:  # a band that the whole table lacks is no level, like any value that never occurs
            occurring = {*np.unique(factor.expression.evaluate(self.curves_from)), factor.reference}
            levels = {code: level for code, level in levels.items() if code in occurring}
        first = factor.reference if factor.reference in levels else next(iter(levels))
        reference = next(code for code in (first, *levels) if share[code])
        if not all(map(share.get, levels)):
            self.unseen[factor.label] = tuple(level for code, level in levels.items() if not share[code])
        if reference != first or len(levels) == 1:
            what = f"has the single level {levels[first]!r}, so it has no effect to estimate"
            if reference != first:
                self.rebased[factor.label] = levels[reference]
                what = f"is never {levels[first]!r} in these rows, so its reference level is {levels[reference]!r}"
            self._notes.append(Event("reference", f"{factor.label!r} {what}.", factor.label))
        parts = []
        for code in (reference, *(code for code in levels if code != reference)):
            shown = f'"{levels[code]}"' if levels[code] in ("Missing", "Not Applicable") else levels[code]
            mean = float(share[code])
            parts.append(Part(f"{factor.label}[{shown}]", factor.source, code, fill=mean * (not flagged), share=mean))
        return parts

    def _blank_kinds(self, factor: Factor) -> list[tuple[BlankKind, np.ndarray]]:
        """The ways in which the factor is blank in these rows that get an indicator."""

        def occurring(kinds: list[BlankKind]) -> list[tuple[BlankKind, np.ndarray]]:
            return [(each, mask) for each in kinds if (mask := each.mask(self.table)).any()]

        structural = occurring([BlankKind(factor.source, "not_applicable")])
        if not self.informative:
            return structural
        first, *more = factor.expression.variables
        reasons = () if more else self.table.columns[first].reasons
        explained = occurring([BlankKind(factor.source, "reason", reason) for reason in reasons])
        others = tuple(str(each.reason) for each, _ in explained)
        return occurring([BlankKind(factor.source, others=others)]) + explained + structural

    def _add_indicator(self, factor: Factor, blank_kind: BlankKind, mask: np.ndarray, *, level: bool = False) -> int:
        blank = [name for name in factor.expression.variables if np.isnan(self.table[name]).any()]
        subject = blank[0] if len(blank) == 1 and not level else factor.label
        because = f" ({blank_kind.reason})" if blank_kind.reason else ""
        suffix = _SUFFIX[blank_kind.kind] + because
        key = (np.packbits(mask).tobytes(), suffix)
        if (index := self._indicator.get(key)) is None:
            label = f"{subject}[{suffix.removeprefix('Is ')}]" if level else f"{subject} {suffix}"
            index = self._indicator[key] = self._add(Part(label, blanks=(blank_kind,)))
            self._subjects[index] = [subject]
        elif subject not in (subjects := self._subjects[index]):
            subjects.append(subject)
            part = self.parts[index]
            self.parts[index] = replace(
                part, label=f"{', '.join(subjects)} {suffix}", blanks=(*part.blanks, blank_kind)
            )
        return index
