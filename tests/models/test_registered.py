"""A family that a program registers has options of its own, and every stage asks it what it needs."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import Field

import gapfit
from gapfit.errors import StudyError
from gapfit.example import loan_book
from gapfit.graph.runs import recipe_version
from gapfit.graph.stages import stage_graph
from gapfit.models import FAMILIES, Family
from gapfit.models.gaussian import Gaussian
from gapfit.store import codec


class Scaled(Gaussian):
    class Options(Family.Options):
        factor: float = Field(1.0, gt=0)

    def predict(self, x, estimate, offset=None):
        return self.options.factor * super().predict(x, estimate, offset)


STUDY = {"formula": "age ~ income", "family": "scaled", "variants": ["informative"]}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(sys.modules, "my_families", SimpleNamespace(Scaled=Scaled))
    monkeypatch.setitem(FAMILIES, "scaled", "my_families:Scaled")


def test_its_option_reaches_a_stored_scorer():
    data = loan_book(300)
    plain, doubled = (gapfit.analyze(data, **STUDY, **given).scorer() for given in ({}, {"factor": "2"}))
    files = codec.encode(doubled)
    stored = codec.decode(type(doubled), lambda name: bytes(files[name]))
    np.testing.assert_allclose(stored.score(data)["prediction"], 2 * plain.score(data)["prediction"])


def test_its_option_is_part_of_a_version_however_it_is_spelt():
    studies = [gapfit.load_study(STUDY | {"factor": factor}) for factor in (2, 2.0, 3)]
    two, again, three = (recipe_version(study, stage_graph(study)["fits/informative"]) for study in studies)
    assert two == again != three


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"factor": -1}, "In factor: Input should be greater than 0"),
        ({"factr": 2}, "unknown key 'factr'. Did you mean 'factor'"),
        ({"tau": 0.9}, "'scaled' takes no 'tau'"),
        ({"family": "gaussian", "factor": 2}, "'gaussian' takes no 'factor'"),
        ({"variants": ["fiml"]}, "linear regression, not of the scaled family"),
    ],
)
def test_a_wrong_option_is_refused(given, message):
    with pytest.raises(StudyError, match=message):
        gapfit.load_study(STUDY | given)


def test_impute_tells_the_familys_options_from_the_methods():
    assert gapfit.impute(loan_book(200), formula="age ~ income", family="Quantile", tau=0.9, m=2).m == 2
