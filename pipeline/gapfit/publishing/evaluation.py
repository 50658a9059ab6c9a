"""Judge a published model, or each segment's, on rows whose outcomes have come in."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from gapfit.core.atomic import write_atomically
from gapfit.core.formats import counted, percent
from gapfit.errors import DataError, StudyError, listing
from gapfit.evaluation.bands import NEW, Bands
from gapfit.evaluation.figures import HeldOut
from gapfit.evaluation.monitoring.result import ALL, Performance
from gapfit.evaluation.monitoring.rows import Division, Rows, Status, divide
from gapfit.evaluation.monitoring.summary import curves, figures_of, metrics_table, skill_metric
from gapfit.evaluation.monitoring.verdict import judge
from gapfit.evaluation.predicted import Predicted
from gapfit.ingest import batches, ingest
from gapfit.ingest.reading import ColumnReading
from gapfit.ingest.replay import batch_rows
from gapfit.ingest.routing import routed_batches
from gapfit.publishing.outcomes import PENDING, Outcomes, Seen, joined
from gapfit.study import ColumnSettings, Source
from gapfit.study.partitions import Periods

if TYPE_CHECKING:
    from gapfit.publishing.model import Model
    from gapfit.report import Report

Data: TypeAlias = pd.DataFrame | Source | str | PathLike[str]

_MONDAY, _NEW_YEAR = "1970-01-05", "1970-01-01"


@dataclass(frozen=True, repr=False)
class Evaluation(Performance):
    """What `Model.evaluate` returns: the figures of a `Performance`, and their report."""

    def report(self, path: str | PathLike[str] | None = None) -> "Report":
        """The evaluation as one HTML page, which is also written to `path` if there is one."""
        from gapfit.report import Report
        from gapfit.report.monitoring import evaluation_page

        report = Report(evaluation_page(self), (self.check,))
        if path is not None:
            write_atomically(Path(path), report.html.encode())
        return report


def evaluate(
    models: Mapping[str, "Model"],
    given: Data,
    variant: str | None = None,
    by: str | None = None,
    every: str | None = None,
    segments: tuple[str, ColumnReading] | None = None,
) -> Evaluation:
    """Judge one model or, given the column of the `segments` and its reading, each row by its segment's."""
    if not isinstance(given, str | PathLike | Source | pd.DataFrame):
        raise DataError(f"The rows to judge must be a pandas DataFrame or a path, not {type(given).__name__}.")
    first, source = next(iter(models.values())), Source.parse(given) if isinstance(given, str | PathLike) else given
    _require_one_target(models, segments)
    bands, periods = _bands(list(models.values())), _periods(first, by, every)
    each = {name: Outcomes(model, variant, bands) for name, model in models.items()}
    if periods and periods.column in next(iter(each.values())).outcomes:
        raise StudyError(f"{periods.column!r} is the outcome, so any model would fail in its groups. Choose another.")
    if periods and segments and periods.column == segments[0]:
        periods = None
    cells, n_read = {name: _Cells() for name in each}, 0
    for size, parts in _batches(source, each, [periods.column] if periods else [], segments):
        n_read += size
        for name, frame in parts.items():
            each[name].add(frame)
            if periods and periods.column in frame:
                cells[name].add(frame[periods.column])
            elif periods and by:
                raise DataError(f"The rows have no column {by!r} to be divided by. Check its spelling.")
    used = {name: outcomes for name, outcomes in each.items() if outcomes.has_rows}
    if not used:
        raise DataError(f"No row has a segment with a model. There are models for {listing(models)}.")
    seen = {name: outcomes.finish() for name, outcomes in used.items()}
    rows = _rows(list(used.values()), list(seen.values()), n_read, bands)
    divisions, notes = [], _notes(rows, used, seen)
    if segments:
        divisions.append(Division(segments[0], "segment", list(used), rows.every["model"].to_numpy()))
    if periods and (found := [cells[name] for name in used])[0].codes:
        divisions.append(_divided(found, n_read, periods, source, first, notes))
        if every and divisions[-1].kind != "period":
            raise StudyError(f"`every` is for a column of dates, and {periods.column!r} is none. Leave it out.")
    version = ", ".join(f"{name} {outcomes.model.version}".strip() for name, outcomes in used.items())
    return _judged(replace(rows, divisions=divisions), used, version, notes)


