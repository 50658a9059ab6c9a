"""Models as earlier formats stored them. Neither folder is ever written again.

`fits3` has a model of every fit, a mixed one and one with partitions. No library that fitted one is needed to score it,
so no upgrade of XGBoost or scikit-learn can move these scores. `terms4` has models with `where`, `trials`, `offset()`,
`cut()`, `ns()` and `strata()`, and every stage of a table in shards.
"""

from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.fitting import FITS
from gapfit.graph.stages import stage_graph
from gapfit.store import Store

HERE = Path(__file__).parent
SCORES = pd.concat(
    pd.read_csv(HERE / folder / "scores.csv", keep_default_na=False).assign(folder=folder)
    for folder in ("fits3", "terms4")
).groupby(["folder", "study", "variant"])


@pytest.mark.filterwarnings("ignore::gapfit.GapfitWarning")
@pytest.mark.parametrize(("folder", "name", "variant"), list(SCORES.groups))
def test_a_frozen_model_gives_the_scores_and_flags_that_it_gave(folder, name, variant):
    model, expected = gapfit.load_model(HERE / folder / "store", name=name), SCORES.get_group((folder, name, variant))
    scores = model.score(pd.read_csv(HERE / folder / "new_loans.csv"), variant, allow_drift=True)
    np.testing.assert_allclose(scores["prediction"], expected["prediction"], rtol=1e-12)
    assert list(scores["flags"]) == list(expected["flags"]) and scores["prediction"].nunique() > 1


def test_every_fit_is_frozen():
    assert {variant for _, name, variant in SCORES.groups if name == "fits"} == set(FITS) - {"ml"} | {"informative"}


def test_a_frozen_table_in_shards_opens_whole():
    store, stages = Store(str(HERE / "terms4/store"), "sharded"), stage_graph(gapfit.Study(formula="y ~ x"))
    versions = store.manifest("models", "v1").inputs
    del versions["report"]
    results = {name: store.load(name, version, resolve_name(stages[name].result)) for name, version in versions.items()}
    shards = [shard.load() for shard in results["raw"].shards]
    assert len(shards) == 2 and sorted(np.concatenate([rows.positions for rows in shards])) == list(range(600))
    holes = sum(rows.frame["debt_to_income"].isna().sum() for rows in shards)
    for i in range(2):
        fills = [part.fills[i].load().fills["debt_to_income"] for part in results["imputed/chained"].shards]
        assert np.isfinite(np.concatenate(fills)).sum() == holes > 0
