"""`stepwise`: from the intercept alone, add or drop at each step the term that lowers AIC or BIC most."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.core.workers import Workers, one_blas_thread
from gapfit.errors import FitError
from gapfit.fitting.fits import Fitter
from gapfit.fitting.registry import Fit, Selected
from gapfit.fitting.selection.options import SelectionOptions, term_label
from gapfit.fitting.selection.search import Model, Search
from gapfit.fitting.selection.stack import Stack
from gapfit.fitting.selection.terms import path_estimates, term_columns, what_was_kept
from gapfit.fitting.weights import has_dispersion
from gapfit.models import Estimate, Family, Response

_TOLERANCE = 1e-6  # in rows' worth of deviance
_EXACT = 1e-12  # a share of the null deviance that is only rounding


class StepwiseOptions(SelectionOptions):
    """Which criterion the search lowers."""

    criterion: Literal["bic", "aic"] = "bic"


class _Step(NamedTuple):
    """A change, and the model after it. `columns` has the aliased ones too."""

    change: str
    columns: list[int]
    model: Model
    criterion: float


class _Steps:
    """The search among a formula's terms. An interaction is in the model only with the terms that it contains."""

    def __init__(self, fitter: Fitter, stack: Stack, options: StepwiseOptions) -> None:
        formula, first = fitter.problem.formula, stack.first
        self.stack, self.options, self.events = stack, options, list[Event]()
        self.labels = [term_label(term) for term in formula.terms]
        self.columns = term_columns(fitter.problem, fitter.coding)
        factors = [frozenset(term) for term in formula.terms]
        self._within = [
            {k for k, other in enumerate(factors) if other < own} if len(own) > 1 else set() for own in factors
        ]
        self._fixed, self._barred = options.kept_terms(formula), set[int]()
        self.terms = set(self._fixed)

        evidence, width = fitter.evidence, len(stack.names)
        rows, counted = stack.n_observations, stack.plain.is_additive or first.event is None
        x, (whole,) = stack.subsets([slice(None)])
        self._null = whole.deviance.at(x @ stack.start()).deviance
        if not np.isfinite(self._null):
            raise FitError("Without an intercept this link has nowhere to start. Add one, or use the log link.")
        # Each column's price is inflated as its test statistic is, after Lumley and Scott (2015).
        z = stack.z[: len(first.y)]
        inflation = evidence.design_effects(z, stack.plain.at(z @ stack.start()).score / first.relative_weights)
        size = evidence.weights.sum() if counted else evidence.weights @ first.event
        price = np.log(np.maximum(size / inflation, 2)) if options.criterion == "bic" else np.full(width, 2.0)
        self._most = rows - 1
        if width >= rows:
            price, self._most = price + 2 * np.log(width), rows // 2
            message = (
                f"There are {width:,} columns and only {rows:,} rows, so chance alone would fill the model. "
                f"Each column costs 2 log({width:,}) more than in {options.criterion.upper()}, as in the extended BIC."
            )
            self.events.append(Event("extended_criterion", message))
        self._prices, self._for_nuisance = price * inflation, price.max(initial=0) * stack.plain.n_nuisance
        # A likelihood with a dispersion counts rows, whatever they weigh.
        self._worth = evidence.weights.mean() if has_dispersion(stack.family) else 1.0
        # Below this deviance, every row's outcome is likelier than not.
        separated = 2 * np.log(2) * stack.weights.min() if stack.plain.can_separate else -np.inf
        self.search = Search(x, whole.deviance, _TOLERANCE * self._null / rows, min(separated, self._null / 2))
        self.model = self._shaped(self._fit(self.terms))
        self._dispersion = self._quasi_dispersion() if not stack.family.has_likelihood else None
        self.taken = list[_Step]()
        self._record("")

    def columns_of(self, terms: set[int]) -> set[int]:
        """The design columns of a model with these terms."""
        return {*range(self.stack.has_intercept), *(j for k in terms for j in self.columns[k])}

    def criterion(self, deviance: float, columns: np.ndarray) -> float:
        """Of a model with a coefficient for each of these columns."""
        plain, deviance = self.stack.plain, max(deviance, _EXACT * self._null)
        misfit = deviance / self._dispersion if self._dispersion else -2 * plain.loglik(deviance)
        return misfit * self._worth + self._prices[columns].sum() + self._for_nuisance

    def run(self) -> None:
        """Take steps until none lowers the criterion."""
        rows = self.stack.n_observations
        while True:
            needed = self._fixed.union(*(self._within[k] for k in self.terms))
            moves = {
                k: columns
                for k, within in enumerate(self._within)
                if (k not in needed if k in self.terms else within <= self.terms and k not in self._barred)
                if len(columns := self.columns_of(self.terms ^ {k})) <= self._most or k in self.terms
            }
            self.search.tolerance = max(_TOLERANCE * self.model.tangent.deviance / rows, _EXACT * self._null / 100)
            found = self.search.best(self.model, list(moves.values()), self.stack.start(), self.criterion)
            if found is None:
                return
            k, model = list(moves)[found[0]], found[1]
            if model.tangent.deviance < self.search.separated:
                if not self._gives_away(k):
                    return
                self._barred.add(k)
                continue
            self.terms ^= {k}
            self.model = self._shaped(model)
            self._record(f"{'add' if k in self.terms else 'drop'} {self.labels[k]}")

    def _gives_away(self, k: int) -> bool:
        """Whether a term separates the outcome by itself, or only in a model that has used up the rows. Says which."""
        name, alone = self.labels[k], self._fit(self._fixed | self._within[k] | {k})
        by_itself = k not in self.terms and alone.tangent.deviance < self.search.separated
        if by_itself:
            message = f"{name!r} is left out: it predicts the outcome perfectly. Check whether it gives it away."
        else:
            message = (
                f"The search ends before {name!r}: with it the outcome is predicted perfectly, and no term has a "
                "finite estimate. The model may have too many terms for these rows. Try criterion: bic, or the lasso."
            )
        self.events.append(Event("separation", message, warns=True))
        return by_itself

    def _fit(self, terms: set[int]) -> Model:
        model = self.search.fit(self.search.independent(sorted(self.columns_of(terms))), [self.stack.start()])
        assert model is not None  # its start is the null model's
        return model

    def _shaped(self, model: Model) -> Model:
        """The model with its own shape parameter. As in R, the next step's candidates are compared under that one."""

        def refit(model: Model) -> Model:
            self.search.deviance = self.stack.subsets([slice(None)])[1][0].deviance
            return self.search.fit(model.columns, [model.params]) or model

        return self.stack.settled(model, refit)

    def _quasi_dispersion(self) -> float:
        """Pearson's, from the whole model if the rows allow it: the criterion is then Lebreton's (1992) QAIC."""
        stack = self.stack
        model = self._fit(set(range(len(self.labels)))) if 2 * len(stack.names) < len(stack.first.y) else self.model
        statistics = self.search.deviance.describe(stack.z, model.params, 0)[0]
        return statistics["pearson_chi2"] / max(len(stack.first.y) - len(model.columns), 1)

    def _record(self, change: str) -> None:
        criterion = self.criterion(self.model.tangent.deviance, self.model.columns)
        self.taken.append(_Step(change, sorted(self.columns_of(self.terms)), self.model, criterion))

    def table(self) -> pd.DataFrame:
        """A row for the start, and one for each step."""
        last, rows = len(self.taken) - 1, []
        for k, (change, _, model, criterion) in enumerate(self.taken):
            size = len(model.columns) - self.stack.has_intercept
            rows.append((k, change, size, model.tangent.deviance, k == last, criterion))
        return pd.DataFrame(rows, columns=["step", "change", "n_terms", "deviance", "chosen", self.options.criterion])


