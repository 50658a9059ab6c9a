"""The checks on a run's imputations, and the verdict on inference that they earn."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from gapfit.core.formats import counted, number
from gapfit.core.records import Check
from gapfit.design.clusters import Clusters
from gapfit.design.model_frame import Problem
from gapfit.errors import FitError, listing
from gapfit.expressions import rule_inputs, unknown
from gapfit.imputation.base import Downgrade, Imputed, Method
from gapfit.imputation.clusters import with_copies
from gapfit.imputation.diagnostics import bias_evidence, describe, rests_on_unseen
from gapfit.imputation.panels import by_time, in_order, waves_in_doubt
from gapfit.imputation.predictors import ROWS_PER_PREDICTOR, has_outcome_model

_MOST_IMPOSSIBLE = 0.01  # of a column's fills
_SHIFT_LIMIT = 1.0  # observed standard deviations
_FEWEST_ROWS = 10
_FEW_CLUSTERS = 30
_DETERMINED = 0.999  # a correlation that only rounding keeps from 1
_NEGLIGIBLE = 0.05  # of the rows, have a hole


def check_names(method: Method) -> tuple[str, ...]:
    """The checks on a method's `imputed` stage."""
    return (
        *(("chains_settled", "fills_plausible") if method.multiple else ()),
        *(("fills_unbiased",) if method.self_check else ()),
        *(("enough_observed",) if method.inference == "valid" else ()),
    )


def judged(problem: Problem, method: Method, imputed: Imputed, shifted: Collection[str] = ()) -> Imputed:
    """Add the diagnostic tables and the checks. A valid method that gives a reason for doubt becomes `doubtful`.

    The fills of the `shifted` columns are the user's own choice.
    """
    tables = imputed.diagnostics | (describe(problem, imputed) if method.multiple else {})
    if "distributions" in tables:
        tables["distributions"]["delta"] = tables["distributions"]["column"].isin(shifted)
    clusters = problem.clusters if problem.incomplete else None
    checks, doubts = [], _cluster_doubts(problem, clusters, tables) if clusters else []
    problem = with_copies(problem) if "clusters" in tables else problem
    for name in check_names(method):
        check, doubt = _CHECKS[name](problem, tables) if problem.incomplete else (Check(name, True, _NO_HOLES), False)
        checks.append(check)
        doubts += [check.message] if doubt else []
    downgrade = Downgrade("doubtful", " ".join(doubts)) if doubts and method.inference == "valid" else None
    return replace(imputed, diagnostics=tables, checks=tuple(checks), downgrade=imputed.downgrade or downgrade)


def _cluster_doubts(problem: Problem, clusters: Clusters, tables: dict[str, pd.DataFrame]) -> list[str]:
    """Where the fills take rows to be independent that are not."""
    harm = "so its intervals may be too narrow and its slopes biased"
    if (table := tables.get("clusters")) is None:
        return [
            f"Rows are clustered by {clusters.name!r}, but the method takes them to be independent, {harm}. "
            "Use `chained`."
        ]
    doubts = []
    if plain := table.loc[~table["two_level"].astype(bool), "column"].tolist():
        doubts.append(
            f"Rows are clustered by {clusters.name!r}, but the plain recipe that fills {listing(plain)} takes them to "
            f"be independent, {harm}. A column gets one if the options ask for it, if other columns determine it, or "
            "if it has too many levels or too few observed rows for a model of its own."
        )
    for name in table.loc[table["level"] == "row", "column"]:
        if summary := _summary_of(problem, clusters, name):
            doubts.append(
                f"{summary!r} is the mean or the total of {name!r} in each {clusters.name!r}, but the fills do not "
                f"add up to it, which biases the slopes and the variance between clusters. Leave {summary!r} out, or "
                "use `listwise` if the holes do not follow the outcome."
            )
    ordered = in_order(problem) if len(table) else None
    for echo, source in sorted(ordered.echoes) if ordered else ():
        is_drawn = ((table["column"] == echo) & (table["level"] == "row")).any()
        if is_drawn and _share_of_holes_in_company(problem, clusters, echo) > _NEGLIGIBLE:
            doubts.append(
                f"{echo!r} is worked out from {source!r} in the wave before, but its fills are not, which can bias "
                "the slopes. They would be if it were the exact last value, every wave had a row, and it shared no "
                "term with an incomplete column. Leave out a first wave that has no last value."
            )
    panel = by_time(problem, clusters) if len(table) else None
    if panel and (names := waves_in_doubt(problem, panel)):
        doubts.append(
            f"{panel.time!r} names a panel's waves, but only the alphabet orders them: {listing(names)}. The fills "
            f"draw on the neighbouring waves, so list them in order of time under `columns.{panel.time}.levels`."
        )
    if len(table) and (other := problem.study.cluster) not in (None, clusters.name):
        doubts.append(f"The fills allow for {clusters.name!r}, but not for the `cluster` {other!r} too, {harm}.")
    return doubts