def _judged(rows: Rows, used: Mapping[str, Outcomes], version: str, notes: list[str]) -> Evaluation:
    first, groups = next(iter(used.values())), list(rows.groups())
    figures = [figures_of(rows, group.judged) for group in groups]
    faults, check = judge(rows, groups, figures, version if len(used) == 1 else "The model", first.model.monitoring)
    before = rows.standards[0].held_out if len(used) == 1 else {}
    alike = kind if (kind := rows.kind_of(slice(None))) in {each for each, _ in before} else ALL
    held_out = [(metric, *figure) for (kind, metric), figure in before.items() if kind == alike]
    return Evaluation(
        name=first.model.store.study,
        version=version,
        variant=", ".join(dict.fromkeys(outcomes.scorer.variant for outcomes in used.values())),
        outcome=first.scorer.outcome,
        skill="rmse" if (skill := skill_metric(rows.family)) == "squared_error" else skill,  # in the outcome's units
        by=next((division.column for division in rows.divisions if division.kind != "segment"), None),
        metrics=metrics_table(rows, groups, figures),
        kinds={group.name: group.kind for group in groups},
        held_out=pd.DataFrame(held_out, columns=["metric", "value", "std_error"]),
        faults=faults,
        check=check,
        notes=tuple(notes),
        level=first.study.level,
        **curves(rows),
    )


def _require_one_target(models: Mapping[str, "Model"], segments: tuple[str, ColumnReading] | None) -> None:
    (name, first), *others = models.items()
    for other, model in others:
        if segments and model.release.target != first.release.target:
            raise StudyError(
                f"The champions of {segments[0]} {name!r} and {other!r} differ in their outcome, its levels or their "
                "family, so they cannot be judged together. Choose one with --segment (model[segment] in Python)."
            )


def _bands(models: Sequence["Model"]) -> dict[str, Bands]:
    """The training deciles of the largest model, or the commonest levels of all, for what all of them read."""
    releases = sorted((model.release for model in models), key=lambda release: -release.census.n_rows)
    bands = {}
    for name in releases[0].scorer.predictors:
        column, counts = releases[0].scorer.columns[name], Counter[str]()
        if any(
            name not in r.scorer.predictors or r.scorer.columns[name].is_numeric != column.is_numeric for r in releases
        ):
            continue
        for release in releases:
            counts.update(
                dict(zip(release.scorer.columns[name].levels, release.census.columns[name].counts, strict=False))
            )
        cuts = releases[0].census.columns[name].cuts
        bands[name] = Bands.of_numbers(column, cuts) if column.is_numeric else Bands.of_levels(counts)
    return bands


def _periods(model: "Model", by: str | None, every: str | None) -> Periods | None:
    """The column to divide the rows by, and the periods that it has if it holds dates. By default, the study's own."""
    own = model.manifest.settings.get("periods")
    if own and by in (None, own["column"]) and every in (None, own["every"]):
        return Periods.parse(own)
    if (by := by or (own and own["column"])) is None:
        if every:
            raise StudyError("`every` goes with `by`, which names the column of dates.")
        return None
    return Periods.parse({"column": by, "every": every or "month", "start": _MONDAY if every == "week" else _NEW_YEAR})


def _batches(
    source: Source | pd.DataFrame,
    each: Mapping[str, Outcomes],
    by: list[str],
    segments: tuple[str, ColumnReading] | None,
) -> Iterator[tuple[int, Mapping[str, pd.DataFrame]]]:
    """How many rows each batch has, and those of each model."""
    wanted = {name: (own.reading, own.required) for name, own in each.items()}
    optional = list(dict.fromkeys([*(name for own in each.values() for name in own.optional), *by]))
    try:
        if segments:
            key = next(iter(each.values())).release.key
            for head, parts in routed_batches(source, *segments, wanted, key, optional):
                yield len(head), parts
        else:
            ((name, (reading, names)),) = wanted.items()
            for frame in batches(source, reading, names, batch_rows(len({*names, *optional})), optional):
                yield len(frame), {name: frame}
    except DataError as error:
        said = error.marked.replace("to the source", "to the study's `evaluate`")
        if said.startswith(tuple(f"Column {name!r} holds" for own in each.values() for name in own.outcomes)):
            said = f"{_finding(said)} {PENDING}"
        raise DataError(said) from None


def _finding(message: str) -> str:
    """A reader's error without its advice, which is for the study's own source."""
    return message.partition(" Correct the data")[0]


class _Cells:
    """A column's cells, as codes into each batch's distinct values."""

    def __init__(self) -> None:
        self.codes: list[np.ndarray] = []
        self.values: list[pd.Series] = []

    def add(self, cells: pd.Series) -> None:
        codes, values = pd.factorize(cells)
        self.codes.append(codes)
        self.values.append(pd.Series(np.asarray(values)))


