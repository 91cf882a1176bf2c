"""Choosing a ridge: every candidate's error, from one symmetric eigenproblem."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxrc.core.arrays import Scalar, matmul
from jaxrc.numerics.lapack import eigh, solve_triangular
from jaxrc.numerics.least_squares import Factor, least_ridge, regularised

_GREATEST_RIDGE = 10.0  # Relative, as `least_ridge` is. It leaves a typical direction a tenth.
_PER_DECADE = 2  # The error is so flat about its minimum that a finer grid gains little.
_BAND = 10.0  # Features within this factor of the typical spread share one ridge.
# Plain generalised cross-validation overfits short series. Counting each degree of freedom 1.4
# times is the usual cure.
_COST_OF_FREEDOM = 1.4
_EVEN_ROWS = 50  # A validation split of this length counts as much as the training estimate.
_MOST_TARGETS_AT_ONCE = 16  # With more, all candidates' outputs would outgrow the features.


def candidates(dtype: Any) -> np.ndarray:
    """The relative ridges that "auto" tries, rising from the least that the precision bears."""
    least = least_ridge(dtype)
    count = round(_PER_DECADE * math.log10(_GREATEST_RIDGE / least)) + 1
    return np.geomspace(least, _GREATEST_RIDGE, count).astype(dtype)


def ridge_units(factor: Factor, features: int) -> tuple[Scalar, Float[Array, " features"]]:
    """The ridge that is 1 in relative terms, and each feature's multiple of it.

    The ridge is the mean squared singular value of the centred features, and the multiples are 1,
    unless a feature is far larger or smaller than is typical. That one is penalised as if it had
    been scaled to the edge of the band, so that it neither drowns the rest nor is drowned.
    """
    squares, offsets = factor.squares[:features], factor.rows * factor.mean[:features] ** 2
    varies = squares > jnp.finfo(squares.dtype).eps ** 2 * offsets
    logs = jnp.log(jnp.where(varies, squares, 1))
    typical = jnp.exp(logs.sum() / jnp.maximum(varies.sum(), 1))
    # A small feature is measured with its offset, or its rounding would be magnified.
    small = jnp.minimum((squares + offsets) / typical * _BAND**2, 1)
    multiples = jnp.where(varies, small * jnp.maximum(squares / typical / _BAND**2, 1), 1)
    return jnp.where(varies.any(), (squares / multiples).mean(), 1), multiples


def _squared_errors(factor: Factor, blocks: tuple, mean: Array, weights: Array) -> Array:
    """Each target's squared error on a factor's `blocks`, for a readout that passes `mean`."""
    n, rows = len(weights), jnp.concatenate(blocks)
    centred = rows[:, 1:] - rows[:, :1] * (mean - factor.origin)
    return ((matmul(centred[:, :n], weights) - centred[:, n:]) ** 2).sum(axis=0)


def estimated_errors(
    training: Factor,
    validation: Factor | None,
    unit: Float[Array, " features"],
    ridges: Float[Array, " ridges"],
) -> tuple[Float[Array, " ridges"], Float[Array, " ridges"] | None]:
    """The NMSE to expect of the penalties ridge·`unit`: from the training rows, and on validation.

    With R the factor at a ridge μ midway through the range, the normal equations at any other are
    Rᵀ(1 + (ridge/μ − 1)K)R, where K = μR⁻ᵀ·unit·R⁻¹. Rounding in K grows only by ridge/μ or its
    inverse, so K's eigenvectors serve the whole range, at a fraction of the cost of an SVD of R.
    """
    training, validation, unit, ridges = lax.stop_gradient((training, validation, unit, ridges))
    n, least = len(unit), least_ridge(unit.dtype)
    middle = math.sqrt(least * _GREATEST_RIDGE)
    root, projected = regularised(training, middle * unit)
    inverse = solve_triangular(root, jnp.eye(n, dtype=root.dtype))
    scaled = jnp.sqrt(middle * unit)[:, None] * inverse
    shrunk, vectors = eigh(matmul(scaled.T, scaled))
    shrunk, pull = jnp.clip(shrunk, middle / (n + middle), 1), matmul(vectors.T, projected)
    spreads = training.squares[n:] / training.rows
    importance = jnp.where(spreads > 0, 1 / spreads, 0) / len(spreads)

    def errors(ridge: Scalar) -> tuple[Scalar, Scalar | None]:
        gains = 1 / (1 - shrunk + jnp.maximum(ridge, least) / middle * shrunk)
        weights = matmul(inverse, matmul(vectors, gains[:, None] * pull))

        def nmse(factor: Factor, blocks: tuple) -> Scalar:
            squares = _squared_errors(factor, blocks, training.mean, weights)
            return (squares * importance).sum() / factor.rows

        spare = 1 - (1 + _COST_OF_FREEDOM * ((1 - shrunk) * gains).sum()) / training.rows
        expected = nmse(training, (training.triangle,)) / spare**2
        held_out = None if validation is None else nmse(validation, validation.blocks)
        return jnp.where(spare > 0, expected, jnp.inf), held_out

    few = len(spreads) <= _MOST_TARGETS_AT_ONCE
    return jax.vmap(errors)(ridges) if few else lax.map(errors, ridges)


def best_ridge(
    training: Factor, validation: Factor | None, unit: Float[Array, " features"]
) -> tuple[Scalar, Scalar]:
    """The best of the `candidates`, and whether the error is still falling where they end."""
    ridges = jnp.asarray(candidates(unit.dtype))
    errors, held_out = estimated_errors(training, validation, unit, ridges)
    if validation is not None and held_out is not None:
        trust = validation.rows / (validation.rows + _EVEN_ROWS)
        errors = held_out**trust * errors ** (1 - trust)
    # Of equal errors the greatest ridge wins. NaN states give NaN weights at any ridge.
    best = len(ridges) - 1 - jnp.argmin(jnp.where(errors >= 0, errors, jnp.inf)[::-1])
    return ridges[best], (best == 0) & (errors[0] < 0.99 * errors[_PER_DECADE])
