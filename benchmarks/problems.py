"""Random problems: each seed gives a table, a correctly specified model with known slopes, and holes that are MAR.

A problem draws its family and rows; two to six predictors, with their shapes and how they depend on one another;
transforms and interactions; the shape of the errors; weights; and which columns have holes, how many, and why.
A clustered problem also draws its clusters or waves, how alike their rows are, a contextual effect and a random slope.
A panel draws its times, and what a wave carries over from the one before.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr

import gapfit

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
_TIMES = {"regular": 2, "irregular": 1, "absent rows": 1}
_CARRIED = {"nothing": 1, "a predictor": 1, "the outcome": 2}
_POPULATION = 40  # times the clusters; its fit is within a sixth of a standard error of the limit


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
                size = np.sqrt(mean / exposure)  # the exposure adds claims, and leaves their size alone
                y = rng.gamma(rng.poisson(mean / size), size)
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


def _two_level_columns(rng: Rng, g: np.ndarray, share: float) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Columns of rows, x, with this share of their variance between clusters, and perhaps one of clusters, w."""
    count, has_w = int(rng.integers(1, 4)), rng.random() < 0.6
    within, between = _scores(rng, len(g), count)[0], _scores(rng, g[-1] + 1, count + has_w)[0]
    shapes = {name: _one_of(rng, SHAPES) for name in [f"x{k + 1}" for k in range(count)] + ["w"] * has_w}
    scores = (np.sqrt(share) * between[k][g] + np.sqrt(1 - share) * within[k] for k in range(count))
    columns = {name: _shaped(rng, score, shapes[name]) for name, score in zip(shapes, scores, strict=False)}
    return columns | ({"w": _shaped(rng, between[-1], shapes["w"])[g]} if has_w else {}), shapes


def _following(rng: Rng, family: str, y: np.ndarray) -> np.ndarray:
    """Outcomes (units, waves) made into a Markov chain: a level repeats, counts survive, or an amount carries over."""
    y, share = y.copy(), rng.uniform(0.3, 0.7)
    for last, now in pairwise(y.T):
        if family == "binomial":
            now[:] = np.where(rng.random(len(y)) < share, last, now)
        else:
            now += rng.binomial(last, share) if family == "poisson" else share * last
    return y


def _two_level_holes(rng: Rng, full: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, str]:
    """Holes in the predictors as ever, whole clusters with no value, and rows with no outcome.

    A unit leaves a panel by its last outcome, and takes its rows' other values with it or not. The outcome that a
    panel's other holes follow is that of their own wave or of a neighbouring one.
    """
    g, gone = full["g"].to_numpy(), np.zeros(len(full), bool)
    if "t" in full:
        last = _as_number(full["y"] - full.groupby(full["t"].round())["y"].transform("mean"))
        leaves = pd.Series(rng.random(len(g)) < expit(rng.uniform(-2.5, -1.5) + rng.choice([-1, 1]) * last))
        gone = (leaves.groupby(g).cumsum() - leaves > 0).to_numpy()
    elif rng.random() < 0.25:
        gone = rng.random(len(g)) < rng.uniform(0.05, 0.4, g[-1] + 1)[g]
    seen = full.assign(y=full["y"].mask(gone, full["y"][~gone].median()))
    driver = seen.groupby("g")["y"].shift(rng.integers(-1, 2)).fillna(seen["y"].median()) if "t" in full else seen["y"]
    holed, why = _holes(rng, seen.assign(y=driver), names)
    holed["y"] = full["y"].mask(gone)
    pull = _as_number(seen.groupby("g")["y"].first()) * (why in ("outcome", "both"))
    takes_all = "t" in full and rng.random() < 0.5
    for name in (name for name in names if holed[name].isna().any()):
        if name == "w" or rng.random() < 0.15:
            holed[name] = holed[name].mask((rng.random(len(pull)) < expit(rng.uniform(-2, -0.8) + 0.7 * pull))[g])
        holed[name] = holed[name].mask(gone & takes_all & (name != "w"))
    return holed, why


