"""Make one record of several shards' imputations.

Chain i of the table is chain i of every shard, so its trace is theirs averaged over the holes. One test of these traces
has the false alarms of a table of one shard, where a test of each shard would have more with every further one.
Their self-checks are averaged too, since a bias that no one shard can show may be several of the table's errors.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gapfit.imputation import Imputed
from gapfit.imputation.base import ShardFills
from gapfit.sharding.shards import merged_events


def merged(each: Sequence[Imputed], parts: Sequence[ShardFills], sizes: Sequence[int], leading: int) -> Imputed:
    """The table's imputations, from runs with `sizes` rows.

    What cannot be added up is that of the `leading` run, or of the first that has it.
    """
    ordered = [each[leading], *each]
    traces = _traces(each, parts)
    diagnostics = {name: table for one in reversed(ordered) for name, table in one.diagnostics.items()}
    if "self_check" in diagnostics:
        diagnostics["self_check"] = _self_check(each, parts, sizes, leading)
    if "unobserved_levels" in diagnostics:
        diagnostics["unobserved_levels"] = _unobserved_in_all([one.diagnostics["unobserved_levels"] for one in each])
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


def _self_check(
    each: Sequence[Imputed], parts: Sequence[ShardFills], sizes: Sequence[int], leading: int
) -> pd.DataFrame:
    """Each term's bias, averaged over the runs that can estimate it, with the errors of all their rows together.

    A run whose model reads no fill has no bias. Where the runs differ by more than their errors allow, as they do if a
    check rests on one draw of its parameters, their spread gives the error.
    """
    tables, unfilled = [], 0
    for k in sorted(range(len(each)), key=lambda k: k != leading):
        own = each[k].diagnostics.get("self_check")
        if own is not None and len(own):
            tables.append(own.assign(rows=sizes[k]))
        elif own is not None or not any(parts[k].holes.values()):
            unfilled += sizes[k]
    if not tables:
        return next(one.diagnostics["self_check"] for one in each if "self_check" in one.diagnostics)
    found = pd.concat(tables, ignore_index=True)
    table = found.drop_duplicates("term").drop(columns="rows").set_index("term")
    found = found[np.isfinite(found["bias"] + found["std_error"])]

    def total(values: pd.Series) -> pd.Series:
        return values.groupby(found["term"]).sum()

    share = found["rows"] / found["term"].map(total(found["rows"]) + unfilled)
    table["bias"] = total(share * found["bias"])
    runs = found["term"].map(found["term"].value_counts())
    between = np.square(share * (found["bias"] - found["term"].map(table["bias"]))) * runs / np.maximum(runs - 1, 1)
    table["std_error"] = np.sqrt(np.maximum(total(np.square(share * found["std_error"])), total(between)))
    table["complete_std_error"] = np.sqrt(total(np.square(share * found["complete_std_error"])) / total(share))
    pulls = (share * found["bias"] * np.sign(found["term"].map(table["bias"]))).groupby(
        [found["term"], found["column"]]
    )
    table["column"] = table.index.map(dict(pulls.sum().sort_values(kind="stable").index))
    return table.reset_index()


def _unobserved_in_all(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The levels in whose rows no run observes a column, with all their holes."""
    holes = pd.concat(tables).groupby(["grouping", "level", "column"], sort=False)["holes"]
    return holes.sum()[holes.size() == len(tables)].reset_index()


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
