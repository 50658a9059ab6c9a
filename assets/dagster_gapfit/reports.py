"""The report as a file that a browser can open."""

import hashlib
import io
import logging
from contextlib import suppress
from pathlib import Path

from dagster_gapfit.cli.outputs import is_page
from gapfit.errors import DamagedError
from gapfit.graph.runs import Run
from gapfit.study import Study


def report_file(study: Study) -> str:
    """Where, within the store, the latest report of a study or of one of its partitions is."""
    return f"reports/{study.file_name}.html"


def write_report(run: Run, log: logging.Logger, *, is_latest: bool) -> str:
    """Write the page beside its stage's result, where `gapfit gc` knows it by its name, and return its address."""
    files, page = run.store.files, run["report"].html.encode()
    own = f"{run.store.folder('report', run.versions()['report'])}/{_copy_name(page)}"
    for path in (own, report_file(run.study))[: 1 + is_latest]:
        if (before := files.read(path)) and path != own and not is_page(io.BytesIO(before)):
            log.warning(f"{files.address(path)} is not gapfit's report, so it was left as it is.")
        elif before != page:
            files.write(path, page)
    return Path(files.root, own).as_uri() if files.is_local else files.address(own)


def _copy_name(page: bytes) -> str:
    return f"report-{hashlib.sha256(page).hexdigest()[:12]}.html"


def is_reported(run: Run, stage: str) -> bool:
    """Whether the latest report was made from this run's version of a stage. Its copy lies beside its manifest."""
    store = run.store
    if not (page := store.files.read(report_file(run.study))):
        return False
    name, own = _copy_name(page), run.versions()
    versions = [own["report"]] if stage == "report" else store.files.names(f"{store.home}/report")
    for version in versions:
        with suppress(DamagedError):
            manifest = store.files.read(f"{store.folder('report', version)}/{name}") and store.manifest(
                "report", version
            )
            if manifest and {**manifest.inputs, "report": version}.get(stage) == own[stage]:
                return True
    return False


def withdraw_report(run: Run) -> None:
    """Remove the latest report, which is no longer about the source as it is. Its copy beside the result stays."""
    path = report_file(run.study)
    if (page := run.store.files.read(path)) and is_page(io.BytesIO(page)):
        run.store.files.remove(path)
