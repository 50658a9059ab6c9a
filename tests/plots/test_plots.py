import io
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

import gapfit
from gapfit import plots
from gapfit.errors import StudyError
from gapfit.evaluation.comparison import Comparison
from gapfit.example import loan_book
from gapfit.plots.layout import MISSING, OBSERVED, Layout, panels_height, png
from gapfit.plots.sketches import Sketches
from gapfit.plots.ticks import stamp_ticks

OF_PROFILE = ["missing_share", "gap_map", "patterns", "co_missingness", "outcome_by_missingness"]
OF_COMPARISON = ["comparison", "calibration", "lift", "roc", "actual_against_expected"]
TAKES = {
    **dict.fromkeys(OF_PROFILE, lambda analysis: analysis.profile()),
    **dict.fromkeys(["traces", "densities"], lambda analysis: analysis.imputations()),
    **dict.fromkeys(["coefficients", "effects", "missing_information"], lambda analysis: analysis),
    **dict.fromkeys(OF_COMPARISON, lambda analysis: analysis.comparison()),
    "tipping": lambda analysis: analysis.fits("chained"),
    "path": lambda analysis: analysis.fits("lasso"),
    "tree": lambda analysis: analysis.scorer("tree"),
    "simulation": lambda analysis: analysis.simulate(),
}


def draw(name, analysis):
    return getattr(plots, name)(TAKES[name](analysis))


