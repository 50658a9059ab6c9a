"""The report names what a figure is compared with, and does not contradict itself."""

import re

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.recommendation import for_inference
from gapfit.report.blocks import TableBlock, Text
from gapfit.report.estimates import describe_coefficients, describe_disagreement


@pytest.fixture(scope="module")
def analysis():
    """Blanks in x raise y, but come where z is low, so that by themselves they seem to do nothing."""
    rng, n = np.random.default_rng(0), 400
    blank, body = np.arange(n) % 4 == 0, np.where(np.arange(n) < 15, "BUS", rng.choice(["SEDAN", "VAN"], n))
    x, z, lone = rng.normal(size=(3, n))
    y = 2 * blank + 2 * (z - blank) + rng.normal(size=n) + 9 * (np.arange(n) == 1)
    rows = pd.DataFrame({"y": y, "x": np.where(blank, np.nan, x), "z": z - blank, "body": body, "lone": lone})
    rows.loc[1, "lone"] = np.nan
    return gapfit.analyze(rows, "y ~ x + z + body + lone", variants={"informative": {}, "chained": {"m": 3}})


@pytest.fixture(scope="module")
def rows(analysis):
    (block,) = describe_coefficients(analysis.pooled, "informative")
    assert isinstance(block, TableBlock)
    return {row[0].text: dict(zip((cell.text for cell in block.headings), row, strict=True)) for row in block.rows}


def test_a_level_names_its_reference(rows):
    assert rows["body[SEDAN]"]["Term"].detail == "against body[BUS] (15 rows)"
    assert not rows["z"]["Term"].detail and not rows["x Is Missing"]["Term"].detail


def test_levels_that_all_have_a_term_have_no_reference():
    frame = pd.DataFrame({"y": np.arange(12.0) ** 2, "g": [*"ab"] * 6, "x": np.arange(12.0)})
    terms = gapfit.analyze(frame, "y ~ 0 + g + x + g:x", variants=["listwise"]).tidy().set_index("term")
    assert terms["reference"].to_dict() == {"g[a]": "", "g[b]": "", "x": "", "g[b]:x": "g[a]"}


def test_a_single_blank_is_not_called_significant(analysis, rows):
    assert analysis.tidy().set_index("term")["p_value"]["lone Is Missing"] < 0.001
    lone = rows["lone Is Missing"]
    assert (lone["Term"].detail, lone["Estimate"].style) == ("only 1 row", "number")
    assert not re.search(r"\d", lone["p"].text + lone["95% interval"].text)
    assert "blank in only 1 row" in analysis.tests().set_index("variable")["verdict"]["lone"]


def test_nothing_is_significant_against_a_single_row():
    frame = pd.DataFrame({"y": np.r_[12, np.arange(20) % 3], "g": ["a", *"bc" * 10]})
    pooled = gapfit.analyze(frame, "y ~ g", variants=["listwise"], columns={"g": {"reference": "a"}}).pooled
    assert (pooled.coefficients["p_value"] < 0.001).all()
    (block,) = describe_coefficients(pooled, "listwise")
    assert [(row[0].detail, row[1].style, row[4].text) for row in block.rows[1:]] == [
        ("against g[a] (1 row)", "number", "–")
    ] * 2


def test_a_weight_of_evidence_has_no_reference():
    loans = gapfit.example.loan_book(400)
    terms = gapfit.analyze(loans, "default ~ home", family="binomial", variants=["scorecard"]).tidy()
    assert terms.set_index("term")["reference"]["home WoE"] == ""


def test_a_ratio_for_money_is_per_so_many_units():
    loans = gapfit.example.loan_book(400, holes=False).eval("cents = debt_to_income * 1e5")
    pooled = gapfit.analyze(loans, "default ~ cents", family="binomial", variants=["listwise"]).pooled
    (block,) = describe_coefficients(pooled, "listwise")
    ratio, fitted = block.rows[1][5], pooled.coefficients.iloc[1]
    low, high, units = map(float, re.fullmatch(r"\((.*) to (.*)\) per (.*)", ratio.detail.replace(",", "")).groups())
    expected = np.exp(units * fitted[["estimate", "conf_low", "conf_high"]].to_numpy(float))
    assert [float(ratio.text), low, high] == pytest.approx(expected, rel=1e-3)
    assert high - low > 0.01


def test_two_tests_that_disagree_are_explained(analysis):
    (text,) = describe_disagreement(analysis.profile(), analysis.pooled.tests)
    assert isinstance(text, Text) and "'x' matters here" in text.text and "adjusted" in text.text


def test_the_verdict_quotes_the_tables_share():
    analysis = gapfit.analyze(gapfit.example.loan_book(300), "age ~ income", variants={"chained": {"m": 3}})
    largest = analysis.tidy().query("variant == 'chained'")["fmi"].max()
    evidence = " ".join(for_inference(analysis.profile(), analysis.pooled).evidence)
    assert float(re.search(r"\(fmi\) is (\d+)%", evidence)[1]) == pytest.approx(100 * largest, abs=0.5)
