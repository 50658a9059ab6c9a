"""Weibull regression from sums over shards. Its concordance is that of the pairs of rows that share a shard."""

from functools import partial

import numpy as np

from gapfit.core.lockstep import together
from gapfit.models.base import Estimate, Response
from gapfit.models.columns import Products
from gapfit.models.regression import require_spare_rows
from gapfit.models.summed.sums import (
    Block,
    SummedColumns,
    SummedTable,
    Sums,
    census,
    maximize_sums,
    newton_sums,
    starting_params,
)
from gapfit.models.survival import concordant_pairs, event_flags, require_events, statistics_of
from gapfit.models.weibull import Weibull, loglik_at, reported_at, require_positive


def _times(family: Weibull, block: Block) -> Sums:
    response = block.response
    logs, event = np.log(response.y), event_flags(response)
    sums = {"logs": logs.sum(), "squares": logs @ logs, "seen": response.weigh(event * logs).sum()}
    return sums | {"events": event.sum(), "weight of events": response.weigh(event * 1.0).sum()}


def _summed(
    family: Weibull, columns: Products, response: Response, unit: float, origin: float, params: np.ndarray
) -> Sums:
    weights = response.weigh(np.ones(len(response.y))) / unit
    point = loglik_at(columns, np.log(response.y) - origin, event_flags(response), weights, params)
    return newton_sums(point, family, response)


def _null(family: Weibull, block: Block, unit: float, origin: float, params: np.ndarray) -> Sums:
    constant = Products(np.ones((len(block.response.y), 1)), np.zeros(1))
    return _summed(family, constant, block.response, unit, origin, params)


def _step(family: Weibull, block: Block, kept: np.ndarray, unit: float, origin: float, params: np.ndarray) -> Sums:
    return _summed(family, block.products.only(kept), block.response, unit, origin, params)


def _pairs(family: Weibull, block: Block, kept: np.ndarray, slopes: np.ndarray) -> Sums:
    agreeing, known = concordant_pairs(block.response, -block.products.only(kept).times(slopes))
    return {"agreeing": agreeing.sum(), "known": known.sum()}


def fit_weibull(family: Weibull, table: SummedTable, columns: SummedColumns, start: Estimate | None) -> Estimate:
    """The steps of `Weibull._fit`, each of which is one pass."""
    times, counts, n, unit = table.of_outcomes(_times), table.of_outcomes(census), columns.rows, table.mean_weight
    if not times["events"]:
        require_events(Response(np.broadcast_to(1.0, n), event=np.broadcast_to(0.0, n)))
    table.require_variation()
    require_spare_rows(columns)
    require_positive(float(counts["least outcome"]))
    mean, span = float(times["logs"] / n), np.log(counts["most outcome"] / counts["least outcome"])
    shape = 1 / max(np.sqrt(max(times["squares"] / n - mean**2, 0)), span / 20)
    guess = np.array([np.log(n * unit / times["weight of events"]), shape])
    origin = columns.constant(mean) * columns.has_intercept
    shift, warm = mean * columns.has_intercept, starting_params(start, [*columns.names, "Log(scale)"])
    warm = None if warm is None else np.r_[columns.from_design(warm) - origin, 1] * np.exp(-warm[-1])
    cold = np.r_[columns.constant(guess[0] + shape * (mean - shift)), shape]
    at = partial(table.total, _step, columns.kept, unit, shift)
    (null, _), (optimum, last) = together(
        lambda: maximize_sums(partial(table.of_outcomes, _null, unit, mean), n, guess),
        lambda: maximize_sums(at, n, cold, warm, lambda params: columns.guide.times(params[:-1])),
    )
    reported, pairs = (
        reported_at(optimum.params, columns, origin, shape),
        table.total(_pairs, columns.kept, optimum.params[:-1]),
    )
    loglik, null_loglik = (unit * fit.point.loglik - times["seen"] for fit in (optimum, null))
    statistics = statistics_of(loglik, null_loglik, n * unit, times["events"], pairs["agreeing"], pairs["known"])
    return family._conclude(
        optimum, columns, table.extent(last), statistics | {"scale": 1 / optimum.params[-1]}, reported
    )
