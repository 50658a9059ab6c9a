"""Render sections of blocks as one self-contained HTML page. Every report shares this page and its style."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from markupsafe import Markup

import gapfit
from gapfit.report.blocks import Block

if TYPE_CHECKING:
    from jinja2 import Environment

Sections = Mapping[str, Sequence[Block]]
"""Blocks by the title of their section. A section with no blocks is left out."""

_QUOTED = re.compile(r"""(?<!\w)'([^'\\\n]+)'(?!\w)|(?<!\w)`([^`\n]+)`(?!\w)""")


def render_page(
    kind: str, title: str, facts: Mapping[str, str], main: Sections, appendix: Sections | None = None
) -> str:
    """A page with a list of contents, numbered sections, and an appendix of lettered ones.

    Parameters
    ----------
    kind, title
        What sort of report it is, and what it is about.
    facts
        A few figures to show in large type under the title, by their captions.

    Examples
    --------
    >>> from gapfit.report.blocks import Text
    >>> page = render_page("Evaluation", "loans", {"rows": "1,490"}, {"Verdict": [Text("Verdict", "It holds.")]})
    """
    parts = [{title: blocks for title, blocks in part.items() if blocks} for part in (main, appendix or {})]
    page = _templates().get_template("page.html")
    return page.render(
        kind=kind, title=title, facts=facts, main=parts[0], appendix=parts[1], version=gapfit.__version__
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
    templates.filters["anchor"] = lambda title: re.sub(r"\W+", "-", title.lower())
    return templates
