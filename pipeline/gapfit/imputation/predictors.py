"""What every imputation model must see besides the modelled columns, to be congenial with the analysis."""

import numpy as np

from gapfit.problem import Problem


def fixed_predictors(problem: Problem) -> dict[str, np.ndarray]:
    """Complete float columns, shape (n,), under names of their own.

    They are exposure and its log, the weights, and for survival the event flag and the Nelson-Aalen cumulative
    hazard (White and Royston, 2009). The hazard takes the place of the time itself as a predictor.
    """
    study, table, found = problem.study, problem.table, {}
    if study.exposure:
        found["(log exposure)"] = np.log(table[study.exposure])
        found["(exposure)"] = table[study.exposure]
    if study.weights:
        found["(weights)"] = table[study.weights]
    if study.event and problem.outcome:
        response = problem.response()
        assert response.event is not None
        found["(event)"] = response.event
        found["(cumulative hazard)"] = nelson_aalen(response.y, response.event)
    return found


def nelson_aalen(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """The cumulative hazard at each row's own time; their mean where the time is blank."""
    known = ~np.isnan(time)
    _, position, count = np.unique(time[known], return_inverse=True, return_counts=True)
    at_risk = count[::-1].cumsum()[::-1]
    observed = (np.bincount(position, event[known]) / at_risk).cumsum()[position]
    hazard = np.full(len(time), observed.mean())
    hazard[known] = observed
    return hazard
