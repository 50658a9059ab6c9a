"""The settings that the launchpad can override."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field, PrivateAttr

from gapfit.errors import StudyError
from gapfit.fitting import variants_of
from gapfit.graph.loading import load_study
from gapfit.study import Source, Study

if TYPE_CHECKING:
    from dagster_gapfit.sessions import Session

_UNCHANGED = "unchanged"


class StudyResource(dg.ConfigurableResource):
    """Overrides of one study's settings. Versions follow them, just as if the study file had changed.

    A run whose launchpad changes `source`, `m`, `iterations` or `seed` is an experiment, and publishes only if asked.
    """

    source: Any = Field(default=None, description="Another source: a path or URL, or a mapping as in the study.")
    m: Any = Field(default=None, description="Imputations, for every variant that makes several: a number, or auto.")
    iterations: Any = Field(default=None, description="Sweeps, for every variant that runs chains: a number, or auto.")
    seed: int | None = Field(default=None, description="The seed of all random draws.")
    publish: bool | None = Field(
        default=None, description="Whether the model may be published. By default it may, unless this is an experiment."
    )
    force: bool = Field(default=False, description="Recompute the selected assets even if they are stored.")
    scheduler: str | None = Field(default=None, description="The address of a Dask scheduler to run on.")
    store: str | None = Field(default=None, description="The store's absolute path or URL.")

    _sessions: dict[tuple[str, str], "Session"] = PrivateAttr(default_factory=dict)

    def apply(self, study: Study, folder: Path | None = None) -> Study:
        """The study with these overrides. A relative `source` starts from `folder`."""
        given = {key: _value(getattr(self, key)) for key in type(self).model_fields}
        given = {key: value for key, value in given.items() if value is not None}
        if not given.keys() - {"force", "publish"}:
            return study
        store = given.get("store")
        if store and "://" not in store and not Path(store).expanduser().is_absolute():
            raise StudyError(
                f"The store {store!r} would depend on the folder that a run starts in. Give an absolute path "
                "or a URL, or set `store` in the study."
            )
        keys: dict[str, Any] = {key: given[key] for key in ("seed", "scheduler", "store") if key in given}
        if "source" in given:
            keys["source"] = _other_source(study.source, given["source"])
        options = {key: given[key] for key in ("m", "iterations") if key in given}
        variants = {
            name: study.variants[name] | {key: options[key] for key in type(v.options).model_fields if key in options}
            for name, v in variants_of(study).items()
        }
        return load_study({**dict(study), **keys, "variants": variants}, folder)

    @property
    def sessions(self) -> dict[tuple[str, str], "Session"]:
        """What the steps in this process share, by run and study."""
        return self._sessions

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        """End this process's part in the run."""
        while self._sessions:
            self._sessions.popitem()[1].close()


def launchable(declared: StudyResource) -> dg.ResourceDefinition:
    """The resource as Dagster gets it. The launchpad hides a key whose default is null, so those get a word."""
    fields = {}
    for key, field in StudyResource.model_fields.items():
        is_shown = (given := getattr(declared, key)) is not None and not hasattr(given, "get_value")
        fields[key] = dg.Field(Any, given if is_shown else _UNCHANGED, description=field.description)

    @dg.resource(config_schema=fields, description="Overrides of the study's settings.")
    def overrides(context: dg.InitResourceContext) -> Iterator[StudyResource]:
        given: dict[str, Any] = {
            key: dg.EnvVar(value["env"]).get_value() if isinstance(value, dict) and "env" in value else value
            for key, value in context.resource_config.items()
            if value not in (None, _UNCHANGED)
        }
        resource = StudyResource(**given)
        try:
            yield resource
        finally:
            resource.teardown_after_execution(context)

    return overrides


def changes(declared: Study, launched: Study) -> list[str]:
    """What makes a run an experiment: the keys in which its study differs from the one that is declared."""

    def decisive(study: Study) -> dict[str, Any]:
        options = [variant.options for variant in variants_of(study).values()]
        each = {key: [getattr(given, key, None) for given in options] for key in ("m", "iterations")}
        return {"source": study.source and study.source.model_dump(), "seed": study.seed, **each}

    before, after = decisive(declared), decisive(launched)
    return [key for key in before if before[key] != after[key]]


def _value(given: Any) -> Any:
    """A field's value, which in code may be `dg.EnvVar`'s."""
    return given.get_value() if hasattr(given, "get_value") else given


def _other_source(own: Source | None, given: Any) -> Source:
    """A file of the same kind as the study's own is read with the same options."""
    source = Source.parse(given, "source")
    if source.asset and source != own:
        raise StudyError("The launchpad's source is a path or a query: another asset would be another graph.")
    if isinstance(given, str) and own and own.path and Path(own.path).suffixes == Path(given).suffixes:
        return own.model_copy(update={"path": source.path})
    return source
