"""What a mixed model adds to a quantity's error: its own degrees of freedom, and the doubt about a group's effects."""

import numpy as np

from gapfit.models import Estimate, Family, Response
from gapfit.models.columns import add_rows, weighted_gram


class GroupSums:
    """Henderson's equations at one fit, in the working weights W. G is the covariance of the effects between groups.

    Attributes
    ----------
    conditional
        The covariance of each group's effects given the coefficients, (I + G Z'WZ)⁻¹ G, shape (groups, q, q).
    pull
        How far each group's effects fall as the coefficients rise, shape (groups, q, p).
    """

    def __init__(self, family: Family, estimate: Estimate, x: np.ndarray, response: Response) -> None:
        assert estimate.random is not None and response.group is not None
        self.random = random = estimate.random
        z, group, (size, q), p = random.grouping.z(x), response.group, random.effects.shape, x.shape[1]
        eta = x @ estimate.params[:p] + (z * random.effects[group]).sum(axis=1)
        curvature = family.derivatives(response, eta if response.offset is None else eta + response.offset)[1]
        weights = response.weigh(curvature) / (random.residual_variance or estimate.statistics.get("dispersion", 1.0))
        zz, zx = np.zeros((q, size, q)), np.zeros((q, size, p))
        for j, weighted in enumerate((z * weights[:, None]).T):
            add_rows(zz[j], group, z * weighted[:, None])
            add_rows(zx[j], group, x * weighted[:, None])
        zz, zx = zz.transpose(1, 0, 2), zx.transpose(1, 0, 2)
        shrink = np.linalg.inv(np.eye(q) + random.covariance @ zz)
        self.conditional = shrink @ random.covariance
        self.pull = self.conditional @ zx
        information = weighted_gram(x, weights) - zx.reshape(-1, p).T @ self.pull.reshape(-1, p)
        unit = 1 / np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), 1))
        self._covariance = np.linalg.pinv(information * np.outer(unit, unit), hermitian=True) * np.outer(unit, unit)
        scores = shrink.transpose(0, 2, 1) @ zx @ self._covariance
        products = [(a, b, scores[:, a].T @ scores[:, b]) for a, b in zip(*np.triu_indices(q), strict=True)]
        self._slopes = [product if a == b else product + product.T for a, b, product in products]
        if random.residual_variance:  # scaling all the components scales the covariance
            between = sum(value * slope for value, slope in zip(random.components, self._slopes, strict=False))
            self._slopes.append((self._covariance - between) / random.residual_variance)

    def df(self, gradient: np.ndarray, of_terms: np.ndarray) -> np.ndarray:
        """Satterthwaite's degrees of freedom for each row of `gradient`.

        They are corrected by as much as those of the terms in it were, so that a single term keeps its own.
        """
        p = len(self._covariance)
        gradient, shares = gradient[:, :p], gradient[:, :p] ** 2 * self._covariance.diagonal()
        with np.errstate(divide="ignore", invalid="ignore"):
            correction = np.nan_to_num(1 / of_terms[:p] - self._inverse_df(np.eye(p)))
            inverse = self._inverse_df(gradient) + shares @ correction / shares.sum(axis=1)
        most = max(of_terms[:p].max(initial=1), self.random.rows.sum() - p)
        return 1 / np.nan_to_num(inverse, nan=1).clip(1 / most, 1)

    def _inverse_df(self, gradient: np.ndarray) -> np.ndarray:
        variance, *slopes = (((gradient @ each) * gradient).sum(axis=1) for each in (self._covariance, *self._slopes))
        relative = np.column_stack(slopes) / variance[:, None]
        return ((relative @ self.random.uncertainty) * relative).sum(axis=1) / 2
