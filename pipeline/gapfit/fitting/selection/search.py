"""Find the best of several changes to a model's columns, fitting each only as far as it could still be the best.

Where Newton's step would take d off the deviance and has a `Tangent.reach` r of at most 1, no fit takes off more
than (1 + r) d. Where dropping columns has the Wald statistic w and reach r, it adds at least w / (1 + r). Both
follow from duality, so the choice is the one that fitting every model would give.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapfit.core.linalg import ALIAS_TOLERANCE, invert, ordered_cholesky, solve_kept
from gapfit.models.columns import weighted_gram
from gapfit.models.deviance import Deviance, Tangent

_SINGULAR = 1e-13
_STEPS, _HALVINGS = 100, 40
_LONGEST = 8.0  # reach of one step; further out, Newton's method is lost
_BLOCK_CELLS = 1 << 18


@dataclass(frozen=True)
class Model:
    """A maximum-likelihood fit. Its `columns` are not aliased, and `params` has shape (p,), with zeros elsewhere."""

    columns: np.ndarray
    params: np.ndarray
    tangent: Tangent


@dataclass
class _Candidate:
    """Where a fit might start, the deviance that a quadratic foresees, and the least that it can be."""

    position: int
    columns: np.ndarray
    start: np.ndarray
    foreseen: float
    least: float = -np.inf


class Search:
    """Fits of some columns of `x`. Deviances that differ by less than `tolerance` are not told apart.

    A fit stops once its deviance is below `separated`, since it would go on to zero.
    """

    def __init__(self, x: np.ndarray, deviance: Deviance, tolerance: float, separated: float) -> None:
        self.x, self.deviance, self.tolerance, self.separated = x, deviance, tolerance, separated

    @cached_property
    def _gram(self) -> np.ndarray:
        return weighted_gram(self.x, None)

    def independent(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        """The columns that no earlier ones of them explain."""
        columns = np.asarray(columns, np.intp)
        return columns[ordered_cholesky(self._gram[columns[:, None], columns], ALIAS_TOLERANCE)[1]]

    def fit(
        self,
        columns: np.ndarray,
        starts: Sequence[np.ndarray],
        is_hopeless: Callable[[float], bool] = lambda deviance: False,
        to_beat: float = np.inf,
    ) -> Model | None:
        """Newton's method from the first start whose deviance is below `to_beat`, or else from the best of them.

        None as soon as the least possible deviance `is_hopeless`, or if no start is possible.
        """
        x, at, tried = self.x.T[columns].T, self.deviance.at, []
        for start in starts:
            if np.isfinite((tangent := at(x @ start[columns])).deviance):
                tried.append((start[columns], tangent))
                if tangent.deviance <= to_beat:
                    break
        if not tried:
            return None
        params, tangent = min(tried, key=lambda pair: pair[1].deviance)
        for _ in range(_STEPS):
            gradient = tangent.score @ x
            step = solve_kept(ordered_cholesky(tangent.information(x), _SINGULAR), gradient)
            if not (gain := gradient @ step) > self.tolerance or tangent.deviance < self.separated:
                break
            reach = tangent.reach((x @ step)[None])[0]
            if reach <= 1 and is_hopeless(tangent.deviance - (1 + reach) * gain):
                return None
            if _LONGEST < reach < np.inf:
                step *= max(_LONGEST / reach, 0.1)
            for _ in range(_HALVINGS):
                if (trial := at(x @ (params + step))).deviance <= tangent.deviance:
                    break
                step /= 2
            else:
                break
            params, tangent = params + step, trial
        whole = np.zeros(self.x.shape[1])
        whole[columns] = params
        return Model(columns, whole, tangent)

    def best(
        self,
        model: Model,
        changes: Sequence[set[int]],
        cold: np.ndarray,
        criterion: Callable[[float, np.ndarray], float],
    ) -> tuple[int, Model] | None:
        """Which of some sets of columns has the lowest `criterion(deviance, columns)`, if any is below the model's.

        `cold` is a start that is possible for any of them. Of two that tie, the first is taken.
        """
        now, margin = model.tangent.deviance, 10 * self.tolerance
        lowest, found = criterion(now - margin, model.columns), None
        candidates = self._candidates(model, changes)
        candidates.sort(key=lambda each: criterion(np.round(each.foreseen / margin) * margin, each.columns))
        for candidate in candidates:
            columns = candidate.columns

            def is_hopeless(deviance: float, columns: np.ndarray = columns, lowest: float = lowest) -> bool:
                return criterion(deviance, columns) >= lowest

            if np.isfinite(candidate.least) and is_hopeless(candidate.least):
                continue
            grows = len(columns) > len(model.columns)
            starts = [candidate.start, model.params if grows else cold]
            fitted = self.fit(columns, starts, is_hopeless, now if grows else 2 * candidate.foreseen - now)
            if fitted and not is_hopeless(fitted.tangent.deviance):
                lowest, found = criterion(fitted.tangent.deviance - margin, columns), (candidate.position, fitted)
        return found

    def _candidates(self, model: Model, changes: Sequence[set[int]]) -> list[_Candidate]:
        """Each change, with its score test or its Wald test and the bound that follows."""
        tangent, present, now = model.tangent, model.columns.tolist(), model.tangent.deviance
        information, gradient = tangent.information(self.x), tangent.score @ self.x
        inverse = invert(information[model.columns[:, None], model.columns])
        across = information[model.columns]
        adjusted = inverse @ across
        candidates, tested, steps, gains = [], [], [], []
        for position, wanted in enumerate(changes):
            staying = [j for j in present if j in wanted]
            columns = self.independent(staying + sorted(wanted.difference(present)))
            added, step = columns[len(staying) :], np.zeros(len(gradient))
            candidates.append(candidate := _Candidate(position, columns, model.params, now))
            if len(staying) == len(present):
                left = information[added[:, None], added] - across[:, added].T @ adjusted[:, added]
                step[added] = solve_kept(ordered_cholesky(left, _SINGULAR), gradient[added])
                step[model.columns] = -adjusted[:, added] @ step[added]
                gain = gradient[added] @ step[added]
            elif not len(added):
                gone = np.array([k for k, j in enumerate(present) if j not in wanted])
                params = model.params[model.columns[gone]]
                pull = solve_kept(ordered_cholesky(inverse[gone[:, None], gone], _SINGULAR), params)
                step[model.columns] = -inverse[:, gone] @ pull
                gain = -params @ pull
            else:  # what is dropped had made other columns aliased, and they take its place
                continue
            candidate.start, candidate.foreseen = model.params + step, now - gain
            tested.append(candidate)
            steps.append(step)
            gains.append(gain)
        for candidate, gain, reach in zip(tested, gains, self._reaches(tangent, steps), strict=True):
            if gain <= 0:
                candidate.least = now - gain / (1 + reach)
            elif reach <= 1:
                candidate.least = now - gain * (1 + reach)
        return candidates

    def _reaches(self, tangent: Tangent, steps: list[np.ndarray]) -> Iterator[float]:
        size = max(_BLOCK_CELLS // len(self.x), 8)
        for first in range(0, len(steps), size):
            yield from tangent.reach(np.array(steps[first : first + size]) @ self.x.T)
