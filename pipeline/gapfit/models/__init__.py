"""The model families. A new one is a subclass of `Family` in its own file, and an entry in `FAMILIES`."""

from pkgutil import resolve_name

from gapfit.errors import StudyError, suggestion
from gapfit.models.base import Estimate, Family, Response
from gapfit.study import ModelSettings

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


def family_for(settings: ModelSettings) -> Family:
    """The family that `settings` name, or a `StudyError` for a wrong name, link or option."""
    name = settings.family
    if name not in FAMILIES:
        raise StudyError(f"There is no family {name!r}. {suggestion(_BETTER_KNOWN_AS.get(name, name), FAMILIES)}")
    return resolve_name(FAMILIES[name])(settings)


__all__ = ["FAMILIES", "Estimate", "Family", "Response", "family_for"]
