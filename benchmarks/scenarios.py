"""Simulated tables with known coefficients, on which an interval's coverage can be counted.

Unless a scenario says otherwise it has 1,000 rows, cor(x, z) = 0.4 and y = 3 + 5x + 7z + s·e. MCAR blanks half of
z, and MAR blanks it with probability logistic(−0.5 + the standardised outcome).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

Rng = np.random.Generator


@dataclass(frozen=True)
class Scenario:
    """`truth` has the slopes; the first is the one to report. `r_model` is the same fit in R, on a table `d`."""

    draw: Callable[[Rng], pd.DataFrame]
    formula: str = "y ~ x + z"
    truth: dict[str, float] = field(default_factory=lambda: {"z": 7.0, "x": 5.0})
    settings: dict[str, Any] = field(default_factory=dict)
    r_model: str = "lm(y ~ x + z, d)"


def _pair(rng: Rng, n: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    x = rng.standard_normal(n)
    return x, 0.4 * x + np.sqrt(0.84) * rng.standard_normal(n)


def _mar(rng: Rng, driver: np.ndarray, base: float = -0.5) -> np.ndarray:
    return rng.random(len(driver)) < expit(base + (driver - driver.mean()) / driver.std())


def _table(blank: np.ndarray, **columns: Any) -> pd.DataFrame:
    table = pd.DataFrame(columns)
    return table.assign(z=table["z"].mask(blank))


def linear(rng: Rng, s: float, mar: bool, shape: str = "normal", n: int = 1000) -> pd.DataFrame:
    """One incomplete predictor, of several shapes."""
    x, z = _pair(rng, n)
    if shape == "tied":
        x = (x > 0).astype(float)
        z = x + rng.standard_normal(n)
    elif shape == "skewed":
        z = np.exp(0.7 * z)
    elif shape == "zeros":
        z = np.where(z > 0.4125, np.exp(0.7 * rng.standard_normal(n)), 0.0)
    elif shape == "count":
        z = rng.poisson(np.exp(0.3 * x)).astype(float)
    elif shape == "binary":
        z = (z > 0).astype(float)
    y = 3 + 5 * x + 7 * z + s * rng.standard_normal(n)
    return _table(_mar(rng, y) if mar else rng.random(n) < 0.5, y=y, x=x, z=z)


def several(rng: Rng, s: float) -> pd.DataFrame:
    """Holes in a normal, a skewed and a binary predictor, and in x."""
    x, z = _pair(rng)
    w = np.exp(0.2 * x + 0.5 * rng.standard_normal(1000))
    b = (rng.random(1000) < expit(0.5 * z)).astype(float)
    y = 3 + 5 * x + 7 * z + 4 * w + 3 * b + s * rng.standard_normal(1000)
    table = _table(_mar(rng, y, -1.0), y=y, x=x, z=z, w=w, b=b)
    holes = {"x": rng.random(1000) < 0.2, "w": _mar(rng, -y, -1.5), "b": rng.random(1000) < 0.2}
    return table.assign(**{name: table[name].mask(blank) for name, blank in holes.items()})


def logistic(rng: Rng, interaction: float = 0.0, skewed: bool = False) -> pd.DataFrame:
    """A yes or no outcome."""
    x, z = _pair(rng)
    z = np.exp(0.7 * z) if skewed else z
    y = (rng.random(1000) < expit(-1 - skewed + 0.5 * x + z + interaction * x * z)).astype(float)
    return _table(_mar(rng, y + 0.3 * x), y=y, x=x, z=z)


def poisson(rng: Rng) -> pd.DataFrame:
    """Claim counts over unequal exposures."""
    x, z = _pair(rng)
    exposure = rng.uniform(0.1, 2, 1000)
    y = rng.poisson(exposure * np.exp(-0.5 + 0.3 * x + 0.5 * z))
    return _table(_mar(rng, np.minimum(y, 2.0)), y=y, x=x, z=z, exposure=exposure)


def gamma(rng: Rng) -> pd.DataFrame:
    """Claim sizes."""
    x, z = _pair(rng)
    y = rng.gamma(1.5, np.exp(7 + 0.3 * x + 0.5 * z) / 1.5)
    return _table(_mar(rng, np.log(y)), y=y, x=x, z=z)


def cox(rng: Rng) -> pd.DataFrame:
    """Weibull times, about a third of them censored."""
    x, z = _pair(rng)
    time = (rng.exponential(size=1000) / np.exp(0.5 * x + 0.7 * z)) ** (1 / 1.5)
    censored = rng.exponential(2.5, 1000)
    event = (time <= censored).astype(int)
    return _table(_mar(rng, event + 0.5 * x), y=np.minimum(time, censored), event=event, x=x, z=z)


def levels(rng: Rng, ordered: bool) -> pd.DataFrame:
    """A predictor of four levels, whose effects rise if they are ordered."""
    x, z = _pair(rng)
    if ordered:
        codes, effects = np.digitize(z, [-0.8, 0, 0.8]), np.array([0, 1, 2, 3.5])
    else:
        codes = (np.outer(x, [0, 0.5, -0.5, 0.2]) + rng.gumbel(size=(1000, 4))).argmax(axis=1)
        effects = np.array([0, 2, -1, 1])
    y = 3 + x + effects[codes] + 2 * rng.standard_normal(1000)
    return _table(_mar(rng, y), y=y, x=x, z=pd.Categorical.from_codes(codes, list("abcd"), ordered))


def curved(rng: Rng, term: str) -> pd.DataFrame:
    """An interaction, a square or a logarithm of the incomplete predictor."""
    x, z = _pair(rng)
    y = 1 + x + z + {"interaction": x * z, "square": z * z, "log": 0}[term] + rng.standard_normal(1000)
    return _table(_mar(rng, y), y=y, x=x, z=np.exp(z) if term == "log" else z)


def bent_neighbour(rng: Rng) -> pd.DataFrame:
    """A transform of the complete predictor."""
    x, z = _pair(rng)
    y = 2 * x + z + 0.5 * rng.standard_normal(1000)
    return _table(_mar(rng, y), y=y, x=np.exp(x), z=z)


def uneven(rng: Rng, kind: str) -> pd.DataFrame:
    """Outcomes that are more or less spread out than the family's likelihood says. 40% of z is MCAR."""
    x, z = _pair(rng)
    w, noise = rng.choice([1.0, 5, 20], 1000), rng.standard_normal(1000)
    y = {
        "overdispersed": rng.poisson(np.exp(1 + 0.3 * x + 0.3 * z) * rng.gamma(1, 1, 1000)),
        "variance weights": x + z + 3 * noise / np.sqrt(w),
        "sampling weights": 1.0 * (rng.random(1000) < expit(0.5 * x + 0.5 * z + 0.5 * x * z)),
        "heteroskedastic": x + z + 0.5 * x * z + np.exp(0.7 * x) * noise,
    }[kind]
    return _table(rng.random(1000) < 0.4, y=y, x=x, z=z, **({"w": w} if "weights" in kind else {}))


