"""The built-in example: a simulated loan book whose true coefficients are known."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from gapfit.core.atomic import write_atomically

FORMULA = (
    "default ~ income + age + credit_score + loan_amount + debt_to_income + years_employed + late_payments"
    " + purpose + home"
)

NAME = "gapfit-example"
"""The name under which the command line runs its own copy. No name that is made from a file's has a hyphen."""

TRUE_COEFFICIENTS = {
    "Intercept": 3.0,
    "income": -0.012,
    "age": -0.01,
    "credit_score": -0.008,
    "loan_amount": 0.03,
    "debt_to_income": 0.04,
    "years_employed": -0.04,
    "late_payments": 0.35,
    "purpose[consolidation]": 0.3,
    "purpose[renovation]": -0.2,
    "purpose[small business]": 0.7,
    "home[own]": -0.25,
    "home[rent]": 0.35,
}
"""The log-odds of default, by term. The reference levels are `car` and `mortgage`."""

_STUDY = f"""\
# A simulated loan book. Run it with `gapfit run study.yaml`, or open it with `gapfit ui study.yaml`.
name: loans
source: loans.csv     # relative to this file
key: loan_id          # must be unique, and is never a predictor
formula: {FORMULA}
family: binomial

# Rules for the data. If one fails, nothing is fitted.
min_rows: 1000
columns:
  income: {{min: 0, max_missing: 0.4}}            # thousands a year
  age: {{min: 18, max: 100}}
  credit_score: {{min: 300, max: 850}}
  loan_amount: {{min: 0}}                         # thousands
  debt_to_income: {{min: 0, max_missing: 0.4}}    # percent
  years_employed: {{min: 0}}
  late_payments: {{min: 0}}
  purpose: {{levels: [car, consolidation, renovation, small business]}}   # the first is the reference
  home: {{levels: [mortgage, own, rent]}}

# Ways of handling the holes, fitted side by side.
variants:
  listwise: {{}}        # drop every row that has a hole
  informative: {{}}     # treat a blank as evidence: for predicting who will default
  mean: {{}}            # fill with the mean: common, and biased
  chained: {{m: 20}}    # multiple imputation: for what each column does to risk
seed: 0
"""


def loan_book(rows: int = 5_000, seed: int = 0, *, holes: bool = True) -> pd.DataFrame:
    """Simulate loans whose `default` follows the logistic model of `FORMULA` and `TRUE_COEFFICIENTS`.

    Amounts are in thousands, and `debt_to_income` is in percent. There are three kinds of holes:

    - `years_employed` and `home` are blank completely at random.
    - `income` is blank at random given other columns: mostly for defaulters with a poor score or late payments,
      and for good payers with a high score. Dropping those rows flattens the slopes of both columns.
    - `debt_to_income` is informative: it is blank far more often for those who go on to default.

    No hole depends on the value that it hides, so imputing with the outcome recovers the true coefficients.

    Parameters
    ----------
    rows, seed
        The number of loans, and the seed of the simulation.
    holes
        If False, the same loans with nothing blanked.

    Examples
    --------
    >>> from gapfit.example import loan_book
    >>> loan_book(100).shape
    (100, 11)
    """
    rng = np.random.default_rng(seed)
    loans = _borrowers(rows, rng)
    loans.insert(1, "default", _bernoulli(_log_odds(loans), rng).astype(np.int64))
    if holes:
        for name, log_odds in _log_odds_of_hole(loans).items():
            loans[name] = loans[name].mask(_bernoulli(np.broadcast_to(log_odds, rows), rng))
    return loans


def write_example(folder: str | PathLike[str]) -> Path:
    """Write `loans.csv` and `study.yaml`, unless they are there already, and return the study's path.

    Parameters
    ----------
    folder
        Where to write them. It is created if need be.

    Examples
    --------
    >>> from gapfit.example import write_example
    >>> write_example("demo").name
    'study.yaml'
    """
    data, study = Path(folder, "loans.csv"), Path(folder, "study.yaml")
    if not data.exists():
        write_atomically(data, loan_book().to_csv(index=False).encode())
    if not study.exists():
        write_atomically(study, _STUDY.encode())
    return study


def _borrowers(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    wealth, prudence, *noise = rng.standard_normal((7, rows))
    age = np.round(21 + 54 * rng.beta(2, 3, rows))
    seniority = (age - 43) / 11
    income = 55 * np.exp(0.4 * wealth + 0.1 * seniority)
    score = np.clip(680 + 45 * prudence + 15 * wealth + 10 * seniority + 20 * noise[0], 300, 850)
    amount = 14 * np.exp(0.25 * wealth + 0.4 * noise[1])
    burden = np.clip(30 + 0.25 * amount - 3 * wealth - 2.5 * prudence + 6 * noise[2], 1, None)
    purpose = np.digitize(noise[3], [-0.7, 0.45, 1.2])
    home = np.digitize(noise[4] - 0.3 * wealth - 0.3 * seniority, [-0.9, 0.3])
    return pd.DataFrame(
        {
            "loan_id": np.arange(100_001, 100_001 + rows),
            "income": income.round(1),
            "age": age.astype(np.int64),
            "credit_score": score.round().astype(np.int64),
            "loan_amount": amount.round(1),
            "debt_to_income": burden.round(1),
            "years_employed": ((age - 18) * rng.beta(1.5, 4, rows)).round(1),
            "late_payments": rng.poisson(np.exp(-0.6 - 0.5 * prudence)),
            "purpose": pd.Categorical.from_codes(purpose, ["car", "consolidation", "renovation", "small business"]),
            "home": pd.Categorical.from_codes(np.array([1, 0, 2])[home], ["mortgage", "own", "rent"]),
        }
    )


def _log_odds(loans: pd.DataFrame) -> np.ndarray:
    total = np.full(len(loans), TRUE_COEFFICIENTS["Intercept"])
    for term, coefficient in TRUE_COEFFICIENTS.items():
        name, _, level = term.removesuffix("]").partition("[")
        if name in loans:
            total += coefficient * (loans[name] == level if level else loans[name]).to_numpy()
    return total


def _log_odds_of_hole(loans: pd.DataFrame) -> dict[str, np.ndarray | float]:
    """The log-odds of a hole in each incomplete column. They depend only on columns that stay complete."""
    default = loans["default"].to_numpy() == 1
    risk = ((680 - loans["credit_score"]) / 55 + 0.5 * (loans["late_payments"] - 0.6)).to_numpy()
    return {
        "years_employed": -2.5,
        "home": -3.0,
        "income": np.where(default, -1.2 + 0.9 * risk, -1.9 - 0.5 * risk),
        "debt_to_income": np.where(default, -0.1, -2.5),
    }


def _bernoulli(log_odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.logistic(size=len(log_odds)) < log_odds
