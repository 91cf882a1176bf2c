import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import jaxrc as rc
from jaxrc.tasks import systems
from tests.helpers import KEY, delay_loop, register

SHORT = {"washout": 10, "train": 300, "validation": 0, "test": 40}


def test_narma10_is_eq_s1():
    task = rc.tasks.narma10(key=KEY, **SHORT)
    u, series = (np.asarray(task.inputs) + 1) / 4, {}
    for m in range(15):
        now, past = series.get(m, 0), sum(series.get(m - j, 0) for j in range(10))
        series[m + 1] = (
            0.3 * now + 0.05 * now * past + 1.5 * (u[m - 9] if m >= 9 else 0) * u[m] + 0.1
        )
    assert_allclose(task.targets[:15], list(series.values()))


def test_narma10_never_diverges_and_always_obeys_its_equation():
    for seed in range(60):
        task = rc.tasks.narma10(key=jax.random.key(seed), train=200_000 if seed == 0 else 5000)
        assert 0 < np.min(np.asarray(task.targets)) < np.max(np.asarray(task.targets)) < 1.25
        assert_allclose(task.targets, rc.tasks.narma10_series((np.asarray(task.inputs) + 1) / 4))


@pytest.mark.parametrize("name", ["gaussian", "binary", "exponential", "triangular"])
def test_other_narma_inputs_are_normalised(name):
    task = rc.tasks.narma10(key=KEY, distribution=name)
    training = np.asarray(task.inputs)[task.rows("train")]
    assert_allclose([training.mean(), training.std()], [0, 0.5], atol=1e-12)


def test_a_hopeless_narma_input_is_refused():
    with pytest.raises(ValueError, match="keeps diverging"):
        rc.tasks.narma10(key=KEY, distribution=lambda rng, n: rng.uniform(0, 1, n))


@pytest.mark.parametrize("make", [rc.tasks.narma10, rc.tasks.lorenz, rc.tasks.mackey_glass])
def test_one_key_gives_one_task_in_both_precisions(make):
    with jax.enable_x64(False):
        single = make(key=KEY, **SHORT)
    assert single.inputs.dtype == np.float32
    assert_allclose(single.inputs, make(key=KEY, **SHORT).inputs, atol=1e-6)


@pytest.mark.parametrize(("make", "dt"), [(rc.tasks.lorenz, 0.1), (rc.tasks.mackey_glass, 1.0)])
def test_halving_the_sampling_step_gives_the_same_values(make, dt):
    coarse, fine = make(dt=dt, **SHORT), make(dt=dt / 2, **SHORT)
    assert_allclose(
        fine.original(fine.inputs)[::2], coarse.original(coarse.inputs)[:175], atol=1e-8
    )
    assert np.array_equal(coarse.inputs[coarse.horizon :], coarse.targets[: -coarse.horizon])


def test_mackey_glass_solves_eq_s3():
    wanted = delay_loop(lambda x, d, _: 0.2 * d / (1 + d**10) - 0.1 * x, 1.2, range(200), 1, 17, 40)
    assert_allclose(systems.sample_mackey_glass(1.2, 10, 1, 191), wanted[9:], atol=1e-7)


def test_lorenz_solves_eq_s2():
    def field(t, s):
        return 10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]

    start, times = np.array([0.5, 0.1, 0.2]), 1 + 0.1 * np.arange(30)
    wanted = solve_ivp(field, (0, 4), start, t_eval=times, rtol=1e-11, atol=1e-11).y.T
    assert_allclose(systems.sample(systems.lorenz, start, 1, 0.1, 30), wanted, atol=1e-5)


def test_observed_variables_obey_their_equations():
    duffing = rc.tasks.duffing_observer()
    assert np.corrcoef(np.gradient(duffing.inputs), duffing.targets)[0, 1] > 0.9999
    neuron = rc.tasks.hindmarsh_rose_observer()
    known = np.stack([neuron.inputs, neuron.targets, np.ones(len(neuron.inputs))], 1)[1:-1]
    weights = np.linalg.lstsq(known, np.gradient(neuron.targets, 0.1)[1:-1])[0]
    assert_allclose(weights[1], -0.005, rtol=0.01)
    assert neuron.lookahead == len(neuron.inputs) - neuron.rows("test").stop


def test_channel_equalisation_is_eqs_s4_and_s5():
    def misfit(task):
        d = register(np.asarray(task.targets), 10)[20:]
        q = d @ [0.08, -0.12, 1, 0.18, -0.1, 0.091, -0.05, 0.04, 0.03, 0.01]
        return 1 - np.corrcoef(q + 0.036 * q**2 - 0.011 * q**3, task.inputs[18:-2])[0, 1] ** 2

    assert misfit(rc.tasks.channel_equalisation(key=KEY, snr=200)) < 1e-12
    assert_allclose(misfit(rc.tasks.channel_equalisation(key=KEY)), 10**-3.2, rtol=0.05)


@pytest.mark.parametrize("horizon", [1, 2])
def test_a_series_is_scaled_by_its_training_part_alone(horizon):
    ramp = np.arange(1000)
    task = rc.tasks.from_series(ramp, horizon)
    assert_allclose(task.original(task.targets), ramp[horizon:])
    assert task.rows("test").stop == len(task.inputs)
    spoilt = rc.tasks.from_series(np.where(ramp > 900, 1e6, ramp), horizon)
    assert np.array_equal(spoilt.inputs[:900], task.inputs[:900])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rc.Task(np.ones(9), np.ones(8)), "same length"),
        (lambda: rc.Task(np.ones(9), np.ones(9), washout=5, test=5), "have only 9"),
        (lambda: rc.Task(np.ones(3), [1, np.nan, 1]), r"targets\[1\] is nan"),
        (lambda: rc.Task(np.ones(9), np.ones(9), washout=-1), "washout must be at least 0"),
        (lambda: rc.tasks.from_series(np.ones(99)), "constant"),
        (lambda: rc.tasks.from_series(np.arange(99)[None]), "first axis is time"),
        (lambda: rc.tasks.from_series(np.arange(99), 0), "horizon must be at least 1"),
    ],
)
def test_bad_tasks_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "make",
    [
        lambda: rc.tasks.lorenz(dt=1e6),
        lambda: rc.tasks.lorenz(horizon=10**10),
        lambda: rc.tasks.mackey_glass(dt=1e6),
        lambda: rc.tasks.duffing_observer(lookahead=10**10),
        lambda: rc.tasks.narma10(key=KEY, train=10**10),
        lambda: rc.tasks.channel_equalisation(key=KEY, test=10**10),
    ],
)
def test_a_task_past_the_size_limit_is_refused(make):
    with pytest.raises(ValueError, match="past the limit"):
        make()


def test_chaotic_tasks_are_concrete_under_jit_and_need_no_cpu_backend(monkeypatch):
    def both():
        return [make(key=KEY, **SHORT).inputs for make in (rc.tasks.lorenz, rc.tasks.mackey_glass)]

    def no_such_backend(backend=None):
        raise RuntimeError(f"Unknown backend {backend}")

    wanted = both()
    assert np.array_equal(jax.jit(both)(), wanted)
    monkeypatch.setattr(jax, "devices", no_such_backend)
    assert np.array_equal(both(), wanted)
