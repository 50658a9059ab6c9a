"""A drawing of one decision tree."""

from typing import TYPE_CHECKING

import numpy as np

from gapfit.core import formats
from gapfit.errors import StudyError
from gapfit.fitting.learners.rules import Branch, branches
from gapfit.models.links import on_outcome_scale
from gapfit.plots.labels import INK, MUTED, shorten, shorten_each, width, write
from gapfit.plots.layout import MISSING, OBSERVED, ROW, RULE, WIDTH, Layout, require_result
from gapfit.scoring import Scorer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEP = 0.28  # inches for each level of depth
_SHARE, _BAR = WIDTH - 2.6, WIDTH - 2.4  # inches from the left: where shares end, and where the predictions' bars begin
_BAR_WIDTH = 1.1


def tree(scorer: Scorer) -> "Figure":
    """Each split of a `tree` variant, with the way that blanks go, and what it predicts at each node.

    Parameters
    ----------
    scorer
        From `Analysis.scorer` or a published model.

    Examples
    --------
    >>> from gapfit import analyze, example, plots
    >>> analysis = analyze(example.loan_book(500), "age ~ income", variants=["tree"])
    >>> figure = plots.tree(analysis.scorer("tree"))
    """
    if require_result(scorer, Scorer, 'analysis.scorer("tree")').kind != "tree":
        raise StudyError(f"{scorer.variant!r} is a {scorer.kind} model. Only a variant with `fit: tree` can be drawn.")
    nodes = branches(scorer.estimate, scorer.coding, scorer.columns)
    predictions = [prediction_at(scorer, node) for node in nodes]
    note = (
        "Follow a row from the top, along the conditions that it meets, to a square: that leaf is its prediction. "
        "Red shows where blanks go."
    )
    height = ROW * (len(nodes) + 1)
    layout = Layout(f"The splits of {scorer.variant}", note, height + 0.1)
    ax = layout.axes(0, 0, WIDTH, height)
    ax.set(xlim=(0, WIDTH), ylim=(len(nodes) - 0.5, -1.5))
    ax.set_axis_off()
    write(ax, _SHARE, -1, "Share of rows", ha="right", color=MUTED)
    write(ax, _BAR, -1, shorten(what_is_predicted(scorer), 34), color=MUTED)
    least, most = min(0, *(value for value, _ in predictions)), max(0, *(value for value, _ in predictions))
    scale, row_at = _BAR_WIDTH / (most - least or 1), dict[int, int]()
    step = min(_STEP, 1.4 / max(1, *(node.depth for node in nodes)))
    variables = [node.variable or "" for node in nodes]
    labels = shorten_each(variables, 30, scorer.columns)
    for row, (node, (value, text)) in enumerate(zip(nodes, predictions, strict=True)):
        x, ink, row_at[node.depth] = 0.15 + step * node.depth, INK if node.is_leaf else MUTED, row
        if node.is_leaf:
            ax.axhspan(row - 0.45, row + 0.45, color="#f0f3f6", lw=0, zorder=0)
        if node.depth:
            ax.plot([x - step, x - step, x], [row_at[node.depth - 1], row, row], color=MUTED, lw=0.8, zorder=1)
        ax.plot(x, row, "s" if node.is_leaf else "o", ms=5, color=OBSERVED if node.is_leaf else MUTED)
        blanks = shorten(condition(node)[1], 30)
        letters = int((_SHARE - 0.6 - x - width(labels[row] + blanks)) / 0.07)
        values = f"{labels[row]} {shorten(node.values, max(letters, 12))}".strip() if node.depth else condition(node)[0]
        write(ax, x + 0.12, row, values)
        write(ax, x + 0.18 + width(values) * 1.03, row, blanks, color=MISSING)
        write(ax, _SHARE, row, formats.percent(node.share), ha="right", color=ink)
        ax.barh(row, value * scale, 0.6, _BAR - least * scale, color=OBSERVED if node.is_leaf else RULE)
        write(ax, _BAR + _BAR_WIDTH + 0.1, row, shorten(text, 17), color=ink)
    return layout.figure


def condition(node: Branch) -> tuple[str, str]:
    """What leads to a node, in words: its variable and values, then its blanks."""
    blanks = "".join(f" or {kind}" for kind in node.blanks).strip()
    if not node.depth:
        return "All rows", ""
    return f"{node.variable} {node.values}".strip(), blanks if node.values else blanks.replace("or", "is", 1)


def what_is_predicted(scorer: Scorer) -> str:
    """A heading for a scorer's predictions."""
    if scorer.family.support.classes > 2:
        return f"Likeliest {scorer.outcome}"
    what = f"P({scorer.outcome} = {scorer.levels[-1]})" if scorer.levels else f"Predicted {scorer.outcome}"
    return f"{what} per unit of {scorer.exposure}" if scorer.exposure else what


def prediction_at(scorer: Scorer, node: Branch) -> tuple[float, str]:
    """The mean of the predictions in the leaves below a node, as a number and in words."""
    scores = node.scores if node.scores.shape[1] > 1 else node.scores[:, 0]
    mean = np.average(on_outcome_scale(scores, scorer.family.link, None), axis=0, weights=node.shares)
    if mean.ndim:
        return float(mean.max()), f"{formats.percent(mean.max())} {scorer.levels[mean.argmax()]}"
    return float(mean), (formats.percent if scorer.levels else formats.number)(float(mean))
