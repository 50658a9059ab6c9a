"""Random problems: each seed gives a table, a correctly specified model with known slopes, and holes that are MAR.

A problem draws its family and rows; two to six predictors, with their shapes and how they depend on one another;
transforms and interactions; the shape of the errors; weights; and which columns have holes, how many, and why.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr

Rng = np.random.Generator
FAMILIES = {
    "gaussian": 6, "binomial": 5, "poisson": 2, "negative_binomial": 1, "gamma": 1, "tweedie": 1, "quantile": 1,
    "ordinal": 1, "multinomial": 1, "cox": 1, "weibull": 1,
}  # fmt: skip
SHAPES = {
    "normal": 5,
    "lognormal": 4,
    "gamma": 1,
    "uniform": 1,
    "t": 1,
    "zeros": 2,
    "count": 2,
    "binary": 2,
    "levels": 2,
}
_ERRORS = {"normal": 4, "skewed": 1, "heavy": 1, "uneven": 1}


@dataclass(frozen=True)
class RandomProblem:
    """`settings` are the keywords of `gapfit.analyze`, and `truth` has every slope by its term."""

    full: pd.DataFrame
    holed: pd.DataFrame
    settings: dict[str, Any]
    truth: dict[str, float]
    traits: dict[str, str]


def _one_of(rng: Rng, weights: dict[str, int]) -> str:
    return str(rng.choice(list(weights), p=np.array([*weights.values()]) / sum(weights.values())))


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def _scores(rng: Rng, n: int, count: int) -> tuple[list[np.ndarray], set[str]]:
    """Standardised latent columns. Each depends on an earlier one: linearly, by a curve, or in its spread too."""
    scores, kinds = [rng.standard_normal(n)], set()
    for _ in range(count - 1):
        parent, other = (scores[rng.integers(len(scores))] for _ in range(2))
        kind, r = _one_of(rng, {"linear": 6, "curved": 1, "uneven": 1, "product": 1}), rng.uniform(-0.75, 0.75)
        tame = parent.clip(-2.5, 2.5)
        mean = {"curved": tame**2, "product": parent + tame * other.clip(-2.5, 2.5)}.get(kind, parent)
        noise = rng.standard_normal(n) * (np.exp(0.35 * tame) if kind == "uneven" else 1)
        scores.append(r * _standard(mean) + np.sqrt(1 - r * r) * _standard(noise))
        kinds.add(kind)
    return scores, kinds


def _shaped(rng: Rng, score: np.ndarray, shape: str) -> np.ndarray:
    unit, share = 10 ** rng.uniform(-1, 4), ndtr(score.clip(-5, 5))
    match shape:
        case "lognormal":
            return unit * np.exp(rng.uniform(0.3, 0.9) * score.clip(-4.5, 4.5))
        case "gamma":
            return unit * stats.gamma.ppf(share, rng.uniform(1, 4))
        case "uniform":
            return unit * share
        case "t":
            return unit * stats.t.ppf(share, 6)
        case "zeros":
            size = np.exp(0.3 * score.clip(-4, 4) + 0.5 * rng.standard_normal(len(score)))
            return unit * size * (share > rng.uniform(0.2, 0.7))
        case "count":
            return stats.poisson.ppf(share, rng.choice([0.5, 1.5, 4, 12]))
        case "binary":
            return 1.0 * (share > rng.uniform(0.25, 0.75))
        case "levels":
            count = rng.integers(3, 6)
            liking = np.outer(score, rng.normal(0, 0.7, count)) + rng.gumbel(size=(len(score), count))
            return np.array(list("abcde"), object)[liking.argmax(axis=1)]
    return unit * (score + rng.normal(0, 3))


def _terms(rng: Rng, columns: dict[str, np.ndarray], shapes: dict[str, str]) -> tuple[list[str], dict[str, np.ndarray]]:
    """The formula's terms, and each design column by the name that gapfit gives it."""
    terms, design, numbers = [], {}, {}
    for name, values in columns.items():
        if shapes[name] == "levels":
            terms.append(name)
            design |= {f"{name}[{level}]": 1.0 * (values == level) for level in np.unique(values)[1:]}
            continue
        logged = shapes[name] in ("lognormal", "gamma") and rng.random() < 0.5
        numbers[f"log({name})" if logged else name] = np.log(values) if logged else values
        if shapes[name] in ("normal", "uniform") and rng.random() < 0.15:
            design[f"I({name} ** 2)"] = values**2
            terms.append(f"I({name} ** 2)")
    terms, design = [*numbers, *terms], numbers | design
    if len(numbers) > 1 and rng.random() < 0.3:
        a, b = (list(numbers)[k] for k in sorted(rng.choice(len(numbers), 2, replace=False)))
        terms.append(f"{a}:{b}")
        design[f"{a}:{b}"] = numbers[a] * numbers[b]
    amounts = [name for name in columns if shapes[name] == "lognormal"]
    if len(amounts) > 1 and rng.random() < 0.3:
        terms.append(f"I({amounts[0]} / {amounts[1]})")
        design[terms[-1]] = columns[amounts[0]] / columns[amounts[1]]
    return terms, design


