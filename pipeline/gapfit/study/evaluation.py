"""Settings for comparing variants and for simulating holes."""

from gapfit.study.base import Settings


class ComparisonSettings(Settings):
    """The `comparison` block. Folds follow `group` or `time` if one is named."""

    group: str | None = None
    time: str | None = None


class SimulationSettings(Settings):
    """The `simulation` block."""
