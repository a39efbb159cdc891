"""scikit-learn's common checks, through an adapter that turns their arrays into tables."""

import inspect
import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import check_is_fitted

from sktpp import LastValueRegressor, WaitingTimeRegressor, make_xy
from tests.support import NEURAL, each, is_for_events


def expected_failures(estimator):
    name, failures = type(estimator).__name__, {}
    if name not in ("PoissonEstimator", "LastValueRegressor"):
        failures["check_sample_weight_equivalence_on_dense_data"] = (
            "Time scales, bins, batches and held-out rows are chosen by row, whatever the weights."
        )
    if isinstance(estimator, NEURAL):
        reason = "float32 kernels round by the batch's shape; test_promises.py checks to 2e-5."
        checks = ["check_methods_subset_invariance", "check_methods_sample_order_invariance"]
        failures.update(dict.fromkeys(checks, reason))
    if name == "LastValueRegressor":
        failures["check_regressor_multioutput"] = "The adapter's log has one column to continue."
    if name == "WaitingTimeRegressor":
        reason = "y must be the table's own waits, so the adapter cannot pass the check's y on."
        checks = ["check_regressors_train", "check_supervised_y_2d", "check_supervised_y_no_nan"]
        failures.update(dict.fromkeys(checks, reason))
    return failures


def to_table(estimator, X):
    """Make one sequence, and one row, of each row of an array."""
    X = check_array(X, dtype=np.float64)
    n_rows, n_columns = X.shape
    # The waits, and so the outcomes, follow from the array too.
    steps = 0.1 + np.arctan(abs(np.column_stack([X, X[:, :1] + 1])))
    values = np.column_stack([X, X[:, -1]])
    log = pd.DataFrame(
        {
            "case": np.repeat(np.arange(n_rows), n_columns + 1),
            "when": steps.cumsum(axis=1).ravel(),
            "what": (values > 0.5).ravel(),
            "u": values.ravel(),
        }
    )
    columns = {"event": "what", "end": "last"} if is_for_events(estimator) else {"values": "u"}
    table, _ = make_xy(log, sequence="case", time="when", **columns)
    return table[n_columns - 1 :: n_columns].reset_index(drop=True)


def adapt(estimator):
    """Return the estimator as an instance of a subclass that takes and gives arrays."""
    base = type(estimator)
    busy = set()

    def converted(name):
        original = getattr(base, name)

        def method(self, X, *args, **kwargs):
            if id(self) in busy:
                return original(self, X, *args, **kwargs)
            width = check_array(X, dtype=np.float64).shape[1]
            if not name.startswith("fit"):
                check_is_fitted(self)
                if width != self.n_features_in_:
                    raise ValueError(
                        f"X has {width} features, but {base.__name__} is expecting "
                        f"{self.n_features_in_} features as input"
                    )
            table, y = to_table(self, X), args[0] if args else kwargs.get("y")
            if name == "fit" and isinstance(self, WaitingTimeRegressor):
                args, kwargs = (), {"sample_weight": kwargs.get("sample_weight")}
            if name == "fit" and isinstance(self, LastValueRegressor):
                table = with_outcomes(table, y)
            if name == "score_samples":
                args = (np.repeat(self.classes_[:1], len(table)),)
            busy.add(id(self))
            try:
                result = original(self, table, *args, **kwargs)
            finally:
                busy.discard(id(self))
            if name.startswith("fit"):
                self.n_features_in_ = width
            if isinstance(result, pd.DataFrame) and "history" in result:
                return np.array([[cell.to_frame()["u"].sum()] for cell in result["history"]])
            return np.asarray(result) if isinstance(result, pd.DataFrame) else result

        method.__name__, method.__signature__ = name, inspect.signature(original)
        return method

    def tags(self):
        result = base.__sklearn_tags__(self)
        result.input_tags.two_d_array = True
        for part in (result.classifier_tags, result.regressor_tags):
            if part is not None:
                part.poor_score = True
        return result

    names = [
        "fit",
        "fit_transform",
        "predict",
        "predict_proba",
        "score",
        "score_samples",
        "transform",
    ]
    members = {name: converted(name) for name in names if hasattr(base, name)}
    members.update(__sklearn_tags__=tags, __module__=__name__)
    options = {"auto_wrap_output_keys": None} if hasattr(base, "transform") else {}
    cls = type(base.__name__, (base,), members, **options)
    globals()[base.__name__] = cls  # Lets pickle find the class.
    return cls(**clone(estimator).get_params(deep=False))


def with_outcomes(table, y):
    """Write `y` into a table's outcomes, since the last value only continues a logged column."""
    rows = table["history"].array.rows
    if y is not None and len(np.asarray(y)) == len(table):
        given = np.asarray(y, np.float64).reshape(len(table), -1)
        object.__setattr__(rows.store, "logged", np.zeros((len(rows.store.times), 1)))
        rows.store.logged[rows.outcome] = given[:, :1]
    return table


@each()
def test_common_checks(estimator):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(
            adapt(estimator), expected_failed_checks=expected_failures(estimator), on_skip=None
        )
    assert sum(each["status"] == "passed" for each in results) > 25