def _fit_columns(
    family: Family, x: np.ndarray, names: Sequence[str], response: Response, columns: list[int]
) -> Estimate:
    """The family's own fit of some columns, with a coefficient of zero for each of the others."""
    if not columns and family.has_intercept:
        raise FitError("No term is worth its place, and the formula has no intercept. Add one, or `keep` a term.")
    estimate = family.fit(x.T[columns].T, [names[j] for j in columns], response)
    params, covariance = np.zeros(len(names)), np.zeros((len(names), len(names)))
    params[columns], covariance[np.ix_(columns, columns)] = estimate.params, estimate.covariance
    nuisance = estimate.nuisance | ({"centre": x.mean(axis=0)} if "centre" in estimate.nuisance else {})
    places = tuple(range(len(names)))
    return replace(
        estimate, terms=tuple(names), design_column=places, params=params, covariance=covariance, nuisance=nuisance
    )


def _refit(family: Family, x: np.ndarray, names: Sequence[str], response: Response, estimate: Estimate) -> Estimate:
    return _fit_columns(family, x, names, response, np.flatnonzero(estimate.params).tolist())


def _fit_table(shared: tuple[Fitter, list[int]], imputation: int) -> Estimate:
    fitter, columns = shared
    x, response = fitter.data(imputation)
    return _fit_columns(fitter.problem.family, x, fitter.coding.names, response, columns)


def _fit_tables(fitter: Fitter, steps: _Steps, workers: Workers) -> list[Estimate]:
    """Each table's fit of the last model that they can all be fitted with: one alone may be separated."""
    tables = range(fitter.imputed.m if fitter.imputed.fills else 1)
    while True:
        last = steps.taken[-1]
        try:
            return list(workers.map(_fit_table, (fitter, last.columns), tables, steps.stack.z.size))
        except FitError as error:
            if len(steps.taken) == 1:
                raise
            steps.taken.pop()
            message = f"The step {last.change!r} is taken back, since its model has no fit. {error.recorded}"
            steps.events.append(Event("separation", message, warns=True))


def _learn(fitter: Fitter, options: StepwiseOptions, workers: Workers) -> Selected:
    with one_blas_thread(), np.errstate(all="ignore"):
        stack = Stack(fitter)
        steps = _Steps(fitter, stack, options)
        steps.run()
    fitted, last = _fit_tables(fitter, steps, workers), steps.taken[-1]
    with one_blas_thread(), np.errstate(all="ignore"):
        noise = stack.noise(lambda: last.model.tangent.information(steps.search.x))
        noise *= fitted[0].statistics.get("dispersion", 1.0)
        along = stack.to_design(np.array([step.model.params for step in steps.taken]))
    estimates = [replace(each, covariance=noise, events=(*each.events, *steps.events)) for each in fitted]
    return Selected(
        tuple(estimates * (fitter.imputed.m // len(estimates))),
        what_was_kept(fitter.coding, last.columns),
        steps.table(),
        path_estimates(stack, along),
    )


STEPWISE = Fit(
    "Stepwise selection keeps the terms that earn their place. Intervals after it would be too narrow, so it has none.",
    _learn,
    StepwiseOptions,
    refit=_refit,
)
