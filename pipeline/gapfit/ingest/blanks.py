"""Turn missing tokens and codes into blanks, and record which stood in which row."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapfit.core.dtypes import TEXT
from gapfit.ingest.reading import ColumnReading
from gapfit.ingest.sentinels import numbers_among
from gapfit.ingest.text import fold, is_in, strings

# ISO 3166-1 alpha-2, with the codes in common use for the United Kingdom, Greece and Kosovo.
_COUNTRIES = """
    AD AE AF AG AI AL AM AO AQ AR AS AT AU AW AX AZ BA BB BD BE BF BG BH BI BJ BL BM BN BO BQ BR BS BT BV BW BY
    BZ CA CC CD CF CG CH CI CK CL CM CN CO CR CU CV CW CX CY CZ DE DJ DK DM DO DZ EC EE EG EH ER ES ET FI FJ FK
    FM FO FR GA GB GD GE GF GG GH GI GL GM GN GP GQ GR GS GT GU GW GY HK HM HN HR HT HU ID IE IL IM IN IO IQ IR
    IS IT JE JM JO JP KE KG KH KI KM KN KP KR KW KY KZ LA LB LC LI LK LR LS LT LU LV LY MA MC MD ME MF MG MH MK
    ML MM MN MO MP MQ MR MS MT MU MV MW MX MY MZ NC NE NF NG NI NL NO NP NR NU NZ OM PA PE PF PG PH PK PL PM PN
    PR PS PT PW PY QA RE RO RS RU RW SA SB SC SD SE SG SH SI SJ SK SL SM SN SO SR SS ST SV SX SY SZ TC TD TF TG
    TH TJ TK TL TM TN TO TR TT TV TW TZ UA UG UM US UY UZ VA VC VE VG VI VN VU WF WS YE YT ZA ZM ZW UK EL XK
"""
_US_STATES = "AL AR AZ CA CO DE GA ID IL IN KY LA MA MD ME MN MO MS MT NC NE PA SC SD TN VA"  # also countries
_REGIONS = {"EU", "OC", "EMEA", "APAC", "LATAM", "ANZ", "MEA", "APJ"}


def na_is_a_place(text: pa.Array) -> bool:
    """Whether NA among these distinct values would be Namibia or North America."""
    if len(text) > 1_000:
        return False
    others = {value.upper() for value in text.to_pylist()} - {"NA", "", "N/A", "NULL"}
    places = others & {*_COUNTRIES.split(), *_REGIONS}
    return len(others) > 1 and len(places) >= 0.8 * len(others) and not places <= set(_US_STATES.split())


@dataclass
class Blanks:
    """For one column, the rows of each token or code that was read as a blank."""

    rows: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, token: str, rows: np.ndarray) -> None:
        """Note more rows for a token."""
        if rows.size:
            self.rows[token] = np.append(self.rows[token], rows) if token in self.rows else rows

    def mask_numbers(self, numbers: np.ndarray, codes: Mapping[str, str | None]) -> np.ndarray:
        """Replace each missing code by NaN. The array is copied only if it holds one."""
        for value, code in numbers_among(codes).items():
            with np.errstate(over="ignore"):
                hit = numbers == numbers.dtype.type(value)  # float32 holds -99.9 only roughly
            if hit.any():
                self.add(code, np.flatnonzero(hit))
                numbers = np.where(hit, np.nan, numbers)
        return numbers

    def mask_dates(self, timestamps: np.ndarray, codes: Mapping[str, str | None]) -> np.ndarray:
        """Replace by NaT each timestamp whose day is a missing code, such as 9999-12-31."""
        for code in codes:
            with suppress(ValueError):  # a code that is not a day
                # A sentinel may lie outside the years that Python has.
                day = code if re.fullmatch(r"-?\d{3,}-\d\d-\d\d", code) else date.fromisoformat(code)
                hit = timestamps.astype("M8[D]") == np.datetime64(day)
                self.add(code, np.flatnonzero(hit))
                timestamps = np.where(hit, np.datetime64("NaT", "us"), timestamps)
        return timestamps

    def mask_text(
        self, text: pa.Array, positions: np.ndarray, tokens: Sequence[str], codes: Mapping[str, str | None]
    ) -> tuple[pa.Array, np.ndarray]:
        """Drop tokens and codes from the distinct values `text`, and renumber the rows' `positions`: -1 if blank."""
        missing = is_in(text, ["", *tokens])
        if codes:
            missing |= is_in(fold(text), fold(strings(codes)))
        for at in np.flatnonzero(missing).tolist():
            if token := text[at].as_py():
                self.add(token, np.flatnonzero(positions == at))
        moved = np.append(np.where(missing, -1, np.cumsum(~missing) - 1), -1).astype(np.int32)
        return pc.filter(text, ~missing), moved[positions]

    def counts(self, missing: int, weights: np.ndarray | None = None) -> dict[str, int]:
        """How often each token stood in a column that has `missing` blanks. An empty cell's token is "".

        `weights` are the numbers of rows that the column's cells stand for, if not one each.
        """
        counts = {
            t: len(rows) if weights is None else int(weights[rows].sum()) for t, rows in sorted(self.rows.items())
        }
        empty = missing - sum(counts.values())
        return {"": empty, **counts} if empty else counts

    def reasons(self, how: ColumnReading, size: int, given: pd.Series | None = None) -> pd.Categorical:
        """Each row's reason for being blank: that of its missing code, else the one in an existing column `given`."""
        reasons = how.reasons
        by_code = dict(zip(fold(strings(how.missing)).to_pylist(), how.missing.values(), strict=True))
        positions = np.full(size, -1)
        for folded, rows in zip(fold(strings(self.rows)).to_pylist(), self.rows.values(), strict=True):
            if (reason := by_code.get(folded)) is not None:
                positions[rows] = reasons.index(reason)
        return with_given_reasons(pd.Categorical.from_codes(positions, pd.Index(reasons, dtype=TEXT)), given)


def with_given_reasons(reasons: pd.Categorical, given: Any) -> pd.Categorical:
    """The reasons, and where a row has none, the one in an existing column `given`, if there is such a column."""
    if given is None:
        return reasons
    codes = np.where(reasons.codes < 0, pd.Index(list(reasons.categories)).get_indexer(given), reasons.codes)
    return pd.Categorical.from_codes(codes, dtype=reasons.dtype)
