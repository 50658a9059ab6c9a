"""The model families. A new one is a subclass of `Family` in its own file, and an entry in `FAMILIES`."""

from gapfit.errors import StudyError
from gapfit.models.base import Estimate, Family, Response
from gapfit.models.own import OwnAnalysis
from gapfit.study import ModelSettings, Study
from gapfit.study.families import FAMILIES, family_class


def family_for(settings: ModelSettings) -> Family:
    """The family that `settings` name or the study's own analysis, or a `StudyError` for a wrong name or option."""
    kind, given = family_class(settings.family), settings.family_options
    refused = {key: value for key, value in given.items() if key not in kind.Options.model_fields}
    if settings.link and not kind.links:
        refused["link"] = settings.link
    if settings.errors == "robust" and not kind.has_robust_errors:
        refused["errors"] = settings.errors
    for key, value in refused.items():
        raise StudyError(
            f"The family {settings.family!r} takes no {key!r}, but it is set to {value!r}. "
            "Remove it, or choose another family."
        )
    family = kind(settings)
    return OwnAnalysis(settings, family) if isinstance(settings, Study) and settings.analysis else family


__all__ = ["FAMILIES", "Estimate", "Family", "Response", "family_class", "family_for"]
