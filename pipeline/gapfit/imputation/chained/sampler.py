"""One chain's sweeps: each hole is drawn in proportion to p(outcome | predictors) × p(column | other predictors).

That is SMC-FCS (Bartlett et al., 2015). A column with a `Node` is drawn so, or from its node alone where there is no
model of the outcome. Any other is drawn by its plain recipe, from a regression in which the outcome is a predictor.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from gapfit.design.model_frame import Problem
from gapfit.expressions import expression, rule_inputs
from gapfit.imputation.chained import categorical, linear, trees
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.conditionals import Counts, Discrete, Times
from gapfit.imputation.chained.features import Dictionary, Feature, Predictors
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.modelling import Node
from gapfit.imputation.chained.planning import Plan
from gapfit.imputation.chained.slicing import Likelihood, from_prior, slice_step
from gapfit.imputation.shifts import moved
from gapfit.table import Table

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
        self._ruled = [name for name in problem.modelled if rule_inputs(problem.table, name)]

    def branch(self, rng: np.random.Generator) -> "Sampler":
        """An independent sampler that goes on from this one's state."""
        other = copy(self)
        other.chain, other._values = self.chain.branch(rng), {}
        other._features = {feature: values.copy() for feature, values in self._features.items()}
        other.use({name: node.copy() for name, node in self.nodes.items()}, self.outcome and self.outcome.copy())
        return other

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
        is_outcome = self.outcome and name == self.outcome.target.name
        node = self.outcome if is_outcome else self.nodes.get(name)
        if node is None or not isinstance(model := node.model, Amounts | Discrete):
            return RECIPES[target.recipe](self.chain, target, block)
        given = Predictors(block, self._features, rows)
        heeded = [self.nodes[child] for child in node.children] + (
            [self.outcome] if self.outcome and not is_outcome else []
        )
        parts = [self._likelihood(other, target, given) for other in heeded if not alone]
        parts += [
            self._applying(other, target) for other in self._ruled if name in rule_inputs(self.problem.table, other)
        ]
        likelihood = partial(_product, parts) if parts else None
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

    def _likelihood(self, node: Node, target: Target, given: Predictors) -> Likelihood:
        """A node's likelihood in the rows `target.holes`, as a function of the target's values there.

        Only the terms that read the column are worked out for each candidate.
        """
        name, rows, place, model = target.name, target.holes, target.place, node.model
        rest, plain, slopes = [], [], dict[Feature, np.ndarray]()
        total, start = sum(len(equation.coefficients) for equation in model.equations), 0
        for equation in model.equations:
            coefficients, own = equation.coefficients.copy(), np.zeros((len(equation.coefficients), given.matrix.size))
            if len(equation.slots) > 1:
                own[:, place.slots], coefficients[:, place.slots] = coefficients[:, place.slots], 0.0
            for k, feature in enumerate(equation.features, -len(equation.features)):
                if name in self.dictionary.sources(feature):
                    slopes.setdefault(feature, np.zeros(total))[start : start + len(own)] = coefficients[:, k]
                    coefficients[:, k] = 0.0
            rest.append(equation.design(given)[0].dot(coefficients))
            plain.append(own)
            start += len(own)
        others, by_slot, features = np.concatenate(rest), np.concatenate(plain), list(slopes)
        y = self.values(node.target.name)[rows]
        informs = node.target.observed[rows] if isinstance(model, Times) else ~np.isnan(y)  # a time has no sound fill
        y, everywhere = np.nan_to_num(y), informs.all()

        def likelihood(candidates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
            here, stored = rows[some], place.stored(candidates)
            own = by_slot[:, stored] if place.is_dummies else by_slot[:, place.index, None, None] * stored
            index = others[:, None, some] + own
            found = self.dictionary.evaluate(
                features, lambda n: candidates if n == name else self.values(n)[here], here
            )
            for feature, values in zip(features, found, strict=True):
                for k in np.flatnonzero(slopes[feature]):
                    index[k] += slopes[feature][k] * values
            result = model.kernel(index, y[some], here)
            return result if everywhere else np.where(informs[some], result, 0 * index[0])

        return likelihood

    def _applying(self, ruled: str, target: Target) -> Likelihood:
        """What a column's being blank or not says about the target, which its `applies_when` rule reads.

        A value shows that the rule holds. A blank is certain where it does not, and otherwise as likely as it now
        is in the rows that lack the target: that may be far more than elsewhere, if a whole section is skipped.
        """
        table = self.problem.table
        rule, blank = expression(str(table.columns[ruled].applies_when)), np.isnan(table[ruled])

        def holds(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
            given = (values if name == target.name else self.values(name)[rows] for name in rule.variables)
            arrays = np.broadcast_arrays(*given, rows)
            flat = Table(
                table.columns, {n: a.ravel() for n, a in zip(rule.variables, arrays, strict=False)}, arrays[0].size
            )
            return rule.evaluate(flat).reshape(arrays[0].shape) != 0

        holes = self.plan.whole_targets[target.name].holes
        peers = target.observed if target.holes is not holes else holes
        blanks = blank[peers][holds(self.values(target.name)[peers], np.arange(table.n_rows)[peers])]
        chance = self.chain.rng.beta(blanks.sum() + 0.5, len(blanks) - blanks.sum() + 0.5)

        def likelihood(candidates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
            rows = target.holes[some]
            applies = holds(candidates, rows)
            return np.where(blank[rows], np.log(chance) * applies, np.where(applies, 0.0, -1e3))

        return likelihood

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
            likelihood = self._likelihood(self.outcome, target, self.predictors(rows=rows))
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


def _product(parts: list[Likelihood], candidates: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
    return reduce(np.add, (part(candidates, some) for part in parts))
