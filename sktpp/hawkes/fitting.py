"""The likelihood of some training rows, maximised over the baseline and the adjacency."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from sktpp._utils.arrays import Array
from sktpp._utils.compilation import compiled
from sktpp._utils.limits import check_size
from sktpp._utils.threads import run_all
from sktpp.base import Table
from sktpp.hawkes.kernel import Sources
from sktpp.hawkes.solver import maximise
from sktpp.hawkes.tiles import TILE

_BUDGET = 3 * 2**26
"""How many features are held at once. More are built a few classes at a time."""
_THREADED = 400_000
"""The number of features from which threads pay."""


@dataclass(frozen=True)
class Shape:
    """The parameters in which the likelihood is not concave.

    `kernel` is a `Kernel`. `marks` and `covariates` are the standardised columns' coefficients.
    """

    kernel: Any
    marks: Array
    covariates: Array


@dataclass(frozen=True)
class Solution:
    """The best coefficients for one shape, and the penalised log-likelihood that they reach.

    Each class has a row of `coefs`: its baseline times the problem's `scale`, then its
    adjacency for each part of the kernel and each type.
    """

    shape: Shape
    coefs: Array
    value: float
    n_iter: int


@dataclass(frozen=True)
class Design:
    """The features of some classes' events, in tiles, and each column's integral."""

    classes: range
    features: Array
    weights: Array
    tiles: Array
    mass: Array

    def of(self, index: int) -> tuple[Array, Array]:
        """Return the features and weights of one class."""
        first, last = self.tiles[index : index + 2] - self.tiles[self.classes[0]]
        return self.features[first:last], self.weights[first:last]


@compiled
def _lay_out(classes: Array, weights: Array, n_classes: int) -> tuple[Array, Array, Array, Array]:
    """Give each event the next free place among its class's tiles.

    Returns where each class's tiles start, each row's place or -1, the weight at each place, and
    each class's total.
    """
    counts, totals = np.zeros(n_classes + 1, np.int64), np.zeros(n_classes)
    for kind in classes:
        counts[kind] += 1
    tiles, following = np.zeros(n_classes + 1, np.int64), np.empty(n_classes, np.int64)
    for kind in range(n_classes):
        tiles[kind + 1] = tiles[kind] + (counts[kind] + TILE - 1) // TILE
        following[kind] = tiles[kind] * TILE
    slots, placed = np.empty(len(classes), np.int32), np.zeros(tiles[-1] * TILE, np.float32)
    for row in range(len(classes)):
        kind, slots[row] = classes[row], -1
        if kind >= 0:
            slots[row], placed[following[kind]] = following[kind], weights[row]
            following[kind] += 1
            totals[kind] += weights[row]
    return tiles, slots, placed, totals


@dataclass
class Problem:
    """Training rows, laid out so that each class's events lie together.

    Attributes
    ----------
    marks : ndarray of shape (n_records, n_marks)
        Standardised marks, 0 for records that no row knows.
    scale : float
        A typical gap. Rates are multiplied by it, so that the numbers do not depend on the unit.
    exposure : float
        The weighted time watched, in typical gaps.
    """

    table: Table
    classes: Array
    weights: Array
    n_classes: int
    sources: Sources
    marks: Array
    scale: float
    exposure: float
    l1: float
    l2: float
    n_threads: int
    device: str
    _built: tuple[Shape, Design] | None = field(default=None, init=False)
    _room: Array | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.tiles, self.slots, placed, self.totals = _lay_out(
            np.ascontiguousarray(self.classes),
            np.require(self.weights, None, ["C", "W"]),
            self.n_classes,
        )
        self.placed = placed.reshape(-1, TILE)

    @cached_property
    def exposures(self) -> Array:
        """Each row's weighted wait, in typical gaps."""
        rows = self.table.rows
        return rows.waits * self.weights / self.scale

    def sample(self, fraction: float) -> Problem:
        """Return the problem of about this share of the rows, in evenly spread stretches."""
        n_rows, n_stretches = len(self.classes), 32
        starts = np.arange(n_stretches) * n_rows // n_stretches
        chosen = (
            starts[:, None] + np.arange(max(1, int(fraction * n_rows) // n_stretches))
        ).ravel()
        share = len(chosen) / n_rows
        return replace(
            self,
            table=self.table[chosen],
            classes=self.classes[chosen],
            weights=self.weights[chosen],
            exposure=self.exposures[chosen].sum(),
            l1=self.l1 * share,
            l2=self.l2 * share,
        )

    def n_columns(self, shape: Shape) -> int:
        """Return the number of coefficients per class."""
        return 1 + shape.kernel.n_parts * self.sources.n_types

    def threads_for(self, shape: Shape) -> int:
        """Return how many threads the problem is large enough for."""
        return self.n_threads if len(self.slots) * self.n_columns(shape) > _THREADED else 1

    def baseline_factors(self, shape: Shape) -> Array:
        """Return how much each row's covariates scale its baseline."""
        return np.exp(np.minimum(self.table.covariates @ shape.covariates, 40))

    def groups(self, shape: Shape) -> list[range]:
        """Split the classes into runs whose features fit in memory together."""
        batch = self.tiles[:-1] * TILE * self.n_columns(shape) // _BUDGET
        edges = [0, *(np.flatnonzero(np.diff(batch)) + 1), self.n_classes]
        return [range(first, last) for first, last in pairwise(edges)]

    def make_room(self, shape: Shape) -> Array:
        """Return memory for the features of any one group."""
        most = max(self.tiles[each.stop] - self.tiles[each.start] for each in self.groups(shape))
        check_size(
            "The kernel sums of the commonest type's events",
            (int(most) * TILE, self.n_columns(shape)),
            "Merge rare types, use fewer decays or Gaussians, or fit on fewer sequences.",
            itemsize=4,
        )
        return np.empty((most, self.n_columns(shape), TILE), np.float32)

    def designs(self, shape: Shape) -> Iterator[Design]:
        """Yield each group's design. Its memory is reused for the next, of any shape."""
        if self._room is None or self._room.shape[1] != self.n_columns(shape):
            self._room = self.make_room(shape)
        mass = None
        for classes in self.groups(shape):
            held, design = self._built or (None, None)
            if design is None or held is not shape or design.classes != classes:
                design = self.build(shape, classes, self._room)
                design = design if mass is None else replace(design, mass=mass)
                self._built = shape, design
            mass = design.mass
            yield design

    def build(self, shape: Shape, classes: range, room: Array) -> Design:
        """Build a group's design in `room`. Only the first gets the mass, which all share."""
        first, last = self.tiles[classes.start], self.tiles[classes.stop]
        features = room[: last - first]
        features[self.placed[first:last, -1] == 0] = 0  # A class's last tile has spare places.
        slots = self.slots - int(first) * TILE if first else self.slots
        exposure = self.exposure
        if len(shape.covariates):
            factors, inside = (
                self.baseline_factors(shape),
                (slots >= 0) & (slots < len(features) * TILE),
            )
            features[slots[inside] // TILE, 0, slots[inside] % TILE] = factors[inside]
            exposure = float(factors @ self.exposures)
        sources = self.sources
        if len(shape.marks):
            sources = replace(sources, strengths=np.exp(self.marks @ shape.marks))

        def fill(part: slice) -> Array:
            rows, weights = self.table.rows[part], self.weights[slice(0) if classes.start else part]
            return shape.kernel.fill(rows, sources, weights, slots[part], features, self.scale)

        # The pieces do not depend on the number of threads, so neither does the rounding.
        n_pieces = 1 if len(slots) < 40_000 else 2 if len(slots) < 400_000 else 8
        edges = np.linspace(0, len(slots), n_pieces + 1).astype(int)
        pieces = [slice(*pair) for pair in pairwise(edges)]
        mass = np.sum(run_all(fill, pieces, min(self.threads_for(shape), n_pieces)), axis=0)
        if not len(shape.covariates):
            features[:, 0] = 1
        weights = self.placed[first:last]
        return Design(classes, features, weights, self.tiles, np.append(exposure, mass))

    def solve(self, shape: Shape, start: Array | None = None, tol: float = 1e-7) -> Solution:
        """Maximise over the coefficients, from those in `start` if given."""
        size = (self.n_classes, self.n_columns(shape))
        coefs = start.copy() if start is not None and start.shape == size else np.zeros(size)
        is_adjacency = np.arange(size[1]) > 0

        def solve_class(design: Design, index: int) -> tuple[float, int]:
            features, weights = design.of(index)
            if not len(features) or design.mass[0] == 0:
                coefs[index] = 0
                return 0.0, 0
            mass = design.mass + self.l1 * is_adjacency * (design.mass > 0)
            task = (len(features), self.totals[index], mass, self.l2 * is_adjacency, coefs[index])
            if self.device == "cpu":
                return maximise((features, weights), *task, tol)
            from sktpp.hawkes.accelerator import TorchDesign

            return maximise.py_func(TorchDesign(features, weights, self.device), *task, tol)

        n_threads = self.threads_for(shape) if self.device == "cpu" else 1
        results: list[Any] = []
        for design in self.designs(shape):
            results += run_all(partial(solve_class, design), design.classes, n_threads)
        values, steps = zip(*results, strict=True)
        return Solution(shape, coefs, float(sum(values)), max(steps))
