"""The report's sections on imputations, coefficients and sensitivity analyses."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from gapfit import plots
from gapfit.core import formats
from gapfit.errors import listing
from gapfit.fitting import Fits
from gapfit.imputation import Imputed
from gapfit.pooling.levels import FEWEST_ROWS, as_tested, too_few_rows
from gapfit.pooling.pooled import Pooled
from gapfit.pooling.variable_tests import ALPHA, MATTERS
from gapfit.profiling import Profile
from gapfit.report.blocks import Block, Cell, Columns, Text, counts, names, numbers, picture, table

_VARIANTS_ACROSS = 6
_FEW = f" A level or a blank with fewer than {FEWEST_ROWS} rows is not tested, nor is anything against it."
_INFERENCE_LABELS = {
    "valid": Cell("valid under MAR", "good"),
    "doubtful": Cell("doubtful", "warn"),
    "complete_cases": Cell("complete rows only", "warn"),
    "selection": Cell("selection model", "warn"),
    "biased": Cell("biased", "bad"),
}


def describe_imputed(imputed: Imputed) -> list[Block]:
    """How each column was filled and, for multiple imputation, how well."""
    filled = pd.DataFrame(index=pd.Index(list(imputed.holes), name="column"))
    for name in ("distributions", "convergence"):
        if name in imputed.diagnostics:
            filled = filled.join(imputed.diagnostics[name].set_index("column"))
    figures = filled.reindex(columns=["observed_mean", "imputed_mean", "shift", "r_hat", "settled"])
    figures["holes"] = list(imputed.holes.values())
    figures = figures.sort_values(["settled", "holes"], ascending=[True, False], kind="stable")
    columns: Columns = {
        "Column": names(figures.index),
        "Holes": counts(figures["holes"]),
        "Filled by": [imputed.choices.get(name, "") for name in figures.index],
        "Observed mean": numbers(figures["observed_mean"]),
        "Imputed mean": numbers(figures["imputed_mean"]),
        "Shift": numbers(figures["shift"], formats.fixed),
        "R-hat": numbers(figures["r_hat"], formats.fixed),
        "Chains": [
            Cell("not settled", "warn") if settled is False else "" if pd.isna(r_hat) else Cell("settled", "good")
            for r_hat, settled in zip(figures["r_hat"], figures["settled"], strict=True)
        ],
    }
    if "distributions" not in imputed.diagnostics:
        return [*table("Fills", columns, visible=6), *_self_check(imputed)]
    note = (
        "Shift is the imputed less the observed mean, in observed standard deviations; for a category, the summed "
        "differences in its levels’ shares. R-hat is near 1 where the chains agree. Over a few iterations it runs "
        "higher, and its limit allows for that."
    )
    return [
        *table("Fills", columns, note, 15),
        *_self_check(imputed),
        *picture(plots.densities, imputed),
        *picture(plots.traces, imputed),
    ]


def _self_check(imputed: Imputed) -> list[Block]:
    if (found := imputed.diagnostics.get("self_check")) is None or found.empty:
        return []
    found = found.loc[(found["bias"] / found["std_error"]).abs().sort_values(ascending=False, kind="stable").index]
    columns: Columns = {
        "Term": names(found["term"]),
        "Bias": numbers(found["bias"]),
        "Std. error": numbers(found["std_error"]),
        "Mostly from": names(found["column"]),
    }
    note = (
        "Each column was imputed again where it is observed, and the model's answer compared with that from the true "
        "values. A bias within about three of its standard errors is no evidence of a fault. Its size is rough."
    )
    return table("Self-check", columns, note, 5)


def describe_pooled(pooled: Pooled, profile: Profile | None = None) -> list[Block]:
    """The variants and their coefficients, side by side. Tests of blanks are set against a `profile`'s findings."""
    if pooled.fits.empty:
        return [Text("Coefficients", "No variant has a result.")]
    return [
        *_variants(pooled.fits),
        *picture(plots.coefficients, pooled),
        *_side_by_side(pooled),
        *describe_lost_terms(pooled.coefficients),
        *describe_tests(pooled.tests, describe_disagreement(profile, pooled.tests) if profile else ()),
        *picture(plots.missing_information, pooled),
    ]


