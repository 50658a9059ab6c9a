"""A study's source as it is now: hashed once and parsed once, however many partitions are read from it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import TypeVar

import pandas as pd

from gapfit.errors import DataError, StudyError
from gapfit.graph.segments import open_store, stored_segments
from gapfit.graph.walk import modelled_rows
from gapfit.ingest import Raw, fingerprint, ingest
from gapfit.ingest.partitions import Partitioned, segment_identity
from gapfit.ingest.sources import origin
from gapfit.ingest.sources.cells import Cells
from gapfit.ingest.sources.sheet import Sheet
from gapfit.ingest.training import parse
from gapfit.store import code_version, digest, parsed
from gapfit.study import Partition, Source, Study

Parsed = TypeVar("Parsed")

_TRIES = 3
_SHARED: ContextVar["Feed | None"] = ContextVar("shared feed", default=None)


class Feed:
    """The source of a study from `load_study`, or the `frame` that an upstream asset gave for it."""

    def __init__(self, study: Study, frame: pd.DataFrame | None = None) -> None:
        if frame is None and study.source is None:
            raise StudyError("The study needs a source, such as 'source: policies.csv'.")
        self.study = study
        self.source: Source | pd.DataFrame = study.source if frame is None and study.source else frame

    @classmethod
    def of(cls, study: Study, frame: pd.DataFrame | None = None) -> "Feed":
        """The feed that is `shared`, if it is this study's, else a new one."""
        held = _SHARED.get()
        return held if held and frame is None and held.study.whole == study.whole else cls(study, frame)

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Within the block, every run of the study takes its rows from this one reading."""
        token = _SHARED.set(self)
        try:
            yield
        finally:
            _SHARED.reset(token)

    @cached_property
    def sha256(self) -> str | None:
        """The hash of the source's bytes, if it is a file or a folder."""
        return fingerprint(self.source) if isinstance(self.source, Source) else None

    def steadily(self, read: Callable[[], Parsed]) -> Parsed:
        """What `read` makes of the source, once it is sure that it saw the very bytes of `sha256`."""
        for _ in range(_TRIES):
            before, result = self.sha256, read()
            del self.sha256
            if self.sha256 == before:
                return result
        raise DataError(f"{origin(self.source)} keeps changing while it is read. Run again once it is written in full.")

    @cached_property
    def rows(self) -> Partitioned:
        """The source's rows, by segment and period."""
        study = self.study
        known = stored_segments(study) if study.segments else []
        if study.segments and (own := study.partition.segment) is not None:
            declared = study.column(study.segments)
            known = [own, *(n for n in known if segment_identity(n, declared) != segment_identity(own, declared))]
        return Partitioned(*self._cells(), origin(self.source), study, known)

    def segments(self) -> list[str]:
        """The names of the segments that have rows, sorted."""
        return self.rows.segment_names

    def raw(self, study: Study, only: list[str] | None) -> Raw:
        """The typed table of the partition that `study` names, or of the whole source if it names none."""
        if study.partition != Partition():
            return modelled_rows(self.rows.read(study.partition, self.rows.rows(study.partition), only), study)
        read = partial(ingest, key=study.key, only=only, options=study.source, chunk_rows=study.shard_rows)
        raw = self.steadily(lambda: read(self.source, study.columns))
        return modelled_rows(raw, study)

    def _cells(self) -> tuple[Cells, Sheet]:
        """From the store if these bytes were parsed before, by whichever process."""
        study, source = self.study, self.source
        if not isinstance(source, Source) or self.sha256 is None:
            return parse(source, study.columns, study.shard_rows)
        store = open_store(study.whole)
        settings = study.model_dump(mode="json", include={"source", "columns", "shard_rows"})
        if found := parsed.latest(store, digest(self.sha256, code_version(), settings)):
            return found
        cells, sheet = self.steadily(lambda: parse(source, study.columns, study.shard_rows))
        parsed.keep(store, digest(self.sha256, code_version(), settings), cells, sheet)
        return cells, sheet