def _summary_of(problem: Problem, clusters: Clusters, name: str) -> str | None:
    """A column that is another's mean or total, in the clusters where that has several rows and no hole."""
    table = problem.table
    if len(table.columns[name].levels) > 2 or _share_of_holes_in_company(problem, clusters, name) <= _NEGLIGIBLE:
        return None
    means, rows = clusters.means(table[name]), clusters.firsts(np.ones(table.n_rows, bool))
    rows &= (~np.isnan(means) & (clusters.sizes > 1))[clusters.codes]
    for other in sorted(each for each in clusters.constant if table.columns[each].is_numeric):
        given = pd.Series(table[other][rows])
        for own in (pd.Series(each[clusters.codes[rows]]) for each in (means, means * clusters.sizes)):
            varies = min(given.nunique(), own[given.notna()].nunique()) > 2
            if varies and given.count() >= _FEWEST_ROWS and abs(given.corr(own)) > _DETERMINED:
                return other
    return None


def _share_of_holes_in_company(problem: Problem, clusters: Clusters, name: str) -> float:
    """The share of all rows that have a hole in a column, and are not their cluster's only row."""
    return (unknown(problem.table, name) & (clusters.sizes > 1)[clusters.codes]).mean()


def _too_few_clusters(problem: Problem, clusters: Clusters, name: str) -> str | None:
    """Say so if too little is observed of how a column differs between clusters, or within them."""
    observed = ~np.isnan(problem.table[name])
    seen = int(clusters.firsts(observed).sum())
    if name in clusters.constant:
        message = f"{name!r} describes a cluster, and is observed in {counted(seen, 'cluster')} alone."
        return f"{message} That is too few to learn from. Leave it out." if seen < _FEWEST_ROWS else None
    repeats = int(observed.sum()) - seen
    if repeats >= _FEWEST_ROWS or _share_of_holes_in_company(problem, clusters, name) <= _NEGLIGIBLE:
        return None
    often = f"only {counted(repeats, 'time')}" if repeats else "never"
    return (
        f"{name!r} is {often} observed again in the same {clusters.name!r}, so nothing shows how it varies within a "
        "cluster, and its fills rest on assumptions that cannot be checked. If it describes the cluster, copy it to "
        "the cluster's other rows. Otherwise keep only the rows that have it, or leave it out."
    )


_NO_HOLES = "There are no holes to fill."
_Finding = tuple[Check, bool]
"""A check, and whether it is a reason for doubt."""


def _chains_settled(problem: Problem, tables: dict[str, pd.DataFrame]) -> _Finding:
    name, table = "chains_settled", tables["convergence"]
    worst, needed = table["r_hat"].max(), table["needed"].max()
    metrics = {"largest_r_hat": float(worst)} if np.isfinite(worst) else {}
    if unsettled := table.loc[~table["settled"].astype(bool), "column"].tolist():
        made = table["sweeps"].max()
        advice = f"Set `iterations` to at least {max(needed if needed > made else 0, 2 * made):.0f}."
        return Check(
            name, False, f"The chains of {listing(unsettled)} have not settled. {advice}", metrics=metrics
        ), True
    if metrics:
        return Check(name, True, "The chains have settled.", metrics=metrics), False
    if table.empty or needed == 1:
        return Check(name, True, "Each imputation is a direct draw, so nothing needs to settle."), False
    return Check.not_judged(name, "it takes 2 chains of 5 sweeps to tell."), table["sweeps"].max() < 5


