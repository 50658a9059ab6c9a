"""`cut(x, [30, 50])`: the bands into which some breaks divide the numbers."""

import ast
from dataclasses import dataclass
from itertools import pairwise
from math import inf, isfinite
from typing import Any

import numpy as np

from gapfit.errors import StudyError

R_WORDS = {"Inf": inf, "inf": inf, "TRUE": True, "FALSE": False}
"""Names that are no columns among a transform's options."""


def literal(node: ast.expr) -> Any:
    """A constant or a list of them, as Python or R writes it. Anything else is a `ValueError`."""
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items, []):
            return tuple(map(literal, items))
        case ast.Name(word) if word in R_WORDS:
            return R_WORDS[word]
        case ast.UnaryOp(ast.USub(), operand):
            return -literal(operand)
    return ast.literal_eval(node)


def literal_options(call: ast.Call, names: tuple[str, ...]) -> dict[str, Any]:
    """The arguments that follow a call's first, by name. `ValueError` or `TypeError` if one is no `literal`."""
    given = {**dict(zip(names, call.args[1:], strict=False)), **{str(k.arg): k.value for k in call.keywords}}
    if len(given) < len(call.args) - 1 + len(call.keywords) or not set(names).issuperset(given):
        raise ValueError
    return {key: literal(node) for key, node in given.items()}


@dataclass(frozen=True)
class Bands:
    """One band more than there are `breaks`, since the first and the last have no end. Their codes count from 0.

    As in R, a break belongs to the band that it closes on the `right`, unless that is False.
    """

    breaks: tuple[float, ...]
    labels: tuple[str, ...]
    right: bool = True

    @classmethod
    def of(cls, call: ast.Call) -> "Bands":
        """Read the arguments of `cut`, or raise `StudyError`.

        Examples
        --------
        >>> Bands.of(ast.parse("cut(age, [30, 50])", mode="eval").body).labels
        ('<=30', '(30,50]', '>50')
        """
        where = f"In {ast.unparse(call)[:100]}:"
        try:
            options = literal_options(call, ("breaks", "labels", "right"))
            if any(isinstance(each, str) for each in options["breaks"]):
                raise ValueError
            given, right = tuple(map(float, options["breaks"])), options.get("right", True)
            labels = options.get("labels")
            if not (call.args and isinstance(right, bool) and isinstance(labels, tuple | None)):
                raise ValueError
        except (KeyError, ValueError, TypeError, OverflowError):
            raise StudyError(
                f"{where} cut() takes a column and a list of numbers, such as cut(age, [30, 50]), and then perhaps "
                "labels=['young', 'middle', 'old'] and right=False."
            ) from None
        breaks = tuple(filter(isfinite, given))
        if not breaks or any(low >= high for low, high in pairwise(given)):
            raise StudyError(f"{where} give at least one finite break, and each above the one before.")
        labels = _intervals(breaks, right) if labels is None else tuple(map(str, labels))
        if not len(set(labels)) == len(labels) == len(breaks) + 1:
            raise StudyError(
                f"{where} the bands are {', '.join(_intervals(breaks, right))}, so give {len(breaks) + 1} different "
                "labels."
            )
        return cls(breaks, labels, right)

    def codes(self, values: np.ndarray) -> np.ndarray:
        """Each value's band, as a float. NaN stays NaN."""
        return np.where(
            np.isnan(values), np.nan, np.searchsorted(self.breaks, values, "left" if self.right else "right")
        )


def _intervals(breaks: tuple[float, ...], right: bool) -> tuple[str, ...]:
    ends = [repr(each).removesuffix(".0") for each in breaks]
    first, inner, last = ("<={}", "({},{}]", ">{}") if right else ("<{}", "[{},{})", ">={}")
    return (first.format(ends[0]), *(inner.format(*pair) for pair in pairwise(ends)), last.format(ends[-1]))
