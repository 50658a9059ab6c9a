"""One fold: learn everything on its training rows, then predict the rows that it holds out."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gapfit import variants
from gapfit.core.records import Failure
from gapfit.design.model_frame import Problem
from gapfit.evaluation.comparison.folds import Folds
from gapfit.evaluation.comparison.gain import indicator_gains
from gapfit.evaluation.comparison.labelled import as_compared, losses_of
from gapfit.evaluation.comparison.order import narrowed, not_begun, without
from gapfit.fitting import Fitter, Variant
from gapfit.scoring import build_scorer
from gapfit.scoring.separation import refit_with_prior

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
    """By name, the held-out rows' predictions and losses, or why there are none.

    `gains` is indexed by position in the frame, with a column for each indicator.
    """

    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    losses: dict[str, np.ndarray] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    gains: pd.DataFrame = field(default_factory=pd.DataFrame)


def run_fold(plan: ComparisonPlan, fold: int) -> Trial:
    """Try every variant and yardstick on one fold."""
    train, test = plan.folds.train[fold], plan.folds.test[fold]
    training = {
        extra: without(problem, not_begun(problem, train)).with_table(problem.table.take(train))
        for extra, problem in plan.problems.items()
    }
    held_out = {extra: problem.table.take(test) for extra, problem in plan.problems.items()}
    family, response, trial = training[()].family, training[()].response(held_out[()]), Trial()
    for name, variant in (plan.variants | plan.yardsticks).items():
        try:
            problem, table = training[variant.extra_columns()], held_out[variant.extra_columns()]
            variant = narrowed(variant, plan.problems[()].formula, problem.formula)
            if name in plan.yardsticks:
                problem = _for_yardstick(problem, variant)
            if name == plan.gain_variant and not problem.formula.random:  # the gain needs the model's own covariance
                problem = replace(problem, study=problem.study.model_copy(update={"errors": "model"}))
            imputed = variants.impute(problem, variant)
            fitter = Fitter(problem, variant, imputed, dependence=plan.folds.dependence.take(train))
            fits = refit_with_prior(fitter, fitter.fit())
            scorer = as_compared(build_scorer(fitter, fits), plan.folds.predicts)
            predictions, estimate = scorer.predict(table), scorer.estimate
            if name == plan.gain_variant:
                some = np.arange(0, len(test), 1 + sum(map(len, plan.folds.test)) // _GAIN_ROWS)
                gains = indicator_gains(scorer, fitter, fits.estimates[0], table.take(some), response.take(some))
                trial = replace(trial, gains=pd.DataFrame(gains, index=test[some]))
            trial.predictions[name] = predictions
            trial.losses[name] = losses_of(family, response, predictions, estimate)
        except Exception as error:
            failure = Failure.of(error, f"fold {fold + 1} of {name!r}")
            trial.failures[name] = replace(failure, message=f"In fold {fold + 1}: {failure.message}")
    return trial


def _for_yardstick(problem: Problem, yardstick: Variant) -> Problem:
    """The problem under its family's default link, which any learner takes, unless the exposure needs the study's.

    It has no random term, so a yardstick never reads the group.
    """
    study = problem.study if problem.study.exposure else problem.study.model_copy(update={"link": None})
    yardstick.fit_options.check(study)
    return replace(problem, study=study, formula=replace(problem.formula, random=None))
