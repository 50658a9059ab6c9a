"""The report's sections that go through a study's variants: their coefficients, fills and sensitivity analyses."""

import numpy as np

from gapfit.core import formats
from gapfit.imputation import MultipleOptions
from gapfit.pooling.pooled import Pooled
from gapfit.report import estimates
from gapfit.report.blocks import Block, Heading, Text
from gapfit.report.contributions import describe_contributions
from gapfit.report.findings import Findings
from gapfit.report.groups import describe_groups
from gapfit.report.learned import describe_learners

_NO_HOLES = "With no holes, every variant fits the same table. Their labels say what would hold if there were some."


def describe_chosen(found: Findings) -> list[Block]:
    """The coefficients of the variants for inference and for prediction, once if they are the same."""
    pooled, blocks = found.results["pooled"], list[Block]()
    uses = {"inference": found.advice.inference.variant, "prediction": found.predicting}
    shown = [name for name in found.chosen if name in found.estimated]
    if len(shown) == 2 and _agree(pooled, *shown):
        blocks.append(Text("Same coefficients", f"{shown.pop()!r}, for prediction, has the same coefficients."))
    for name in reversed(shown):
        use = " and ".join(use for use, variant in uses.items() if variant == name)
        heading = Heading(f"For {use}" if use else "Not recommended for either use")
        blocks[:0] = [heading, *estimates.describe_coefficients(pooled, name)]
    return [*blocks, *estimates.describe_lost_terms(pooled.coefficients[pooled.coefficients["variant"].isin(shown)])]


def _agree(pooled: Pooled, first: str, second: str) -> bool:
    one, other = pooled.side_by_side()[[first, second]].dropna(how="all").to_numpy().T
    return np.allclose(one, other, rtol=1e-8, atol=0)


def describe_chosen_learner(found: Findings) -> list[Block]:
    """If the variant for prediction has no coefficients, what stands in their place."""
    if (name := found.predicting) is None or name in found.estimated:
        return []
    return [*describe_learners(found.results, [name]), *describe_contributions(found.results, {name: found.ran[name]})]


def describe_other_learners(found: Findings) -> list[Block]:
    """The learners that the main part does not have."""
    return describe_learners(found.results, [name for name in found.ran if name != found.predicting])


def describe_other_contributions(found: Findings) -> list[Block]:
    """In the variant for prediction, unless the main part has them, then in those that read blanks as evidence."""
    first = found.predicting
    others = [name for name, variant in found.ran.items() if variant.method.informative and name != first]
    names = [first, *others] if first and first in found.estimated else others
    return describe_contributions(found.results, {name: found.ran[name] for name in names})


def describe_variants(found: Findings) -> list[Block]:
    """The variants side by side, and then each that is not chosen in full."""
    profile, pooled = found.results["profile"], found.results["pooled"]
    blocks = estimates.describe_pooled(pooled, profile)
    if pooled.coefficients.empty:
        return blocks
    if not profile.incomplete:
        blocks.insert(0, Text("No holes", _NO_HOLES))
    others = [name for name in pooled.fits["variant"] if name not in found.chosen]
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
    fits, blocks = {name: results[f"fits/{name}"] for name in found.ran}, []
    for name, variant in found.ran.items():
        if fits[name].shifted and isinstance(variant.options, MultipleOptions):
            alike = (other for other, fit in fits.items() if fit.method == variant.method_name and not fit.shifted)
            blocks += estimates.describe_shift(results["pooled"], name, next(alike, None), variant.options.delta)
        blocks += estimates.describe_tipping(fits[name])
    return blocks
