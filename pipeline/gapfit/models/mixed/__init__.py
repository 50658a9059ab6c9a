"""Mixed models: a random intercept and random slopes for one grouping column."""

from gapfit.errors import StudyError
from gapfit.models.base import Family
from gapfit.models.binomial import Binomial
from gapfit.models.gaussian import Gaussian
from gapfit.models.poisson import Poisson

_LINKS: dict[type, tuple[str, ...]] = {Gaussian: ("identity",), Binomial: Binomial.links, Poisson: ("log",)}


def require_mixable(family: Family) -> None:
    """Refuse a family or a link that cannot take a random term."""
    if family.link not in _LINKS.get(type(family), ()):
        raise StudyError(
            f"A random term cannot be fitted with {family.title}. It needs gaussian with the identity link, binomial, "
            "or poisson with the log link. Or remove the term, and name its group under `cluster` for honest errors."
        )
