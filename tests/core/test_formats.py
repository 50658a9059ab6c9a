import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapfit.core import formats


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (12345.678, "12,346"),
        (-0.5, "−0.5000"),
        (0.00012344, "0.0001234"),
        (5.6e-6, "5.600e−6"),
        (9.99996, "10.00"),
        (1.04e10, "10,400,000,000"),
        (3e13, "3.000e13"),
        (-0.0, "0"),
        (-math.inf, "−∞"),
        (math.nan, "–"),
    ],
)
def test_numbers(value, text):
    assert formats.number(value) == text


@given(st.floats(1e-12, 1e12), st.sampled_from([-1, 1]))
def test_a_number_keeps_four_digits_at_any_scale(size, sign):
    written = formats.number(sign * size)
    assert float(written.replace("−", "-").replace(",", "")) == pytest.approx(sign * size, rel=5.01e-4, abs=0)


def test_a_share_is_never_rounded_to_none_or_all():
    assert [formats.percent(share) for share in (0, 1e-5, 0.2126, 0.99999, 1)] == [
        "0.0%", "<0.1%", "21.3%", ">99.9%", "100.0%",
    ]  # fmt: skip
