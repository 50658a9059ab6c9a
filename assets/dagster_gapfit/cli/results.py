"""What `gapfit run` prints, and the files that it leaves in `--out`."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import IO

import pandas as pd

from dagster_gapfit.cli import display
from dagster_gapfit.cli.launching import Outcome
from dagster_gapfit.cli.outputs import is_free, is_page, is_within, require_free
from dagster_gapfit.home import local_folder
from dagster_gapfit.reports import report_file
from dagster_gapfit.traits import WITH_CHAMPION
from gapfit.core.atomic import write_atomically
from gapfit.core.formats import number
from gapfit.design.learning import FILLED
from gapfit.errors import CheckError, GapfitError, StoreError
from gapfit.fitting import variants_of
from gapfit.fitting.points import KIND
from gapfit.graph.runs import Run
from gapfit.ingest.export import csv_bytes
from gapfit.models import family_for
from gapfit.pooling.pooled import Pooled
from gapfit.recommendation import recommend
from gapfit.report.contributions import scorecards
from gapfit.report.selection import kept_by_variant
from gapfit.scoring.building import why_unscorable
from gapfit.study import Study

_FILES = ("coefficients.csv", "fits.csv", "comparison.csv", "tests.csv", "report.html")
_POINTS, _GROUPS, _RELATIVITIES, _RECORD = "scorecard.csv", "group_effects.csv", "relativities.csv", "run.json"
_OF_SOME_FITS = (
    _POINTS,
    _GROUPS,
    _RELATIVITIES,
    "selection.csv",
    "path.csv",
    "path_estimates.csv",
    "by_variable.csv",
    "roc.csv",
)
_ACROSS = 4  # variants in one table


def conclude(study: Study, outcome: Outcome, out: Path | None, *, shown: bool = True) -> BaseException | None:
    """Show a run's results and write its files. The error that it ended with, if any, has the values at fault."""
    stored = Run(study, outcome.run_id)
    try:
        if "report" in outcome.stages:
            stored.pin(outcome.stages["raw"].version)
            if shown:
                show(stored, outcome)
            report = write(stored, outcome, out)
            if shown:
                display.console.print(f"\nReport: {display.plain(report)}", soft_wrap=True)
        elif out:
            write_files(study, outcome, out)
        if isinstance(outcome.error, CheckError) and "validated" in outcome.stages and "design" not in outcome.stages:
            stored.pin(outcome.stages["raw"].version)
            return CheckError(stored.with_values(outcome.error.marked))
    finally:
        stored.finish()
    return outcome.error


def show(run: Run, outcome: Outcome) -> None:
    """The variants side by side, and what to make of them."""
    pooled, comparison = run["pooled"], run["comparison"]
    if len(pooled.fits):
        display.heading(f"{run.study.name}: {run.study.formula or 'your analysis'}")
        _coefficients(pooled)
        if len(pooled.selection):
            display.heading("What was kept")
            display.table(kept_by_variant(pooled.selection).reset_index())
        display.heading("Fit")
        display.table(_fit_table(pooled, comparison.metrics))
    advice = recommend(run["profile"], pooled, comparison)
    for purpose, choice in (("prediction", advice.prediction), ("inference", advice.inference)):
        display.heading(f"For {purpose}: {choice.variant or 'no variant can be recommended'}")
        display.sentences(choice.evidence)
    decided = [event.message for name in ("raw", "validated") for event in run.events(name)]
    decided += [event.message for event in run.events("design")]
    if decided:
        display.heading("How the data was read")
        display.sentences(decided[:12] + ([f"The report lists {len(decided) - 12} more."] * (len(decided) > 12)))
    said = (*pooled.failures.values(), " ".join(outcome.said("model")), *outcome.said(*WITH_CHAMPION))
    if warnings := {why: name for name, why in outcome.warnings if why not in said}:
        display.heading("Warnings")
        display.sentences((f"{name}: {why}" for why, name in warnings.items()), "yellow")
    if why := why_unscorable(run.study):
        display.heading("No model is published")
        display.sentences([why])
    elif decision := outcome.said("model"):
        display.heading(decision[0])
        named = run.study.publish.variant
        differs = named and named != advice.prediction.variant
        which = [f"This run's model scores with {named!r}, as `publish.variant` says."] if differs else []
        display.sentences([*decision[1:], *which, *outcome.said(*WITH_CHAMPION)])


def _coefficients(pooled: Pooled) -> None:
    estimates, errors = pooled.side_by_side(), pooled.side_by_side("std_error")
    cells = estimates.map(display.cell) + errors.map(lambda error: "" if pd.isna(error) else f" ({number(error, 3)})")
    for row in pooled.coefficients[pooled.coefficients["estimate"].isna()].itertuples():
        cells.loc[row.term.replace(FILLED, ""), row.variant] = "no estimate"
    for start in range(0, cells.shape[1], _ACROSS):
        some = cells.iloc[:, start : start + _ACROSS]
        display.table(some[(some != "").any(axis=1)].reset_index(names="estimate (std. error)"), right=True)
    bounded = (
        pooled.coefficients.dropna(subset="estimate").query("note != ''").groupby(["base_term", "note"], sort=False)
    )
    display.sentences(f"{term}, in {', '.join(own['variant'])}: {note}" for (term, note), own in bounded)


