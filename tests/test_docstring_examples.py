"""The examples in the docstrings of public functions run, with no names but those that they import."""

import doctest

import pytest

import gapfit
from gapfit import plots
from gapfit.expressions import unknown
from gapfit.profiling import Profile
from gapfit.recommendation import recommend
from gapfit.scoring import Scorer, to_sql

PUBLIC = [gapfit.read, Profile.tidy, gapfit.example.loan_book, gapfit.example.write_example]
PUBLIC += [gapfit.load_study, recommend, Scorer.score, to_sql, unknown]
PUBLIC += [getattr(plots, name) for name in plots.__all__ if name != "by_group"]  # which needs a whole run


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__name__)
def test_the_example_runs(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = doctest.DocTestFinder().find(function, globs={})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
