"""Every family against R's values on real data, fitted the way that a user would."""

import numpy as np
import pytest

import gapfit
from models.samples import family
from outside import data, reference

both_variants = pytest.mark.parametrize(
    ("variant", "case"), [("listwise", "complete_cases"), ("informative", "informative")]
)


def fit(frame, formula, variant, **settings):
    """The table that a user sees, and the estimate behind it."""
    analysis = gapfit.analyze(frame, formula, variants=[variant], **settings)
    return analysis.tidy().set_index("term"), analysis.fits(variant).estimates[0]


def assert_matches(table, coef, se, tolerance):
    assert set(table.index) == set(coef)
    for term, row in table.iterrows():
        allowed = tolerance.get("coef_atol_in_se", 0) * se[term] + tolerance.get("coef_rtol", 0) * abs(coef[term])
        assert abs(row["estimate"] - coef[term]) <= allowed, term
        assert row["std_error"] == pytest.approx(se[term], rel=tolerance["se_rtol"], abs=0), term


@both_variants
def test_home_equity_defaults(variant, case):
    known = reference("hmeq_logistic")
    table, estimate = fit(data("hmeq"), "BAD ~ .", variant, family="binomial")
    assert_matches(table, known[case]["coef"], known[case]["se"], known["tolerance"])
    assert estimate.statistics["loglik"] == pytest.approx(known[case]["loglik"], abs=1e-6)
    assert estimate.statistics["r_squared"] == pytest.approx(known[case]["r2_mcfadden"], abs=1e-6)


@pytest.mark.parametrize("case", ["before_blanking", "listwise", "informative"])
@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "gamma", "tweedie"])
def test_motor_claims(name, case):
    known, cars = reference("insurance_glm"), data("car_complete" if case == "before_blanking" else "car_holes")
    roles, cars["y"] = {"exposure": "exposure"}, cars["numclaims"]
    if name in ("gamma", "tweedie"):
        per = "numclaims" if name == "gamma" else "exposure"
        roles, cars = {"weights": per}, cars[cars[per] > 0].assign(y=lambda rows: rows["claimcst0"] / rows[per])
    formula = "y ~ veh_value + veh_age + agecat + gender + area"
    table, estimate = fit(cars, formula, case.replace("before_blanking", "listwise"), family=name, **roles)
    expected, tolerance = known[name][case], known["tolerance"]
    assert_matches(table, expected["coef"], expected["se"], tolerance)
    assert (estimate.n_rows, estimate.df_residual) == (expected["n"], expected["df_residual"])
    for key in {"deviance", "pearson_chi2", "dispersion", "loglik", "theta"} & set(expected):
        assert estimate.statistics[key] == pytest.approx(expected[key], rel=tolerance["deviance_rtol"]), key


@pytest.mark.parametrize(("name", "per"), [("gamma", "numclaims"), ("tweedie", "exposure")])
def test_a_total_over_an_exposure_is_the_weighted_rate_of_r(name, per):
    known, cars = reference("insurance_glm"), data("car_holes")
    formula = "claimcst0 ~ veh_value + veh_age + agecat + gender + area"
    table, _ = fit(cars[cars[per] > 0], formula, "informative", family=name, exposure=per)
    assert_matches(table, known[name]["informative"]["coef"], known[name]["informative"]["se"], known["tolerance"])


@both_variants
def test_ordinal_exercise(variant, case):
    known = reference("ordinal_multinomial")
    expected, columns = known["ordinal_survey"][case], {"Exer": {"type": "ordered", "levels": ["None", "Some", "Freq"]}}
    table, estimate = fit(
        data("student_survey"), "Exer ~ Age + Height + Pulse", variant, family="ordinal", columns=columns
    )
    coef, se = expected["coef"] | expected["thresholds"], expected["se"] | expected["thresholds_se"]
    assert_matches(table, coef, se, known["tolerance"])
    assert estimate.statistics["loglik"] == pytest.approx(expected["loglik"], abs=1e-6)


