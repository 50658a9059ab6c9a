"""Linear combinations of terms, written as text or given as weights."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Real

import numpy as np
import pandas as pd

from gapfit.design.learning import FILLED
from gapfit.effects.fitted import Fitted
from gapfit.effects.quantities import as_frame, linear, with_ratios
from gapfit.errors import StudyError, suggestion

Combination = str | Mapping[str, float]

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LONGEST = 400  # tokens; Python's parser recurses
_HOW = "Write sums of terms and their multiples, such as 'area[B] - area[C]', or give a dict of weights."


def contrasts(model: Fitted, combinations: Sequence[Combination]) -> pd.DataFrame:
    """A row for each combination, with its ratio where the family has ratios."""
    model.require_coefficients("contrasts")
    if not combinations:
        raise StudyError(f"Name a contrast. {_HOW}")
    names, first = _names(model), model.estimates[0]
    vectors = np.array([_vector(each, names) for each in combinations])
    weights, slopes = vectors[:, :-1], np.array(first.design_column) >= 0
    if first.random and (used := weights.any(axis=0) & ~slopes).any():
        raise StudyError(
            f"{first.terms[used.argmax()]!r} is a variance term, whose error is far from normal, so it cannot be in a "
            "contrast. tidy() has its interval."
        )
    figures = linear(model, weights, vectors[:, -1])
    if model.family.ratio:
        figures = with_ratios(figures, np.all(weights[:, ~slopes] == 0, axis=1))
    return as_frame([each if isinstance(each, str) else _written(each) for each in combinations], figures)


def _names(model: Fitted) -> dict[str, np.ndarray]:
    """Each name's weights, followed by a constant of zero. A reference level has no term, and stands for zero."""
    first = model.estimates[0]
    units = dict(zip(first.terms, np.eye(len(first.terms), len(first.terms) + 1), strict=True))
    names: dict[str, np.ndarray] = {}
    if model.family.can_score:
        parts, references = model.coding.parts, dict[str | None, str]()
        for part in (part for part in parts if part.level is not None):
            references.setdefault(part.source, part.label)
        for name, column in zip(first.terms, first.design_column, strict=True):
            if column >= 0 and (term := model.coding.terms[column]).parts:
                labels = ({parts[k].label, references.get(parts[k].source, parts[k].label)} for k in term.parts)
                prefix = name.removesuffix(term.name)
                names |= {prefix + ":".join(each): np.zeros(len(units) + 1) for each in product(*labels)}
    names |= units
    return {name.replace(FILLED, ""): vector for name, vector in names.items()} | names


def _vector(combination: Combination, names: dict[str, np.ndarray]) -> np.ndarray:
    if isinstance(combination, pd.Series):
        combination = combination.to_dict()
    if isinstance(combination, str):
        vector = _parsed(combination, names)
    elif isinstance(combination, Mapping) and combination:
        for name, weight in combination.items():
            if name not in names:
                raise _no_term(str(name), names)
            if not isinstance(weight, Real) or not math.isfinite(weight):
                raise StudyError(f"The weight of {name!r} must be a finite number, but it is {weight!r}.")
        vector = np.sum([weight * names[name] for name, weight in combination.items()], axis=0)
    else:
        raise StudyError(f"{combination!r:.80} is no contrast. {_HOW}")
    if not vector[:-1].any():
        raise StudyError(f"The contrast {combination!r:.80} is the same whatever the coefficients are. {_HOW}")
    return vector


def _no_term(name: str, names: Mapping[str, np.ndarray]) -> StudyError:
    return StudyError(f"The model has no term {name!r}. {suggestion(name, names)}")


def _parsed(text: str, names: dict[str, np.ndarray]) -> np.ndarray:
    """A level may hold any sign, so terms are found by their whole names, the longest first."""
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    ends = r"(?=\s*(?:[-+*/)=]|$))"
    token = re.compile(rf"\s*(?:(?P<quote>`?)(?P<term>{known})(?P=quote){ends}|(?P<number>{_NUMBER}){ends}|[-+*/()=])")
    terms, pieces, position, text = list[np.ndarray](), [], 0, text.rstrip()
    while position < len(text):
        if not (found := token.match(text, position)):
            raise _no_term(re.split(r"\s[-+*/=]\s", text[position:])[0].strip(), names)
        if found["term"] is None:
            pieces.append(f"number({found['number']!r})" if found["number"] else found[0].strip())
        else:
            pieces.append(f"term({len(terms)})")
            terms.append(names[found["term"]])
        position = found.end()
    one = np.eye(1, size := len(next(iter(names.values()))), size - 1)[0]

    def value(node: ast.expr) -> tuple[np.ndarray, bool]:
        """Its weights and constant, and whether it is just a number."""
        match node:
            case ast.Call(ast.Name("term"), [ast.Constant(int(k))]):
                return terms[k], False
            case ast.Call(ast.Name("number"), [ast.Constant(str(digits))]) if math.isfinite(float(digits)):
                return one * float(digits), True
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                vector, is_number = value(operand)
                return -vector if isinstance(sign, ast.USub) else vector, is_number
            case ast.BinOp(left, operator, right):
                (a, a_number), (b, b_number) = value(left), value(right)
                if isinstance(operator, ast.Add | ast.Sub):
                    return a + b if isinstance(operator, ast.Add) else a - b, a_number and b_number
                if isinstance(operator, ast.Mult) and (a_number or b_number):
                    return a[-1] * b if a_number else a * b[-1], a_number and b_number
                if isinstance(operator, ast.Div) and b_number and b[-1]:
                    return a / b[-1], a_number
        raise SyntaxError

    try:
        if len(pieces) > _LONGEST or pieces.count("=") > 1:
            raise SyntaxError
        sides = [value(ast.parse(side.strip(), mode="eval").body)[0] for side in " ".join(pieces).split("=")]
    except (SyntaxError, RecursionError):
        raise StudyError(f"{text!r:.200} is no linear combination of terms. {_HOW}") from None
    return sides[0] - sides[1] if len(sides) > 1 else sides[0]


def _written(weights: Mapping[str, float]) -> str:
    signed = (f"{'-' if w < 0 else '+'} {'' if abs(w) == 1 else f'{abs(w):g} * '}{name}" for name, w in weights.items())
    return " ".join(signed).removeprefix("+ ")
