"""The model families. A new one is a subclass of `Family` in its own file, and an entry in `FAMILIES`."""

from pkgutil import resolve_name

from gapfit.errors import StudyError, suggestion
from gapfit.models.base import Estimate, Family, Response
from gapfit.models.own import OwnAnalysis
from gapfit.study import ModelSettings, Study

FAMILIES = {
    "gaussian": "gapfit.models.gaussian:Gaussian",
    "binomial": "gapfit.models.binomial:Binomial",
    "poisson": "gapfit.models.poisson:Poisson",
    "negative_binomial": "gapfit.models.negative_binomial:NegativeBinomial",
    "gamma": "gapfit.models.gamma:Gamma",
    "tweedie": "gapfit.models.tweedie:Tweedie",
    "ordinal": "gapfit.models.ordinal:Ordinal",
    "multinomial": "gapfit.models.multinomial:Multinomial",
    "quantile": "gapfit.models.quantile:Quantile",
    "cox": "gapfit.models.cox:Cox",
    "weibull": "gapfit.models.weibull:Weibull",
    "pca": "gapfit.models.pca:PrincipalComponents",
}

_BETTER_KNOWN_AS = {
    "logistic": "binomial",
    "logit": "binomial",
    "probit": "binomial",
    "linear": "gaussian",
    "normal": "gaussian",
    "ols": "gaussian",
}


def family_class(name: str) -> type[Family]:
    """The family of that name, or a `StudyError` that lists them."""
    if name not in FAMILIES:
        raise StudyError(f"There is no family {name!r}. {suggestion(_BETTER_KNOWN_AS.get(name, name), FAMILIES)}")
    return resolve_name(FAMILIES[name])


def family_for(settings: ModelSettings) -> Family:
    """The family that `settings` name or the study's own analysis, or a `StudyError` for a wrong name or option."""
    kind, given = family_class(settings.family), settings.family_options
    refused = {key: value for key, value in given.items() if key not in kind.Options.model_fields}
    for key in refused:
        if not any(key in family_class(name).Options.model_fields for name in FAMILIES):
            hint = suggestion(key, [*Study.model_fields, *kind.Options.model_fields])
            raise StudyError(f"In the study: unknown key {key!r}. {hint}")
    if settings.link and not kind.links:
        refused["link"] = settings.link
    if settings.errors == "robust" and not kind.has_robust_errors:
        refused["errors"] = settings.errors
    for key, value in refused.items():
        raise StudyError(
            f"The family {settings.family!r} takes no {key!r}, but it is set to {value!r}. "
            "Remove it, or choose another family."
        )
    return (
        OwnAnalysis(settings, kind(settings)) if isinstance(settings, Study) and settings.analysis else kind(settings)
    )


__all__ = ["FAMILIES", "Estimate", "Family", "Response", "family_class", "family_for"]
