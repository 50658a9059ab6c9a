"""`boosted`: gradient-boosted trees, grown by XGBoost on the family's own loss and kept as plain arrays."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from pydantic import Field

from gapfit.core.formats import counted
from gapfit.core.workers import Workers, one_blas_thread
from gapfit.errors import GapfitError
from gapfit.fitting.binning import is_rare
from gapfit.fitting.fits import Fitter
from gapfit.fitting.learners.binned import Binned
from gapfit.fitting.learners.features import MonotoneOptions
from gapfit.fitting.learners.forest import Forest, contributions, pack, predictor, presence, words_for
from gapfit.fitting.learners.objective import Objective
from gapfit.fitting.learners.training import Training, after, shared, why_it_stopped
from gapfit.fitting.registry import Fit
from gapfit.models import Estimate

_DEPTHS = (2, 4, 10)
_PATIENCE = 2.0  # rounds, times the learning rate


class BoostedOptions(MonotoneOptions):
    """What is left out of `trees` and `max_depth` is chosen on rows that are held out from the training rows."""

    trees: int | None = Field(None, ge=1, le=20_000, description="This many rounds, with no early stopping")
    max_trees: int = Field(2_000, ge=1, le=20_000, description="The most rounds that early stopping may choose")
    max_depth: int | None = Field(None, ge=1, le=16)
    max_leaves: int = Field(64, ge=2, le=4_096)
    learning_rate: float = Field(0.05, gt=0, le=1)
    row_share: float = Field(0.6, gt=0, le=1, description="Of the rows, drawn for each tree")
    column_share: float | None = Field(None, gt=0, le=1, description="Drawn for each split: 0.3, and 3 at least")
    penalty: float = Field(1.0, gt=0, description="The ridge penalty on a leaf's value")


def _xgboost() -> Any:
    try:
        import xgboost
    except (ImportError, ValueError) as error:  # a library that does not load is a ValueError
        raise GapfitError(
            f"boosted is fitted by XGBoost, which did not load. On macOS, run `brew install libomp`. {error}"
        ) from None
    return xgboost


class Columns:
    """The features as XGBoost reads them. Each column is a `lookup` from the codes of the feature that is its `owner`.

    A nominal feature is one column of categories, blanks among them. Any other is a column of bins in which every
    blank is missing and, if it has several kinds of blank, an indicator for each.
    """

    def __init__(self, binned: Binned) -> None:
        self.binned, weights = binned, binned.training.objective.weights
        columns: list[tuple[int, np.ndarray, str, int]] = []
        for place, feature in enumerate(binned.features):
            codes = np.arange(feature.n_codes)
            if binned.nominal[place]:
                rare = is_rare(np.bincount(binned.codes[:, place], weights, len(codes)))
                columns.append((place, np.where(rare, rare.argmax(), codes), "c", 0))
                continue
            columns.append((place, np.where(codes < feature.n_bins, codes, np.nan), "q", binned.signs[place]))
            if len(feature.blanks) > 1:
                columns += [(place, codes == code, "q", 0) for code in codes[feature.n_bins :]]
        self.owners, self.lookups, self.types, self.signs = zip(*columns, strict=True)
        values = np.empty((len(binned.codes), len(columns)), np.float32)
        for column, owner, lookup in zip(values.T, self.owners, self.lookups, strict=True):
            column[:] = lookup[binned.codes[:, owner]]
        self.matrix = _xgboost().DMatrix(values, feature_types=list(self.types), enable_categorical=True, nthread=1)


class Booster:
    """A `Learner` whose round is one tree for each score.

    It always runs on one thread, since the order of a sum can decide a split. Rows that it must not learn from stay
    in the matrix with no weight, so that XGBoost keeps their predictions up to date too.
    """

    def __init__(self, columns: Columns, options: BoostedOptions, depth: int, objective: Objective) -> None:
        self.columns, self.objective, self.start = columns, objective, objective.start()
        fitter = columns.binned.training.fitter
        self.row_share = options.row_share if fitter.evidence.counted else None
        self.seed = fitter.problem.study.seed
        settings = {
            "tree_method": "hist",
            "grow_policy": "lossguide" if 2**depth > options.max_leaves else "depthwise",
            "max_depth": depth,
            "max_leaves": options.max_leaves,
            "max_bin": max(256, *(len(lookup) for lookup in columns.lookups)),
            "learning_rate": options.learning_rate,
            "subsample": 1.0 if self.row_share else options.row_share,
            "colsample_bynode": options.column_share or min(max(0.3, 3.01 / len(columns.owners)), 1.0),
            "reg_lambda": options.penalty,
            "min_child_weight": 0.1,
            "max_cat_threshold": 4,  # longer lists of levels fit noise
            "max_delta_step": 3.0,
            "base_score": 0.0,
            "seed": self.seed % 2**31,
            "seed_per_iteration": True,  # or boosters that take turns in one thread would share their random numbers
            "nthread": 1,
        }
        if any(columns.signs):
            settings["monotone_constraints"] = columns.signs
        if objective.width > 1:
            settings |= {"objective": "multi:softprob", "num_class": objective.width}
        self.library = _xgboost().Booster(settings, [columns.matrix])

    def _drawn(self, number: int) -> Objective:
        """A round's rows. XGBoost draws whole ones, so the observations in a table of counts are drawn here."""
        if not self.row_share:
            return self.objective
        counts = np.ceil(self.objective.weights).clip(1, 2**53).astype(np.int64)
        return self.objective.only(np.random.default_rng([self.seed, number]).binomial(counts, self.row_share) / counts)

    def rounds(self) -> Iterator[np.ndarray]:
        matrix, start = self.columns.matrix, self.start
        eta = np.tile(start.constant, (matrix.num_row(), 1))
        for number in count():
            yield eta
            gradient, curvature = start.derivatives(self._drawn(number), eta)
            self.library.boost(matrix, number, grad=gradient.astype(np.float32), hess=curvature.astype(np.float32))
            margin = self.library.predict(matrix, output_margin=True, validate_features=False)
            eta = start.constant + start.unit * margin.reshape(eta.shape).astype(np.float64)

    def forest(self) -> Forest:
        """The trees so far, read from XGBoost's JSON. Only its leaves have a value yet."""
        model = json.loads(self.library.save_raw("json"))["learner"]["gradient_booster"]["model"]
        trees, columns = model["trees"], self.columns

        def joined(key: str, dtype: type) -> np.ndarray:
            return np.concatenate([np.empty(0, dtype), *(np.array(tree[key], dtype) for tree in trees)])

        sizes = np.array([len(tree["left_children"]) for tree in trees], int)
        roots, children = np.cumsum(sizes) - sizes, np.c_[joined("left_children", int), joined("right_children", int)]
        is_leaf = children[:, :1] < 0
        children = np.where(is_leaf, np.arange(len(children))[:, None], children + np.repeat(roots, sizes)[:, None])
        column = np.where(is_leaf[:, 0], -1, joined("split_indices", int))
        number, blank_left = joined("split_conditions", np.float32)[:, None], joined("default_left", bool)[:, None]

        sides = np.zeros((len(children), words := words_for(columns.binned.features)), np.uint32)
        listed = joined("categories", int)  # those that go right
        their_nodes = joined("categories_nodes", int) + np.repeat(roots, [len(t["categories_nodes"]) for t in trees])
        their_nodes = np.repeat(their_nodes, joined("categories_sizes", int))
        for j, lookup in enumerate(columns.lookups):
            nodes = np.flatnonzero(column == j)
            if columns.types[j] == "c":
                right, own = np.zeros((len(nodes), len(lookup)), bool), column[their_nodes] == j
                right[np.searchsorted(nodes, their_nodes[own]), listed[own]] = True
                right = right[:, lookup]
            else:
                right = np.where(np.isnan(lookup), ~blank_left[nodes], lookup >= number[nodes])
            sides[nodes] = pack(right, words)
        indices = (roots, model["tree_info"], np.array([*columns.owners, 0])[column], children)
        roots, outputs, feature, children = (np.array(each, np.uint32) for each in indices)
        value = np.where(is_leaf, self.start.unit * number.astype(np.float64), 0.0)
        return Forest(self.start.constant, roots, outputs, feature, children, sides, value, np.empty(0))


def _learn(fitter: Fitter, options: BoostedOptions, workers: Workers) -> tuple[Estimate, ...]:
    training = Training(fitter)
    with one_blas_thread():
        columns = Columns(binned := Binned.of(training, options))
        learner, depths = partial(Booster, columns, options), [options.max_depth] if options.max_depth else _DEPTHS
        if options.trees:
            depth, rounds = depths[len(depths) // 2], options.trees
        else:
            depth, rounds = training.search(
                learner, depths, options.max_trees, round(_PATIENCE / options.learning_rate)
            )
        eta = after(booster := learner(depth, training.objective), rounds)
        arrays = binned.arrays(booster.forest(), eta)
    said = f"It has {counted(rounds, 'round')} of trees with a depth of at most {depth}"
    said += why_it_stopped(rounds, options.trees, options.max_trees, "max_trees or learning_rate")
    return training.estimates(arrays, {"trees": rounds, "depth": depth}, said)


BOOSTED = Fit(
    "Gradient-boosted trees, in which each split learns which way blanks go. Made for prediction: it has no slopes.",
    _learn,
    BoostedOptions,
    combine=shared,
    predictor=predictor,
    contributions=contributions,
    presence=presence,
)
