"""One answer on every path, a reason for every NaN, and any Equinox module as a reservoir."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxrc as rc
from jaxrc.core import random
from jaxrc.core.arrays import is_traced
from jaxrc.numerics.brownian import white_noise
from tests.helpers import KEY, Echo, TanhNode, delay_loop, small_narma

INPUTS = np.random.default_rng(0).uniform(-1, 1, 12)
LINE = {"nodes": 10, "clock": 20, "delay": 42.5, "key": KEY}
SMALL = rc.StuartLandau(**LINE)


def test_traced_values_are_told_from_concrete_ones():
    seen = []
    for transform in jax.jit, jax.vmap, jax.jacfwd, jax.jacrev:
        transform(lambda x: seen.append(is_traced([1, x])) or x)(jnp.ones(2))
    assert seen == [True] * 4
    assert not is_traced([jnp.ones(2), np.ones(2), KEY, 1.0, None])


def test_the_host_draws_what_jax_draws():
    key = jax.random.key(2**31 + 12345)
    words = np.asarray(jax.random.key_data(key))
    assert np.array_equal(random.host_uniform(words, (7, 3)), random.uniform(key, (7, 3)))
    assert_allclose(random.host_normal(words, (999,)), random.normal(key, (999,)), atol=2e-5)
    assert random.as_key(random.host_fold_in(words, 1)) == jax.random.split(key)[1]


def test_building_a_reservoir_compiles_nothing(compilations):
    with compilations() as seen:
        for kind in rc.StuartLandau, rc.Ring, rc.Ikeda, rc.MackeyGlass, rc.LangKobayashi:
            rc.cover(rc.replace(kind(key=KEY, nodes=44), delay=77), feedback=(0.1, 0.3))
        rc.Detector(rc.ESN(37, channels=3, key=KEY), noise=0.1, key=KEY)
        rc.ESN(13, density=0.7, key=KEY)
        rc.Modal(np.linspace(-9, 0, 19) + 1j, shifts=0.1)
    assert not seen


def test_a_covered_range_lasts(tmp_path):
    wide = rc.replace(rc.cover(SMALL, delay=(10, 400)), pump=0.011)
    rc.save(tmp_path / "r", wide)
    at = jax.jit(lambda r, delay: rc.run(rc.replace(r, delay=delay), INPUTS))
    for copy in wide, rc.load(tmp_path / "r"):
        assert_allclose(at(copy, 400.0), rc.run(rc.replace(wide, delay=400), INPUTS), atol=1e-12)


def test_noise_is_one_path_at_any_step():
    cycles, key = jnp.arange(3), random.stored_key(KEY)
    coarse, *finer = (white_noise(key, cycles, (2, 50), 1, steps) for steps in (2, 6, 8, 200))
    for fine in finer:
        assert_allclose(fine.reshape(3, 2, 100, -1).mean(axis=-1), coarse, atol=1e-12)
    assert_allclose(finer[1].var(), 8, rtol=0.1)
    noisy = rc.replace(SMALL, noise=0.01)
    states = rc.run(noisy, 3 * INPUTS)
    assert_allclose(jax.jit(rc.run)(noisy, 3 * INPUTS), states, atol=1e-12)
    noise = states - rc.run(SMALL, 3 * INPUTS)
    assert (rc.run(rc.replace(noisy, step=0.1), 3 * INPUTS) - states).std() < 0.1 * noise.std()


def test_each_failure_has_its_reason_under_vmap():
    def reason(delay, pump, nonlinearity):
        return rc.diagnose(
            rc.replace(SMALL, delay=delay, pump=pump, nonlinearity=nonlinearity), INPUTS
        )

    cases = {
        rc.Failure.NONE: (42.5, 0.01, -0.1),
        rc.Failure.DIVERGED: (42.5, 0.01, 0.1),
        rc.Failure.COARSE_STEP: (42.5, 3, -0.1),
        rc.Failure.SHORT_BUFFER: (5000, 0.01, -0.1),
    }
    assert jax.vmap(reason)(*np.transpose(list(cases.values()))).tolist() == list(cases)
    task, modal = rc.Task(INPUTS, INPUTS, lookahead=1), rc.Parallel(Echo(), rc.Modal([-1.0]))
    codes = jax.vmap(lambda s: rc.diagnose(rc.replace(modal, **{"second.shifts": s}), task))
    assert codes(jnp.array([0.01, 0.02, -5])).tolist() == [
        rc.Failure.NONE,
        rc.Failure.LOOK_AHEAD,
        rc.Failure.SHORT_BUFFER,
    ]


def test_modes_that_were_replaced_under_jit_stream():
    model = rc.fit(rc.Modal([-5.0, -9.0], shifts=-0.03), rc.Task(INPUTS, INPUTS))

    def streamed(model, shifts):
        moved = rc.replace(model.reservoir, shifts=shifts)
        return eqx.tree_at(lambda m: m.reservoir, model, moved).stream(INPUTS)[1]

    assert_allclose(jax.jit(streamed)(model, -0.02), streamed(model, -0.02))
    assert np.isnan(jax.jit(streamed)(model, 0.02)).all()
    with pytest.raises(ValueError, match="looks ahead"):
        streamed(model, 0.02)


@pytest.mark.parametrize(
    "optimiser",
    [
        optax.adamw(0.1, weight_decay=0.5),
        optax.chain(optax.add_decayed_weights(0.1), optax.adam(0.1)),
        optax.noisy_sgd(0.1, key=KEY),
    ],
)
def test_no_optimiser_changes_a_draw_or_the_wiring(optimiser):
    esn = trained = rc.ESN(30, key=KEY)
    state, still = optimiser.init(esn), jax.tree.map(jnp.zeros_like, esn)

    def step(carry, _):
        updates, state = optimiser.update(still, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    trained = jax.lax.scan(step, (trained, state), length=1000)[0][0]
    assert np.array_equal(trained.key.values, jax.random.key_data(KEY))
    assert np.array_equal(trained.sources.values, esn.sources.values)


def test_absent_links_have_no_gradient():
    esn = rc.ESN(6, density=0.5, key=KEY)
    slopes = jax.grad(lambda r: rc.run(r, INPUTS).sum())(esn).weights
    assert np.array_equal(slopes != 0, esn.weights != 0)


class Layered(rc.Reservoir):
    layers: list
    key: jax.Array
    gain: float

    def __init__(self, width, key):
        self.layers = [eqx.nn.Linear(width, width, key=key), eqx.nn.MLP(1, width, 3, 1, key=key)]
        self.key, self.gain = key, 0.5

    def init(self):
        return jax.random.normal(self.key, (self.layers[0].out_features,))

    def advance(self, state, inputs):
        def step(x, u):
            return (jnp.tanh(self.gain * self.layers[0](x) + self.layers[1](u)),) * 2

        return jax.lax.scan(step, state, inputs)


def test_a_plain_equinox_module_works_everywhere(tmp_path):
    own, task = Layered(5, KEY), small_narma()

    def loss(reservoir):
        return rc.evaluate(reservoir, task).validation

    assert rc.replace(own, **{"layers.0.bias": [0] * 5}).layers[0].bias.tolist() == [0] * 5
    swept = rc.sweep(loss, own, {"gain": [0.2, 0.9], "seed": [0, 1]})
    assert_allclose(swept.sel(gain=0.9, seed=0), loss(rc.replace(own, gain=0.9)))
    assert rc.optimise(loss, own, {"gain": rc.Interval(0, 2)}, steps=5).loss < loss(own)
    rc.save(tmp_path / "r", own)
    loaded = rc.load(tmp_path / "r", [Layered])
    assert loaded.key == KEY
    assert np.array_equal(rc.run(loaded, INPUTS), rc.run(own, INPUTS))


def test_a_delay_node_may_have_its_own_constructor():
    class Node(TanhNode):
        def __init__(self, strength):
            super().__init__(feedback=strength / 10, **LINE)

    assert_allclose(rc.replace(Node(5), nodes=4).mask, rc.replace(SMALL, nodes=4).mask)


def test_a_reservoir_trains_behind_an_encoder_in_float32():
    """Adam carries the nonlinearity across zero, and the encoder's output far past ±1."""
    with jax.enable_x64(False):
        encoder = eqx.nn.Linear(1, 1, key=KEY)
        model, optimiser = (encoder, rc.StuartLandau(**LINE)), optax.adam(0.012)

        def loss(model):
            states = rc.run(model[1], jax.vmap(model[0])(10 * INPUTS[:, None]))
            return -jnp.log(states.mean())

        @jax.jit
        def step(model, state):
            value, gradient = jax.value_and_grad(loss)(model)
            updates, state = optimiser.update(gradient, state)
            return optax.apply_updates(model, updates), state, value

        state, crossed = optimiser.init(model), False
        for _ in range(14):
            before, (model, state, value) = model, step(model, state)
            assert np.isfinite(value)
            crossed |= model[1].nonlinearity > 0
        assert crossed
        assert_allclose(value, loss(before), rtol=1e-3)


