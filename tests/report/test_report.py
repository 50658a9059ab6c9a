import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from ruamel.yaml import YAML

import gapfit
from gapfit.example import loan_book
from gapfit.fitting import variants_of
from gapfit.graph.stages import stage_graph
from gapfit.imputation import METHODS
from gapfit.report import blocks, build_report, profile_report
from gapfit.report.provenance import settings_text
from gapfit.report.summaries import summarize
from gapfit.study import Study
from outside import data, program


def text(html):
    html = re.sub(r"<style>.*?</style>|</?(b|code|wbr)>", "", html, flags=re.DOTALL)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def section(report, name):
    return text(re.search(rf'<section id="{name}">.*?</section>', report.html, re.DOTALL)[0])


@pytest.fixture
def unrendered(monkeypatch):
    """Plots are still built, but not turned into pixels, which is most of the time that a report takes."""
    monkeypatch.setattr(blocks, "png", lambda figure: b"")


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 240))
    y = x + z + noise
    return pd.DataFrame(
        {
            "x": x,
            "z": np.where(rng.random(240) < 0.25, np.nan, z),
            "w": x + rng.normal(size=240),
            "y": y,
            "amount": np.exp(y / 3),
            "count": rng.negative_binomial(2, 2 / (2 + np.exp(y / 3))),
            "grade": pd.cut(y, [-9, -1, 1, 9], labels=["low", "middle", "high"]),
            "died": rng.integers(2, size=240),
        }
    )


def test_home_equity_loans(unrendered):
    report = gapfit.analyze(data("hmeq"), "BAD ~ .", family="binomial").report()
    verdict = section(report, "verdict")
    assert re.search(r"For prediction [^?]*\? informative ", verdict)
    assert re.search(r"For inference [^?]*\? chained ", verdict)
    assert "The missingness of DEBTINC carries the gain" in verdict
    assert re.search(
        r"listwise complete rows only 3,364 – 0\.233 .* informative biased 5,960 – 0\.457", text(report.html)
    )


def test_what_a_reviewer_needs_comes_first(loans):
    main, appendix = (re.findall(r'<section id="(.*?)">', part) for part in loans.report().html.split('id="appendix"'))
    assert main[:3] == ["model-and-data", "verdict", "coefficients"]
    assert {"validation", "decisions"} < set(main)
    assert {"missingness", "checks", "variants", "learners", "selection", "imputation", "simulation"} < set(appendix)
    [check] = loans.report().checks
    assert (check.name, check.passed, check.blocking) == ("every_variant_ran", True, True)


def test_the_printed_coefficients_are_the_fitted_ones(loans):
    table = section(loans.report(), "coefficients").partition("Coefficients of chained")[2]
    row = re.search(r" age (\S+) (\S+) (\S+) to (\S+) \S+ (\S+) ", table)
    age = loans.tidy().query("variant == 'chained' and term == 'age'").iloc[0]
    expected = [*age[["estimate", "std_error", "conf_low", "conf_high"]], np.exp(age["estimate"])]
    printed = [float(figure.replace("−", "-")) for figure in row.groups()]
    assert printed == pytest.approx(expected, rel=5e-3)  # three digits


def test_sensitivity_and_decisions_are_spelled_out(loans):
    sensitivity = section(loans.report(), "sensitivity")
    assert "Tipping points of chained" in sensitivity
    assert "poorer shifts the fills of income by −10" in sensitivity
    assert "rows have a hole and are left out of the fit. fits/listwise" in section(loans.report(), "decisions")


def test_no_row_is_in_it(loans):
    shown = set(text(loans.report().html).split())
    assert not shown & set(loan_book(1_200)["loan_id"].astype(str))


def test_the_same_inputs_give_the_same_bytes(small):
    first, second = (gapfit.analyze(small, "y ~ z", variants={"chained": {"m": 2}}).report().html for _ in range(2))
    assert first == second


def test_versions_are_listed(loans):
    report = build_report(loans.study, loans._walk, {"raw": "0123456789abcdef"})
    assert "raw 0123456789abcdef" in section(report, "reproduction")
    assert f"numpy {np.__version__}" in section(report, "reproduction")


def test_the_settings_are_a_study_file_for_the_same_study(loans):
    again = Study.parse(YAML(typ="safe").load(settings_text(loans.study, stage_graph(loans.study))))
    assert variants_of(again) == variants_of(loans.study)
    assert again.model_copy(update={"variants": loans.study.variants, "store": loans.study.store}) == loans.study


def test_the_settings_hold_no_place_or_credential():
    places = {
        "source": "/home/ann/secret.csv",
        "store": "/home/ann/store",
        "scheduler": "tcp://secret.invalid:8786",
        "suite": "https://ann:secret@example.invalid/suite.json?token=secret",
        "analysis": "/home/ann/model.py:fit",
    }
    study = Study.parse({"formula": "y ~ x", **places})
    settings = settings_text(study, stage_graph(study))
    assert not re.search(r"secret|\bann\b|/", settings)
    assert "suite: suite.json" in settings
    assert "analysis: model.py:fit" in settings


