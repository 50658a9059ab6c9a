from itertools import product

from hypothesis import example, given
from hypothesis import strategies as st

from gapfit.plots.labels import shorten_each

PARTS = list(product(("revolving", "mortgage"), ("maximum", "minimum"), (3, 36)))
NAMES = [f"bureau_{kind}_accounts_{what}_balance_in_the_last_{n}_months_as_reported" for kind, what, n in PARTS]


def test_a_label_keeps_each_word_that_tells_its_name_apart():
    labels = shorten_each([*NAMES, "age"], 26)
    assert labels.pop() == "age"
    assert all(label.endswith(f"{kind}…{what}…{n}…") for label, (kind, what, n) in zip(labels, PARTS, strict=True))


def test_a_label_is_not_mistaken_for_a_name_that_the_plot_leaves_out():
    assert shorten_each(NAMES[:2], 26, among=NAMES) == shorten_each(NAMES, 26)[:2]


def test_a_column_and_its_blanks_have_different_labels():
    labels = shorten_each([*NAMES, *(f"{name} Is Missing" for name in NAMES)])
    assert ["Missing" in label for label in labels] == [False] * len(NAMES) + [True] * len(NAMES)


WORDS = st.sampled_from(
    ["balance", "balances", "_", " ", "  ", "12", "X", "x" * 30, "…", "#1", "\n", "\U0010fffd", "[a]"]
)


@given(st.lists(st.lists(WORDS, max_size=12).map("".join) | st.text(max_size=60), max_size=8), st.integers(16, 40))
@example(["a b", "a  b", "a b #1", "_" * 60, "_" * 61], 20)
def test_different_names_get_different_labels_that_fit_on_one_line(names, most):
    labels = shorten_each(names, most)
    assert len(set(labels)) == len(set(names)) == len(set(zip(names, labels, strict=True)))
    assert all(len(label) <= most and "\n" not in label for label in labels)