def test_the_step_follows_the_states_that_a_stiff_node_reaches():
    class Cubic(rc.DelayReservoir):
        def field(self, state, delayed, drive):
            return drive + 0.3 * delayed - state**3 - state

    node = Cubic(nodes=10, clock=10, delay=14.1, input_gain=20, key=KEY)
    drives = 20 * np.outer(INPUTS, node.mask).ravel()
    wanted = delay_loop(lambda x, d, u: u + 0.3 * d - x**3 - x, 0.1, drives, 1.0, 14.1, 200)
    for states in rc.run(node, INPUTS), jax.jit(lambda r: rc.run(r, INPUTS))(node):
        assert np.abs(states.ravel() - wanted).max() < 1e-3 * np.abs(wanted).mean()


@pytest.mark.parametrize("kind", [rc.StuartLandau, rc.LangKobayashi])
def test_negative_feedback_is_a_phase_of_pi_and_starts_at_rest(kind):
    negative = kind(**LINE, feedback=-0.18)
    turned = rc.replace(negative, feedback=0.18, phase=np.pi)
    assert_allclose(rc.run(negative, INPUTS), rc.run(turned, INPUTS), atol=1e-10)
    twist = {"shear": 0.02} if kind is rc.StuartLandau else {"linewidth": 0.5}
    for node in negative, rc.replace(negative, phase=1.0, **twist):
        assert np.ptp(rc.run(node, 0 * INPUTS)) < 1e-5


