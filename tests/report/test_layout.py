"""The report of 60 long, similar names and an outcome in money, in a browser and on paper."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from playwright.sync_api import sync_playwright

import gapfit
from gapfit.plots.layout import WIDTH, png
from gapfit.report import blocks
from gapfit.report.blocks import Cell, table
from gapfit.report.page import render_page
from gapfit.report.summaries import summarize
from outside import program

KINDS, FIGURES = ("revolving", "instalment", "mortgage"), ("maximum", "minimum", "average", "overdue")
NAMES = [
    f"bureau_{kind}_accounts_{figure}_balance_in_the_last_{months}_months_as_reported"
    for kind, figure, months in product(KINDS, FIGURES, (3, 6, 12, 24, 36))
]
PAPER = 695  # pixels between the margins of A4
CUT_OFF = """[document.documentElement, ...document.querySelectorAll('.table .scroll, .card, dd')]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.textContent.slice(0, 80))"""


@pytest.fixture(scope="module")
def figures():
    return []


@pytest.fixture(scope="module")
def wide(figures):
    rng = np.random.default_rng(0)
    values = pd.DataFrame(rng.normal(30_000, 9_000, (400, len(NAMES))), columns=NAMES)
    blank = rng.random(values.shape) < 0.03
    loss = values.iloc[:, :4].sum(axis=1) + 90_000 * blank[:, 0] + rng.normal(0, 20_000, 400)
    frame = values.mask(blank).assign(loss=loss)
    analysis = gapfit.analyze(frame, "loss ~ .", variants=["informative", "mean"], comparison={"folds": 2})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "png", lambda figure: figures.append(figure) or png(figure))
        analysis.report()
    return analysis


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="module")
def page(browser, wide):
    page = browser.new_page()
    page.set_content(wide.report().html)
    return page


def view(page, width, media="screen"):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 900})


def sheets(page):
    page.emulate_media(media="print")
    return len(re.findall(rb"/Type /Page\b", page.pdf(format="A4")))


def test_each_label_in_a_plot_can_be_only_one_column(wide, figures):
    labels = {text.get_text() for figure in figures for text in figure.findobj(Text) if "…" in text.get_text()}
    assert len(labels) > 40
    for label in labels:
        pattern = ".*".join(rf"(?<!\d){re.escape(part)}(?!\d)" for part in label.strip().split("…") if part)
        assert sum(bool(re.search(pattern, f"{name} Is Missing")) for name in NAMES) == 1, label


def test_no_label_runs_off_its_plot(wide, figures):
    for figure in figures:
        texts = [text for ax in figure.axes for text in ax.texts if "…" in text.get_text()]
        renderer = FigureCanvasAgg(figure).get_renderer()
        spans = {text.get_text(): text.get_window_extent(renderer).intervalx / figure.bbox.width for text in texts}
        assert {label: span for label, span in spans.items() if span[0] < 0 or span[1] > 1} == {}


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (400, "screen"), (PAPER, "print")])
def test_nothing_is_cut_off(page, width, media):
    view(page, width, media)
    assert page.evaluate(CUT_OFF) == []


def test_the_plots_can_be_read_in_a_narrow_window(page, figures):
    view(page, 400)
    points = min(text.get_fontsize() for figure in figures for text in figure.findobj(Text) if text.get_text())
    pixels = page.evaluate("Math.min(...[...document.images].map(image => image.width))")
    assert points / 72 * pixels / WIDTH >= 10


def test_a_search_finds_a_name_in_every_row_that_has_it(page):
    view(page, 1280)
    found, held = page.evaluate(
        """name => {
            const rows = new Set();
            while (find(name)) rows.add(getSelection().anchorNode.parentElement.closest('tr'));
            rows.delete(null);
            const every = [...document.querySelectorAll('tr')];
            return [rows.size, every.filter(row => row.textContent.includes(name)).length];
        }""",
        NAMES[-1],
    )
    assert found == held > 5


def test_the_main_part_prints_in_full_and_the_appendix_says_what_it_leaves_out(page):
    view(page, PAPER, "print")
    printed = "part => [...document.querySelectorAll(part + ' tbody tr')].map(row => row.checkVisibility())"
    assert all(page.evaluate(printed, "main > .numbered"))
    notes = page.locator(".unprinted:visible").all_inner_texts()
    left_out = sum(int(note.split()[0].replace(",", "")) for note in notes)
    assert left_out == page.evaluate(printed, "#appendix").count(False) > 0
    page.evaluate("document.getElementById('every-row').click()")
    assert all(page.evaluate(printed, "#appendix"))
    page.evaluate("document.getElementById('every-row').click()")


def test_the_coefficients_start_by_the_second_of_few_sheets(browser, page, wide):
    assert sheets(page) < 30
    top = browser.new_page()
    html = wide.report().html
    top.set_content(html[: html.index(">Intercept<")] + ">Intercept")
    assert top.locator("h4").last.inner_text().startswith("Coefficients of")
    assert sheets(top) <= 2


def test_money_has_no_exponent(wide):
    summaries = [summarize(stage, wide._walk) for stage in wide._walk.stages]
    texts = [wide.report().html, *(text for each in summaries for text in (each.texts | each.markdown).values())]
    said = re.sub(r"base64,[\w+/=]*", "", " ".join([*texts, repr(wide), repr(wide.comparison())]))
    assert re.search(r"is \d+,\d{3} when it is blank", said)
    assert not re.findall(r"\de\+\d+|\d\.\d+e\d+", said)


def test_the_fingerprint_follows_every_figure():
    pages = [render_page("", "", {}, {"A": table("B", {"C": [Cell(figure)]})}) for figure in ("1.0", "1.0", "1.1")]
    first, again, other = (set(re.findall(r"Report ([0-9a-f]{12})", page)) for page in pages)
    assert len(first) == 1 and first == again != other
