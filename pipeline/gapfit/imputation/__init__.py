"""The `imputed/<variant>` stage: the registry of methods, and the variants that a study makes of them."""

from dataclasses import dataclass
from pkgutil import resolve_name

from gapfit.errors import StudyError, suggestion
from gapfit.imputation.base import Downgrade, Imputed, Job, Method, MultipleOptions, Options
from gapfit.study import Study

__all__ = ["METHODS", "Downgrade", "Imputed", "Job", "Method", "MultipleOptions", "Options", "Variant", "variants_of"]

METHODS: dict[str, str | Method] = {
    "listwise": "gapfit.imputation.simple:LISTWISE",
    "informative": "gapfit.imputation.simple:INFORMATIVE",
    "mean": "gapfit.imputation.simple:MEAN",
    "median": "gapfit.imputation.simple:MEDIAN",
    "em": "gapfit.imputation.joint_normal.em:EM",
    "fiml": "gapfit.imputation.joint_normal.fiml:FIML",
    "chained": "gapfit.imputation.chained:CHAINED",
    "regression": "gapfit.imputation.chained:REGRESSION",
    "pmm": "gapfit.imputation.chained:PMM",
    "cart": "gapfit.imputation.chained:CART",
    "mcmc": "gapfit.imputation.joint_normal.mcmc:MCMC",
    "propensity": "gapfit.imputation.propensity:PROPENSITY",
    "heckman": "gapfit.imputation.heckman:HECKMAN",
}
"""Name to method, or to where it is found: a module is imported only when a study uses it."""


@dataclass(frozen=True)
class Variant:
    """A method with its options, under the name that the study gives it."""

    name: str
    method_name: str
    method: Method
    options: Options


def method_named(name: str) -> Method:
    """The method of a name in `METHODS`."""
    entry = METHODS[name]
    return resolve_name(entry) if isinstance(entry, str) else entry


def variants_of(study: Study) -> dict[str, Variant]:
    """The study's variants, in order, or `StudyError` for an unknown method or option."""
    variants = {}
    for name, given in study.variants.items():
        options = dict(given)
        method_name = str(options.pop("method", name)).strip().lower()
        if method_name not in METHODS:
            hint = "" if "method" in given else " A variant with a name of its own needs a `method`."
            raise StudyError(
                f"In variants.{name}: there is no method {method_name!r}. {suggestion(method_name, METHODS)}{hint}"
            )
        method = method_named(method_name)
        variants[name] = Variant(name, method_name, method, method.options.parse(options, f"variants.{name}"))
    return variants