@both_variants
@pytest.mark.parametrize(("entry", "rows"), [("multinomial_survey", "student_survey"), ("multinomial_hmeq", "hmeq")])
def test_multinomial(entry, rows, variant, case):
    known = reference("ordinal_multinomial")
    expected = known[entry][case]
    table, estimate = fit(data(rows), known[entry]["model"], variant, family="multinomial")
    coef, se = (
        {f"{level}: {term}": value for level, terms in expected[key].items() for term, value in terms.items()}
        for key in ("coef", "se")
    )
    assert_matches(table, coef, se, known["tolerance"])
    assert estimate.statistics["loglik"] == pytest.approx(expected["loglik"], abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*Separation")
def test_a_job_that_never_lacks_a_credit_age_has_no_estimate():
    table, estimate = fit(data("hmeq"), "JOB ~ YOJ + CLAGE + DEBTINC + REASON", "informative", family="multinomial")
    assert "Sales: CLAGE Is Missing" in estimate.undetermined
    assert set(table.index[table["std_error"].isna()]) == set(estimate.undetermined)
    assert "Office: CLAGE Is Missing" not in estimate.undetermined


@both_variants
@pytest.mark.parametrize("tau", [0.5, 0.9])
@pytest.mark.parametrize("rows", ["airquality", "hmeq"])
def test_quantiles(rows, tau, variant, case):
    known = reference("quantile")[rows]
    expected = known[case][f"tau_{tau}"]
    table, estimate = fit(data(rows), known["model"], variant, family="quantile", tau=tau)
    assert estimate.statistics["check_loss"] == pytest.approx(expected["check_loss"], rel=1e-8)
    if expected["simplex_and_interior_point_agree"]:
        assert table["estimate"].to_dict() == pytest.approx(expected["coef"], rel=1e-5)
    assert ("not_unique" not in {event.kind for event in estimate.events}) == expected[
        "simplex_and_interior_point_agree"
    ]


@both_variants
@pytest.mark.parametrize("name", ["cox", "weibull"])
def test_lung_cancer_survival(name, variant, case):
    known = reference("survival")
    expected, formula = known[name][case], "time ~ age + sex + pat.karno + meal.cal + wt.loss"
    table, estimate = fit(data("lung"), formula, variant, family=name, event="event")
    if name == "weibull":
        expected["coef"]["Log(scale)"] = np.log(expected["scale"])
        expected["se"]["Log(scale)"] = expected["log_scale_se"]
    assert_matches(table, expected["coef"], expected["se"], known["tolerance"])
    expected["null_loglik"] = expected["loglik_null"]
    for key in {"loglik", "null_loglik", "events", "concordance"} & set(expected):
        assert estimate.statistics[key] == pytest.approx(expected[key], abs=1e-6), key


@pytest.mark.parametrize("case", ["first_four", "all_six"])
def test_principal_components_of_air_quality(case):
    expected = reference("pca")[case]
    names = expected["columns"]
    table, _ = fit(data("airquality"), "~ " + " + ".join(names), "listwise", family="pca")
    eigenvalues = table["estimate"].filter(like="eigenvalue")
    np.testing.assert_allclose(eigenvalues, expected["eigenvalues_complete_case_correlation"], rtol=1e-6)

    covariance = np.array(reference("em_mvn")[case]["covariance"])
    estimate = family("pca").from_moments(np.zeros(len(names)), covariance, 153, names)[0]
    both = np.r_[np.ravel(expected["eigenvectors_em_correlation"]), expected["eigenvalues_em_correlation"]]
    np.testing.assert_allclose(estimate.params, both, rtol=1e-6)
    estimate = family("pca", standardize=False).from_moments(np.zeros(len(names)), covariance, 153, names)[0]
    np.testing.assert_allclose(estimate.params[-len(names) :], expected["eigenvalues_em_covariance"], rtol=1e-6)
