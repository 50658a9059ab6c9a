"""The report's sections on the study as a whole: its model and data, its checks, and what was decided."""

from gapfit.core import formats
from gapfit.ingest.hashing import content_hash
from gapfit.report.blocks import Block, Cell, Particulars, Text, checks_table, events_table
from gapfit.report.findings import Findings


def describe_model(found: Findings) -> list[Block]:
    """What was fitted, and to which table."""
    study = found.results.study
    family = "a custom analysis" if study.analysis else study.family.replace("_", " ")
    entries = {
        "Formula": Cell(study.formula or "", "code"),
        "Family": Cell(family + (f", {study.link} link" if study.link else "")),
        **{formats.in_words(role): Cell(column, "name") for role, column in study.roles.items()},
        "SHA-256 of the table": Cell(content_hash(found.results["raw"].frame), "code"),
    }
    return [Particulars("Model and data", {name: cell for name, cell in entries.items() if cell.text})]


def describe_checks(found: Findings) -> list[Block]:
    """Every check."""
    checks = found.checks | {"report": (found.all_ran,)}
    passed = [check.passed for each in checks.values() for check in each]
    said = f"{sum(passed)} of {formats.counted(len(passed), 'check')} passed. Those on the data must pass before "
    said += "anything is fitted; those on the imputations and the fits are warnings."
    return [Text("Checks", said), *checks_table(checks)]


def describe_decisions(found: Findings) -> list[Block]:
    """What was dropped, merged or repaired."""
    return events_table(found.events) or [Text("Decisions", "Nothing was dropped, merged or repaired.")]