def _fills_plausible(problem: Problem, tables: dict[str, pd.DataFrame]) -> _Finding:
    name, table = "fills_plausible", tables["distributions"].set_index("column")
    shifts, impossible = table["shift"].abs(), table["impossible"][table["impossible"] > _MOST_IMPOSSIBLE]
    metrics = {"largest_shift": float(max(shifts, default=0))}
    if len(impossible):
        message = (
            f"{impossible.max():.0%} of the fills of {impossible.idxmax()!r} are impossible: of a sign that no "
            "observed value has, or far beyond them all. Declare the column's `min` and `max`"
        )
        asked = table["delta"][impossible.index].all()
        way_out = ", at which its `delta` will stop." if asked else ", or use `chained`."
        return Check(name, False, message + way_out, metrics=metrics), not asked
    if moved := shifts.index[shifts > _SHIFT_LIMIT].tolist():
        message = (
            f"The fills of {listing(moved)} lie over a standard deviation from the observed values. That is right "
            "if the holes are concentrated where other columns predict such values, or a `delta` puts them there."
        )
        return Check(name, False, message, metrics=metrics), False
    message = "The fills are possible values, centred within a standard deviation of the observed ones."
    return Check(name, True, message, metrics=metrics), False


def _fills_unbiased(problem: Problem, tables: dict[str, pd.DataFrame]) -> _Finding:
    name, table = "fills_unbiased", tables.get("self_check")
    if table is None or not np.isfinite(table[["bias", "std_error"]].to_numpy(float)).all():
        return Check.not_judged(name, "the model could not be fitted to a completed table."), True
    if table.empty:
        return Check(name, True, "No fill enters the model."), False
    ratio, evidence = (table["bias"] / table["std_error"]).abs().fillna(0), bias_evidence(table)
    metrics = {"largest_bias_in_errors": float(ratio.max()), "largest_unseen_share": float(table["unseen_share"].max())}
    if evidence.max() > 1:
        worst = table.loc[evidence.idxmax()]
        message = (
            f"The fills of {worst['column']!r} bias {worst['term']!r} by roughly {number(worst['bias'], 2)} "
            f"(standard error {number(worst['std_error'], 2)}), as found by imputing observed values again."
        )
        if problem.clusters and worst["column"] == problem.outcome:
            message += " Unless its holes follow a cluster's other outcomes, set `keep_missing_outcomes: false`."
        return Check(name, False, message, metrics=metrics), True
    rests = rests_on_unseen(table)
    worst = table.loc[(rests + table["unseen_share"].fillna(0)).idxmax()]
    whole_region = worst["unseen_rows"] > max(_NEGLIGIBLE * problem.table.n_rows, 3 * _FEWEST_ROWS)
    if "unseen_clusters" in worst and problem.clusters:  # holes come by the cluster, so a few stand out by chance
        whole_region &= worst["unseen_clusters"] > min(_FEW_CLUSTERS, problem.clusters.count / 2)
    if whole_region or rests.any():
        why = (
            f"{worst['unseen_share']:.0%} of the information about {worst['term']!r} lies in "
            f"{counted(int(worst['unseen_rows']), 'row')} whose holes, mostly in {worst['unseen_column']!r}, are like "
            "no observed row, or lack all the columns which determine it. Their fills are an extrapolation, which no "
            "check can test, whatever `m` is. Find some of those values, or see with a `delta` how much they matter."
        )
        return replace(Check.not_judged(name, why), metrics=metrics), True
    return Check(name, True, "Imputing the observed values again shows no bias in any term.", metrics=metrics), False


