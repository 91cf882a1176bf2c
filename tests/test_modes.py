import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import jaxrc as rc


def random_modes(count=8):
    rng = np.random.default_rng(0)
    return rc.Modal(rng.uniform(-100, 0, count), shifts=rng.uniform(-0.5, 0.5, count))


def test_gradients_beat_annealing_on_modes_and_never_see_the_test_split():
    task = rc.tasks.lorenz_observer(washout=200, train=1500, validation=0, test=1000)
    start = random_modes()
    annealed = rc.optimise_modes(start, task, "annealing", steps=300)
    best = rc.optimise_modes(start, task, steps=10)
    assert best.loss < annealed.loss < 0.8 * rc.evaluate(start, task, metric=rc.delta).train
    assert rc.evaluate(best.reservoir, task, metric=rc.delta).test < 0.3
    spoilt = [series.at[1700:].set(7.0) for series in (task.inputs, task.targets)]
    blind = rc.Task(*spoilt, washout=200, train=1500, test=1000, lookahead=100)
    assert np.array_equal(
        rc.optimise_modes(start, blind, steps=10).reservoir.shifts, best.reservoir.shifts
    )


@pytest.mark.parametrize("free", ["shifts", "eigenvalues"])
def test_one_kind_alone_recovers_a_hidden_mode_and_stays_causal(rng, free):
    inputs = np.convolve(rng.normal(size=900), np.hanning(9), "same") / 2
    hidden = rc.Modal([-7.0], shifts=-0.234)
    with jax.enable_x64(False):
        task = rc.Task(inputs, rc.run(hidden, inputs), washout=200)
        start = rc.replace(hidden, **{free: [0.3 if free == "shifts" else -80.0]})
        best = rc.optimise_modes(start, task, free=[free], steps=4).reservoir
        assert best.shifts.dtype == np.float32
    assert best.latency == 0
    assert_allclose([best.eigenvalues, best.shifts], [[-7], [-0.234]], rtol=1e-3)


def test_a_slow_pole_is_within_reach_whatever_the_gain(rng):
    inputs, decay = rng.uniform(-1, 1, 900), np.exp(-0.01)
    with jax.enable_x64(False):
        task = rc.Task(inputs, lfilter([1 - decay], [1, -decay], inputs), washout=200)
        for gain in (1, 1e-6):
            start = rc.Modal([-80.0], gains=gain, epsilon=0)
            best = rc.optimise_modes(start, task, free=["eigenvalues"], steps=4).reservoir
            assert_allclose(best.eigenvalues + best.alpha, -1, rtol=1e-3)
            assert rc.evaluate(best, task, metric=rc.delta).train < 1e-3
            assert best.gains == np.float32(gain)
