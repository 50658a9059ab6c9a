"""Find a formula's random term, such as `(1 + x | school)`. A study needs its group before any data is read."""

import re
from functools import lru_cache
from typing import NamedTuple

from gapfit.errors import StudyError

_QUOTED = re.compile(r"""`(?:[^`]|``)+`|"[^"]*"|'[^']*'""")
_COLUMN = re.compile(r"`((?:[^`]|``)+)`|([^\W\d][\w.]*)")
_HOW = "Write it like 'y ~ x + (1 | school)' or 'y ~ x + (1 + x | school)'."
_ONE_GROUP = (
    "gapfit fits random effects for one grouping column, so not crossed or nested groups. Keep the column with "
    "the most levels as the group, and make the other an ordinary term."
)


class RandomTerm(NamedTuple):
    """A formula's text in three parts: all but its random term, what stands before the bar, and the group's column."""

    fixed: str
    effects: str
    group: str


@lru_cache(maxsize=256)
def split_random_term(formula: str) -> RandomTerm | None:
    """Take a formula's random term out of it. None if it has none, and `StudyError` if it cannot be fitted.

    Examples
    --------
    >>> split_random_term("y ~ x + (1 + x | school)")
    RandomTerm(fixed='y ~ x', effects='1 + x', group='school')
    """
    plain = _QUOTED.sub(lambda match: "_" * len(match[0]), formula)
    bars = [match.span() for match in re.finditer(r"\|+", plain)]
    if not bars:
        return None
    terms = [_around(formula, plain, *bar) for bar in bars]
    groups = [_group(formula[end : closes - 1].strip()) for (_, end), (_, closes) in zip(bars, terms, strict=True)]
    if len(set(groups)) > 1:
        raise StudyError(
            f"The formula groups by both {groups[0]!r} and {(set(groups) - {groups[0]}).pop()!r}. {_ONE_GROUP}"
        )
    (bar, after_bar), (opens, closes) = bars[0], terms[0]
    if len(bars) > 1 or after_bar - bar > 1:
        raise StudyError(
            f"The effects of {groups[0]!r} are fitted with their correlations, so write them in one term with one "
            f"bar, such as (1 + x | {formula[after_bar : closes - 1].strip()})."
        )
    before, after = formula[:opens].rstrip(), formula[closes:].strip()
    if before.endswith("+"):
        fixed = f"{before[:-1].rstrip()} {after}"
    else:
        fixed = f"{before} {after[1:] if after.startswith('+') else f'1 {after}'}"
    return RandomTerm(fixed.strip(), formula[opens + 1 : bar].strip(), groups[0])


def _around(formula: str, plain: str, start: int, end: int) -> tuple[int, int]:
    """The span of the brackets around a bar, which must make a term of their own on the right of the formula."""
    depth, depths = 0, []
    for character in plain:
        depth += (character == "(") - (character == ")")
        depths.append(depth)
    if depths[start] == 1 and 0 in depths[end:] and 0 in depths[:start]:
        opens, closes = start - depths[:start][::-1].index(0), depths.index(0, end) + 1
        before, after = plain[:opens].rstrip(), plain[closes:].lstrip()
        if "~" in before and before[-1] in "~+" and after[:1] in ("", "+", "-") and plain[opens + 1 : start].strip():
            return opens, closes
    raise StudyError(
        f"In the formula {formula[:200]!r}, '|' is not in a random term of its own. {_HOW} In a condition, write 'or'."
    )


def _group(text: str) -> str:
    if match := _COLUMN.fullmatch(text):
        return match[2] or match[1].replace("``", "`")
    plain = _QUOTED.sub("", text)
    if ":" in plain and not re.search("[/*+]", plain):
        raise StudyError(
            f"The formula groups by {text!r}, but the group must be one column. Add a column to the data that joins "
            "their values, and group by that."
        )
    if re.search("[/*+]", plain):
        raise StudyError(f"The formula groups by {text!r}. {_ONE_GROUP}")
    raise StudyError(f"The group after '|' must be a column's name, but it is {text!r}. {_HOW}")
