"""Exponential integration of uncoupled scalar equations."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array


def phi(order: int, z: Array, exponential: Array) -> Array:
    """φₖ(z) = Σ zⁿ/(n + k)!, given e^z. Near zero the closed form cancels, so it is summed."""
    square = (z * z.conj()).real
    near = square < (100 * jnp.finfo(square.dtype).eps) ** 0.4
    small = jnp.where(near, z, 0)
    series = jnp.zeros_like(z)
    for n in reversed(range(5)):
        series = series * small + 1 / math.factorial(n + order)
    inverse, closed = z.conj() * (1 / jnp.where(near, 1, square)), exponential
    for k in range(order):
        closed = (closed - 1 / math.factorial(k)) * inverse
    return jnp.where(near, series, closed)


def rosenbrock_step(
    slope: Callable[[Array], Array], jacobian: Array, state: Array, step: Array
) -> Array:
    """One third-order exponential Rosenbrock step: exact for a linear slope, however stiff."""
    z, start = step * jacobian, slope(state)
    exponential = jnp.exp(z)
    move = step * phi(1, z, exponential) * start
    curvature = slope(state + move) - start - jacobian * move
    return state + move + 2 * step * phi(3, z, exponential) * curvature
