import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxrc as rc
from jaxrc.search import optimise as loop
from tests.helpers import KEY, Toy, small_narma

FREE = {"x": rc.Interval(1e-3, 10, log=True), "y": rc.Interval(-1, 1), "v": rc.Interval(0, 2)}
METHODS = {
    "adam": (optax.adam(0.05), 600),
    "lbfgs": (optax.lbfgs(), 40),
    "annealing": (rc.Annealing(), 3000),
}
each_method = pytest.mark.parametrize(("method", "steps"), METHODS.values(), ids=METHODS)


def bowl(toy):
    return (
        jnp.log(toy.x / 0.02) ** 2
        + (toy.y - 3) ** 2
        + ((toy.v - jnp.array([0.5, 1, 1.5])) ** 2).sum()
        - 9
    )


@each_method
def test_a_bounded_minimum_is_found_from_a_bound(method, steps):
    best = rc.optimise(bowl, Toy(), FREE, method, steps, key=KEY)
    assert_allclose(
        [best.reservoir.x, best.reservoir.y, *best.reservoir.v], [0.02, 1, 0.5, 1, 1.5], rtol=0.01
    )
    assert best.reservoir.y <= 1
    assert best.history.shape == (steps,)
    assert_allclose([best.loss, np.nanmin(best.history)], bowl(best.reservoir))


@each_method
def test_a_nan_loss_is_survived(method, steps):
    def cliff(toy):
        return jnp.where(toy.y > 0.8, jnp.nan, -toy.y)

    best = rc.optimise(cliff, Toy(), {"y": FREE["y"]}, method, steps)
    assert 0.78 < best.reservoir.y <= 0.8
    assert rc.optimise(cliff, Toy(y=0.9), {"y": FREE["y"]}, method, steps).loss < -0.7


@each_method
def test_several_starts_find_the_deeper_well(method, steps):
    def wells(toy):
        return jnp.cos(6 * toy.y) + 0.5 * toy.y

    best = rc.optimise(wells, Toy(), {"y": FREE["y"]}, method, steps // 3, starts=6)
    assert best.history.shape == (6, steps // 3)
    assert_allclose(best.reservoir.y, -0.5375, atol=0.01)


def test_ctrl_c_keeps_the_progress(monkeypatch):
    def interrupt(bar, count):
        bar.n += count
        if bar.n > 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(type(loop.progress_bar(1, "")), "update", interrupt)
    best = rc.optimise(bowl, Toy(), FREE, steps=10**6)
    assert best.interrupted
    assert best.loss < best.history[0]


def test_a_closure_is_read_again_on_each_call():
    goal = {}

    def loss(toy):
        return jax.jit(lambda y: ((y - goal["y"]) ** 2).mean())(toy.y)

    for goal["y"] in jnp.linspace(0, 0.2, 999), jnp.linspace(-1, -0.2, 999):
        assert_allclose(
            rc.optimise(loss, Toy(), {"y": FREE["y"]}).reservoir.y, goal["y"].mean(), atol=1e-3
        )


def test_the_step_follows_a_descent_into_stiffer_dynamics():
    inputs = np.sin(np.arange(20.0))
    start = rc.StuartLandau(nodes=4, clock=8, delay=11, noise=0.0, key=KEY)

    def loss(reservoir):
        return -rc.run(reservoir, inputs).mean()

    best = rc.optimise(loss, start, {"pump": rc.Interval(0, 0.7)}, optax.adam(0.3), 40)
    assert best.reservoir.pump > 0.69
    assert_allclose(best.loss, loss(best.reservoir), rtol=1e-4)


def test_an_esn_improves_in_float32():
    with jax.enable_x64(False):
        task, esn = small_narma(), rc.ESN(30, input_scaling=0.5, leak=0.1, key=KEY)
        free = {"input_scaling": rc.Interval(0.01, 3, log=True), "leak": rc.Interval(0.1, 1)}
        best = rc.optimise(lambda r: rc.evaluate(r, task).validation, esn, free, optax.lbfgs(), 15)
        assert best.loss < 0.9 * rc.evaluate(esn, task).validation


@pytest.mark.parametrize(
    ("loss", "free", "message"),
    [
        (bowl, {"z": FREE["y"]}, "unknown parameter 'z'"),
        (bowl, {"x": rc.Interval(1, 2)}, "x starts at 0.5, outside"),
        (bowl, {"x": (0, 1)}, "must be an rc.Interval"),
        (lambda toy: toy.v, FREE, r"one number.*shape \(3,\)"),
        (lambda toy: jnp.nan * toy.x, FREE, "not finite at any"),
    ],
)
def test_bad_requests_are_named(loss, free, message):
    with pytest.raises((ValueError, TypeError, FloatingPointError), match=message):
        rc.optimise(loss, Toy(), free, steps=3)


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
