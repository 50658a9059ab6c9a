"""A published version at work: it scores frames and files, unless they have drifted."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from gapfit.core.dtypes import TEXT
from gapfit.core.records import Check
from gapfit.errors import (
    CheckError,
    DamagedError,
    DataError,
    GapfitWarning,
    StudyError,
    listing,
    suggestion,
)
from gapfit.graph.segments import one_segment, open_store
from gapfit.ingest import batches, write_table
from gapfit.ingest.replay import batch_rows
from gapfit.ingest.sources.delimited import text_encoding
from gapfit.publishing.baseline import Baseline
from gapfit.publishing.drift import ALL_ROWS, drift_checks
from gapfit.publishing.evaluation import Data, Evaluation, evaluate
from gapfit.publishing.registry import manifest_of, read_registry
from gapfit.publishing.release import Release
from gapfit.publishing.shifts import Reference
from gapfit.scoring import Scorer
from gapfit.scoring.building import why_unscorable
from gapfit.store import Manifest, Store
from gapfit.study import Source, Study
from gapfit.study.operations import DriftSettings, MonitoringSettings


class DriftError(CheckError):
    """The rows' holes or values are too far from training's to be scored. `checks` has all the drift checks."""

    def __init__(self, message: str, checks: tuple[Check, ...] = ()) -> None:
        super().__init__(message)
        self.checks = checks


@dataclass
class Scored:
    """The version that scored some rows, how many it scored and flagged, and its checks.

    With `segments`, `versions` has that of each segment with rows, and `n_unscored` counts the rows with no model.
    """

    version: str
    n_rows: int = 0
    n_flagged: int = 0
    checks: tuple[Check, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    n_unscored: int = 0


@dataclass(frozen=True, repr=False)
class Model:
    """A published version. `load_model` gives one."""

    manifest: Manifest
    release: Release
    drift: DriftSettings
    monitoring: MonitoringSettings
    store: Store

    @classmethod
    def open(cls, store: Store, version: str | int | None = None) -> "Model":
        """A version in a store, by default the champion, with the thresholds that it was published under."""
        registry = read_registry(store)
        name = registry.resolve(version)
        try:
            manifest = manifest_of(store, name)
            drift, monitoring = (
                manifest.settings["drift"],
                MonitoringSettings.parse(manifest.settings.get("monitoring")),
            )
            return cls(manifest, store.result(manifest, Release), DriftSettings.parse(drift), monitoring, store)
        except DamagedError as error:
            others = listing(other for other in reversed(registry.versions) if other != name)
            raise DamagedError(
                f"{error} To replace {name}, restore its folder from a backup, or run the study again: the same model "
                f"takes its place at once, and another after `gapfit promote`. Other versions: {others or 'none'}."
            ) from None

    @classmethod
    def of(cls, study: Study, version: str | int | None = None) -> "Model":
        """A version of a study from `load_study`, with the study's present thresholds."""
        store = open_store(one_segment(study))
        if (why := why_unscorable(study)) and not read_registry(store).champion:
            raise StudyError(f"{why} So it publishes no model.")
        return cls.open(store, version).under(study)

    def under(self, study: Study) -> "Model":
        """The same version with a study's present `drift` and `monitoring`."""
        return replace(self, drift=study.drift, monitoring=study.monitoring)

    @property
    def version(self) -> str:
        """Its name, such as `v3`."""
        return self.manifest.version

    def scorer(self, variant: str | None = None) -> Scorer:
        """One variant's bare scorer, by default that of the published variant."""
        scorers = self.release.scorers
        if variant is not None and variant not in scorers:
            raise StudyError(f"{self.version} has no variant {variant!r}. {suggestion(variant, scorers)}")
        return replace(scorers[variant or self.release.default], reading=self.release.reading)

    def terms(self, variant: str | None = None) -> pd.DataFrame:
        """A variant's `term, estimate, std_error, design_column, source_columns`."""
        table = self.release.coefficients
        return table[table["variant"] == self.scorer(variant).variant].drop(
            columns=["variant", "noise"], errors="ignore"
        )

    def score(
        self, frame: pd.DataFrame, variant: str | None = None, *, allow_drift: bool = False, reasons: int = 0
    ) -> pd.DataFrame:
        """Score each row. Drift that blocks raises `DriftError` unless it is allowed; other drift warns.

        Parameters
        ----------
        frame
            The rows, with the columns that the model reads. The outcome is not needed.
        variant
            By default the published one.
        allow_drift
            Score even if blanks or values have drifted, with a warning.
        reasons
            How many of the columns that raise a row's prediction most to name, as `reason_1` and so on.

        Returns
        -------
        DataFrame
            With the index of `frame`: the key, if `frame` has it; `prediction`; `model_version`; `flags`; and for
            ordinal and multinomial models a `probability[level]` for each level.
        """
        require_frame(frame)
        scoring, scored, key = Scoring(self, variant, reasons), Scored(self.version), self.release.key
        optional = [name for name in (scoring.scorer.exposure, key) if name is not None and name in frame]
        rows = self._read(frame, [*scoring.scorer.required, *optional])
        scores = pd.concat(list(self._scores(rows, scoring, scored, allow_drift))).set_axis(frame.index)
        warn(scored.checks)
        return scores.assign(**{key: frame[key].array}) if key in optional else scores

    def contributions(self, frame: pd.DataFrame, variant: str | None = None, *, level: object = None) -> pd.DataFrame:
        """`Scorer.contributions`, with the cells read as `score` reads them. Drift is not checked."""
        if not isinstance(frame, pd.DataFrame):
            raise DataError(f"The rows to explain must be a pandas DataFrame, not {type(frame).__name__}.")
        scorer = self.scorer(variant)
        rows = self._read(frame, [name for name in scorer.inputs if name in scorer.required or name in frame])
        return pd.concat([scorer.contributions(each, level=level) for each in rows]).set_axis(frame.index)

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
        scoring, scored = Scoring(self, variant, reasons), Scored(self.version)
        rows = self._read(source, list(scoring.scorer.inputs), self.release.key)
        write_table(self._scores(rows, scoring, scored, allow_drift), out)
        return scored

    def evaluate(
        self, rows: Data, variant: str | None = None, *, by: str | None = None, every: str | None = None
    ) -> Evaluation:
        """Judge the model on rows whose outcomes have come in. Drift is not checked.

        Parameters
        ----------
        rows
            A DataFrame, or a file's path, with the model's columns and its outcome, which may be blank.
        variant
            By default the published one.
        by
            A column whose values are judged one by one too. Dates are taken by period, and many numbers by tenth.
        every
            The length of those periods: `day`, `week`, `month` (the default), `quarter` or `year`.

        Returns
        -------
        Evaluation
            With the figures in `tidy()`, the verdict in `check`, and a `report()`.

        Examples
        --------
        >>> import subprocess, sys, tempfile
        >>> from gapfit import example, load_model
        >>> study = example.write_example(tempfile.mkdtemp())
        >>> _ = subprocess.check_output([sys.executable, "-m", "dagster_gapfit.cli", "run", study])  # gapfit run
        >>> load_model(study).evaluate(example.loan_book(2_000, seed=1), by="purpose").check.passed
        True
        """
        return evaluate({"": self}, rows, variant, by, every)

    def __repr__(self) -> str:
        return f"Model({self.version}, {self.scorer()!r})"

    def _read(self, source: Source | pd.DataFrame, names: list[str], key: str | None = None) -> Iterator[pd.DataFrame]:
        with as_new_rows():
            yield from batches(source, self.release.reading, names, batch_rows(len(names)), [key] if key else ())

    def _scores(
        self, frames: Iterable[pd.DataFrame], scoring: "Scoring", scored: Scored, allow_drift: bool
    ) -> Iterator[pd.DataFrame]:
        """Each batch's scores. After the last, `scored` is complete and the drift gate is applied."""
        for frame in frames:
            scores = scoring.score(frame)
            if (key := self.release.key) in frame:
                scores.insert(0, key, frame[key], allow_duplicates=True)
            yield scores
        scored.n_rows, scored.n_flagged, scored.checks = scoring.n_rows, scoring.n_flagged, scoring.checks()
        if not allow_drift:
            require_no_drift(scored.checks)


