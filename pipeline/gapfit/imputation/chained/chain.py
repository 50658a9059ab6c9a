"""One imputation's state: the completed matrix, its Gram matrices, and its bootstrap sample."""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gapfit.imputation.chained.grams import OutsideGrams, change_levels, change_numbers
from gapfit.imputation.chained.matrix import Matrix, Place

_POOL = 2_000


@dataclass(frozen=True)
class Target:
    """An incomplete column, and the model that it is drawn from.

    Attributes
    ----------
    values
        The column as it is in the table, shape (n,).
    observed, holes, outside
        A mask of the observed rows; the positions to fill; and the positions that the model is not fitted on,
        which are the holes and any structural blanks.
    sample
        Some of the observed values, spread over the table.
    predictors
        Slots, the intercept first.
    classes
        The distinct observed values, in order, for a column that is drawn from a classifier.
    ridge
        The penalty on each standardised slope, where there are too few rows to do without one.
    low, high
        The bounds of a possible value.
    reach
        How many times further below and above the observed range a model's fills may lie than under MCAR.
    firsts
        For a column that describes a cluster, a mask of the one row that stands for each.
    """

    name: str
    recipe: str
    place: Place
    values: np.ndarray
    observed: np.ndarray
    holes: np.ndarray
    outside: np.ndarray
    sample: np.ndarray
    predictors: np.ndarray
    classes: np.ndarray
    donors: int = 5
    ridge: float = 0.0
    low: float = -np.inf
    high: float = np.inf
    whole_numbers: bool = False
    reach: tuple[float, float] = (1.0, 1.0)
    firsts: np.ndarray | None = None

    def once(self, rows: np.ndarray) -> np.ndarray:
        """A mask of rows, less those that only repeat their cluster's value."""
        return rows if self.firsts is None else rows & self.firsts

    def take(self, rows: np.ndarray) -> "Target":
        """The same in some of the rows, given in order."""
        observed = self.observed[rows]
        holes = np.flatnonzero(~observed if self.outside is self.holes else np.isin(rows, self.holes))
        outside = holes if self.outside is self.holes else np.flatnonzero(~observed)
        firsts = None if self.firsts is None else self.firsts[rows]
        return replace(self, values=self.values[rows], observed=observed, holes=holes, outside=outside, firsts=firsts)

    def finished(self, fills: np.ndarray) -> np.ndarray:
        """The last sweep's fills as possible values. Rounding waits until now, as it depends on the units."""
        return fills.round().clip(np.ceil(self.low), np.floor(self.high)) if self.whole_numbers else fills


class Chain:
    """A matrix whose holes hold this chain's current draws.

    A column's normal equations are the Gram matrix less that of the rows it is not observed in, and a draw
    changes only the column's own row of the Gram matrix. So a visit costs holes × p², not n × p², and
    with `OutsideGrams` only a few times holes × p.
    """

    def __init__(self, matrix: Matrix, targets: list[Target], rng: np.random.Generator) -> None:
        self.matrix, self.rng = matrix.copy(), rng
        self.fills: dict[str, np.ndarray] = {}
        self.latents: dict[str, np.ndarray] = {}
        self.memory: dict[Any, Any] = {}
        """What a column's recipe keeps from one sweep to start the next."""
        self.is_last_sweep = False
        self._grams: dict[bool, np.ndarray] = {}
        outsides = {} if any(t.place.is_dummies for t in targets) else {t.name: t.outside for t in targets}
        self._outside = OutsideGrams.if_worthwhile(matrix, outsides)
        self.start_at_random(targets)

    def start_at_random(self, targets: list[Target]) -> None:
        """Fill each hole with a random observed value."""
        self.forget_grams()
        for target in targets:
            self.fills[target.name] = target.sample[self.rng.integers(len(target.sample), size=len(target.holes))]
            target.place.view(self.matrix)[target.holes] = target.place.stored(self.fills[target.name])

    def branch(self, rng: np.random.Generator) -> "Chain":
        """An independent chain that goes on from this one's state."""
        other = copy(self)
        other.matrix, other.rng, other.memory = self.matrix.copy(), rng, deepcopy(self.memory)
        other.fills, other.latents = dict(self.fills), {}
        other._grams = {bootstrap: gram.copy() for bootstrap, gram in self._grams.items()}
        other._outside = self._outside and self._outside.copy()
        other.resample_anew()
        return other

    def forget_grams(self) -> None:
        """Stop keeping the Gram matrices in step, until one is asked for again."""
        self._grams.clear()
        if self._outside:
            self._outside.forget()

    def resample_anew(self) -> None:
        """Drop the bootstrap sample, so that the next use draws another."""
        for name in ("counts", "resample"):
            vars(self).pop(name, None)
        self._grams.pop(True, None)

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each row is in the chain's bootstrap sample, as floats."""
        n = len(self.matrix)
        return np.bincount(self.rng.integers(n, size=n), minlength=n).astype(np.float64)

    @cached_property
    def resample(self) -> np.ndarray:
        """The positions of the bootstrap sample, in order."""
        return np.repeat(np.arange(len(self.matrix), dtype=np.uint32), self.counts.astype(np.intp))

    def donors(self, target: Target) -> np.ndarray:
        """The rows of the bootstrap sample in which a column is observed; all such rows, if it has none."""
        rows = self.resample
        if not self.is_last_sweep:
            # These draws only help to impute other columns and are then replaced, so a thinner pool will do.
            step = (len(target.values) - len(target.outside)) // max(_POOL, len(target.holes) // 4) or 1
            rows = rows[self.rng.integers(step) :: step] if step > 1 else rows
        rows = rows.compress(target.observed.take(rows))
        return rows if len(rows) else np.flatnonzero(target.observed).astype(np.uint32)

    def gram(self, *, bootstrap: bool = False) -> np.ndarray:
        """The Gram matrix of all rows, or of the bootstrap sample. It must not be changed."""
        if bootstrap not in self._grams:
            self._grams[bootstrap] = self.matrix.gram(self.counts if bootstrap else None)
        return self._grams[bootstrap]

    def observed_gram(self, target: Target, block: Matrix, *, bootstrap: bool = False) -> np.ndarray:
        """The same for the rows in which a column is observed. `block` is the matrix's rows at its holes."""

        def of_outside() -> np.ndarray:
            rows = block if target.outside is target.holes else self.matrix.take(target.outside)
            return rows.gram(self.counts[target.outside] if bootstrap else None)

        outside = self._outside.get(target.name, of_outside) if self._outside and not bootstrap else of_outside()
        return self.gram(bootstrap=bootstrap) - outside

    def fill(self, target: Target, block: Matrix, fills: np.ndarray) -> None:
        """Put new draws in a column's holes. `block` is the matrix's rows at those holes, and is used up."""
        self.fills[target.name] = fills
        self.write(target.place, target.holes, block, target.place.stored(fills))

    def write(self, place: Place, rows: np.ndarray, block: Matrix, stored: np.ndarray) -> None:
        """Change some cells of one column, and keep the Gram matrices in step."""
        if place.is_dummies:
            for bootstrap, gram in self._grams.items():
                weights = self.counts[rows] if bootstrap else np.ones(len(rows))
                change_levels(gram, block.numbers, block.dummies, place.index, stored.astype(np.uint32), weights)
        elif self._grams:
            change = stored - place.view(block)
            for bootstrap, gram in self._grams.items():
                weighted = change * self.counts[rows] if bootstrap else change
                change_numbers(gram, place.index, block.sums(weighted), weighted @ change)
            if self._outside:
                self._outside.change(place.index, rows, block, change)
        place.view(self.matrix)[rows] = stored
