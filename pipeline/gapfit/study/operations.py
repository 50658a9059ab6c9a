"""Settings for running a study in production."""

from gapfit.study.base import Settings


class Schedule(Settings):
    """When to retrain."""


class PublishSettings(Settings):
    """The `publish` block."""


class DriftSettings(Settings):
    """The `drift` block."""
