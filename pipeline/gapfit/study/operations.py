"""Settings for running a study in production."""

import re
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, field_validator, model_validator

from gapfit.study.base import Name, Settings
from gapfit.study.columns import Label
from gapfit.study.evaluation import OneOrMore

_CRON_WORDS = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")
_CRON_FIELDS = {
    "minute": (range(60), ""),
    "hour": (range(24), ""),
    "day of the month": (range(1, 32), "l"),
    "month": (range(1, 13), "jan feb mar apr may jun jul aug sep oct nov dec"),
    "day of the week": (range(8), "sun mon tue wed thu fri sat"),
}
_CRON_ITEM = re.compile(r"(?:\*|(\w+)(?:-(\w+)|#[1-5])?)(?:/[1-9]\d*)?", re.ASCII)


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"there is no time zone {name!r}. Use a name such as Europe/London or UTC") from None
    return name


TimeZone = Annotated[str, AfterValidator(_known_zone)]


class Schedule(Settings):
    """When to retrain. A bare string is the cron expression."""

    cron: str
    timezone: TimeZone = "UTC"

    @model_validator(mode="before")
    @classmethod
    def _bare_cron(cls, given: Any) -> Any:
        return {"cron": given} if isinstance(given, str) else given

    @field_validator("cron")
    @classmethod
    def _valid_cron(cls, cron: str) -> str:
        if cron in _CRON_WORDS:
            return cron
        if len(fields := cron.split()) != len(_CRON_FIELDS):
            raise ValueError(f'{cron!r} is not a cron expression. Give five fields: "0 3 * * 1" is Mondays at 03:00')
        for text, (meaning, (numbers, names)) in zip(fields, _CRON_FIELDS.items(), strict=True):
            for item in text.lower().split(","):
                match = _CRON_ITEM.fullmatch(item)
                ends = filter(None, match.groups()) if match else [item]
                if not all(int(end) in numbers if end.isdecimal() else end in names.split() for end in ends):
                    raise ValueError(f"{item!r} in {cron!r} is no {meaning}. Use * or {numbers[0]} to {numbers[-1]}")
        return " ".join(fields)

    @property
    def first_hour(self) -> int:
        """The earliest hour of a day in which it runs."""
        hours = "*" if self.cron in _CRON_WORDS else self.cron.split()[1]
        return min(map(int, re.findall(r"(?<![/\d])\d+", hours.replace("*", "0"))))


class PublishSettings(Settings):
    """The `publish` block."""

    variant: Name | None = Field(default=None, description="Scores by default; else the one recommended for prediction")
    min_new_rows: int = Field(default=100, ge=10, description="With fewer, the losses on all rows decide")
    tolerance: float = Field(default=0.02, ge=0, description="The share by which a challenger's loss may be higher")


class DriftSettings(Settings):
    """The `drift` block. A shift counts if it is both as large as its threshold and significant."""

    missing_shift: float = Field(default=0.10, gt=0, le=1, description="In a column's missing share")
    value_shift: float = Field(default=0.25, gt=0, le=1, description="In the share above a training decile")
    level_shift: float = Field(default=0.20, gt=0, le=1, description="In a level's share")
    score_shift: float = Field(default=0.10, ge=0, description="In standard deviations of the scores, on average")
    exempt: tuple[str, ...] = Field(default=(), description="Columns that never block, such as the month of the year")
    pattern_shift: float = Field(default=0.10, gt=0, le=1, description="The share of rows that changed pattern")
    psi: float = Field(default=0.10, gt=0, description="The population stability index of a column's values")
    significance: float = Field(default=0.001, gt=0, lt=1, description="The chance of a false alarm, over all columns")
    block: bool = Field(default=True, description="False makes a shift in blanks or values a warning")


class MonitoringSettings(Settings):
    """The `monitoring` block. A fault counts if it is both as large as its threshold and significant."""

    tolerance: float = Field(default=0.10, ge=0, description="The share by which actual may differ from expected")
    decline: float = Field(default=0.20, ge=0, description="The share of its ranking power that a model may lose")
    significance: float = Field(default=0.01, gt=0, lt=1, description="The chance of a false alarm, over all groups")
    pending: OneOrMore[Label] = Field(default=(), description="Values of the outcome that mean it has not come in")
    block: bool = Field(default=False, description="Whether a fault fails the run, and is no mere warning")