def _enough_observed(problem: Problem, tables: dict[str, pd.DataFrame]) -> _Finding:
    name, table = "enough_observed", problem.table
    together, pair = _thinnest_pair(problem)
    width = sum(max(len(table.columns[each].levels) - 1, 1) for each in problem.modelled) - 1
    counts = {each: int(np.count_nonzero(~np.isnan(table[each]))) for each in problem.incomplete}
    thinnest, needed = min(counts, key=counts.__getitem__), _FEWEST_ROWS + ROWS_PER_PREDICTOR * width
    if np.logical_or.reduce([unknown(table, each) for each in counts]).mean() > _NEGLIGIBLE:
        if counts[thinnest] < needed:
            message = (
                f"{thinnest!r} is observed in {counted(counts[thinnest], 'row')}, too few to relate it to "
                f"{counted(width, 'other column')} and levels: that takes about {needed:,}. Use fewer columns."
            )
            return Check(name, False, message), True
        if together < _FEWEST_ROWS:
            often = f"in {counted(together, 'row')} alone" if together else "in no row"
            message = f"{listing(pair)} are observed together {often}, so nothing shows how they relate."
            return Check(name, False, f"{message} Leave one of them out."), True
    for each in counts:
        if problem.clusters and (few := _too_few_clusters(problem, problem.clusters, each)):
            return Check(name, False, few), True
    if (levels := tables.get("unobserved_levels")) is None:  # shards have counted theirs together
        levels = unobserved_levels(problem, problem.incomplete)
    for grouping, level, column, _ in levels[levels["holes"] >= _FEWEST_ROWS].itertuples(index=False):
        message = (
            f"{column!r} is never observed where {grouping!r} is {level!r}, so nothing shows what it is like there. "
            "If it does not apply there, say so with `applies_when`."
        )
        return Check(name, False, message), True
    return Check(name, True, "Enough rows inform each column, and each pair of them."), False


def unobserved_levels(problem: Problem, names: Collection[str]) -> pd.DataFrame:
    """Each `level` of a `grouping`, such as the event, in whose rows a `column` is never observed, and its `holes`."""
    table, found = problem.table, []
    for grouping in (name for name in problem.modelled if table.columns[name].levels):
        levels = table.columns[grouping].levels
        codes = np.nan_to_num(table[grouping], nan=len(levels)).astype(np.intp)
        for name in (name for name in names if name != grouping):
            holes, seen = (
                np.bincount(codes, rows, len(levels) + 1)[:-1]
                for rows in (unknown(table, name), ~np.isnan(table[name]))
            )
            found += [(grouping, levels[k], name, int(holes[k])) for k in np.flatnonzero(seen == 0)]
    return pd.DataFrame(found, columns=["grouping", "level", "column", "holes"]).astype({"holes": np.int64})


def _thinnest_pair(problem: Problem) -> tuple[int, tuple[str, ...]]:
    """Of the model's columns that can apply together, the two that are observed together least, and how often."""
    table, formula = problem.table, problem.formula
    names = [
        name
        for name in problem.incomplete
        if not problem.study.formula or name in (*formula.variables, problem.outcome)
    ]
    observed = np.array([~np.isnan(table[name]) for name in names], np.float32).reshape(-1, table.n_rows)
    together = np.dot(observed, observed.T)
    if any(rule_inputs(table, name) for name in names):
        applies = observed + np.array([unknown(table, name) for name in names])
        ruled = np.array([bool(rule_inputs(table, name)) for name in names])
        together[(np.dot(applies, applies.T) == 0) | (np.outer(ruled, ruled) & (together == 0))] = table.n_rows
    np.fill_diagonal(together, table.n_rows)
    if len(names) < 2:
        return table.n_rows, ()
    first, second = np.unravel_index(together.argmin(), together.shape)
    return int(together[first, second]), (names[first], names[second])


def require_identified(problem: Problem) -> None:
    """Refuse a model with two columns that are never observed together: no data bear on how they relate."""
    together, pair = _thinnest_pair(with_copies(problem))
    if not together and has_outcome_model(problem):
        raise FitError(
            f"{listing(pair)} are never observed together, so how they relate, and with it the model, is not "
            "identified. Leave one of them out, or add rows that have both."
        )


_CHECKS = {
    "chains_settled": _chains_settled,
    "fills_plausible": _fills_plausible,
    "fills_unbiased": _fills_unbiased,
    "enough_observed": _enough_observed,
}
