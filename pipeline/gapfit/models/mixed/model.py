"""Fit a mixed model to one completed table, and report it in the design's own columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import gammaln, stdtridf, stdtrit

from gapfit.core.linalg import ALIAS_TOLERANCE, ordered_cholesky
from gapfit.errors import FitError
from gapfit.models.base import Estimate, Family, Response, information_criteria
from gapfit.models.binomial import log_orderings
from gapfit.models.columns import Columns, add_rows
from gapfit.models.gaussian import Gaussian
from gapfit.models.glm import GeneralisedLinear
from gapfit.models.grouping import CONSTANT, Grouping, RandomFit, determines
from gapfit.models.mixed.laplace import Likelihood, fit_laplace
from gapfit.models.mixed.overdispersion import allow_for_overdispersion
from gapfit.models.mixed.reml import fit_reml
from gapfit.models.mixed.solution import Solution
from gapfit.models.mixed.sums import GroupedRows, unit_matrices
from gapfit.models.mixed.variances import variance_terms
from gapfit.models.poisson import Poisson
from gapfit.models.regression import symmetric


def fit_mixed(family: Family, x: np.ndarray, names: Sequence[str], response: Response, grouping: Grouping) -> Estimate:
    """The model with a random term: by REML for a gaussian outcome, else by the Laplace approximation.

    The fit without the term gives the start, and finds the terms that have no estimate. The variance terms follow
    the design's columns. `response.group` has each row's level.
    """
    assert isinstance(family, GeneralisedLinear) and response.group is not None
    plain = family.fit(x, names, replace(response, cluster=None))
    counts = np.bincount(response.group, minlength=grouping.size)
    _require_groups(family, response, grouping, counts)
    columns, z = Columns(x, names), grouping.z(x)
    turn = _standardizing(z, response.relative_weights, grouping)
    rows, start = GroupedRows(columns, z @ turn, response.group, grouping.size), columns.from_design(plain.params)
    if isinstance(family, Gaussian):
        y = response.y if response.offset is None else response.y - response.offset
        solution = fit_reml(rows, y, response.relative_weights, start)
    else:
        solution = fit_laplace(Likelihood(rows, response, family.link, bool(plain.separated)), start)
    dispersion, events = {}, plain.events
    if isinstance(family, Poisson):
        solution, dispersion["dispersion"], said = allow_for_overdispersion(
            solution, rows, response, bool(plain.separated)
        )
        events += said

    to_design, inverse = columns.to_design(), solution.inverse
    # Where there is no dispersion, a weight of 2 counts its row twice.
    n = len(x) * (max(response.mean_weight, 1) if solution.dispersion is None else 1)
    robust = _robust_covariance(family, response, grouping, solution)
    df = _satterthwaite(replace(solution, wider=()) if robust else solution, to_design, n - columns.size)
    if robust:
        inverse, df = robust[0], np.minimum(df, robust[1] - 1)
    random = _random_part(solution, turn, grouping, response.mean_weight, df, counts)
    terms = variance_terms(grouping, solution.dispersion is not None)
    values, gradients = map(np.array, zip(*(term.value(random.components) for term in terms), strict=True))
    params, effects = to_design @ solution.coefficients, rows.spread(solution.effects)
    return replace(
        plain,
        terms=(*plain.terms, *(term.name for term in terms)),
        design_column=(*plain.design_column, *(-1,) * len(terms)),
        params=np.append(params, values),
        covariance=symmetric(
            block_diag(to_design @ inverse @ to_design.T, gradients @ random.uncertainty @ gradients.T)
        ),
        df_residual=float(df.min(initial=n)),
        t_based=True,
        nuisance=dict.fromkeys(plain.nuisance, np.array(random.residual_variance)),
        statistics=_statistics(family, x, response, replace(plain, params=params), effects, solution, random)
        | dispersion,
        events=events,
        random=random,
    )


def _require_groups(family: Family, response: Response, grouping: Grouping, counts: np.ndarray) -> None:
    if np.count_nonzero(counts) < 2:
        raise FitError(f"All the rows fitted have the same {grouping.name!r}. Remove the random term.")
    single = family.support.is_probability and (response.trials is None or response.trials.max() == 1)
    if single and counts.max() == 1:
        raise FitError(
            f"Every {grouping.name!r} has one row, and a single yes or no cannot show how groups differ. "
            "Remove the random term, or group by a coarser column."
        )


def _standardizing(z: np.ndarray, weights: np.ndarray, grouping: Grouping) -> np.ndarray:
    """The matrix that makes the columns of `z` uncorrelated, with a mean square of 1. The fit is then free of units."""
    centring = np.eye(z.shape[1])
    if grouping.columns[0] == CONSTANT:
        centring[0, 1:] = -np.median(z[:, 1:], axis=0)
    centred = z @ centring
    factor, kept = ordered_cholesky(centred.T @ (centred * weights[:, None]) / len(z), ALIAS_TOLERANCE)
    for label in np.delete(grouping.labels, kept):
        raise FitError(
            f"{str(label)!r} is constant in the rows fitted, or follows from the other slopes, so it cannot vary by "
            f"{grouping.name!r}. Remove it from the random term."
        )
    return centring @ np.linalg.inv(factor).T


def _satterthwaite(solution: Solution, to_design: np.ndarray, spare: float) -> np.ndarray:
    """Each term's degrees of freedom: 2 over the variance of the log of its estimated variance.

    Maximum likelihood understates the variance between groups, the more so the more terms describe whole groups.
    The degrees of freedom are then lowered until the 95% interval is as wide as the restricted likelihood's,
    and as those that allow for overdispersion.
    """
    slopes = solution.marginal.sensitivity(to_design)
    if solution.dispersion is not None:
        slopes = np.column_stack([slopes, np.ones(len(slopes))])
    wobble = ((slopes @ solution.restricted) * slopes).sum(axis=1)
    df, understated = 2 / np.clip(wobble, 2 / max(spare, 1), 2), slopes @ solution.shortfall
    own, *others = (((to_design @ each) * to_design).sum(axis=1) for each in (solution.inverse, *solution.wider))
    understated = (1 + understated) * np.max([own, *others], axis=0) / np.maximum(own, 1e-300) - 1
    low = understated > 1e-6
    df[low] = stdtridf(0.975, stdtrit(df[low], 0.975) * np.sqrt(1 + understated[low]))
    return np.maximum(df, 1.0)


def _robust_covariance(
    family: Family, response: Response, grouping: Grouping, solution: Solution
) -> tuple[np.ndarray, int] | None:
    """The sandwich and its number of clusters, if the study asks for it or names clusters that are not the groups.

    A group is the least that can be left out, so clusters within groups give way to the groups.
    """
    group = response.group
    assert group is not None
    cluster = group if response.cluster is None else response.cluster
    whole, within = determines(group, cluster), determines(cluster, group)
    if whole and within and family.settings.errors != "robust":
        return None
    labels, codes = np.unique(cluster if whole else group, return_inverse=True)
    if len(labels) < 2:
        raise FitError("Robust errors need at least 2 clusters, but there is 1. Cluster on a finer column.")
    owner, totals = np.zeros(grouping.size, np.intp), np.zeros((len(labels), len(solution.inverse)))
    owner[group] = codes
    add_rows(totals, owner, solution.influence())
    return totals.T @ totals * len(labels) / (len(labels) - 1), len(labels)


def _random_part(
    solution: Solution, turn: np.ndarray, grouping: Grouping, mean_weight: float, df: np.ndarray, counts: np.ndarray
) -> RandomFit:
    """The solution's random part, for the columns as they were before `turn` standardized them."""
    scale, upper, marginal = solution.dispersion or 1.0, np.triu_indices(len(turn)), solution.marginal
    covariance = scale * turn @ solution.covariance @ turn.T
    # A variance v has the information Σw²/2, where a group's w is 1/(v + its noise). Near v, that falls off as if
    # every group had the w of Σw³/Σw².
    back = np.linalg.inv(turn)
    w = np.einsum("aj,gab,bj->gj", back, marginal.precision, back) / scale
    total = (w**2).sum(axis=0) / (w**3).sum(axis=0)
    noise = np.maximum(total - covariance.diagonal(), 1e-9 * total)
    varies = covariance.diagonal() > 1e-10 * noise
    covariance *= np.outer(varies, varies)
    jacobian = scale * (turn @ unit_matrices(len(turn)) @ turn.T)[:, upper[0], upper[1]].T
    residual = None if solution.dispersion is None else float(scale * mean_weight)
    if residual is not None:
        jacobian = np.block([[jacobian, covariance[upper][:, None]], [np.zeros(len(jacobian)), residual]])
    return RandomFit(
        grouping=grouping,
        covariance=covariance,
        residual_variance=residual,
        uncertainty=symmetric(jacobian @ solution.uncertainty @ jacobian.T),
        noise=noise,
        df=df,
        effects=np.where(varies, solution.effects @ turn.T, 0.0),
        effect_variances=varies * np.maximum(scale * np.einsum("ja,gab,jb->gj", turn, marginal.conditional, turn), 0),
        rows=counts,
    )


def _statistics(
    family: GeneralisedLinear,
    x: np.ndarray,
    response: Response,
    fixed: Estimate,
    effects: np.ndarray,
    solution: Solution,
    random: RandomFit,
) -> dict[str, float]:
    """The family's figures, for predictions that include the groups' `effects`."""
    deviance, null = (
        family.deviance(response).at(x @ fixed.params + effects).deviance,
        fixed.statistics["null_deviance"],
    )
    loglik = solution.loglik + log_orderings(response)
    if isinstance(family, Poisson):
        loglik -= response.weigh(gammaln(response.y + 1.0)).sum()
    figures = {
        "r_squared": 1 - deviance / null,
        "loglik": loglik,
        **information_criteria(loglik, len(solution.coefficients) + len(random.components), len(x)),
        "deviance": deviance,
        "null_deviance": null,
        "groups": int(np.count_nonzero(random.rows)),
    }
    return {name: float(value) for name, value in figures.items()}