def auxiliary(rng: Rng) -> pd.DataFrame:
    """An interaction, with holes in the outcome and in z that depend on a proxy of the outcome."""
    x, z = _pair(rng)
    y = 1 + x + z + 0.5 * x * z + rng.standard_normal(1000)
    proxy = y + rng.standard_normal(1000)
    return _table(_mar(rng, proxy, -1.0), y=np.where(_mar(rng, proxy, -1.5), np.nan, y), x=x, z=z, proxy=proxy)


_SEVERAL = ("y ~ x + z + w + b", {"z": 7.0, "x": 5.0, "w": 4.0, "b": 3.0}, {}, "lm(y ~ x + z + w + b, d)")

SCENARIOS = {
    "s = 1, MCAR": Scenario(partial(linear, s=1, mar=False)),
    "s = 1, MAR": Scenario(partial(linear, s=1, mar=True)),
    "s = 8, MAR": Scenario(partial(linear, s=8, mar=True)),
    "tied predictions, MCAR": Scenario(partial(linear, s=8, mar=False, shape="tied")),
    "skewed, MCAR": Scenario(partial(linear, s=8, mar=False, shape="skewed")),
    "skewed, MAR": Scenario(partial(linear, s=8, mar=True, shape="skewed")),
    "66% zeros, MCAR": Scenario(partial(linear, s=8, mar=False, shape="zeros")),
    "66% zeros, MAR": Scenario(partial(linear, s=8, mar=True, shape="zeros")),
    "skewed, s = 1, MAR": Scenario(partial(linear, s=1, mar=True, shape="skewed")),
    "skewed, s = 4, MAR": Scenario(partial(linear, s=4, mar=True, shape="skewed")),
    "66% zeros, s = 3, MAR": Scenario(partial(linear, s=3, mar=True, shape="zeros")),
    "count, s = 4, MAR": Scenario(partial(linear, s=4, mar=True, shape="count")),
    "binary, s = 1, MAR": Scenario(partial(linear, s=1, mar=True, shape="binary")),
    "100 rows, MAR": Scenario(partial(linear, s=8, mar=True, n=100)),
    "four incomplete, s = 8": Scenario(partial(several, s=8), *_SEVERAL),
    "four incomplete, s = 2": Scenario(partial(several, s=2), *_SEVERAL),
    "logistic": Scenario(
        logistic, "y ~ x + z", {"z": 1, "x": 0.5}, {"family": "binomial"}, "glm(y ~ x + z, binomial, d)"
    ),
    "logistic, skewed": Scenario(
        partial(logistic, skewed=True),
        "y ~ x + z",
        {"z": 1, "x": 0.5},
        {"family": "binomial"},
        "glm(y ~ x + z, binomial, d)",
    ),
    "gamma": Scenario(gamma, "y ~ x + z", {"z": 0.5, "x": 0.3}, {"family": "gamma"}, "glm(y ~ x + z, Gamma('log'), d)"),
    "Poisson with exposure": Scenario(
        poisson,
        truth={"z": 0.5, "x": 0.3},
        settings={"family": "poisson", "exposure": "exposure"},
        r_model="glm(y ~ x + z + offset(log(exposure)), poisson, d)",
    ),
    "Cox": Scenario(
        cox,
        truth={"z": 0.7, "x": 0.5},
        settings={"family": "cox", "event": "event"},
        r_model="survival::coxph(survival::Surv(y, event) ~ x + z, d)",
    ),
    "nominal predictor": Scenario(partial(levels, ordered=False), truth={"z[b]": 2, "z[c]": -1, "z[d]": 1, "x": 1}),
    "ordered predictor": Scenario(partial(levels, ordered=True), truth={"z[d]": 3.5, "z[b]": 1, "z[c]": 2, "x": 1}),
    "interaction": Scenario(
        partial(curved, term="interaction"), "y ~ x * z", {"x:z": 1, "x": 1, "z": 1}, r_model="lm(y ~ x * z, d)"
    ),
    "square": Scenario(
        partial(curved, term="square"),
        "y ~ x + z + I(z**2)",
        {"I(z ** 2)": 1, "x": 1, "z": 1},
        r_model="lm(y ~ x + z + I(z^2), d)",
    ),
    "logarithm": Scenario(
        partial(curved, term="log"), "y ~ x + log(z)", {"log(z)": 1, "x": 1}, r_model="lm(y ~ x + log(z), d)"
    ),
    "logistic interaction": Scenario(
        partial(logistic, interaction=0.7),
        "y ~ x * z",
        {"x:z": 0.7, "x": 0.5, "z": 1},
        {"family": "binomial"},
        "glm(y ~ x * z, binomial, d)",
    ),
    "transform of a complete column": Scenario(
        bent_neighbour, "y ~ log(x) + z", {"z": 1, "log(x)": 2}, r_model="lm(y ~ log(x) + z, d)"
    ),
    "overdispersed Poisson": Scenario(
        partial(uneven, kind="overdispersed"),
        truth={"z": 0.3, "x": 0.3},
        settings={"family": "poisson", "errors": "robust"},
        r_model="glm(y ~ x + z, quasipoisson, d)",
    ),
    "variance weights": Scenario(
        partial(uneven, kind="variance weights"),
        "y ~ x + z",
        {"z": 1, "x": 1},
        {"weights": "w"},
        "lm(y ~ x + z, d, weights = w)",
    ),
    "sampling weights, interaction": Scenario(
        partial(uneven, kind="sampling weights"),
        "y ~ x * z",
        {"x:z": 0.5, "x": 0.5, "z": 0.5},
        {"family": "binomial", "weights": "w", "errors": "robust"},
        "glm(y ~ x * z, quasibinomial, d, weights = w)",
    ),
    "unequal variances, interaction": Scenario(
        partial(uneven, kind="heteroskedastic"),
        "y ~ x * z",
        {"x:z": 0.5, "x": 1, "z": 1},
        {"errors": "robust"},
        "lm(y ~ x * z, d)",
    ),
    "auxiliary, outcome holes": Scenario(
        auxiliary, "y ~ x * z", {"x:z": 0.5, "x": 1, "z": 1}, {"auxiliary": ["proxy"]}, "lm(y ~ x * z, d)"
    ),
}
