import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import jaxrc as rc
from tests.helpers import KEY, TanhNode, delay_loop

INPUTS = np.random.default_rng(0).uniform(-1, 1, 12)
SMALL = rc.StuartLandau(nodes=10, clock=20, delay=42.5, key=KEY)


def drives(reservoir, inputs=INPUTS):
    return float(reservoir.input_gain) * np.outer(inputs, reservoir.mask).ravel()


def reference(r, substeps=200, inputs=INPUTS):
    linear, cubic = complex(r.pump, r.frequency), complex(r.nonlinearity, r.shear)
    coupling = complex(r.feedback * np.exp(1j * r.phase))

    def slope(z, delayed, drive):
        return (linear + drive + cubic * abs(z) ** 2) * z + coupling * delayed

    start = complex(np.sqrt(max(r.pump + r.feedback, 0.01) / -r.nonlinearity))
    node_time = float(r.clock) / r.nodes
    path = delay_loop(slope, start, drives(r, inputs).tolist(), node_time, float(r.delay), substeps)
    return abs(path.reshape(len(inputs), -1)) ** 2


@pytest.mark.as_shipped
def test_table_s1_is_within_1e_4_of_the_papers_step():
    reservoir = rc.StuartLandau(key=KEY)
    assert reservoir.step_size == 0.5
    assert set(np.unique(reservoir.mask)) == {0, 1}
    assert (
        np.abs(rc.run(reservoir, INPUTS[:7]) - reference(reservoir, inputs=INPUTS[:7])).max() < 1e-4
    )


@pytest.mark.parametrize(
    "values",
    [
        {"delay": 42.13},
        {"delay": 7.27},
        {"delay": 0.13},
        {"delay": 200.31},
        {"pump": 1.0},
        {"pump": -0.15, "input_gain": 0.2},
        {"input_gain": 0.5, "delay": 33.33},
        {"phase": 2.0, "shear": 0.02},
        {"frequency": 1.0},
        {"clock": 200},
    ],
    ids=str,
)
def test_the_default_step_is_accurate_elsewhere(values):
    reservoir = rc.replace(SMALL, **values)
    reservoir = rc.replace(reservoir, initial=reservoir.rest()[0])
    wanted = reference(reservoir, 400 if "clock" in values else 200)
    assert np.abs(rc.run(reservoir, INPUTS) - wanted).max() < 5e-4 * wanted.mean()


def test_large_inputs_get_a_finer_step_plainly_and_under_jit():
    wanted = reference(SMALL, inputs=30 * INPUTS)
    for states in rc.run(SMALL, 30 * INPUTS), jax.jit(lambda r: rc.run(r, 30 * INPUTS))(SMALL):
        assert np.abs(states - wanted).max() < 5e-4 * wanted.mean()


def test_convergence_is_of_fourth_order():
    wanted = reference(SMALL)
    errors = [
        np.abs(rc.run(rc.replace(SMALL, step=h), INPUTS) - wanted).max() for h in (0.25, 0.125)
    ]
    assert 12 < errors[0] / errors[1] < 24
    assert_allclose(rc.run(rc.replace(SMALL, step=0.01), INPUTS), wanted, atol=1e-9)


def test_without_feedback_it_follows_the_ode():
    reservoir, state, wanted = rc.replace(SMALL, feedback=0, pump=0.2), 2.0, []
    for drive in drives(reservoir)[:30]:
        path = solve_ivp(
            lambda t, x, g=drive: 2 * (0.2 + g - 0.1 * x) * x,
            (0, 2),
            [state],
            rtol=1e-10,
            atol=1e-12,
        )
        wanted.append(state := path.y[0, -1])
    assert_allclose(rc.run(reservoir, INPUTS).ravel()[:30], wanted, atol=1e-4)


