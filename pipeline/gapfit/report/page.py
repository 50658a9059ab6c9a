"""Render sections of blocks as one self-contained HTML page. Every report shares this page and its style."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from markupsafe import Markup, escape

import gapfit
from gapfit.report.blocks import Block

if TYPE_CHECKING:
    from jinja2 import Environment

Sections = Mapping[str, Sequence[Block]]
"""Blocks by the title of their section. A section with no blocks is left out."""

_QUOTED = re.compile(r"""(?<!\w)'([^'\\\n]+)'(?!\w)|(?<!\w)`([^`\n]+)`(?!\w)""")
_FORMS = Markup("%s"), Markup("<b>%s</b>"), Markup("<code>%s</code>")
_LONGEST_WORD = 24
_LONG_WORD = re.compile(rf"(\S{{{_LONGEST_WORD + 1},}})")
_PIECE = re.compile(rf"\S{{{_LONGEST_WORD // 3},{_LONGEST_WORD - 1}}}?(?:[_:/\]]|(?=\[)|$)|\S{{1,{_LONGEST_WORD}}}")
_BREAK = Markup("<wbr>")
_FINGERPRINT = 12  # hexadecimal digits


def render_page(
    kind: str, title: str, facts: Mapping[str, str], main: Sections, appendix: Sections | None = None
) -> str:
    """A page with a list of contents, numbered sections, and an appendix of lettered ones.

    Its foot, and that of each printed sheet, has a fingerprint of all that it says, so that a signature can cite it.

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
    main, appendix = ({title: blocks for title, blocks in part.items() if blocks} for part in (main, appendix or {}))
    values = {"kind": kind, "title": title, "facts": facts, "main": main, "appendix": appendix}
    body = _templates().get_template("body.html").render(values)
    fingerprint = hashlib.sha256(body.encode()).hexdigest()[:_FINGERPRINT]
    page = _templates().get_template("page.html")
    return page.render(title=title, body=Markup(body), fingerprint=fingerprint, version=gapfit.__version__)


def _breakable(text: str) -> Markup:
    """Text as HTML, in which a long word may end a line after a mark, so that no name makes a table too wide."""
    parts = _LONG_WORD.split(text)
    if len(parts) == 1:
        return escape(text)
    each = (_BREAK.join(_PIECE.findall(part)) if place % 2 else part for place, part in enumerate(parts))
    return Markup().join(each)


def _prose(message: str) -> Markup:
    """A message as HTML, with 'quoted names' in bold and `settings` as code."""
    parts = enumerate(_QUOTED.split(message))
    return Markup().join(_FORMS[place % 3] % _breakable(part) for place, part in parts if part)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("gapfit.report")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.filters |= {"prose": _prose, "breakable": _breakable}
    templates.tests["long"] = lambda text: len(text) > _LONGEST_WORD
    templates.filters["anchor"] = lambda title: re.sub(r"\W+", "-", title.lower())
    return templates
