"""A scorer as one SQL expression."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import erfcx

from gapfit.design import BlankKind, Part
from gapfit.design.curves import Curve
from gapfit.design.new_rows import blanks_by_source, training_average, unseen_codes
from gapfit.errors import StudyError
from gapfit.expressions import expression
from gapfit.fitting import fit_named
from gapfit.models.grouping import CONSTANT
from gapfit.scoring.groups import GroupEffects
from gapfit.scoring.scorer import LEAST_EXPOSURE, Scorer
from gapfit.scoring.sql_cells import lookup, number
from gapfit.scoring.sql_values import ColumnWriter, as_number, finite, joined, once
from gapfit.study.columns import reason_column


def to_sql(scorer: Scorer, *, points: bool = False) -> str:
    """An expression over the columns `scorer.inputs` that gives `prediction`, in DuckDB and in PostgreSQL.

    It reads cells as the published model does, or else as `gapfit.read` does by default.

    Parameters
    ----------
    scorer
        From `Analysis.scorer` or a published model. `StudyError` if no single expression can hold it.
    points
        Give a scorecard's `points` instead.

    Examples
    --------
    >>> import gapfit
    >>> from gapfit.scoring import to_sql
    >>> '"income"' in to_sql(gapfit.analyze(gapfit.example.loan_book(500), "age ~ income").scorer())
    True
    """
    if points:
        if scorer.scorecard is None:
            raise StudyError(f"{scorer.variant!r} has no points. Name a scorecard variant.")
        writer = _Writer(scorer)
        return writer.over_cells(scorer.scorecard.total_sql(writer))
    link = scorer.family.inverse_link
    own = None if scorer.is_linear else fit_named(scorer.kind).sql
    if not (scorer.is_linear or own):
        raise StudyError(f"A {scorer.kind} model has no SQL form. Score it in Python or with `gapfit score`.")
    if link is None:
        raise StudyError(
            f"A {scorer.model.family} model predicts a probability for each level, which is more than one SQL "
            "expression can give. Score it in Python or with `gapfit score`."
        )
    structural = any(column.applies_when for column in scorer.columns.values())
    if scorer.rule == "conditional" or (scorer.rule == "fill" and structural):
        raise StudyError(
            f"How {scorer.variant!r} fills a hole depends on the rest of its row, so it has no SQL form. "
            "Export the informative variant."
        )
    writer = _Writer(scorer)
    addends = [own(scorer.estimate, writer)] if own else writer.addends()
    addends += writer.group_effects(scorer.groups) if scorer.groups else []
    if scorer.exposure:
        exposure = finite(writer.stored(scorer.exposure))
        addends.append(f"CASE WHEN {exposure} >= 0 THEN ln(GREATEST({exposure}, {number(LEAST_EXPOSURE)})) ELSE 0 END")
    offsets = [finite(writer.value(expression(source).tree)) for source in scorer.offset_terms]
    prediction = _INVERSE_LINKS[link](writer.total([*addends, *offsets]))
    if offsets:
        prediction = f"CASE WHEN {joined('+', offsets)} IS NOT NULL THEN {prediction} END"
    if scorer.rule == "refuse" and scorer.predictors:
        prediction = f"CASE WHEN NOT {joined('OR', list(map(writer.is_hole, scorer.predictors)))} THEN {prediction} END"
    return writer.over_cells(prediction)


class _Writer(ColumnWriter):
    """Writes the design's columns, by the rules of `NewRows`. None of them is ever NULL. It is a `SqlRow`."""

    number, once = staticmethod(number), staticmethod(once)

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer)
        self.coding, self.blanks = scorer.coding, blanks_by_source(scorer.coding)

    def addends(self) -> list[str]:
        """The linear predictor's terms. Those that differ only in one column's level become a single lookup."""
        coding = self.coding
        addends = []
        by_level: dict[tuple[str, tuple[int, ...]], dict[Part, float]] = defaultdict(dict)
        for column, coefficient in zip(self.scorer.design_column, self.scorer.params, strict=True):
            if column < 0:
                continue
            parts = coding.terms[column].parts
            if leveled := [index for index in parts if coding.parts[index].level is not None]:
                widest = max(leveled, key=lambda index: self._level_count(coding.parts[index]))
                rest = tuple(index for index in parts if index != widest)
                by_level[str(coding.parts[widest].source), rest][coding.parts[widest]] = coefficient
            else:
                addends.append(self._product(number(coefficient), parts))
        addends += [self._product(self._levels(key[0], weights), key[1]) for key, weights in by_level.items()]
        shift = self.scorer.family.shift(self.scorer.estimate)
        return [*addends, number(shift)] if shift else addends

    def group_effects(self, groups: GroupEffects) -> list[str]:
        """An addend for each effect that varies between groups. It is 0 for a new group or a blank."""
        levels, addends = self.scorer.columns[groups.name].levels, []
        for column, effects in zip(groups.columns, groups.effects.T, strict=True):
            if values := {levels[code]: number(effects[code]) for code in np.flatnonzero(effects)}:
                effect = lookup(self.cell(groups.name), values, number(0))
                addends.append(self._product(effect, () if column == CONSTANT else self.coding.terms[column].parts))
        return addends

    def design(self, column: int) -> str:
        return self._product(number(1), self.coding.terms[column].parts)

    def evaluate(self, source: str) -> str:
        parsed = expression(source)
        return self.column(parsed.column) if parsed.column else finite(self.value(parsed.tree))

    def total(self, addends: Sequence[str]) -> str:
        return joined("+", [f"\n{addend}" for addend in addends or [number(0)]])

    def is_hole(self, name: str) -> str:
        """Whether a cell is blank, and not structurally so."""
        return f"({self.cell(name)} IS NULL AND NOT {self.not_applicable(name)})"

    def _level_count(self, part: Part) -> int:
        derived = self.coding.derived_levels(str(part.source))
        return len(derived or self.scorer.columns[part.variables[0]].levels)

    def _product(self, first: str, parts: Sequence[int]) -> str:
        return joined("*", [first, *(self._part(self.coding.parts[index]) for index in parts)])

    def _part(self, part: Part) -> str:
        if part.source is None:
            total = joined("+", [as_number(self.holds(each)) for each in part.blanks])
            return total if len(part.blanks) == 1 else f"({total} / {len(part.blanks)})"
        if part.level is not None:
            return self._levels(part.source, {part: 1.0})
        source = expression(part.source)
        value = self.value(source.tree) if source.column else finite(self.value(source.tree))
        otherwise = number(training_average(part))
        if part.mean is not None:
            indicated = joined("OR", list(map(self.holds, self.coding.blanks_of(part.source))))
            otherwise = f"CASE WHEN {indicated} THEN {number(part.fill)} ELSE {otherwise} END"
        return f"COALESCE({once(partial(_curve, part.curve), value) if part.curve else value}, {otherwise})"

    def _levels(self, source: str, weights: dict[Part, float]) -> str:
        """A weighted sum of one column's level parts."""
        by_code = {part.level: weight for part, weight in weights.items()}
        otherwise = number(sum(weight * training_average(part) for part, weight in weights.items()))
        is_cut = next(iter(weights)).mean is not None  # which shares the indicator of its column
        if kinds := self.coding.blanks_of(source) if is_cut else self.blanks[source]:
            filled = number(sum(weight * part.fill for part, weight in weights.items()))
            otherwise = f"CASE WHEN {joined('OR', list(map(self.holds, kinds)))} THEN {filled} ELSE {otherwise} END"
        if derived := self.coding.derived_levels(source):
            cases = " ".join(f"WHEN {p.level} THEN {number(by_code.get(p.level, 0))}" for p in derived if p.share)
            return f"CASE {self.value(expression(source).tree)} {cases} ELSE {otherwise} END"
        column = self.scorer.columns[expression(source).variables[0]]
        unseen = unseen_codes(self.coding, column)
        seen = {level: number(by_code.get(code, 0)) for code, level in enumerate(column.levels) if code not in unseen}
        return lookup(self.cell(column.name), seen, otherwise)

    def holds(self, blank: BlankKind) -> str:
        source, columns = expression(blank.source), self.scorer.columns
        tests = [joined("OR", [f"({self.cell(name)} IS NULL)" for name in source.variables])]
        if source.column is None:
            tests.append(f"{self.value(source.tree)} IS NULL")
        if structural := [self.not_applicable(name) for name in source.variables if columns[name].applies_when]:
            tests.append(("" if blank.kind == "not_applicable" else "NOT ") + joined("OR", structural))
        if reasons := (blank.others if blank.reason is None else (blank.reason,)):
            name = source.variables[0]
            declared = self.scorer.missing_codes[name]
            assert isinstance(declared, dict) and reason_column(name) in columns
            codes = self._readers[name].how.missing | declared  # the reader adds the codes behind value labels
            coded = self.holds_code(name, [code for code, reason in codes.items() if reason in reasons])
            tests.append(coded if blank.kind == "reason" else f"NOT {coded}")
        return joined("AND", tests)


