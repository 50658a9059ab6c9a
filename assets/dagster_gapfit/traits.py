"""How the assets that are more than a stored stage differ from one. Each is declared here, and nowhere else."""

from dataclasses import dataclass

from dagster_gapfit.names import ADVICE, DECISION, JUDGED, REASON, SCORED


@dataclass(frozen=True)
class Traits:
    """One asset's. The defaults are those of a stored stage. Functions are named, since they import the specs.

    Attributes
    ----------
    make
        Does its step's work; see `Make`. By default, it asks the run for the stage.
    load
        Gives its value, from the study alone. Such an asset follows what is there now: it has no code version, is never
        reused, and is left as it is by an experiment.
    source
        The study's key for what it reads from outside.
    whole
        Whether it is about all of a study's partitions at once.
    job, about
        The job that runs it alone, and what that does.
    uses_champion
        Whether it applies the champion to its source. `<source>_schedule` and `<source>_sensor` then run its job.
    says
        The titles of the metadata that `gapfit run` prints, and that an alert is made of.
    """

    make: str | None = None
    load: str | None = None
    source: str | None = None
    whole: bool = False
    job: str | None = None
    about: str = ""
    uses_champion: bool = False
    says: tuple[str, ...] = ()

    @property
    def is_stored(self) -> bool:
        """Whether it is kept by version."""
        return self.load is None


TRAITS = {
    "segments": Traits(
        "dagster_gapfit.assets:make_segments",
        "dagster_gapfit.assets:load_segments",
        source="source",
        whole=True,
        job="find_segments",
        about="Read the source, and add a partition for each new segment.",
    ),
    "raw": Traits("dagster_gapfit.assets:make_raw", source="source"),
    "model": Traits(
        "dagster_gapfit.production:make_model", "dagster_gapfit.production:load_model", says=(DECISION, REASON, ADVICE)
    ),
    "scores": Traits(
        "dagster_gapfit.production:make_scores",
        "gapfit.publishing.decisions:stored_scores",
        source="score",
        whole=True,
        job="score",
        about="Score the new rows with the champion. Nothing is retrained.",
        uses_champion=True,
        says=(SCORED,),
    ),
    "evaluation": Traits(
        "dagster_gapfit.production:make_evaluation",
        "gapfit.publishing.decisions:stored_evaluation",
        source="evaluate",
        whole=True,
        job="evaluate",
        about="Judge the champion on the outcomes that have come in. Nothing is retrained.",
        uses_champion=True,
        says=(JUDGED,),
    ),
}

WITH_CHAMPION = {name: traits for name, traits in TRAITS.items() if traits.uses_champion}


def traits_of(stage: str) -> Traits:
    """Any asset's."""
    return TRAITS.get(stage, Traits())
