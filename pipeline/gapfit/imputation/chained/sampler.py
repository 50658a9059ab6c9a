"""One chain's sweeps: each hole is drawn in proportion to p(outcome | predictors) × p(column | other predictors).

That is SMC-FCS (Bartlett et al., 2015). A column with a `Node` is drawn so, or from its node alone where there is no
model of the outcome. Any other is drawn by its plain recipe, from a regression in which the outcome is a predictor.

With clusters, both factors have random `effects`, and a column that describes a cluster is drawn once for each.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from gapfit.design.model_frame import Problem
from gapfit.expressions import rule_inputs
from gapfit.imputation.chained import categorical, cluster_moves, likelihoods, waves
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.chain import Chain, Target
from gapfit.imputation.chained.conditionals import Discrete
from gapfit.imputation.chained.context import set_context
from gapfit.imputation.chained.drawing import RECIPES, from_model
from gapfit.imputation.chained.features import ACROSS_ROWS, Dictionary, Feature, FeatureTable, Predictors
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.modelling import Node
from gapfit.imputation.chained.planning import Plan

_REFITTED = 0.3  # a model is refitted about as often as this share of its column has been drawn anew
_REFUSED = 0.25  # of a column's new values, past which its clusters' means need another way to move
MOST_ROWS = 300_000

Watcher = Callable[[Target, Matrix, np.ndarray], None]
"""Is shown a column, the matrix's rows at its holes, and its new fills before they are put in."""


