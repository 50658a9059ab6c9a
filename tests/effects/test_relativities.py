"""The rating table, and the stage that keeps it for the report."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit import plots
from gapfit.errors import StudyError

FREQUENCY = {"family": "poisson", "exposure": "years"}


@pytest.mark.parametrize(
    "formula", ["g * bs(age, df=3) + cut(z, [2])", "0 + g:age + cut(z, [2])", "g * cut(z, [2]) * log(age)"]
)
def test_a_rows_entries_multiply_to_its_prediction(holed, formula):
    table = holed.assign(age=np.tile([1.0, 2, 3, 5, 8], 60) * np.where(holed["x"].isna(), np.nan, 1))
    table["count"] += 1  # so that no small cell is separated
    analysis = gapfit.analyze(table, f"count ~ {formula}", variants=["informative"], **FREQUENCY)
    found = analysis.relativities()
    own = {
        "Intercept": pd.Series("", table.index),
        "g": table["g"].fillna("Missing"),
        "age": table["age"].map(lambda age: "Missing" if np.isnan(age) else f"{age:g}"),
        "cut(z, [2])": table["z"].map(lambda z: "<=2" if z <= 2 else ">2"),
    }
    product = table["years"].copy()
    for variable, entries in found.groupby("variable"):
        levels = pd.Series(map(":".join, zip(*(own[name] for name in variable.split(":")), strict=True)))
        entries = entries.set_index("level")
        product *= levels.map(entries["ratio"])
        exposure = table["years"].groupby(levels).sum().reindex(entries.index, fill_value=0)
        np.testing.assert_allclose(entries["exposure"], exposure)
    np.testing.assert_allclose(product, analysis.scorer("informative").predict(table), rtol=1e-6)
    assert (found.loc[found["is_base"], "ratio"] == 1).all()


def test_relativities_are_tidys_ratios_with_the_base_added(holed):
    options = {"variants": {"informative": {}, "chained": {"m": 3}}, "columns": {"g": {"reference": "b"}}}
    analysis = gapfit.analyze(holed, "count ~ g + x", **options, **FREQUENCY)
    tidy, figures = analysis.tidy().set_index(["variant", "term"]), ["ratio", "ratio_low", "ratio_high", "df", "fmi"]
    for variant, terms in (("chained", ["g[a]", "g[c]"]), ("informative", ["g[a]", "g[Missing]", "x Is Missing"])):
        found = analysis.relativities(variant).set_index("term")
        ours = found.loc[[term.replace(" Is Missing", "[Missing]") for term in terms], figures]
        np.testing.assert_allclose(ours, tidy.loc[variant].loc[terms, figures])
        assert found.loc["g[b]", "is_base"] and found.loc["g[b]", "ratio"] == 1
        np.testing.assert_allclose(found.groupby("variable")["exposure"].sum(), holed["years"].sum())


def test_a_sharded_tables_relativities_count_every_row(holed):
    options = {"variants": {"informative": {}, "pmm": {"m": 2}}, **FREQUENCY}
    sharded = gapfit.analyze(holed, "count ~ g", shard_rows=100, **options)
    stored, figures = sharded.effects().relativities, ["ratio", "ratio_low", "rows", "exposure"]
    whole = gapfit.analyze(holed, "count ~ g", **options).relativities("informative")
    np.testing.assert_allclose(stored.query("variant == 'informative'")[figures], whole[figures], rtol=1e-6)
    np.testing.assert_allclose(stored.query("variant == 'pmm'")[figures], sharded.relativities("pmm")[figures])


def test_a_multinomial_model_has_relativities_for_each_level_but_the_first(whole):
    analysis = gapfit.analyze(whole, "grade ~ g", family="multinomial", variants=["listwise"])
    found, tidy = analysis.relativities().set_index("term"), analysis.tidy().set_index("term")
    np.testing.assert_allclose(found.loc[tidy.index, ["ratio", "std_error"]], tidy[["ratio", "std_error"]])
    assert found["outcome"].tolist() == ["m"] * 4 + ["n"] * 4


def test_the_report_has_the_curves_with_their_blanks_and_the_relativities(holed):
    options = {"variants": {"informative": {}, "chained": {"m": 2}}, "comparison": {"folds": 2}, "level": 0.9}
    analysis = gapfit.analyze(holed, "count ~ g + x", **options, **FREQUENCY)
    blanks = analysis.effects().curves.query("term == 'x[Missing]'").set_index("variant")
    rate = analysis.scorer().predict(holed.assign(x=None)).sum() / holed["years"].sum()
    np.testing.assert_allclose(blanks["estimate"], [rate, np.nan])
    np.testing.assert_allclose(blanks["share"], holed["years"][holed["x"].isna()].sum() / holed["years"].sum())
    curve, levels = plots.effects(analysis).axes
    assert any(line.get_ydata()[0] == pytest.approx(rate) for line in curve.lines)
    assert [text.get_text().strip() for text in levels.texts[:4]] == ["g[a]", "g[b]", "g[c]", "g[Missing]"]
    with pytest.raises(StudyError, match="no variable 'w'"):
        plots.effects(analysis, "w")
    page = analysis.report().html
    assert "Relativities of chained" in page and "Each variable’s effect" in page
    assert "90% interval" in page and "95%" not in page