def _slopes(rng: Rng, design: np.ndarray, spread: float, most: float) -> np.ndarray:
    """Slopes that give the linear predictor this standard deviation, or less where it would stray past `most`."""
    centred = design - design.mean(axis=0)
    basis = np.linalg.qr(centred).R  # each term's effect is drawn for what it adds to the earlier ones
    slopes = np.linalg.solve(basis, rng.choice([-1, 1], len(basis)) * rng.uniform(0.2, 1, len(basis)))
    index = centred @ slopes
    return slopes * min(spread / index.std(), most / np.abs(index).max())


def _outcome(
    rng: Rng, family: str, index: np.ndarray, driver: np.ndarray
) -> tuple[dict[str, Any], dict[str, Any], str]:
    """The outcome's columns, the settings that go with them, and the shape of its errors."""
    n, errors = len(index), "normal"
    match family:
        case "gaussian" | "quantile":
            errors = _one_of(rng, _ERRORS)
            noise = {
                "normal": rng.standard_normal(n),
                "skewed": (np.exp(0.7 * rng.standard_normal(n)) - 1) * 0.9,
                "heavy": 0.75 * rng.standard_t(4, n),
                "uneven": 0.85 * np.exp(0.4 * driver.clip(-2.5, 2.5)) * rng.standard_normal(n),
            }[errors]
            return {"y": index + noise}, {"errors": "robust"} if errors != "normal" else {}, errors
        case "binomial":
            return {"y": 1.0 * (rng.random(n) < expit(index + rng.uniform(-1.8, 0.3)))}, {}, errors
        case "poisson" | "negative_binomial" | "tweedie":
            exposure = rng.uniform(0.2, 2, n)
            mean = exposure * np.exp(index + rng.uniform(-1, 1.2))
            if family == "tweedie":  # power 1.5: Poisson many exponential claims
                y = rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))
            else:
                y = rng.poisson(mean * (rng.gamma(2, 0.5, n) if family == "negative_binomial" else 1))
            return {"y": y, "exposure": exposure}, {"exposure": "exposure"}, errors
        case "gamma":
            shape = rng.uniform(1, 4)
            return {"y": rng.gamma(shape, 1000 * np.exp(index) / shape)}, {}, errors
        case "ordinal":
            return (
                {"y": pd.Categorical(np.digitize(index + rng.logistic(size=n), [-1.2, 0, 1.4]), ordered=True)},
                {},
                errors,
            )
        case "multinomial":
            return {"y": (np.outer(index, [0, 1, -0.5]) + rng.gumbel(size=(n, 3))).argmax(axis=1)}, {}, errors
    time = rng.weibull(1.5, n) * np.exp(index if family == "weibull" else -index / 1.5)
    censored = rng.exponential(rng.uniform(1, 5), n)
    return {"y": np.minimum(time, censored), "event": 1 * (time <= censored)}, {"event": "event"}, errors


