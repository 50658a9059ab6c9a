"""One program doing one piece of work on one table, in a process of its own. `speed.py` runs this.

Each contestant imputes, then fits the model to every completed table and pools, and returns the CPU seconds of
each half with one slope. Imports, compilation and reading the table are not timed, for gapfit or for its peers.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.tables import CASES, Case

M, SWEEPS = 5, 5

Finish = Callable[[], float]
"""Fits and pools what a contestant imputed, and returns the slope."""


def gapfit_(table: pd.DataFrame, case: Case, work: str) -> Finish:
    """`impute` is given no model, like the peers; the end-to-end work is one call of `analyze`."""
    import gapfit

    method = "chained" if work == "end to end" else work
    options = {"em": {}, "mcmc": {"m": M}}.get(method, {"m": M, "iterations": SWEEPS})
    if work != "end to end":
        imputations = gapfit.impute(table, method, **options)
        return lambda: _mean_slope(map(_dummies, imputations), case)
    analysis = gapfit.analyze(table, f"{table.columns[0]} ~ .", family=case.family, variants={method: options})
    return lambda: analysis.tidy().set_index("term")["estimate"][case.slope]


def pystatistics_(table: pd.DataFrame, case: Case, work: str) -> Finish:
    """Categories by logistic and multinomial regression, and its own fits and pooling."""
    from pystatistics import mice, mvnmle, regression

    if work == "em":
        mvnmle.mlest(_dummies(table).to_numpy(), method="em", backend="cpu")
        return lambda: np.nan
    levels = {name: len(table[name].cat.categories) for name in table.select_dtypes("category")}
    codes = table.assign(**{name: table[name].cat.codes.replace(-1, np.nan) for name in levels})
    kinds = ["numeric" if name not in levels else "binary" if levels[name] == 2 else "categorical" for name in table]
    methods = {name: "norm" for name in table if name not in levels and work == "regression"}
    design = mice.MICEDesign.from_array(
        codes.to_numpy(float), column_names=list(table), column_kinds=kinds, methods=methods
    )
    solution = mice.mice(design, seed=0, n_imputations=M, max_iter=SWEEPS, backend="cpu")

    def finish() -> float:
        fits = []
        for values in solution.completed_datasets():
            frame = _dummies(pd.DataFrame(values, columns=table.columns).astype(dict.fromkeys(levels, "category")))
            x = frame.iloc[:, 1:].assign(intercept=1.0)
            family = None if case.family == "gaussian" else case.family
            fits.append(regression.fit(x.to_numpy(), frame.iloc[:, 0].to_numpy(), family=family))
        estimates = np.array([fit.coefficients for fit in fits])
        mice.pool(estimates, np.array([fit.standard_errors for fit in fits]) ** 2)
        return estimates.mean(axis=0)[x.columns.get_loc(case.slope)]

    return finish


def statsmodels_(table: pd.DataFrame, case: Case, work: str) -> Finish:
    """It takes only numbers, so it matches each dummy on its own."""
    from statsmodels.imputation.mice import MICEData

    completed, numbers = [], _dummies(table)
    for _ in range(M):
        chain = MICEData(numbers, k_pmm=5)
        chain.update_all(SWEEPS)
        completed.append(chain.data)
    return lambda: _mean_slope(completed, case)


def sklearn_(table: pd.DataFrame, case: Case, work: str) -> Finish:
    """Posterior draws from Bayesian ridge regression, for dummies too."""
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    numbers = _dummies(table)
    imputers = (
        IterativeImputer(sample_posterior=True, max_iter=SWEEPS, skip_complete=True, random_state=i) for i in range(M)
    )
    completed = [imputer.set_output(transform="pandas").fit_transform(numbers) for imputer in imputers]
    return lambda: _mean_slope(completed, case)


def _dummies(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers only, with a category's holes in each of its dummies."""
    parts = [
        pd.get_dummies(column, prefix=name, drop_first=True, dtype=float).mask(column.isna())
        if column.dtype == "category"
        else column.astype(float)
        for name, column in table.items()
    ]
    return pd.concat(parts, axis=1)


def _mean_slope(completed: Iterable[pd.DataFrame], case: Case) -> float:
    import statsmodels.api as sm

    family = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}.get(case.family)
    slopes = []
    for frame in completed:
        y, x = frame.iloc[:, 0], sm.add_constant(frame.iloc[:, 1:])
        slopes.append((sm.GLM(y, x, family) if family else sm.OLS(y, x)).fit().params[case.slope])
    return float(np.mean(slopes))


CONTESTANTS = {"gapfit": gapfit_, "pystatistics": pystatistics_, "statsmodels": statsmodels_, "scikit-learn": sklearn_}


def measure(program: str, name: str, work: str) -> Iterable[dict[str, Any]]:
    """Yield the time to impute as soon as it is known, then the whole time with the slope. Quick work is repeated."""
    case, contestant = CASES[name], CONTESTANTS[program]
    table = case.make()
    contestant(CASES["small"].make(), CASES["small"], work)()
    if program == "gapfit":
        contestant(table.head(5_000), case, work)  # loads the compiled code that this table needs
    print("ready", flush=True)
    imputing, whole = [], []
    while sum(whole) < 1.5 and len(whole) < 9:
        began = time.process_time()
        finish = contestant(table, case, work)
        imputing.append(time.process_time() - began)
        yield {"impute": min(imputing)}
        slope = finish()
        whole.append(time.process_time() - began)
        yield {"whole": min(whole), "slope": float(slope)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for figures in measure(*sys.argv[1:]):
        print(json.dumps(figures), flush=True)