def _inference_label(fit: Any) -> Cell:
    if not fit.has_intervals:
        return Cell("prediction only", "plain")
    return Cell("sensitivity", "plain") if fit.shifted else _INFERENCE_LABELS[fit.inference]


def _variants(fits: pd.DataFrame) -> list[Block]:
    columns = {
        "Variant": [Cell(f.variant, "name", f.method if f.method != f.variant else "") for f in fits.itertuples()],
        "For inference": [_inference_label(fit) for fit in fits.itertuples()],
        "Rows": counts(fits["n_rows"]),
        "Imputations": counts(fits["m"].where(fits["m"] > 1)),
        "R²": numbers(fits["r_squared"], lambda value: formats.fixed(value, 3)),
        **{name.upper(): numbers(fits.get(name, ()), lambda value: formats.fixed(value, 1)) for name in ("aic", "bic")},
        "What it does": fits["summary"],
    }
    note = "MAR means missing at random: given the observed values, a hole does not depend on the value that it hides."
    if fits["r_squared"].notna().any():
        note += " R² is the family’s own (pseudo) R² on the fitted rows. It is no guide to choosing a variant."
    if "aic" in fits and fits["aic"].notna().any():
        note += " AIC and BIC compare only variants that fit the same rows, and the same outcome’s likelihood."
    return table("The variants", columns, note)


def _term(name: str, row: Any) -> Cell:
    """A term's name, with the level that it is compared with and, if they are too few to test, its rows."""
    said = [f"only {formats.counted(int(row.level_rows), 'row')}"] if row.level_rows < FEWEST_ROWS else []
    if row.reference:
        said.append(f"against {row.reference} ({formats.counted(int(row.reference_rows), 'row')})")
    return Cell(name, "name", ", ".join(said))


def _estimate(row: Any) -> Cell:
    if math.isnan(row.estimate):
        return Cell("no estimate", "number")
    if math.isnan(row.std_error):
        return Cell(formats.number(row.estimate) if row.estimate or row.note else "dropped", "number")
    style: Any = "strong" if row.p_value < ALPHA else "number"
    return Cell(formats.number(row.estimate), style, f"({formats.number(row.std_error, 3)})")


def _side_by_side(pooled: Pooled) -> list[Block]:
    cells = {(row.variant, row.base_term): _estimate(row) for row in as_tested(pooled.coefficients).itertuples()}
    terms, blocks = pooled.coefficients["base_term"].unique(), []
    fullest = pooled.coefficients.sort_values("reference_rows", kind="stable", na_position="first")
    labels = {row.base_term: _term(row.base_term, row) for row in fullest.itertuples()}
    fits = list(pooled.fits[pooled.fits["variant"].isin(pooled.coefficients["variant"])].itertuples())
    note = "Standard errors are in brackets, and bold marks p < 0.05. A blank means that the variant has no such term."
    note += _FEW * bool(too_few_rows(pooled.coefficients).any())
    for start in range(0, len(fits), _VARIANTS_ACROSS):
        shown = fits[start : start + _VARIANTS_ACROSS]
        columns = {
            Cell(fit.variant, detail=_inference_label(fit).text): [
                cells.get((fit.variant, term), Cell("")) for term in terms
            ]
            for fit in shown
        }
        title = f"Estimates side by side{f', from {shown[0].variant}' if start else ''}"
        blocks += table(title, {"Term": [labels[term] for term in terms], **columns}, note, 30)
    return blocks


