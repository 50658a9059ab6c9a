"""Binomial and Poisson mixed models by the Laplace approximation, as in lme4's `glmer` (Bates and others 2015)."""

from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from gapfit.core.linalg import invert
from gapfit.errors import FitError
from gapfit.models.base import Response
from gapfit.models.columns import row_blocks
from gapfit.models.mixed.kernels import LINKS, laplace_groups, row_terms
from gapfit.models.mixed.search import NO_MAXIMUM, climb
from gapfit.models.mixed.solution import START, Solution, require_identified
from gapfit.models.mixed.sums import GroupedRows, Marginal, by_entry, unit_matrices

_NUDGE = 1e-5  # for derivatives by differences: on the link's scale, or as a share of a variance
_RIDGE = 1e-10


class Likelihood:
    """The approximate likelihood of some rows. `separated` says that some coefficients run off to infinity."""

    def __init__(self, rows: GroupedRows, response: Response, link: str, separated: bool = False) -> None:
        self.rows, self.link, self.separated = rows, LINKS.index(link), separated
        self.y, self.weights = np.array(response.y, np.float64), np.array(response.weigh(np.ones(len(response.y))))
        self.offset = 0.0 if response.offset is None else response.offset
        self.order = np.argsort(rows.codes, kind="stable")
        self.starts = np.append(0, np.bincount(rows.codes, minlength=rows.size).cumsum())
        self.modes = np.zeros((rows.size, rows.z.shape[1]))

    def at(self, coefficients: np.ndarray, covariance: np.ndarray) -> "_Laplace":
        """The likelihood at some parameters. The search for the modes starts from those of the last call."""
        position = _Laplace(self, coefficients, covariance)
        if np.isfinite(position.loglik):
            self.modes = position.modes
        return position

    def steady(self, information: np.ndarray) -> np.ndarray:
        """Information about the coefficients that can be inverted, even along a direction that has lost it all."""
        return information + _RIDGE * np.diag(np.abs(information.diagonal())) if self.separated else information


class _Laplace:
    """The likelihood and its derivatives at some coefficients and covariance."""

    def __init__(self, model: Likelihood, coefficients: np.ndarray, covariance: np.ndarray) -> None:
        self.model, self.coefficients, self.covariance = model, coefficients, covariance
        rows, (values, vectors) = model.rows, np.linalg.eigh(covariance)
        root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        self.fixed, self.modes = rows.columns.times(coefficients) + model.offset, model.modes.copy()
        logliks, self.scores, self.gradients = laplace_groups(
            model.link, model.y, model.weights, self.fixed, rows.z, model.order, model.starts, root, self.modes
        )
        self.loglik, self.effects = logliks.sum(), self.modes @ root
        self.gradient = np.append(rows.columns.project(self.scores), by_entry(self.gradients.sum(axis=0)))

    def terms(self, shift: float = 0.0) -> np.ndarray:
        """The weighted `row_terms` at the modes, or with the linear predictor shifted from there."""
        model = self.model
        return model.weights * row_terms(model.link, model.y, self.fixed + model.rows.spread(self.effects) + shift)

    @cached_property
    def marginal(self) -> Marginal:
        """The linear mixed model that stands in for this one near the modes."""
        marginal = Marginal(self.model.rows.sums(self.terms()[1]), self.covariance)
        marginal.xx = self.model.steady(marginal.xx)
        return marginal

    def information(self) -> np.ndarray:
        return block_diag(self.marginal.xx, self.marginal.unrestricted_information)

    def coefficient_information(self) -> np.ndarray:
        """Minus the second derivatives in the coefficients, with the modes and the determinants moving along."""
        rows, conditional = self.model.rows, self.marginal.conditional
        z, codes, q = rows.z, rows.codes, len(self.covariance)
        observed, expected, slope = self.terms()
        observed_slope, _, bend = (self.terms(_NUDGE) - self.terms(-_NUDGE)) / (2 * _NUDGE)
        exact = self.marginal if np.array_equal(observed, expected) else Marginal(rows.sums(observed), self.covariance)
        spread = sum(z[:, k] * rows.spread(conditional[:, k]) for k in range(q))
        shift = exact.conditional @ rows.total(z, (-slope * spread / 2)[:, None])
        curvature = bend * spread / 2 + observed_slope * rows.spread(shift[:, :, 0])
        # `follow` is how far each group's mode gives way to a change in the coefficients.
        follow, information = self.covariance @ exact.zx, exact.xx.copy()
        for some in row_blocks(len(z), rows.columns.size * q):
            net = rows.columns.block(some) - np.einsum("nq,nqp->np", z[some], follow[codes[some]])
            information += net.T @ (net * curvature[some, None])
        pairs = (z[:, :, None] * z[:, None, :]).reshape(len(z), q * q) * slope[:, None]
        changes = (rows.total(pairs) - rows.total(pairs, z) @ follow).reshape(rows.size, q, q, rows.columns.size)
        changes = np.einsum("gab,gbcp->gacp", conditional, changes)
        return self.model.steady(information - np.tensordot(changes, changes, ((0, 1, 2), (0, 2, 1))) / 2)

    def observed_information(self, directions: np.ndarray) -> np.ndarray:
        """Minus the second derivatives in the coefficients, then along some `directions` of the covariance."""
        p, upper = len(self.coefficients), np.triu_indices(len(self.covariance))
        nudged = [self.model.at(self.coefficients, self.covariance + _NUDGE * each).gradient for each in directions]
        changes = (self.gradient - np.reshape(nudged, (-1, len(self.gradient)))) / _NUDGE
        own = changes[:, p:] @ directions[:, upper[0], upper[1]].T
        return np.block([[self.coefficient_information(), changes[:, :p].T], [changes[:, :p], (own + own.T) / 2]])


