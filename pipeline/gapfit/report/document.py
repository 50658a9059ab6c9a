"""A study's report, and the profile's."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

from gapfit.core import formats
from gapfit.core.records import Check
from gapfit.graph.walk import Walk
from gapfit.ingest import Raw
from gapfit.profiling import Profile
from gapfit.report.blocks import events_table
from gapfit.report.findings import Findings
from gapfit.report.missingness import describe_profile
from gapfit.report.outline import APPENDIX, MAIN
from gapfit.report.page import render_page
from gapfit.study import Study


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
    found = Findings(results, versions)
    main, appendix = ({title: describe(found) for title, describe in part.items()} for part in (MAIN, APPENDIX))
    return Report(render_page("Model report", study.name, _facts(results["profile"]), main, appendix), (found.all_ran,))


def profile_report(profile: Profile, raw: Raw | None = None, title: str = "Missing values") -> str:
    """A page with the missingness part alone. Given `raw`, it also says what was decided in reading the table."""
    events = {"raw": raw.events if raw else (), "profile": profile.events}
    sections = {"Missingness": describe_profile(profile), "Decisions": events_table(events)}
    return render_page("Missing-data profile", title, _facts(profile), sections)


def _facts(profile: Profile) -> dict[str, str]:
    return {
        "rows": f"{profile.n_rows:,}",
        "complete rows": formats.percent(profile.n_complete / profile.n_rows) if profile.n_rows else formats.NONE,
        "columns with holes": f"{len(profile.incomplete):,} of {len(profile.columns):,}",
        "holes": f"{profile.columns['missing'].sum():,}",
    }
