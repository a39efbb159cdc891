"""The filter keeps real extremes, and removes placeholders and nothing else."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from sktpp import IrregularResampler, IsolationForestFilter, datasets, make_xy

N = 2000
STEPS = np.arange(N)


def drifting(rng, memory):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=N))


def floods(rng):
    storms = (rng.random(N) < 0.05) * rng.exponential(20, N)
    return 5 + lfilter([1], [1, -0.8], storms) + rng.normal(0, 0.3, N)


LONG_TAILS = {
    "magnitudes": lambda rng: (1 + rng.exponential(0.43, N)).round(2),
    "log-normal": lambda rng: rng.lognormal(3, 1.5, N).round(2),
    "Pareto": lambda rng: 10 * (1 + rng.pareto(1.2, N)),
    "followers": lambda rng: rng.lognormal(5, 2, N).round(),
    "zero-inflated": lambda rng: (rng.random(N) < 0.3) * rng.negative_binomial(1, 0.1, N),
    "rain": lambda rng: ((drifting(rng, 0.7) > 0.5) * rng.gamma(0.7, 8, N)).round(1),
    "lab values": lambda rng: np.exp(drifting(rng, 0.9)),
    "floods": floods,
}
FAR_FROM_ZERO = {
    "wave": lambda rng: 20 + 3 * np.sin(STEPS / 8) + rng.normal(0, 0.3, N),
    "weekends": lambda rng: 100 + 30 * (STEPS % 7 < 5) + rng.normal(size=N),
    "trend": lambda rng: 100 + STEPS / 2 + rng.normal(size=N),
    "pulse": lambda rng: (80 + 8 * drifting(rng, 0.8)).round(),
    "set points": lambda rng: np.repeat(rng.integers(18, 24, N // 20), 20),
}
COLUMNS = LONG_TAILS | FAR_FROM_ZERO
RUNS = np.r_[0:3, 100, 200:202, 300:305, 400:440, 900:1300, 1301:1304].tolist()


def draw(kind, seed=0):
    return COLUMNS[kind](np.random.default_rng(seed)).astype(float)


def table(values, target="values"):
    log = pd.DataFrame({"t": np.arange(len(values)), "v": values})
    return make_xy(log, time="t", values="v", target=target)[0]


def fitted(X):
    return IsolationForestFilter(n_estimators=10, random_state=0).fit(X)


def removed(X, training=None):
    return fitted(X if training is None else training).outliers(X)["record"].tolist()


def with_code(values, records, code):
    return np.where(np.isin(np.arange(len(values)), records), code, values)


@pytest.mark.parametrize("target", ["event", "values"])
@pytest.mark.parametrize("kind", LONG_TAILS)
def test_real_extremes_stay(kind, target):
    for seed in range(3):
        X = table(draw(kind, seed), target)
        assert removed(X) == []
        assert removed(X, X[: N // 2]) == []


def test_the_extremes_of_a_short_log_stay():
    for seed in range(10):
        assert removed(table(draw("log-normal", seed)[:30], "event")) == []


@pytest.mark.parametrize("name", ["san_jacinto", "pbc", "bike_sharing"])
def test_real_data_keep_their_extremes(name, data_dir):
    data = getattr(datasets, f"fetch_{name}")(data_dir)
    assert removed(make_xy(data.records, **data.columns)[0]) == []


@pytest.mark.parametrize("target", ["event", "values"])
@pytest.mark.parametrize("kind", COLUMNS)
def test_placeholders_go_and_nothing_else(kind, target):
    values = draw(kind)
    for code in [-999, 9999, -99.99, 65535] + [0] * (kind in FAR_FROM_ZERO):
        X = table(with_code(values, RUNS, code), target)
        assert removed(X) == RUNS
        assert removed(X, table(values, target)) == RUNS


@pytest.mark.parametrize(("kind", "code"), [("wave", 777), ("log-normal", -1), ("rain", -888)])
def test_an_unusual_code_is_learned(kind, code):
    assert removed(table(with_code(draw(kind), RUNS, code))) == RUNS


def test_an_unusual_code_that_training_lacked_goes_but_for_the_start():
    values = draw("wave")
    assert removed(table(with_code(values, RUNS[:-3], 777)), table(values)) == RUNS[3:-3]


def test_a_run_of_zeros_goes_from_a_column_that_crosses_zero():
    values = 20 * np.sin(STEPS / 100) + np.random.default_rng(0).normal(0, 0.3, N)
    assert removed(table(with_code(values, range(150, 170), 0))) == list(range(150, 170))


def test_values_that_only_look_like_codes_stay():
    rng = np.random.default_rng(0)
    counter = table(STEPS)
    assert removed(counter, counter[:40]) == []
    closed_on_sundays = (STEPS % 7 < 6) * rng.normal(100, 3, N)
    assert removed(table(closed_on_sundays)) == []
    idle_machine = (STEPS // 30 % 2) * rng.normal(50, 1, N)
    assert removed(table(idle_machine)) == []
    prices = rng.choice([9.99, 19.99, 49.99, 79.99, 99.99], N, p=[0.4, 0.3, 0.26, 0.02, 0.02])
    assert removed(table(prices, "event")) == []


def test_a_new_level_is_taken_up_with_or_without_a_run_before_it():
    values = draw("wave") + 50 * (STEPS >= 500) + 50 * (STEPS >= 1010)
    X = table(with_code(values, range(1000, 1010), -999))
    assert removed(X) == [500, *range(1000, 1010)]


@pytest.mark.parametrize("kind", ["wave", "magnitudes", "rain", "lab values"])
def test_spikes_beyond_the_tail_go(kind):
    values = draw(kind)
    spikes = [250, 700, 1500]
    values[spikes] = values.max() * np.array([200, 300, 500])
    assert removed(table(values)) == spikes


def test_a_cluster_of_spikes_goes_from_a_skewed_series():
    values = draw("lab values")
    spikes = list(range(25, N, 50))
    values[spikes] += 1.2 * values.max()
    assert set(spikes) <= set(removed(table(values)))


def test_later_records_change_no_verdict():
    values = with_code(with_code(draw("wave"), RUNS, 777), [50, 600, 601], -999)
    step = fitted(table(draw("wave", seed=1)))
    whole = step.outliers(table(values))["record"]
    for stop in (51, 101, 201, 302, 441, 601, 1000):
        assert step.outliers(table(values[:stop]))["record"].equals(whole[whole < stop])


def test_placeholders_go_from_thinned_histories():
    X = table(with_code(draw("pulse"), RUNS, -999))
    assert removed(IrregularResampler(0.8, random_state=0).fit_transform(X)) == RUNS
