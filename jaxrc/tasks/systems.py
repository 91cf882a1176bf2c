"""Trajectories of the chaotic and periodic systems behind the benchmark tasks.

They are integrated in float64 whatever JAX's setting, because chaos would otherwise turn
rounding into another series. They depend on no reservoir, so they are computed on the CPU.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrc.core.checks import as_numbers
from jaxrc.numerics.delay import constant_history, integrate

Trajectory = Float[np.ndarray, "time variables"]


@contextlib.contextmanager
def _exactly() -> Iterator[None]:
    with jax.core.eval_context(), jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def _interval(dt: float) -> float:
    value = as_numbers("dt", dt)
    if value.ndim or not 0 < value < math.inf:
        raise ValueError(f"dt must be a positive number, got {dt!r}")
    return float(value)


def lorenz(time: Array, state: Array, _: None) -> Array:
    x, y, z = state
    return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def hindmarsh_rose(time: Array, state: Array, _: None) -> Array:
    x, y, z = state
    return jnp.stack(
        [y - x**3 + 3 * x**2 - z + 3.25, 1 - 5 * x**2 - y, 0.005 * (4 * (x + 1.6) - z)]
    )


def duffing(time: Array, state: Array, _: None) -> Array:
    x, y = state
    return jnp.stack([y, -0.3 * y + x - x**3 + 0.28 * jnp.cos(1.2 * time)])


@functools.partial(jax.jit, static_argnums=0)
def _solve(field: Callable, start: Array, times: Array) -> Array:
    import diffrax  # Slow to import, and most tasks do without it.

    # The steps do not depend on `times`, so another dt samples the same trajectory.
    return diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        t0=0.0,
        t1=times[-1] + 1,
        dt0=1e-3,
        y0=start,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol=1e-9, atol=1e-9),
        max_steps=None,
        adjoint=diffrax.ForwardMode(),
    ).ys


def sample(
    field: Callable, start: np.ndarray, transient: float, dt: float, steps: int
) -> Trajectory:
    """An ODE's solution at the times transient + n·dt."""
    with _exactly():
        return np.asarray(_solve(field, start, transient + _interval(dt) * np.arange(steps)))


def _mackey_glass_field(_: None, state: tuple, delayed: tuple, __: Array) -> tuple:
    return (0.2 * delayed[0] / (1 + delayed[0] ** 10) - 0.1 * state[0],)


@functools.partial(jax.jit, static_argnums=0)
def _mackey_glass(steps: int, start: Array) -> Array:
    history = constant_history((start,), 400)
    step, delay = jnp.asarray(0.05), jnp.asarray(17.0)
    drive = jnp.zeros(steps)
    return integrate(_mackey_glass_field, None, (start,), history, drive, step=step, delay=delay)[
        0
    ][0]


def sample_mackey_glass(start: float, transient: float, dt: float, steps: int) -> np.ndarray:
    """ẋ = 0.2·x(t − 17)/(1 + x(t − 17)¹⁰) − 0.1·x at the times transient + n·dt."""
    from scipy.ndimage import map_coordinates

    positions = (transient + _interval(dt) * np.arange(steps)) / 0.05 - 1
    with _exactly():
        fine = np.asarray(_mackey_glass(int(positions[-1]) + 64, jnp.asarray(start)))
    return map_coordinates(fine, positions[None], order=3, mode="nearest")
