"""The likelihood of some training rows, maximised over the baseline and the adjacency."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np

from sktpp._utils.arrays import Array, FloatArray, IntArray, plain
from sktpp._utils.compilation import compiled
from sktpp._utils.limits import check_size
from sktpp._utils.scaling import capped_exp, divide
from sktpp._utils.threads import run_all
from sktpp.base import Table
from sktpp.hawkes.exposure import Exposure
from sktpp.hawkes.kernel import Kernel, Output, Sources
from sktpp.hawkes.solver import TOLERANCE, maximise
from sktpp.hawkes.tiles import TILE, Tiles

_BUDGET = 3 * 2**26
"""How many features are held at once. More are built a few classes at a time."""
_THREADED = 400_000
"""The number of features from which threads pay."""
_N_STRETCHES = 32
"""A sample takes so many runs of consecutive rows, so that most of the records can be skipped."""


@dataclass(frozen=True)
class Shape:
    """The parameters in which the likelihood is not concave.

    `marks` and `covariates` are the standardised columns' coefficients.
    """

    kernel: Kernel
    marks: FloatArray
    covariates: FloatArray


@dataclass(frozen=True)
class Solution:
    """The best coefficients for one shape, and the penalised log-likelihood that they reach.

    Each class has a row of `coefs`: its baseline times the problem's `scale`, then its
    adjacency for each part of the kernel and each type.
    """

    shape: Shape
    coefs: FloatArray
    value: float
    n_iter: int


@dataclass(frozen=True)
class Design:
    """The features of some classes' events, in tiles, and each column's integral."""

    shape: Shape
    classes: range
    features: FloatArray
    weights: FloatArray
    tiles: IntArray
    mass: FloatArray  # (n_calendars, n_columns)

    def tiles_of(self, index: int) -> slice:
        """Return where one class's tiles lie."""
        return slice(*self.tiles[index : index + 2] - self.tiles[self.classes.start])

    def of(self, index: int) -> Tiles:
        """Return the features and weights of one class."""
        tiles = self.tiles_of(index)
        return self.features[tiles], self.weights[tiles]


@compiled
def _lay_out(classes: IntArray, weights: FloatArray, n_classes: int) -> tuple[Array, ...]:
    """Give each event the next free slot among its class's tiles.

    Returns where each class's tiles start, each row's slot or -1, the weight in each slot, and
    each class's total.
    """
    counts = np.zeros(n_classes + 1, np.int64)  # Censored rows, of class -1, go to the last.
    for index in classes:
        counts[index] += 1
    tiles = np.zeros(n_classes + 1, np.int64)
    next_slots = np.empty(n_classes, np.int64)
    for index in range(n_classes):
        tiles[index + 1] = tiles[index] + (counts[index] + TILE - 1) // TILE
        next_slots[index] = tiles[index] * TILE
    slots = np.empty(len(classes), np.int32)
    slot_weights = np.zeros(tiles[-1] * TILE, np.float32)
    totals = np.zeros(n_classes)
    for row in range(len(classes)):
        index = classes[row]
        slots[row] = -1
        if index >= 0:
            slots[row] = next_slots[index]
            slot_weights[next_slots[index]] = weights[row]
            next_slots[index] += 1
            totals[index] += weights[row]
    return tiles, slots, slot_weights, totals


