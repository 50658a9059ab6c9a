"""The simplest model of each column, and the kinds of model that it may turn into as its rows ask."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gapfit.design.model_frame import Problem
from gapfit.expressions import rule_inputs, unknown
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.categorical import Discriminant, levels_model
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.choosing import describe, suits_multinomial, with_possible_values
from gapfit.imputation.chained.classifiers import BINARY_LINKS, Multinomial, ProportionalOdds
from gapfit.imputation.chained.conditionals import Conditional, Counts, Equation, Levels, Times
from gapfit.imputation.chained.effects import Effects
from gapfit.imputation.chained.features import Basis, Dictionary, Feature, Margin
from gapfit.imputation.chained.planning import Plan
from gapfit.imputation.chained.scales import Scale, segment_bics
from gapfit.imputation.chained.shares import Shares
from gapfit.imputation.predictors import (
    EVENT,
    EXPOSURE,
    HAZARD,
    LOG_EXPOSURE,
    OFFSET,
    WEIGHTS,
    RiskSets,
    has_outcome_model,
)

_LONGEST_COUNT = 100
_PINNED = 4  # times the observed range
_GOLDEN = 0.6180339887498949  # its multiples fill the unit interval evenly
_LINK_POWERS = {"identity": 1.0, "sqrt": 0.5, "log": 0.0}
_ROWS_PER_PARAMETER = 50  # with fewer, a multinomial model of ordered values cannot win by BIC, and is not tried


@dataclass(frozen=True)
class Node:
    """A column with its model.

    Attributes
    ----------
    weights
        Of the rows that the model is fitted to, and zero elsewhere.
    columns
        The table's columns whose features it may use.
    scales
        Those that a number may be modelled on.
    share
        Of the rows, whose fills rest on it. A fault in the model biases the analysis only in this proportion.
    children
        Columns that it does not read, since their models read it. Their likelihoods count in its draw.
    """

    target: Target
    model: Conditional
    weights: np.ndarray
    columns: tuple[str, ...]
    scales: tuple[Scale, ...] = ()
    share: float = 1.0
    children: tuple[str, ...] = ()

    @property
    def features(self) -> list[Feature]:
        """Those of all its equations."""
        slopes = [slope for effects in self.effects for slope in effects.slopes]
        return [feature for equation in self.model.equations for feature in equation.features] + slopes

    @property
    def effects(self) -> list[Effects]:
        """The random effects of those that have them."""
        return [equation.effects for equation in self.model.equations if equation.effects]

    @property
    def is_plain(self) -> bool:
        """Whether it is a normal linear or a multinomial regression on the columns as they stand."""
        model = self.model
        if self.features or model.equations[0].sampled:
            return False
        if isinstance(model, Amounts):
            return model.scale is self.scales[0] and model.segments == 1 and len(model.equations) == 2
        return self.target.recipe in ("logistic", "multinomial", "discriminant")

    def to_fit(self, values: np.ndarray) -> np.ndarray:
        """The column as its model learns it. Whole amounts are spread over their units, lest ties pass for shape."""
        if not (isinstance(self.model, Amounts) and self.target.whole_numbers):
            return values
        offsets, spread = _offsets(len(values)), self.target.observed
        for spike in self.model.spikes:
            spread = spread & (values != spike)
        outwards = np.copysign(offsets, self.target.sample.sum())  # a zero must not change its column's sign
        return values + np.where(values == 0, outwards, offsets) * spread

    def copy(self) -> "Node":
        """One that can be refitted without changing this one."""
        return replace(self, model=deepcopy(self.model))

    def take(self, rows: np.ndarray) -> "Node":
        """A copy for some of the rows, given in order."""
        node = replace(self.copy(), target=self.target.take(rows), weights=self.weights[rows])
        if isinstance(model := node.model, Times):
            model.events, model.censoring = model.events.take(rows), model.censoring.take(rows)
        elif isinstance(model, Shares):
            model.trials = model.trials[rows]
        return node

    def like(self, other: "Node") -> "Node":
        """With the model of the same node in other rows."""
        model = other.model
        if isinstance(model, Times) and isinstance(self.model, Times):
            model = replace(model, events=self.model.events, censoring=self.model.censoring)
        elif isinstance(model, Shares) and isinstance(self.model, Shares):
            model = replace(model, trials=self.model.trials)
        return replace(self, model=model)

    def alternatives(self) -> list[Conditional]:
        """The same terms on the column's other scales, or under the other kinds of model that suit it."""
        model, target = self.model, self.target
        if isinstance(model, Amounts):
            return [model.on(scale) for scale in self.scales if scale.title != model.scale.title]
        if isinstance(model, Times):
            return [] if model.censoring.event.sum() < _ROWS_PER_PARAMETER else [model.other()]
        if isinstance(model, Shares):
            return []
        equation, k = model.equations[0], len(target.classes)
        found: list[Conditional] = [model.other()] if isinstance(model, Counts) and model.may_inflate else []
        if target.recipe in ("multinomial", "discriminant") or k < 3:
            return found
        found += [Levels.of(ProportionalOdds, equation.with_features(equation.features), target)]
        size = len(equation.slots) + len(equation.features)
        if suits_multinomial(k, size) and _ROWS_PER_PARAMETER * (k - 1) * size < np.count_nonzero(self.weights):
            found.append(Levels.of(Multinomial, equation.with_features(equation.features), target))
        if _is_count(target) and not isinstance(model, Counts):
            found.append(_counts(target, equation.with_features(equation.features)))
        return [other for other in found if other.title != model.title]


