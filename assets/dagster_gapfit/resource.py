"""The settings that the launchpad can override, and the run that a Dagster run's steps share."""

from pathlib import Path

import dagster as dg
from pydantic import Field, PrivateAttr

from gapfit.errors import StudyError
from gapfit.fitting import variants_of
from gapfit.graph.loading import load_study
from gapfit.graph.runs import Run
from gapfit.study import Study

_PLANNED = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
_MATERIALIZED = dg.DagsterEventType.ASSET_MATERIALIZATION


class StudyResource(dg.ConfigurableResource):
    """Overrides of one study's settings. Versions follow them, just as if the study file had changed."""

    m: int | None = Field(default=None, description="Imputations, for every variant that makes several.")
    iterations: int | None = Field(default=None, description="Sweeps, for every variant that runs chains.")
    seed: int | None = Field(default=None, description="The seed of all random draws.")
    force: bool = Field(default=False, description="Recompute the selected assets even if they are stored.")
    scheduler: str | None = Field(default=None, description="The address of a Dask scheduler to run on.")
    store: str | None = Field(default=None, description="The store's absolute path or URL.")

    _runs: dict[str, Run] = PrivateAttr(default_factory=dict)

    def apply(self, study: Study) -> Study:
        """The study with these overrides."""
        if self.store and "://" not in self.store and not Path(self.store).expanduser().is_absolute():
            raise StudyError(
                f"The store {self.store!r} would depend on the folder that a run starts in. Give an absolute path "
                "or a URL, or set `store` in the study."
            )
        keys = {key: value for key in ("seed", "scheduler", "store") if (value := getattr(self, key)) is not None}
        options = {key: value for key in ("m", "iterations") if (value := getattr(self, key)) is not None}
        variants = {
            name: study.variants[name] | {key: options[key] for key in type(v.options).model_fields if key in options}
            for name, v in variants_of(study).items()
        }
        return load_study({**dict(study), **keys, "variants": variants})

    def run(self, study: Study, run_id: str) -> Run:
        """The run of this study. Steps in one process share it, and so the results that it has in memory."""
        if run_id not in self._runs:
            self._runs[run_id] = Run(self.apply(study), run_id, force=self.force)
        return self._runs[run_id]

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        """Release the run's versions to `gapfit gc`, unless other processes still have steps of it to run."""
        if context.instance is None or context.run is None:
            return
        for run_id, run in self._runs.items():
            planned, done = (_assets(context.instance, run_id, kind) for kind in (_PLANNED, _MATERIALIZED))
            if not any(key.path[0] == run.study.name for key in planned - done):
                run.finish()


def _assets(instance: dg.DagsterInstance, run_id: str, kind: dg.DagsterEventType) -> set[dg.AssetKey]:
    records = instance.get_records_for_run(run_id, of_type=kind).records
    return {record.asset_key for record in records if record.asset_key}
