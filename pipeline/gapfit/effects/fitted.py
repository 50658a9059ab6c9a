"""One variant's fits, with the rows and the design that they belong to."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gapfit import variants
from gapfit.design import Coding
from gapfit.design.formula import columns_of
from gapfit.effects.axes import Axis, learn_axes
from gapfit.effects.mixed import GroupSums
from gapfit.effects.scales import Predictor
from gapfit.errors import StudyError
from gapfit.fitting import Fits, Fitter
from gapfit.imputation import Imputed, Options
from gapfit.imputation.completed import fills_in_rows
from gapfit.models import Estimate
from gapfit.pooling.terms import complete_data_df
from gapfit.scoring import Scorer, build_scorer
from gapfit.scoring.building import why_unscorable
from gapfit.table import Table


class Fitted:
    """What contrasts, means, predictions and relativities are computed from."""

    def __init__(self, fitter: Fitter, fits: Fits) -> None:
        self.fitter, self.fits, self.estimates = fitter, fits, fits.estimates
        self.problem, self.study, self.family = fitter.problem, fitter.problem.study, fitter.problem.family
        self.is_linear = fitter.variant.fit.is_linear
        self._sums: dict[int, GroupSums] = {}
        self._aliases: dict[int, np.ndarray] = {}

    def require_coefficients(self, what: str) -> None:
        """Refuse a model that has none."""
        if not self.is_linear:
            raise StudyError(
                f"{self.fits.variant!r} is a {self.fits.fit} model, which has no coefficients and so no {what}. "
                "means() and predict() show what it does, or name another variant."
            )

    def require_predictions(self) -> None:
        """Refuse a model that makes none."""
        if why := why_unscorable(self.study):
            raise StudyError(f"{why} contrast() combines its terms.")

    @property
    def coding(self) -> Coding:
        assert self.fits.coding is not None
        return self.fits.coding

    @cached_property
    def scorer(self) -> Scorer:
        return build_scorer(self.fitter, self.fits)

    @cached_property
    def predictors(self) -> list[Predictor]:
        """One for each completed table. A registered family that predicts in some other way is refused."""
        each = [Predictor(self.family, estimate, len(self.coding.terms)) for estimate in self.estimates]
        if self.fitter.variant.method.estimate:  # its parameters are laid out as the method's, not the family's
            return each
        x = self.coding.matrix(self.problem.table.take(self.spaced(5)), strict=False)
        ours, theirs = each[0].at(x @ each[0].slopes).value, self.family.predict(x, self.estimates[0])
        if not np.allclose(ours.ravel(), theirs.ravel(), rtol=1e-6, equal_nan=True):
            raise StudyError(
                f"The predictions of {self.family.title} are not the inverse link of its linear predictor, so their "
                "errors are not known. Use contrast(), or a scorer."
            )
        return each

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The levels whose probabilities are predicted; none where a prediction is one number."""
        return () if self.family.inverse_link else self.problem.table.columns[str(self.problem.outcome)].levels

    @cached_property
    def rows(self) -> np.ndarray:
        """Positions of the rows that were fitted. A method's own likelihood may also use those with no outcome."""
        count = self.problem.table.n_rows
        return np.arange(count) if self.estimates[0].n_rows == count else np.flatnonzero(self.fitter.rows)

    @cached_property
    def axes(self) -> list[Axis]:
        """The model's variables, each with its levels."""
        return learn_axes(self.fitter.outline, self.coding, self.fitter.averages)

    @cached_property
    def imputed(self) -> Imputed:
        """The fills. A method that completes no table has the conditional means of its normal model."""
        fitter, holed = self.fitter, set(self.problem.incomplete).intersection(self.problem.formula.predictors)
        if holed and fitter.variant.method.estimate and fitter.variant.method.impute is None:
            from gapfit.imputation.joint_normal.em import EM

            return variants.impute(self.problem, replace(fitter.variant, method=EM, options=Options()))
        return fitter.imputed

    def tables(self, rows: np.ndarray | None = None) -> Iterator[Table]:
        """Each completed table, in the fitted rows or in those at some positions."""
        rows, whole = self.rows if rows is None else rows, self.problem.table
        observed = whole.take(rows) if len(rows) < whole.n_rows else whole
        imputed = fills_in_rows(self.imputed, whole, rows)
        return (imputed.complete(observed, i) for i in range(len(self.estimates)))

    @cached_property
    def offset_columns(self) -> tuple[str, ...]:
        """The source columns that the offset is made from."""
        return tuple(dict.fromkeys([*filter(None, [self.study.exposure]), *columns_of(self.problem.formula.offsets)]))

    def offset(self, table: Table) -> np.ndarray:
        """What is added to each row's linear predictor, shape (n, 1), or (1, 1) if nothing is."""
        offset = self.problem.response(table).offset if self.offset_columns else None
        return np.zeros((1, 1)) if offset is None else offset[:, None]

    def weights(self, table: Table) -> np.ndarray:
        """Each row's weight, which is 1 if the study has none."""
        return self.problem.response(table).weigh(np.ones(table.n_rows))

    def spaced(self, count: int) -> np.ndarray:
        """Up to so many of the fitted `rows`, evenly spaced."""
        return self.rows[np.unique(np.linspace(0, len(self.rows) - 1, count).round().astype(np.intp))]

    def sums(self, imputation: int) -> GroupSums:
        """For a mixed model, the sums within groups of one completed table."""
        if imputation not in self._sums:
            self._sums[imputation] = GroupSums(self.family, self.estimates[imputation], *self.fitter.data(imputation))
        return self._sums[imputation]

    def complete_df(self, gradient: np.ndarray) -> np.ndarray:
        """Each quantity's degrees of freedom if nothing were missing, from its gradient, shape (q, k)."""
        df = complete_data_df(self.estimates)
        if self.estimates[0].random is None:
            return np.full(len(gradient), df.min(initial=np.inf))
        return self.sums(0).df(gradient, df)

    def aliases(self, imputation: int) -> np.ndarray:
        """The directions, shape (k, d), in which the parameters can move and change no fitted row's prediction."""
        estimate = self.estimates[imputation]
        if id(estimate) not in self._aliases:
            self._aliases[id(estimate)] = self._find_aliases(imputation, estimate)
        return self._aliases[id(estimate)]

    def _find_aliases(self, imputation: int, estimate: Estimate) -> np.ndarray:
        absent = np.array([term in estimate.undetermined and term not in estimate.separated for term in estimate.terms])
        directions = np.diag(absent * 1.0)
        if absent.any() and self.family.can_score and not self.fitter.variant.method.estimate:
            positions = self.predictors[imputation].positions
            aliased = absent[positions].all(axis=0)
            x = self.fitter.spanning_rows(imputation)
            combined, constant = _combinations(x, aliased, implied=not self.family.has_intercept)
            for own in positions:
                directions[np.ix_(own[~aliased], own[aliased])] = -combined
            if self.family.outcome == "ordered":
                directions[len(aliased) :, positions[0, aliased]] = constant
        return directions[:, absent]


def _combinations(x: np.ndarray, aliased: np.ndarray, implied: bool) -> tuple[np.ndarray, np.ndarray]:
    """How the aliased columns follow from the others, shape (others, aliased), and from a constant that is implied."""
    kept = np.column_stack([x[:, ~aliased], np.ones((len(x), int(implied)))])
    norms, targets = np.linalg.norm(kept, axis=0), x[:, aliased]
    norms[norms == 0] = 1
    parts = np.linalg.lstsq(kept / norms, targets, rcond=None)[0]
    parts = np.where(np.abs(parts) > 1e-7 * np.linalg.norm(targets, axis=0), parts, 0) / norms[:, None]
    return (parts[:-1], parts[-1]) if implied else (parts, np.zeros(parts.shape[1]))
