import collections
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial.legendre import Legendre
from numpy.testing import assert_allclose

import jaxrc as rc
from jaxrc.capacity.independence import require_independent
from jaxrc.capacity.thresholds import chi_squared
from jaxrc.numerics.terms import Terms
from tests.helpers import KEY, register, ridge_regression

INPUTS = np.random.default_rng(0).uniform(-1, 1, 4000)
STATES = np.asarray(rc.run(rc.ESN(8, density=1, key=KEY), INPUTS))
LAGS = {1: 8, 2: 5, 3: 3}


def target(term, inputs, start):
    counts = collections.Counter(term).items()
    return np.prod([Legendre.basis(d)(np.roll(inputs, lag)) for lag, d in counts], axis=0)[start:]


def by_regression(states, wanted, ridge):
    weights, bias = ridge_regression(states, wanted, ridge)
    centred = wanted - wanted.mean()
    return centred @ (states @ weights + bias) / (centred @ centred)


@pytest.mark.parametrize(("lags", "ridge"), [(LAGS, 0), (LAGS, 5.0), ({1: 150, 4: 2}, 0)], ids=str)
def test_capacities_are_those_of_one_regression_for_each_term(lags, ridge):
    capacity = rc.ipc(STATES, INPUTS, lags, washout=160, ridge=ridge, basis="legendre")
    wanted = [by_regression(STATES[160:], target(t, INPUTS, 160), ridge) for t in capacity.terms]
    assert_allclose(capacity.raw, wanted, atol=1e-10)
    assert_allclose(np.diag(capacity.confusion()), wanted, atol=1e-10)
    assert_allclose(sum(capacity.by_degree.values()), capacity.total)


def test_long_runs_in_several_segments(rng):
    inputs = rng.uniform(-1, 1, 150_000)
    states = np.tanh(register(inputs, 3) @ rng.normal(size=(3, 2)) + 1)
    capacity = rc.ipc(states, inputs, {2: 3}, basis="legendre")
    wanted = [by_regression(states[2:], target(t, inputs, 2), 0) for t in capacity.terms]
    assert_allclose(capacity.raw, wanted, atol=1e-10)


@pytest.mark.parametrize("terms", [Terms(((1, 4), (3, 5))), Terms(((2, 3), (4, 2)), channels=3)])
def test_every_term_is_found_where_it_stands(terms):
    assert [terms.position(label[::-1]) for label in terms.labels] == list(range(len(terms)))


def test_a_shift_register_remembers_exactly_its_taps():
    capacity = rc.ipc(register(INPUTS, 5), INPUTS, LAGS)
    assert_allclose(capacity.memory, [1] * 5 + [0] * 3, atol=1e-12)
    assert_allclose(capacity.total, capacity.rank)
    with pytest.raises(KeyError, match="not among"):
        capacity[0, 5]


def test_a_term_is_named_by_its_lags():
    states = np.pad(target((0, 0, 2), INPUTS, 2), (2, 0))
    assert_allclose(rc.ipc(states, INPUTS, LAGS, basis="legendre")[2, 0, 0], 1)


@pytest.mark.as_shipped
def test_units_and_useless_columns_change_nothing():
    wanted = rc.ipc(STATES, INPUTS, LAGS)
    useless = [np.full(4000, 0.1), STATES[:, 0], np.full(4000, np.nan), np.zeros(4000)]
    found = rc.ipc(
        np.column_stack([STATES * np.logspace(-12, 9, 8), *useless]), 0.25 * INPUTS + 7, LAGS
    )
    assert found.rank == wanted.rank == 8
    assert_allclose(found.values, double := wanted.values, atol=1e-8)
    with jax.enable_x64(False):
        for scale in 1, 255:
            assert_allclose(rc.ipc(scale * STATES, INPUTS, LAGS).values, double, atol=1e-4)


