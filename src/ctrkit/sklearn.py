"""ctrkit as a scikit-learn classifier."""

import inspect
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit.api import train
from ctrkit.errors import needing_extra, suggestion
from ctrkit.io.frames import Frame
from ctrkit.settings import DECLARED

with needing_extra("sklearn"):
    from scipy.sparse import csr_array, issparse
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import type_of_target
    from sklearn.utils.validation import check_is_fitted, validate_data

# The arguments of `fit` take the place of these settings.
_GIVEN_TO_FIT = ("label", "positive", "weight", "impressions", "encoding", "sql")
_SETTINGS = {s.name: s.default for s in DECLARED if s.name not in _GIVEN_TO_FIT}
_DEFAULTS = _SETTINGS | {"options": None, "quiet": True}
_LABEL, _WEIGHT = "<y>", "<sample_weight>"


class CTRClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A binary classifier whose parameters are the keywords of `ctrkit.train`.

    Model-specific settings go in the dict `options`.
    `X` is a frame with columns of any kind, an array, or a sparse matrix. After `fit`, `model_`
    is the `ctrkit.Model`.
    """

    _is_sparse = False  # whether `fit` had a sparse matrix

    def __init__(self, **settings: Any) -> None:
        for name, value in (_DEFAULTS | settings).items():
            if name not in _DEFAULTS:
                raise TypeError(f"there is no parameter {name!r}; {suggestion(name, _DEFAULTS)}")
            setattr(self, name, value)

    # scikit-learn reads an estimator's parameters from this signature.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
        + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in _DEFAULTS.items()
        ]
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "CTRClassifier":
        if y is None:
            raise ValueError("CTRClassifier requires y to be passed, but the target y is None")
        columns, label = self._columns(X, reset=True), getattr(y, "name", None)
        label = label if label and isinstance(label, str) and label not in columns else _LABEL
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        if (kind := type_of_target(y, "y", raise_unknown=True)) != "binary":
            raise ValueError(f"Only binary classification is supported. The target is {kind}.")
        self.classes_, columns[label] = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("training needs both classes, and y has only one class")
        settings = self.get_params(deep=False)
        settings |= settings.pop("options") or {}
        if sample_weight is not None:
            columns[_WEIGHT], settings["weight"] = _weights(sample_weight, y), _WEIGHT
        self.model_ = train(columns, label=label, **settings)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        clicks = self.model_.predict(self._columns(X, reset=False))
        return np.column_stack([1 - clicks, clicks])

    def predict(self, X: Any) -> np.ndarray:
        is_click = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[is_click])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = True
        return tags

    def _columns(self, X: Any, *, reset: bool) -> dict[str, Any]:
        if reset:
            self._is_sparse = issparse(X)
        if hasattr(X, "columns") and not self._is_sparse:  # its columns may differ in type
            validate_data(self, X, reset=reset, skip_check_array=True)
            columns = Frame(X).values
        else:
            checks = {"dtype": None, "accept_sparse": "csr", "ensure_all_finite": False}
            X = validate_data(self, X, reset=reset, **checks)
            if self._is_sparse != issparse(X):  # read it as in `fit`
                X = csr_array(X.astype(float)) if self._is_sparse else X.toarray()
            if self._is_sparse:
                items = pa.StructArray.from_arrays([X.indices, X.data], ["item", "weight"])
                return {"features": pa.LargeListArray.from_arrays(X.indptr, items)}
            columns = {str(index): values for index, values in enumerate(X.T)}
        # An array stands for a frame's columns in their order.
        if reset:
            self._names = list(columns)
        return dict(zip(self._names, columns.values(), strict=True))


def _weights(sample_weight: Any, y: np.ndarray) -> np.ndarray:
    """Return one validated weight for each label. A single number stands for them all."""
    if np.isscalar(sample_weight):
        sample_weight = np.full(len(y), sample_weight)
    weights: np.ndarray = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != y.shape:
        raise ValueError(f"sample_weight has the shape {weights.shape}, and y has {y.shape}")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return weights
