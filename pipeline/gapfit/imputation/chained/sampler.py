"""One chain's sweeps: each hole is drawn in proportion to p(outcome | predictors) × p(column | other predictors).

That is SMC-FCS (Bartlett et al., 2015). A column with a `Node` is drawn so, or from its node alone where there is no
model of the outcome. Any other is drawn by its plain recipe, from a regression in which the outcome is a predictor.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import reduce

import numpy as np

from gapfit.design.model_frame import Problem
from gapfit.expressions import rule_inputs
from gapfit.imputation.chained import categorical, likelihoods, linear, trees
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.conditionals import Counts, Discrete
from gapfit.imputation.chained.features import Dictionary, Feature, Predictors
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.modelling import Node
from gapfit.imputation.chained.planning import Plan
from gapfit.imputation.chained.slicing import from_prior, slice_step
from gapfit.imputation.shifts import moved

RECIPES: dict[str, Callable[[Chain, Target, Matrix], np.ndarray]] = {
    "constant": lambda chain, target, block: target.sample[:1].repeat(len(block)),
    "local_residuals": linear.local_residuals,
    "pmm": linear.predictive_mean_matching,
    "regression": linear.normal,
    "cart": trees.leaf_donors,
    "logistic": categorical.by_regression,
    "multinomial": categorical.by_regression,
    "ordinal": categorical.by_regression,
    "discriminant": categorical.by_discriminant,
}
_REFITTED = 0.3  # a model is refitted about as often as this share of its column has been drawn anew
MOST_ROWS = 300_000
_KEPT = 100  # rows
_CELLS = 1 << 17  # candidates that are weighed at once

Watcher = Callable[[Target, Matrix, np.ndarray], None]
"""Is shown a column, the matrix's rows at its holes, and its new fills before they are put in."""


