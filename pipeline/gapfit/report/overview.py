"""The report's sections on the study as a whole: its model and data, its checks, and what was decided."""

from gapfit.core import formats
from gapfit.report.blocks import Block, Cell, Particulars, Signatures, Text, checks_table, events_table
from gapfit.report.findings import Findings


def describe_model(found: Findings) -> list[Block]:
    """What was fitted, and to which table."""
    study, problem, profile = found.results.study, found.results.outline(), found.results["profile"]
    link = f", with the {problem.family.link} link" if len(problem.family.links) > 1 else ""
    family = "Your own analysis" if study.analysis else formats.in_words(study.family) + link
    predictors = f", and {formats.counted(len(problem.formula.predictors), 'predictor')}" if study.formula else ""
    kinds = {"weights": study.weights_are}
    entries = {
        "Formula": Cell(study.formula or "", "code"),
        "Family": Cell(family, detail=", ".join(f"{key} {value}" for key, value in study.family_options.items())),
        **{formats.in_words(role): Cell(column, "name", kinds.get(role) or "") for role, column in study.roles.items()},
        "Variants": Cell(", ".join(study.variants), "name"),
        "Named for publishing": Cell(study.publish.variant or "", "name"),
        "Segment": Cell(study.partition.segment or "", "name", f"of {study.segments}"),
        "Only rows where": Cell(study.where or "", "code"),
        "Data": Cell(formats.counted(profile.n_rows, "row") + predictors),
        "SHA-256 of the table": Cell(found.results["raw"].sha256, "code"),
    }
    return [Particulars("Model and data", {name: cell for name, cell in entries.items() if cell.text})]


def describe_sign_off(found: Findings) -> list[Block]:
    """What a signature would stand for, and room for it."""
    said = (
        f"This concerns {' and '.join(map(repr, found.chosen)) or 'the study'} on the table of section 1, with the "
        "verdict and the limits above. It holds for the report whose fingerprint is at the foot, and for no other."
    )
    decisions = ("Approved", "Approved with conditions", "Not approved")
    return [Text("Sign-off", said), Signatures("Sign-off", decisions, ("Developed by", "Validated by"))]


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
