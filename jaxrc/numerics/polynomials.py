"""Families of polynomials in one variable, held as their three-term recurrence."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrc.numerics.terms import Table


class Basis(NamedTuple):
    """P[d + 1](u) = gain[d]·((u − centre[d])·P[d](u) − previous[d]·P[d − 1](u)), per channel."""

    gain: Float[Array, "degree channels"]
    centre: Float[Array, "degree channels"]
    previous: Float[Array, "degree channels"]

    def table(self, inputs: Float[Array, "time channels"]) -> Table:
        """Each polynomial of each channel at each time."""
        values = [jnp.zeros_like(inputs), jnp.ones_like(inputs)]
        for gain, centre, previous in zip(*self, strict=True):
            values.append(gain * ((inputs - centre) * values[-1] - previous * values[-2]))
        return jnp.concatenate([values[1][:, :1], *values[2:]], axis=1).T


def legendre(
    degree: int, channels: int, low: Array | float = -1.0, high: Array | float = 1.0
) -> Basis:
    """Legendre polynomials on [low, high], with P(high) = 1."""
    d = np.arange(degree)[:, None] * np.ones(channels)
    half = (high - low) / 2
    return Basis(
        jnp.asarray((2 * d + 1) / (d + 1) / half),
        jnp.asarray(0 * d + low + half),
        jnp.asarray(d / (2 * d + 1) * half),
    )


def monomials(degree: int, channels: int) -> Basis:
    """u, u², u³ and so on."""
    ones = jnp.ones((degree, channels))
    return Basis(ones, 0 * ones, 0 * ones)


def orthonormal(degree: int, inputs: Float[Array, "time channels"]) -> Basis:
    """The polynomials that are orthonormal over these very samples (Stieltjes's procedure).

    An input with k distinct values has none of degree k or more; those are zero.
    """
    floor = 30 * jnp.finfo(inputs.dtype).eps * jnp.abs(inputs).max(axis=0)
    floor = jnp.maximum(floor, 1e-3 * inputs.std(axis=0))
    older, current, norm = jnp.zeros_like(inputs), jnp.ones_like(inputs), jnp.zeros_like(floor)
    steps = []
    for _ in range(degree):
        centre = (inputs * current**2).mean(axis=0)
        centre += ((inputs - centre) * current**2).mean(axis=0)
        previous, raised = norm, (inputs - centre) * current - norm * older
        square = (raised**2).mean(axis=0)
        alive = square > floor**2
        norm = jnp.sqrt(jnp.where(alive, square, 1))
        steps.append((alive / norm, centre, previous))
        older, current, norm = current, raised * steps[-1][0], alive * norm
    return Basis(*map(jnp.stack, zip(*steps, strict=True)))
