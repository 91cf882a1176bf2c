"""Families of polynomials in one variable, held as their three-term recurrence."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from jaxrc.numerics.terms import PolynomialTable

Series = Float[Any, "time channels"]


class Basis(NamedTuple):
    """P[d + 1](u) = gain[d]·((u − centre[d])·P[d](u) − previous[d]·P[d − 1](u)), per channel."""

    gain: Float[Array, "degree channels"]
    centre: Float[Array, "degree channels"]
    previous: Float[Array, "degree channels"]

    def table(self, inputs: Series) -> PolynomialTable:
        """Each polynomial of each channel at each time, by NumPy for NumPy's arrays."""
        xp = inputs.__array_namespace__()
        values = [xp.zeros_like(inputs), xp.ones_like(inputs)]
        for gain, centre, previous in zip(*self, strict=True):
            values.append(gain * ((inputs - centre) * values[-1] - previous * values[-2]))
        return xp.concatenate([values[1][:, :1], *values[2:]], axis=1).T


def legendre(degree: int, channels: int) -> Basis:
    """Legendre polynomials on [−1, 1], with P(1) = 1."""
    d: Any = np.arange(degree)[:, None] * np.ones(channels)
    return Basis((2 * d + 1) / (d + 1), 0 * d, d / (2 * d + 1))


def monomials(degree: int, channels: int) -> Basis:
    """u, u², u³ and so on."""
    ones: Any = np.ones((degree, channels))
    return Basis(ones, 0 * ones, 0 * ones)


def orthonormal(degree: int, inputs: Series) -> Basis:
    """The polynomials that are orthonormal over these very samples (Stieltjes's procedure).

    An input with k distinct values has none of degree k or more; those are zero.
    """
    xp = inputs.__array_namespace__()
    # What is left of a polynomial below this is rounding, or a few stray samples.
    floor = 30 * xp.finfo(inputs.dtype).eps * xp.abs(inputs).max(axis=0)
    floor = xp.maximum(floor, 1e-3 * inputs.std(axis=0))
    older, current, norm = xp.zeros_like(inputs), xp.ones_like(inputs), xp.zeros_like(floor)
    steps = []
    for _ in range(degree):
        centre = (inputs * current**2).mean(axis=0)
        centre += ((inputs - centre) * current**2).mean(axis=0)
        previous, raised = norm, (inputs - centre) * current - norm * older
        square = (raised**2).mean(axis=0)
        alive = square > floor**2
        norm = xp.sqrt(xp.where(alive, square, 1))
        steps.append((alive / norm, centre, previous))
        older, current, norm = current, raised * steps[-1][0], alive * norm
    return Basis(*map(xp.stack, zip(*steps, strict=True)))