@pytest.mark.as_shipped
def test_traced_delays_from_one_step_to_many_cycles():
    delays = [0.6, 3.3, 42.5, 150.0]

    def states(delay):
        return rc.run(rc.StuartLandau(nodes=10, clock=20, delay=delay, key=KEY), INPUTS)

    assert_allclose(jax.vmap(states)(jnp.array(delays)), [states(d) for d in delays], atol=1e-12)


def test_traced_values_out_of_range_are_nan_until_covered():
    def states(base, delay, pump):
        return rc.run(rc.replace(base, delay=delay, pump=pump), INPUTS)

    delays, pumps = jnp.array([42.5, 5000, 0.1, 42.5]), jnp.array([0.01, 0.01, 0.01, 3])
    batch = jax.vmap(states, (None, 0, 0))
    assert np.isnan(batch(SMALL, delays, pumps)).all(axis=(1, 2)).tolist() == [0, 1, 1, 1]
    wide = rc.cover(SMALL, delay=delays, pump=pumps)
    assert_allclose(batch(wide, delays, pumps)[3], states(SMALL, 42.5, 3), rtol=1e-4)
    assert np.isfinite(batch(wide, delays, pumps)).all()


@pytest.mark.as_shipped
def test_derivatives_on_the_real_path():
    def mean(delay, phase):
        return rc.run(rc.replace(SMALL, delay=delay, phase=phase), INPUTS).mean()

    def derivative(function):
        return lambda x: jax.jvp(function, (x,), (1.0,))[1]

    slope = (mean(3.3 + 1e-5, 0) - mean(3.3 - 1e-5, 0)) / 2e-5
    assert_allclose(jax.jit(derivative(lambda delay: mean(delay, 0.0)))(3.3), slope, rtol=1e-4)
    curvature = 2 * (mean(3.3, 1e-3) - mean(3.3, 0)) / 1e-6
    second = jax.jit(derivative(derivative(lambda phase: mean(3.3, phase))))
    assert_allclose(second(0.0), curvature, rtol=1e-3)


def test_gradient_across_chunks():
    inputs = np.random.default_rng(1).uniform(-1, 1, 500)
    reservoir = rc.replace(SMALL, noise=0.0)

    def spread(feedback):
        return rc.run(rc.replace(reservoir, feedback=feedback), inputs).var()

    assert_allclose(
        jax.grad(spread)(0.18), (spread(0.18 + 1e-6) - spread(0.18 - 1e-6)) / 2e-6, rtol=1e-5
    )


def test_channels_add_their_masked_inputs():
    two = rc.replace(SMALL, mask=np.stack([0.25 * SMALL.mask, 0.5 * SMALL.mask], axis=1))
    assert_allclose(
        rc.run(two, np.stack([2 * INPUTS, INPUTS], 1) / 2), rc.run(SMALL, INPUTS / 2), atol=1e-4
    )


def test_settling_is_a_run_without_input():
    start = rc.replace(SMALL, initial=0.3)
    wanted = rc.run(start, np.pad(INPUTS, (5, 0)))[5:]
    assert_allclose(rc.run(rc.replace(start, settle=5), INPUTS), wanted, atol=1e-12)


def test_noise_has_the_variance_of_an_ornstein_uhlenbeck_process():
    node = TanhNode(nodes=10, clock=20, delay=30, feedback=0, noise=0.1, step=0.125, key=KEY)
    assert_allclose(rc.run(node, np.zeros(2000)).var(), 0.1**2 / 2, rtol=0.05)


def laser(z, delayed, drive):
    field, carriers = z
    supply = 0.05 + drive - carriers - (1 + 2 * carriers) * abs(field) ** 2
    return np.array([(1 + 2j) * carriers * field + 0.1 * np.exp(0.4j) * delayed[0], supply / 20])


