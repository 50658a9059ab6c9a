"""The families that a study can name. Each is imported only when it is asked for."""

from pkgutil import resolve_name
from typing import Any

from gapfit.errors import StudyError, suggestion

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


def family_class(name: str) -> Any:
    """The `Family` subclass of that name, or a `StudyError` that lists them."""
    if name not in FAMILIES:
        raise StudyError(f"There is no family {name!r}. {suggestion(_BETTER_KNOWN_AS.get(name, name), FAMILIES)}")
    return resolve_name(FAMILIES[name])
