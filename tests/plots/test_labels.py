from hypothesis import given
from hypothesis import strategies as st

from gapfit.plots.labels import shorten_each


def test_long_names_that_differ_in_the_middle_stay_apart():
    names = [f"bureau_attribute_number_{number}_over_the_last_12_months" for number in (7, 14, 140)]
    short = shorten_each([*names, "age"])
    assert len(set(short)) == 4
    assert short[-1] == "age"


@given(st.lists(st.text(max_size=80), max_size=4), st.integers(20, 40))
def test_a_shortened_name_fits_on_one_line(names, most):
    assert all(len(name) <= most and "\n" not in name for name in shorten_each(names, most))
