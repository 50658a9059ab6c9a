import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import gapfit
from gapfit.errors import DataError, GapfitWarning, StudyError
from gapfit.example import loan_book
from gapfit.sklearn import GapfitClassifier, GapfitRegressor

PREDICTORS = ["income", "debt_to_income", "credit_score", "purpose", "home"]


@pytest.fixture(scope="module")
def loans():
    return loan_book(600).set_axis(range(1_600, 1_000, -1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [GapfitClassifier(), GapfitClassifier("scorecard"), GapfitRegressor()], ids=repr)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize("variant", [{"method": "informative"}, {"method": "chained", "m": 2}])
def test_it_predicts_as_the_variant_does(loans, variant):
    model = GapfitClassifier(variant).fit(loans[PREDICTORS], loans["default"].map({0: "paid", 1: "unpaid"}))
    table = loans[PREDICTORS].assign(y=loans["default"])
    scorer = gapfit.analyze(table, "y ~ .", family="binomial", variants={"model": variant}).scorer("model")
    new = loans[PREDICTORS].assign(purpose="boat")
    np.testing.assert_allclose(model.predict_proba(new)[:, 1], scorer.score(new)["prediction"])
    pd.testing.assert_frame_equal(model.contributions(new), scorer.contributions(new))
    assert set(model.predict(new)) == {"paid", "unpaid"}


def test_grid_search_in_a_pipeline_with_blanks_and_text(loans):
    chosen = make_column_transformer(("passthrough", PREDICTORS), verbose_feature_names_out=False)
    pipeline = make_pipeline(chosen.set_output(transform="pandas"), GapfitClassifier())
    variants = ["informative", "mean", {"fit": {"kind": "scorecard", "max_bins": 3}}]
    search = GridSearchCV(
        pipeline, {"gapfitclassifier__variant": variants}, scoring="roc_auc", cv=3, error_score="raise"
    )
    scores = search.fit(loans, loans["default"]).cv_results_["mean_test_score"]
    assert len(set(scores)) == 3
    assert scores.min() > 0.6


def test_a_regressor_takes_a_family_an_exposure_and_a_column_called_y():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.normal(size=500), "years": rng.uniform(1, 9, 500)})
    claims = rng.poisson(rows["years"] * np.exp(rows["y"]))
    model = GapfitRegressor(family="poisson", exposure="years")
    assert cross_val_score(model, rows, claims, cv=2).min() > 0.8
    once, twice = model.fit(rows, claims).predict(pd.DataFrame({"y": 0.0, "years": [1, 2]}))
    assert twice == pytest.approx(2 * once)


def test_separated_classes_are_fitted_under_a_prior_and_say_so():
    with pytest.warns(GapfitWarning, match="Complete separation.*weak prior"):
        model = GapfitClassifier().fit(np.arange(20.0)[:, None], [0] * 10 + [1] * 10)
    low, high = model.predict_proba([[0.0], [19.0]])[:, 1]
    assert 0.001 < low < 0.1
    assert high == pytest.approx(1 - low)


def test_misuse_is_named(loans):
    x, y = loans[PREDICTORS], loans["default"]
    with pytest.raises(StudyError, match="right-hand side"):
        GapfitClassifier(formula="default ~ income").fit(x, y)
    with pytest.raises(StudyError, match="Use GapfitClassifier"):
        GapfitRegressor(family="binomial").fit(x, y)
    with pytest.raises(DataError, match="have a hole"):
        GapfitClassifier("listwise", formula="income").fit(x, y).predict(x)
