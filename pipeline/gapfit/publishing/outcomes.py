"""Read rows whose outcomes have come in as one version read its training rows, and predict them."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapfit.core.formats import counted, data_rows
from gapfit.design.model_frame import Problem, outcome_alone, study_formula, where_condition, with_inputs
from gapfit.design.new_rows import holes_in
from gapfit.design.response import exposures, offset_is_exposure
from gapfit.errors import DamagedError, DataError, listing, private
from gapfit.evaluation.bands import Bands
from gapfit.evaluation.figures import HeldOut
from gapfit.evaluation.monitoring.rows import Standard, Status
from gapfit.evaluation.predicted import Predicted, is_scored
from gapfit.ingest.reading import ColumnReading, Reading
from gapfit.models import Response
from gapfit.publishing.registry import open_version
from gapfit.publishing.row_hashes import numbered, row_hashes
from gapfit.study import Study
from gapfit.study.columns import label
from gapfit.table import Column
from gapfit.validation.where import meets_where

if TYPE_CHECKING:
    from gapfit.publishing.model import Model

PENDING = "If that means that it has not come in, list it under `monitoring.pending`. Otherwise, correct the data."

_OF_THE_OUTCOME = ("formula", "columns", "exposure", "weights", "event", "trials", "where", "level")
_ANY = (-1e300, 1e300)
_COMMON = 0.05  # if more of the rows came twice in training, many a new one will equal a training row by chance


@dataclass(frozen=True)
class Seen:
    """All the rows that one version was given. See `Rows`."""

    every: pd.DataFrame
    held: HeldOut
    predicted: Predicted
    variance: np.ndarray
    bands: dict[str, np.ndarray]
    doubt: str | None
    """Why the rows that it was trained on cannot be told from the others, if they cannot."""


class Outcomes:
    """Takes batch after batch, and keeps a few numbers for each row."""

    def __init__(self, model: "Model", variant: str | None, bands: Mapping[str, Bands]) -> None:
        self.model, self.release, self.scorer, self.bands = model, model.release, model.scorer(variant), bands
        settings = model.manifest.settings
        given = {key: settings[key] for key in _OF_THE_OUTCOME if settings.get(key)}
        study = Study.parse(self.scorer.model.model_dump() | given)
        outcome = (formula := study_formula(study)).outcome
        self._implied = partial(exposures, study, formula) if offset_is_exposure(study, formula) else None
        assert outcome is not None
        self.cluster = (settings.get("comparison") or {}).get("group") or settings.get("cluster")
        self.study = outcome_alone(study).model_copy(update={"cluster": None})
        self.outcomes = (*with_inputs(study, outcome.expression.variables), *filter(None, [study.event]))
        self.conditions = where.variables if (where := where_condition(study)) else ()
        needed = [*self.scorer.inputs, *self.outcomes, *self.study.roles.values(), *self.conditions]
        needed += with_inputs(study, study_formula(self.study).given)
        self.required = list(dict.fromkeys(needed))
        self.optional = [*self.release.columns, *filter(None, [self.release.key, self.cluster])]
        # The levels that the outcome is defined by, which a batch may lack.
        constants = (node.value for node in ast.walk(outcome.expression.tree) if isinstance(node, ast.Constant))
        self._named = tuple(value for value in constants if isinstance(value, str))
        self.reading = self._reading()
        self._every: list[pd.DataFrame] = []
        self._judged: list[tuple[Response, np.ndarray, dict[str, np.ndarray]]] = []

    def _reading(self) -> Reading:
        """Training's reading. Older versions kept none of the outcome and the weights, so there it is inferred."""
        release, levels = self.release, self.scorer.levels
        columns = dict(release.benchmark.reading.columns if release.benchmark else {}) | release.reading.columns
        for name in (name for name in self.required if name not in columns):
            how = ColumnReading.declared(self.study.column(name))
            if name == self.scorer.outcome and levels and Column(name, levels=levels).level_numbers is None:
                how = replace(how, kind="level", levels=levels)
            elif name == self.scorer.outcome and levels == ("False", "True"):
                how = replace(how, kind="boolean")
            is_text = name in self.outcomes and bool(self._named)
            columns[name] = how if how.kind else replace(how, kind="level" if is_text else "number")
        pending = dict.fromkeys(self.model.monitoring.pending)
        columns |= {name: replace(columns[name], missing=pending | columns[name].missing) for name in self.outcomes}
        # What only tells rows or clusters apart may grow as it likes: branch 999 is no code for a blank.
        columns |= {name: replace(how, span=_ANY) for name, how in columns.items() if name not in self.required}
        return replace(release.reading, columns=columns)

    @property
    def has_rows(self) -> bool:
        """Whether it was given any batch."""
        return bool(self._every)

    @property
    def standard(self) -> Standard:
        """What the version did in training."""
        release, benchmark, name = self.release, self.release.benchmark, self.scorer.variant
        if benchmark is None:
            loss = release.losses.get(name)
            held_out = {("all", release.loss_name): (loss.value, loss.std_error)} if loss else {}
            return Standard(release.census.n_rows, held_out, release.chance_loss)
        own = benchmark.held_out[benchmark.held_out["variant"] == name].dropna(subset=["value", "std_error"])
        held_out = {(row.rows, row.metric): (row.value, row.std_error) for row in own.itertuples()}
        return Standard(benchmark.n_rows, held_out, release.chance_loss, benchmark.actual_over_expected)

    def add(self, frame: pd.DataFrame) -> None:
        """Predict some typed rows, which are indexed by their position in the source."""
        scorer, table = self.scorer, self.scorer.encode(frame)
        predictions, every = scorer.predict(table), pd.DataFrame(index=frame.index)
        included, known = meets_where(frame, self.study), frame[list(self.outcomes)].notna().all(axis=1).to_numpy()
        if self.study.trials:  # with no trial there is no outcome
            known = known & (frame[self.study.trials] != 0).to_numpy(bool, na_value=True)
        if {*self.conditions} & {*self.outcomes}:  # then a row with no outcome may yet meet it
            included = included | ~known
        judged = included & known & is_scored(predictions)
        reasons = [judged, included & known, included], [Status.JUDGED, Status.UNSCORED, Status.NO_OUTCOME]
        every["status"] = np.select(*reasons, Status.EXCLUDED).astype(np.int8)
        every["incomplete"] = np.any([np.zeros(len(frame)), *(holes_in(table, n) for n in scorer.predictors)], axis=0)
        own = frame.index.to_numpy(np.uint64)  # a blank is a key or a cluster of its own
        if (key := self.release.key) and key in frame:
            every["key"] = np.where(frame[key].isna(), own, row_hashes(frame, key, ()))
        if {*self.release.columns} <= {*frame} & {*self.reading.columns}:
            every["content"] = row_hashes(frame, None, self.release.columns)
        if self.cluster and self.cluster in frame:
            every["cluster"] = np.where(frame[self.cluster].isna(), own, row_hashes(frame, None, [self.cluster]))
        self._every.append(every)
        if judged.any():
            table = table.take(judged)
            codes = {name: bands.codes(table, name) for name, bands in self.bands.items()}
            implied = self._implied(table) if self._implied else None
            response = replace(self._response(frame[judged]), implied_exposure=implied)
            self._judged.append((response, predictions[judged], codes))

    def _response(self, frame: pd.DataFrame) -> Response:
        """The outcomes of rows that have one, or `DataError` for what training would have refused."""
        scorer, study, support = self.scorer, self.study, self.scorer.family.support
        frozen = {scorer.outcome: Column(scorer.outcome, "categorical", scorer.levels)} if scorer.levels else {}
        for name in self.outcomes:
            if name not in frozen and (how := self.reading.columns[name]).kind == "level":
                known = study.column(name).levels or how.levels
                levels = tuple(dict.fromkeys([*known, *map(label, frame[name].unique())]))
                frozen[name] = Column(name, study.column(name).type or "categorical", levels, absent=self._named)
        with np.errstate(all="ignore"):
            problem = Problem.bind(frame, study, frozen=frozen)
            response = problem.response()
        y = response.y
        if scorer.levels:
            _refuse(frame, np.isnan(y), self.outcomes[0], f"is none of {listing(scorer.levels)}", PENDING)
        else:
            wrong = ~np.isfinite(y) | (y < support.least) | ((y == support.least) & support.above_least)
            wrong |= (y > 1) & (support.scale == "logit")
            _refuse(frame, wrong, self.outcomes[0], f"does not suit {scorer.family.title}", PENDING)
        for role, name in study.roles.items():
            values = problem.table.numbers(name)
            wrong = ~np.isin(values, (0, 1)) if role == "event" else ~(np.isfinite(values) & (values > 0))
            fault = "is neither 0 nor 1" if role == "event" else "is blank or not positive"
            _refuse(frame, wrong, name, fault, "Correct those rows, or leave them out.")
        return response

    def finish(self) -> Seen:
        """All the rows so far."""
        every, family, benchmark = pd.concat(self._every), self.scorer.family, self.release.benchmark
        doubt = self._mark_trained(every)
        width = (len(self.scorer.levels),) if family.support.classes > 2 else ()
        parts = self._judged or [(Response(np.empty(0), self.scorer.levels), np.empty((0, *width)), {})]
        response, predictions = joined([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        counts = response.weigh(np.full(len(predictions), benchmark.worth)) if benchmark and benchmark.worth else None
        held = HeldOut(response, np.zeros(len(predictions), np.intp), None, counts)
        with np.errstate(all="ignore"):
            predicted = Predicted.of(family, response, predictions, self.scorer.estimate)
            variance = predicted.variance(family, held, benchmark.dispersion if benchmark else None)
        none = np.empty(0, np.uint8)
        bands = {name: np.concatenate([part[2].get(name, none) for part in parts]) for name in self.bands}
        return Seen(every, held, predicted, variance, bands, doubt)

    def _mark_trained(self, every: pd.DataFrame) -> str | None:
        """Add the columns `trained` and `changed`, and say why if they cannot be known.

        A training row's key with other values is a later state of that row, or another row under the same number.
        """
        every["trained"] = every["changed"] = False
        key, included = self.release.key, (every["status"] != Status.EXCLUDED).to_numpy()
        if (kind := "key" if key else "content") not in every:
            return f"that takes {f'the key {key!r}' if key else 'every column that training read, or a `key`'}"
        hashes = every[kind].to_numpy()[included]
        try:
            training = open_version(self.model.store, self.model.version)[1].rows.query("labelled")
        except DamagedError:
            return "the store's list of them is damaged"
        # Equal rows are numbered, but a key is the same one however often it comes.
        (codes, distinct), ids = pd.factorize(hashes), pd.Index(training["id"])
        found = ids.get_indexer(numbered(distinct)[codes] if key else numbered(hashes))
        if not key and (found >= 0).sum() < len(ids):  # or it is the training table itself, and perhaps more
            came_twice = ids.get_indexer(numbered(distinct.repeat(2))[1::2])[codes] >= 0
            if came_twice.sum() > _COMMON * len(codes):
                return "many rows are equal to others, and the study has no `key`"
        same = found >= 0
        if key and "content" in every and "content" in training:
            same &= training["content"].to_numpy()[found] == every["content"].to_numpy()[included]
        every.loc[included, "trained"], every.loc[included, "changed"] = same, (found >= 0) & ~same
        return None


def joined(responses: Sequence[Response]) -> Response:
    """The rows of several, one after another."""
    first, *_ = responses = [response for response in responses if len(response.y)] or responses
    arrays = (name for name, values in vars(first).items() if isinstance(values, np.ndarray))
    whole: dict[str, Any] = {name: np.concatenate([vars(each)[name] for each in responses]) for name in arrays}
    return replace(first, **whole)


def _refuse(frame: pd.DataFrame, wrong: np.ndarray, name: str, fault: str, way_out: str) -> None:
    if wrong.any():
        value = frame[name].iloc[wrong.argmax()]
        such = private(f", such as {label(value)!r}") if pd.notna(value) else ""
        where = f"{counted(int(wrong.sum()), 'row')} ({data_rows(frame.index.to_numpy()[wrong])})"
        raise DataError(f"Column {name!r} {fault} in {where}{such}. {way_out}")
