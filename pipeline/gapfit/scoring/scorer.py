"""A fitted variant, frozen: all that it takes to score new rows, and nothing about the rows that trained it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.core.records import Array
from gapfit.design import Coding
from gapfit.design.model_frame import require_columns
from gapfit.design.new_rows import NewRows, holes_in
from gapfit.errors import DataError, StudyError, listing
from gapfit.expressions import expression
from gapfit.fitting import fit_named
from gapfit.imputation import Imputed
from gapfit.ingest import Reading
from gapfit.models import FAMILIES, Estimate, Family, family_for
from gapfit.scoring.conditional import DesignMoments
from gapfit.scoring.rows import MissingCodes, encode
from gapfit.scoring.separation import Diverged
from gapfit.study import ModelSettings
from gapfit.study.columns import reason_column
from gapfit.table import Column, Table

LEAST_EXPOSURE = 1e-100
"""Stands for an exposure of zero, which has no logarithm."""

LINEAR = "linear"
"""The kind of scorer that predicts by its family's linear predictor, whichever fit found the coefficients."""

_BLOCK_CELLS = 2_000_000

Flags = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True, repr=False)
class Scorer:
    """A fitted variant that scores new rows. It is stored, so a change to its fields needs a migration.

    Attributes
    ----------
    rule
        How holes are handled; see `Method.scoring`.
    outcome, levels
        The outcome's name and, for classes, its levels. A binary prediction is the probability of the last one.
    columns
        The frozen types of the predictors, of the columns that their `applies_when` rules read, and of the
        companions that give the reasons for blanks.
    terms, design_column, params, nuisance
        The estimate, averaged over imputations; see `Estimate`.
    missing_codes
        For each column that has any, the codes as the study declared them.
    incomplete
        The predictors in which `fill` or `conditional` met holes in training.
    fills, moments
        Each predictor's value or level code under the rule `fill`; the design's moments under `conditional`.
    diverged
        Under separation, the fit without the prior that keeps `params` finite.
    fences
        For each numeric predictor, the values beyond which a row is flagged as far from all training rows.
    kind
        `linear`, or the name of the fit whose own `predict` it calls.
    reading
        How its published model reads a source, for `to_sql`. `Model.scorer` sets it.
    """

    variant: str
    method: str
    rule: Literal["refuse", "coding", "fill", "conditional"]
    model: ModelSettings
    outcome: str
    levels: tuple[str, ...]
    columns: dict[str, Column]
    coding: Coding
    terms: tuple[str, ...]
    design_column: tuple[int, ...]
    params: Array
    nuisance: dict[str, Array] = field(default_factory=dict)
    exposure: str | None = None
    missing_codes: MissingCodes = field(default_factory=dict)
    incomplete: tuple[str, ...] = ()
    fills: dict[str, float] = field(default_factory=dict)
    moments: DesignMoments | None = None
    diverged: Diverged | None = None
    fences: dict[str, tuple[float, float]] = field(default_factory=dict)
    kind: str = LINEAR
    reading: Reading | None = None

    def __post_init__(self) -> None:
        if self.model.family_options and self.model.family in FAMILIES:
            try:
                family_for(self.model)
            except StudyError as error:  # which the store reports as damage, with the file's name
                raise ValueError(str(error)) from None

    @property
    def is_linear(self) -> bool:
        """Whether `params` are coefficients of the design's columns."""
        return self.kind == LINEAR

    @property
    def predictors(self) -> tuple[str, ...]:
        """The source columns that the design is made from."""
        return tuple(dict.fromkeys(name for part in self.coding.parts for name in part.variables))

    @property
    def required(self) -> tuple[str, ...]:
        """The source columns that new rows must have."""
        companions = set(map(reason_column, self.missing_codes))
        return tuple(name for name in self.columns if name not in companions)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The source columns that it reads: the `required` ones and the exposure, but never the outcome."""
        return tuple(dict.fromkeys((*self.required, *filter(None, [self.exposure]))))

    @property
    def family(self) -> Family:
        return family_for(self.model)

    @property
    def estimate(self) -> Estimate:
        """The parameters in the form that a family takes, with no covariance."""
        return Estimate(self.terms, self.design_column, self.params, np.empty((0, 0)), 0, 0.0, nuisance=self.nuisance)

    def score(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Score each row, with the same result to the last bit whichever rows come with it.

        Parameters
        ----------
        frame
            New rows with the columns `inputs`, which may have blanks and new levels.

        Returns
        -------
        DataFrame
            With the index of `frame`: `prediction`; for ordinal and multinomial models, whose prediction is the
            likeliest level, a `probability[level]` for each; and `flags`, which says what was unusual in the row.

        Examples
        --------
        >>> import gapfit
        >>> loans = gapfit.example.loan_book(500)
        >>> gapfit.analyze(loans, "age ~ income").scorer().score(loans).columns.tolist()
        ['prediction', 'flags']
        """
        table = self.encode(frame)
        predictions, flags = [], np.full(table.n_rows, "", object)
        for positions, block in self._blocks(table):
            rows = self._rows(block)
            predictions.append(self._predict(block, rows))
            for message, where in self._flags(block, rows):
                flagged = positions[where]
                flags[flagged] += np.where(flags[flagged] == "", message, f"; {message}").astype(object)
        values = np.concatenate(predictions)
        scores = {"prediction": values} if values.ndim == 1 else self._by_level(values)
        return pd.DataFrame({**scores, "flags": pd.array(flags, TEXT)}, index=frame.index)

    def encode(self, frame: pd.DataFrame) -> Table:
        """The table that `predict` takes, with the declared missing codes made blank."""
        if not isinstance(frame, pd.DataFrame):
            raise DataError(f"The rows to score must be a pandas DataFrame, not {type(frame).__name__}.")
        columns = {self.exposure: Column(self.exposure), **self.columns} if self.exposure else self.columns
        frame = frame.rename(columns=str)
        require_columns(frame, self.required)
        return encode(frame, columns, self.missing_codes)

    def predict(self, table: Table) -> np.ndarray:
        """Predictions for a table with these frozen levels: shape (n,), or (n, levels) of probabilities."""
        return np.concatenate([self._predict(block, self._rows(block)) for _, block in self._blocks(table)])

    def __repr__(self) -> str:
        return f"Scorer({self.variant!r}: a {self.model.family} model of {self.outcome!r} on {listing(self.inputs)})"

    def _blocks(self, table: Table) -> Iterator[tuple[np.ndarray, Table]]:
        """Blocks of rows small enough for their design matrix, with the scorer's input columns alone."""
        names = [name for name in table.columns if name in self.columns or name == self.exposure]
        size = max(_BLOCK_CELLS // max(len(self.coding.terms), 1), 1_000)
        for first in range(0, max(table.n_rows, 1), size):
            positions = np.arange(first, min(first + size, table.n_rows))
            values = {name: table[name][first : first + size] for name in names}
            yield positions, Table({name: table.columns[name] for name in names}, values, len(positions))

    def _rows(self, table: Table) -> NewRows:
        fills = {name: np.array([value]) for name, value in self.fills.items()}
        return NewRows(self.coding, Imputed(fills=fills).complete(table, 0))

    def _design(self, rows: NewRows) -> np.ndarray:
        design = rows.matrix(leave_open=self.moments is not None)
        if self.moments:
            self.moments.fill(design)
        return design

    def offsets(self, table: Table, rows: NewRows) -> dict[str, np.ndarray]:
        """What is added to the model on the link's scale, by the column that it comes from."""
        offsets = {}
        if self.exposure:
            exposure = np.where(_is_exposure(table[self.exposure]), table[self.exposure], 1.0)
            offsets[self.exposure] = np.log(np.maximum(exposure, LEAST_EXPOSURE))
        return offsets

    def _predict(self, table: Table, rows: NewRows) -> np.ndarray:
        design, offsets = self._design(rows), list(self.offsets(table, rows).values())
        offset = sum(offsets[1:], offsets[0]) if offsets else None
        if self.is_linear:
            predictions = self.family.predict(design, self.estimate, offset)
        elif predict := fit_named(self.kind).predict:
            predictions = predict(self.estimate, design, rows.table, offset)
        else:
            raise StudyError(f"The fit {self.kind!r} has no `predict`, unlike the one that made {self.variant!r}.")
        if self.rule == "refuse":
            for name in self.predictors:
                predictions[holes_in(table, name)] = np.nan
        return predictions

    def _flags(self, table: Table, rows: NewRows) -> Flags:
        """Each remark with the rows that it is about, as positions or as a mask."""
        for name in self.predictors:
            if self.rule == "refuse":
                yield f"{name}: blank, so {self.variant} gives no score", holes_in(table, name)
            elif self.rule != "coding" and name not in self.incomplete:
                yield f"{name}: first-time hole", holes_in(table, name)
        for source, unresolved in rows.unresolved.items():
            parsed, holes = expression(source), unresolved.holes
            name = parsed.text(str)
            if self.rule != "coding":  # then only structural blanks are left to remark on
                holes = holes[~np.any([holes_in(table, each)[holes] for each in parsed.variables], axis=0)]
            yield f"{name}: first-time hole", holes
            if parsed.column is None:
                fault = "unseen level" if self.coding.derived_levels(source) else "undefined"
                yield f"{name}: {fault}", unresolved.strange
            else:
                yield f"{name}: {'infinite' if table.columns[name].is_numeric else 'unseen level'}", unresolved.strange
        for name in self.predictors:
            if name in self.fences:
                (low, high), values = self.fences[name], table[name]
                yield (
                    f"{name}: far outside the training range",
                    np.isfinite(values) & ((values < low) | (values > high)),
                )
        if self.diverged:
            for name, mask in self.diverged.rows(self.family, self._design(rows), self.estimate).items():
                yield f"{name}: no estimate, so its effect is shrunk", mask
        for part in self.coding.parts:
            if len(part.blanks) > 1:
                yield f"{part.label}: only some of them are", rows.indicator(part) % 1 > 0
        if self.exposure:
            yield f"{self.exposure}: no exposure, so the score is for one unit", ~_is_exposure(table[self.exposure])

    def _by_level(self, probabilities: np.ndarray) -> dict[str, object]:
        likeliest = np.where(np.isnan(probabilities[:, 0]), None, np.array(self.levels)[probabilities.argmax(axis=1)])
        each = {f"probability[{level}]": column for level, column in zip(self.levels, probabilities.T, strict=True)}
        return {"prediction": pd.array(likeliest, TEXT), **each}


def _is_exposure(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values >= 0)
