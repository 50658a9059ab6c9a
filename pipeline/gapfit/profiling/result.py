"""The profile's tables. They hold counts and summaries, never a row of the data."""

from dataclasses import dataclass
from html import escape

import pandas as pd

from gapfit.core.records import Array, Event, Frame

LEVEL = 0.05
"""The family-wise error rate of a table's findings."""

FEWEST_ROWS = 5
"""The fewest rows in a tested group, a reported mean or a block of `gap_map`."""


@dataclass(frozen=True)
class McarTest:
    """Little's test on `n_rows` rows of the numeric `columns`. If it has no result, `note` says why."""

    statistic: float | None = None
    df: int = 0
    p_value: float | None = None
    columns: tuple[str, ...] = ()
    n_rows: int = 0
    note: str = ""

    def __str__(self) -> str:
        if self.p_value is None:
            return f"Little's test has no result. {self.note}"
        chance = "p < 0.0001" if self.p_value < 1e-4 else f"p = {self.p_value:.2g}"
        return f"Little's test: χ² = {self.statistic:,.1f} on {self.df:,} df, {chance}. {self.note}".strip()


@dataclass(frozen=True, repr=False)
class Profile:
    """What is missing in a table. Its counts are of holes: structural blanks count only as `not_applicable`.

    Of a table in shards, the counts cover every row. The tests use the first shard, and the verdict says so.

    Attributes
    ----------
    n_rows, n_complete
        All the rows, and those that listwise deletion keeps.
    verdict
        What the whole table shows, in plain words.
    columns
        A row for each of the p profiled columns, in the table's order:

        - `column`, and `kind`: numeric, categorical, ordered or identifier;
        - `missing`, `share` (of all rows), `not_applicable`;
        - `influx`, `outflux`: as in van Buuren's Flexible Imputation of Missing Data;
        - `blank_with`: the column whose holes are most like this one's, if they correlate above 0.5, else "";
        - `r_squared`: how much of the missingness the other columns' values explain together, linearly;
        - `p_value`, `p_adjusted`: the joint test that none of those values is related to the missingness;
        - `finding`: complete, untested, no evidence, depends on others, or predicts outcome;
        - `verdict`: the same in a sentence or two.
    rows
        `missing, rows`: how many rows have that many holes.
    incomplete
        The q columns that have a hole, fewest holes first.
    monotone
        Whether a hole in one of `incomplete` implies a hole in all the later ones.
    patterns, pattern_counts, n_patterns
        The k commonest patterns, shape (k, q), True for a hole; their rows, shape (k,); and how many there are in all.
    both_missing, correlation
        For each pair of `incomplete`, shape (q, q): the rows that lack both, and the correlation of their
        missingness (NaN for an empty column).
    gap_map, block_starts
        The share of holes in each block of consecutive rows, shape (blocks, p), and each block's first row.
    little
        Little's test. It assumes normal columns, so no verdict rests on it.
    predictors
        For each tested `column`, the values most related to its missingness, strongest first: `predictor`, `level`
        ("" for a number), its mean or share `when_blank` and `when_observed`, their difference in standard
        deviations as `effect`, `p_value` and `p_adjusted`.
    outcome
        The outcome's label, if there is one.
    outcomes
        For each tested `column`, the outcome by its missingness: `measure` (such as "mean of y"), `rows_blank`,
        `rows_observed`, `when_blank`, `when_observed`, `effect`, `p_value` and `p_adjusted`; then `partial_effect`
        and `partial_p_value`, with the other columns and their holes held fixed.
    tokens
        `column, token, count`: the text that was read as missing.
    reasons
        `column, reason, count`: the holes whose code gave a reason.
    events
        What was left out or could not be computed, and why.
    """

    n_rows: int
    n_complete: int
    verdict: str
    columns: Frame
    rows: Frame
    incomplete: tuple[str, ...]
    monotone: bool
    patterns: Array
    pattern_counts: Array
    n_patterns: int
    both_missing: Array
    correlation: Array
    gap_map: Array
    block_starts: Array
    little: McarTest
    predictors: Frame
    outcome: str | None
    outcomes: Frame
    tokens: Frame
    reasons: Frame
    events: tuple[Event, ...]

    def tidy(self) -> pd.DataFrame:
        """A row for each column: `columns`, with the outcome's figures under names that start with `outcome_`.

        Examples
        --------
        >>> from gapfit import example, profile
        >>> profile(example.loan_book()).tidy().set_index("column")["finding"]["income"]
        'depends on others'
        """
        figures = self.outcomes.set_index("column")[["when_blank", "when_observed", "effect", "p_adjusted"]]
        return self.columns.join(figures.add_prefix("outcome_"), on="column")

    def __repr__(self) -> str:
        lines = [f"{name}: {verdict}" for name, verdict in self._verdicts().itertuples(index=False)]
        return "\n\n".join(filter(None, (self.verdict, "\n".join(lines), "\n".join(self._notes()))))

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            table = self._verdicts().to_html(index=False, escape=True) if self.incomplete else ""
        return f"<p>{escape(self.verdict)}</p>{table}" + "".join(f"<p>{escape(note)}</p>" for note in self._notes())

    def _verdicts(self) -> pd.DataFrame:
        with_blanks = self.columns[self.columns["missing"] + self.columns["not_applicable"] > 0]
        return with_blanks.sort_values("missing", ascending=False, kind="stable")[["column", "verdict"]]

    def _notes(self) -> list[str]:
        notes = [str(self.little)] if self.incomplete else []
        written = self.tokens[self.tokens["token"] != ""]
        for title, table in (("Read as missing", written), ("Reasons", self.reasons)):
            if counts := [f"{text!r} in {name!r} ({count:,})" for name, text, count in table.to_numpy()]:
                notes.append(f"{title}: {', '.join(counts)}.")
        return [*notes, *(event.message for event in self.events if event.message not in self.verdict)]
