import pytest

import gapfit
from gapfit.errors import LimitError, StudyError
from gapfit.study import Study

TEXT = """\
name: claims
source: policies.csv
formula: numclaims ~ veh_value + région + agecat
family: Negative Binomial
exposure: exposure
columns:
  veh_value: {missing_codes: [-9999], min: 0, max_missing: 0.4}
  agecat: {type: ordered, levels: [1, 2, 3]}
  région: {levels: [no, yes]}
variants:
  listwise:
  pessimistic: {method: chained, delta: {veh_value: -0.5}}
schedule: "0 3 * * 1"
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_study_file_loads_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "s.yaml").write_text(TEXT, encoding, newline="\r\n")
    study = gapfit.load_study(tmp_path / "s.yaml")
    assert (study.source.path, study.store) == (str(tmp_path / "policies.csv"), str(tmp_path / ".gapfit"))
    assert study.family == "negative_binomial"
    assert (study.columns["agecat"].levels, study.columns["région"].levels) == (("1", "2", "3"), ("no", "yes"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"famly": "poisson"}, "unknown key 'famly'. Did you mean 'family'"),
        ({"columns": {"x": {"max_mising": 0.1}}}, "columns.x: unknown key 'max_mising'. Did you mean 'max_missing'"),
        ({"variants": {"chained": {"iteration": 3}}}, "variants.chained: unknown key 'iteration'. Did you mean"),
        ({"variants": {"mean": {"m": 3}}}, "variants.mean: unknown key 'm'. There are no options"),
        ({"variants": ["chaned"]}, "no method 'chaned'. Did you mean 'chained'"),
        ({"variants": {"chained": {"m": 10**6}}}, "variants.chained.m.*1000"),
        ({"variants": {"../up": {"method": "mean"}}}, "'../up' cannot be a name"),
        ({"variants": {"a-b": {"method": "mean"}, "A_b": {"method": "mean"}}}, "differ only in"),
        ({"name": "a/b"}, "cannot be a name"),
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"family": "cox"}, "needs `event`"),
        ({"exposure": "e"}, "no use for `exposure: e`"),
        ({"family": "poisson", "variants": ["fiml"]}, "variants.fiml"),
        ({"family": "cox", "event": "e", "variants": ["heckman"]}, "variants.heckman"),
        ({"family": "quantile", "variants": {"chained": {"joint_test": "D3"}}}, "D3 compares likelihoods"),
        ({"family": "pca"}, "has no outcome"),
        ({"formula": None}, "needs a formula"),
        ({"columns": {"a": {"derived": "b + 1"}, "b": {"derived": "a"}}}, "in terms of itself"),
        ({"columns": {"x": {"min": 2, "max": 1}}}, r"min \(2\) is above max"),
    ],
)
def test_a_study_that_makes_no_sense_is_refused_with_the_reason(settings, words):
    with pytest.raises(StudyError, match=words):
        gapfit.load_study({"formula": "y ~ x", **settings})


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("formula: [", StudyError, "not valid YAML"),
        ("seed: 1\nseed: 2", StudyError, "duplicate key"),
        ("", StudyError, "must hold keys and values"),
        ("formula: !!python/object/apply:os.getcwd []", StudyError, "not valid YAML"),
        ("#" * 2_000_000, LimitError, "the limit is 1,000,000"),
    ],
    ids=["syntax", "duplicate", "empty", "python", "large"],
)
def test_a_bad_file_is_refused(tmp_path, text, error, words):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(error, match=words):
        gapfit.load_study(tmp_path / "s.yaml")


def test_the_constructor_refuses_a_key_that_no_family_has():
    with pytest.raises(ValueError, match=r"unknown key 'tua'\. Did you mean 'tau'"):
        Study(family="quantile", tua=0.3)
    assert Study(family="quantile", tau=0.3).family_options == {"tau": 0.3}
