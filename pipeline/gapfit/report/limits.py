"""The report's section on what the model rests on, and what has not been shown of it."""

from gapfit.errors import listing
from gapfit.pooling.levels import FEWEST_ROWS
from gapfit.report.blocks import Block, Cell, Particulars, Text
from gapfit.report.findings import Findings
from gapfit.report.verdict import describe_changes

_NAMED = 3
_ASSUMED = {
    "valid": "hold only if the holes are missing at random, which no test on the data can show",
    "doubtful": "are doubtful even if the holes are missing at random: see the verdict",
    "complete_cases": "hold only if being complete does not depend on the outcome, given the predictors",
    "selection": "hold only if its model of which rows have an outcome is right",
    "biased": "are biased as estimates of each term’s effect, even if the holes are random",
}


def describe_limits(found: Findings) -> list[Block]:
    """Each limit that applies to this study, and the conclusions that depend on the variant."""
    limits = {
        "Holes": _holes(found),
        "Blanks as evidence": _blanks(found),
        "Rows left out": _rows(found),
        "Thin evidence": _thin(found),
        "Validation": _validation(found),
        "Causes": "The figures describe this table under this formula. They do not show what causes the outcome.",
    }
    changes = describe_changes(found.advice.changes)
    if not changes and found.results["pooled"].coefficients.dropna(subset="p_value")["variant"].nunique() > 1:
        changes = [Text("Changes", "No term’s sign or significance depends on the variant.")]
    return [Particulars("Limits", {name: Cell(said) for name, said in limits.items() if said}), *changes]


def _holes(found: Findings) -> str:
    if not (found.has_holes and found.leading in found.chosen):
        return ""
    fits = found.results["pooled"].fits.set_index("variant")
    said = f"The coefficients of {found.leading!r} {_ASSUMED[fits['inference'][found.leading]]}."
    probes = [name for name in found.ran if fits["shifted"][name] or len(found.results[f"fits/{name}"].tipping)]
    if probes:
        return f"{said} The appendix has the sensitivity analysis of {listing(probes)}."
    return (
        f"{said} No sensitivity analysis was run: give a multiple-imputation variant a `delta` or a `tipping` search."
    )


def _blanks(found: Findings) -> str:
    name = found.predicting
    if not (found.has_holes and name and found.ran[name].method.informative):
        return ""
    return (
        f"{name!r} reads a blank as evidence about the outcome. If blanks come to arise for other reasons than in this "
        "table, its predictions for those rows will be wrong."
    )


def _rows(found: Findings) -> str:
    fitted, n_rows = found.results["pooled"].fits.set_index("variant")["n_rows"], found.results["profile"].n_rows
    return " ".join(
        f"{name!r} is fitted to {fitted[name]:,} of the {n_rows:,} rows."
        for name in found.chosen
        if fitted[name] < n_rows
    )


def _thin(found: Findings) -> str:
    terms = found.results["pooled"].coefficients
    terms = terms[terms["variant"].isin(found.chosen)]
    few = terms["base_term"][terms["level_rows"] < FEWEST_ROWS].unique()
    few = [*few, *terms["reference"][terms["reference_rows"] < FEWEST_ROWS].unique()]
    lost = terms["base_term"][terms["note"] != ""].unique()
    said = [f"Fewer than {FEWEST_ROWS} rows have {listing(few, _NAMED)}, too few to test."] * bool(few)
    if (terms["reference_rows"] < FEWEST_ROWS).any():
        said.append(
            "No level is tested against so rare a reference: declare a commoner one as the column’s `reference`."
        )
    said += [f"{listing(lost, _NAMED)}: no estimate, or one at its limit, as Coefficients explains."] * bool(len(lost))
    return " ".join(said)


def _validation(found: Findings) -> str:
    comparison = found.results["comparison"]
    if comparison.reason:
        return f"No prediction was checked on held-out rows. {comparison.reason}"
    said, named = [], found.results.study.publish.variant
    if (settings := found.results.study.comparison).holdout:
        said.append("The figures are for a fit without the holdout. The coefficients here were fitted with it.")
    elif not settings.time:
        said.append("The folds do not follow time, so they do not show how the model does in a later period.")
    losses = comparison.metrics[
        (comparison.metrics["rows"] == "all") & (comparison.metrics["metric"] == comparison.loss_name)
    ]
    if losses["value"][~losses["variant"].isin(comparison.yardsticks)].round(9).nunique() > 1 and not named:
        said.append("The same held-out rows chose the variant, which flatters its figures a little.")
    return " ".join(said)
