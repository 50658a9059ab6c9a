"""A model of every family that scores, as release 0.1.0 published it. `families1` is never written again.

Among them are exposure, weights, a separated level, `applies_when`, reason codes, splines and other links. The
study `rolled_back` published v1 on `policies.csv` and v2 on `policies_grown.csv`, and a person then promoted v1.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import gapfit
from gapfit.models import FAMILIES, family_for

FROZEN = Path(__file__).with_name("families1")
STUDIES = json.loads((FROZEN / "studies.json").read_text())
SCORES = pd.read_csv(FROZEN / "scores.csv", dtype={"prediction": str})


@pytest.mark.filterwarnings("ignore::gapfit.GapfitWarning")
@pytest.mark.parametrize(("name", "variant"), list(SCORES.groupby(["study", "variant"]).groups))
def test_a_frozen_model_gives_the_scores_and_flags_that_it_gave(name, variant):
    model = gapfit.load_model(FROZEN / "store", name=name)
    scores = model.score(pd.read_csv(FROZEN / "new_policies.csv"), variant, allow_drift=True)
    expected = SCORES[(SCORES["study"] == name) & (SCORES["variant"] == variant)].reset_index(drop=True)
    expected = expected.fillna({"flags": ""})[list(scores)].astype(scores.dtypes)
    pd.testing.assert_frame_equal(scores, expected, rtol=1e-12)


def test_every_family_that_scores_is_frozen():
    scoring = {name for name in FAMILIES if family_for(gapfit.Study(family=name)).can_score}
    assert scoring == {study["family"] for study in STUDIES.values()}
