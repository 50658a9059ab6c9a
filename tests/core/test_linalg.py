"""The Cholesky routine, and what solves with it."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gapfit.core.linalg import ALIAS_TOLERANCE, invert, ordered_cholesky, solve_kept


@given(st.integers(0, 999), st.integers(-8, 8))
def test_the_later_of_aliased_columns_gets_zero_in_any_units(seed, exponent):
    a, b, c, y = np.random.default_rng(seed).normal(size=(4, 30))
    x, units = np.column_stack([a, b, a - b, c]), np.array([10.0**exponent, 1, 1, 1])
    scaled = x * units
    solution = solve_kept(ordered_cholesky(scaled.T @ scaled, ALIAS_TOLERANCE), y @ scaled)
    np.testing.assert_allclose(solution * units, np.insert(np.linalg.lstsq(x[:, [0, 1, 3]], y)[0], 2, 0), rtol=1e-8)


def test_an_inverse_has_zeros_for_a_column_with_no_variation():
    np.testing.assert_allclose(invert(np.diag([4.0, 0, 2])), np.diag([0.25, 0, 0.5]))
    assert invert(np.zeros((0, 0))).shape == (0, 0)
