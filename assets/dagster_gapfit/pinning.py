"""Which data a step works on.

Dagster's IO managers hand a step the latest output, which may be another run's. Here a step finds the version of
`raw` that belongs to its own run, and every other version follows from that.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy

import dagster as dg

from dagster_gapfit.names import asset_key, resource_key
from gapfit.core.interrupts import interruptible
from gapfit.errors import GapfitError, StoreError
from gapfit.graph.runs import Run, recipe_version
from gapfit.study import Study

VERSION, RECIPE, REUSED, ERROR = "gapfit/version", "gapfit/recipe", "gapfit/reused", "gapfit/error"
"""Metadata keys: a result's version, the hash of its code and settings, whether it was reused, an error's class."""

RAISED: ContextVar[list[GapfitError]] = ContextVar("RAISED")
"""A program that executes a job in its own process sets this, to get the errors whole: Dagster's log has no cells."""


@contextmanager
def study_run(context: dg.AssetExecutionContext, study: Study, *, pinned: bool = True) -> Iterator[Run]:
    """The gapfit run for a step, with its data pinned unless the step reads the source itself.

    An error of gapfit's fails the step with its message, and no traceback to read through.
    """
    logger, handler = logging.getLogger("gapfit"), _StepLog(context.log)
    logger.addHandler(handler)
    try:
        with interruptible():
            run = getattr(context.resources, resource_key(study)).run(study, context.run.run_id)
            if pinned and not run.versions():
                run.pin(_raw_version(context, run))
            yield run
    except GapfitError as error:
        RAISED.get([]).append(copy(error))
        # Dagster stores every error in the chain, even one that `from None` hides.
        error.args, error.__cause__, error.__context__ = (error.recorded,), None, None
        retry = isinstance(error, StoreError)
        raise dg.Failure(error.recorded, metadata={ERROR: type(error).__name__}, allow_retries=retry) from None
    finally:
        logger.removeHandler(handler)


class _StepLog(logging.Handler):
    """Copies what gapfit logs, tracebacks and all, into a step's log."""

    def __init__(self, log: logging.Logger) -> None:
        super().__init__()
        self.log = log

    def emit(self, record: logging.LogRecord) -> None:
        self.log.log(record.levelno, self.format(record))


def _materializations(context: dg.AssetExecutionContext, run_id: str) -> dict[dg.AssetKey, dg.AssetMaterialization]:
    records = context.instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION).records
    return {found.asset_key: found for record in records if (found := record.asset_materialization)}


def _raw_version(context: dg.AssetExecutionContext, run: Run) -> str:
    """From this run, else the runs that it re-executes, else the last before the first of them was created."""
    key, dagster_run = asset_key(run.study, "raw"), context.run
    while not (found := _materializations(context, dagster_run.run_id).get(key)):
        parent = dagster_run.parent_run_id and context.instance.get_run_by_id(dagster_run.parent_run_id)
        if not parent:
            found = _latest_before(context, key, dagster_run.run_id)
            break
        dagster_run = parent
    if found is None or VERSION not in found.metadata:
        raise StoreError(f"{key.to_user_string()} has not been materialized. Materialize it too.")
    if found.metadata[RECIPE].value != recipe_version(run.study, run.stages["raw"]):
        raise StoreError(f"{key.to_user_string()} was read with other code or settings. Materialize it too.")
    return str(found.metadata[VERSION].value)


def _latest_before(context: dg.AssetExecutionContext, key: dg.AssetKey, run_id: str) -> dg.AssetMaterialization | None:
    """The cut-off is the run's first event, so that all its steps agree, in whichever process they ask."""
    first = context.instance.get_records_for_run(run_id, limit=1).records[0]
    before = dg.AssetRecordsFilter(key, before_timestamp=first.timestamp)
    records = context.instance.fetch_materializations(before, limit=1).records
    return records[0].asset_materialization if records else None