class Scoring:
    """Scores batch after batch with one model, and keeps the counts that tell whether they have drifted."""

    def __init__(self, model: Model, variant: str | None, reasons: int) -> None:
        self.model, self.scorer, self.reasons = model, model.scorer(variant), reasons
        self.n_rows = self.n_flagged = 0
        self._counts: Baseline | None = None

    def score(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The scores of some typed rows, with the model's version."""
        release = self.model.release
        counts = release.count(release.scorer.encode(frame))
        self._counts = self._counts + counts if self._counts else counts
        scores = self.scorer.score(frame, reasons=self.reasons)
        self.n_rows += len(scores)
        self.n_flagged += int((scores["flags"] != "").sum())
        flags = scores.pop("flags")
        scores.insert(1, "model_version", pd.Series(self.model.version, scores.index, TEXT))
        scores.insert(2, "flags", flags)
        return scores

    def no_scores(self) -> pd.DataFrame:
        """The scores of no rows, which have the columns and types of any."""
        return self.score(pd.DataFrame(dict.fromkeys(self.scorer.inputs, np.empty(0))))

    def checks(self) -> tuple[Check, ...]:
        """The drift checks on all the rows so far, which may be like those that met `where` or like all there were."""
        release, found = self.model.release, {ALL_ROWS: self._counts} if self._counts else {}
        before = [Reference(release.unfiltered, where="before `where`")] if release.unfiltered else []
        each = (
            drift_checks(reference, found, self.model.drift, self.scorer, scoring=True)
            for reference in (release.reference, *before)
        )
        return tuple(max(checks, key=lambda check: check.passed) for checks in zip(*each, strict=True))


@contextmanager
def as_new_rows() -> Iterator[None]:
    """Reword the reader's advice, which is written for the training data."""
    try:
        yield
    except DataError as error:
        raise DataError(error.marked.replace("to the source", "to the study's `score`")) from None


def require_frame(frame: object) -> None:
    """Refuse rows to score that are no DataFrame."""
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"The rows to score must be a pandas DataFrame, not {type(frame).__name__}.")


