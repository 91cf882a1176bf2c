"""What the nodes with a complex amplitude share. It is their first two components."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxrc.core.arrays import Scalar
from jaxrc.numerics.delay import State
from jaxrc.reservoirs.delay import DelayState


def resting_angle(
    feedback: Scalar, phase: Scalar, delay: Scalar, frequency: Callable[[Scalar], Scalar]
) -> Scalar:
    """The angle ψ by which the feedback leads an amplitude that rotates steadily at `frequency(ψ)`.

    Of the solutions of ψ = φ − frequency(ψ)·τ (mod 2π), this is the one nearest to 0, which has
    the most gain. Negative feedback is a phase of π: a real history would stay real under it, on
    a solution that is unstable.
    """
    phase += jnp.where(feedback < 0, jnp.pi, 0)

    def mismatch(angle: Scalar) -> Scalar:
        return angle + delay * frequency(angle) - phase

    zero = jnp.zeros_like(phase)
    turns = 2 * jnp.pi * jnp.round(mismatch(zero) / (2 * jnp.pi))

    def newton(angle: Scalar, _: None) -> tuple[Scalar, None]:
        value, slope = jax.jvp(mismatch, (angle,), (jnp.ones_like(angle),))
        return angle - jnp.clip((value - turns) / jnp.maximum(slope, 1), -1, 1), None

    return lax.scan(newton, zero, length=12)[0]


def rotating(amplitude: Scalar, frequency: Scalar, times: Array) -> State:
    return amplitude * jnp.cos(frequency * times), amplitude * jnp.sin(frequency * times)


def quarter_turn(state: DelayState) -> DelayState:
    """The direction of growing phase."""
    return state.map(lambda z: (-z[1], z[0], *map(jnp.zeros_like, z[2:])))
