"""The `imputed/<variant>` stage: the registry of methods."""

from pkgutil import resolve_name

from gapfit.imputation.base import Downgrade, Imputed, Job, Method, MultipleOptions, Options

__all__ = ["METHODS", "Downgrade", "Imputed", "Job", "Method", "MultipleOptions", "Options", "method_named"]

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


def method_named(name: str) -> Method:
    """The method of a name in `METHODS`."""
    entry = METHODS[name]
    return resolve_name(entry) if isinstance(entry, str) else entry