@pytest.mark.parametrize("threshold", ["chi2", "shuffle"])
@pytest.mark.parametrize("tails", ["normal", "standard_cauchy", "lognormal"])
def test_noise_has_no_capacity(rng, tails, threshold):
    states = getattr(rng, tails)(size=(4000, 8))
    for inputs in INPUTS, rng.normal(size=4000):
        total = rc.ipc(states, inputs, {1: 20, 3: 10, 5: 5}, threshold=threshold).total
        assert total == 0 if threshold == "chi2" else total < 0.05


def test_the_threshold_is_that_of_dambre_et_al():
    found = [chi_squared(rank, (10**6, 50), 1.0) for rank in (50, 25, 1)]
    assert_allclose(found, [1.7e-4, 1.1e-4, 2.2e-5], rtol=0.05)


@pytest.mark.parametrize("distribution", ["normal", "exponential"])
def test_the_basis_follows_the_input(rng, distribution):
    inputs = getattr(rng, distribution)(size=60_000)
    now, before = register(inputs, 2).T
    capacity = rc.ipc(np.stack([now, now**2, before, now * before], 1), inputs, LAGS)
    assert_allclose([capacity[0], capacity[0, 0], capacity[1], capacity[0, 1]], 1, atol=0.01)
    assert_allclose(capacity.total, 4, atol=0.02)


def test_binary_input_has_no_squares(rng):
    inputs = rng.choice([0.3, 0.7], 4000, p=[0.3, 0.7])
    now, before = register(inputs, 2).T
    capacity = rc.ipc(np.stack([now, before, now * before], 1), inputs, LAGS)
    assert capacity[0, 0] == 0
    assert_allclose(capacity.total, 3, atol=0.01)


def test_several_channels(rng):
    inputs = np.stack([INPUTS, rng.normal(size=4000)], 1)
    states = np.stack([np.roll(inputs[:, 1], 2), INPUTS * np.roll(inputs[:, 1], 1)], 1)
    capacity = rc.ipc(states, inputs, {1: 4, 2: 3})
    assert_allclose([capacity.memory[2, 1], capacity[(0, 0), (1, 1)]], 1, atol=0.01)
    assert_allclose(capacity.total, 2, atol=0.02)


def test_dependent_input_is_refused_but_has_a_memory_curve():
    smooth, chaotic = np.convolve(INPUTS, np.ones(10), "same"), [0.3]
    while len(chaotic) < 4000:
        chaotic.append(1 - 2 * chaotic[-1] ** 2)
    for inputs in smooth, chaotic, np.stack([INPUTS, INPUTS + 0.1 * INPUTS[::-1]], 1):
        with pytest.raises(rc.CorrelatedInputError, match=r"strongly correlated.*linear_memory"):
            rc.ipc(STATES, inputs, LAGS)
    assert_allclose(rc.autocorrelation(smooth, 4), [1, 0.9, 0.8, 0.7], atol=0.03)
    assert_allclose(
        rc.linear_memory(smooth, smooth, 4), rc.autocorrelation(smooth, 4) ** 2, atol=0.005
    )


def test_raw_capacities_have_gradients_at_any_rank():
    @jax.jit
    def value(gain):
        states = jnp.tanh(gain * STATES + 0.2)
        return rc.ipc(jnp.hstack([states, states[:, :2]]), INPUTS, LAGS, ridge=1.0).raw[9]

    assert_allclose(jax.grad(value)(2.0), (value(2 + 1e-6) - value(2 - 1e-6)) / 2e-6, rtol=1e-5)
    assert np.isnan(jax.vmap(value)(jnp.array([2, np.nan]))).tolist() == [False, True]


def test_kernel_and_generalisation_rank_of_a_shift_register():
    taps = rc.NVAR({1: 12})
    assert rc.kernel_rank(taps, key=KEY) == 12
    assert rc.generalisation_rank(taps, key=KEY, shared=9) == 3
    assert rc.generalisation_rank(taps, key=KEY, shared=12) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((STATES, INPUTS, {10: 1000}), "288,216,356,245,328,994,082,600 terms"),
        ((STATES.T, INPUTS, LAGS), "transposed"),
        ((STATES[:20], INPUTS[:20], LAGS), "too few"),
        ((STATES, np.ones(4000), LAGS), "inputs must vary"),
        (
            (np.where(STATES[7, 2] == STATES, np.nan, STATES), INPUTS, LAGS),
            r"states\[7, 2\] is nan",
        ),
        ((STATES, INPUTS, 5), "lags must map"),
        ((STATES, INPUTS, {10**6: 1}), "highest degree is 50"),
    ],
)
def test_bad_requests_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rc.ipc(*arguments)


