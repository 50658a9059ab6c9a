"""How much a column's values matter to a scorer, found from counts alone."""

import numpy as np

from gapfit.publishing.baseline import Baseline, ColumnBaseline
from gapfit.scoring import Scorer
from gapfit.table import Column, Table

_ROWS = 2_000


def score_shift(
    scorer: Scorer, training: Baseline, name: str, found: ColumnBaseline, since: float | None = None
) -> float:
    """How far a score moves on average, in standard deviations of the scores, when a column has the values `found`.

    They replace those of training, or else the one value `since`. The rows are drawn column by column from the
    training counts. Real ones would not do: where two columns are broken, either alone can take a probability to 1,
    so that neither would seem to matter.
    """
    rng = np.random.default_rng(0)
    values = {each: np.full(_ROWS, np.nan) for each in (*scorer.columns, *scorer.inputs)}
    values |= {each: np.full(_ROWS, scorer.typical[each]) for each in scorer.offset_columns}
    values |= {each: _draw(training.columns[each], rng) for each in scorer.predictors}
    table = Table({each: Column(each) for each in values} | scorer.columns, values, _ROWS)
    usual = _scores(scorer, table)
    before = usual if since is None else _scores(scorer, table.updated({name: np.full(_ROWS, since)}))
    others = [_draw(found, rng), np.full(_ROWS, found.mean)]  # the mean tells how far beyond the outer deciles
    moves = [np.abs(_scores(scorer, table.updated({name: each})) - before) for each in others[: 1 + bool(found.cuts)]]
    return float(np.nan_to_num(np.mean(moves, axis=(1, 2)).max() / (usual.std(axis=0).mean() or 1), nan=np.inf))


def _draw(counts: ColumnBaseline, rng: np.random.Generator) -> np.ndarray:
    """Values with these counts: the decile that ends a number's bin, or a level's code."""
    values = [*counts.cuts, *counts.cuts[-1:]] or [*range(len(counts.counts) - 1), np.inf]
    shares = np.array(counts.counts) + 1e-9
    return rng.choice(np.array(values, float), _ROWS, p=shares / shares.sum())


def _scores(scorer: Scorer, table: Table) -> np.ndarray:
    """Predictions on the scale of the link, shape (n, equations)."""
    predictions = scorer.predict(table).reshape(table.n_rows, -1)
    if scorer.family.support.unbounded:
        return predictions
    if scorer.family.support.is_probability:
        predictions = np.hstack([predictions, 1 - predictions])
    logs = np.log(np.maximum(predictions, 1e-15))
    return logs - logs.mean(axis=1, keepdims=True) if logs.shape[1] > 1 else logs
