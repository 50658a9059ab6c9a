"""A variant is a method and a fit, each with its options, under the name that the study gives it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from gapfit.errors import StudyError, suggestion
from gapfit.fitting.registry import DEFAULT_FIT, FITS, Fit, fit_named
from gapfit.imputation import METHODS, Method, MultipleOptions, Options, method_named
from gapfit.study import Study


@dataclass(frozen=True)
class Variant:
    """`method` and its `options` make `imputed/<name>`; `fit` and its `fit_options` make `fits/<name>`."""

    name: str
    method_name: str
    method: Method
    options: Options
    fit_name: str = DEFAULT_FIT
    fit: Fit = field(default_factory=lambda: fit_named(DEFAULT_FIT))
    fit_options: Options = field(default_factory=Options)

    @property
    def method_settings(self) -> dict[str, Any]:
        """The method and all its options, as JSON values."""
        return {"method": self.method_name, **self.options.model_dump(mode="json")}

    @property
    def fit_settings(self) -> dict[str, Any]:
        """The same for the fit; nothing for the default one."""
        settings = {"kind": self.fit_name, **self.fit_options.model_dump(mode="json")}
        return {} if settings == {"kind": DEFAULT_FIT} else {"fit": settings}

    def with_m(self, m: int, **more: Any) -> "Variant":
        """For folds and repetitions: m imputations if it makes several, any `more` options, and no tipping search."""
        changes = {"m": m, "tipping": None, **more}
        return replace(self, options=self.options.model_copy(update=changes)) if self.method.multiple else self

    def extra_columns(self) -> tuple[str, ...]:
        """Columns that its options name, which it needs even if the formula does not."""
        return tuple(dict.fromkeys((*self.options.extra_columns(), *self.fit_options.extra_columns())))


def variants_of(study: Study) -> dict[str, Variant]:
    """The study's variants, in order, or `StudyError` for a wrong method, fit or option."""
    return {name: _variant(name, dict(given)) for name, given in study.variants.items()}


def _variant(name: str, given: dict[str, Any]) -> Variant:
    """What is not stated follows from the variant's name, else the method is `informative` and the fit `ml`."""
    where, own = f"variants.{name}", _spelled(name)
    block, names_fit = given.pop("fit", None), own in FITS and own not in METHODS
    like_a_method = get_close_matches(own, METHODS, cutoff=0.8)  # a misspelt one must not pass for informative
    implied = "informative" if names_fit or (block is not None and not like_a_method) else own
    hint = "" if "method" in given else " A variant with a name of its own needs a `method`."
    if (method_name := _spelled(given.pop("method", implied))) not in METHODS:
        raise StudyError(f"In {where}: there is no method {method_name!r}. {suggestion(method_name, METHODS)}{hint}")
    fit_given = dict(block) if isinstance(block, Mapping) else {} if block is None else {"kind": block}
    if (fit_name := _spelled(fit_given.pop("kind", own if names_fit else DEFAULT_FIT))) not in FITS:
        raise StudyError(f"In {where}: there is no fit {fit_name!r}. {suggestion(fit_name, FITS)}")
    method, fit = method_named(method_name), fit_named(fit_name)
    if method.estimate and not fit.maximizes_likelihood:
        raise StudyError(f"In {where}: {method_name} fits by its own likelihood, so it takes no fit: {fit_name}.")
    options, fit_options = method.options.parse(given, where), fit.options.parse(fit_given, f"{where}.fit")
    if isinstance(options, MultipleOptions) and not fit.maximizes_likelihood:
        for key in ["tipping"] * bool(options.tipping) + ["m: auto"] * (options.m == "auto"):
            raise StudyError(f"In {where}: {key} needs standard errors, and the fit {fit_name} has none. Remove it.")
    return Variant(name, method_name, method, options, fit_name, fit, fit_options)


def _spelled(name: object) -> str:
    return str(name).strip().lower()