def test_float32_keeps_what_rides_on_a_large_offset():
    with jax.enable_x64(False):
        assert_allclose(rc.ipc(1e7 + register(INPUTS, 3), INPUTS, LAGS).total, 3, atol=1e-3)
        task = rc.tasks.from_series(2e8 + INPUTS)
        assert_allclose(task.original(task.targets) - 2e8, INPUTS[1:], atol=1e-6)


def test_float32_keeps_an_input_that_rides_on_a_large_offset():
    inputs, states = 80e6 + 50 * INPUTS, register(INPUTS, 3)
    with jax.enable_x64(False):
        assert_allclose(rc.ipc(states, inputs, LAGS).total, 3, atol=1e-3)
        assert_allclose(rc.linear_memory(1e7 + states, inputs, 4), [1, 1, 1, 0], atol=2e-3)
        assert_allclose(rc.autocorrelation(1e9 + INPUTS, 3), rc.autocorrelation(INPUTS, 3), 1e-4)


def test_masked_values_are_refused():
    states, inputs = (np.ma.masked_greater(x, 0.5) for x in (STATES, INPUTS))
    for function, lags in (rc.ipc, LAGS), (rc.identify, LAGS), (rc.linear_memory, 3):
        for arguments in (states, INPUTS), (STATES, inputs):
            for x64 in False, True:
                with jax.enable_x64(x64), pytest.raises(ValueError, match="is masked"):
                    function(*arguments, lags)
    with pytest.raises(ValueError, match="is masked"):
        rc.autocorrelation(inputs, 3)


def test_probes_past_the_limit_are_refused():
    taps = rc.NVAR({1: 12})
    for size in {"steps": 10**10}, {"washout": 10**10}:
        with pytest.raises(ValueError, match="limit is 10,000,000"):
            rc.measure_ipc(taps, LAGS, key=KEY, **size)
    for size in {"steps": 10**10}, {"streams": 10**9}:
        with pytest.raises(ValueError, match="limit is 10,000,000"):
            rc.kernel_rank(taps, key=KEY, **size)


def test_checking_many_channels_takes_memory_in_step_with_them(rng):
    inputs = rng.uniform(-1, 1, (10_000, 64))
    tracemalloc.start()
    require_independent(inputs, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * inputs.nbytes


def test_large_jobs_and_those_without_projections_give_the_same(monkeypatch):
    states = np.tanh(3 * STATES[:3999] + 0.3)
    wanted = rc.ipc(states, INPUTS[:3999], LAGS)
    monkeypatch.setattr("jaxrc.capacity.projection._LARGE", 0)
    monkeypatch.setattr("jaxrc.capacity.estimate.MOST_PROJECTIONS", 0)
    found = rc.ipc(np.pad(states, ((0, 0), (0, 1))), INPUTS[:3999], LAGS)  # Traced anew.
    assert found.projections is None
    assert_allclose(found.raw, wanted.raw, atol=1e-6)
    assert_allclose(found.errors, wanted.errors, rtol=0.01, atol=1e-7)


def test_narma10_has_the_linear_capacity_that_kubota_publishes(rng):
    inputs, series = rng.uniform(0, 0.45, 100_000), np.zeros(100_001)
    for t in range(9, len(inputs)):
        feedback = series[t] * (0.3 + 0.05 * series[t - 9 : t + 1].sum())
        series[t + 1] = feedback + 1.5 * inputs[t] * inputs[t - 9] + 0.1
    assert_allclose(rc.ipc(series[1:], inputs, {1: 50}, 200).total, 0.8593, atol=0.01)
