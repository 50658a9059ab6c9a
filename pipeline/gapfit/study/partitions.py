"""A study that is fitted once for each segment of its rows, for each period of time, or for both."""

import hashlib
import re
import unicodedata
from datetime import date, datetime, timedelta
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import Field, field_validator, model_validator

from gapfit.errors import StudyError
from gapfit.study.base import Settings
from gapfit.study.columns import Label
from gapfit.study.operations import TimeZone

_LENGTHS = {"day": (1, "D"), "week": (7, "D"), "month": (1, "M"), "quarter": (3, "M"), "year": (12, "M")}


def day_of(given: Any) -> date:
    """The date that a user wrote as 2024-03-15. For 2024-03, 2024-Q2 or 2024, it is the first day."""
    text = str(given.date() if isinstance(given, datetime) else given).strip()
    text = re.sub(r"^(\d{4})-?[qQ]([1-4])$", lambda found: f"{found[1]}-{3 * int(found[2]) - 2:02}", text)
    try:
        return date.fromisoformat(text + {4: "-01-01", 7: "-01"}.get(len(text), ""))
    except ValueError:
        raise ValueError(f"{text!r} is no date. Write it as 2024-03-01, 2024-03, 2024-Q1 or 2024") from None


def file_name(text: str, *, apart: str = "") -> str:
    """Any text as a name that every file system takes, and tells from that of any other text or `apart`.

    Examples
    --------
    >>> file_name("Côte d'Azur/Est")[:-11]
    'cote-d-azur-est'
    """
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    readable = re.sub("[^a-z0-9]+", "-", plain)[:20].strip("-")
    return f"{readable}_{hashlib.sha256(f'{apart}/{text}'.encode()).hexdigest()[:10]}"


class Periods(Settings):
    """The `periods` block. A period is named by its first day, as in `2024-03-01`, and numbered from 0 at `start`.

    Examples
    --------
    >>> periods = Periods(column="opened", start="2024-01-01", window=12)
    >>> periods.named("2024-03-15"), [str(day) for day in periods.span("2024-03-01")]
    ('2024-03-01', ['2023-04-01', '2024-04-01'])
    """

    column: str
    every: Literal["day", "week", "month", "quarter", "year"] = "month"
    start: date
    window: int | None = Field(default=None, ge=1, description="Periods to train on; by default all so far")
    timezone: TimeZone = "UTC"

    @field_validator("start", mode="before")
    @classmethod
    def _any_spelling(cls, given: Any) -> date:
        return day_of(given)

    @model_validator(mode="after")
    def _starts_with_a_month(self) -> Self:
        if _LENGTHS[self.every][1] == "M" and self.start.day != 1:
            raise ValueError(f"a {self.every} cannot start on {self.start}. Use {self.start.replace(day=1)}")
        return self

    @property
    def cron(self) -> str:
        """When each period begins, as a cron expression."""
        length, unit = _LENGTHS[self.every]
        if unit == "D":
            return f"0 0 * * {self.start.isoweekday() % 7 if length > 1 else '*'}"
        months = ",".join(str(month) for month in range(1, 13) if (month - self.start.month) % length == 0)
        return f"0 0 1 {months if length > 1 else '*'} *"

    def numbers(self, times: np.ndarray) -> np.ndarray:
        """The number of the period of each datetime64, as a float that is NaN for no time."""
        length, unit = _LENGTHS[self.every]
        since = times.astype(f"M8[{unit}]") - np.datetime64(self.start).astype(f"M8[{unit}]")
        return np.floor(since / np.array(length, f"m8[{unit}]"))

    def number(self, day: str | date) -> int:
        """The number of the period that holds a day."""
        return int(self.numbers(np.array([day], "M8[D]"))[0])

    def first_days(self, numbers: np.ndarray) -> np.ndarray:
        """The first day of each of some periods, as datetime64."""
        length, unit = _LENGTHS[self.every]
        return (np.datetime64(self.start).astype(f"M8[{unit}]") + numbers.astype(np.int64) * length).astype("M8[D]")

    def name(self, number: int) -> str:
        """The name of the period with this number."""
        return str(self.first_days(np.array([number]))[0])

    def named(self, day: Any) -> str:
        """The name of the period that holds a day, which a user gave."""
        try:
            number = self.number(day_of(day))
        except ValueError as error:
            raise StudyError(f"The period {error}.") from None
        if number < 0:
            raise StudyError(f"There is no period {day}: the first starts on {self.start}. Lower `periods.start`.")
        return self.name(number)

    def latest(self, now: datetime | None = None) -> str | None:
        """The last period that is over, if one is. A schedule, a sensor and `gapfit run` all train this one."""
        zone = ZoneInfo(self.timezone)
        number = self.number((now or datetime.now(zone)).astimezone(zone).date()) - 1
        return self.name(number) if number >= 0 else None

    def span(self, period: str) -> tuple[date | None, date]:
        """The first day of a period's window, if it has one, and the day after its last."""
        after = self.number(period) + 1
        first = self.window and max(after - self.window, self.number(date.min) + 1)
        return None if first is None else day_of(self.name(first)), day_of(self.name(after))

    def in_words(self, period: str) -> str:
        """The days of a period's window, such as "from 2023-04-01 to 2024-03-31"."""
        first, after = self.span(period)
        return f"{f'from {first}' if first else 'up'} to {after - timedelta(days=1)}"


class Partition(Settings):
    """Which of a study's models is meant: that of one segment, of one period, or of one of each."""

    segment: Label | None = Field(default=None, min_length=1)
    period: str | None = None

    @field_validator("period", mode="before")
    @classmethod
    def _any_spelling(cls, given: Any) -> str | None:
        return None if given is None else str(day_of(given))

    @property
    def file_names(self) -> tuple[str, ...]:
        """Its segment and its period, where it has them, as names for files or folders."""
        return tuple(filter(None, (self.segment and file_name(self.segment), self.period)))

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.segment, self.period)))