def _fit_table(pooled: Pooled, metrics: pd.DataFrame) -> pd.DataFrame:
    table = pooled.fits.set_index("variant")[["n_rows", "m", "r_squared"]].set_axis(["rows", "m", "R²"], axis=1)
    held_out = metrics[metrics["rows"] == "all"]
    for metric in held_out["metric"].unique()[:2]:
        table = table.join(
            held_out[held_out["metric"] == metric].set_index("variant")["value"].rename(f"held-out {metric}")
        )
    slopes = {"valid": "valid under MAR", "complete_cases": "complete rows only", "selection": "selection model"}
    table["slopes"] = [slopes.get(kind, kind) for kind in pooled.fits["inference"]]
    table["slopes"] = table["slopes"].where(pooled.fits["has_intervals"].to_numpy(), "prediction only")
    return table.reset_index()


def prepare(out: Path, study: Study, files: Iterable[str] = ()) -> None:
    """Make the folder ready for a run's files. Nothing is removed unless all of them can be written."""
    hashes = _recorded(out)
    has_points = any(variant.fit_name == KIND for variant in variants_of(study).values())
    some = [_POINTS] * has_points + [_GROUPS] * bool(study.group) + [_RELATIVITIES] * bool(family_for(study).ratio)
    for name in (*_FILES, *some, *files, _RECORD):
        require_free(out / name, partial(_is_own, name, hashes), study)
    out.mkdir(parents=True, exist_ok=True)
    clear(out)


def clear(out: Path, but: str | None = None) -> None:
    """Remove an earlier run's files, so that a run that fails does not seem to have left them."""
    if (hashes := _recorded(out)) is None:
        return
    for name in (*_FILES, *(name for name in _OF_SOME_FITS if name in hashes), _RECORD):
        if is_free(str(out / name), partial(_is_own, name, hashes)) and not (but and is_within(str(out / name), but)):
            (out / name).unlink(missing_ok=True)


def _recorded(out: Path) -> dict[str, str] | None:
    """The hashes of the files that an earlier run left, if the folder's `run.json` is that run's."""
    try:
        record = json.loads((out / _RECORD).read_bytes())
        return dict(record["files"]) if record.keys() == {"stages", "run_id", "error", "files"} else None
    except (OSError, ValueError, AttributeError, TypeError):
        return None


def _is_own(name: str, hashes: Mapping[str, str] | None, file: IO[bytes]) -> bool:
    return hashes is not None and (name == _RECORD or hashlib.sha256(file.read()).hexdigest() == hashes.get(name))


def write_files(study: Study, outcome: Outcome, out: Path, files: Mapping[str, bytes] = {}) -> None:
    """Write `run.json` and then the files that it lists, so that those of a killed run are known too."""
    error = outcome.error
    record = {
        "stages": [asdict(stage) for stage in outcome.stages.values()],
        "run_id": outcome.run_id,
        "error": error.recorded if isinstance(error, GapfitError) else error and str(error),
        "files": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    prepare(out, study, files)  # again, since a run may take hours
    for name, data in {_RECORD: json.dumps(record, indent=1).encode(), **files}.items():
        write_atomically(out / name, data)


def write(run: Run, outcome: Outcome, out: Path | None) -> Path:
    """Write the tables and the report to `out` or, given none, just the report to the local store. Returns its path."""
    report = out / "report.html" if out else local_folder(run.study.store) / report_file(run.study)
    page = run["report"].html.encode()
    if out:
        pooled = run["pooled"]
        tables = {"coefficients": pooled.coefficients, "fits": pooled.fits, "tests": pooled.tests}
        tables["comparison"] = (comparison := run["comparison"]).metrics
        tables |= {name: table for name in ("by_variable", "roc") if len(table := getattr(comparison, name))}
        if len(pooled.selection):
            along = {name: run[f"fits/{name}"].path_estimates for name in pooled.selection["variant"].unique()}
            tables |= {"selection": pooled.selection, "path": pooled.path}
            tables["path_estimates"] = pd.concat(along, names=["variant", None]).reset_index("variant")
        files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
        if len(relativities := run["effects"].relativities):
            files[_RELATIVITIES] = csv_bytes(relativities)
        if run.study.group and len(pooled.fits):
            effects = {name: run[f"fits/{name}"].group_effects for name in pooled.fits["variant"]}
            files[_GROUPS] = csv_bytes(pd.concat(effects, names=["variant", None]).reset_index("variant"))
        if points := {name: table for name, (_, table) in scorecards(run).items()}:
            files[_POINTS] = csv_bytes(pd.concat(points, names=["variant", None]).reset_index("variant"))
        write_files(run.study, outcome, out, files | {report.name: page})
    elif is_free(str(report), is_page):
        write_atomically(report, page)
    else:
        raise StoreError(f"{report} is in the way: it is not gapfit's report. Move it, or name a folder with --out.")
    return report
