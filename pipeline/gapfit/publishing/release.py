"""What a published version holds. A change to these classes needs a line in `gapfit.store.migrations`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gapfit.core.records import Frame
from gapfit.ingest import Reading
from gapfit.ingest.sources.provenance import Provenance
from gapfit.publishing.baseline import Baseline, high_fence
from gapfit.publishing.shifts import Reference
from gapfit.scoring import Scorer
from gapfit.table import Table


@dataclass(frozen=True)
class Loss:
    """A mean held-out loss."""

    value: float
    std_error: float


@dataclass(frozen=True)
class Benchmark:
    """What a version is held to once the outcomes of new rows are known.

    Attributes
    ----------
    reading
        How to read every column that tells rows apart or gives their outcome.
    held_out
        The comparison's `variant, rows, metric, value, std_error`.
    n_rows, loss, actual_over_expected, dispersion
        The default variant's, on the observations that it was fitted to.
    worth
        In a table of counts, the observations that a unit of weight stands for.
    """

    reading: Reading
    held_out: Frame
    n_rows: int
    loss: float
    actual_over_expected: float
    dispersion: float
    worth: float | None


@dataclass(frozen=True, repr=False)
class Release:
    """All that it takes to score new rows and to judge the next challenger. The manifest has the provenance.

    Attributes
    ----------
    scorers, default
        A scorer for each variant that can score, and the name of the one that does so unless another is asked for.
    target
        What is predicted, and under which loss. Versions that differ in it cannot be compared.
    key, columns
        What tells one row from another: the key or, if there is none, these columns.
    census
        The drift baseline: the training rows' counts.
    coefficients
        `variant, term, estimate, std_error, noise, design_column, source_columns`. `noise` is how far an estimate
        moves by chance, which a fit with no `std_error` has too. Releases of formats 1 and 2 lack it.
    doubt
        Why the default variant is doubtful, if it is.
    origin, data
        Where the training rows were read from, and a hash of them.
    outcome
        The counts of the outcome or, for survival, of the event flag.
    optimism
        How much lower the default variant's loss is on its own training rows than on held-out ones.
    chance_loss
        Its loss on them when the predictions are shuffled.
    newest, newest_outcome
        `census` and `outcome` for the rows that came last.
    provenance
        The full address and the SHA-256 of the source that it was trained on. Formats 1 and 2 did not keep them.
    unfiltered
        In a study with `where`, `census` for the rows before it. A severity model goes on to score all of them.
    benchmark
        Formats 1 to 3 have none.
    """

    scorers: dict[str, Scorer]
    default: str
    target: dict[str, str]
    reading: Reading
    key: str | None
    columns: tuple[str, ...]
    census: Baseline
    loss_name: str
    losses: dict[str, Loss]
    coefficients: Frame
    doubt: str | None
    origin: str
    data: str
    outcome: Baseline | None = None
    optimism: float = 0.0
    chance_loss: float | None = None
    newest: Baseline | None = None
    newest_outcome: Baseline | None = None
    provenance: Provenance | None = None
    unfiltered: Baseline | None = None
    benchmark: Benchmark | None = None

    @property
    def scorer(self) -> Scorer:
        """The default variant's scorer."""
        return self.scorers[self.default]

    @cached_property
    def reference(self) -> Reference:
        """What new rows are compared with. Format 1 had only the scorer's fences, which no training row is beyond."""
        columns = dict(self.census.columns)
        for name, (low, high) in self.scorer.fences.items():
            if name in columns and not columns[name].fences:
                fences = (low, high_fence(self.scorer.columns[name], high))
                columns[name] = replace(columns[name], fences=fences, strays=(0, 0))
        return Reference(replace(self.census, columns=columns), self.newest)

    def count(self, table: Table) -> Baseline:
        """The counts of other rows, which the default scorer has encoded. They may lack an exposure."""
        if (exposure := self.scorer.exposure) and exposure not in self.scorer.predictors:
            table = table.updated({exposure: np.nan_to_num(table[exposure])})
        return self.reference.rows.recount(table)


@dataclass(frozen=True)
class TrainingRows:
    """Kept beside a release, since scoring has no use for it.

    `rows` has `id`, a hash of each training row's key or content, and `labelled`, whether it had an outcome.
    In a study with `periods`, it also has `period`, as `Raw.periods` does. In one with a key, it has
    `content`, a hash of the row's values, unless it is from before format 4.
    """

    rows: Frame
