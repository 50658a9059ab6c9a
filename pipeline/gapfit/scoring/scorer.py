"""A fitted variant, frozen: all that it takes to score new rows, and nothing about the rows that trained it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from gapfit.core.dtypes import TEXT
from gapfit.core.records import Array
from gapfit.design import Coding
from gapfit.design.model_frame import require_columns
from gapfit.design.new_rows import NewRows, holes_in
from gapfit.errors import DataError, StudyError, listing
from gapfit.expressions import expression
from gapfit.fitting import fit_named
from gapfit.fitting.points import KIND, Scorecard
from gapfit.imputation import Imputed
from gapfit.ingest import Reading
from gapfit.models import FAMILIES, Estimate, Family, family_for
from gapfit.models.links import on_outcome_scale
from gapfit.scoring.conditional import DesignMoments
from gapfit.scoring.contributions import level_code, model_contributions, presence_contributions, why_unexplained
from gapfit.scoring.flags import flag_texts, is_exposure
from gapfit.scoring.groups import GroupEffects
from gapfit.scoring.offsets import offset_label, offset_shares, offset_values
from gapfit.scoring.reasons import require_count, top_reasons
from gapfit.scoring.rows import MissingCodes, encode
from gapfit.scoring.separation import Diverged
from gapfit.scoring.shapley import INTERCEPT
from gapfit.study import ModelSettings
from gapfit.study.columns import label, reason_column
from gapfit.table import Column, Table

LEAST_EXPOSURE = 1e-100
"""Stands for an exposure of zero, which has no logarithm."""

LINEAR = "linear"
"""The kind of scorer that predicts by its family's linear predictor, whichever fit found the coefficients."""

