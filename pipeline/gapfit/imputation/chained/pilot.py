"""The pilot chain: it chooses every column's model, burns in for all the chains, and measures the sweeps they need."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from gapfit.expressions import rule_inputs
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.enrichment import Enricher
from gapfit.imputation.chained.features import Feature
from gapfit.imputation.chained.linear import regress
from gapfit.imputation.chained.matrix import Matrix
from gapfit.imputation.chained.modelling import Modeller, Node
from gapfit.imputation.chained.sampler import Sampler

MEMORY = 0.15
"""The correlation with its start at which a chain has forgotten it: 2% of its variance is then still shared."""
FEWEST_SWEEPS, MOST_SWEEPS = 5, 100
_START = 3  # plain sweeps, which bring the fills near enough for the models to take over
_ROUNDS = 12
_PATIENCE = 8  # a change waits while another has this many times its evidence
_MINOR = 0.15  # of the rows; a model with fewer fills, once it asks for nothing, is not asked again
_STRETCH = 20
_CREEP = 20  # sweeps, over which a slow drift shows through chance
_TIED = 0.02  # a squared partial correlation, times the root of the share of rows that lack both columns
_LARGEST_GROUP = 6  # its cost grows with the square
_DRIFT = 4.0  # standard deviations of a random walk


def sweeps_to_forget(rate: float) -> int:
    """The sweeps after which a chain that keeps this share of its state in each has only `MEMORY` left."""
    return math.ceil(math.log(MEMORY) / math.log(min(max(rate, 1e-9), 1 - 1e-9)))


def _stays_plain(enricher: Enricher, node: Node) -> bool:
    return node.is_plain and enricher.proposals(enricher.sampler.here(node)).strongest < 1


class Pilot:
    """Prepares a sampler for chains to branch from. `most` limits each stretch of its sweeps."""

    def __init__(self, sampler: Sampler, most: int = MOST_SWEEPS) -> None:
        self.sampler, self.most = sampler, most
        self._history: list[list[np.ndarray]] = []
        self._noise: list[list[np.ndarray]] = []
        self._spreads: list[list[float]] = []
        observed = np.array([target.observed for target in sampler.plan.targets], np.float32)
        self._together = np.dot(observed, observed.T)

    @property
    def fewest_sweeps(self) -> int:
        """A floor from the holes alone: of the rows that a model is fitted to, only those with both relate a pair."""
        sampler, together = self.sampler, self._together
        fitted = together.diagonal().copy()
        for k, target in enumerate(sampler.plan.targets):
            fitted[k] += len(target.holes) * bool(sampler.outcome and target.name in sampler.nodes)
        ruled = np.array([target.outside is not target.holes for target in sampler.plan.targets])
        shares = (together / fitted[:, None])[:, ~ruled].ravel()
        if clusters := sampler.plan.clusters:  # likewise, only a cluster's second value shows how its rows differ
            of_rows = [t for t in sampler.plan.targets if t.firsts is None and t.outside is t.holes]
            shares = np.r_[shares, [clusters.share_of_repeats(target.observed) for target in of_rows]]
        return sweeps_to_forget(1 - shares[shares > 0].min(initial=1))

    def choose_models(self, names: Collection[str], *, with_outcome: bool, shortcut: bool) -> None:
        """Give some columns models of their own, and enrich them until the completed table asks for no more.

        With `shortcut`, a column keeps its plain recipe where that draws from the very same distribution.
        """
        sampler = self.sampler
        for _ in range(1 if sampler.plan.one_pass else _START):
            sampler.sweep()
        modeller, problem = self._modeller(with_outcome), sampler.problem
        if modeller.sampled and sampler.plan.clusters and problem.outcome in problem.incomplete:
            # Rows with no outcome stay in the fit, and their weights tell of it, so these must predict its fills.
            # Such a model of the outcome says little of other columns, which are regressed on both instead.
            modeller, with_outcome = self._modeller(False), len(problem.incomplete) == 1
        if (outcome := modeller.outcome() if with_outcome else None) is None and with_outcome:
            return
        targets = [sampler.plan.whole_targets[name] for name in names if not outcome or name != outcome.target.name]
        targets = [replace(target, reach=self._reach(target)) for target in targets]
        nodes = {target.name: modeller.predictor(target, with_outcome=not outcome) for target in targets}
        if (
            shortcut
            and not sampler.plan.clusters
            and (outcome is None or (outcome.target.recipe == "regression" and outcome.is_plain))
        ):
            enricher = Enricher(sampler.sample())
            if outcome is None or _stays_plain(enricher, outcome):
                nodes = {name: node for name, node in nodes.items() if not _stays_plain(enricher, node)}
                outcome = outcome if nodes else None
        if not nodes and not (outcome and len(outcome.target.holes)):
            return
        targets = [target for target in targets if target.name in nodes]
        tied, table = self._tied(targets), sampler.problem.table
        for target in targets:
            ruled = [
                t.name
                for t in targets
                if target.name in rule_inputs(table, t.name) and t.recipe != "discriminant" and t.firsts is None
            ]
            ruled *= table.columns[target.name].is_numeric  # a column's model leaves out the levels that rule it
            if children := tuple(dict.fromkeys((*tied.get(target.name, ()), *ruled))):
                nodes[target.name] = modeller.predictor(target, with_outcome=not outcome, children=children)
        sampler.use(nodes, outcome)
        sampler.chain.forget_grams()
        self._enrich()
        if shortcut and sampler.plan.clusters and sampler.outcome and not sampler.plan.seen_once:
            self._take_two_level_shortcut(modeller, sampler.outcome)

    def _take_two_level_shortcut(self, modeller: Modeller, outcome: Node) -> None:
        """Where all is normal and linear with random intercepts, regress each column on the outcome and its means."""
        nodes = self.sampler.nodes
        direct = {name: modeller.predictor(node.target, with_outcome=True) for name, node in nodes.items()}
        each = (outcome, *nodes.values(), *direct.values())
        if not len(outcome.target.holes) and all(
            isinstance(n.model, Amounts) and n.is_plain and n.effects for n in each
        ):
            self.sampler.use(direct, None)

    def _enrich(self) -> None:
        sampler = self.sampler
        content: set[str] = set()
        for _ in range(min(_ROUNDS, self.most // 2)):
            self._burn_in()
            enricher = Enricher(sample := sampler.sample())
            each = {name: enricher.proposals(node) for name, node in sample.nodes.items() if name not in content}
            of_outcome = [enricher.proposals(sample.outcome)] if sample.outcome else []
            strongest = max((proposals.strongest for proposals in (*each.values(), *of_outcome)), default=0)
            content |= {name for name in each if each[name].strongest < 1 and each[name].node.share < _MINOR}
            # One model's fault distorts the fills, and the others would bend to fit those. So the worst goes first.
            least = strongest / _PATIENCE
            nodes = sampler.nodes | {name: sampler.nodes[name].like(each[name].applied(least)) for name in each}
            sampler.use(nodes, sampler.outcome and sampler.outcome.like(of_outcome[0].applied(least)))
            if strongest < 2:  # a change that barely passed leaves nothing behind it to find
                break

    def _modeller(self, with_outcome: bool) -> Modeller:
        """One that takes the weights for sampling weights if they say something about the outcome."""
        sampler, weights = self.sampler, self.sampler.problem.study.weights
        if with_outcome and weights:
            sampled = Modeller(sampler.problem, sampler.plan, sampler.dictionary, sampled=True)
            lines: list[Feature] = [(line,) for line in sampler.dictionary.lines(weights)]
            if lines and (outcome := sampled.outcome(weighted=False)) and Enricher(sampler).follows(outcome, lines):
                return sampled
        return Modeller(sampler.problem, sampler.plan, sampler.dictionary)

    def _tied(self, targets: list[Target]) -> dict[str, tuple[str, ...]]:
        """For numbers that are closely tied and blank together, the later ones of their group.

        Flexible models of each given the other need not agree, and a row that lacks both could then wander off. So
        such a group is modelled in sequence, each column given the earlier ones, which is one joint distribution.
        """
        sampler, uses = self.sampler, self.sampler.plan.uses
        targets = [t for t in targets if sampler.dictionary.margin(t.name).scales and t.firsts is None]
        if len(targets) < 2:
            return {}
        symmetric = np.array(sampler.evaluate([(sampler.dictionary.lines(target.name)[0],) for target in targets]))
        precision = np.linalg.inv(np.cov(symmetric) + 1e-6 * np.eye(len(targets)))
        partial = np.square(precision) / np.outer(precision.diagonal(), precision.diagonal())
        holes = np.array([~target.observed for target in targets], np.float32)
        mutual = [[a.name in uses[b.name] and b.name in uses[a.name] for a in targets] for b in targets]
        strength, least = partial * np.sqrt(np.dot(holes, holes.T) / holes.shape[1]) * mutual, _TIED
        while np.bincount(groups := connected_components(strength > least, directed=False)[1]).max() > _LARGEST_GROUP:
            least *= 1.2
        later = {
            t.name: [o.name for j, o in enumerate(targets) if j > k and groups[j] == groups[k]]
            for k, t in enumerate(targets)
        }
        return {name: tuple(children) for name, children in later.items() if children}

    def _reach(self, target: Target) -> tuple[float, float]:
        """Fills go far past the observed range only if the holes hide a tail: if their rows stand out in other ways."""
        sampler, chain, outcome = self.sampler, self.sampler.chain, self.sampler.problem.outcome
        if target.place.is_dummies:
            return target.reach

        def beyond(values: np.ndarray) -> np.ndarray:
            """How far the rows with holes lie below and above the others, as shares of their range."""
            seen, there = values[target.observed], values[target.holes]
            low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
            gaps = np.fmax([low - np.fmin.reduce(there), np.fmax.reduce(there) - high], 0)
            return gaps / (high - low) if high > low else np.zeros(2)

        fit = regress(chain.observed_gram(target, chain.matrix.take(target.holes)), target, chain.rng)
        shares = beyond(chain.matrix.dot(fit.beta) * target.place.scale)
        below, above = 1 + _STRETCH * (shares + (beyond(sampler.values(outcome)).max() if outcome else 0))
        return below, above

    @property
    def is_direct(self) -> bool:
        """Whether one sweep is a draw from the posterior, as when one column is regressed on complete ones."""
        return self.sampler.plan.one_pass and not (self.sampler.outcome and self.sampler.nodes)

    def _watch(self, target: Target, block: Matrix, fills: np.ndarray) -> None:
        """Record the fills' products with every column and themselves, and how far one sweep moves them by chance."""
        margin = self.sampler.dictionary.margin(target.name)
        new, old = fills, self.sampler.chain.fills[target.name]
        if margin.scales:
            new, old = (margin.scales[margin.symmetric].forward(values) for values in (new, old))
        elif margin.common:
            new, old = (1.0 * (values == margin.common[0]) for values in (new, old))
        products = np.dot(new, block.numbers)
        if not target.place.is_dummies:
            products[target.place.index] = np.dot(new, new) / 2
        self._history[-1].append(products)
        noise = np.dot(new - old, new - old)
        if clusters := self.sampler.plan.clusters:  # a cluster's fills move together
            noise = max(noise, np.square(np.bincount(clusters.codes[target.holes], new - old)).sum())
        self._noise[-1].append(np.full(len(products), noise / 2))

    def _run(self, sweeps: int) -> None:
        for _ in range(sweeps):
            self._history.append([])
            self._noise.append([])
            self.sampler.sweep(self._watch)
            nodes = filter(None, (self.sampler.outcome, *self.sampler.nodes.values()))
            self._spreads.append([np.square(effects.deviations).sum() for node in nodes for effects in node.effects])

    def _recent(self, sweeps: int) -> np.ndarray:
        """The last sweeps' records, shape (sweeps, statistics), in units of one sweep's chance movement."""
        history, noise = (
            np.array([np.concatenate(row) for row in rows[-sweeps:]]) for rows in (self._history, self._noise)
        )
        noise = np.median(noise, axis=0)
        return history[:, noise > 1e-12] / np.sqrt(noise[noise > 1e-12])

    def _burn_in(self) -> None:
        """Sweep in stretches, until one moves nothing further than a random walk would.

        The spread of random effects can creep on unseen, so each must also have both risen and fallen. It creeps for
        long if it competes with a column's last value, or if the column is seen once in each cluster. Then it must have
        done both over long stretches.
        """
        if self.is_direct:
            return
        creeps = self.sampler.reads_own_past or bool(self.sampler.plan.seen_once)
        stretch = min(max(self.fewest_sweeps, _CREEP if creeps else 3), self.most)
        self._spreads = []
        self._run(1)
        for _ in range(max(2 * self.most // stretch, 1)):
            self._run(stretch)
            recent = self._recent(stretch + 1)
            rises = np.diff(self._spreads[:: stretch if creeps else 1], axis=0) > 0
            has_turned = (rises.any(axis=0) & ~rises.all(axis=0)).all() or len(self._spreads) < 3
            if has_turned and np.abs(recent[-1] - recent[0]).max(initial=0) < _DRIFT * np.sqrt(2 * stretch):
                break

    def sweeps_needed(self, *, measure: bool = True) -> int:
        """Burn in, and say how long a chain takes to forget the pilot: by the autocorrelation of its slowest motion."""
        if self.is_direct:
            return 1
        self._burn_in()
        needed, window = self.fewest_sweeps, 0
        least = 2 * FEWEST_SWEEPS * (2 if self.sampler.draws_effects_in_turn else 1)
        while measure and window < min(max(3 * needed, least), 3 * self.most):
            more = min(max(3 * needed, least, 3 * window // 2), 3 * self.most) - window
            self._run(more)
            recent = self._recent(window := window + more)
            motions = np.linalg.svd(recent - recent.mean(axis=0), full_matrices=False)[0][:, :2]
            rate = 1 - np.square(np.diff(motions, axis=0)).sum(axis=0).min(initial=2) / 2
            needed = max(self.fewest_sweeps, sweeps_to_forget(rate))
        return needed
