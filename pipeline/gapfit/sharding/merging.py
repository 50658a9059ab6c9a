"""Make one record of several shards' imputations.

Chain i of the table is chain i of every shard, so its trace is theirs averaged over the holes. One test of these traces
has the false alarms of a table of one shard, where a test of each shard would have more with every further one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gapfit.imputation import Imputed
from gapfit.imputation.base import ShardFills
from gapfit.sharding.shards import merged_events


def merged(each: Sequence[Imputed], parts: Sequence[ShardFills], leading: int) -> Imputed:
    """The table's imputations. What cannot be added up is that of the `leading` run, or of the first that has it."""
    ordered = [each[leading], *each]
    traces = _traces(each, parts)
    diagnostics = {name: table for one in reversed(ordered) for name, table in one.diagnostics.items()}
    if "self_check" not in each[leading].diagnostics:
        diagnostics.pop("self_check", None)
    if "sweeps" in diagnostics and len(traces):
        diagnostics["sweeps"] = _sweeps(each, traces)
    choices = {name: choice for one in reversed(ordered) for name, choice in one.choices.items()}
    return replace(
        each[leading],
        shards=tuple(parts),
        choices={name: choices[name] for one in ordered for name in one.choices},
        traces=traces,
        diagnostics=diagnostics,
        events=merged_events([one.events for one in each]),
        downgrade=next((one.downgrade for one in ordered if one.downgrade), None),
    )


def _traces(each: Sequence[Imputed], parts: Sequence[ShardFills]) -> pd.DataFrame:
    """The moments of all the fills along each chain. Chains of different lengths are aligned at their ends.

    One of a single step is a direct draw, which is no part of a longer chain's history.
    """
    chains: dict[str, list[tuple[int, np.ndarray]]] = {}
    for one, part in zip(each, parts, strict=True):
        for name, trace in one.traces.groupby("column", sort=False, observed=True) if len(one.traces) else ():
            own = trace[["mean", "sd"]].to_numpy().reshape(trace["imputation"].nunique(), -1, 2)
            chains.setdefault(str(name), []).append((part.holes[str(name)], own))
    tables = []
    for name, found in chains.items():
        steps = min((own.shape[1] for _, own in found if own.shape[1] > 1), default=1)
        holes, moments = zip(*((count, own[:, -steps:]) for count, own in found if own.shape[1] >= steps), strict=True)
        means, sds = np.moveaxis(np.array(moments), -1, 0)
        mean = np.average(means, 0, holes)
        sd = np.sqrt(np.average(sds**2 + (means - mean) ** 2, 0, holes))
        imputation, step = np.indices(mean.shape).reshape(2, -1)
        columns = {"column": name, "imputation": imputation, "iteration": step + 1}
        tables.append(pd.DataFrame(columns | {"mean": mean.ravel(), "sd": sd.ravel()}))
    if not tables:
        return pd.DataFrame()
    return pd.concat(tables, ignore_index=True).astype({"column": pd.CategoricalDtype(list(chains))})


def _sweeps(each: Sequence[Imputed], traces: pd.DataFrame) -> pd.DataFrame:
    """A column's chains are as far short of the sweeps that they need as they are in the typical shard."""
    tables = [
        one.diagnostics["sweeps"].assign(needed=lambda table, one=one: table["needed"] - one.traces["iteration"].max())
        for one in each
        if "sweeps" in one.diagnostics and len(one.traces)
    ]
    typical = pd.concat(tables).astype({"held": float}).groupby("column", sort=False)[["needed", "held"]].median()
    made = traces.groupby("column", observed=True)["iteration"].max().to_dict()
    needed = np.maximum(np.floor(typical["needed"]) + typical.index.map(made), 1).astype(int)
    return pd.DataFrame({"needed": needed, "held": typical["held"] > 0.5}).reset_index()
