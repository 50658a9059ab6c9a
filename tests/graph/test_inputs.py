"""The lineage is true: each stage reads exactly the inputs that it declares, and `design` is what is fitted."""

from dataclasses import replace

import numpy as np
import pytest

import gapfit
from gapfit.design import Coding
from gapfit.example import loan_book
from gapfit.graph.stages import in_memory, stage_graph
from gapfit.ingest import apply_rules

STUDY = gapfit.load_study(
    {
        "formula": "age ~ income + default",
        "columns": {"default": {"type": "categorical"}},
        "variants": {"listwise": {}, "informative": {}, "chained": {"m": 2}},
        "comparison": {"folds": 2},
        "simulation": {"repetitions": 2},
    }
)


@pytest.fixture(scope="module")
def results():
    walk = in_memory(STUDY, raw=apply_rules(loan_book(300), STUDY.columns))
    return {name: walk[name] for name in walk.stages} | {"design": walk["design"].computed()}


@pytest.mark.parametrize("name", list(stage_graph(STUDY))[1:])
def test_a_stage_reads_exactly_its_inputs(results, name):
    walk = in_memory(STUDY)
    walk.obtain = lambda stage: results[stage.name]
    walk.stages[name].compute(walk)
    assert set(walk.results) == set(walk.stages[name].inputs)


def test_informative_is_fitted_to_the_designs_matrix(results):
    design = results["design"]
    walk = in_memory(STUDY, raw=results["raw"], design=replace(design, matrix=design.matrix * [1, 2, 2, 2]))
    halved, usual = (each["fits/informative"].estimates[0].params for each in (walk, results))
    np.testing.assert_allclose(halved, usual / [1, 2, 2, 2])


@pytest.mark.parametrize("variant", ["listwise", "chained"])
def test_levels_come_from_the_design(results, variant):
    design = results["design"]
    swapped = design.columns | {"default": replace(design.columns["default"], levels=("1", "0"))}
    walk = in_memory(STUDY, raw=results["raw"], design=replace(design, columns=swapped))
    assert "default[1]" in results[f"fits/{variant}"].estimates[0].terms
    assert "default[0]" in walk[f"fits/{variant}"].estimates[0].terms


def test_other_variants_build_no_informative_matrix(monkeypatch):
    built, matrix = [], Coding.matrix
    monkeypatch.setattr(Coding, "matrix", lambda self, table: built.append(self.names) or matrix(self, table))
    gapfit.analyze(loan_book(300), "age ~ income").fits("mean")
    assert built == [("Intercept", "income")]