def describe_lost_terms(coefficients: pd.DataFrame) -> list[Block]:
    """Why some terms have no estimate, or one on a boundary."""
    lost = coefficients[coefficients["note"] != ""].groupby(["term", "note"], sort=False)["variant"].agg(", ".join)
    lost = lost.reset_index()
    bounded = coefficients.loc[coefficients["note"] != "", "estimate"].notna().any()
    return table(
        "Terms with no estimate" + ", or one at its limit" * int(bounded),
        {"Term": names(lost["term"]), "Variants": lost["variant"], "Why": lost["note"]},
    )


def _ratio(row: Any) -> Cell:
    """An odds, rate or hazard ratio with its interval. An intercept has none.

    Where one unit does next to nothing, as a dollar does, the ratio is for a power of ten of them.
    """
    if math.isnan(row.ratio) or row.term.rpartition(": ")[2] == "Intercept":
        return Cell(formats.NONE, "number")
    if not (reach := np.nanmax(np.abs([row.estimate, row.std_error]))):
        return Cell(formats.NONE, "number")
    units = 10 ** (-1 - math.floor(math.log10(reach))) if reach < 0.001 and math.isnan(row.level_rows) else 1
    ratio, low, high = row.ratio, row.ratio_low, row.ratio_high
    if units > 1:
        ratio, low, high = np.exp(float(units) * np.array([row.estimate, row.conf_low, row.conf_high]))
    span = abs(row.estimate) * units if math.isnan(low) else (high - low) / ratio if ratio else math.inf
    digits = min(2 - math.floor(math.log10(span)), 12) if 0 < span < 0.01 else 4
    said = [f"({_interval(low, high, digits)})"] * (not math.isnan(low)) + [f"per {formats.short(units)}"] * (units > 1)
    return Cell(formats.number(ratio, digits), "number", " ".join(said))


def _interval(low: float, high: float, digits: int = 3) -> str:
    return formats.NONE if math.isnan(low) else f"{formats.number(low, digits)} to {formats.number(high, digits)}"


def describe_coefficients(pooled: Pooled, variant: str, visible: int = 30) -> list[Block]:
    """All the figures of one variant's coefficients."""
    own = as_tested(pooled.coefficients[pooled.coefficients["variant"] == variant])
    columns = {
        "Term": [_term(row.term, row) for row in own.itertuples()],
        "Estimate": [_estimate(row)._replace(detail="") for row in own.itertuples()],
        "Std. error": numbers(own["std_error"], lambda value: formats.number(value, 3)),
        f"{formats.confidence(pooled.level)} interval": [
            Cell(_interval(row.conf_low, row.conf_high), "number") for row in own.itertuples()
        ],
        "p": numbers(own["p_value"], formats.p_value),
        (pooled.ratio or "ratio").capitalize(): map(_ratio, own.itertuples()),
        "df": counts(own["df"].where(own["df"] < math.inf)),
        "fmi": numbers(own["fmi"], formats.fixed),
    }
    note = pooled.fits.set_index("variant")["summary"][variant]
    if own["ratio_low"].notna().any():
        note += " Ratios are per unit of the term unless they say otherwise, with their interval."
    return table(f"Coefficients of {variant}", columns, note + _FEW * bool(too_few_rows(own).any()), visible)


def describe_tests(tests: pd.DataFrame, remarks: Iterable[Block] = ()) -> list[Block]:
    """Whether each variable's blanks matter, and the joint tests of terms that have several coefficients."""
    if tests.empty:
        return []

    def columns(own: pd.DataFrame) -> Columns:
        return {
            "Variable": names(own["variable"]),
            "Variant": names(own["variant"]) if "variant" in own else (),
            "Test": own["method"].fillna(""),
            "F": numbers(own["statistic"].astype(float), formats.fixed),
            "df": counts(own["df1"].astype(float)),
            "Denominator df": counts(own["df2"].astype(float).where(lambda df: df < math.inf)),
            "p": numbers(own["p_value"].astype(float), formats.p_value),
            "Verdict": own["verdict"],
        }

    is_joint = tests["hypothesis"] == "no effect"
    blanks = tests[~is_joint].sort_values("statistic", ascending=False, kind="stable")
    blanks_note = "Under the informative coding: does a blank act differently from the column’s mean, "
    blanks_note += "with the model’s other terms held fixed? Verdicts allow for the number of tests (Holm)."
    joint = tests[is_joint]
    joint = joint.iloc[joint["variable"].factorize()[0].argsort(kind="stable")]
    return [
        *table("Does being missing matter?", columns(blanks), blanks_note, 15),
        *remarks,
        *table("Joint tests", columns(joint), "That all the coefficients of a term are zero.", 16),
    ]


