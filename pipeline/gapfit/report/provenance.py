"""What it takes to get the same numbers again. Nothing here says where or when the study was run."""

import io
import platform
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from ruamel.yaml import YAML

from gapfit.core.addresses import public
from gapfit.fitting import variants_of
from gapfit.graph.walk import Stage
from gapfit.report.blocks import Block, Cell, Listing, Text, names, table
from gapfit.report.findings import Findings
from gapfit.store.versions import library_versions
from gapfit.study import Study


def describe_reproduction(found: Findings) -> list[Block]:
    """The seed, the versions and the settings."""
    study = found.results.study
    note = "As a study file, with the defaults written out. The source of the data is left out."
    return [
        Text("Seed", f"The same data, libraries and settings give the same numbers. The seed is {study.seed}."),
        *_versions(found.versions),
        Listing("Settings", note, settings_text(study, found.results.stages)),
    ]


def settings_text(study: Study, stages: Mapping[str, Stage]) -> str:
    """The settings that any stage depends on, as a study file with no `source`, and with files by name alone."""
    keys = {key for stage in stages.values() for key in stage.keys} - {"source", "analysis", "suite", "columns"}
    settings = study.model_dump(mode="json", include=keys, exclude_none=True)
    settings = {key: settings.pop(key) for key in ("name", "formula") if key in settings} | settings
    if callable(study.analysis):
        settings["analysis"] = getattr(study.analysis, "__name__", type(study.analysis).__name__)
    elif study.analysis:
        settings["analysis"] = PurePath(study.analysis).name
    if study.suite:
        settings["suite"] = PurePath(public(study.suite)).name
    settings |= study.model_dump(mode="json", include={"columns"}, exclude_defaults=True)
    settings["variants"] = {
        name: _given(variant.method_settings | variant.fit_settings) for name, variant in variants_of(study).items()
    }
    yaml = YAML(typ="safe", pure=True)
    yaml.width, yaml.representer.sort_base_mapping_type_on_output = 110, False
    yaml.dump(_given(settings), text := io.StringIO())
    return text.getvalue()


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in (None, [], {})}


def _versions(versions: Mapping[str, str]) -> list[Block]:
    """The versions of the stages, if they are stored, and of the libraries."""
    libraries = {"Python": platform.python_version(), **library_versions()}
    stages = {"Stage": names(versions), "Version": [Cell(version, "code") for version in versions.values()]}
    note = "A version is a hash of a stage’s code, settings and inputs. That of raw is a hash of the data."
    return [
        *table("Stage versions", stages, note, 40),
        *table("Library versions", {"Library": names(libraries), "Version": libraries.values()}),
    ]
