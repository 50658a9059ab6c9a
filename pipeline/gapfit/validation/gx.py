"""Running suites in Great Expectations. Importing this module imports it, which takes seconds."""

import json
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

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
from great_expectations.expectations.expectation import (
    ColumnMapExpectation,
    ColumnPairMapExpectation,
    MulticolumnMapExpectation,
)
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.registry import list_registered_expectation_implementations

from gapfit.core import limits
from gapfit.core.formats import counted, short
from gapfit.errors import StudyError, suggestion
from gapfit.validation.tally import Tally

Suite = dict[str, Any]

_AGGREGATES = ("_count_", "_mean_", "_stdev_", "_proportion_")
_ACROSS_ROWS = ("_to_be_unique", "_increasing", "_decreasing", "_z_scores_to_be_less_than")
_RUN_OPTIONS = ("catch_exceptions", "result_format", "batch_id")


@dataclass(frozen=True)
class Finding:
    """How one expectation fared: a `note`, which never holds a cell's value, or the `unexpected` rows."""

    passed: bool
    note: str = ""
    unexpected: Tally = field(default_factory=Tally)

    def __add__(self, other: "Finding") -> "Finding":
        return Finding(self.passed and other.passed, self.note or other.note, self.unexpected + other.unexpected)

    @property
    def detail(self) -> str:
        """In words."""
        if self.note or not (found := self.unexpected).count:
            return self.note
        return counted(found.count, "unexpected value") + (f" ({found.which})" if len(found.first) else "")


def is_about_each_row(item: dict[str, Any]) -> bool:
    """Whether an expectation holds for a table exactly if it holds for each row by itself."""
    kind = type(_build(item, 0))
    return (
        issubclass(kind, ColumnMapExpectation | ColumnPairMapExpectation | MulticolumnMapExpectation)
        and kind.__module__.startswith("great_expectations.")  # what a user's own class compares is not known
        and not item["type"].endswith(_ACROSS_ROWS)
        and item.get("kwargs", {}).get("mostly", 1) == 1
        and "(" not in re.sub(r"col\(.*?\)", "", str(item.get("kwargs", {}).get("row_condition")))  # as in x.mean()
    )


def run_suite(frame: pd.DataFrame, suite: Suite, result_format: str, places: np.ndarray) -> list[Finding]:
    """A finding for each expectation, in order, from an in-memory context that contacts nothing and writes nothing.

    `places` are the positions by which the rows are named.
    """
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
    found = {result.expectation_config.meta["position"]: _finding(result, places) for result in results.results}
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


def _finding(result: Any, places: np.ndarray) -> Finding:
    trouble = result.exception_info or {}
    if trouble.get("raised_exception", bool(trouble)):  # if a metric raised, it is keyed by that metric
        return Finding(False, "it raised an error; check that its column is there and has the right type")
    figures = result.result or {}
    if count := figures.get("unexpected_count"):
        first = np.array(figures.get("partial_unexpected_index_list") or [])
        first = places[first] if first.dtype.kind == "i" else places[:0]
        return Finding(bool(result.success), unexpected=Tally(len(places), count, first))
    observed = figures.get("observed_value")
    if isinstance(observed, int | float) and any(part in result.expectation_config.type for part in _AGGREGATES):
        return Finding(bool(result.success), f"observed {short(observed)}")
    return Finding(bool(result.success))