@dataclass
class Problem:
    """Training rows, laid out so that each class's events lie together."""

    table: Table
    classes: IntArray
    weights: FloatArray
    exposure: Exposure
    sources: Sources
    marks: FloatArray  # (n_records, n_marks)
    """Standardised marks, 0 for records that no row knows."""
    scale: float
    """The mean gap. Rates are multiplied by it, so that the numbers do not depend on the unit."""
    l1: float
    l2: float
    n_threads: int
    device: str
    _built: Design | None = field(default=None, init=False)
    _buffer: FloatArray | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.n_classes = len(self.exposure.calendars)
        classes, weights = plain(self.classes, None), plain(self.weights)
        self.tiles, self.slots, weights, self.totals = _lay_out(classes, weights, self.n_classes)
        self.slot_weights = weights.reshape(-1, TILE)

    @cached_property
    def exposures(self) -> FloatArray:
        """Each row's weighted wait, in mean gaps, for the baselines of each calendar."""
        return self.exposure.of_baseline * (self.table.rows.waits / self.scale)[:, None]

    @cached_property
    def watched(self) -> FloatArray:
        """Their sums."""
        return np.einsum("r,rc->c", self.table.rows.waits, self.exposure.of_baseline) / self.scale

    def sample(self, fraction: float) -> Self:
        """Return the problem of about this share of the rows, in evenly spread stretches."""
        n_rows = len(self.classes)
        starts = np.arange(_N_STRETCHES) * n_rows // _N_STRETCHES
        length = max(1, int(fraction * n_rows) // _N_STRETCHES)
        chosen = (starts[:, None] + np.arange(length)).ravel()
        share = len(chosen) / n_rows
        return replace(
            self,
            table=self.table[chosen],
            classes=self.classes[chosen],
            weights=self.weights[chosen],
            exposure=self.exposure[chosen],
            l1=self.l1 * share,
            l2=self.l2 * share,
        )

    def n_columns(self, shape: Shape) -> int:
        """Return the number of coefficients per class."""
        return 1 + shape.kernel.n_parts * self.sources.n_types

    def threads_for(self, shape: Shape) -> int:
        """Return how many threads the problem is large enough for."""
        return self.n_threads if len(self.slots) * self.n_columns(shape) > _THREADED else 1

    def baseline_factors(self, shape: Shape) -> FloatArray:
        """Return how much each row's covariates scale its baseline."""
        return capped_exp(self.table.covariates @ shape.covariates)

    def groups(self, shape: Shape) -> list[range]:
        """Split the classes into runs whose features fit in memory together."""
        batch = self.tiles[:-1] * TILE * self.n_columns(shape) // _BUDGET
        edges = [0, *(np.flatnonzero(np.diff(batch)) + 1), self.n_classes]
        return [range(first, last) for first, last in pairwise(edges)]

    def new_buffer(self, shape: Shape) -> FloatArray:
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
        if self._buffer is None or self._buffer.shape[1] != self.n_columns(shape):
            self._buffer = self.new_buffer(shape)
        mass = None
        for classes in self.groups(shape):
            design = self._built
            if design is None or design.shape is not shape or design.classes != classes:
                design = self.build(shape, classes, self._buffer)
                design = design if mass is None else replace(design, mass=mass)
                self._built = design
            mass = design.mass
            yield design

    def build(self, shape: Shape, classes: range, buffer: FloatArray) -> Design:
        """Build a group's design in `buffer`. Only the first gets the mass, which all share."""
        first, last = self.tiles[classes.start], self.tiles[classes.stop]
        features = buffer[: last - first]
        slot_weights = self.slot_weights[first:last]
        features[slot_weights[:, -1] == 0] = 0  # A class's last tile has spare slots.
        slots = self.slots - int(first) * TILE if first else self.slots
        exposure = self.watched
        if len(shape.covariates):
            factors = self.baseline_factors(shape)
            inside = (slots >= 0) & (slots < slot_weights.size)
            features[slots[inside] // TILE, 0, slots[inside] % TILE] = factors[inside]
            exposure = factors @ self.exposures
        sources = self.sources
        if len(shape.marks):
            sources = replace(sources, strengths=np.exp(self.marks @ shape.marks))

        def fill(part: slice) -> FloatArray:
            weights = self.exposure.of_kernels[part if classes.start == 0 else slice(0)]
            out = Output(features, slots[part], self.scale)
            return shape.kernel.fill(self.table.rows[part], sources, weights, out)

        # The pieces follow from the size alone, so that threads do not change the rounding.
        n_pieces = 1 if len(slots) < 40_000 else 2 if len(slots) < 400_000 else 8
        edges = np.linspace(0, len(slots), n_pieces + 1).astype(int)
        pieces = [slice(*pair) for pair in pairwise(edges)]
        mass = np.sum(run_all(fill, pieces, min(self.threads_for(shape), n_pieces)), axis=0)
        if not len(shape.covariates):
            features[:, 0] = 1
        mass = np.column_stack([exposure, mass.reshape(len(exposure), -1)])
        return Design(shape, classes, features, slot_weights, self.tiles, mass)

    def in_common_time(self, solution: Solution) -> FloatArray:
        """Return the coefficients that cause as many events if no class's time is weighted."""
        if not self.exposure.calendars.any():
            return solution.coefs
        mass = next(self.designs(solution.shape)).mass
        return solution.coefs * divide(mass[self.exposure.calendars], mass[0])

    def solve(self, shape: Shape, start: FloatArray | None, tol: float = TOLERANCE) -> Solution:
        """Maximise over the coefficients, from those in `start` if given."""
        size = (self.n_classes, self.n_columns(shape))
        coefs = start.copy() if start is not None and start.shape == size else np.zeros(size)
        is_adjacency = np.arange(size[1]) > 0

        def solve_class(design: Design, index: int) -> tuple[float, int]:
            features, weights = design.of(index)
            mass = design.mass[self.exposure.calendars[index]]
            if not len(features) or mass[0] == 0:
                coefs[index] = 0
                return 0.0, 0
            mass = mass + self.l1 * is_adjacency * (mass > 0)
            task = (len(features), self.totals[index], mass, self.l2 * is_adjacency, coefs[index])
            if self.device == "cpu":
                return maximise((features, weights), *task, tol)
            from sktpp.hawkes.accelerator import TorchDesign

            return maximise.py_func(TorchDesign(features, weights, self.device), *task, tol)

        n_threads = self.threads_for(shape) if self.device == "cpu" else 1
        results: list[tuple[float, int]] = []
        for design in self.designs(shape):
            results += run_all(partial(solve_class, design), design.classes, n_threads)
        values, steps = zip(*results, strict=True)
        return Solution(shape, coefs, float(sum(values)), max(steps))