class Sampler:
    """A chain with the models that it draws from. It starts with plain recipes alone."""

    def __init__(self, problem: Problem, plan: Plan, rng: np.random.Generator) -> None:
        self.problem, self.plan, self.dictionary = problem, plan, Dictionary(problem)
        self.chain = Chain(plan.matrix, plan.targets, rng)
        self.nodes: dict[str, Node] = {}
        self.outcome: Node | None = None
        self._features: dict[Feature, np.ndarray] = {}
        self._values: dict[str, np.ndarray] = {}
        self._readers: dict[str, list[Feature]] = {}
        self._sweeps = 0
        self._rows: np.ndarray | None = None
        self._ruled = [name for name in problem.modelled if rule_inputs(problem.table, name)]

    def branch(self, rng: np.random.Generator) -> "Sampler":
        """An independent sampler that goes on from this one's state."""
        other = copy(self)
        other.chain, other._values = self.chain.branch(rng), {}
        other._features = {feature: values.copy() for feature, values in self._features.items()}
        other.use({name: node.copy() for name, node in self.nodes.items()}, self.outcome and self.outcome.copy())
        return other

    def sample(self) -> "Sampler":
        """This very sampler or, past `MOST_ROWS`, one of that many random rows in the same state.

        Choosing and checking the models take many times a table's memory, and so work on this.
        """
        if (n := self.problem.table.n_rows) <= MOST_ROWS:
            return self
        chosen = np.zeros(n, bool)
        chosen[self.chain.rng.choice(n, MOST_ROWS, replace=False)] = True
        for target in self.plan.targets:  # no column may come out with no holes, or nothing else
            chosen[target.holes[:_KEPT]] = chosen[np.flatnonzero(target.observed)[:_KEPT]] = True
        rows, other = np.flatnonzero(chosen), copy(self)
        other.problem, other.plan = self.problem.with_table(self.problem.table.take(rows)), self.plan.take(rows)
        other.dictionary = self.dictionary.on(other.problem)
        other.chain = Chain(self.chain.matrix.take(rows), [], self.chain.rng)
        other.chain.fills = {t.name: self.chain.fills[t.name][chosen[t.holes]] for t in self.plan.targets}
        other._values, other._features = {}, {}
        other._rows = rows
        other.use(
            {name: other.here(node) for name, node in self.nodes.items()}, self.outcome and other.here(self.outcome)
        )
        return other

    def here(self, node: Node) -> Node:
        """A node of the whole table, in this sampler's rows."""
        return node if self._rows is None else node.take(self._rows)

    def warm_up(self) -> None:
        """Fit the plain recipes' classifiers once from scratch, for all the chains that branch from here."""
        for target in self.plan.targets:
            if RECIPES[target.recipe] is categorical.by_regression:
                self.draw(target, self.chain.matrix.take(target.holes[:1]))

    def use(self, nodes: Mapping[str, Node], outcome: Node | None) -> None:
        """Draw from these models from now on."""
        self.nodes, self.outcome, self._sweeps = dict(nodes), outcome, 0
        wanted = [feature for node in filter(None, (*nodes.values(), outcome)) for feature in node.features]
        self._features = {feature: self._features[feature] for feature in wanted if feature in self._features}
        self._readers = {}
        self.predictors(wanted)

    def values(self, name: str) -> np.ndarray:
        """A column with its current fills."""
        if name not in self._values:
            self._values[name] = self.problem.table[name]
            if target := self.plan.whole_targets.get(name):
                self._values[name] = target.values.copy()
                self._values[name][target.holes] = self.chain.fills[name]
        return self._values[name]

    def evaluate(self, features: Sequence[Feature], rows: np.ndarray | slice = slice(None)) -> list[np.ndarray]:
        """Features of the completed table. A term that a plain recipe's fill leaves undefined counts as average."""
        found = self.dictionary.evaluate(features, lambda name: self.values(name)[rows], rows)
        return [np.nan_to_num(v) if f[0].kind == "term" else v for f, v in zip(features, found, strict=True)]

    def predictors(self, features: Iterable[Feature] = (), rows: np.ndarray | None = None) -> Predictors:
        """The completed table as models read it. It keeps some more `features` up to date from now on."""
        if new := [feature for feature in dict.fromkeys(features) if feature not in self._features]:
            self._features.update(zip(new, map(np.array, self.evaluate(new)), strict=True))
            self._readers = {}
        return Predictors(self.chain.matrix if rows is None else self.chain.matrix.take(rows), self._features, rows)

    def sweep(self, watcher: Watcher | None = None, *, late: bool = False) -> None:
        """Draw every model's parameters, and every hole, once. See `Plan` for the `late` sweeps."""
        if late:  # with one bootstrap sample throughout, R-hat would see chains that never meet
            self.chain.resample_anew()
        self.refit(self.outcome)
        for child in {child: None for node in self.nodes.values() for child in node.children if not self._sweeps}:
            self.refit(self.nodes[child])
        for target in self.plan.late_targets if late else self.plan.targets:
            node = self.nodes.get(target.name)
            if node and self._sweeps % max(round(_REFITTED / node.share), 1) == 0:
                self.refit(node)
            block = self.chain.matrix.take(target.holes)
            fills = self.draw(target, block)
            if watcher:
                watcher(target, block, fills)
            self._put(target, block, fills)
            del block  # else it would live until the next one is made
        for node in (node for node in self.nodes.values() if node.children):
            self._move_together([node, *(self.nodes[child] for child in node.children)])
        self._sweeps += 1

    def refit(self, node: Node | None) -> None:
        """Draw a model's parameters, given the completed table."""
        if node:
            node.model.fit(self.predictors(), node.to_fit(self.values(node.target.name)), node.weights, self.chain.rng)

    def draw(self, target: Target, block: Matrix, steps: int = 1, *, alone: bool = False) -> np.ndarray:
        """New values for the rows `target.holes`, of which `block` holds the matrix's. Nothing is changed.

        `alone` draws from the column's own model, without the likelihoods of those that read it.
        """
        name, rows, rng = target.name, target.holes, self.chain.rng
        node = self.outcome if self.outcome and name == self.outcome.target.name else self.nodes.get(name)
        if node is None or not isinstance(model := node.model, Amounts | Discrete):
            return RECIPES[target.recipe](self.chain, target, block)
        given = Predictors(block, self._features, rows)
        likelihood = likelihoods.together([*([] if alone else self._heeded(node, target, given)), *self._rules(target)])
        if isinstance(model, Amounts):
            values, index = self.values(name)[rows], model.index(given)
            bounds = node.target.low, node.target.high
            if not likelihood:
                return from_prior(model, index, values, bounds, rng)
            for _ in range(steps):
                with np.errstate(all="ignore"):  # a far candidate may overflow, and is then turned down
                    values = slice_step(model, index, values, bounds, likelihood, rng)
            return values
        if isinstance(model, Counts) and not likelihood:
            return model.sample(given, rng)
        classes, weights = model.probabilities(given)
        for start in range(0, len(rows), step := max(_CELLS // len(classes), 64)) if likelihood else ():
            span = slice(start, start + step)
            logs = likelihood(classes[:, None], span) + np.log(np.maximum(weights[:, span], 1e-300))  # type: ignore[misc]
            logs = np.fmax(logs, -1e300)
            weights[:, span] = np.exp(logs - logs.max(axis=0))
        return categorical.pick(self.chain, name, classes, weights)

    def _heeded(self, node: Node, target: Target, given: Predictors) -> list[likelihoods.Likelihood]:
        """The likelihoods of the models that read a column, and that its own model leaves out."""
        others = [self.nodes[child] for child in node.children]
        others += [self.outcome] if self.outcome and node is not self.outcome else []
        return [likelihoods.of_node(other, target, given, self.dictionary, self.values) for other in others]

    def _rules(self, target: Target) -> list[likelihoods.Likelihood]:
        """Those of the blanks of the columns whose `applies_when` reads it."""
        table, whole = self.problem.table, self.plan.whole_targets[target.name]
        ruled = [name for name in self._ruled if target.name in rule_inputs(table, name)]
        peers = np.flatnonzero(whole.observed) if ruled and whole.observed[target.holes].any() else whole.holes
        return [likelihoods.of_blanks(name, target, peers, table, self.values, self.chain.rng) for name in ruled]

    def _move_together(self, group: list[Node]) -> None:
        """Where closely tied columns are all holes, offer them all anew from their models, and let the outcome judge.

        One at a time, each could only move as far as the others allow. This is a Metropolis step.
        """
        rows, rng = reduce(np.intersect1d, (node.target.holes for node in group)), self.chain.rng
        if not len(rows):
            return

        def fit() -> np.ndarray:
            if not self.outcome:
                return np.zeros(len(rows))
            target = replace(group[0].target, holes=rows)
            likelihood = likelihoods.of_node(
                self.outcome, target, self.predictors(rows=rows), self.dictionary, self.values
            )
            return likelihood(self.values(target.name)[rows][None], slice(None))[0]

        def put(node: Node, values: np.ndarray) -> None:
            target, fills = node.target, self.chain.fills[node.target.name].copy()
            fills[np.searchsorted(target.holes, rows)] = values
            self._put(target, self.chain.matrix.take(target.holes), fills)

        before, level = (
            [self.values(node.target.name)[rows] for node in group],
            fit() - rng.standard_exponential(len(rows)),
        )
        for node in group:
            put(node, self.draw(replace(node.target, holes=rows), self.chain.matrix.take(rows), alone=True))
        with np.errstate(all="ignore"):
            accepted = fit() > level
        for node, old in zip(group, before, strict=True):
            put(node, np.where(accepted, self.values(node.target.name)[rows], old))

    def _put(self, target: Target, block: Matrix, fills: np.ndarray) -> None:
        name, rows = target.name, target.holes
        self.chain.fill(target, block, fills)
        if name in self._values:
            self._values[name][rows] = fills
        if name not in self._readers:
            self._readers[name] = [feature for feature in self._features if name in self.dictionary.sources(feature)]
        for feature, values in zip(self._readers[name], self.evaluate(self._readers[name], rows), strict=True):
            self._features[feature][rows] = values

    def round_fills(self) -> None:
        """Make the fills of whole columns whole."""
        for target in self.plan.whole_targets.values():
            if target.whole_numbers:
                self._put(target, self.chain.matrix.take(target.holes), target.finished(self.chain.fills[target.name]))

    def finish(self, deltas: Mapping[str, float], sweeps: int) -> dict[str, np.ndarray]:
        """The fills as possible values, with each delta added to its column's and fed into the other columns'.

        The other holes of a shifted row are drawn again, given the shifted value and with the models as they stand.
        A column that is shifted already keeps its fills, and so does one that comes earlier in a monotone pattern.
        """
        targets = self.plan.whole_targets | {name: node.target for name, node in self.nodes.items()}
        free = dict(targets)
        for name in (name for name in targets if deltas.get(name)):
            target, chain = free.pop(name), self.chain
            fills = moved(self.problem, name, target.finished(chain.fills[name]), chain.latents.get(name), deltas[name])
            self._put(target, chain.matrix.take(target.holes), fills)
            if name in chain.latents:
                chain.latents[name] = chain.latents[name] + deltas[name]
            shared = {n: np.isin(other.holes, target.holes) for n, other in free.items()}
            later = [
                n for n, rows in shared.items() if rows.any() and (len(rows) >= len(target.holes) or not rows.all())
            ]
            for other in later * (sweeps if len(later) > 1 else 1):
                block = chain.matrix.take(free[other].holes)
                drawn = self.draw(self.plan.whole_targets[other], block, steps=sweeps)
                self._put(free[other], block, np.where(shared[other], drawn, chain.fills[other]))
        return self.chain.fills | {name: target.finished(self.chain.fills[name]) for name, target in free.items()}
