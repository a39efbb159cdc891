"""A `Forest` answers as the scikit-learn forest that it was made of, to the last bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import IsolationForest

from sktpp.preprocessing.forest import Forest


def assert_same_answers(grown, points):
    forest = Forest.of(grown)
    assert_array_equal(forest.decision_function(points), grown.decision_function(points))
    assert_array_equal(forest.predict(points), grown.predict(points))


@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (3, 2), (101, 1), (700, 5)])
@pytest.mark.parametrize(
    "options",
    [{}, {"contamination": 0.1}, {"max_features": 0.5}, {"bootstrap": True}],
    ids=str,
)
def test_it_scores_training_points_and_new_ones(shape, options):
    rng = np.random.default_rng(0)
    training = rng.normal(size=shape).round(1)  # Ties put scores exactly on the offset.
    grown = IsolationForest(n_estimators=20, random_state=0, **options).fit(training)
    assert_same_answers(grown, np.vstack([training, rng.normal(0, 3, (300, shape[1]))]))


def test_a_point_on_a_split_is_rounded_to_float32():
    training = np.random.default_rng(0).normal(size=(200, 1))
    grown = IsolationForest(n_estimators=3, random_state=0).fit(training)
    splits = np.concatenate([tree.tree_.threshold for tree in grown.estimators_])
    assert_same_answers(grown, splits[:, None])


def test_missing_and_infinite_values_go_the_same_way():
    rng = np.random.default_rng(0)
    grown = IsolationForest(n_estimators=20, random_state=0).fit(rng.normal(size=(200, 3)))
    assert_same_answers(grown, rng.choice([np.nan, np.inf, -np.inf, 0.0], (100, 3)))


@pytest.mark.parametrize("shape", [(4,), (4, 1), (4, 3)])
def test_points_of_another_width_are_refused(shape):
    forest = Forest.of(IsolationForest(n_estimators=1).fit(np.eye(2)))
    with pytest.raises(ValueError, match="grown on 2 features"):
        forest.predict(np.zeros(shape))
