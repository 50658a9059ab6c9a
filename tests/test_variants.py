"""An unexpected exception costs one variant, is called a bug, and leaves its traceback in the log."""

import dagster as dg
import pytest

import gapfit
from dagster_gapfit import build_definitions
from gapfit.errors import DataError, FitError
from gapfit.example import loan_book
from gapfit.imputation import METHODS, Method

STUDY = {"formula": "age ~ income", "variants": ["mean", "broken"], "comparison": {"folds": 2}}


def register(monkeypatch, error):
    def faulty_line(job, options):
        raise error

    monkeypatch.setitem(METHODS, "broken", Method("Always fails.", "biased", impute=faulty_line))


def failure_of_variant(analysis):
    with pytest.raises(FitError) as caught:
        analysis.fits("broken")
    return str(caught.value)


PLACES = {
    "imputed/broken": failure_of_variant,
    "fold 1 of 'broken'": lambda analysis: analysis.comparison().failures["broken"],
    "repetition 1 of 'broken'": lambda analysis: analysis.simulate(repetitions=2).failures["reason"][0],
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("error", [KeyError("slot"), DataError("Too few rows.")])
def test_only_an_unexpected_error_is_a_bug_with_a_traceback(monkeypatch, caplog, place, error):
    register(monkeypatch, error)
    message, unexpected = PLACES[place](gapfit.analyze(loan_book(200), **STUDY)), isinstance(error, KeyError)
    assert str(error) in message
    assert ("bug in gapfit" in message) == (place in caplog.text) == ("in faulty_line" in caplog.text) == unexpected
    assert "faulty_line" not in message


def test_dagsters_log_has_the_traceback(monkeypatch, tmp_path):
    register(monkeypatch, KeyError("slot"))
    loan_book(200).to_csv(tmp_path / "loans.csv", index=False)
    definitions = build_definitions(gapfit.load_study(STUDY | {"source": "loans.csv"}, tmp_path))
    with dg.DagsterInstance.ephemeral() as instance:
        selection = dg.AssetSelection.assets(["study", "imputed", "broken"]).upstream()
        result = dg.materialize(
            definitions.assets, instance=instance, resources=definitions.resources, selection=selection
        )
        assert any("in faulty_line" in entry.user_message for entry in instance.all_logs(result.run_id))
