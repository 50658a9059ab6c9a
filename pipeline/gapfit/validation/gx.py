"""Running suites in Great Expectations. Importing this module imports it, which takes seconds."""

import json
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import fsspec
import great_expectations as gx
import numpy as np
import pandas as pd
from great_expectations.data_context.data_context.context_factory import project_manager
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.exceptions import DataContextRequiredError, SuiteParameterError
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.registry import list_registered_expectation_implementations

from gapfit.core import limits
from gapfit.core.formats import counted, data_rows, short
from gapfit.errors import StudyError, suggestion

Suite = dict[str, Any]

_AGGREGATES = ("_count_", "_mean_", "_stdev_", "_proportion_")
_RUN_OPTIONS = ("catch_exceptions", "result_format", "batch_id")


class Finding(NamedTuple):
    """How one expectation fared. `detail` holds counts, row numbers and aggregates, never a cell's value."""

    passed: bool
    detail: str


def run_suite(frame: pd.DataFrame, suite: Suite, result_format: str) -> list[Finding]:
    """A finding for each expectation, in order, from an in-memory context that contacts nothing and writes nothing."""
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        analytics_enabled=False,
        progress_bars=ProgressBarsConfig(globally=False),
    )
    try:  # Great Expectations works in one global context, which may be a host project's own: put it back afterwards
        before = project_manager.get_current_project()
    except DataContextRequiredError:
        before = None
    items = suite["expectations"]
    try:
        context = gx.get_context(project_config=config, mode="ephemeral")
        asset = context.data_sources.add_pandas("gapfit").add_dataframe_asset("table")
        batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": frame})
        results: Any = batch.validate(
            gx.ExpectationSuite(name="gapfit", expectations=[_build(item, n) for n, item in enumerate(items)]),
            result_format={"result_format": result_format, "partial_unexpected_count": 5},
            expectation_parameters=suite.get("suite_parameters"),
        )
    except SuiteParameterError as error:
        raise StudyError(f"In the suite: {error}. Give it a value under `suite_parameters`.") from None
    finally:
        project_manager.set_project(before)
    found = {result.expectation_config.meta["position"]: _finding(result) for result in results.results}
    return [found.get(position, Finding(False, "it was not evaluated")) for position in range(len(items))]


def read_suite(place: str) -> Suite:
    """The user's suite, or a `StudyError` unless each of its expectations can be run."""
    name = PurePosixPath(place.partition("?")[0]).name  # a URL may hold a secret
    try:
        with fsspec.open(place, "rb") as file:
            text = file.read(limits.STUDY_BYTES + 1)
    except (OSError, ValueError, ImportError) as error:
        raise StudyError(f"Cannot open the suite {name} ({type(error).__name__}). Check the key `suite`.") from None
    limits.require_at_most(len(text), limits.STUDY_BYTES, f"bytes or more in the suite {name}", "Is it the data?")
    try:
        suite = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StudyError(f"The suite {name} is not valid JSON: {error}.") from None
    items = suite.get("expectations") if isinstance(suite, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise StudyError(f"The suite {name} needs a list of `expectations`, as `suite.to_json_dict()` writes.")
    if any("expectation_type" in item for item in items):
        raise StudyError(
            f"The suite {name} is in the format of Great Expectations 0.18. Save it with version 1, "
            "in which each expectation has a `type` in place of its `expectation_type`."
        )
    known = list_registered_expectation_implementations()
    for position, item in enumerate(items):
        where = f"In the suite {name}, expectation {position + 1}"
        if (kind := item.get("type")) not in known:
            raise StudyError(f"{where} has the unknown type {kind!r}. {suggestion(kind, known)}")
        try:
            item["severity"] = _build(item, position).severity.value
        except Exception as error:  # Great Expectations has no common root for these
            raise StudyError(f"{where} ({kind}) is not valid: {' '.join(str(error).split())}") from None
    return suite


def _build(item: dict[str, Any], position: int) -> Any:
    """An expectation that knows its place, as results come back in another order."""
    arguments = {key: value for key, value in item.get("kwargs", {}).items() if key not in _RUN_OPTIONS}
    severity: Any = item.get("severity") or "critical"
    configuration = ExpectationConfiguration(item["type"], arguments, severity=severity)
    return configuration.to_domain_obj().copy(update={"meta": {"position": position}})


def _finding(result: Any) -> Finding:
    trouble = result.exception_info or {}
    if trouble.get("raised_exception", bool(trouble)):  # if a metric raised, it is keyed by that metric
        return Finding(False, "it raised an error; check that its column is there and has the right type")
    figures = result.result or {}
    if count := figures.get("unexpected_count"):
        first = np.array(figures.get("partial_unexpected_index_list") or [])
        where = f" ({data_rows(first, count)})" if first.dtype.kind == "i" else ""
        return Finding(bool(result.success), f"{counted(count, 'unexpected value')}{where}")
    observed = figures.get("observed_value")
    shown = isinstance(observed, int | float) and any(part in result.expectation_config.type for part in _AGGREGATES)
    return Finding(bool(result.success), f"observed {short(observed)}" if shown else "")