def require_no_drift(checks: tuple[Check, ...]) -> None:
    """Raise `DriftError` if a check that blocks has failed."""
    if faults := [check.message for check in checks if check.blocking and not check.passed]:
        raise DriftError(
            f"Nothing was scored. {' '.join(faults)} A broken feed gives confident, wrong scores. If the change "
            "is real, retrain on it, or score anyway with --allow-drift (allow_drift=True in Python). List a "
            "column that differs from batch to batch by design under `drift.exempt`.",
            checks,
        )


def warn(checks: tuple[Check, ...]) -> None:
    """Warn the caller's caller of each check that failed."""
    for check in checks:
        if check.judged and not check.passed:
            warnings.warn(check.message, GapfitWarning, stacklevel=3)


def rows_to_score(study: Study, path: str | None = None, key: str = "score") -> Source | None:
    """The study's `score` or `evaluate`, or the file `path` with the reader options of that `key` if it is of its kind.

    A file of the same kind as `source` falls back on its format and, unless it is in Unicode, its encoding. The
    decimal mark and the order of dates fall back on training's as each column is read.
    """

    def alike(source: Source | None) -> bool:
        return bool(path and source and source.path and Path(source.path).suffixes == Path(path).suffixes)

    rows: Source | None = getattr(study, key)
    if path:
        rows = rows.model_copy(update={"path": path}) if rows and alike(rows) else Source.parse(path, "NEW_DATA")
    path = rows.path if rows else None
    if not (rows and path and study.source and alike(study.source)):
        return rows
    inherited = {"format": rows.format or study.source.format}
    if study.source.encoding and not rows.encoding and not _is_unicode(Path(path)):
        return rows.model_copy(update=inherited | {"encoding": study.source.encoding})
    return rows.model_copy(update=inherited)


def _is_unicode(path: Path) -> bool:
    try:
        return text_encoding(path).startswith("utf")
    except (DataError, OSError):  # some other code page, or no local file
        return False
