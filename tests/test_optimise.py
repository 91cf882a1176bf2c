import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxrc as rc
from jaxrc.search import loop
from tests.helpers import KEY, Toy, small_narma
from tests.layered import Layered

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
    assert best.at_bounds == ("y",)
    assert "at_bounds=('y',), failures={}" in repr(best)
    assert best.history.shape == (steps,)
    assert_allclose([best.loss, np.nanmin(best.history)], bowl(best.reservoir))


@each_method
def test_a_nan_loss_is_survived(method, steps):
    def cliff(toy):
        return jnp.where(toy.y > 0.8, jnp.nan, -toy.y)

    best = rc.optimise(cliff, Toy(), {"y": FREE["y"]}, method, steps)
    assert 0.78 < best.reservoir.y <= 0.8
    assert sum(best.failures.values()) == np.isnan(best.history).sum()
    assert rc.optimise(cliff, Toy(y=0.9), {"y": FREE["y"]}, method, steps).loss < -0.7


@each_method
def test_several_starts_find_the_deeper_well(method, steps):
    def wells(toy):
        return jnp.cos(6 * toy.y) + 0.5 * toy.y

    best = rc.optimise(wells, Toy(), {"y": FREE["y"]}, method, steps // 3, starts=6)
    assert best.history.shape == (6, steps // 3)
    assert_allclose(best.reservoir.y, -0.5375, atol=0.01)


@pytest.mark.parametrize(
    "method",
    [
        optax.MultiSteps(optax.adam(0.1), 2),
        optax.chain(optax.clip(1.0), optax.lookahead(optax.adam(0.1), 5, 0.5)),
    ],
)
def test_optimisers_that_wrap_others(method):
    best = rc.optimise(lambda toy: (toy.y + 0.3) ** 2, Toy(), {"y": FREE["y"]}, method, 300)
    assert_allclose(best.reservoir.y, -0.3, atol=1e-3)
    assert best.history[-1] < 1e-4


def test_a_failed_step_gets_the_value_or_the_reason_of_a_plain_call(tmp_path):
    def fragile(toy):
        try:
            y = float(toy.y)
        except TypeError:
            return jnp.where(toy.y < 0, 1.0, jnp.nan)
        if y > 0.6:
            raise ValueError("too large")
        return -y

    best = rc.optimise(fragile, Toy(), {"y": FREE["y"]}, rc.Annealing(jumps=1), 60)
    assert -0.6 <= best.loss == -best.reservoir.y <= -0.499
    assert_allclose(best.history[0], -0.5)
    assert set(best.failures) == {"too large", "not examined"}
    assert sum(best.failures.values()) == np.isnan(best.history).sum()
    rc.save(tmp_path / "best", dataclasses.replace(best, reservoir=rc.Modal([-1.0])))
    assert rc.load(tmp_path / "best").failures == best.failures
    with pytest.raises(FloatingPointError, match=r"not finite at any .* too large \(3\)"):
        rc.optimise(fragile, Toy(y=0.8), {"y": rc.Interval(0.7, 1)}, steps=3)


def test_a_plain_equinox_reservoir():
    own, inputs = Layered(), np.ones(3)
    goal = own.by_hand(0.3, inputs)
    best = rc.optimise(
        lambda r: ((rc.run(r, inputs) - goal) ** 2).sum(), own, {"gain": rc.Interval(0, 2)}
    )
    assert_allclose(best.reservoir.gain, 0.3, atol=1e-3)


@pytest.mark.parametrize("size", [{"starts": 10**9}, {"steps": 10**10}])
def test_sizes_past_the_limit_are_refused(size):
    with pytest.raises(ValueError, match="past the limit"):
        rc.optimise(bowl, Toy(), FREE, **size)


def test_masked_bounds_are_refused():
    with pytest.raises(ValueError, match="masked"):
        rc.Interval(np.ma.masked_less([0, -9999, 0], 0), 1)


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