def clustered_problem(seed: int, clusters: int | None = None) -> RandomProblem:
    """The clustered problem of one seed: 30 to 500 clusters of unequal sizes, or units of a panel, unless given.

    The model is a mixed one, or a marginal one with clustered errors. Where its slopes are not those that made the
    data, as under a contextual effect or a lag that the formula lacks, the truth is the fit to a far larger table.
    """
    rng = np.random.default_rng([seed, 20270105])
    family = _one_of(rng, {"gaussian": 5, "binomial": 3, "poisson": 2})
    drawn = int(30 * (500 / 30) ** rng.random())
    is_panel, is_strong, is_mixed, has_context, has_slope = rng.random(5) < (0.35, 0.5, 0.5, 0.35, 0.35)
    fewest = (600 if family == "binomial" else 200) / drawn
    size = max(rng.integers(3, 9) if is_panel else min(3 * 10 ** rng.random(), 4000 / drawn), fewest)
    count = clusters or drawn
    times, carried = (_one_of(rng, _TIMES), _one_of(rng, _CARRIED)) if is_panel else ("none", "nothing")
    known = not has_context and carried == "nothing" and (is_mixed or family == "gaussian")
    total = count * (1 if known or clusters else _POPULATION)
    sizes = np.full(total, int(size)) if is_panel else 1 + rng.poisson(rng.gamma(2, (size - 1) / 2, total))
    g = np.arange(total).repeat(sizes)
    columns, shapes = _two_level_columns(rng, g, rng.uniform(0.3, 0.6) if is_strong else rng.uniform(0, 0.1))
    names = list(columns)
    terms, design = _terms(rng, columns, shapes)
    if is_panel:
        terms, columns["t"] = [*terms, "t"], np.arange(len(g)) % int(size) * 1.0
        if times == "irregular":
            columns["t"] = rng.gamma(2, 0.5, (total, int(size))).cumsum(axis=1).ravel()
        design["t"] = columns["t"]
    x = np.column_stack(list(design.values()))
    spread = {"gaussian": (0.4, 2), "binomial": (0.6, 1.4), "poisson": (0.3, 0.7)}[family]
    slopes = _slopes(rng, x, rng.uniform(*spread), 4.0 if family == "poisson" else np.inf)
    unit = {"gaussian": 1.0, "binomial": 1.4, "poisson": 0.5}[family]
    intercepts = rng.standard_normal(total)
    index = (x - x.mean(axis=0)) @ slopes + unit * (1.0 if is_strong else 0.25) * intercepts[g]
    of_rows = [term for term in terms if term in design and term in ("t", *names, *(f"log({n})" for n in names))]
    of_rows = [term for term in of_rows if "w" not in term]
    has_context, has_slope = has_context and bool(set(of_rows) - {"t"}), has_slope and bool(of_rows)
    if has_context:
        means = np.bincount(g, _standard(design[of_rows[0]]).clip(-3, 3)) / sizes
        index += unit * rng.choice([-1, 1]) * rng.uniform(0.4, 1) * means[g]
    if has_slope:
        own = 0.3 * intercepts + 0.95 * rng.standard_normal(total)
        index += unit * rng.uniform(0.2, 0.5) * own[g] * _standard(design[of_rows[-1]])
    if carried == "a predictor":
        earlier = pd.Series(_as_number(pd.Series(columns["x1"]))).groupby(g).shift(fill_value=0).to_numpy()
        index += unit * rng.choice([-1, 1]) * rng.uniform(0.4, 1) * earlier
    outcome, settings, errors = _outcome(
        rng, family, np.minimum(index, 6 if family == "poisson" else np.inf), _standard(x[:, 0])
    )
    if carried == "the outcome":
        outcome["y"] = _following(rng, family, outcome["y"].reshape(total, -1)).ravel()
    random = f" + (1{f' + {of_rows[-1]}' if has_slope else ''} | g)"
    settings = {"exposure": "exposure"} if "exposure" in settings else {}
    settings |= {"formula": "y ~ " + " + ".join(terms) + random * bool(is_mixed), "family": family, "cluster": "g"}
    population, truth = pd.DataFrame(columns | outcome | {"g": g}), dict(zip(design, slopes.tolist(), strict=True))
    if times == "absent rows":
        population = population[(rng.random(len(g)) > 0.25) | (columns["t"] == 0)]
    if not known:
        fitted = gapfit.analyze(population, variants=["listwise"], **settings).tidy().set_index("term")["estimate"]
        truth = fitted[list(truth)].to_dict()
    full = population[population["g"] < count]
    holed, why = _two_level_holes(rng, full, names)
    traits = {
        "family": family,
        "model": "mixed" if is_mixed else "marginal",
        "layout": "panel" if is_panel else "clusters",
        "times": times,
        "carried over": carried,
        "clusters": "30 to 99" if count < 100 else "100 or more",
        "clustering": "strong" if is_strong else "weak",
        "contextual effect": "yes" if has_context else "no",
        "random slope": "yes" if has_slope else "no",
        "holes follow": why,
    }
    return RandomProblem(full, holed, settings, truth, traits | {"errors": errors, "shapes": " ".join(shapes.values())})
