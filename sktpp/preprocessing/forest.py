"""An isolation forest as plain arrays, which unlike scikit-learn's trees open in any version."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.ensemble import IsolationForest

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray
from sktpp._utils.compilation import compiled
from sktpp._utils.ragged import run_offsets
from sktpp._utils.storage import Stored

_BLOCK = 256
"""So many points go down a tree together: their steps overlap, and stay in the fastest cache."""


@dataclass(frozen=True, eq=False, repr=False)
class Forest(Stored):
    """Scores points as the `IsolationForest` that it was made of. All trees' nodes are in a row."""

    roots: IntArray
    children: IntArray
    """Each node's left and right child. A leaf is both of its own."""
    features: IntArray
    thresholds: FloatArray
    """A point goes right if its feature is above this."""
    missing_goes_right: BoolArray
    path_lengths: FloatArray
    """Each node's depth, plus the steps that isolating one of its points would take on average."""
    height: int
    """The depth of the deepest leaf."""
    usual_length: float
    """The sum of a point's path lengths at which its score is one half."""
    offset: float
    n_features: int

    @classmethod
    def of(cls, forest: IsolationForest) -> Self:
        """Copy what scoring needs from a fitted forest."""
        trees = [estimator.tree_ for estimator in forest.estimators_]
        n_features = int(forest.n_features_in_)
        sizes = np.array([len(tree.feature) for tree in trees])
        roots = run_offsets(sizes)[:-1]
        left = np.concatenate([tree.children_left for tree in trees])
        right = np.concatenate([tree.children_right for tree in trees])
        is_leaf = left < 0
        children = np.column_stack([left, right]) + roots.repeat(sizes)[:, None]
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        features = [
            _in_all_features(tree.feature.clip(min=0), subset, n_features)
            for tree, subset in zip(trees, forest.estimators_features_, strict=True)
        ]
        depths = _depths(roots, children, is_leaf)
        n_points = np.concatenate([tree.n_node_samples for tree in trees])
        # Training points can score exactly the offset, so the sum must round as scikit-learn's
        # does, which counts the root and then takes it off.
        path_lengths = (depths + 1) + _mean_path_length(n_points) - 1
        return cls(
            roots=roots.astype(np.uint32),
            children=children.astype(np.uint32),
            features=np.concatenate(features).astype(np.uint32),
            thresholds=np.concatenate([tree.threshold for tree in trees]),
            missing_goes_right=np.concatenate([tree.missing_go_to_left for tree in trees]) == 0,
            path_lengths=path_lengths,
            height=int(depths.max()),
            usual_length=len(trees) * _mean_path_length(np.array([forest.max_samples_])).item(),
            offset=float(forest.offset_),
            n_features=n_features,
        )

    def decision_function(self, points: FloatArray) -> FloatArray:
        """Return how ordinary each point is. An outlier is below 0."""
        points = np.array(points, np.float32, order="C")  # The trees were grown on float32.
        if points.shape[1:] != (self.n_features,):
            raise ValueError(
                f"The points have the shape {points.shape}, but the forest was grown on "
                f"{self.n_features} features. Pass a row for each point, with that many columns."
            )
        lengths = _sum_path_lengths(
            points,
            self.roots,
            self.children,
            self.features,
            self.thresholds,
            self.missing_goes_right,
            self.path_lengths,
            self.height,
        )
        # A forest that was grown on one point finds every path usual.
        ratios = lengths / self.usual_length if self.usual_length else np.ones(len(points))
        return -(2**-ratios) - self.offset

    def predict(self, points: FloatArray) -> IntArray:
        """Return -1 for each outlier, and 1 for the other points."""
        return np.where(self.decision_function(points) < 0, -1, 1)


def _in_all_features(features: IntArray, subset: IntArray, n_features: int) -> IntArray:
    """Renumber a tree's features. One that drew them all was grown on them in their own order."""
    return subset[features] if len(subset) < n_features else features


def _depths(roots: IntArray, children: IntArray, is_leaf: BoolArray) -> IntArray:
    """Return how many steps each node lies below its root."""
    depths = np.zeros(len(children), int)
    level = roots
    while len(level):
        parents = level[~is_leaf[level]]
        depths[children[parents]] = depths[parents, None] + 1
        level = children[parents].ravel()
    return depths


def _mean_path_length(n_points: IntArray) -> FloatArray:
    """Return how many random splits isolate one of so many points: c(n) of Liu et al. (2008)."""
    n_others = n_points - 1.0
    harmonic = np.log(n_others.clip(min=1)) + np.euler_gamma
    return np.where(n_others > 1, 2 * harmonic - 2 * n_others / n_points, n_others)


@compiled
def _sum_path_lengths(
    points: FloatArray,
    roots: IntArray,
    children: IntArray,
    features: IntArray,
    thresholds: FloatArray,
    missing_goes_right: BoolArray,
    path_lengths: FloatArray,
    height: int,
) -> FloatArray:
    """Return the sum of each point's path lengths, added in the order of the trees."""
    totals = np.zeros(len(points))
    nodes = np.empty(_BLOCK, np.uint32)
    for first in range(0, len(points), _BLOCK):
        block = points[first : first + _BLOCK]
        for root in roots:
            nodes[:] = root
            for _ in range(height):
                for index in range(len(block)):
                    node = nodes[index]
                    value = block[index, features[node]]
                    goes_right = value > thresholds[node]
                    if np.isnan(value):
                        goes_right = missing_goes_right[node]
                    nodes[index] = children[node, np.uint32(goes_right)]
            for index in range(len(block)):
                totals[first + index] += path_lengths[nodes[index]]
    return totals