def fit_laplace(model: Likelihood, coefficients: np.ndarray) -> Solution:
    """Fit, from the `coefficients` of the model without its random term. Errors allow for the estimated covariance."""
    rows, p, q = model.rows, len(coefficients), model.rows.z.shape[1]
    groups, upper = int(np.count_nonzero(np.diff(model.starts))), np.triu_indices(q)
    with np.errstate(all="ignore"):
        first = model.at(coefficients, START * np.eye(q))
        require_identified(first.marginal.information, first.marginal)
        noise = groups / first.terms()[1].sum()
        best = climb(model.at, coefficients, first.covariance, noise, groups)
    require_identified(best.marginal.information, best.marginal)
    directions, bending = _free_directions(best.covariance, best.gradients.sum(axis=0), noise)
    along, information = directions[:, upper[0], upper[1]], best.observed_information(directions)
    information[p:, p:] += bending
    inverse, restricted = invert(information), invert(best.marginal.information)
    if not inverse.diagonal()[:p].all():
        raise FitError(NO_MAXIMUM)
    # At the boundary, the curvature says nothing of how far the covariance could be from it.
    interior = len(along) == len(upper[0]) and inverse.diagonal().all()

    def influence() -> np.ndarray:
        return np.hstack([rows.total(best.scores[:, None])[:, 0], by_entry(best.gradients) @ along.T]) @ inverse[:, :p]

    return Solution(
        coefficients=best.coefficients,
        inverse=inverse[:p, :p],
        covariance=best.covariance,
        dispersion=None,
        uncertainty=along.T @ inverse[p:, p:] @ along if interior else restricted,
        restricted=restricted,
        shortfall=restricted @ (best.gradient[p:] + by_entry(best.marginal.absorbed.sum(axis=0)) / 2),
        effects=best.effects,
        marginal=best.marginal,
        loglik=best.loglik,
        influence=influence,
    )


def _free_directions(covariance: np.ndarray, gradient: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The k ways in which a covariance can move to both sides, shape (k, q, q), and the information that bending adds.

    A singular one can stretch within its range, and turn. As it turns it bends, into directions in which the
    likelihood still has a `gradient`.
    """
    values, vectors = np.linalg.eigh(covariance)
    free, q = values > 1e-9 * (noise + values[-1]), len(values)
    spanned, null = vectors[:, free], vectors[:, ~free] * np.sqrt(noise)
    sums = unit_matrices(int(free.sum())).sum(axis=1) @ (spanned * np.sqrt(values[free] + noise)).T
    turns = np.einsum("ar,bn->rnab", spanned * np.sqrt(values[free]), null).reshape(-1, q, q)
    bending = np.kron(np.eye(int(free.sum())), -null.T @ (gradient + gradient.T) @ null)
    directions = np.concatenate([sums[:, :, None] * sums[:, None, :], turns + turns.transpose(0, 2, 1)])
    return directions, np.pad(bending, (len(sums), 0))
