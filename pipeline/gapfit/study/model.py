"""The study: everything that a user declares about one model."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from gapfit.errors import StudyError, suggestion
from gapfit.study.base import LEVEL, Name, Settings
from gapfit.study.columns import ColumnSettings, reason_column
from gapfit.study.evaluation import ComparisonSettings, OneOrMore, SimulationSettings
from gapfit.study.families import FAMILIES, family_class
from gapfit.study.operations import DriftSettings, MonitoringSettings, PublishSettings, Schedule
from gapfit.study.partitions import Partition, Periods
from gapfit.study.random_term import split_random_term
from gapfit.study.source import Address, RowsToEvaluate, RowsToScore, Source

DEFAULT_VARIANTS = ("listwise", "informative", "mean", "chained")


class ModelSettings(Settings):
    """The family and its options: all that a fit or a scorer needs besides the data.

    Any further key is an option of the family, which declares and checks it; see `Family.Options`.
    """

    model_config = ConfigDict(extra="allow")

    family: str = "gaussian"
    link: str | None = None
    trials: str | None = Field(default=None, description="A binomial outcome counts events out of this column")
    errors: Literal["auto", "model", "robust"] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {key: value for key, value in given.items() if key in cls.model_fields or value is not None}

    @property
    def family_options(self) -> dict[str, Any]:
        """The keys that are left to the family."""
        return dict(self.model_extra or {})

    @field_validator("family", "link")
    @classmethod
    def _any_spelling(cls, name: str | None) -> str | None:
        return name and "_".join(name.lower().replace("-", " ").split())


class Study(ModelSettings):
    """A study file's contents. `gapfit.load_study` makes one, and also checks its methods and family."""

    name: Name = "study"
    source: Source | None = None
    formula: str | None = None
    analysis: str | Callable[..., Any] | None = None
    where: str | None = Field(default=None, description="Only the rows that meet this condition are modelled")
    key: str | None = None
    exposure: str | None = None
    weights: str | None = None
    weights_are: Literal["sampling", "counts", "variance"] | None = None
    event: str | None = None
    cluster: str | None = None
    segments: str | None = Field(default=None, description="A model and a champion for each value of this column")
    periods: Periods | None = None
    partition: Partition = Field(default=Partition(), description="The one segment and period that are meant")
    auxiliary: OneOrMore[str] = ()
    columns: dict[str, ColumnSettings] = Field(default_factory=dict, validate_default=True)
    min_rows: int = Field(default=1, ge=1)
    shard_rows: int = Field(
        default=500_000, ge=1, description="A longer table is worked on in shards of about this size"
    )
    suite: Address | None = None
    variants: dict[Name, dict[str, Any]] = Field({name: {} for name in DEFAULT_VARIANTS}, min_length=1)
    seed: int = Field(default=0, ge=0)
    level: float = Field(default=LEVEL, gt=0, lt=1, description="Of every interval")
    comparison: ComparisonSettings = ComparisonSettings()
    simulation: SimulationSettings | None = None
    schedule: Schedule | None = None
    sensor: bool = False
    sensor_interval: int = Field(default=30, ge=1, description="Seconds between looks at the source")
    publish: PublishSettings = PublishSettings()
    drift: DriftSettings = DriftSettings()
    score: RowsToScore | None = None
    score_schedule: Schedule | None = None
    score_sensor: bool = False
    monitoring: MonitoringSettings = MonitoringSettings()
    evaluate: RowsToEvaluate | None = None
    evaluate_schedule: Schedule | None = None
    evaluate_sensor: bool = False
    store: Address | None = None
    scheduler: Address | None = None

    @model_validator(mode="before")
    @classmethod
    def _group_is_the_cluster(cls, given: Any) -> Any:
        formula = given.get("formula") if isinstance(given, Mapping) else None
        term = split_random_term(formula) if isinstance(formula, str) else None
        return {**given, "cluster": term.group} if term and given.get("cluster") is None else given

    @field_validator("columns")
    @classmethod
    def _group_holds_levels(cls, columns: dict[str, ColumnSettings], info: ValidationInfo) -> dict[str, ColumnSettings]:
        """A group's values are labels, even if they are numbers: 9999 is no sentinel there, and 007 is not 7."""
        if not (term := split_random_term(info.data.get("formula") or "")):
            return columns
        return columns | {term.group: columns.get(term.group, _UNDECLARED).model_copy(update={"type": "categorical"})}

    @field_validator("variants", mode="before")
    @classmethod
    def _variant_shorthand(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = [given]
        if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
            return {name: {} for name in given}
        if isinstance(given, dict):
            return {name: {} if options is None else options for name, options in given.items()}
        return given

    @model_validator(mode="after")
    def _other_keys_are_family_options(self) -> Self:
        if self.family not in FAMILIES:  # its keys cannot be known; `family_for` refuses the name
            return self
        for key in self.family_options:
            if not any(key in family_class(name).Options.model_fields for name in (self.family, *FAMILIES)):
                known = [*Study.model_fields, *family_class(self.family).Options.model_fields]
                raise ValueError(f"unknown key {key!r}. {suggestion(key, known)}")
        return self

    @model_validator(mode="after")
    def _weights_exist(self) -> Self:
        if self.weights_are and not self.weights:
            raise ValueError("weights_are describes the `weights`, and the study has none. Name their column")
        return self

    @model_validator(mode="after")
    def _groups_to_predict(self) -> Self:
        if self.comparison.predicts and not self.group:
            raise ValueError("comparison.predicts is about the groups of a random term, and the formula has none")
        return self

    @model_validator(mode="after")
    def _published_variant_exists(self) -> Self:
        if (name := self.publish.variant) and name not in self.variants:
            raise ValueError(f"publish.variant is {name!r}, which is no variant. {suggestion(name, self.variants)}")
        return self

    @model_validator(mode="after")
    def _partition_exists(self) -> Self:
        if self.periods and self.periods.column == self.segments:
            raise ValueError(f"{self.segments!r} cannot be the column of both segments and periods")
        for name in self.partition_columns:
            if self.column(name).derived:
                raise ValueError(f"{name!r} divides the rows, so it must be a column of the source, not a derived one")
        segment, period = self.partition.segment, self.partition.period
        if segment is not None and not self.segments:
            raise ValueError(f"the study has no `segments`, so it has no segment {segment!r}")
        if period and not self.periods:
            raise ValueError(f"the study has no `periods`, so it has no period {period}")
        if period and self.periods and (named := self.periods.named(period)) != period:
            raise ValueError(f"a period is named by its first day, so {period} must be {named}")
        return self

    @property
    def sources(self) -> dict[str, Source]:
        """All that it reads from outside, by key."""
        return {key: source for key in ("source", "score", "evaluate") if (source := getattr(self, key))}

    @property
    def partition_columns(self) -> tuple[str, ...]:
        """The columns of `segments` and `periods`."""
        return tuple(filter(None, (self.segments, self.periods.column if self.periods else None)))

    @property
    def is_partitioned(self) -> bool:
        """Whether it has `segments` or `periods`."""
        return bool(self.partition_columns)

    def of(self, partition: Partition) -> "Study":
        """The same study on the rows of one partition. A part of it that is left out stands for all."""
        Study.parse({"segments": self.segments, "periods": self.periods, "partition": partition})
        return self.model_copy(update={"partition": partition})

    @property
    def whole(self) -> "Study":
        """The study with no partition chosen."""
        return self.model_copy(update={"partition": Partition()})

    @property
    def names_one_model(self) -> bool:
        """Whether a segment and a period are chosen, as far as it has any."""
        segment, period = self.partition.segment, self.partition.period
        return (segment is not None, period is not None) == (bool(self.segments), bool(self.periods))

    def require_one_model(self) -> None:
        """Refuse to fit one model to the rows of several partitions."""
        if not self.names_one_model:
            keys = [key for key in ("segment", "period") if getattr(self, f"{key}s")]
            raise StudyError(
                f"The study has a model for each {' and '.join(keys)}. Choose one, with "
                f"{' and '.join(f'--{key}' for key in keys)} or, in Python, partition={dict.fromkeys(keys, '...')}."
            )

    @property
    def file_name(self) -> str:
        """A name for files about it or its partition, which any file system takes and keeps apart from others."""
        return ".".join(filter(None, (self.name, *self.partition.file_names)))

    @property
    def model(self) -> ModelSettings:
        """The family and its options alone."""
        return ModelSettings(**{key: getattr(self, key) for key in ModelSettings.model_fields}, **self.family_options)

    @property
    def group(self) -> str | None:
        """The column after the bar of the formula's random term, if it has one."""
        term = split_random_term(self.formula or "")
        return term.group if term else None

    @property
    def roles(self) -> dict[str, str]:
        """Role to column, for the columns that may have no hole."""
        named = {role: getattr(self, role) for role in ("key", "exposure", "weights", "trials", "event", "cluster")}
        if self.group != self.cluster:
            named["group"] = self.group
        return {role: column for role, column in named.items() if column is not None}

    @property
    def reserved(self) -> set[str]:
        """The columns that "." in a formula leaves out, besides the outcome."""
        reasons = map(reason_column, self.columns)
        return {*self.roles.values(), *self.auxiliary, *self.comparison.columns, *self.partition_columns, *reasons}

    def column(self, name: str) -> ColumnSettings:
        """What is declared about a column, which may be nothing."""
        return self.columns.get(name, _UNDECLARED)


_UNDECLARED = ColumnSettings()