@lru_cache(2)
def _offsets(count: int) -> np.ndarray:
    return np.arange(count) * _GOLDEN % 1 - 0.5


def _range(scale: Scale, ordered: np.ndarray, reach: tuple[float, float]) -> np.ndarray:
    """New values lie no further past the last than that lies past the tenth last, which at a hard edge is no way."""
    tenth = min(10, len(ordered) - 1)
    ends, inner = scale.forward(ordered[[0, -1]]), scale.forward(ordered[[tenth, -1 - tenth]])
    most = abs(ends[1] - ends[0]) / 2
    return scale.backward(ends + ((ends - inner) * reach).clip(-most, most))


def _is_count(target: Target) -> bool:
    classes = target.classes
    return target.whole_numbers and classes[0] == 0 and classes[1] == 1 and classes[-1] <= _LONGEST_COUNT


def _counts(target: Target, equation: Equation) -> Counts:
    return Counts(
        [equation.with_width(1)], int(min(min(1 + target.reach[1] / 10, 2) * np.nanmax(target.values) + 1, target.high))
    )


class Modeller:
    """Makes the nodes of one problem.

    Weights that follow the outcome are `sampled`: as predictors they would count it twice, so they weight every
    model instead, and the fills describe the population. Any other weights are one more complete column.
    """

    def __init__(self, problem: Problem, plan: Plan, dictionary: Dictionary, *, sampled: bool = False) -> None:
        self.problem, self.plan, self.dictionary, self.sampled = problem, plan, dictionary, sampled
        study = problem.study
        self._weights = problem.table.numbers(str(study.weights)) if sampled else np.ones(problem.table.n_rows)
        self._covariates = {name for name in (study.exposure, None if sampled else study.weights) if name}

    def predictor(self, target: Target, *, with_outcome: bool, children: tuple[str, ...] = ()) -> Node:
        """A column given the others, fitted where it is observed; or, with some left out, fitted to all rows."""
        names, rows = self.plan.uses[target.name], target.observed.copy()
        table, study = self.problem.table, self.problem.study
        if with_outcome and study.event and target.name != self.problem.outcome:
            names |= {study.event, str(self.problem.outcome)} - {*self.plan.uses}
        if left_out := {*children, *(() if with_outcome else (self.problem.outcome, EVENT, HAZARD))}:
            names, rows[target.holes] = names - left_out, True
        share = len(target.holes) / (len(target.holes) + target.observed.sum())
        # No row shows what a column is like at the levels or spikes where it does not apply.
        inputs = {name for name in rule_inputs(table, target.name) if name in self.plan.uses}
        names = names - {name for name in inputs if not table.columns[name].is_numeric}
        equation, columns = self._equation(
            names, of_clusters=target.firsts is not None and target.recipe != "discriminant"
        )
        kept = tuple(f for f in equation.features if not (f[0].kind == "equals" and f[0].column in inputs))
        equation = replace(equation, features=kept, effects=self._effects(target))
        return replace(self._node(target, equation, columns, target.once(rows)), share=share, children=children)

    def chance_of_hole(self, target: Target, effects: Effects | None = None) -> Node:
        """Whether a column is a hole, given all else. Its target's values are 1 there and 0 where it is observed.

        The column's own `effects` stand for its other rows. Curves in a cluster's columns would only learn the
        clusters by heart, so a column of rows gets none.
        """
        rows, values = target.observed.copy(), np.zeros(len(target.observed))
        rows[target.holes], values[target.holes] = True, 1.0
        others = {name for name in self.problem.modelled if target.name not in rule_inputs(self.problem.table, name)}
        equation, columns = self._equation(
            (self.plan.uses[target.name] | others) - {target.name}, of_clusters=target.firsts is not None
        )
        if (clusters := self.plan.clusters) and target.firsts is None:
            columns = tuple(name for name in columns if name not in clusters.constant)
        model = Levels(Multinomial, [replace(equation, effects=effects and effects.anew())], np.array([0.0, 1.0]))
        return Node(replace(target, values=values, classes=model.classes), model, 1.0 * target.once(rows), columns)

    def outcome(self, *, weighted: bool = True) -> Node | None:
        """The outcome given the formula's terms and the auxiliary columns. None if its rows cannot support that."""
        problem, places, dictionary = self.problem, self.plan.places, self.dictionary
        name, table, support = str(problem.outcome), problem.table, problem.family.support
        analysed = set().union(*dictionary.term_sources)
        given = set(places) - {*analysed, name, EVENT, HAZARD}
        equation, columns = self._equation({n for n in given if n in table.columns or n in (LOG_EXPOSURE, OFFSET)})
        slots, terms = set(equation.slots), list(equation.features)
        for k, (term, sources) in enumerate(zip(dictionary.coding.terms, dictionary.term_sources, strict=True)):
            if len(sources) == 1 and term.group in sources and not table.columns[term.group].applies_when:
                slots.update(places[term.group].predicting)
            elif sources:
                terms.append((Basis("", "term", k),))
        equation = Equation(np.array(sorted(slots), np.intp), tuple(terms), self.sampled and weighted)
        target = self.plan.whole_targets.get(name) or describe(
            problem, name, places[name], np.empty(0, np.intp), equation.slots, 1
        )
        equation.effects = self._effects(target, self._random_slopes())
        if len(target.classes) == 1 or target.observed.sum() < 1.5 * (len(slots) + len(terms)) + 4:
            return None
        columns = tuple(sorted({*columns, *analysed}))
        if table.columns[name].is_numeric and len(target.classes) != 2:
            target = replace(with_possible_values(target), recipe="regression")
        else:
            target = replace(target, recipe="ordinal" if support.ordered and len(target.classes) > 2 else "multinomial")
        node = self._node(target, equation, columns, target.observed)
        if support.censored:
            event = table.numbers(problem.study.event) if problem.study.event else np.ones(table.n_rows)
            stratum = problem.response().stratum
            model = Times(
                [equation], RiskSets(target.values, event, stratum), RiskSets(target.values, 1 - event, stratum)
            )
            node = replace(node, target=replace(target, classes=np.empty(0)), model=model)
        elif problem.study.trials and support.is_probability:
            shares = Shares(
                BINARY_LINKS.get(problem.family.link, Multinomial), [equation], table.numbers(problem.study.trials)
            )
            node = replace(node, target=replace(target, classes=np.empty(0), whole_numbers=False), model=shares)
        elif len(target.classes) == 2 and (kind := BINARY_LINKS.get(problem.family.link)):
            node = replace(node, model=Levels(kind, [equation], target.classes))
        elif support.whole and len(target.classes) != 2:
            node = replace(node, model=_counts(target, equation))
        elif isinstance(node.model, Amounts) and (power := _LINK_POWERS.get(problem.family.link)) is not None:
            node = replace(node, model=node.model.on(min(node.scales, key=lambda scale: abs(scale.power - power))))
        node = replace(node, share=np.logical_or.reduce([unknown(table, each) for each in problem.incomplete]).mean())
        return node if weighted else replace(node, weights=1.0 * target.observed)

    def _effects(self, target: Target, slopes: tuple[Feature, ...] = ()) -> Effects | None:
        clusters = self.plan.clusters
        return Effects.none_yet(clusters, slopes) if clusters and target.firsts is None else None

    def _random_slopes(self) -> tuple[Feature, ...]:
        """Those of the formula."""
        random, terms = self.problem.formula.random, self.dictionary.coding.terms
        groups = random.slope_labels if random else set()
        return tuple((Basis("", "term", k),) for k, term in enumerate(terms) if term.group in groups)

    def _normalised(self, rows: np.ndarray) -> np.ndarray:
        weights = self._weights * rows
        return weights * (np.count_nonzero(weights) / weights.sum())

    def _equation(self, names: set[str], *, of_clusters: bool = False) -> tuple[Equation, tuple[str, ...]]:
        """Each column's plain effect, on its symmetric scale. A model `of_clusters` takes the rows' means."""
        places, table = self.plan.places, self.problem.table
        names = names - {WEIGHTS, EXPOSURE, *self.plan.flags}  # the draws and the features follow the rules themselves
        columns = sorted({name for name in names if name in table.columns} | self._covariates)
        features: list[Basis] = []
        if of_clusters and self.plan.clusters:
            for name in sorted(names.union(columns) - self.plan.clusters.constant - {self.problem.study.exposure}):
                count = len(self.dictionary.lines(name)) if name in table.columns else 1
                features += [Basis(name, "mean", k) for k in range(count)]
            names, columns = set(), [name for name in columns if name in self.plan.clusters.constant]
        slots = [places[name].predicting for name in names.difference(columns)]
        for name in columns:
            margin, lines = self.dictionary.margin(name), self.dictionary.lines(name)
            if name not in places:
                features += lines * (name != self.problem.study.exposure)  # its log is there already
            elif margin.predicting or (margin.scales and table.columns[name].applies_when):
                features += lines
            else:
                slots.append(places[name].predicting)
                features += lines[1:] if margin.scales else [line for line in lines if line.kind == "applies"]
        ordered = np.sort(np.concatenate([[0], *slots])).astype(np.intp)
        return Equation(ordered, tuple((basis,) for basis in features), self.sampled), tuple(columns)

    def _node(self, target: Target, equation: Equation, columns: tuple[str, ...], rows: np.ndarray) -> Node:
        weights = self._normalised(rows)
        if target.recipe == "discriminant":
            places = self.plan.places
            slots = np.unique(np.concatenate([equation.slots, *(places[n].predicting for n in columns if n in places)]))
            return Node(target, Discriminant([Equation(slots)], replace(target, predictors=slots)), weights, ())
        if target.recipe in ("logistic", "multinomial", "ordinal"):
            return Node(target, levels_model(target, equation), weights, columns)
        if len(target.classes):
            model = _counts(target, equation) if _is_count(target) else Levels.of(ProportionalOdds, equation, target)
            return Node(target, model, weights, columns)
        return self._amounts(target, equation, columns, weights)

    def _amounts(self, target: Target, equation: Equation, columns: tuple[str, ...], weights: np.ndarray) -> Node:
        seen = target.values[target.once(target.observed)]
        margin, rest = self.dictionary.margin(target.name), np.sort(seen)
        equations, spikes = [equation, Equation(equation.slots[:1], (), self.sampled)], margin.common
        if spikes:
            rest = rest[~np.isin(rest, spikes)]
            margin = Margin.of(seen[~np.isin(seen, spikes)], numeric=True, amounts=True)
            equations.append(equation.with_features(equation.features).with_width(len(spikes)))
        symmetric = margin.scales[margin.symmetric]
        bics = segment_bics(symmetric.forward(rest))
        is_normal = min(bics.values()) == bics[1]
        low, high = _range(symmetric, rest, target.reach)
        # A wide reach on the log scale is enormous. Only an outcome that grows with the column pins a fill out there.
        pinned = has_outcome_model(self.problem) and not self.problem.family.support.classes
        width = (rest[-1] - rest[0]) * (_PINNED if pinned else 0.5)
        low, high = max(low, rest[0] - width), min(high, rest[-1] + width)
        if logs := [scale for scale in margin.scales if not scale.power and not scale.origin]:
            # A log or a ratio in the formula would make much of a value that is merely near zero.
            least, most = _range(logs[0], rest, target.reach)
            low, high = (max(low, least), high) if rest[0] > 0 else (low, min(high, most))
        target = replace(
            target, low=min(max(low, target.low), *spikes, np.inf), high=max(min(high, target.high), *spikes, -np.inf)
        )
        scales = margin.scales[:-1] if is_normal and len(margin.scales) > 1 else margin.scales
        return Node(target, Amounts(equations, symmetric, spikes), weights, columns, scales)
