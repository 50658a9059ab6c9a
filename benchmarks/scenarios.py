"""Simulated tables with and without their holes, on which an imputer's fit can be held to the full table's.

Unless a scenario says otherwise it has cor(x, z) = 0.4 and y = 3 + 5x + 7z + s·e. MCAR blanks half of
z, and MAR blanks it with probability logistic(−0.5 + the standardised outcome).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

Rng = np.random.Generator


class Tables(NamedTuple):
    """One table, before and after its holes were made."""

    full: pd.DataFrame
    holed: pd.DataFrame


@dataclass(frozen=True)
class Scenario:
    """A way to draw tables, and the model for them. With `rows`, it has that many whatever is asked."""

    draw: Callable[..., Tables]
    formula: str = "y ~ x + z"
    settings: dict[str, Any] = field(default_factory=dict)
    rows: int | None = None

    def __call__(self, rng: Rng, rows: int) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
        """The full table, the holed one, and the keywords of `gapfit.analyze`."""
        return *self.draw(rng, n=self.rows or rows), {"formula": self.formula, **self.settings}


def _pair(rng: Rng, n: int) -> tuple[np.ndarray, np.ndarray]:
    x = rng.standard_normal(n)
    return x, 0.4 * x + np.sqrt(0.84) * rng.standard_normal(n)


def _mar(rng: Rng, driver: np.ndarray, base: float = -0.5) -> np.ndarray:
    return rng.random(len(driver)) < expit(base + (driver - driver.mean()) / driver.std())


def _table(blank: np.ndarray, **columns: Any) -> Tables:
    full = pd.DataFrame(columns)
    return Tables(full, full.assign(z=full["z"].mask(blank)))


def linear(rng: Rng, s: float, mar: bool, shape: str = "normal", n: int = 1000) -> Tables:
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


def several(rng: Rng, s: float, n: int = 1000) -> Tables:
    """Holes in a normal, a skewed and a binary predictor, and in x."""
    x, z = _pair(rng, n)
    w = np.exp(0.2 * x + 0.5 * rng.standard_normal(n))
    b = (rng.random(n) < expit(0.5 * z)).astype(float)
    y = 3 + 5 * x + 7 * z + 4 * w + 3 * b + s * rng.standard_normal(n)
    full, holed = _table(_mar(rng, y, -1.0), y=y, x=x, z=z, w=w, b=b)
    holes = {"x": rng.random(n) < 0.2, "w": _mar(rng, -y, -1.5), "b": rng.random(n) < 0.2}
    return Tables(full, holed.assign(**{name: full[name].mask(blank) for name, blank in holes.items()}))


def logistic(rng: Rng, interaction: float = 0.0, skewed: bool = False, n: int = 1000) -> Tables:
    """A yes or no outcome."""
    x, z = _pair(rng, n)
    z = np.exp(0.7 * z) if skewed else z
    y = (rng.random(n) < expit(-1 - skewed + 0.5 * x + z + interaction * x * z)).astype(float)
    return _table(_mar(rng, y + 0.3 * x), y=y, x=x, z=z)


def poisson(rng: Rng, n: int = 1000) -> Tables:
    """Claim counts over unequal exposures."""
    x, z = _pair(rng, n)
    exposure = rng.uniform(0.1, 2, n)
    y = rng.poisson(exposure * np.exp(-0.5 + 0.3 * x + 0.5 * z))
    return _table(_mar(rng, np.minimum(y, 2.0)), y=y, x=x, z=z, exposure=exposure)


def gamma(rng: Rng, n: int = 1000) -> Tables:
    """Claim sizes."""
    x, z = _pair(rng, n)
    y = rng.gamma(1.5, np.exp(7 + 0.3 * x + 0.5 * z) / 1.5)
    return _table(_mar(rng, np.log(y)), y=y, x=x, z=z)


def cox(rng: Rng, n: int = 1000) -> Tables:
    """Weibull times, about a third of them censored."""
    x, z = _pair(rng, n)
    time = (rng.exponential(size=n) / np.exp(0.5 * x + 0.7 * z)) ** (1 / 1.5)
    censored = rng.exponential(2.5, n)
    event = (time <= censored).astype(int)
    return _table(_mar(rng, event + 0.5 * x), y=np.minimum(time, censored), event=event, x=x, z=z)


def levels(rng: Rng, ordered: bool, n: int = 1000) -> Tables:
    """A predictor of four levels, whose effects rise if they are ordered."""
    x, z = _pair(rng, n)
    if ordered:
        codes, effects = np.digitize(z, [-0.8, 0, 0.8]), np.array([0, 1, 2, 3.5])
    else:
        codes = (np.outer(x, [0, 0.5, -0.5, 0.2]) + rng.gumbel(size=(n, 4))).argmax(axis=1)
        effects = np.array([0, 2, -1, 1])
    y = 3 + x + effects[codes] + 2 * rng.standard_normal(n)
    return _table(_mar(rng, y), y=y, x=x, z=pd.Categorical.from_codes(codes, list("abcd"), ordered))


def curved(rng: Rng, term: str, n: int = 1000) -> Tables:
    """An interaction, a square or a logarithm of the incomplete predictor."""
    x, z = _pair(rng, n)
    y = 1 + x + z + {"interaction": x * z, "square": z * z, "log": 0}[term] + rng.standard_normal(n)
    return _table(_mar(rng, y), y=y, x=x, z=np.exp(z) if term == "log" else z)


def bent_neighbour(rng: Rng, n: int = 1000) -> Tables:
    """A transform of the complete predictor."""
    x, z = _pair(rng, n)
    y = 2 * x + z + 0.5 * rng.standard_normal(n)
    return _table(_mar(rng, y), y=y, x=np.exp(x), z=z)


def uneven(rng: Rng, kind: str, n: int = 1000) -> Tables:
    """Outcomes that are more or less spread out than the family's likelihood says. 40% of z is MCAR."""
    x, z = _pair(rng, n)
    w, noise = rng.choice([1.0, 5, 20], n), rng.standard_normal(n)
    y = {
        "overdispersed": rng.poisson(np.exp(1 + 0.3 * x + 0.3 * z) * rng.gamma(1, 1, n)),
        "variance weights": x + z + 3 * noise / np.sqrt(w),
        "sampling weights": 1.0 * (rng.random(n) < expit(0.5 * x + 0.5 * z + 0.5 * x * z)),
        "heteroskedastic": x + z + 0.5 * x * z + np.exp(0.7 * x) * noise,
    }[kind]
    return _table(rng.random(n) < 0.4, y=y, x=x, z=z, **({"w": w} if "weights" in kind else {}))


