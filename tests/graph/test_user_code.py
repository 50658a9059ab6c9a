"""Code that a program supplies is part of the version of the stages that call it."""

import importlib
import sys
from functools import partial

import numpy as np
import pytest

import gapfit
from gapfit.fitting import FITS, Fit
from gapfit.fitting.points import Scorecard
from gapfit.graph.runs import stage_settings
from gapfit.graph.stages import stage_graph
from gapfit.imputation import METHODS, Method
from gapfit.models import FAMILIES
from gapfit.store.user_code import source_version
from small_study import computed, table, walk, write_study

OWN = """
import numpy as np
from gapfit.fitting import fit_named
from gapfit.imputation import Imputed
from gapfit.models.gaussian import Gaussian

def fill(job, options, shift=0):
    from own_helper import VALUE
    return Imputed(1, {"z": np.full((1, np.isnan(job.problem.table["z"]).sum()), VALUE + shift + 0.0)})

def mean(rows):
    return {"mean": rows["x"].mean() + 0.0}, [1.0]

def learn(fitter, options, workers):
    return fit_named("ml").learn(fitter, options, workers)

class Plain(Gaussian):
    pass
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write the program's two modules and import them afresh, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("own_parts", "own_helper"):
            sys.modules.pop(name, None)

    def write(text=OWN, value=1):
        (tmp_path / "own_parts.py").write_text(text)
        (tmp_path / "own_helper.py").write_text(f"VALUE = {value}")
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("own_parts")

    yield write
    forget()


def fills(tmp_path, monkeypatch, impute):
    monkeypatch.setitem(METHODS, "own", Method("A constant.", "biased", impute=impute))
    run, steps = walk(write_study(tmp_path, variants=["mean", "own"]), "comparison")
    return run["imputed/own"].fills["z"][0, 0], computed(steps)


def test_an_edited_method_is_run_again_and_nothing_else_is(tmp_path, monkeypatch, load):
    its_stages = ["imputed/own", "fits/own", "pooled", "comparison"]
    assert fills(tmp_path, monkeypatch, load().fill)[0] == 1
    assert fills(tmp_path, monkeypatch, load().fill) == (1, [])
    assert fills(tmp_path, monkeypatch, load(OWN.replace("0.0", "1.0")).fill) == (2, its_stages)
    assert fills(tmp_path, monkeypatch, load(value=3).fill) == (3, its_stages)
    for shift in (3, 4):
        assert fills(tmp_path, monkeypatch, partial(load().fill, shift=shift)) == (1 + shift, its_stages)


def test_an_edit_that_is_not_yet_imported_leaves_no_stale_result(tmp_path, monkeypatch, load):
    old = load().fill
    fills(tmp_path, monkeypatch, old)
    (tmp_path / "own_parts.py").write_text(edited := OWN.replace("0.0", "1.0"))
    assert fills(tmp_path, monkeypatch, old)[0] == 1
    assert fills(tmp_path, monkeypatch, load(edited).fill)[0] == 2


def test_an_edited_family_is_run_again(tmp_path, monkeypatch, load):
    monkeypatch.setitem(FAMILIES, "plain", "own_parts:Plain")
    study, refitted = write_study(tmp_path, family="plain", variants=["mean"]), []
    for text in (OWN, OWN, OWN.replace("pass", "ratio = None")):
        load(text)
        refitted.append("fits/mean" in computed(walk(study)[1]))
    assert refitted == [True, False, True]


def test_an_edited_fit_is_run_again_on_the_same_fills(tmp_path, monkeypatch, load):
    study, found = write_study(tmp_path, variants={"mean": {"fit": "own"}}), []
    for text in (OWN, OWN, OWN.replace('"ml"', "'ml'")):
        monkeypatch.setitem(FITS, "own", Fit("The family's own.", load(text).learn))
        found.append(computed(walk(study)[1]))
    assert found[1:] == [[], ["fits/mean", "pooled"]]


def test_an_edited_analysis_function_is_run_again(tmp_path, load):
    study = gapfit.load_study(write_study(tmp_path, variants=["mean"]))
    for shift in (0.0, 1.0):
        run, _ = walk(study.model_copy(update={"analysis": load(OWN.replace("0.0", str(shift))).mean}))
        assert run["pooled"].coefficients["estimate"].item() == pytest.approx(table()["x"].mean() + shift)


def test_code_with_no_file_is_never_reused(tmp_path, monkeypatch, load):
    load()
    exec(OWN, cell := {"__name__": "__main__"})
    assert source_version(cell["Plain"]) is None
    fills(tmp_path, monkeypatch, cell["fill"])
    assert fills(tmp_path, monkeypatch, cell["fill"])[1] == ["imputed/own", "fits/own", "pooled", "comparison"]


def test_a_bound_value_that_cannot_be_compared_counts_as_no_source(load):
    assert source_version(partial(load().fill, shift=np.zeros(1))) is None


@pytest.mark.parametrize("family", FAMILIES)
def test_all_that_is_built_in_can_be_reused(family):
    study = gapfit.Study(formula="y ~ x", family=family, variants=list(METHODS))
    assert all(stage_settings(study, stage)["user_code"] for stage in stage_graph(study).values())


@pytest.mark.parametrize("name", list(FITS))
def test_every_fit_has_a_version_so_that_its_stage_is_reused(name):
    assert source_version(gapfit.fitting.fit_named(name))


def test_a_method_is_hashed_with_what_it_is_bound_to():
    first, same, other = (source_version(Scorecard(600, (), 600, 50, value).log_odds) for value in (1.0, 1.0, 2.0))
    assert first and first == same != other
