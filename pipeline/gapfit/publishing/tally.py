"""All that publishing counts and totals over a model's training rows, in one visit to each shard."""

from dataclasses import dataclass

import numpy as np

from gapfit.evaluation.comparison.labelled import as_compared
from gapfit.evaluation.figures import HeldOut
from gapfit.evaluation.predicted import Predicted, is_scored
from gapfit.publishing.balance import Balance, balances
from gapfit.publishing.baseline import Baseline
from gapfit.publishing.training import Examples
from gapfit.scoring import Scorer


@dataclass(frozen=True)
class Tally:
    """`fit` totals the observations, the weight, the loss, what is actual and expected, and the dispersion."""

    census: Baseline
    outcome: Baseline
    balances: dict[str, Balance]
    fit: np.ndarray

    def __add__(self, other: "Tally") -> "Tally":
        both = {what: own + other.balances[what] for what, own in self.balances.items() if what in other.balances}
        totals = self.balances | other.balances | both
        return Tally(self.census + other.census, self.outcome + other.outcome, totals, self.fit + other.fit)


def tally(examples: Examples, scorer: Scorer, predicts: str | None, census: Baseline, outcome: Baseline) -> Tally:
    """Of some rows, in the bins of `census` and `outcome`. `predicts` is the comparison's kind of groups."""
    table, compared = scorer.encode(examples.frame), as_compared(scorer, predicts)
    predictions = scorer.predict(table)
    fit = _fit(examples, scorer, predictions if compared is scorer else compared.predict(table))
    counts = census.recount(table), outcome.recount(examples.problem.table)
    return Tally(*counts, balances(examples, scorer, predictions), fit)


def _fit(examples: Examples, scorer: Scorer, predictions: np.ndarray) -> np.ndarray:
    if not (rows := examples.problem.has_outcome & is_scored(predictions)).any():
        return np.zeros(6)
    family, response = scorer.family, examples.problem.response().take(rows)
    held = HeldOut(response, np.zeros(rows.sum(), np.intp), None, examples.weighting.observations(response))
    fitted = Predicted.of(family, response, predictions[rows], scorer.estimate)
    totals = ((held.weights @ each).sum() for each in (fitted.losses, fitted.actual, fitted.expected))
    return np.array([held.size, held.weights.sum(), *totals, held.size * fitted.dispersion(family, held)])
