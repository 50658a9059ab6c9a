"""The rows that a learner trains on, and the search for when it should stop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Protocol, TypeVar

import numpy as np

from gapfit.core.records import Event
from gapfit.errors import FitError
from gapfit.fitting.fits import Fitter
from gapfit.fitting.learners.objective import Objective
from gapfit.models import Estimate
from gapfit.models.regression import require_variation
from gapfit.table import Table

Setting = TypeVar("Setting")

_MOST_TABLES = 5  # each costs as much as the first, and a sixth hardly changes a prediction
_FOLDS = 5
# Once so many observations have been held out, and so many of them are events or of the rarer classes, the other
# folds are not run.
_ENOUGH_HELD_OUT, _ENOUGH_EVENTS = 1_500, 300


class Learner(Protocol):
    """A model in training, which grows by one round at a time."""

    def rounds(self) -> Iterator[np.ndarray]:
        """Every row's prediction on the link's scale, shape (n, width): before the first round, and after each."""


@dataclass(frozen=True)
class Stop:
    """The number of `rounds` at which the held-out `loss` was lowest."""

    loss: float
    rounds: int


@dataclass(frozen=True)
class Training:
    """A variant's completed tables, one below the other. A row's copies share its weight, and its fold."""

    fitter: Fitter

    @cached_property
    def tables(self) -> list[Table]:
        imputed = self.fitter.imputed
        return [self.fitter.table(i) for i in range(min(imputed.m, _MOST_TABLES) if imputed.fills else 1)]

    @cached_property
    def objective(self) -> Objective:
        """The loss on all the rows, with weights that add up to the observations that one table is worth."""
        problem, copies = self.fitter.problem, len(self.tables)
        first = problem.response(self.tables[0])
        require_variation(first.take(first.relative_weights > 0))
        y = np.concatenate([problem.response(table).y for table in self.tables])
        response = replace(first.take(np.tile(np.arange(len(first.y)), copies)), y=y, weights=None)
        return Objective(problem.family, response, np.tile(self.fitter.evidence.weights / copies, copies))

    @cached_property
    def _folds(self) -> list[tuple[Objective, Objective, np.ndarray]]:
        """Each fold's loss on its training rows and on those held out, with their positions. The latest come first."""
        whole, n, copies = self.objective, self.tables[0].n_rows, len(self.tables)
        strata = np.unique(whole.family.strata(whole.response), return_inverse=True)[1]
        folds, held = [], np.zeros(strata.max() + 1)
        for fold in reversed(self.fitter.tuning_folds(_FOLDS)):
            train, test = (whole.only(np.tile(share, copies)) for share in fold.shares(n))
            if train.weights.any():
                folds.append((train, test.take(rows := np.flatnonzero(test.weights)), rows))
                held += np.bincount(strata, test.weights)
            if held.sum() >= _ENOUGH_HELD_OUT and (len(held) == 1 or held.sum() - held.max() >= _ENOUGH_EVENTS):
                break
        return folds

    def stop(self, learner: Callable[[Objective], Learner], most: int, patience: int) -> Stop:
        """Train a learner on each fold, side by side, until `patience` rounds in a row bring no lower held-out loss."""
        runs = [learner(objective).rounds() for objective, _, _ in self._folds]
        best = Stop(np.inf, 0)
        for count, etas in enumerate(islice(zip(*runs, strict=False), most + 1)):
            loss = sum(judge.loss(eta[test]) for (_, judge, test), eta in zip(self._folds, etas, strict=True))
            if loss < best.loss * (1 - 1e-9):
                best = Stop(loss, count)
            elif count - best.rounds >= patience:
                break
        return best

    def search(
        self, learner: Callable[[Setting, Objective], Learner], settings: Sequence[Setting], most: int, patience: int
    ) -> tuple[Setting, int]:
        """The best of some settings, with its number of rounds. They are tried in order while each is better."""
        chosen, best = settings[0], Stop(np.inf, 0)
        for setting in settings:
            if (stop := self.stop(partial(learner, setting), most, patience)).loss >= best.loss:
                break
            chosen, best = setting, stop
        return chosen, best.rounds

    def estimates(self, arrays: dict[str, np.ndarray], size: dict[str, float], said: str) -> tuple[Estimate, ...]:
        """The one model that all the tables share. `said` tells the user how its size came about."""
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise FitError("Training diverged, so the model is not finite. Lower its learning_rate.")
        events, n, m = [Event("size", said)], self.tables[0].n_rows, self.fitter.imputed.m
        if len(self.tables) > 1:
            message = f"One model was learned from {len(self.tables)} of the {m} completed tables together."
            events.append(Event("stacked", message))
        statistics = {"r_squared": np.nan, "loglik": np.nan, **size}
        none = np.empty((0, 0))
        return (Estimate((), (), np.empty(0), none, n, n, nuisance=arrays, statistics=statistics, events=(*events,)),)


def after(learner: Learner, rounds: int) -> np.ndarray:
    """Train for so many rounds, or as many as it can. Returns every row's prediction on the link's scale."""
    for eta in islice(learner.rounds(), rounds + 1):
        latest = eta
    return latest


def shared(estimates: Sequence[Estimate]) -> Estimate:
    """`Fit.combine` for a fit that learns one model from all the tables."""
    return estimates[0]


def why_it_stopped(steps: int, asked: int | None, most: int, to_raise: str) -> str:
    """The end of a sentence that says how long a learner was trained. `to_raise` names the options that allow more."""
    if asked:
        return ", as the study asks."
    if steps == most:
        return f". The held-out loss was still falling, so raise {to_raise}."
    return ", which gave the lowest loss on rows held out from training."
