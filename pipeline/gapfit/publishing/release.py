"""What a published version holds. A change to these classes needs a line in `gapfit.store.migrations`."""

from dataclasses import dataclass

from gapfit.core.records import Frame
from gapfit.ingest import Reading
from gapfit.publishing.baseline import Baseline
from gapfit.scoring import Scorer


@dataclass(frozen=True)
class Loss:
    """A mean cross-validated loss."""

    value: float
    std_error: float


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
        `variant, term, estimate, std_error, design_column, source_columns`.
    failed_checks
        Name to message, for the default variant's checks that bear on its predictions.
    origin, data
        Where the training rows were read from, and a hash of them.
    outcome
        The counts of the outcome or, for survival, of the event flag.
    optimism
        How much lower the default variant's loss is on its own training rows than under cross-validation.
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
    failed_checks: dict[str, str]
    origin: str
    data: str
    outcome: Baseline | None = None
    optimism: float = 0.0

    @property
    def scorer(self) -> Scorer:
        """The default variant's scorer."""
        return self.scorers[self.default]


@dataclass(frozen=True)
class TrainingRows:
    """Kept beside a release, since scoring has no use for it.

    `rows` has `id`, a hash of each training row's key or content; `content`, that of its content alone;
    `labelled`, whether it had an outcome; and `influence`, its part in the error of the default variant's
    cross-validated loss.
    """

    rows: Frame
