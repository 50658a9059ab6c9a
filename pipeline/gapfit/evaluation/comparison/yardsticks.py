"""Flexible models from scikit-learn, to show how much better the outcome could be predicted."""

import warnings
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gapfit.design import learn_coding
from gapfit.design.model_frame import Problem
from gapfit.design.new_rows import NewRows
from gapfit.errors import StudyError
from gapfit.table import Table

_MOST_LEVELS = 255  # scikit-learn's limit; past it, the trees split on a level's code
_EARLY_STOPPING_ROWS = 200
_SPREAD = 5.0  # standard deviations; a network extrapolates wildly from an outlier


def yardstick_predictions(name: str, training: Problem, held_out: Table) -> np.ndarray:
    """Fit `trees` or `neural`, and predict the held-out rows in the shape and on the scale of `Family.predict`."""
    from sklearn.exceptions import ConvergenceWarning

    study, table = training.study, training.table.take(training.has_outcome)
    response = training.response(table)
    if training.family.support.censored or (response.levels and study.exposure):
        raise StudyError(f"The yardstick {name!r} cannot allow for censoring, or for exposure with classes.")
    model, x, new = (_trees if name == "trees" else _neural)(training, table, held_out)
    with warnings.catch_warnings(), threadpool_limits(1, "openmp"):
        warnings.simplefilter("ignore", ConvergenceWarning)  # the held-out figures say how well it did
        if response.levels:
            model.fit(x, response.y.astype(np.intp), sample_weight=response.weights)
            probabilities = np.zeros((len(new), len(response.levels)))
            probabilities[:, model.classes_] = model.predict_proba(new)
            return probabilities[:, -1] if training.family.predicts_mean else probabilities
        exposure = table[study.exposure] if study.exposure else np.ones(len(x))
        rate, weights = response.y / exposure, response.weigh(exposure)
        signed = training.family.support.unbounded
        centre, scale = (rate.mean(), rate.std()) if signed else (0.0, np.average(rate, weights=weights))
        model.fit(x, (rate - centre) / (scale or 1), sample_weight=weights / weights.mean())
        return (centre + (scale or 1) * model.predict(new)) * (held_out[study.exposure] if study.exposure else 1)


def _trees(training: Problem, table: Table, held_out: Table) -> tuple[Any, np.ndarray, np.ndarray]:
    """Boosted trees on the source columns. Each split learns which way the blanks go."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    names, study = training.formula.predictors, training.study
    columns = [table.columns[name] for name in names]
    options: dict[str, Any] = {
        "categorical_features": [c.kind == "categorical" and len(c.levels) <= _MOST_LEVELS for c in columns],
        "early_stopping": table.n_rows >= _EARLY_STOPPING_ROWS,
        "max_iter": 500 if table.n_rows >= _EARLY_STOPPING_ROWS else 30,
        "random_state": study.seed % 2**32,
    }
    if training.response(table).levels:
        model = HistGradientBoostingClassifier(**options)
    else:
        model = HistGradientBoostingRegressor(**training.family.boosting_loss, **options)
    x, new = (np.column_stack([rows[name] for name in names]) for rows in (table, held_out))
    return model, x, new


def _neural(training: Problem, table: Table, held_out: Table) -> tuple[Any, np.ndarray, np.ndarray]:
    """One hidden layer on the standardised informative coding."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    if not (training.family.predicts_mean or training.family.support.classes):
        raise StudyError("The yardstick 'neural' predicts a mean, not a quantile. Use 'trees'.")
    coding = learn_coding(training.formula, table, informative=True, intercept=False)
    x, new = coding.matrix(table), NewRows(coding, held_out).matrix()
    centre, spread = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
    options: dict[str, Any] = {
        "hidden_layer_sizes": (64,),
        "learning_rate_init": 0.005,
        "alpha": 0.01,
        "early_stopping": table.n_rows >= _EARLY_STOPPING_ROWS,
        "random_state": training.study.seed % 2**32,
    }
    if training.response(table).levels:
        model = MLPClassifier(**options)
    else:
        model = MLPRegressor("squared_error" if training.family.support.unbounded else "poisson", **options)
    x, new = (np.clip((rows - centre) / spread, -_SPREAD, _SPREAD) for rows in (x, new))
    return model, x, new
