import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapfit.core import formats
from gapfit.plots.labels import shorten_each


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (12345.678, "12,346"),
        (-0.5, "−0.5000"),
        (0.00012344, "0.0001234"),
        (5.6e-6, "5.600e−6"),
        (9.99996, "10.00"),
        (3e12, "3.000e12"),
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


def test_long_names_that_differ_in_the_middle_stay_apart():
    names = [f"bureau_attribute_number_{number}_over_the_last_12_months" for number in (7, 14, 140)]
    short = shorten_each([*names, "age"])
    assert len(set(short)) == 4
    assert short[-1] == "age"


@given(st.lists(st.text(max_size=80), max_size=4), st.integers(20, 40))
def test_a_shortened_name_fits_on_one_line(names, most):
    assert all(len(name) <= most and "\n" not in name for name in shorten_each(names, most))