def words(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def off_the_page(figure):
    figure.draw_without_rendering()
    texts = [*figure.texts, *(text for ax in figure.axes for text in ax.texts)]
    page = figure.bbox.padded(1)
    return [t.get_text() for t in texts if page.count_contains(t.get_window_extent().corners()) < 4]


@pytest.mark.parametrize("name", sorted({*plots.__all__} - {"by_group"}))  # that one is of a published model
def test_each_plot_is_a_figure_that_fits_its_page(name, loans):
    figure = draw(name, loans)
    assert isinstance(figure, Figure)
    assert figure.axes
    assert not off_the_page(figure)


@pytest.mark.parametrize("name", ["coefficients", "lift", "patterns"])
def test_stamped_ticks_are_the_same_pixels(name, loans):
    figure = draw(name, loans)
    usual = png(figure)
    stamp_ticks(figure)
    assert png(figure) == usual


@pytest.mark.parametrize("name", plots.__all__)
def test_the_wrong_result_is_named(name):
    with pytest.raises(StudyError, match="not a DataFrame"):
        getattr(plots, name)(pd.DataFrame())


def test_bars_are_the_shares_missing(loans):
    shares = loan_book(1_200)[["income", "debt_to_income", "home"]].isna().mean().sort_values(ascending=False)
    ax = plots.missing_share(loans.profile()).axes[0]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(list(shares))
    assert [text.get_text().strip() for text in ax.texts[:3]] == list(shares.index)


def test_each_pattern_stands_under_its_count():
    frame = pd.DataFrame({"a": [np.nan] * 7 + [1.0] * 13, "b": [2.0] * 17 + [np.nan] * 3})
    bars, grid = plots.patterns(gapfit.profile(frame)).axes
    red = [[to_hex(color) == MISSING for color in row] for row in grid.collections[0].get_array()]
    assert [bar.get_height() for bar in bars.patches] == [10, 7, 3]
    assert [text.get_text().strip() for text in grid.texts] == ["a", "b"]
    assert red == [[False, True, False], [False, False, True]]


def test_the_map_puts_a_run_of_holes_where_it_is():
    frame = pd.DataFrame({"full": np.arange(100.0), "late": [1.0] * 80 + [np.nan] * 20})
    stripes = plots.gap_map(gapfit.profile(frame)).axes[0].images[0].get_array()[0]
    assert [to_hex(color) == MISSING for color in stripes] == [False] * 16 + [True] * 4


def test_observed_is_blue_and_blank_is_red(loans):
    data = loan_book(1_200)
    lines = plots.outcome_by_missingness(loans.profile()).axes[0].lines
    first = {line.get_color(): line.get_xdata()[0] for line in lines}
    rates = data.groupby(data["debt_to_income"].isna())["default"].mean()
    assert first == pytest.approx({OBSERVED: rates[False], MISSING: rates[True]})


def test_a_coefficient_row_has_one_scale_for_all_variants(loans):
    ax = plots.coefficients(loans).axes[0]
    row = [text.get_text().strip() for text in ax.texts].index("income")
    dots = [line for line in ax.lines if line.get_linestyle() == "None"]
    drawn = [x for line in dots for x, y in line.get_xydata() if round(y) == row]
    income = loans.tidy().query("base_term == 'income'")
    assert drawn == pytest.approx(list(income["estimate"] / income[["conf_low", "conf_high"]].abs().max(axis=None)))


def test_a_small_chart_puts_its_values_at_its_ticks():
    grid = Sketches(Layout("", "", panels_height(6)), 6)
    chart = grid.frame(5, "", (0, 30_000), (-1, 1))
    places = {text.get_text(): text.get_transform().transform(text.get_position()) for text in grid.ax.texts}
    assert chart.transform((20_000, 1)) == pytest.approx((places["20k"][0], places["1"][1]))


def test_listwise_is_shown_as_unable_to_score(loans):
    assert words(plots.comparison(loans.comparison())).count("not scored") == 2


@pytest.mark.parametrize("name", [*OF_PROFILE, "traces", "densities", "coefficients", "missing_information"])
def test_odd_names_are_drawn_as_they_are_spelled(name, odd):
    with warnings.catch_warnings(action="error"):
        figure = draw(name, odd)
        assert not off_the_page(figure)
    if name != "traces":  # it shows only some columns
        assert all(spelling in words(figure) for spelling in (r"$\nope$", "_u", "a|b"))


def test_a_letter_that_no_font_has_is_shown_by_its_code():
    figure = plots.missing_share(gapfit.profile(pd.DataFrame({"a\U0010fffd": [1.0, np.nan]})))
    assert r"a\U0010fffd" in words(figure)


def test_wide_tables_keep_what_matters_and_count_the_rest():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 200))).add_prefix("A_RATHER_LONG_NAME_FOR_A_COLUMN_OF_DATA_")
    outcome = frame.iloc[:, 150] + rng.normal(size=600) / 10
    frame = frame.mask(rng.random(frame.shape) < np.where(np.arange(200) == 150, 0.5, 0.03))
    analysis = gapfit.analyze(frame.assign(y=outcome), "y ~ .", variants=["mean", "informative"])
    for name in [*OF_PROFILE, "coefficients"]:
        figure = draw(name, analysis)
        assert "more left out" in words(figure)
        assert figure.get_figheight() < 8
        assert not off_the_page(figure)
    assert "DATA_150" in plots.missing_share(analysis.profile()).axes[0].texts[0].get_text()


def test_with_nothing_to_show_a_plot_says_why():
    assert "No column has a hole." in words(plots.patterns(gapfit.profile(loan_book(50, holes=False))))
    assert "It has no outcome." in words(plots.lift(Comparison(reason="It has no outcome.")))


def test_threads_draw_the_same_picture_for_a_notebook(loans):
    profile = loans.profile()
    with ThreadPoolExecutor(4) as pool:
        pictures = set(pool.map(lambda _: plots.missing_share(profile)._repr_png_(), range(4)))
    assert len(pictures) == 1
    assert Image.open(io.BytesIO(pictures.pop())).convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_matplotlib_is_loaded_only_to_draw_and_pyplot_never():
    script = """
import sys, gapfit, gapfit.report.summaries, gapfit.report
assert "matplotlib" not in sys.modules
gapfit.plots.gap_map(gapfit.profile(gapfit.example.loan_book(50)[["income"]]))._repr_png_()
print("matplotlib" in sys.modules, "matplotlib.pyplot" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"
