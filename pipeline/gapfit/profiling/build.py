"""Compute a `Profile` from the raw table."""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from gapfit.core.dtypes import TEXT
from gapfit.core.records import Event
from gapfit.design.model_frame import resolve_formula
from gapfit.errors import GapfitError
from gapfit.ingest import Raw
from gapfit.normal import little_test
from gapfit.profiling import patterns
from gapfit.profiling.clusters import design_effects
from gapfit.profiling.counts import count_holes
from gapfit.profiling.evidence import Evidence, gather_evidence
from gapfit.profiling.mask import MissingnessMask
from gapfit.profiling.moments import Feature
from gapfit.profiling.result import FEWEST_ROWS, McarTest, Profile
from gapfit.profiling.verdicts import column_verdict, table_verdict
from gapfit.study import Study

_MIN_CORRELATION = 0.5
_LITTLE_WORK = 250_000_000  # rows times columns squared, in each of EM's steps
_LITTLE_ROWS_PER_COLUMN = 5


def build_profile(raw: Raw, study: Study) -> Profile:
    """Profile the columns that a study uses, or all of them if it has no formula or one with ".".

    The data need not be valid: what cannot be computed is among the result's `events`.
    """
    mask = MissingnessMask.of(raw, study)
    names, n_rows = mask.names, raw.n_rows
    formula, _ = resolve_formula(study, raw.frame)
    counts = count_holes(raw, mask, set(formula.variables))
    n_complete, missing, both, by_row = counts.n_complete, counts.missing, counts.both, counts.by_row
    incomplete = tuple(names[position] for position in counts.order)
    correlation = patterns.hole_correlation(both, n_rows)
    top, top_counts, n_patterns = counts.commonest
    shared = np.zeros_like(missing)
    shared[counts.order] = both.sum(axis=1)
    influx, outflux = patterns.flux(missing, shared, n_rows)
    sampled = (
        f"The counts and patterns are of all {n_rows:,} rows. The tests, and the means that they compare, use a random "
        f"sample of {len(raw.frame):,}."
    )

    evidence = gather_evidence(mask, formula.outcome)
    partners = _partners(incomplete, correlation)
    columns = pd.DataFrame(
        {
            "column": pd.array(names, dtype=TEXT),
            "kind": pd.array([mask.kind(name) for name in names], dtype=TEXT),
            "missing": missing,
            "share": missing / max(n_rows, 1),
            "not_applicable": counts.not_applicable,
            "influx": influx,
            "outflux": outflux,
            "blank_with": pd.array([partners.get(name, "") for name in names], dtype=TEXT),
        }
    )
    columns = _with_verdicts(columns, evidence, mask, n_rows)
    return Profile(
        n_rows=n_rows,
        n_complete=n_complete,
        verdict=table_verdict(columns, n_rows, n_complete) + f" {sampled}" * raw.is_sharded,
        columns=columns,
        rows=pd.DataFrame({"missing": np.flatnonzero(by_row), "rows": by_row[by_row > 0]}),
        incomplete=incomplete,
        monotone=patterns.is_monotone(both),
        patterns=top,
        pattern_counts=top_counts,
        n_patterns=n_patterns,
        both_missing=both,
        correlation=correlation,
        gap_map=counts.gap_map,
        block_starts=counts.block_starts,
        little=_little(mask, n_rows),
        predictors=evidence.predictors,
        outcome=formula.outcome.label if formula.outcome else None,
        outcomes=evidence.outcomes,
        tokens=raw.tokens[raw.tokens["column"].isin(names)].reset_index(drop=True),
        reasons=counts.reasons,
        events=(*[Event("sample", sampled)] * raw.is_sharded, *mask.events, *evidence.events),
    )


def _partners(incomplete: tuple[str, ...], correlation: np.ndarray) -> dict[str, str]:
    """For each column, the one whose missingness correlates most with its own, if that is above the minimum."""
    others = np.nan_to_num(correlation)
    np.fill_diagonal(others, 0)
    return {
        name: incomplete[row.argmax()]
        for name, row in zip(incomplete, others, strict=True)
        if row.max() > _MIN_CORRELATION
    }


def _with_verdicts(columns: pd.DataFrame, evidence: Evidence, mask: MissingnessMask, n_rows: int) -> pd.DataFrame:
    predictors = defaultdict(list)
    for row in evidence.predictors.itertuples():
        predictors[row.column].append(row)
    outcomes = {row.column: row for row in evidence.outcomes.itertuples()}
    fewest = np.minimum(mask.holes.sum(axis=1), mask.table.n_rows - mask.blank.sum(axis=1))
    verdicts = [
        column_verdict(row, predictors[row.column], outcomes.get(row.column), n_rows, few < FEWEST_ROWS)
        for row, few in zip(columns.itertuples(), fewest, strict=True)
    ]
    joined = columns.merge(evidence.joint, on="column", how="left")
    return joined.join(pd.DataFrame(verdicts, columns=["finding", "verdict"], dtype=TEXT))


def _little(mask: MissingnessMask, of_rows: int) -> McarTest:
    """Little's test, on the numeric columns whose blanks are all holes, and on a sample if the table is large."""
    table = mask.table
    structural = {name for name, some in zip(mask.names, mask.blank != mask.holes, strict=True) if some.any()}
    names = tuple(
        name
        for name, column in table.columns.items()
        if column.is_numeric and name not in structural and name not in (mask.study.cluster, mask.study.group)
    )
    if len(names) < 2:
        return McarTest(note="It needs two numeric columns.")
    n_rows = min(table.n_rows, _LITTLE_WORK // len(names) ** 2)
    if n_rows < _LITTLE_ROWS_PER_COLUMN * len(names):
        return McarTest(note=f"{len(names):,} numeric columns are too many for it, with {table.n_rows:,} rows.")
    rows: np.ndarray | slice = slice(None)
    sampled = f"It uses {n_rows:,} rows drawn at random." if n_rows < of_rows else ""
    if n_rows < table.n_rows:
        rows = np.sort(np.random.default_rng(0).choice(table.n_rows, n_rows, replace=False))
    try:
        test = little_test(np.column_stack([table[name][rows] for name in names]))
    except GapfitError as error:
        return McarTest(note=error.recorded)
    note = " ".join(filter(None, (test.note, sampled)))
    if not np.isfinite(test.p_value):
        return McarTest(note=note)
    if mask.clusters is None:
        return McarTest(float(test.statistic), int(test.df), float(test.p_value), names, n_rows, note)
    # Rao and Scott's (1981) correction, by the largest design effect, which errs toward not rejecting.
    blank = mask.blank[[mask.names.index(name) for name in names]]
    features = [Feature(name, table[name]) for name in names]
    effect = design_effects(features, blank[blank.any(axis=1)], mask.clusters, rows).max()
    note = f"{note} To allow for the clusters, the statistic is divided by {effect:,.1f}.".strip()
    statistic = float(test.statistic / effect)
    return McarTest(statistic, int(test.df), float(chdtrc(test.df, statistic)), names, n_rows, note)
