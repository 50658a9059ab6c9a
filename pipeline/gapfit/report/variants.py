"""The report's sections that go through a study's variants: their coefficients, fills and sensitivity analyses."""

from gapfit.core import formats
from gapfit.imputation import MultipleOptions
from gapfit.report import estimates
from gapfit.report.blocks import Block, Heading, Text
from gapfit.report.findings import Findings
from gapfit.report.groups import describe_groups

_NO_HOLES = "With no holes, every variant fits the same table. Their labels say what would hold if there were some."
_NO_SENSITIVITY = (
    "No sensitivity analysis was run. The data cannot show whether a hole depends on the value that it hides. To see "
    "what would follow if it did, give a multiple-imputation variant a `delta`, which shifts a column’s fills, or a "
    "`tipping` search for the shift that changes a conclusion."
)


def describe_leading(found: Findings) -> list[Block]:
    """The coefficients of the variant to read first."""
    return estimates.describe_coefficients(found.results["pooled"], found.leading) if found.leading else []


def describe_variants(found: Findings) -> list[Block]:
    """The variants side by side, and then each but the leading one in full."""
    profile, pooled = found.results["profile"], found.results["pooled"]
    blocks = estimates.describe_pooled(pooled, profile)
    if pooled.coefficients.empty:
        return blocks
    if not profile.incomplete:
        blocks.insert(0, Text("No holes", _NO_HOLES))
    others = [name for name in pooled.fits["variant"] if name != found.leading]
    tables = [block for name in others for block in estimates.describe_coefficients(pooled, name, 0)]
    return [*blocks, Heading("The other variants in full"), *tables] if tables else blocks


def describe_group_effects(found: Findings) -> list[Block]:
    """A mixed model's group effects, under the leading variant."""
    results, name = found.results, found.leading
    group = results.study.group
    return describe_groups(name, results[f"fits/{name}"].group_effects, results.frame[group]) if group and name else []


def describe_imputations(found: Findings) -> list[Block]:
    """Each variant's fills, multiple imputations first."""
    blocks: list[Block] = []
    for name in sorted(found.ran, key=lambda name: not found.ran[name].method.multiple):
        imputed = found.results[f"imputed/{name}"]
        if own := estimates.describe_imputed(imputed):
            blocks += [Heading(f"{name}: {formats.counted(imputed.m, 'imputation')}"), *own]
    return blocks


def describe_sensitivity(found: Findings) -> list[Block]:
    """What each `delta` changes, and what each `tipping` search found."""
    results = found.results
    if not results["profile"].incomplete:
        return []
    fits, blocks = {name: results[f"fits/{name}"] for name in found.ran}, []
    for name, variant in found.ran.items():
        if fits[name].shifted and isinstance(variant.options, MultipleOptions):
            alike = (other for other, fit in fits.items() if fit.method == variant.method_name and not fit.shifted)
            blocks += estimates.describe_shift(results["pooled"], name, next(alike, None), variant.options.delta)
        blocks += estimates.describe_tipping(fits[name])
    return blocks or [Text("Sensitivity", _NO_SENSITIVITY)]
