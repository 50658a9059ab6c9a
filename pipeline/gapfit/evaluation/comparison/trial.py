"""One fold: learn everything on its training rows, then predict the rows that it holds out."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gapfit import variants
from gapfit.core.records import Failure
from gapfit.design.model_frame import Problem
from gapfit.evaluation.comparison.folds import Folds
from gapfit.evaluation.comparison.gain import indicator_gains
from gapfit.evaluation.comparison.labelled import as_compared
from gapfit.evaluation.comparison.order import narrowed, not_begun, without
from gapfit.evaluation.figures import HeldOut
from gapfit.evaluation.predicted import Predicted, is_scored, losses_of
from gapfit.fitting import Fitter, Variant
from gapfit.models import Response
from gapfit.scoring import build_scorer
from gapfit.scoring.separation import refit_with_prior
from gapfit.table import Column, Table

_GAIN_ROWS = 20_000  # over all folds; the gain costs one prediction of each for every incomplete column


@dataclass(frozen=True)
class ComparisonPlan:
    """What the folds share. `problems` has each variant's problem, under its extra columns."""

    problems: dict[tuple[str, ...], Problem]
    variants: dict[str, Variant]
    yardsticks: dict[str, Variant]
    folds: Folds

    @property
    def gain_variant(self) -> str | None:
        """The first variant that reads blanks as evidence, and has the covariance that the gain needs."""
        return next(
            (name for name, v in self.variants.items() if v.method.informative and v.fit.maximizes_likelihood), None
        )


@dataclass(frozen=True)
class Trial:
    """By name, the held-out rows' predictions, or why there are none.

    `flat` has the rows' losses if each were given the mean of those predictions.
    `gains` is indexed by position among all the folds' held-out rows, with a column for each indicator.
    """

    predicted: dict[str, Predicted] = field(default_factory=dict)
    flat: dict[str, np.ndarray] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    gains: pd.DataFrame = field(default_factory=pd.DataFrame)


def run_fold(plan: ComparisonPlan, fold: int) -> Trial:
    """Try every variant and yardstick on one fold."""
    train, test = plan.folds.train[fold], plan.folds.test[fold]
    trains, tests = plan.folds.shares(fold)
    training = {
        extra: without(problem, not_begun(problem, train)).with_table(_part(problem, train, trains))
        for extra, problem in plan.problems.items()
    }
    held_out = {extra: _part(problem, test, tests) for extra, problem in plan.problems.items()}
    family, response, trial = training[()].family, training[()].response(held_out[()]), Trial()
    for name, variant in (plan.variants | plan.yardsticks).items():
        try:
            problem, table = training[variant.extra_columns()], held_out[variant.extra_columns()]
            variant = narrowed(variant, plan.problems[()].formula, problem.formula)
            if name in plan.yardsticks:
                problem = _for_yardstick(problem, variant)
            if not variant.method.multiple:
                problem = _with_plain_errors(problem)
            imputed = variants.impute(problem, variant)
            fitter = Fitter(
                problem,
                variant,
                imputed,
                dependence=plan.folds.dependence.take(train),
                known_weighting=plan.folds.weighting,
            )
            fits = refit_with_prior(fitter, fitter.fit())
            scorer = as_compared(build_scorer(fitter, fits), plan.folds.predicts)
            predictions, estimate = scorer.predict(table), scorer.estimate
            if name == plan.gain_variant:
                some = np.arange(0, len(test), 1 + sum(map(len, plan.folds.test)) // _GAIN_ROWS)
                gains = indicator_gains(scorer, fitter, fits.estimates[0], table.take(some), response.take(some))
                trial = replace(trial, gains=pd.DataFrame(gains, index=some + sum(map(len, plan.folds.test[:fold]))))
            trial.predicted[name] = Predicted.of(family, response, predictions, estimate)
            trial.flat[name] = losses_of(family, response, _flat(response, predictions), estimate)
        except Exception as error:
            failure = Failure.of(error, f"fold {fold + 1} of {name!r}")
            trial.failures[name] = replace(failure, message=f"In fold {fold + 1}: {failure.message}")
    return trial


def _with_plain_errors(problem: Problem) -> Problem:
    """Unless an imputer reads it, a `cluster` moves only the errors. The gain needs the model's own."""
    return replace(problem, study=problem.study.model_copy(update={"cluster": problem.study.group}))


def _flat(response: Response, predictions: np.ndarray) -> np.ndarray:
    """The predictions without their skill: the same rate for every row."""
    if not is_scored(predictions).all():
        return predictions
    held = HeldOut(response, np.zeros(len(predictions), np.intp), None)
    return np.multiply.outer(held.exposure, held.weights @ predictions / held.base.sum())


def _part(problem: Problem, rows: np.ndarray, shares: np.ndarray) -> Table:
    """Some rows, each with a share of its weight."""
    table, name = problem.table.take(rows), problem.study.weights
    if name is None or (shares == 1).all():
        return table
    return Table({**table.columns, name: Column(name)}, {**table.values, name: table.numbers(name) * shares}, len(rows))


def _for_yardstick(problem: Problem, yardstick: Variant) -> Problem:
    """The problem under its family's default link, which any learner takes, unless an offset needs the study's.

    It has no random term, so a yardstick never reads the group.
    """
    study = problem.study if problem.response().offset is not None else problem.study.model_copy(update={"link": None})
    yardstick.fit_options.check(study)
    return replace(problem, study=study, formula=replace(problem.formula, random=None))