def test_the_lyapunov_exponent_sees_the_phase_of_a_real_oscillator():
    inputs = np.random.default_rng(0).uniform(-1, 1, 300)
    real, nearly = (rc.lyapunov_exponent(rc.replace(SMALL, phase=p), inputs) for p in (0, 1e-6))
    assert_allclose(real, nearly, rtol=1e-3)
    assert rc.lyapunov_exponent(rc.replace(SMALL, feedback=-0.18, initial=1.3), inputs) > 0


def test_a_seed_sweep_with_nothing_to_draw_is_refused():
    for fixed in rc.replace(SMALL, mask=np.ones(10)), rc.Modal([-1.0]), rc.Detector(Echo()):
        with pytest.raises(ValueError, match="nothing left to draw"):
            rc.sweep(lambda r: 1.0, fixed, {"seed": [0, 1]})


def test_a_delay_node_may_hold_layers_and_functions():
    class Learnt(rc.DelayReservoir):
        layer: eqx.nn.MLP = eqx.field(kw_only=True)

        def field(self, state, delayed, drive):
            return jnp.vectorize(self.layer)(delayed + drive) - state

    layer = eqx.nn.MLP("scalar", "scalar", 3, 1, jnp.tanh, key=KEY)
    node = Learnt(nodes=4, clock=4, delay=5.0, layer=layer, key=KEY)
    (first, second), drives = layer.layers, np.outer(INPUTS, node.mask).ravel()

    def slope(x, delayed, drive):
        hidden = np.tanh(
            np.asarray(first.weight)[:, 0] * (delayed + drive) + np.asarray(first.bias)
        )
        return (np.asarray(second.weight) @ hidden + np.asarray(second.bias))[0] - x

    assert_allclose(
        rc.run(node, INPUTS).ravel(), delay_loop(slope, 0.1, drives, 1, 5, 20), atol=1e-4
    )
    assert eqx.filter_grad(lambda r: rc.run(r, INPUTS).sum())(node).layer.layers[0].bias.all()


def test_a_chain_behind_modes_is_the_same_under_jit():
    chain = rc.Series(rc.Modal([-5.0]), rc.ESN(4, key=KEY))
    assert_allclose(jax.jit(rc.run)(chain, INPUTS), rc.run(chain, INPUTS), atol=1e-12)


def test_a_stream_keeps_the_finer_step_of_its_first_chunk():
    model = rc.fit(SMALL, rc.Task(INPUTS, INPUTS), ridge=1.0)
    state, first = model.stream(30 * INPUTS[:6])
    rest = model.stream(30 * INPUTS[6:], state)[1]
    assert_allclose(np.append(first, rest), model.predict(30 * INPUTS), atol=1e-3)
    with pytest.raises(rc.DivergenceError, match="A stream keeps the step"):
        model.stream(30 * INPUTS[:6], model.stream(INPUTS[:6])[0])