def _polynomial(coefficients: Sequence[float], x: str) -> str:
    """Horner's rule, for coefficients in order of rising power."""
    total = number(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = f"({total} * {x} + {number(coefficient)})"
    return total


def _curve(curve: Curve, x: str) -> str:
    shifted = [f"({x} - {number(origin)})" for origin in curve.origins]
    *earlier, last = map(_polynomial, curve.coefficients, shifted)
    cases = [f"WHEN {x} < {number(end)} THEN {piece}" for end, piece in zip(curve.origins[1:], earlier, strict=True)]
    return f"CASE {' '.join(cases)} ELSE {last} END" if cases else last


def _clipped(value: str, low: float, high: float) -> str:
    return f"LEAST(GREATEST({value}, {low}), {high})"


def _normal_cdf(eta: str) -> str:
    """Neither database can be relied on for erf.

    The tail is exp(−z²/2) times a smooth function of u = (4 − |z|) / (4 + |z|), which a polynomial of degree 20
    matches to about 13 digits. A subquery names z, so that the linear predictor is written once.
    """
    smooth = np.polynomial.Chebyshev.interpolate(lambda u: erfcx(4 * (1 - u) / (1 + u) / np.sqrt(2)) / 2, 20)
    coefficients = np.polynomial.chebyshev.cheb2poly(smooth.coef).tolist()
    tail = f"exp(-z * z / 2) * {_polynomial(coefficients, '((4 - abs(z)) / (4 + abs(z)))')}"
    named = f"SELECT {_clipped(eta, -37, 37)} OFFSET 0"
    return f"(SELECT CASE WHEN z < 0 THEN {tail} ELSE 1 - {tail} END FROM ({named}) AS probit (z))"


_INVERSE_LINKS: dict[str, Callable[[str], str]] = {
    "identity": lambda eta: eta,
    "log": lambda eta: f"exp({_clipped(eta, -700, 700)})",
    "logit": lambda eta: f"(1 / (1 + exp(-{_clipped(eta, -700, 700)})))",
    "probit": _normal_cdf,
    "cloglog": lambda eta: f"(1 - exp(-exp({_clipped(eta, -700, 6)})))",
    "inverse": lambda eta: f"(1 / NULLIF({eta}, 0))",
    "sqrt": lambda eta: f"power({eta}, 2)",
}
