"""The report's section on the variants that have no coefficients."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from gapfit import plots
from gapfit.core import formats
from gapfit.errors import GapfitError
from gapfit.fitting import Fits, Variant, variants_of
from gapfit.fitting.learners.rules import Branch, branches
from gapfit.plots.trees import condition, prediction_at, what_is_predicted
from gapfit.report.blocks import Block, Cell, Heading, Text, numbers, picture, table
from gapfit.scoring import Scorer, build_scorer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gapfit.graph.walk import Walk


def describe_learners(results: "Walk", variants: Iterable[str]) -> list[Block]:
    """Each tree, boosted model and network among some variants."""
    blocks: list[Block] = []
    for name in variants:
        if own := describe_learner(results, variants_of(results.study)[name]):
            blocks += [Heading(name), Text(name, results[f"fits/{name}"].summary), *own]
    return blocks


def describe_learner(results: "Walk", variant: Variant) -> list[Block]:
    """How large the model is and, for one tree, its drawing and its leaves. Nothing for any other fit."""
    fits = results[f"fits/{variant.name}"]
    blocks: list[Block] = [Text("Size", event.message) for event in fits.events if event.kind == "size"]
    if variant.fit_name != "tree" or fits.failure:
        return blocks
    try:
        scorer = build_scorer(results.lean_fitter(variant), fits)
    except GapfitError as error:
        return [*blocks, Text("No drawing", error.recorded)]

    def tree(_: Fits) -> "Figure":
        return plots.tree(scorer)

    return [*blocks, *picture(tree, fits), *_leaves(scorer)]  # kept on the fits, since each scorer is a new object


def _leaves(scorer: Scorer) -> list[Block]:
    """The same as text, in which no long list of levels is cut short."""
    leaves, rules = zip(*_rules(branches(scorer.estimate, scorer.coding, scorer.columns)), strict=True)
    columns = {
        "Rule": [Cell(rule, "name") for rule in rules],
        "Share of rows": numbers((leaf.share for leaf in leaves), formats.percent),
        what_is_predicted(scorer): [Cell(prediction_at(scorer, leaf)[1], "number") for leaf in leaves],
    }
    return table(f"The leaves of {scorer.variant}, as rules", columns, visible=0)


def _rules(nodes: list[Branch]) -> Iterator[tuple[Branch, str]]:
    """Each leaf with the conditions on the way to it. A later one on the same variable includes the earlier."""
    path: list[Branch] = []
    for node in nodes:
        path[node.depth :] = [node]
        if node.is_leaf:
            latest = {step.variable: " ".join(condition(step)).strip() for step in path[1:] or path}
            yield node, "; ".join(latest.values())