_BLOCK_CELLS = 2_000_000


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
    typical
        Each input's training mean, or the code of its commonest level, for `contributions`.
    groups
        For a mixed model, each group's effects. The group's column is among `columns`, but not among `predictors`.
    offset_terms
        The expression of each `offset()`. Its columns are among `columns` too.
    where
        The condition that its training rows met.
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
    typical: dict[str, float] = field(default_factory=dict)
    groups: GroupEffects | None = None
    offset_terms: tuple[str, ...] = ()
    where: str | None = None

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
    def offset_columns(self) -> tuple[str, ...]:
        """The source columns of the `offset_terms`."""
        return tuple(dict.fromkeys(name for source in self.offset_terms for name in expression(source).variables))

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

    @cached_property
    def scorecard(self) -> Scorecard | None:
        """The bins and their points, if the model is a scorecard."""
        return Scorecard.of(self.nuisance, self.coding) if self.kind == KIND else None

    def points_table(self) -> pd.DataFrame:
        """A scorecard's base points and bins. A row's `points` is the base plus those of its bin of each variable.

        Returns
        -------
        DataFrame
            `variable, bin, points`; the training `rows, events, event_rate`; the weight of evidence `woe`; the
            variable's `information_value`; and for numbers the bin's bounds, `lower` <= value < `upper`.

        Examples
        --------
        >>> import gapfit
        >>> loans = gapfit.example.loan_book(500)
        >>> analysis = gapfit.analyze(loans, "default ~ income", family="binomial", variants=["scorecard"])
        >>> analysis.scorer("scorecard").points_table()["bin"].tolist()[-2:]
        ['Missing', 'Anything else']
        """
        if self.scorecard is None:
            raise StudyError(f"{self.variant!r} has no points. Add the variant `scorecard` to the study, and name it.")
        return self.scorecard.table(self.columns, self.missing_codes)

    def score(self, frame: pd.DataFrame, *, reasons: int = 0) -> pd.DataFrame:
        """Score each row, with the same result to the last bit whichever rows come with it.

        Parameters
        ----------
        frame
            New rows with the columns `inputs`, which may have blanks and new levels.
        reasons
            How many of the columns that raise a row's prediction most to name, such as `income is missing`.

        Returns
        -------
        DataFrame
            With the index of `frame`: `prediction`; for ordinal and multinomial models, whose prediction is the
            likeliest level, a `probability[level]` for each; for a scorecard, `points`; and `flags`, which says what
            was unusual in the row. Then come `reason_1` and so on, with empty text where a row has fewer.

        Examples
        --------
        >>> import gapfit
        >>> loans = gapfit.example.loan_book(500)
        >>> gapfit.analyze(loans, "age ~ income").scorer().score(loans).columns.tolist()
        ['prediction', 'flags']
        """
        table = self.encode(frame)
        require_count(reasons)
        predictions, points, named, flags = [], [], [], np.full(table.n_rows, "", object)
        for positions, block in self.blocks(table):
            rows = self.rows(block)
            predictions.append(self._predict(block, rows))
            if self.scorecard:
                points.append(self.scorecard.total(rows))
            if reasons:
                found = self._contributions(block, rows, predictions[-1], with_exposure=False)
                named.append(top_reasons(self, block, rows, found, self._presence(rows, predictions[-1]), reasons))
            flags[positions] = flag_texts(self, block, rows)
        values = np.concatenate(predictions)
        scores = {"prediction": values} if values.ndim == 1 else self._by_level(values)
        scores |= {"points": np.concatenate(points)} if points else {}
        ranked = enumerate(map(pa.chunked_array, zip(*named, strict=True)), 1)
        why = {f"reason_{rank}": texts.to_pandas(types_mapper=lambda _: TEXT).array for rank, texts in ranked}
        return pd.DataFrame({**scores, "flags": pd.array(flags, TEXT), **why}, index=frame.index)

    def contributions(self, frame: pd.DataFrame, *, level: object = None) -> pd.DataFrame:
        """What each source column adds to each row's prediction, on the link's scale, such as the log-odds.

        Parameters
        ----------
        frame
            New rows, as for `score`.
        level
            For a multinomial model, the level of the outcome to explain; by default each row's likeliest.

        Returns
        -------
        DataFrame
            With the index of `frame`: `Intercept`, which is the prediction for an average row, and a column for each
            predictor, the exposure and each column of an offset. A row sums to its prediction on the link's scale.

        Examples
        --------
        >>> import gapfit
        >>> loans = gapfit.example.loan_book(500)
        >>> gapfit.analyze(loans, "age ~ income + purpose").scorer().contributions(loans).columns.tolist()
        ['Intercept', 'income', 'purpose']
        """
        code = None if level is None else level_code(self, label(level))
        return pd.DataFrame(self.explain(frame, code), index=frame.index)

    def explain(self, frame: pd.DataFrame | Table, code: int | None = None) -> dict[str, np.ndarray]:
        """`contributions` as bare arrays, for the outcome's level with this code."""
        table = self.encode(frame)
        blocks = [self._contributions(block, self.rows(block), code=code) for _, block in self.blocks(table)]
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def encode(self, frame: pd.DataFrame | Table) -> Table:
        """Rows under the frozen levels, with the declared missing codes made blank. A `Table` is so already."""
        if isinstance(frame, Table):
            return frame
        if not isinstance(frame, pd.DataFrame):
            raise DataError(f"The rows to score must be a pandas DataFrame, not {type(frame).__name__}.")
        columns = {self.exposure: Column(self.exposure), **self.columns} if self.exposure else self.columns
        frame = frame.rename(columns=str)
        require_columns(frame, self.required)
        return encode(frame, columns, self.missing_codes)

    def predict(self, frame: pd.DataFrame | Table) -> np.ndarray:
        """Bare predictions, as in scikit-learn: shape (n,), or (n, levels) of probabilities.

        Examples
        --------
        >>> import gapfit
        >>> loans = gapfit.example.loan_book(500)
        >>> gapfit.analyze(loans, "age ~ income").scorer().predict(loans).shape
        (500,)
        """
        table = self.encode(frame)
        return np.concatenate([self._predict(block, self.rows(block)) for _, block in self.blocks(table)])

    def __repr__(self) -> str:
        return f"Scorer({self.variant!r}: a {self.model.family} model of {self.outcome!r} on {listing(self.inputs)})"

    def blocks(self, frame: pd.DataFrame | Table) -> Iterator[tuple[np.ndarray, Table]]:
        """Blocks of rows small enough for their design matrix, with the scorer's input columns alone."""
        table = self.encode(frame)
        names = [name for name in table.columns if name in self.columns or name == self.exposure]
        size = max(_BLOCK_CELLS // max(len(self.coding.terms), 1), 1_000)
        for first in range(0, max(table.n_rows, 1), size):
            positions = np.arange(first, min(first + size, table.n_rows))
            values = {name: table[name][first : first + size] for name in names}
            yield positions, Table({name: table.columns[name] for name in names}, values, len(positions))

    def rows(self, frame: pd.DataFrame | Table) -> NewRows:
        """Rows as the coding reads them, with any constant fills."""
        fills = {name: np.array([value]) for name, value in self.fills.items()}
        return NewRows(self.coding, Imputed(fills=fills).complete(self.encode(frame), 0))

    def design(self, rows: pd.DataFrame | NewRows) -> np.ndarray:
        """The design matrix of some rows, with every hole settled by the `rule`."""
        design = (rows if isinstance(rows, NewRows) else self.rows(rows)).matrix(leave_open=self.moments is not None)
        if self.moments:
            self.moments.fill(design)
        return design

    def offsets(self, frame: pd.DataFrame | Table, read: NewRows | None = None) -> dict[str, np.ndarray]:
        """What is added to the model on the link's scale, by the column or the `offset()` that it comes from."""
        table = self.encode(frame)
        rows = read or self.rows(table)
        offsets = {offset_label(source): offset_values(source, rows.table) for source in self.offset_terms}
        if self.exposure:
            exposure = np.where(is_exposure(table[self.exposure]), table[self.exposure], 1.0)
            offsets[self.exposure] = np.log(np.maximum(exposure, LEAST_EXPOSURE))
        if groups := self.groups:
            offsets[groups.name] = groups.offset(table[groups.name], lambda: self.design(rows))
        return offsets

    def _predict(self, table: Table, rows: NewRows) -> np.ndarray:
        design, offsets = self.design(rows), list(self.offsets(table, rows).values())
        offset = sum(offsets[1:], offsets[0]) if offsets else None
        if self.is_linear:
            predictions = self.family.predict(design, self.estimate, offset)
        elif predictor := fit_named(self.kind).predictor:
            predictions = on_outcome_scale(predictor(self.estimate, design, rows), self.family.link, offset)
        elif predict := fit_named(self.kind).predict:
            predictions = predict(self.estimate, design, rows.table, offset)
        else:
            raise StudyError(f"The fit {self.kind!r} has no `predict`, unlike the one that made {self.variant!r}.")
        predictions[self.refuses(table)] = np.nan
        return predictions

    def refuses(self, frame: pd.DataFrame | Table) -> np.ndarray:
        """Mask of the rows that get no score: they lack an offset, or have a hole and the `rule` is to refuse those."""
        table = self.encode(frame)
        holes = (holes_in(table, name) for name in self.predictors if self.rule == "refuse")
        lacking = (np.isnan(offset_values(source, self.rows(table).table)) for source in self.offset_terms)
        return np.any([np.zeros(table.n_rows, bool), *holes, *lacking], axis=0)

    def _contributions(
        self,
        table: Table,
        rows: NewRows,
        predictions: np.ndarray | None = None,
        code: int | None = None,
        with_exposure: bool = True,
    ) -> dict[str, np.ndarray]:
        if why := why_unexplained(self):
            raise StudyError(why)
        codes = None if code is None else np.full(table.n_rows, code)
        if codes is None and self.family.outcome == "nominal":
            codes = (self._predict(table, rows) if predictions is None else predictions).argmax(axis=1)
        found = model_contributions(self, table, rows, self.design(rows), codes)
        offsets = self.offsets(table, rows)
        for source in self.offset_terms:
            offsets.pop(offset_label(source), None)
            shares = offset_shares(source, rows.table, self.typical)
            found |= {name: found.get(name, 0.0) + share for name, share in shares.items()}
        for name, offset in offsets.items():
            if with_exposure or name != self.exposure:
                usual = np.log(self.typical.get(name, 1.0)) if name == self.exposure else 0.0
                found |= {INTERCEPT: found[INTERCEPT] + usual, name: found.get(name, 0.0) + offset - usual}
        if (refused := self.refuses(table)).any():
            found = {name: np.where(refused, np.nan, values) for name, values in found.items()}
        return found

    def _presence(self, rows: NewRows, predictions: np.ndarray) -> dict[str, np.ndarray]:
        codes = predictions.argmax(axis=1) if self.family.outcome == "nominal" else None
        return {} if self.is_linear else presence_contributions(self, rows, self.design(rows), codes)

    def _by_level(self, probabilities: np.ndarray) -> dict[str, object]:
        likeliest = np.where(np.isnan(probabilities[:, 0]), None, np.array(self.levels)[probabilities.argmax(axis=1)])
        each = {f"probability[{level}]": column for level, column in zip(self.levels, probabilities.T, strict=True)}
        return {"prediction": pd.array(likeliest, TEXT), **each}
