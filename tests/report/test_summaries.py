import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import gapfit
from gapfit.example import loan_book
from gapfit.graph.walk import Walk
from gapfit.report import blocks
from gapfit.report.summaries import Summary, markdown_table, summarize
from gapfit.store import Manifest, Store

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def inlines(markdown):
    return [token.children for token in MARKDOWN.parse(markdown) if token.type == "inline"]


def cells(markdown):
    """Each cell's text, which must be nothing but text."""
    assert {token.type for cell in inlines(markdown) for token in cell} <= {"text"}
    return ["".join(token.content for token in cell) for cell in inlines(markdown)]


def summaries(analysis):
    return {stage: summarize(stage, analysis._walk) for stage in analysis._walk.stages}


@pytest.fixture(scope="module")
def each(loans):
    loans.report()  # diagnoses the imputations, as a stored run does
    return summaries(loans)


@given(st.text("ab *_`|\\<>![]()&#;~:/$\n-", max_size=20))
def test_any_text_stays_text(text):
    assert cells(markdown_table(pd.DataFrame({text: [text], "next": [1]}))) == [
        " ".join(text.split()), "next", " ".join(text.split()), "1",
    ]  # fmt: skip


def test_a_long_table_is_cut_and_counted():
    shown = cells(markdown_table(pd.DataFrame({"x": [np.nan, *np.arange(1, 1_200) / 3]})))
    assert shown[:3] == ["x", "–", "0.3333"]
    assert shown[-2:] == ["19.67", "And 1,140 more rows."]


def test_every_stage_has_plain_values_that_the_store_gives_back(each, tmp_path):
    store = Store(str(tmp_path), "study")
    for number, summary in enumerate(each.values()):
        assert summary.numbers
        assert summary.markdown or summary.texts
        assert all(type(value) in (int, float) and np.isfinite(value) for value in summary.numbers.values())
        titles = [*summary.numbers, *summary.texts, *summary.markdown]
        assert len(set(titles)) == len(titles)
        store.save(summary, Manifest("summary", f"{number:016x}", run="test"))
        assert store.load("summary", f"{number:016x}", Summary) == summary


def test_the_figures_are_those_of_the_data(each):
    data = loan_book(1_200)[["income", "debt_to_income", "home"]]
    assert each["raw"].row_count == each["design"].row_count == 1_200
    assert each["design"].schema["income Is Missing"] == "float64"
    assert each["raw"].numbers["Blank cells"] == loan_book(1_200).isna().sum().sum()
    assert each["imputed/chained"].numbers["Holes filled"] == data.isna().sum().sum()
    assert (
        each["profile"].numbers["Complete rows"] == each["fits/listwise"].numbers["Rows fitted"] == len(data.dropna())
    )
    assert each["report"].texts["For inference"] == "chained"


def test_every_plot_shows_on_an_asset_and_in_the_report(each, loans):
    pictures = {title: text for s in each.values() for title, text in s.markdown.items() if title.startswith("Plot: ")}
    assert len(pictures) == len({*gapfit.plots.__all__} - {"by_group"})  # that one is of a published model
    for text in pictures.values():
        [image], _note = inlines(text)
        assert image.attrs["src"] in loans.report().html


def test_a_stage_asks_only_for_its_ancestors(loans):
    class Watched(Walk):
        def obtain(self, stage):
            return loans._walk[stage.name]

    def lineage(name):
        return {name}.union(*map(lineage, loans._walk.stages[name].inputs))

    for name in loans._walk.stages:
        walk = Watched(loans.study, loans._walk.stages)
        summarize(name, walk)
        assert set(walk.results) <= lineage(name)


def test_a_picture_is_drawn_once(loans, each, monkeypatch):
    monkeypatch.setattr(blocks, "png", lambda figure: pytest.fail("It was drawn again."))
    assert summaries(loans) == each


def test_odd_names_make_no_markup(odd, odd_names):
    shown = set()
    for summary in summaries(odd).values():
        for title, text in summary.markdown.items():
            tokens = [token for cell in inlines(text) for token in cell]
            allowed = {"image", "text"} if title.startswith("Plot: ") else {"text", "strong_open", "strong_close"}
            assert {token.type for token in tokens} <= allowed
            shown |= {token.content for token in tokens}
    assert shown >= set(odd_names)


def test_no_key_is_shown(each):
    keys = "|".join(map(re.escape, loan_book(1_200)["loan_id"].astype(str)))
    tables = [text for s in each.values() for title, text in s.markdown.items() if not title.startswith("Plot: ")]
    assert not re.search(rf"(?<![\d.])({keys})\b", " ".join(tables))


def test_a_failed_variant_says_why():
    frame = pd.DataFrame({"y": np.arange(20.0), "x": [1.0, np.nan, 3, np.nan] * 5, "z": [np.nan, 2, np.nan, 5] * 5})
    walk = gapfit.analyze(frame, "y ~ x + z", variants=["listwise"])._walk
    assert "None of the 20 rows is complete" in summarize("fits/listwise", walk).texts["Failed"]
    assert "None of the 20 rows is complete" in summarize("pooled", walk).markdown["Failures"]