def mean_of_z(frame):
    return {"mean of z": frame["z"].mean()}, [frame["z"].var() / len(frame)]


@pytest.mark.parametrize(
    ("formula", "settings", "expected"),
    [
        ("y ~ x * z", {"family": "gaussian"}, "x:z"),
        ("count ~ z", {"family": "poisson", "exposure": "amount"}, "Rate ratio"),
        ("count ~ z", {"family": "negative_binomial"}, "Rate ratio"),
        ("amount ~ z", {"family": "gamma"}, "Mean ratio"),
        ("count ~ z", {"family": "tweedie"}, "Mean ratio"),
        ("grade ~ z", {"family": "ordinal"}, "low|middle"),
        ("grade ~ z", {"family": "multinomial"}, "high: z"),
        ("y ~ z", {"family": "quantile"}, "Held-out figures"),
        ("amount ~ z", {"family": "cox", "event": "died"}, "Hazard ratio"),
        ("amount ~ z", {"family": "weibull", "event": "died"}, "Time ratio"),
        ("~ x + z + w", {"family": "pca"}, "predictions were not compared"),
        (None, {"analysis": mean_of_z}, "mean of z"),
    ],
)
def test_every_kind_of_model_is_described(formula, settings, expected, small, unrendered):
    analysis = gapfit.analyze(small, formula, variants={"informative": {}, "chained": {"m": 2}}, **settings)
    report = analysis.report()
    assert report.checks[0].passed, report.checks[0].message
    assert expected in text(report.html)
    assert not re.search(r"\b(nan|None|inf)\b", text(report.html))
    assert all(summarize(stage, analysis._walk).numbers for stage in analysis._walk.stages)


def test_every_method_is_described(small, unrendered):
    variants = {name: {} for name in METHODS} | {"heckman": {"selection": "x + w"}}
    variants |= {name: {"m": 2} for name in ("chained", "regression", "pmm", "cart", "mcmc", "propensity")}
    report = gapfit.analyze(small, "z ~ x + y", variants=variants, comparison={"folds": 2}).report()
    assert report.checks[0].passed, report.checks[0].message
    page = text(report.html)
    for name in METHODS:
        assert f"Coefficients of {name} " in page or f"{name}, for prediction, has the same coefficients" in page


@pytest.mark.parametrize("variants", [["listwise"], ["listwise", "mean"]])
def test_a_failed_variant_is_in_the_verdict_and_fails_the_check(variants, small, unrendered):
    never_complete = small.assign(x=small["x"].where(small["z"].isna()))
    report = gapfit.analyze(never_complete, "y ~ x + z", variants=variants).report()
    [check] = report.checks
    assert (check.passed, check.blocking) == (False, True)
    assert "'listwise' failed: None of the 240 rows is complete" in check.message
    assert "failed listwise None of the 240 rows is complete" in section(report, "verdict")
    assert "every check passed" not in text(report.html)


def test_a_term_with_no_estimate_is_explained(small, unrendered):
    analysis = gapfit.analyze(small.assign(twice=2 * small["x"]), "y ~ x + twice", variants=["listwise"])
    note = analysis.tidy()["note"].max().replace("'", "")
    assert f"twice listwise {note}" in section(analysis.report(), "coefficients")


def test_with_no_holes_there_is_nothing_to_impute(small, unrendered):
    report = gapfit.analyze(small, "y ~ x").report()
    assert "every variant fits the same table" in section(report, "variants")
    assert 'id="imputation"' not in report.html


def test_the_profile_stands_alone(unrendered):
    page = profile_report(gapfit.profile(loan_book(200)), title="<i>loans</i>")
    assert text(page).count("<i>loans</i>") == 2
    assert "Listwise deletion would keep" in text(page)
    assert "Verdict" not in text(page)


@pytest.mark.parametrize("columns", [{"x": []}, {"x": [np.nan]}, {"x": [np.nan] * 12, "y": [np.nan] * 12}])
def test_a_table_with_nothing_in_it_has_a_profile(columns, unrendered):
    profile = gapfit.profile(pd.DataFrame(columns, dtype=float))
    assert profile.verdict.replace("'", "") in text(profile_report(profile))


def test_in_a_browser(odd, odd_names, tmp_path):
    report, requests = odd.report(tmp_path / "report.html"), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.route("**/*", lambda route: route.continue_() if route.request.url.startswith("file:") else route.abort())
        page.goto((tmp_path / "report.html").as_uri())
        assert requests == [(tmp_path / "report.html").as_uri()]
        assert set(page.locator("td.name").all_text_contents()) >= {*odd_names, "kind[<img src=x>]"}
        assert page.locator("script, img:not([src^='data:'])").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{report._repr_html_()}", encoding="utf-8")
        page.goto((tmp_path / "notebook.html").as_uri())
        assert page.locator("style, h1").count() == 0
        assert page.frame_locator("iframe").locator("h1").inner_text() == "study"
