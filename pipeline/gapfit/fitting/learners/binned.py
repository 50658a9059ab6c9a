"""The training rows as trees see them."""

from dataclasses import dataclass, replace

import numpy as np

from gapfit.design.new_rows import NewRows
from gapfit.errors import StudyError
from gapfit.fitting.learners.features import Feature, MonotoneOptions, encode, is_nominal, learn_features
from gapfit.fitting.learners.forest import Forest, to_arrays
from gapfit.fitting.learners.training import Training


@dataclass(frozen=True)
class Binned:
    """The rows' `codes`, shape (n, features). For each feature, whether it is `nominal`, and its monotone sign."""

    training: Training
    features: tuple[Feature, ...]
    codes: np.ndarray
    nominal: list[bool]
    signs: list[int]

    @classmethod
    def of(cls, training: Training, options: MonotoneOptions) -> "Binned":
        coding, tables = training.fitter.coding, training.tables
        if not (features := learn_features(coding, tables, training.objective.weights)):
            raise StudyError("The formula has no predictor for a tree to split on. Add one, or use another fit.")
        codes = np.concatenate([encode(features, NewRows(coding, table)) for table in tables])
        nominal = [is_nominal(feature, coding, tables[0]) for feature in features]
        return cls(training, features, codes, nominal, options.signs(features, nominal, tables[0]))

    def settled(self, forest: Forest, weights: np.ndarray) -> Forest:
        """See `Forest.settled`."""
        in_order = [0 if nominal else each.n_bins for each, nominal in zip(self.features, self.nominal, strict=True)]
        return forest.settled(self.codes, weights, in_order)

    def arrays(self, forest: Forest, eta: np.ndarray) -> dict[str, np.ndarray]:
        """What is stored of a forest that gives these rows the scores `eta`, once it balances."""
        objective, rule = self.training.objective, self.training.fitter.variant.method.scoring
        forest = replace(self.settled(forest, objective.weights), base=forest.base + objective.balance(eta))
        return to_arrays(forest, self.features, rule == "conditional")
