"""Capacities from hundreds of steps: their bias, and their errors against repeated recordings."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrc as rc
from tests.helpers import register

LAGS = {1: 30, 2: 10, 3: 5}


def four_halves(rng, inputs, nodes=60):
    """Noise, to four nodes of which one lag each adds as much variance: capacities of 1/2."""
    states = rng.normal(size=(len(inputs), nodes))
    states[:, :4] += 3**0.5 * register(inputs, 4)
    return states


def network(noise):
    fixed = np.random.default_rng(1)
    weights, gains, bias = fixed.normal(0, 0.11, (60, 60)), *fixed.uniform(-0.5, 0.5, (2, 60))

    def respond(rng, inputs):
        states = np.zeros((len(inputs), 60))
        for t, drive in enumerate(inputs):
            states[t] = np.tanh(weights @ states[t - 1] + gains * drive + bias)
        return states + noise * rng.normal(size=states.shape)

    return respond


def repeats(rng, respond, count, steps=1000):
    drives = rng.uniform(-1, 1, (count, steps))
    return [rc.ipc(respond(rng, inputs), inputs, LAGS, 100) for inputs in drives]


def test_values_are_unbiased_and_raw_ones_are_as_measured(rng):
    found = repeats(rng, four_halves, 30)
    assert_allclose(np.mean([c.total for c in found]), 2, atol=0.03)
    assert_allclose(np.mean([np.asarray(c.raw)[:4].sum() for c in found]), 2.13, atol=0.03)


@pytest.mark.parametrize("respond", [four_halves, network(0), network(0.01)])
def test_errors_match_the_scatter_of_repeats(rng, respond):
    found = repeats(rng, respond, 60)
    values, errors = (np.array([getattr(c, name) for c in found]) for name in ("values", "errors"))
    counted = (values > 0).all(axis=0) & (values.std(axis=0) > 1e-5)
    ratios = errors.mean(axis=0)[counted] / values.std(axis=0)[counted]
    total = np.mean([c.total_error for c in found]) / values.sum(axis=1).std()
    for ratio in total, *np.percentile(ratios, [10, 90]):
        assert 1 / 1.5 < ratio < 1.5


@pytest.mark.parametrize("steps", [674, 450])
def test_nearly_as_many_nodes_as_steps(rng, steps):
    inputs = rng.uniform(-1, 1, steps)
    noise = rng.normal(size=(steps, 400))
    assert rc.ipc(noise, inputs, {1: 8}).total == 0

    noise[:, :3] += 3 * 3**0.5 * register(inputs, 3)
    found = rc.ipc(noise, inputs, {1: 8})
    assert abs(found.total - 2.7) < 3 * found.total_error < 0.3
    assert (abs(found.memory[:3] - 0.9) < 4 * found.memory_errors[:3]).all()


def test_a_low_rank_counts_as_few_nodes(rng):
    inputs = rng.uniform(-1, 1, 674)
    few = four_halves(rng, inputs)[:, :3]
    found, wanted = (rc.ipc(x, inputs, {1: 8}) for x in (few @ rng.normal(size=(3, 400)), few))
    assert found.rank == 3
    assert_allclose([found.values, found.errors], [wanted.values, wanted.errors], atol=1e-5)


def test_a_memory_curve_is_unbiased_too(rng):
    inputs = rng.uniform(-1, 1, 1000)
    curve = rc.linear_memory(four_halves(rng, inputs, 200), inputs, 8)
    assert_allclose([curve[:4].mean(), curve[4:].mean()], [0.5, 0], atol=0.04)


def test_a_capacity_saved_without_errors_gives_the_values_that_it_gave():
    saved = rc.load(Path(__file__).with_name("version_1.jaxrc"))
    capacity = saved["capacity"]
    assert_allclose(capacity.values, capacity.raw * (capacity.raw > capacity.threshold))
    assert_allclose(rc.predict_nmse(capacity, saved["weights"]), saved["predicted"])
    assert capacity.total_error is None and "±" not in repr(capacity)