class Sampler:
    """A chain with the models that it draws from. It starts with plain recipes alone."""

    def __init__(self, problem: Problem, plan: Plan, rng: np.random.Generator) -> None:
        self.problem, self.plan, self.dictionary = problem, plan, Dictionary(problem, plan.clusters)
        self.chain = Chain(plan.matrix, plan.targets, rng)
        self.nodes: dict[str, Node] = {}
        self.outcome: Node | None = None
        self._features = FeatureTable()
        self._values: dict[str, np.ndarray] = {}
        self._readers: dict[str, list[Feature]] = {}
        self._sweeps = 0
        self._rows: np.ndarray | None = None
        self._ruled = [name for name in problem.modelled if rule_inputs(problem.table, name)]

    def branch(self, rng: np.random.Generator) -> "Sampler":
        """An independent sampler that goes on from this one's state."""
        other = copy(self)
        other.chain, other._values = self.chain.branch(rng), {}
        other._features = self._features.copy()
        other.use({name: node.copy() for name, node in self.nodes.items()}, self.outcome and self.outcome.copy())
        return other

    def sample(self) -> "Sampler":
        """This very sampler or, past `MOST_ROWS`, one of that many random rows in the same state.

        Choosing and checking the models take many times a table's memory, and so work on this.
        """
        if self.problem.table.n_rows <= MOST_ROWS:
            return self
        chosen = self.plan.some_rows(MOST_ROWS, self.chain.rng)
        rows, other = np.flatnonzero(chosen), copy(self)
        other.problem, other.plan = self.problem.with_table(self.problem.table.take(rows)), self.plan.take(rows)
        other.dictionary = self.dictionary.on(other.problem, other.plan.clusters)
        other.chain = Chain(self.chain.matrix.take(rows), [], self.chain.rng)
        other.chain.fills = {t.name: self.chain.fills[t.name][chosen[t.holes]] for t in self.plan.targets}
        other._values, other._features = {}, FeatureTable()
        other._rows = rows
        other.use(
            {name: other.here(node) for name, node in self.nodes.items()}, self.outcome and other.here(self.outcome)
        )
        return other

    @property
    def draws_effects_in_turn(self) -> bool:
        """Whether random effects are drawn given their own column's fills, so that a sweep goes half as far."""
        return self.reads_own_past or any(n.effects and n.weights[n.target.holes].any() for n in self.nodes.values())

    @property
    def reads_own_past(self) -> bool:
        """Whether some column follows its own value in the wave before."""
        return any(waves.lags(node, node.target.name) for node in filter(None, (self.outcome, *self.nodes.values())))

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
        self._features.keep(wanted)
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

    def _heeded(self, name: str) -> np.ndarray:
        """The same as a sweep's likelihoods read it. Filled outcomes would only hold a cluster's other holes still.

        So they count only where a later wave rests on them, as under feedback all do.
        """
        clusters, outcome = self.plan.clusters, self.outcome
        if not (clusters and outcome and name == self.problem.outcome):
            return self.values(name)
        if not self._lagging(name):
            return self.problem.table[name]
        if waves.fed_back(self.nodes, outcome):
            return self.values(name)
        return np.where(clusters.past_last(outcome.target.observed) > 0, np.nan, self.values(name))

    def _lagging(self, name: str) -> list[Node]:
        """The models that read a column in an earlier wave, and whose likelihoods therefore count in its draw."""
        if not (self.plan.clusters and self.plan.clusters.waves is not None and (node := self.node_of(name))):
            return []
        others = self.nodes.values() if node is self.outcome else self._readers_of(node)
        return [each for each in (node, *others) if waves.lags(each, name)]

    def evaluate(self, features: Sequence[Feature], rows: np.ndarray | slice = slice(None)) -> list[np.ndarray]:
        """Features of the completed table. A term that a plain recipe's fill leaves undefined counts as average."""
        found = self.dictionary.evaluate(features, lambda name: self.values(name)[rows], rows)
        return [np.nan_to_num(v) if f[0].kind == "term" else v for f, v in zip(features, found, strict=True)]

    def predictors(self, features: Iterable[Feature] = (), rows: np.ndarray | None = None) -> Predictors:
        """The completed table as models read it. It keeps some more `features` up to date from now on."""
        if new := [feature for feature in dict.fromkeys(features) if feature not in self._features]:
            self._look_across(new)
            new = [feature for feature in new if feature not in self._features]
            self._features.update(zip(new, self.evaluate(new), strict=True))
            self._readers = {}
        return self._given(self.chain.matrix if rows is None else self.chain.matrix.take(rows), rows)

    def _given(self, block: Matrix, rows: np.ndarray | None) -> Predictors:
        clusters = self.plan.clusters if rows is None else self.plan.clusters and self.plan.clusters.take(rows)
        return Predictors(block, self._features, rows, clusters)

    def _look_across(self, features: Iterable[Feature]) -> None:
        """Bring those of some features that read a cluster's other rows up to date."""
        self._features.update((f, self.across(f)) for f in features if f[0].kind in ACROSS_ROWS)

    def across(self, feature: Feature) -> np.ndarray:
        """A feature of the completed table that reads a cluster's other rows."""
        (name, kind, k), clusters = feature[0], self.plan.clusters
        if kind != "mean" or clusters is None:
            return waves.across(feature, self.dictionary, self.values)
        if name not in self.problem.table.columns:
            return clusters.means(self.plan.places[name].view(self.chain.matrix))[clusters.codes]
        return clusters.means(self.evaluate([(self.dictionary.lines(name)[int(k)],)])[0])[clusters.codes]

    def sweep(self, watcher: Watcher | None = None, *, late: bool = False) -> None:
        """Draw every model's parameters, and every hole, once. See `Plan` for the `late` sweeps."""
        if late:  # with one bootstrap sample throughout, R-hat would see chains that never meet
            self.chain.resample_anew()
        self.refit(self.outcome)
        for child in {child: None for node in self.nodes.values() for child in node.children if not self._sweeps}:
            self.refit(self.nodes[child])
        for target in self.plan.late_targets if late else self.plan.targets:
            node = self.nodes.get(target.name)
            # A cluster's effects may rest on its fills alone, however few the holes are.
            if node and (node.effects or self._sweeps % max(round(_REFITTED / node.share), 1) == 0):
                self.refit(node)
            if self._lagging(target.name):
                self._draw_in_turns(target, watcher)
                continue
            if node and self.is_pinned(target.name):
                self._redraw_one_in_each_cluster(node)
            block = self.chain.matrix.take(target.holes)
            fills = self.draw(target, block, to_put=True)
            if watcher:
                watcher(target, block, fills)
            self.put(target, block, fills)
            del block  # else it would live until the next one is made
            if node and node.effects:
                self._shift_clusters(node)
        for node in (node for node in self.nodes.values() if node.children):
            if not any(map(self._lagging, (node.target.name, *node.children))):
                self._move_together([node, *(self.nodes[child] for child in node.children)])
        self._sweeps += 1

    def _draw_in_turns(self, target: Target, watcher: Watcher | None) -> None:
        """Draw and put a column that later waves read."""
        assert self.plan.clusters is not None
        chain, name = self.chain, target.name
        old, latents = chain.fills[name], np.zeros(len(target.holes))
        for turn in waves.turns(self.plan.clusters, target, ~np.isnan(self._heeded(name)), self._lagging(name)):
            some, fills = replace(target, holes=target.holes[turn]), chain.fills[name].copy()
            fills[turn] = self.draw(some, block := chain.matrix.take(some.holes), to_put=True)
            self.put(some, block, fills[turn])
            chain.fills[name], latents[turn] = fills, chain.latents.get(name, 0.0)
        if name in chain.latents:
            chain.latents[name] = latents
        if watcher:
            chain.fills[name] = old
            watcher(target, chain.matrix.take(target.holes), fills)
            chain.fills[name] = fills

    def refit(self, node: Node | None) -> None:
        """Draw a model's parameters, given the completed table."""
        if node:
            self._look_across(node.features)
            if self.outcome and node.effects:
                set_context(node, self.nodes, self.outcome, self.plan, self.dictionary)
            name, weights = node.target.name, node.weights
            if self._lagging(name):  # a fill that a later wave rests on is part of the likelihood
                weights = np.where(weights > 0, weights, ~np.isnan(self._heeded(name)))
            node.model.fit(self.predictors(), node.to_fit(self.values(name)), weights, self.chain.rng)

    def node_of(self, name: str) -> Node | None:
        """The model that a column is drawn from, unless it has a plain recipe."""
        node = self.outcome if self.outcome and name == self.outcome.target.name else self.nodes.get(name)
        return node if node and isinstance(node.model, Amounts | Discrete) else None

    def draw(
        self, target: Target, block: Matrix, steps: int = 1, *, alone: bool = False, to_put: bool = False
    ) -> np.ndarray:
        """New values for the rows `target.holes`, of which `block` holds the matrix's.

        `alone` draws from the column's own model, without the likelihoods of those that read it. Nothing is changed,
        unless the values are `to_put` in the holes: then the random effects are kept in step with them.
        """
        node, rows = self.node_of(target.name), target.holes
        readers = self._readers_of(node) if node and not alone else []
        if target.firsts is not None:
            return self._draw_clusters(node, readers, target, steps, to_put=to_put)
        if node is None:
            return RECIPES[target.recipe](self.chain, target, block)
        given = self._given(block, rows)
        values = self._heeded if to_put else self.values
        heeded = [likelihoods.of_node(other, target, given, self.dictionary, values) for other in readers]
        for other, k in waves.distances(self._lagging(target.name), target.name):
            assert self.plan.clusters is not None
            later = self.predictors(rows=self.plan.clusters.beside("after", k)[rows])
            heeded.append(waves.of_later_wave(other, target.name, k, later, self.dictionary, values))
        current, likelihood = self.values(target.name)[rows], likelihoods.together([*heeded, *self._rules(target)])
        drawn = from_model(self.chain, node, current, given, likelihood, steps)
        if not (equations := [equation for other in readers for equation in other.model.equations if equation.effects]):
            return drawn
        slopes = [effects.contextual for other in readers for effects in other.effects]
        context = likelihoods.index_of(equations, slopes, target, given, self.dictionary, self.values)
        both = context(np.array([current, drawn]), slice(None))
        kept = self._kept_by_context(readers, both[:, 1] - both[:, 0], rows, in_turn=to_put)
        self.chain.memory[target.name, "refused"] = (~kept).sum() / max((drawn != current).sum(), 1)
        if target.name in self.chain.latents:
            self.chain.latents[target.name][~kept & (drawn != current)] *= -1
        return np.where(kept, drawn, current)

    def _kept_by_context(
        self, readers: list[Node], changes: np.ndarray, rows: np.ndarray, *, in_turn: bool
    ) -> np.ndarray:
        clusters, rng = self.plan.clusters, self.chain.rng
        assert clusters is not None
        changes = np.nan_to_num(changes)  # a fill that leaves a term undefined must be free to go
        return cluster_moves.kept_by_context(readers, changes, clusters.codes[rows], clusters, rng, in_turn=in_turn)

    def _whole_clusters(
        self, readers: list[Node], target: Target, which: np.ndarray, *, to_put: bool = True
    ) -> tuple[cluster_moves.WholeClusters, Predictors]:
        assert self.plan.clusters is not None
        members = cluster_moves.Members.of(self.plan.clusters, which)
        given = self.predictors(rows=members.rows)
        values = self._heeded if to_put else self.values
        return cluster_moves.WholeClusters(readers, target, members, given, self.dictionary, values), given

    def _draw_clusters(
        self, node: Node | None, readers: list[Node], target: Target, steps: int, *, to_put: bool
    ) -> np.ndarray:
        """`draw` for a column that describes a cluster: one value for each, which all its rows judge."""
        assert self.plan.clusters is not None
        which, first, owners = np.unique(self.plan.clusters.codes[target.holes], return_index=True, return_inverse=True)
        rows = target.holes[first]
        if node is None:
            drawn = RECIPES[target.recipe](self.chain, target, self.chain.matrix.take(target.holes))[first]
            owners_of_latents = first[owners]
        else:
            whole = self._whole_clusters(readers, target, which, to_put=to_put)[0]
            rules = self._rules(replace(target, holes=rows))
            likelihood = likelihoods.together([*([whole.loglik_of_one_value] if readers else []), *rules])
            drawn = from_model(
                self.chain, node, self.values(target.name)[rows], self.predictors(rows=rows), likelihood, steps
            )
            if to_put:
                whole.keep(drawn[whole.members.owners])
            owners_of_latents = owners
        if target.name in self.chain.latents:
            self.chain.latents[target.name] = self.chain.latents[target.name][owners_of_latents]
        return drawn[owners]

    def is_pinned(self, name: str) -> bool:
        """Whether effects that follow a column's means closely held its last draw back, and can be made to give way."""
        return self.chain.memory.get((name, "refused"), 0.0) > _REFUSED and not self._lagging(name)

    def draw_unpinned(self, target: Target, steps: int, *, to_put: bool = False) -> np.ndarray:
        """`draw` for rows that are each in another cluster, as the effects give way."""
        node = self.nodes[target.name]
        return self._draw_clusters(node, self._readers_of(node), target, steps, to_put=to_put)

    def _redraw_one_in_each_cluster(self, node: Node) -> None:
        """Draw and put a random hole of each cluster."""
        target, clusters = node.target, self.plan.clusters
        assert clusters is not None
        order = self.chain.rng.permutation(len(target.holes))
        chosen = np.sort(order[np.unique(clusters.codes[target.holes[order]], return_index=True)[1]])
        fills, some = self.chain.fills[target.name].copy(), replace(target, holes=target.holes[chosen])
        fills[chosen] = self.draw_unpinned(some, 1, to_put=True)
        self.put(target, self.chain.matrix.take(target.holes), fills)

    def _shift_clusters(self, node: Node) -> None:
        """Move a column's fills by whole clusters, where they and the cluster's intercept hold each other still."""
        target, clusters = node.target, self.plan.clusters
        if clusters and len(which := cluster_moves.held_by_fills(node, clusters)):
            whole, given = self._whole_clusters(self._readers_of(node), target, which)
            values, rows = self.values(target.name).copy(), whole.members.rows
            move = cluster_moves.shifted_clusters if isinstance(node.model, Amounts) else cluster_moves.redrawn_clusters
            with np.errstate(all="ignore"):
                values[rows] = move(node, whole, given, values[rows], self.chain.rng)
            self.put(target, self.chain.matrix.take(target.holes), values[target.holes])

    def _readers_of(self, node: Node) -> list[Node]:
        """The models that read a column, and that its own model leaves out."""
        others = [self.nodes[child] for child in node.children]
        return others + ([self.outcome] if self.outcome and node is not self.outcome else [])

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
        rows = reduce(partial(np.intersect1d, assume_unique=True), (node.target.holes for node in group))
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
            self.put(target, self.chain.matrix.take(target.holes), fills)

        before = [self.values(node.target.name)[rows] for node in group]
        level = fit() - self.chain.rng.standard_exponential(len(rows))
        readers = self._readers_of(group[0]) if self.plan.clusters else []
        context = cluster_moves.context_of(readers, self.predictors(rows=rows)) if readers else None
        for node in group:
            put(node, self.draw(replace(node.target, holes=rows), self.chain.matrix.take(rows), alone=True))
        with np.errstate(all="ignore"):
            accepted = fit() > level
        if context is not None:
            changes = (cluster_moves.context_of(readers, self.predictors(rows=rows)) - context)[:, accepted]
            accepted[accepted] = self._kept_by_context(readers, changes, rows[accepted], in_turn=True)
        for node, old in zip(group, before, strict=True):
            put(node, np.where(accepted, self.values(node.target.name)[rows], old))

    def put(self, target: Target, block: Matrix, fills: np.ndarray) -> None:
        """Give a column new fills, as `Chain.fill` does, and keep its features in step."""
        name, rows = target.name, target.holes
        self.chain.fill(target, block, fills)
        if name in self._values:
            self._values[name][rows] = fills
        if name not in self._readers:
            self._readers[name] = [feature for feature in self._features if name in self.dictionary.sources(feature)]
        for feature, values in zip(self._readers[name], self.evaluate(self._readers[name], rows), strict=True):
            self._features[feature][rows] = values
        if self.plan.clusters:
            self._look_across([f for f in self._features if f[0].kind == "before" and f[0].column == name])
