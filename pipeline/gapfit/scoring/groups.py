"""What a mixed model adds to a row's prediction: its group's own effects, or nothing for a new group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gapfit.core.records import Array
from gapfit.models.grouping import CONSTANT, RandomFit


@dataclass(frozen=True)
class GroupEffects:
    """The effects of each level of the column `name`, shape (levels, q), and the design `columns` that they multiply.

    `known` is a mask of the levels that had rows in the fit.
    """

    name: str
    columns: tuple[int, ...]
    effects: Array
    known: Array

    @classmethod
    def of(cls, fits: Sequence[RandomFit]) -> "GroupEffects":
        """The mean over the fits to a variant's completed tables."""
        grouping, effects = fits[0].grouping, sum(fit.effects for fit in fits) / len(fits)
        return cls(grouping.name, grouping.columns, np.asarray(effects), fits[0].rows > 0)

    def knows(self, codes: np.ndarray) -> np.ndarray:
        """Mask of the rows whose group it has effects for. A code is NaN for a blank, and infinite for a new level."""
        return np.isfinite(codes) & self.known[np.nan_to_num(codes, posinf=0).astype(np.intp)]

    def offset(self, codes: np.ndarray, design: Callable[[], np.ndarray]) -> np.ndarray:
        """The sum of each row's effects on the link's scale, shape (n,). Only slopes ask for the `design`."""
        rows, total = np.flatnonzero(self.knows(codes)), np.zeros(len(codes))
        x = np.empty((len(codes), 0)) if self.columns == (CONSTANT,) else design()
        for column, effects in zip(self.columns, self.effects[codes[rows].astype(np.intp)].T, strict=True):
            total[rows] += effects if column == CONSTANT else effects * x[rows, column]
        return total
