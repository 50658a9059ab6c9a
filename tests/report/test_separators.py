"""Large numbers in labels are easy to read in the report, and stay plain in the tables that programs read."""

import re

import numpy as np
import pandas as pd

import gapfit
from gapfit.report.blocks import TableBlock
from gapfit.report.contributions import describe_points, scorecard_of
from gapfit.report.effects import describe_stage


def cells(blocks, heading):
    (table,) = (b for b in blocks if isinstance(b, TableBlock) and heading in [cell.text for cell in b.headings])
    return {row[[cell.text for cell in table.headings].index(heading)].text for row in table.rows}


def test_amounts_get_separators_but_codes_and_years_do_not():
    rng, n = np.random.default_rng(0), 600
    rows = pd.DataFrame({"pay": rng.choice([9_500, 25_000], n), "year": rng.choice([2020, 2024], n)})
    rows["zip"] = rng.choice([10001, 94110], n)
    rows["y"] = 1 * (rng.logistic(size=n) < 2.0 * (rows > rows.mean()).sum(axis=1) - 3)
    keys = {"family": "binomial", "columns": {"zip": {"type": "categorical"}}}

    analysis = gapfit.analyze(rows, "y ~ pay * zip + year", variants=["informative"], **keys)
    assert {"9,500", "25,000", "25,000:94110", "94110", "2024"} <= cells(describe_stage(analysis.effects()), "Level")
    assert "25000" in set(analysis.relativities()["level"])

    analysis = gapfit.analyze(rows, "y ~ pay + zip + year", variants=["scorecard"], **keys)
    card, points = scorecard_of(analysis._walk, "scorecard")
    bins = cells(describe_points(card, points), "Bin")
    assert {text.replace(",", "") for text in bins} == set(points["bin"]) and "94110" in bins
    assert [bool(re.search(r"\d\d,\d{3}", text)) for text in bins if "," in text] == [True, True]
