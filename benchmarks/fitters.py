"""Each family's fitter beside its statsmodels twin, from a cold start to standard errors, in CPU time on one thread.

python -m benchmarks.fitters [--family cox]... [--rows 20000]...
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel
from threadpoolctl import threadpool_limits

from gapfit.models import Response, family_for
from gapfit.study import ModelSettings

PREDICTORS = 10
_LOG = sm.families.links.Log()

# The quickest of statsmodels' models that fits the same thing. It has no Weibull regression, and its PCA no errors.
TWINS: dict[str, Callable[[np.ndarray, Response], Any]] = {
    "gaussian": lambda x, r: sm.OLS(r.y, x).fit(),
    "binomial": lambda x, r: sm.Logit(r.y, x).fit(disp=False),
    "poisson": lambda x, r: sm.Poisson(r.y, x).fit(disp=False),
    "negative_binomial": lambda x, r: sm.NegativeBinomial(r.y, x).fit(disp=False),
    "gamma": lambda x, r: sm.GLM(r.y, x, sm.families.Gamma(_LOG)).fit(),
    "tweedie": lambda x, r: sm.GLM(r.y, x, sm.families.Tweedie(_LOG, 1.5)).fit(),
    "ordinal": lambda x, r: OrderedModel(r.y, x, distr="logit").fit(method="lbfgs", disp=False),
    "multinomial": lambda x, r: sm.MNLogit(r.y, x).fit(disp=False),
    "quantile": lambda x, r: sm.QuantReg(r.y, x).fit(),
    "cox": lambda x, r: sm.PHReg(r.y, x, r.event, ties="efron").fit(),
}


def outcome(family: str, eta: np.ndarray, rng: np.random.Generator) -> Response:
    """An outcome that the family describes."""
    n, mu = len(eta), np.exp(eta)
    if family == "cox":
        failure, censoring = rng.exponential(1 / mu), rng.exponential(2, n)
        return Response(np.ceil(100 * np.minimum(failure, censoring)), event=1.0 * (failure < censoring))
    if family in ("ordinal", "multinomial"):
        return Response(1.0 * np.digitize(eta + rng.logistic(size=n), [-0.5, 1]), ("low", "medium", "high"))
    draws = {
        "binomial": eta > rng.logistic(size=n),
        "poisson": rng.poisson(mu),
        "negative_binomial": rng.poisson(rng.gamma(2, mu / 2)),
        "gamma": rng.gamma(2, mu),
        "tweedie": rng.gamma(rng.poisson(mu), 2),
    }
    return Response(draws.get(family, eta + rng.normal(size=n)).astype(float))


def seconds(work: Callable[[], Any]) -> float:
    """The least CPU time of the runs that start within half a second."""
    times: list[float] = []
    while sum(times) < 0.5:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def compare(name: str, rows: int) -> str:
    """One row of the table. The last figure is the largest difference in a slope, in standard errors."""
    rng, family = np.random.default_rng(0), family_for(ModelSettings(family=name))
    x = np.column_stack([np.ones(rows), rng.normal(size=(rows, PREDICTORS))])
    response, skip = outcome(name, 0.2 * x.sum(axis=1), rng), int(not family.has_intercept)
    x, names = np.asfortranarray(x[:, skip:]), ["Intercept", *(f"x{j}" for j in range(PREDICTORS))][skip:]
    fit, twin = partial(family.fit, x, names, response), partial(TWINS[name], x, response)
    estimate, slopes = fit(), slice(len(names))  # these first calls pay for imports and compilation
    difference = np.ravel(twin().params, "F")[slopes] - estimate.params[slopes]
    apart = np.abs(difference / np.sqrt(estimate.covariance.diagonal()[slopes])).max()
    ours, theirs = seconds(fit), seconds(lambda: twin().bse)
    return f"| {name} | {rows:,} | {1000 * ours:.3g} | {1000 * theirs:.4g} | {theirs / ours:.1f} | {apart:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", action="append", choices=list(TWINS))
    parser.add_argument("--rows", action="append", type=int)
    asked = parser.parse_args()
    print("| Family | Rows | gapfit, ms | statsmodels, ms | Times faster | Apart |\n|---|---|---|---|---|---|")
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in asked.family or TWINS:
            for rows in asked.rows or (500, 50_000):
                print(compare(name, rows), flush=True)


if __name__ == "__main__":
    main()
