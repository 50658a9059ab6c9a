"""Assemble the report's sections, and render them as HTML."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

import gapfit
from gapfit.core import formats
from gapfit.core.records import Check
from gapfit.fitting import Variant, variants_of
from gapfit.graph.walk import Walk
from gapfit.imputation import MultipleOptions
from gapfit.ingest import Raw
from gapfit.pooling.pooled import Pooled
from gapfit.profiling import Profile
from gapfit.recommendation import recommend
from gapfit.report import estimates
from gapfit.report.blocks import Block, Heading, Text, checks_table, events_table
from gapfit.report.contributions import describe_contributions, describe_scorecards
from gapfit.report.evaluation import describe_comparison, describe_simulation
from gapfit.report.groups import describe_groups
from gapfit.report.learned import describe_learners
from gapfit.report.missingness import describe_profile
from gapfit.report.provenance import describe_versions, settings_text
from gapfit.report.selection import describe_selection
from gapfit.report.verdict import describe_changes, describe_trouble
from gapfit.study import Study

if TYPE_CHECKING:
    from jinja2 import Environment

_QUOTED = re.compile(r"""(?<!\w)'([^'\\\n]+)'(?!\w)|(?<!\w)`([^`\n]+)`(?!\w)""")
_NO_HOLES = "With no holes, every variant fits the same table. Their labels say what would hold if there were some."
_NO_SENSITIVITY = (
    "No sensitivity analysis was run. The data cannot show whether a hole depends on the value that it hides. To see "
    "what would follow if it did, give a multiple-imputation variant a `delta`, which shifts a column’s fills, or a "
    "`tipping` search for the shift that changes a conclusion."
)


@dataclass(frozen=True, repr=False)
class Report:
    """The page, and the check that every variant ran."""

    html: str
    checks: tuple[Check, ...]

    def __repr__(self) -> str:
        return f"<Report: {len(self.html.encode()) // 1000:,} kB of HTML>"

    def _repr_html_(self) -> str:
        """The page in a sandboxed frame, which keeps its styles from the notebook's and its links inside it."""
        page = escape(self.html.replace("<head>", '<head><base href="about:srcdoc">', 1))
        return f'<iframe title="Report" sandbox srcdoc="{page}" style="width:100%;height:800px;border:0"></iframe>'


def build_report(study: Study, results: Walk, versions: Mapping[str, str]) -> Report:
    """The report of a study. It has no path, time or row of data in it, so the same inputs give the same bytes.

    Parameters
    ----------
    versions
        Each stage's version; empty for an analysis in memory.
    """
    profile, pooled, comparison = results["profile"], results["pooled"], results["comparison"]
    advice = recommend(profile, pooled, comparison)
    ran = {name: variant for name, variant in variants_of(study).items() if name not in pooled.failures}
    checked = ["validated", *(f"{stage}/{name}" for name in ran for stage in ("imputed", "fits"))]
    checks = {stage: results[stage].checks for stage in checked}
    causes = "\n".join(f"The variant {name!r} failed: {why}" for name, why in pooled.failures.items())
    all_ran = Check("every_variant_ran", not causes, causes or "Every variant ran.", blocking=True)
    # The design's own events are its problem's and its coding's. Fits repeat the latter, so no matrix is built here.
    events = {stage: results[stage].events for stage in ("raw", "profile")} | {"design": results.problem().events}
    events |= {
        stage: results[stage].events
        for stage in (*checked, "pooled", "comparison", "simulation")
        if stage in results.stages
    }

    sections = {
        "Missingness": describe_profile(profile),
        "Checks": _checks(checks | {"report": (all_ran,)}),
        "Coefficients": _coefficients(profile, pooled, advice.inference.variant),
        "Groups": _groups(results, [advice.inference.variant, advice.prediction.variant, *ran]),
        "Learners": describe_learners(results),
        "Contributions": describe_contributions(results, ran, advice.prediction.variant),
        "Scorecard": describe_scorecards(results),
        "Selection": describe_selection(*(results[f"fits/{name}"] for name in ran)),
        "Imputation": _imputation(results, ran),
        "Sensitivity": _sensitivity(results, ran) if profile.incomplete else [],
        "Comparison": describe_comparison(comparison),
        "Simulation": describe_simulation(results["simulation"]) if study.simulation else [],
        "Decisions": events_table(events) or [Text("Decisions", "Nothing was dropped, merged or repaired.")],
    }
    page = _render(
        "study.html",
        profile,
        sections,
        title=study.name,
        study=study,
        advice=advice,
        trouble=describe_trouble(pooled, comparison, checks),
        changes=describe_changes(advice.changes),
        compared=len(ran) > 1,
        settings=settings_text(study, results.stages),
        versions=describe_versions(versions),
    )
    return Report(page, (all_ran,))


