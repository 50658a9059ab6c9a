"""A drafted study loads and runs as it is written."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.errors import DataError
from gapfit.graph.stages import in_memory
from gapfit.ingest import draft_study
from outside import data_path


def drafted(path, folder):
    folder.mkdir(exist_ok=True)
    (folder / "study.yaml").write_text(draft_study(path, folder), encoding="utf-8")
    return gapfit.load_study(folder / "study.yaml")


@pytest.mark.parametrize(
    ("name", "outcome", "family", "roles"),
    [
        ("hmeq", "BAD", "binomial", {}),
        ("car_holes", "numclaims", "poisson", {"key": "policy", "exposure": "exposure"}),
        ("simulated_xz", "Y", "gaussian", {}),
    ],
)
def test_guesses_on_real_data(tmp_path, name, outcome, family, roles):
    study = drafted(data_path(name), tmp_path)
    assert (study.formula.split(" ~ ")[0], study.family, study.roles) == (outcome, family, roles)
    assert "claimcst0" not in study.formula


def test_a_draft_of_a_messy_table_runs(tmp_path):
    random, n = np.random.default_rng(0), 200
    frame = pd.DataFrame(
        {
            "Loan ID": [f"{row:05}" for row in range(n)],
            "Default": random.choice(["yes", "no"], n),
            "it's `odd`: #1\nx": random.normal(size=n),
            "income": [-9999, "tbd", "inf", *random.integers(100, 900, n - 3)],
            "kids": random.choice(["1", "2", "3", "4+"], n),
            "null": random.choice(["a", "b", None], n),
            "opened": random.choice(["03/04/2024", "05/06/2024"], n),
            "price": random.choice(["$1", "€2"], n),
            "note": [f"note {row}" for row in range(n)],
            "constant": 1,
        }
    )
    frame.to_csv(tmp_path / "my loans.csv", index=False)
    study = drafted(tmp_path / "my loans.csv", tmp_path / "studies")
    assert (study.key, study.family, study.source.date_order) == ("Loan ID", "binomial", "day_first")
    assert set(study.columns["income"].missing_codes) == {"-9999", "tbd", "inf"}
    assert study.formula == "Default ~ `it's ``odd``: #1\nx` + income + kids + null"
    assert (tmp_path / "studies" / "study.yaml").read_text(encoding="utf-8").count("CHECK") == 3
    table = in_memory(study)["pooled"].tidy()
    assert set(table["variant"]) == set(study.variants)
    assert "kids[4+]" in set(table["term"])


def test_a_table_with_nothing_to_model_is_refused(save, tmp_path):
    with pytest.raises(DataError, match="could be an outcome"):
        draft_study(save("a,b\n1,\n1,\n"), tmp_path)
