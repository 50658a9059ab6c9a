"""What a study has published: one model or, with `segments`, one for each segment, to which rows are sent."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import pandas as pd

from gapfit.core.formats import counted, data_rows
from gapfit.core.records import Check
from gapfit.errors import DamagedError, DataError, StoreError, StudyError, listing, private, recorded
from gapfit.graph.loading import StudyLike, load_study, located
from gapfit.graph.segments import SEGMENTS, find_segment, one_segment, open_store, segment_stores
from gapfit.ingest import write_table
from gapfit.ingest.partitions import segment_reading
from gapfit.ingest.reading import ColumnReading
from gapfit.ingest.routing import routed_batches
from gapfit.publishing.evaluation import Data, Evaluation, evaluate
from gapfit.publishing.model import (
    Model,
    Scored,
    Scoring,
    as_new_rows,
    require_frame,
    require_no_drift,
    warn,
)
from gapfit.publishing.registry import MODELS, read_registry
from gapfit.scoring.building import why_unscorable
from gapfit.store import Store
from gapfit.store.files import Files
from gapfit.study import ColumnSettings, Source, Study

ALL_SCORED = "every_row_has_a_model"
"""The check that warns of rows whose segment is blank, unknown or without a champion."""


@dataclass(frozen=True, repr=False, eq=False)
class SegmentedModel(Mapping[str, Model]):
    """The champion of each segment, by its name. `load_model` gives one for a study with `segments`.

    Attributes
    ----------
    column, declared
        The column of the segments, and what the study says about it.
    lacking
        The segments that are known but do not score, each with the reason.
    """

    column: str
    declared: ColumnSettings
    models: dict[str, Model]
    lacking: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, store: Store, column: str, study: Study | None = None) -> "SegmentedModel":
        """The champions in a study's store. A segment whose files are damaged does not stop the others."""
        models, lacking = {}, {}
        for (of, name), own in segment_stores(store).items():
            try:
                if of == column and read_registry(own).champion:
                    models[name] = Model.open(own)
                elif of == column:
                    lacking[name] = "has no champion"
            except DamagedError:
                lacking[name] = "has a damaged champion"
        if not models:
            advice = "`gapfit history` says why." if lacking else "Run the study file first."
            raise StoreError(f"No model has been published for any {column} in this store. {advice}")
        if study:
            models = {name: model.under(study) for name, model in models.items()}
            return cls(column, study.column(column), models, lacking)
        newest = max((model.manifest for model in models.values()), key=lambda manifest: manifest.created)
        return cls(column, ColumnSettings.parse(newest.settings["columns"].get(column)), models, lacking)

    def __getitem__(self, segment: object) -> Model:
        try:
            return self.models[find_segment(segment, [*self.models], self.declared)]
        except StudyError as error:
            raise KeyError(str(error)) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)

    def __repr__(self) -> str:
        return f"SegmentedModel({self.column}: {self.version})"

    @property
    def version(self) -> str:
        """Each segment's version, as in `north v3, south v1`."""
        return ", ".join(f"{name} {model.version}" for name, model in self.models.items())

    @property
    def segment_reading(self) -> ColumnReading:
        """How the column of the segments is read."""
        return segment_reading(self.declared, [*self.models, *self.lacking])

    def score(
        self, frame: pd.DataFrame, variant: str | None = None, *, allow_drift: bool = False, reasons: int = 0
    ) -> pd.DataFrame:
        """As `Model.score`, with each row scored by its segment's champion and the segment in a column of its own.

        A row whose segment is blank, unknown or without a champion keeps its place. Its prediction is blank, its
        `flags` say why, and there is a warning.
        """
        require_frame(frame)
        scored = Scored(self.version)
        scores = pd.concat(list(self._scores(frame, scored, variant, allow_drift, reasons))).set_axis(frame.index)
        warn(scored.checks)
        return scores.assign(**{key: frame[key].array}) if (key := self._key) and key in frame else scores

    def score_to(
        self,
        source: Source | pd.DataFrame,
        out: str | PathLike[str],
        variant: str | None = None,
        *,
        allow_drift: bool = False,
        reasons: int = 0,
    ) -> Scored:
        """Like `score`, but stream `source` to the CSV or Parquet file `out`, which appears only if all rows pass."""
        scored = Scored(self.version)
        write_table(self._scores(source, scored, variant, allow_drift, reasons, exposure=True), out)
        return scored

    def evaluate(
        self, rows: Data, variant: str | None = None, *, by: str | None = None, every: str | None = None
    ) -> Evaluation:
        """As `Model.evaluate`, with each row judged under its segment's champion, and each segment as a group."""
        return evaluate(self.models, rows, variant, by, every, (self.column, self.segment_reading))

    @property
    def _key(self) -> str | None:
        return next(filter(None, (model.release.key for model in self.models.values())), None)

    def _scores(
        self,
        source: Source | pd.DataFrame,
        scored: Scored,
        variant: str | None,
        allow_drift: bool,
        reasons: int,
        *,
        exposure: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """Each batch's scores. A file must have the `exposure`, which a frame may leave out."""
        each = {}
        for name, model in self.models.items():
            shared = model.drift.model_copy(update={"significance": model.drift.significance / len(self)})
            try:
                each[name] = Scoring(replace(model, drift=shared), variant, reasons)
            except StudyError as error:
                raise StudyError(f"For {self.column} {name!r}: {error}") from None
        wanted = {
            name: (
                s.model.release.reading,
                [n for n in s.scorer.inputs if exposure or n in (*s.scorer.required, *source)],
            )
            for name, s in each.items()
        }
        kinds = {(scoring.scorer.kind, scoring.scorer.levels): scoring for scoring in each.values()}
        empty = pd.concat([scoring.no_scores() for scoring in kinds.values()]).reindex([0])
        unscored = _Unscored(self.column, self.lacking)
        with as_new_rows():
            for head, parts in routed_batches(source, self.column, self.segment_reading, wanted, self._key):
                found = [each[name].score(frame) for name, frame in parts.items()]
                scores = pd.concat(found or [empty[:0]]).reindex(head.index, columns=empty.columns).astype(empty.dtypes)
                if len(rest := np.flatnonzero(scores["model_version"].isna())):
                    scores.loc[head.index[rest], "flags"] = unscored.add(head[self.column].iloc[rest])
                yield pd.concat([head, scores], axis=1)
        used = {name: scoring for name, scoring in each.items() if scoring.n_rows}
        scored.versions = {name: scoring.model.version for name, scoring in used.items()}
        scored.version = ", ".join(f"{name} {version}" for name, version in scored.versions.items()) or self.version
        scored.n_rows, scored.n_unscored = sum(s.n_rows for s in used.values()), unscored.counts.total()
        scored.n_flagged = sum(scoring.n_flagged for scoring in used.values())
        if scored.n_unscored and not scored.n_rows:
            raise DataError(f"Nothing was scored. {unscored.message} There are models for {listing(self.models)}.")
        checks = {name: scoring.checks() for name, scoring in (used or each).items()}
        merged = (_merged(dict(zip(checks, same, strict=True))) for same in zip(*checks.values(), strict=True))
        scored.checks = (*merged, Check(ALL_SCORED, not scored.n_unscored, recorded(unscored.message)))
        if not allow_drift:
            require_no_drift(scored.checks)


@dataclass
class _Unscored:
    """Counts the rows that have no model, by the reason."""

    column: str
    lacking: Mapping[str, str]
    counts: Counter[str] = field(default_factory=Counter)
    first: list[int] = field(default_factory=list)
    unknown: dict[str, None] = field(default_factory=dict)

    def add(self, segments: pd.Series) -> list[str]:
        """Each row's flag."""
        codes, names = pd.factorize(segments)
        why = [f"{name!r} {self.lacking[name]}" if name in self.lacking else "unknown segment" for name in names]
        found = np.array([*why, "blank"], object)[codes].tolist()
        self.counts.update(found)
        self.first += segments.index[: 5 - len(self.first)].tolist()
        self.unknown |= dict.fromkeys([name for name in names if name not in self.lacking][: 9 - len(self.unknown)])
        return [f"{self.column}: {reason}, so there is no score" for reason in found]

    @property
    def message(self) -> str:
        if not (total := self.counts.total()):
            return "Every row's segment has a champion."
        why = "; ".join(f"{reason} in {counted(count, 'row')}" for reason, count in self.counts.most_common())
        such = private(f" The unknown ones include {listing([*self.unknown][:8])}.") * bool(self.unknown)
        rows = data_rows(np.array(self.first), total)
        return f"There is no score for {counted(total, 'row')} ({rows}), because of {self.column!r}: {why}.{such}"


def _merged(checks: Mapping[str, Check]) -> Check:
    """One check for all segments, which names those that failed it."""
    first = next(iter(checks.values()))
    faults = [f"For {name!r}: {check.message}" for name, check in checks.items() if check.judged and not check.passed]
    largest = {key: max(c.metrics.get(key, 0.0) for c in checks.values()) for key in first.metrics if "largest" in key}
    return replace(
        first, passed=first.passed and not faults, message=" ".join(faults) or first.message, metrics=largest
    )


def published(study: Study, version: str | int | None = None, segment: object = None) -> Model | SegmentedModel:
    """What scores a study's rows. Given a `segment`, or the study of one, the rows of others get no score."""
    if not study.segments:
        return Model.of(one_segment(study, segment), version)
    if segment is None and version is None and study.partition.segment is None:
        if why := why_unscorable(study):
            raise StudyError(f"{why} So it publishes no model.")
        return SegmentedModel.open(open_store(study), study.segments, study)
    one = one_segment(study, segment)
    name, stored = str(one.partition.segment), segment_stores(open_store(study.whole))
    others = {other: "was not asked for" for column, other in stored if column == study.segments and other != name}
    return SegmentedModel(study.segments, study.column(study.segments), {name: Model.of(one, version)}, others)


def load_model(
    study: StudyLike, version: str | int | None = None, *, name: str | None = None, segment: object = None
) -> Model | SegmentedModel:
    """A published model, by default the champion. Dagster is not imported.

    For a study with `segments`, it is a mapping from each segment to its champion, which scores as a model does.

    Parameters
    ----------
    study
        A study file, a mapping of its keys, or a store's folder or URL.
    version
        Such as `"v3"` or `3`.
    name
        Which study, in a store that has published several.
    segment
        For that one segment's model, which scores whatever rows it is given.

    Examples
    --------
    >>> import subprocess, sys, tempfile
    >>> from gapfit.example import loan_book, write_example
    >>> study = write_example(tempfile.mkdtemp())
    >>> _ = subprocess.check_output([sys.executable, "-m", "dagster_gapfit.cli", "run", study])  # gapfit run
    >>> load_model(study).score(loan_book(500, seed=1))["model_version"].iloc[0]
    'v1'
    """
    if not isinstance(study, str | PathLike) or fspath(study).lower().endswith((".yaml", ".yml")):
        loaded = load_study(study)
        if segment is None and version is None and loaded.partition.segment is None:
            return published(loaded)
        return Model.of(one_segment(loaded, segment), version)
    place = located(fspath(study), Path.cwd())
    found = [each for each in _publishers(place) if name in (None, each[0])] or [(name, None)] * bool(name)
    if len(names := sorted({str(each[0]) for each in found})) != 1:
        several = f"The store {place} has models of {listing(names)}. Choose one with name=."
        raise StoreError(several if names else f"{place} is neither a study file (.yaml) nor a store with a model.")
    if len(found) > 1:
        raise StoreError(f"{names[0]} has published models under different `segments`. Name its study file instead.")
    store, column = Store(place, names[0]), found[0][1]
    if column is None and segment is not None:
        raise StudyError(f"{names[0]} has no `segments`, so it has no segment {segment!r}.")
    if column is None:
        return Model.open(store, version)
    if segment is None and version is None:
        return SegmentedModel.open(store, column)
    stores = {each: own for (_, each), own in segment_stores(store).items()}
    if segment is None:
        raise StudyError(f"Each {column} has versions of its own. Choose one with segment=: {listing(stores, 30)}.")
    return Model.open(stores[find_segment(segment, [*stores], ColumnSettings())], version)


def _publishers(place: str) -> list[tuple[str | None, str | None]]:
    """Each study with a model, and the column of its segments if it has any."""
    found: list[tuple[str | None, str | None]] = []
    for name in (files := Files(place)).names("studies"):
        folders = files.names(f"studies/{name}")
        found += [(name, None)] * (MODELS in folders)
        if SEGMENTS in folders:
            found += sorted({(name, column) for column, _ in segment_stores(Store(place, name))})
    return found
