"""Let one pilot choose the models for every shard of a large table.

Choosing costs as much as dozens of chains. Only the models' forms are handed on: each shard fits them to its own rows
and draws its own parameters, so its imputations stay independent of the others'.
"""

from dataclasses import dataclass, replace

from gapfit.core.records import Event
from gapfit.design.clusters import Clusters
from gapfit.imputation.chained.amounts import Amounts
from gapfit.imputation.chained.conditionals import Conditional, Counts
from gapfit.imputation.chained.features import Feature, Margin
from gapfit.imputation.chained.modelling import Modeller, Node
from gapfit.imputation.chained.pilot import Pilot
from gapfit.imputation.chained.sampler import Sampler


@dataclass(frozen=True)
class Form:
    """What a pilot chose for one column. `added` has each equation's features that enrichment found."""

    kind: str
    segments: int
    added: tuple[tuple[Feature, ...], ...]
    slopes: tuple[Feature, ...]
    children: tuple[str, ...]

    @classmethod
    def of(cls, node: Node) -> "Form":
        """That of a pilot's node."""
        model = node.model
        added = tuple(each.features[len(each.features) - max(each.added, 0) :] for each in model.equations)
        slopes = tuple(s for effects in node.effects[:1] for s in effects.slopes if s[0].kind != "term")
        return cls(_kind(model), model.segments if isinstance(model, Amounts) else 1, added, slopes, node.children)

    def given_to(self, node: Node) -> Node:
        """A column's simplest node in another shard, in this form as far as its values allow."""
        for _ in range(2):  # a count with extra zeros is two changes from ordered levels
            if isinstance(node.model, Counts) and self.kind == (other := node.model.other()).title:
                node = replace(node, model=other)
            elif _kind(node.model) != self.kind:
                node = replace(node, model=next((m for m in node.alternatives() if _kind(m) in self.kind), node.model))
        if isinstance(model := node.model, Amounts):
            model.segments = self.segments
        for k, (equation, added) in enumerate(zip(model.equations, self.added, strict=False)):
            known = equation.effects.slopes if equation.effects else self.slopes
            slopes = tuple(slope for slope in self.slopes if slope not in known and not k)
            model.equations[k] = equation.with_features(tuple(dict.fromkeys((*equation.features, *added))), slopes)
        return node


def _kind(model: Conditional) -> str:
    return f"on its {model.scale.title} scale" if isinstance(model, Amounts) else model.title


def _structure(clusters: Clusters | None) -> tuple[object, ...]:
    return (clusters.name, clusters.time, clusters.constant) if clusters else ()


@dataclass(frozen=True)
class Precedent:
    """All that a pilot decided.

    Attributes
    ----------
    forms, outcome
        Of the columns that have models of their own, and of the outcome if the fills are weighed by its model.
    drawn
        Every column that the pilot drew, by such a model or by its plain recipe.
    margins
        Those that its features are functions of.
    checked, events
        Whether it made a self-check, as each shard then does of its own rows, and what it has to say.
    """

    forms: dict[str, Form]
    outcome: Form | None
    drawn: frozenset[str]
    margins: dict[str, Margin]
    sampled: bool
    clusters: tuple[object, ...]
    sweeps: int
    needed: int
    on_outcome: bool
    checked: bool
    events: tuple[Event, ...]

    @classmethod
    def of(
        cls,
        start: Sampler,
        sweeps: int,
        needed: int,
        on_outcome: bool,
        checked: bool,
        events: list[Event],
    ) -> "Precedent":
        """From the sampler that a pilot has prepared."""
        nodes = [*start.nodes.values(), *filter(None, [start.outcome])]
        return cls(
            {name: Form.of(node) for name, node in start.nodes.items()},
            Form.of(start.outcome) if start.outcome else None,
            frozenset(start.plan.whole_targets),
            dict(start.dictionary._margins),
            any(node.model.equations[0].sampled for node in nodes),
            _structure(start.plan.clusters),
            sweeps,
            needed,
            on_outcome,
            checked,
            tuple(events),
        )

    def suits(self, clusters: Clusters | None) -> bool:
        """Whether a shard's rows belong together as the pilot's did. If not, it needs a pilot of its own."""
        return _structure(clusters) == self.clusters


class Follower(Pilot):
    """A pilot that takes its models from a precedent, and only burns in."""

    def follow(self, precedent: Precedent, names: list[str]) -> None:
        """Give those of `names` their models that had one, or that had no holes where any other column had one."""
        sampler = self.sampler
        sampler.dictionary._margins.update(precedent.margins)
        for _ in range(1 if sampler.plan.one_pass else 3):
            sampler.sweep()
        if precedent.forms or precedent.outcome:
            modeller = Modeller(sampler.problem, sampler.plan, sampler.dictionary, sampled=precedent.sampled)
            outcome = modeller.outcome() if precedent.outcome else None
            outcome = precedent.outcome.given_to(outcome) if outcome and precedent.outcome else None
            names = [name for name in names if name in precedent.forms or name not in precedent.drawn]
            names = [name for name in names if not outcome or name != outcome.target.name]
            nodes = {}
            for name in names:
                form, target = precedent.forms.get(name), sampler.plan.whole_targets[name]
                children = tuple(child for child in form.children if child in names) if form else ()
                target = replace(target, reach=self._reach(target))
                node = modeller.predictor(target, with_outcome=not outcome, children=children)
                nodes[name] = form.given_to(node) if form else node
            sampler.use(nodes, outcome)
            sampler.chain.forget_grams()
        if not self.is_direct:  # the whole table's errors are smaller than a shard's, and so must its start's trace be
            self._run(min(precedent.needed, self.most))