def _divided(
    found: list[_Cells], n_read: int, periods: Periods, source: Source | pd.DataFrame, model: "Model", notes: list[str]
) -> Division:
    """A column that the model does not read came as text, and is typed now that all its values are known."""
    name, settings = periods.column, model.manifest.settings
    parts = [pair for cells in found for pair in zip(cells.codes, cells.values, strict=True)]
    starts = np.cumsum([0, *(len(values) for _, values in parts)])
    codes = [np.where(codes < 0, -1, codes + start) for (codes, _), start in zip(parts, starts, strict=False)]
    values = pd.concat([values for _, values in parts if len(values)] or [parts[0][1]], ignore_index=True)
    if len(values) and values.dtype.kind not in "iufbM":
        options = source if isinstance(source, Source) else Source(path=name)
        order = options.date_order or (settings.get("source") or {}).get("date_order")
        declared = {name: ColumnSettings.parse(settings["columns"].get(name))}
        raw = ingest(values.to_frame(name), declared, only=(), options=options.model_copy(update={"date_order": order}))
        for event in raw.events:
            if (start := event.message.find(f"Column {name!r} holds dates")) >= 0:
                raise DataError(f"{_finding(event.message[start:])} Correct those cells, or leave them blank.")
        notes += [event.message for event in raw.events if event.warns or event.kind == "unused_fault"]
        values = raw.frame[name]
    return divide(values, np.concatenate([*codes, np.full(n_read - sum(map(len, codes)), -2)]), periods)


def _rows(used: list[Outcomes], seen: list[Seen], n_read: int, bands: Mapping[str, Bands]) -> Rows:
    """One model's rows after another's, and then those that have no model."""
    unit = next((name for name in ("cluster", "key") if all(name in each.every for each in seen)), None)
    kept = ["status", "incomplete", "trained", *filter(None, [unit])]
    parts = [each.every[kept].assign(model=model) for model, each in enumerate(seen)]
    every = pd.concat(parts, ignore_index=True)
    judged, family = every[every["status"] == Status.JUDGED], used[0].scorer.family
    groups = pd.factorize(judged[unit])[0] if unit and not (unit == "key" and judged[unit].is_unique) else None
    counts = None
    if any(each.held.counts is not None for each in seen):
        counts = np.concatenate([np.ones(len(e.held.fold)) if e.held.counts is None else e.held.counts for e in seen])
    # The risks of two survival models are on different scales, so each ranks its own rows.
    fold = judged["model"].to_numpy() * family.support.censored
    rest = {"status": np.int8(Status.UNSCORED), "incomplete": False, "trained": False, "model": -1}
    return Rows(
        family,
        pd.DataFrame({name: np.r_[every[name], np.full(n_read - len(every), fill)] for name, fill in rest.items()}),
        HeldOut(joined([each.held.response for each in seen]), fold, groups, counts),
        Predicted.joined([each.predicted for each in seen]),
        np.concatenate([each.variance for each in seen]),
        {name: (own.names, np.concatenate([each.bands[name] for each in seen])) for name, own in bands.items()},
        [outcomes.standard for outcomes in used],
        told_apart=not any(each.doubt for each in seen),
    )


def _notes(rows: Rows, used: Mapping[str, Outcomes], seen: Mapping[str, Seen]) -> list[str]:
    """What became of every row that was not judged as a new one."""
    first, every = next(iter(used.values())), rows.every
    found, strays = np.bincount(every["status"], minlength=len(Status)), int((every["model"] < 0).sum())
    waiting = int(found[Status.NO_OUTCOME])
    share = percent(waiting / max(len(every) - strays - found[Status.EXCLUDED], 1))
    changed = sum(each.every["changed"].sum() for each in seen.values())
    how = f"their {first.release.key!r}" if first.release.key else "their values, since the study has no `key`"
    said = [
        (
            waiting,
            f"The outcome has not come in for {{}} ({share}). If some kinds come sooner, that biases these figures.",
        ),
        (found[Status.UNSCORED] - strays, f"The variant {first.scorer.variant!r} gives no score for {{}} with a hole."),
        (strays, "There is no model for the segment of {}, or it was not asked for."),
        (found[Status.EXCLUDED], "The study's `where` leaves out {}."),
        (rows.judged["trained"].sum(), f"The model was trained on {{}} of these, to go by {how}."),
        (changed, "In {}, the key is a training row's but the values are not. These count as new."),
    ]
    notes = [text.replace("{}", counted(int(count), "row"), 1) for count, text in said if count]
    if doubt := next(filter(None, (each.doubt for each in seen.values())), None):
        notes.append(f"Rows that trained the model cannot be told apart: {doubt}.")
    if not all(outcomes.release.benchmark for outcomes in used.values()):
        notes.append("The model is from an earlier gapfit, which kept no held-out figure but its loss to compare with.")
    if not all("cluster" in each.every for each in seen.values()):
        if first.cluster:
            notes.append(f"There is no column {first.cluster!r}, so the errors do not allow for it, and may be low.")
        if rows.held.groups is not None:
            notes.append(
                f"The {len(rows.judged):,} judged rows have only {counted(rows.held.independent, 'value')} of "
                f"{first.release.key!r}. Every row counts in the figures, and the errors allow for the repeats."
            )
    for name, (labels, codes) in rows.bands.items():
        if count := np.count_nonzero(codes == labels.index(NEW)):
            notes.append(f"In {counted(int(count), 'row')}, {name!r} has a level that training never saw.")
    return notes
