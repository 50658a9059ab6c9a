"""Studies as a Dagster Component, for a project's `defs.yaml`."""

from typing import Any

import dagster as dg
from pydantic import Field

from dagster_gapfit.definitions import build_definitions


class GapfitComponent(dg.Component, dg.Model, dg.Resolvable):
    """Fit, retrain, publish and score models of data with missing values."""

    studies: list[str | dict[str, Any]] = Field(
        description="Study files, or mappings of their keys. Paths are relative to defs.yaml."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """See `build_definitions`."""
        return build_definitions(*self.studies, folder=context.path)
