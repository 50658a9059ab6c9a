"""The report's verdict: which variants to use, what failed, and which conclusions depend on the variant."""

from collections.abc import Mapping

import pandas as pd

from gapfit.core.records import Check
from gapfit.evaluation.comparison.result import Comparison
from gapfit.pooling.pooled import Pooled
from gapfit.report.blocks import FAILED, WARNING, Block, Card, Cards, Text, names, result_of, table
from gapfit.report.findings import Findings

_QUESTIONS = {"prediction": "What will happen to a new case?", "inference": "What does each term do?"}


def describe_verdict(found: Findings) -> list[Block]:
    """One variant for each of the two questions, and what needs attention."""
    advice, results = found.advice, found.results
    answers = {"prediction": advice.prediction, "inference": advice.inference}
    cards = tuple(
        Card(f"For {use}", _QUESTIONS[use], answer.variant or "No variant", answer.evidence, bool(answer.variant))
        for use, answer in answers.items()
    )
    trouble = describe_trouble(results["pooled"], results["comparison"], found.checks)
    return [Cards("Verdict", cards), *(trouble or [Text("Checks", "Every variant ran, and every check passed.")])]


def describe_changes(changes: pd.DataFrame) -> list[Block]:
    """The terms whose sign or significance differs between variants."""
    changes = changes.sort_values("change", key=lambda change: change == "sign", kind="stable")
    sign_differs = (changes["change"] != "significance").to_numpy(bool)
    significance_differs = (changes["change"] != "sign").to_numpy(bool)
    columns = {
        "Term": names(changes["term"]),
        "What changes": changes["change"],
        "Significant in": changes["significant"].where(significance_differs, ""),
        "Not significant in": changes["not_significant"].where(significance_differs, ""),
        "Positive in": changes["positive"].where(sign_differs, ""),
        "Negative in": changes["negative"].where(sign_differs, ""),
    }
    return table("Conclusions that depend on the variant", columns, "Significance is at 5%.", 8)


def describe_trouble(pooled: Pooled, comparison: Comparison, checks: Mapping[str, tuple[Check, ...]]) -> list[Block]:
    """Each variant that failed, and each check that did not pass."""
    found = [(FAILED, name, why) for name, why in pooled.failures.items()]
    found += [
        (WARNING, name, f"It is not in the comparison. {why}")
        for name, why in comparison.failures.items()
        if name not in pooled.failures
    ]
    found += [(result_of(c), stage, c.message) for stage in checks for c in checks[stage] if not c.passed]
    columns = dict(zip(("Result", "Where", "What is wrong"), zip(*found, strict=True), strict=False))
    return table("Needs attention", columns)
