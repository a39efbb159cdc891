"""Questions about more than the next event, answered by simulation or in closed form."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from sktpp._utils.arrays import Array, take_or
from sktpp._utils.limits import check_size
from sktpp._utils.messages import preview
from sktpp._utils.parameters import COUNT, NONE, PROBABILITY, Seed, as_tuple, list_of, make_rng
from sktpp.base.estimator import Table
from sktpp.base.next_event import NextEventProcess
from sktpp.history.labels import free_name, take_labels
from sktpp.history.reading.continuations import CONTINUATION
from sktpp.history.table import has_horizon, in_order_of, read_horizon, read_rows, read_sequences
from sktpp.process.endings import Endings
from sktpp.process.marks import learn_marks
from sktpp.process.quadrature import FOREVER
from sktpp.process.simulation import Events, Paths, Simulator, State
from sktpp.process.ticks import Positions

MAX_EVENTS = 10_000
"""The default limit on the events of one continuation."""


class BasePointProcess(NextEventProcess):
    """Base of point processes. A model implements `_fit`, `_hazards` and `_start`.

    Simulating methods raise a RuntimeError, which names the rows, if a continuation passes
    `max_events`. A row's random numbers follow from `random_state`, its sequence's id and its
    number of records, so its answer does not depend on which rows come with it.
    """

    _reads_stamps: ClassVar[bool] = False
    """As in `Simulator`."""
    mark_quantiles_: Array | None = None

    @abstractmethod
    def _start(self, table: Table) -> State:
        """Return the state of sorted rows at their last records."""

    def _expected_counts(self, table: Table, horizon: Array) -> Array | None:
        """Return the rows' expected counts by class through the tick at `horizon`, if exact."""
        return None

    def _paths_at_once(self) -> int:
        """Return how many paths' states fit in memory together."""
        return 2**19 // max(len(self.classes_), 16)

    def _learn_outcomes(self, table: Table, classes: Array, weights: Array) -> None:
        self.endings_ = Endings.learn(table.rows, weights, self.vocabulary_)
        self.mark_quantiles_ = learn_marks(table.rows, classes, len(self.classes_))

    def sample(
        self,
        X: pd.DataFrame,
        horizon: Any = None,
        n_samples: int = 1,
        random_state: Seed = None,
        *,
        max_events: int = MAX_EVENTS,
    ) -> pd.DataFrame:
        """Simulate `n_samples` continuations of each row, for `horizon` after its cutoff.

        `horizon` is one wait, one per row, or by default a count table's column.

        Returns
        -------
        records : DataFrame
            The row's sequence id, the time, the type and the marks, under the log's names.
            `continuation` numbers the paths, `row` is the label in `X`, and `sample` counts within
            it. `start` and `end` are the first and last time of the window, which ends early if
            `finished`. A path without events has one record with no time. To fit on the paths,
            pass ``sequence="continuation", start="start", end="end"`` to `make_xy`.
        """
        COUNT.check("n_samples", n_samples)
        table, horizon = self._read_horizon(X, horizon)
        check_size("The continuations", (len(X), n_samples, 8), "Ask for fewer rows or samples.")
        parts, size = [Events.none(len(self.value_names_))], 0
        for rows, events in self._simulate(X, table, horizon, n_samples, random_state, max_events):
            owners, samples = np.divmod(events.paths, n_samples)
            parts.append(events._replace(paths=rows[owners] * n_samples + samples))
            size += len(owners)
            check_size("The continuations", (size, 12), "Ask for fewer rows or samples.")
        events = Events.join(parts)

        empty = np.flatnonzero(np.bincount(events.paths, minlength=len(X) * n_samples) == 0)
        paths = np.append(events.paths, empty)
        order = np.argsort(paths, kind="stable")
        paths, picks = paths[order], np.where(order < size, order, -1)
        rows, schema = paths // n_samples, table.rows.store.schema
        is_finished = np.isin(paths, events.paths[events.finishes])
        finishes = np.full(len(X) * n_samples, np.nan)
        finishes[events.paths[events.finishes]] = events.waits[events.finishes]
        starts, ends = self._window(X, table, horizon)
        ends = table.times_after(rows, finishes[paths], True).where(is_finished, ends[rows])
        named = (schema.time, schema.event, *self.value_names_)
        ids = free_name("sequence", named) if schema.sequence is None else schema.sequence
        columns = {
            ids: read_sequences(X).array.take(rows),
            schema.time: table.times_after(rows, take_or(events.waits, picks, np.nan), True),
        }
        if schema.event is not None:
            columns[schema.event] = take_labels(
                self.vocabulary_.types, take_or(events.classes, picks, -1)
            )
        columns.update(zip(self.value_names_, take_or(events.marks, picks, np.nan).T, strict=True))
        for name, column in [
            (CONTINUATION, paths),
            ("row", X.index.to_flat_index()[rows]),
            ("sample", paths % n_samples),
            ("start", starts[rows]),
            ("end", ends),
            ("finished", is_finished),
        ]:
            columns[free_name(name, columns)] = column
        return pd.DataFrame(columns)

    def _window(self, X: pd.DataFrame, table: Table, horizon: Array) -> tuple[pd.Index, pd.Index]:
        """Return the first and the last time at which each row's continuations can have events."""
        rows, everyone = read_rows(X), slice(None)
        starts = table.own_clock.to_times(rows.cutoff)
        ends = table.times_after(everyone, table.lag + horizon, False)
        if table.ticks.is_coarse:  # Or a fit on the paths would count a known tick as silent.
            first = np.minimum(table.ticks.step * table.rows.knows_tick, table.reach(horizon))
            starts = table.times_after(everyone, first, True)
        return starts, ends

    def forecast(
        self,
        X: pd.DataFrame,
        horizon: Any = None,
        quantiles: Any = None,
        *,
        n_samples: int = 100,
        random_state: Seed = 0,
        max_events: int = MAX_EVENTS,
    ) -> pd.DataFrame:
        """Return the expected number of events within `horizon`, by class and in `total`.

        With `quantiles`, return those of the counts instead. The columns then have two levels,
        so that ``result[0.9]`` has the form of the mean. A Poisson process, and a Hawkes process
        with exponential kernels and no marks, give the mean exactly if nothing finishes.

        Parameters
        ----------
        X : DataFrame
            A table from `make_x` or `make_xy`.
        horizon : number, duration or one per row, optional
            How far past the cutoff to count. The default is a count table's own column.
        quantiles : list of floats, optional
        n_samples : int, default=100
            Continuations per row.
        random_state : int, generator or None, default=0
        max_events : int, default=10,000
            The most events in one continuation. More raise a RuntimeError.
        """
        COUNT.check("n_samples", n_samples)
        table, horizon = self._read_horizon(X, horizon)
        (NONE | list_of(PROBABILITY)).check("quantiles", quantiles)
        names = pd.Index([*self.classes_.tolist(), "total"], dtype=object)
        if not names.is_unique:
            raise ValueError("An event type is named 'total', like the sum's column. Rename it.")
        shape = (len(X), 1 if quantiles is None else len(quantiles), len(names))
        check_size("The forecast", shape, "Ask for fewer rows at a time.")
        result, exact = np.empty(shape), None
        if quantiles is None and self.endings_ is None and len(X):
            exact = self._expected_counts(table, table.reach(horizon))
        if exact is not None:
            result[:, 0] = np.column_stack([exact, exact.sum(axis=1)])
        else:
            runs = self._simulate(X, table, horizon, n_samples, random_state, max_events, True)
            for rows, events in runs:
                cells = events.paths * len(names) + events.classes
                counts = np.bincount(cells, minlength=len(rows) * n_samples * len(names))
                counts = counts.reshape(len(rows), n_samples, -1)
                counts[..., -1] = counts.sum(axis=-1)
                if quantiles is None:
                    result[rows, 0] = counts.mean(axis=1)
                else:
                    found = np.quantile(counts, quantiles, axis=1, method="inverted_cdf")
                    result[rows] = found.swapaxes(0, 1)
        if quantiles is not None:
            names = pd.MultiIndex.from_product([quantiles, names], names=["quantile", None])
        return pd.DataFrame(result.reshape(len(X), len(names)), X.index, names)

    def predict_within(
        self,
        X: pd.DataFrame,
        horizon: Any = None,
        event: Any = None,
        *,
        n_samples: int = 1000,
        random_state: Seed = 0,
        max_events: int = MAX_EVENTS,
    ) -> Array:
        """Return the chance of at least one `event`, a class or a list, within `horizon`.

        For any event, the default, this is exactly one minus `survival`. Otherwise it is simulated.
        """
        COUNT.check("n_samples", n_samples)
        table, horizon = self._read_horizon(X, horizon)
        wanted = pd.Index(as_tuple(event), dtype=object)
        if not wanted.isin(self.classes_).all() or not (event is None or len(wanted)):
            raise ValueError(f"Got event={event!r}. Choose from {preview(self.classes_, 20)}.")
        stop_at = self.vocabulary_.classes.isin(wanted)
        if event is None or stop_at.all():
            return 1 - self._survival(table, horizon[:, None])[:, 0]
        chances = np.empty(len(X))
        runs = self._simulate(X, table, horizon, n_samples, random_state, max_events, True, stop_at)
        for rows, events in runs:
            hits = np.bincount(events.paths // n_samples, stop_at[events.classes], len(rows))
            chances[rows] = hits / n_samples
        return chances

    def predict_remaining(
        self,
        X: pd.DataFrame,
        quantile: Any = None,
        *,
        n_samples: int = 200,
        random_state: Seed = 0,
        max_events: int = MAX_EVENTS,
    ) -> Array:
        """Return the wait until each row's sequence finishes: the mean, or a quantile.

        A list of quantiles gives a column each. The wait is conditional on a finish: every path
        is made to go on, and weighted by the chance that it does. The wait is infinite if no
        finish can come. The model must have been fitted on a table with `terminal`.
        """
        table, horizon = self._read_horizon(X, np.inf)
        (NONE | PROBABILITY | list_of(PROBABILITY)).check("quantile", quantile)
        if self.endings_ is None or not self.endings_.by_type.any():
            raise ValueError(
                "The model has seen no sequence finish. Refit it on a table made with "
                "terminal=[<types>] or terminal=True."
            )
        result = np.empty((len(X), np.size(quantile)))
        limits = n_samples, random_state, max_events
        for rows, events in self._simulate(X, table, horizon, *limits, True, goes_on=True):
            waits, weights = np.zeros((2, len(rows) * n_samples))
            finished = events.paths[events.finishes]
            waits[finished] = events.waits[events.finishes]
            weights[finished] = events.weights[events.finishes]
            shape = len(rows), n_samples
            result[rows] = _summarise(waits.reshape(shape), weights.reshape(shape), quantile)
        result = (result - table.lag[:, None]) / table.factor
        return result if np.ndim(quantile) else result[:, 0]

    def _read_horizon(self, X: pd.DataFrame, horizon: Any) -> tuple[Table, Array]:
        """Return the table and one horizon per row, in the model's unit."""
        table = self._read_table(X)
        if horizon is None and not has_horizon(X):
            raise ValueError("Pass horizon: how far ahead to look, such as horizon=7 or '36h'.")
        if horizon is None:
            waits = read_horizon(X)
        else:
            waits = table.own_clock.to_waits(in_order_of(X, horizon), "horizon")
        if len(waits) not in (1, len(X)):
            raise ValueError(
                f"Got {len(waits)} horizons for {len(X)} rows. Pass one, or one for each row."
            )
        waits = np.minimum(waits * table.factor, FOREVER * self.mean_gap_)
        return table, np.broadcast_to(waits, len(X))

    def _simulate(
        self,
        X: pd.DataFrame,
        table: Table,
        horizon: Array,
        n_samples: int,
        random_state: Seed,
        max_events: int,
        is_stratified: bool = False,
        stop_at: Array | None = None,
        goes_on: bool = False,
    ) -> Iterator[tuple[Array, Events]]:
        """Yield some rows' positions and events; path ``i * n_samples + j`` is of the `i`th."""
        COUNT.check("n_samples", n_samples)
        COUNT.check("max_events", max_events)
        self._require_one_to_one()
        horizon = table.reach(horizon)
        table, places = table.sorted()
        n_classes, store = len(self.classes_), table.rows.store
        seed = make_rng(random_state).integers(2**63, dtype=np.uint64)
        check_size("One row's continuations", (n_samples, n_classes + 8), "Lower n_samples.")
        marks = (
            np.zeros((n_classes, 0, 1)) if self.mark_quantiles_ is None else self.mark_quantiles_
        )
        size = self._paths_at_once()

        for first in range(0, len(places), max(1, size // n_samples)):
            chunk = slice(first, first + max(1, size // n_samples))
            rows, positions = table.rows[chunk], places[chunk]

            def fail(paths: Array, positions: Array = positions) -> None:
                labels = X.index[np.unique(positions[paths // n_samples])]
                raise RuntimeError(
                    f"The simulation stopped at its limit of max_events={max_events:,} in one "
                    f"continuation, for rows {preview(labels)} and perhaps more. The process may "
                    "explode or never finish. Use a shorter horizon, or a higher max_events."
                )

            simulator = Simulator(
                table.ticks,
                self._room,
                self._reads_stamps,
                goes_on,
                self.endings_,
                marks,
                np.zeros(n_classes, bool) if stop_at is None else stop_at,
                max_events,
                fail,
            )
            ids, known = np.arange(len(rows) * n_samples), rows.stop - rows.first
            owners, samples = np.divmod(ids, n_samples)
            names = _hash_ids(store.ids[rows.sequence]) ^ seed
            keys = pd.util.hash_array(names + known.astype(np.uint64))
            paths = Paths(
                ids=ids,
                keys=pd.util.hash_array(keys[owners] + samples.astype(np.uint64)),
                histories=owners,
                now=np.zeros(len(ids)),
                horizon=horizon[positions][owners],
                at=Positions.of(rows, table.ticks, 0.0)[owners],
                n_tied=rows.n_tied[owners],
                previous=self.vocabulary_.last_types(rows)[owners],
                places=known[owners],
                weights=np.ones(len(ids)),
            )
            state = self._start(table[chunk])
            found = [
                simulator.run(
                    state, paths[part], (samples[part], n_samples) if is_stratified else None
                )
                for part in (slice(start, start + size) for start in range(0, len(ids), size))
            ]
            yield positions, Events.join(found)

    def _require_one_to_one(self) -> None:
        if not self.vocabulary_.is_one_to_one:
            raise ValueError(
                "Simulation needs each class to stand for one event type, but y merged or split "
                "them. Merge the types in the log's event column instead, and refit."
            )


def _summarise(waits: Array, weights: Array, quantile: Any) -> Array:
    """Return each row's weighted mean or quantiles, as columns; infinite if it has no weight."""
    result = np.full((len(waits), np.size(quantile)), np.inf)
    known = weights.any(axis=1)
    if quantile is None:
        result[known, 0] = np.average(waits[known], axis=1, weights=weights[known])
        return result
    order = np.argsort(waits[known], axis=1)
    reached = np.take_along_axis(weights[known], order, axis=1).cumsum(axis=1)
    for column, level in enumerate(np.ravel(quantile)):
        ranks = (reached < level * reached[:, -1:]).sum(axis=1)
        result[known, column] = waits[known, order[np.arange(len(order)), ranks]]
    return result


def _hash_ids(ids: pd.Index) -> Array:
    """Hash ids by how they are written. An empty row turns 7 into 7.0, which is still 7."""
    if ids.dtype.kind == "f":
        ids = ids.astype(str).str.removesuffix(".0")
    return pd.util.hash_array(ids.astype(str).to_numpy(object))