def profile_report(profile: Profile, raw: Raw | None = None, title: str = "Missing values") -> str:
    """A page with the missingness part alone. Given `raw`, it also says what was decided in reading the table."""
    events = {"raw": raw.events if raw else (), "profile": profile.events}
    sections = {"Missingness": describe_profile(profile), "Decisions": events_table(events)}
    return _render("page.html", profile, sections, title=title)


def _checks(checks: Mapping[str, tuple[Check, ...]]) -> list[Block]:
    passed = [check.passed for each in checks.values() for check in each]
    said = f"{sum(passed)} of {formats.counted(len(passed), 'check')} passed. Those on the data must pass before "
    said += "anything is fitted; those on the imputations and the fits are warnings."
    return [Text("Checks", said), *checks_table(checks)]


def _coefficients(profile: Profile, pooled: Pooled, recommended: str | None) -> list[Block]:
    blocks = estimates.describe_pooled(pooled, profile)
    if pooled.coefficients.empty:
        return blocks
    if not profile.incomplete:
        blocks.insert(0, Text("No holes", _NO_HOLES))
    blocks.append(Heading("Each variant in full"))
    for name in sorted(pooled.fits["variant"], key=lambda name: name != recommended):
        blocks += estimates.describe_coefficients(pooled, name, 30 if name == recommended else 0)
    return blocks


def _groups(results: Walk, preferred: list[str | None]) -> list[Block]:
    """A mixed model's group effects, under the first of some variants."""
    group, name = results.study.group, next(filter(None, preferred), None)
    return describe_groups(name, results[f"fits/{name}"].group_effects, results.frame[group]) if group and name else []


def _imputation(results: Walk, variants: Mapping[str, Variant]) -> list[Block]:
    blocks: list[Block] = []
    for name in sorted(variants, key=lambda name: not variants[name].method.multiple):
        imputed = results[f"imputed/{name}"]
        if own := estimates.describe_imputed(imputed):
            blocks += [Heading(f"{name}: {formats.counted(imputed.m, 'imputation')}"), *own]
    return blocks


def _sensitivity(results: Walk, variants: Mapping[str, Variant]) -> list[Block]:
    fits, blocks = {name: results[f"fits/{name}"] for name in variants}, []
    for name, variant in variants.items():
        if fits[name].shifted and isinstance(variant.options, MultipleOptions):
            alike = (other for other, fit in fits.items() if fit.method == variant.method_name and not fit.shifted)
            blocks += estimates.describe_shift(results["pooled"], name, next(alike, None), variant.options.delta)
        blocks += estimates.describe_tipping(fits[name])
    return blocks or [Text("Sensitivity", _NO_SENSITIVITY)]


def _render(template: str, profile: Profile, sections: Mapping[str, list[Block]], **values: Any) -> str:
    facts = {
        "rows": f"{profile.n_rows:,}",
        "complete rows": formats.percent(profile.n_complete / profile.n_rows) if profile.n_rows else formats.NONE,
        "columns with holes": f"{len(profile.incomplete):,} of {len(profile.columns):,}",
        "holes": f"{profile.columns['missing'].sum():,}",
    }
    filled = {heading: blocks for heading, blocks in sections.items() if blocks}
    return (
        _templates().get_template(template).render(facts=facts, sections=filled, version=gapfit.__version__, **values)
    )


def _prose(message: str) -> Markup:
    """A message as HTML, with 'quoted names' in bold and `settings` as code."""
    forms = Markup("{}"), Markup("<b>{}</b>"), Markup("<code>{}</code>")
    return Markup().join(forms[place % 3].format(part) for place, part in enumerate(_QUOTED.split(message)) if part)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("gapfit.report")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.filters["prose"] = _prose
    return templates