def _as_number(column: pd.Series) -> np.ndarray:
    values = column.to_numpy() if column.dtype.kind in "fi" else pd.factorize(column, sort=True)[0]
    return _standard(values.astype(float)).clip(-3, 3)


def _holes(rng: Rng, full: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, str]:
    """Holes in some predictors, which depend on nothing, on complete predictors, on the outcome, or on both."""
    incomplete = list(rng.choice(names, rng.integers(1, min(len(names), 4) + 1), replace=False))
    complete = [name for name in names if name not in incomplete]
    why = _one_of(rng, {"nothing": 1, "outcome": 2} | ({"predictors": 1, "both": 2} if complete else {}))
    holed = full.copy()
    for name in incomplete:
        drivers = ["event" if "event" in full else "y"] * (why in ("outcome", "both"))
        drivers += [rng.choice(complete)] if why in ("predictors", "both") else []
        pull = sum(rng.choice([-1, 1]) * rng.uniform(0.4, 1) * _as_number(full[driver]) for driver in drivers)
        share = rng.uniform(0.1, 0.5 if len(incomplete) < 3 else 0.35)
        holed[name] = full[name].mask(rng.random(len(full)) < expit(np.log(share / (1 - share)) + pull))
    return holed, why


def random_problem(seed: int, rows: int | None = None) -> RandomProblem:
    """The problem of one seed, with 500 to 5,000 rows unless they are given."""
    rng = np.random.default_rng([seed, 20270104])
    family, drawn = _one_of(rng, FAMILIES), int(500 * 10 ** rng.random())
    weights = _one_of(rng, {"none": 7, "sampling": 1, "on the outcome": 1, "variance": int(family == "gaussian")})
    n = (rows or drawn) * (4 if weights in ("sampling", "on the outcome") else 1)
    scores, kinds = _scores(rng, n, rng.integers(2, 7))
    shapes = {f"x{k}": _one_of(rng, SHAPES) for k in range(1, len(scores) + 1)}
    columns = {name: _shaped(rng, score, shapes[name]) for name, score in zip(shapes, scores, strict=True)}
    terms, design = _terms(rng, columns, shapes)
    x = np.column_stack(list(design.values()))
    linear, bounded = family in ("gaussian", "quantile"), family in ("binomial", "ordinal", "multinomial")
    spread = rng.uniform(0.4, 2.5) if linear else rng.uniform(0.6, 1.6) if bounded else rng.uniform(0.3, 0.8)
    slopes = _slopes(rng, x, spread, np.inf if linear or bounded else 4.0)
    index = (x - x.mean(axis=0)) @ slopes
    outcome, settings, errors = _outcome(rng, family, index, scores[0])
    full = pd.DataFrame(columns | outcome)
    if weights == "variance":
        full["w"] = rng.choice([1.0, 4, 16], n)
        full["y"] = index + (full["y"] - index) * 2 / np.sqrt(full["w"])
    elif weights != "none":
        driver = _as_number(full["y" if weights == "on the outcome" else "x1"])
        chance = np.where(driver > np.median(driver) if driver.max() > np.median(driver) else driver > 0, 0.5, 0.125)
        full = full.assign(w=1 / chance)[rng.random(n) < chance].reset_index(drop=True)
        settings["errors"] = "robust"
    holed, why = _holes(rng, full, list(columns))
    truth = dict(zip(design, slopes.tolist(), strict=True))
    if family == "multinomial":
        truth = {
            f"{level}: {term}": share * slope for level, share in ((1, 1), (2, -0.5)) for term, slope in truth.items()
        }
    settings |= {"formula": "y ~ " + " + ".join(terms), "family": family} | ({"weights": "w"} if "w" in full else {})
    traits = {"family": family, "errors": errors, "weights": weights, "holes follow": why}
    traits |= {"dependence": "linear" if kinds == {"linear"} else "not linear", "shapes": " ".join(shapes.values())}
    return RandomProblem(full, holed, settings, truth, traits)
