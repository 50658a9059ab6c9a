"""Each group's figures."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gapfit.evaluation.bands import by_variable, has_ratio
from gapfit.evaluation.figures import Figure, HeldOut
from gapfit.evaluation.metrics import deciles, measure, roc_points
from gapfit.evaluation.monitoring.result import METRICS
from gapfit.evaluation.monitoring.rows import Group, Rows, Status
from gapfit.evaluation.predicted import Predicted
from gapfit.models import Family

Figures = dict[str, tuple[float, float]]
"""Each metric's value and standard error."""


def skill_metric(family: Family) -> str:
    """The figure for how well a family's predictions rank rows or, if it has none, its loss."""
    return next((name for name in ("auc", "gini", "concordance") if name in family.support.metrics), family.loss_name)


def figures_of(rows: Rows, judged: np.ndarray) -> Figures:
    """The metrics of some of the judged rows."""
    if not len(judged):
        return {}
    held, predicted = rows.held.take(judged), rows.predicted.take(judged)
    with np.errstate(all="ignore"):
        found = dict(_balance(rows.family, held, predicted)) | measure(rows.family, held, predicted)
        return {name: (figure.value, held.std_error(figure)) for name, figure in found.items()}


def _balance(family: Family, held: HeldOut, predicted: Predicted) -> Iterator[tuple[str, Figure]]:
    """The actual and the expected rate, of each class if there are more than two."""
    for k in range(predicted.actual.shape[1]):
        level = f"[{held.response.levels[k]}]" if predicted.values.ndim > 1 else ""
        actual, expected = held.weights * predicted.actual[:, k], held.weights * predicted.expected[:, k]
        yield f"actual{level}", Figure.ratio(actual, held.base)
        yield f"expected{level}", Figure.ratio(expected, held.base)
        if has_ratio(family):
            yield f"actual_over_expected{level}", Figure.ratio(actual, expected)
        else:
            yield "actual_less_expected", Figure.ratio(actual - expected, held.base)


def metrics_table(rows: Rows, groups: list[Group], figures: list[Figures]) -> pd.DataFrame:
    """The counts of each group's rows, and then its figures."""
    status, trained, base = rows.every["status"].to_numpy(), rows.judged["trained"].to_numpy(), rows.held.base
    lines: list[tuple[str, str, float, float]] = []
    for group, own in zip(groups, figures, strict=True):
        found = np.bincount(status[group.rows], minlength=len(Status))
        counts = {"n_rows": found[Status.JUDGED], "n_no_outcome": found[Status.NO_OUTCOME]}
        counts |= {"n_unscored": found[Status.UNSCORED], "n_excluded": found[Status.EXCLUDED]}
        counts["n_trained_on"] = trained[group.judged].sum() if rows.told_apart else np.nan
        counts["exposure"] = base[group.judged].sum()
        lines += [(group.name, name, float(count), np.nan) for name, count in counts.items()]
        lines += [(group.name, name, *figure) for name, figure in own.items()]
    return pd.DataFrame(lines, columns=list(METRICS))


def curves(rows: Rows) -> dict[str, pd.DataFrame]:
    """The tables `by_variable`, `calibration` and `roc` of all the judged rows."""
    family, held, predicted, some = rows.family, rows.held, rows.predicted, len(rows.judged) > 0
    return {
        "by_variable": by_variable(family, held, predicted, rows.bands if some else {}, rows.variance),
        "calibration": pd.DataFrame(deciles(held, predicted.values) if some and family.predicts_mean else {}),
        "roc": pd.DataFrame(roc_points(held, predicted.values) if some and "auc" in family.support.metrics else {}),
    }
