import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import ctrkit
from tests.conftest import QUICK, click_log, train

SETTINGS = {name: value for name, value in QUICK.items() if name != "label"}
X = click_log()
Y = X.pop("click")
CTRClassifier = ctrkit.sklearn.CTRClassifier
_SHUFFLED = "repeating a row changes the batches, so it equals a weight only on average"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": _SHUFFLED,
    "check_sample_weight_equivalence_on_sparse_data": _SHUFFLED,
}


@parametrize_with_checks(
    [CTRClassifier(members=1, device="cpu")], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_scores_as_train_does_and_keeps_the_classes(model):
    fitted = CTRClassifier(**SETTINGS).fit(X, Y.map({0: "miss", 1: "tap"}))
    np.testing.assert_array_equal(fitted.predict_proba(X)[:, 1], model.predict(X))
    assert (fitted.predict(X) == np.where(model.predict(X) > 0.5, "tap", "miss")).all()


def test_pipelines_cross_validation_and_grid_search_on_strings():
    pipeline = make_pipeline(FunctionTransformer(), CTRClassifier(model="dcnv2", **SETTINGS))
    assert cross_val_score(pipeline, X, Y, cv=2, scoring="roc_auc").min() > 0.8
    grid = {"ctrclassifier__ignore": ["site", "tags"], "ctrclassifier__options": [{"rank": 2}]}
    best = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(X, Y).best_estimator_
    assert (best[-1].ignore, best[-1].model_.settings["rank"]) == ("tags", 2)


def test_an_unknown_parameter_is_refused():
    with pytest.raises(TypeError, match="did you mean 'epochs'"):
        CTRClassifier(epoch=3)


def test_a_notebook_shows_metrics_and_columns_as_text():
    trained = train(click_log().rename(columns={"site": "<script>"}))
    page = trained._repr_html_()
    assert f"{trained.summary['auc']:.4f}" in page
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


@pytest.mark.parametrize("is_sparse", [False, True])
def test_sparse_and_dense_rows_score_alike(is_sparse):
    rng = np.random.default_rng(0)
    dense = rng.random((300, 3)) * (rng.random((300, 3)) < 0.6)
    sparse = csr_matrix(dense)
    fitted = CTRClassifier(model="lr").fit(sparse if is_sparse else dense, dense[:, 0] > 0.3)
    np.testing.assert_allclose(fitted.predict_proba(sparse), fitted.predict_proba(dense))
