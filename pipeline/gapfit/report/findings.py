"""What the sections of a study's report are written from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from gapfit.core.records import Check, Event
from gapfit.fitting import Variant, variants_of
from gapfit.graph.walk import Walk
from gapfit.recommendation import Recommendations, recommend


@dataclass(frozen=True)
class Findings:
    """A study's results, and what follows from them.

    Attributes
    ----------
    versions
        Each stage's version; empty for an analysis in memory.
    """

    results: Walk
    versions: Mapping[str, str]

    @cached_property
    def advice(self) -> Recommendations:
        """The variants to use for prediction and for inference."""
        return recommend(self.results["profile"], self.results["pooled"], self.results["comparison"])

    @cached_property
    def ran(self) -> dict[str, Variant]:
        """The variants that have a result."""
        failures = self.results["pooled"].failures
        return {name: variant for name, variant in variants_of(self.results.study).items() if name not in failures}

    @cached_property
    def predicting(self) -> str | None:
        """The variant that the study names to be published, else the one that is recommended for prediction."""
        named = self.results.study.publish.variant
        return named if named in self.ran else self.advice.prediction.variant

    @cached_property
    def estimated(self) -> set[str]:
        """The variants that have coefficients."""
        return set(self.results["pooled"].coefficients["variant"])

    @cached_property
    def leading(self) -> str | None:
        """The variant whose coefficients are shown first: for inference, else for prediction, else the first."""
        preferred = (self.advice.inference.variant, self.predicting, *self.ran)
        return next((name for name in preferred if name in self.estimated), None)

    @cached_property
    def chosen(self) -> list[str]:
        """The one or two variants that the main part is about: those for inference and for prediction, if any is."""
        recommended = dict.fromkeys(filter(None, (self.advice.inference.variant, self.predicting)))
        return list(recommended or filter(None, [self.leading]))

    @property
    def has_holes(self) -> bool:
        """Whether any of the model's columns has a hole."""
        return bool(self.results["profile"].n_complete < self.results["profile"].n_rows)

    @cached_property
    def checks(self) -> dict[str, tuple[Check, ...]]:
        """The checks on the data, the imputations and the fits, by stage."""
        stages = ["validated", *(f"{stage}/{name}" for name in self.ran for stage in ("imputed", "fits"))]
        return {stage: self.results[stage].checks for stage in stages}

    @cached_property
    def all_ran(self) -> Check:
        """The report's own check."""
        failures = self.results["pooled"].failures
        causes = "\n".join(f"The variant {name!r} failed: {why}" for name, why in failures.items())
        return Check("every_variant_ran", not causes, causes or "Every variant ran.", blocking=True)

    @cached_property
    def events(self) -> dict[str, tuple[Event, ...]]:
        """What was dropped, merged or decided, by stage."""
        results = self.results
        # The design's own events are its problem's and its coding's. Fits repeat the latter, so no matrix is built.
        first = {stage: results[stage].events for stage in ("raw", "profile")} | {"design": results.outline().events}
        later = (stage for stage in (*self.checks, "pooled", "comparison", "simulation") if stage in results.stages)
        return first | {stage: results[stage].events for stage in later}
