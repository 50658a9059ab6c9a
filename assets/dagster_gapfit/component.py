"""Studies as a Dagster Component, for a project's `defs.yaml`."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import dagster as dg
from pydantic import Field
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from dagster_gapfit.definitions import build_definitions
from dagster_gapfit.specs import GapfitTranslator, StageData
from gapfit.errors import StudyError

Translate = Callable[[StageData], dg.AssetSpec]


class Translation(dg.Model):
    """Changes to assets' specs. A template can use `spec`, `study` and `stage`."""

    stages: list[str] = Field(default=["*"], description="The stages to change, such as scores or imputed/*")
    key: str | None = Field(default=None, description="The whole key, with slashes between its parts")
    key_prefix: str | None = None
    group_name: str | None = None
    description: str | None = None
    owners: list[str] | None = None
    tags: dict[str, str] | None = None
    metadata: dict[str, Any] | None = None
    automation_condition: str | None = Field(default=None, description="Such as {{ automation_condition.eager() }}")
    io_manager_key: str | None = Field(default=None, description="One of the project's IO managers, to write it")


def _filled(context: dg.ResolutionContext, value: Any) -> Any:
    """A value with its templates filled in. Other text stays text, where Dagster would make a number of "1.10"."""
    if isinstance(value, dict):
        return {key: _filled(context, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(context, each) for each in value]
    return context.resolve_value(value) if isinstance(value, str) and ("{{" in value or "{%" in value) else value


def _studies(context: dg.ResolutionContext, studies: list[Any]) -> list[Any]:
    """Dagster reads YAML 1.1, where `no` is false and 010 is 8. So an inline study is read again, as a file is."""
    if context.source_position_tree is None or not any(isinstance(study, dict) for study in studies):
        return _filled(context, studies)
    position = context.source_position_tree.position
    try:
        text = Path(position.filename).read_text("utf-8")
        # Dagster counts lines from 1, and the file may hold several components.
        starts = [node.start_mark.line for node in YAML(typ="safe", pure=True).compose_all(text)]
        documents = list(YAML(typ="safe", pure=True).load_all(text))
        own = documents[max(sum(start < position.start.line for start in starts) - 1, 0)]["attributes"]["studies"]
    except (OSError, YAMLError, LookupError, TypeError) as error:
        raise StudyError(
            f"An inline study in {position.filename} cannot be read as a study file would be "
            f"({type(error).__name__}). Move it to a file of its own, and list that file's name."
        ) from None
    return _filled(context, own)


def _translation(context: dg.ResolutionContext, given: Translation | list[Translation]) -> Translate:
    def translate(data: StageData) -> dg.AssetSpec:
        spec = data.spec
        for each in given if isinstance(given, list) else [given]:
            if any(fnmatchcase(data.stage, pattern) for pattern in each.stages):
                scope = {**context.scope, "spec": spec, "study": data.study, "stage": data.stage}
                inner = dg.ResolutionContext(
                    scope=scope, path=context.path, source_position_tree=context.source_position_tree
                )
                spec = _changed(spec, _filled(inner, each.model_dump(exclude={"stages"}, exclude_none=True)))
        return spec

    return translate


def _changed(spec: dg.AssetSpec, changes: dict[str, Any]) -> dg.AssetSpec:
    path = str(changes.pop("key")).split("/") if "key" in changes else spec.key.path
    prefix = str(changes.pop("key_prefix")).split("/") if "key_prefix" in changes else []
    if "io_manager_key" in changes:
        spec = spec.with_io_manager_key(changes.pop("io_manager_key"))
    tags = {name: str(value) for name, value in changes.pop("tags", {}).items()}
    spec = spec.merge_attributes(tags=tags, metadata=changes.pop("metadata", {}))
    return spec.replace_attributes(key=dg.AssetKey([*prefix, *path]), **changes)


@dataclass
class GapfitComponent(dg.Component, dg.Resolvable, GapfitTranslator):
    """Fit, retrain, publish and score models of data with missing values.

    A subclass can override `get_asset_spec`, as in a `GapfitTranslator`.
    """

    studies: Annotated[
        list[str | dict[str, Any]],
        dg.Resolver(_studies, description="Study files, or mappings of their keys. Paths are relative to defs.yaml."),
    ]
    translation: Annotated[
        Translate | None,
        dg.Resolver(
            _translation,
            model_field_type=Translation | list[Translation],
            description="Sets the assets' keys, groups, owners, tags, automation conditions and IO managers.",
        ),
    ] = None

    def get_asset_spec(self, data: StageData) -> dg.AssetSpec:
        """One asset's spec, with the `translation` applied."""
        return self.translation(data) if self.translation else data.spec

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """See `build_definitions`."""
        return build_definitions(*self.studies, folder=context.path, translator=self)