def describe_disagreement(profile: Profile, tests: pd.DataFrame) -> list[Block]:
    """Why the profile and the model can say different things of one column's blanks."""
    if tests.empty:
        return []
    findings = profile.columns.set_index("column")["finding"]
    blanks = tests[(tests["hypothesis"] != "no effect") & tests["p_value"].notna()].drop_duplicates("variable")
    alone, matters = blanks["variable"].map(findings), blanks["verdict"] == MATTERS
    hidden = blanks["variable"][matters & alone.isin(["no evidence", "depends on others"])]
    explained = blanks["variable"][~matters & (alone == "predicts outcome")]
    said = []
    if len(hidden):
        said.append(f"A blank in {listing(hidden)} matters here, though by itself it shows no link to the outcome.")
    if len(explained):
        said.append(f"A blank in {listing(explained)} predicts the outcome by itself, but adds nothing clear here.")
    why = (
        "The two tests ask different things. Under Missingness, blank rows are compared with all the others. Here the "
        "comparison is adjusted for the model’s other terms, which can uncover a difference or account for one."
    )
    return [Text("Two tests of a blank", " ".join([*said, why]))] if said else []


def describe_tipping(fits: Fits) -> list[Block]:
    """The shift in a column's fills at which each conclusion changes."""
    if fits.tipping.empty:
        return []
    points = fits.tipping.sort_values("tipping_point", key=abs, kind="stable")
    first = points.iloc[0]
    columns = {
        "Term": names(points["term"]),
        "With no further shift": points["conclusion"],
        "Tipping point": numbers(points["tipping_point"], lambda value: formats.number(value, 3)),
        "Beyond it": [becomes or "holds over the whole search" for becomes in points["becomes"]],
    }
    searched = _interval(first["searched_from"], first["searched_to"])
    note = f"The fills of {first['column']} were shifted from {searched}, "
    note += "in its own units (log-odds, if it has two levels)."
    return [*picture(plots.tipping, fits), *table(f"Tipping points of {fits.variant}", columns, note, 12)]


def describe_shift(pooled: Pooled, variant: str, baseline: str | None, delta: dict[str, float]) -> list[Block]:
    """What a variant's `delta` does to the estimates, set against a variant that is not shifted."""
    shifts = ", ".join(f"{name} by {'+' * (shift > 0)}{formats.short(shift)}" for name, shift in delta.items())
    said = f"{variant} shifts the fills of {shifts}."
    if baseline is None:
        return [Text(variant, f"{said} Add the same method with no delta, to see what the shift changes.")]
    each = as_tested(pooled.coefficients).set_index("base_term").groupby("variant")
    moved, base = each.get_group(variant).align(each.get_group(baseline), join="inner", axis=0)
    change = (moved["estimate"] - base["estimate"]) / base["std_error"]
    order = change.abs().sort_values(ascending=False, kind="stable").index
    columns = {
        "Term": names(order),
        Cell(baseline, detail="not shifted"): map(_estimate, base.loc[order].itertuples()),
        Cell(variant, detail="shifted"): map(_estimate, moved.loc[order].itertuples()),
        "Change, in standard errors": numbers(change[order], formats.fixed),
    }
    return table(f"What the shift in {variant} changes", columns, f"{said} The largest changes come first.", 10)