@pytest.mark.parametrize(
    ("kind", "values", "slope", "start"),
    [
        (
            rc.MackeyGlass,
            {},
            lambda x, d, u: 0.9 * (d + u + 0.01) / (1 + (d + u + 0.01) ** 2) - x,
            0.1,
        ),
        (rc.Ikeda, {}, lambda x, d, u: 0.9 * np.sin(d + u + 0.35) ** 2 - x, 0.1),
        (TanhNode, {}, lambda x, d, u: 0.8 * np.tanh(d + u) - x, 0.1),
        (
            rc.LangKobayashi,
            {"linewidth": 2, "phase": 0.4, "carrier_lifetime": 20, "initial": 0.4},
            laser,
            np.array([0.4, 0j]),
        ),
    ],
)
def test_other_nodes_follow_their_equations(kind, values, slope, start):
    node = kind(nodes=10, clock=10, delay=14.1, key=KEY, **values)
    wanted = delay_loop(slope, start, drives(node), 1.0, 14.1, 20)
    wanted = abs(wanted[:, 0]) ** 2 if wanted.ndim == 2 else wanted
    assert np.abs(rc.run(node, INPUTS).ravel() - wanted).max() < 5e-4 * np.abs(wanted).mean()


@pytest.mark.parametrize("kind", [rc.MackeyGlass, rc.Ikeda, rc.LangKobayashi, rc.Ring])
def test_the_default_nodes_are_good_reservoirs_in_float32(kind):
    with jax.enable_x64(False):
        task = rc.tasks.narma10(key=KEY, washout=200, train=2500, validation=0, test=1000)
        assert rc.evaluate(kind(key=KEY), task).test < 0.11


def test_each_oscillator_of_a_ring_hears_the_one_before():
    ring = rc.Ring(nodes=12, oscillators=3, clock=8, delay=11.0, key=KEY)

    def slope(z, delayed, drive):
        return (0.01 + drive - 0.1 * z**2) * z + 0.18 * np.roll(delayed, 1)

    wanted = delay_loop(slope, np.full(3, 1.9**0.5), drives(ring).reshape(-1, 3), 2.0, 11.0, 20)
    assert_allclose(rc.run(ring, INPUTS).ravel(), wanted.ravel() ** 2, atol=1e-4)


def test_a_diverged_run_says_so():
    with pytest.raises(rc.DivergenceError, match="diverged at input 0"):
        rc.run(rc.replace(SMALL, nonlinearity=0.1), INPUTS)


def test_new_keys_and_node_counts_draw_again_but_keep_a_given_mask():
    other = jax.random.key(1)
    assert np.array_equal(
        rc.replace(SMALL, key=other).mask, rc.StuartLandau(nodes=10, key=other).mask
    )
    assert np.array_equal(rc.replace(SMALL, nodes=17).mask, rc.StuartLandau(nodes=17, key=KEY).mask)
    own = rc.replace(SMALL, mask=[0.5, 1, 2])
    assert own.nodes == 3
    assert np.array_equal(rc.replace(own, key=other).mask, own.mask)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"delay": 0}, "delay must be positive, got 0"),
        ({"delay": (1, 2)}, r"delay must be a number, got shape \(2,\)"),
        ({"pump": float("nan")}, "pump must be finite"),
        ({"pump": "high"}, "pump must hold real numbers"),
        ({"nodes": 2.5}, "nodes must be a whole number"),
        ({"nodes": 3, "mask": [1, 0]}, "contradicts nodes=3"),
        ({"step": -1}, "step must be one positive"),
        ({"delay": 1e12}, "the limit is"),
        ({"dealy": 3}, "did you mean 'delay'"),
        ({"key": 3}, "key must be one JAX key"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rc.replace(SMALL, **values)


def test_bad_calls_are_named():
    with pytest.raises(ValueError, match="key is needed"):
        rc.StuartLandau()
    with pytest.raises(ValueError, match=r"got shape \(1, 12\), where time is the first axis"):
        rc.run(SMALL, INPUTS[None])
    with pytest.raises(ValueError, match=r"inputs\[3\] is nan"):
        rc.run(SMALL, np.where(np.arange(12) == 3, np.nan, INPUTS))
