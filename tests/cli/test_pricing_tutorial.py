"""The pricing tutorial runs as it is written, and its figures are those that it gives."""

import re
import shlex
import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest

from gapfit.errors import GapfitWarning
from outside import data_path

PAGE = (Path(__file__).parents[2] / "docs" / "pricing-tutorial.md").read_text()


def assert_quoted(text, found):
    """To within rounding and the fills' random draws, which may differ with the libraries' versions."""
    quoted = [float(each.replace(",", "")) for each in re.findall(r"\d[\d,.]*", text)]
    assert quoted == pytest.approx(list(found), rel=0.02)


def rows(start):
    return [[cell.strip(" `") for cell in row.split("|")[1:-1]] for row in re.findall(rf"^\| {start}.*", PAGE, re.M)]


def test_it_runs_and_quotes_what_it_finds(gapfit, monkeypatch):
    for part in ("MAIN", "APPENDIX"):  # drawing the reports' sections would take as long as all the rest
        monkeypatch.setattr(f"gapfit.report.document.{part}", {})
    shutil.copy(data_path("car_holes"), ".")
    names, printed, warned = {}, [], []
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL):
        if language == "py":
            with warnings.catch_warnings(record=True, action="always", category=GapfitWarning) as caught:
                exec(code, names)
            warned += [str(each.message) for each in caught]
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)
        else:
            for command in code.splitlines():
                ended = gapfit(*shlex.split(command)[1:])
                assert ended.status == 0, ended.err
                printed.append(" ".join(ended.out.split()))
    assert any("exposure have drifted" in message for message in warned)
    frequency, severity, frequency_later, severity_later = printed
    assert "For prediction: informative" in frequency and "Published v1" in frequency and "Published v1" in severity
    assert "scores with 'chained'" in frequency and "scores with" not in severity
    assert "does not predict as it should" in frequency_later and "v1 holds" in severity_later

    tables = [pd.read_csv(f"{name}/relativities.csv", index_col=[0, 1]) for name in ("frequency", "severity")]
    relativities, evaluations = rows("`(?:Intercept|agecat)"), rows("(?:frequency|severity) ")
    assert relativities and evaluations
    for term, *cells in relativities:
        columns = ["ratio", "ratio_low", "ratio_high"] if cells[1] else ["ratio"]
        assert_quoted(" ".join(cells), [table[name]["chained", term] for table in tables for name in columns])
    assert_quoted(re.findall(r"(\S+) times the base", PAGE)[0], [tables[0]["ratio"]["informative", "value[Missing]"]])
    assert_quoted(re.findall(r"(\S+) dollars in all", PAGE)[0], [names["pure_premium"].sum()])
    for model, group, *cells in evaluations:
        found = pd.read_csv(f"{model}-later/evaluation.csv").set_index(["group", "metric"])["value"]
        assert_quoted(" ".join(cells), [found[group, name] for name in ("actual", "expected", "actual_over_expected")])
