"""The distinct cells of a column that is too long for memory, which are all that typing it depends on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core import limits
from gapfit.core.dtypes import TEXT
from gapfit.core.spill import hashed
from gapfit.ingest.dates import Dates, looks_like_date
from gapfit.ingest.text import is_text, trim

_FORMS = 10_000  # a column with more is words, whatever the others are like
_OF_EACH_FORM = 13  # one more than a message offers as missing codes


@dataclass(frozen=True)
class Census:
    """Distinct `cells` in the order in which they first occur, with the number of rows and the first row of each.

    One that is not `complete` is from `sampled`.
    """

    cells: pa.Array
    counts: np.ndarray
    first: np.ndarray
    complete: bool = True

    @classmethod
    def of(cls, chunk: pa.ChunkedArray, before: "Census | None" = None) -> tuple["Census", np.ndarray]:
        """The census of the rows `before` and of a chunk that follows them, and the place in it of each new row."""
        chunk = chunk.cast(pa.large_string()) if is_text(chunk) else chunk
        before = before or cls(pa.array([], chunk.type), np.zeros(0, np.int64), np.zeros(0, np.int64))
        cells, codes = _extended(before.cells, chunk)
        counts = np.bincount(codes, minlength=len(cells))
        counts[: len(before.counts)] += before.counts
        # A new cell gets the next code, so it first occurs where the highest code so far goes up.
        new = np.flatnonzero(np.diff(np.maximum.accumulate(np.append(len(before.cells) - 1, codes))))
        return cls(cells, counts, np.append(before.first, before.counts.sum() + new)), codes

    @classmethod
    def sampled(cls, chunks: Iterable[pa.ChunkedArray]) -> "Census":
        """A stand-in of bounded size for the census of very many cells, which does not depend on the chunks.

        It has the cells with the lowest hashes, which show what share is of each kind, and the first few of every
        form, which show whether any is. The rows of a form that it leaves out count toward its first cell.
        """
        kept, forms, start, cutoff = None, pa.array([], pa.large_string()), 0, np.iinfo(np.uint64).max
        rows = np.zeros(_FORMS + 1, np.int64)  # of each form, and of all those beyond the limit
        for chunk in chunks:
            own = cls.of(chunk)[0]
            text = own.cells.cast(pa.large_string()).fill_null("")
            forms, form = _extended(forms, pa.chunked_array([_forms(text)]))
            forms, form = forms.slice(0, _FORMS), form.clip(max=_FORMS)
            rows += np.bincount(form, own.counts, len(rows)).astype(np.int64)
            hashes = hashed(pd.Series(text, dtype=TEXT))
            new = pa.table({"cell": own.cells, "form": form, "hash": hashes, "first": start + own.first})
            new = new.filter((hashes <= cutoff) | (_ranks(form) < _OF_EACH_FORM))
            kept = new if kept is None else pa.concat_tables([kept, new])
            kept = kept.take(cls.of(kept["cell"])[0].first)
            if len(hashes := kept["hash"].to_numpy()) > limits.CATEGORIES:
                cutoff = np.partition(hashes, limits.CATEGORIES)[limits.CATEGORIES]
            kept = kept.filter((hashes <= cutoff) | (_ranks(kept["form"].to_numpy()) < _OF_EACH_FORM))
            start += len(chunk)
        assert kept is not None
        form = kept["form"].to_numpy()
        counts = 1 + np.where(_ranks(form) == 0, (rows - np.bincount(form, minlength=len(rows)))[form], 0)
        return cls(kept["cell"].combine_chunks(), counts, kept["first"].to_numpy(), complete=False)


def _extended(known: pa.Array, cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The `known` distinct values, then the new ones among `cells`; and the place there of each cell."""
    encoded = pc.dictionary_encode(pa.concat_arrays([known, *cells.chunks]), null_encoding="encode")
    return encoded.dictionary, encoded.indices.to_numpy()[len(known) :]


def _ranks(codes: np.ndarray) -> np.ndarray:
    """How often each code has occurred before."""
    return pd.Series(codes).groupby(codes, sort=False).cumcount().to_numpy()


def _forms(text: pa.Array) -> pa.Array:
    """What decides how each value is read: its text with 1 for every digit but a leading zero, and if it is a date,
    in which orders of day and month it exists."""
    offsets = np.frombuffer(text.buffers()[1], np.int64)[text.offset : text.offset + len(text) + 1]
    data = np.frombuffer(text.buffers()[2] or b"", np.uint8)[: offsets[-1]]
    is_digit = (data >= ord("0")) & (data <= ord("9"))
    follows_digit = np.append(False, is_digit)
    follows_digit[offsets] = False
    data = np.where(is_digit & (follows_digit[:-1] | (data != ord("0"))), np.uint8(ord("1")), data)
    forms = pa.Array.from_buffers(pa.large_string(), len(text), [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    if not looks_like_date(trim(pc.unique(forms).cast(pa.string()))).any():
        return forms
    dates = Dates.split(trim(text.cast(pa.string())))
    signs = [dates.day > 12, dates.month > 12, dates.day == dates.month]
    signs += [np.isnat(dates.values(order)) & ~np.isnan(dates.day) for order in ("day_first", "month_first")]
    marks = np.packbits(signs, axis=0)[0]
    marked = pc.binary_join_element_wise(forms, pa.array(marks).cast(forms.type), pa.scalar("|", forms.type))
    return pc.if_else(marks > 0, marked, forms)