def auxiliary(rng: Rng, n: int = 1000) -> Tables:
    """An interaction, with holes in the outcome and in z that depend on a proxy of the outcome."""
    x, z = _pair(rng, n)
    y = 1 + x + z + 0.5 * x * z + rng.standard_normal(n)
    proxy = y + rng.standard_normal(n)
    full, holed = _table(_mar(rng, proxy, -1.0), y=y, x=x, z=z, proxy=proxy)
    return Tables(full, holed.assign(y=full["y"].mask(_mar(rng, proxy, -1.5))))


_BINOMIAL, _ROBUST = {"family": "binomial"}, {"errors": "robust"}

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
    "100 rows, MAR": Scenario(partial(linear, s=8, mar=True), rows=100),
    "four incomplete, s = 8": Scenario(partial(several, s=8), "y ~ x + z + w + b"),
    "four incomplete, s = 2": Scenario(partial(several, s=2), "y ~ x + z + w + b"),
    "logistic": Scenario(logistic, settings=_BINOMIAL),
    "logistic, skewed": Scenario(partial(logistic, skewed=True), settings=_BINOMIAL),
    "gamma": Scenario(gamma, settings={"family": "gamma"}),
    "Poisson with exposure": Scenario(poisson, settings={"family": "poisson", "exposure": "exposure"}),
    "Cox": Scenario(cox, settings={"family": "cox", "event": "event"}),
    "nominal predictor": Scenario(partial(levels, ordered=False)),
    "ordered predictor": Scenario(partial(levels, ordered=True)),
    "interaction": Scenario(partial(curved, term="interaction"), "y ~ x * z"),
    "square": Scenario(partial(curved, term="square"), "y ~ x + z + I(z**2)"),
    "logarithm": Scenario(partial(curved, term="log"), "y ~ x + log(z)"),
    "logistic interaction": Scenario(partial(logistic, interaction=0.7), "y ~ x * z", _BINOMIAL),
    "transform of a complete column": Scenario(bent_neighbour, "y ~ log(x) + z"),
    "overdispersed Poisson": Scenario(partial(uneven, kind="overdispersed"), settings={"family": "poisson"} | _ROBUST),
    "variance weights": Scenario(partial(uneven, kind="variance weights"), settings={"weights": "w"}),
    "sampling weights, interaction": Scenario(
        partial(uneven, kind="sampling weights"), "y ~ x * z", _BINOMIAL | _ROBUST | {"weights": "w"}
    ),
    "unequal variances, interaction": Scenario(partial(uneven, kind="heteroskedastic"), "y ~ x * z", _ROBUST),
    "auxiliary, outcome holes": Scenario(auxiliary, "y ~ x * z", {"auxiliary": ["proxy"]}),
}
