"""Projecting polynomial terms on orthonormal states."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxrc.capacity.correlate import correlate
from jaxrc.capacity.sampling import FOLLOWED_ROWS, Fits
from jaxrc.core.arrays import matmul
from jaxrc.numerics.batching import in_chunks
from jaxrc.numerics.terms import BLOCK_ROWS, PolynomialTable, Terms, factors, in_blocks, products

_LARGE = 2 * 10**9
"""Above this many terms × rows × nodes, the products take most of the time and run in float32.

States and terms are orthonormal by then, so a capacity moves by under 1e-6.
"""


class Projected(NamedTuple):
    """What the states hold of each term.

    Attributes:
        raw: Its capacity.
        projections: Its coordinates in the states, once centred and of length 1, if they are kept.
        leverage: What it would fit by chance, over what an average term would. That is large where
            an outlier of the term meets an outlier of the states.
        mean: Its mean.
        inverse_norm: One over its centred length, or 0 if it is constant.
    """

    raw: Float[Array, " terms"]
    projections: Float[Array, "terms nodes"] | None
    leverage: Float[Array, " terms"]
    mean: Float[Array, " terms"]
    inverse_norm: Float[Array, " terms"]


def project(
    terms: Terms,
    table: PolynomialTable,
    states: Float[Array, "rows nodes"],
    shrink: Float[Array, "nodes nodes"] | None = None,
    keep: bool = False,
) -> Projected:
    """Project each term on orthonormal `states`, which stand at the table's last rows.

    Args:
        shrink: The `shrinkage` of a ridge.
        keep: Whether to keep the projections.
    """
    rows, dtype = len(states), states.dtype
    if len(terms) * states.size > _LARGE:
        table, states = table.astype(jnp.float32), states.astype(jnp.float32)

    def reduce(sums: Array) -> tuple:
        sums = sums.astype(dtype)
        overlap = sums[..., 1:] if shrink is None else matmul(sums[..., 1:], shrink)
        return sums[..., 0], (overlap**2).sum(axis=-1), sums[..., 1:] if keep else None

    ones = jnp.ones_like(states[:, :1])
    total, explained, overlaps = correlate(terms, table, jnp.hstack([ones, states]), reduce)
    leverages = lax.stop_gradient((states**2).sum(axis=1, keepdims=True))
    leverages /= jnp.maximum(leverages.mean(), 1 / rows**2)
    squares, weighted = correlate(terms, table**2, jnp.hstack([ones, leverages])).astype(dtype).T
    spread = squares - total**2 / rows
    varies = spread > 1e-4 * squares
    inverse = varies * lax.rsqrt(jnp.where(varies, spread, 1))
    projections = overlaps * inverse[:, None] if keep else None
    leverage = lax.stop_gradient(weighted * inverse**2)
    return Projected(explained * inverse**2, projections, leverage, total / rows, inverse)


def follow(
    terms: Terms,
    table: PolynomialTable,
    states: Float[Array, "rows nodes"],
    shrink: Float[Array, "nodes nodes"] | None,
    projected: Projected,
    positions: Int[Array, " strongest"],
) -> Fits:
    """The terms at `positions` and their readouts' residuals, row by row."""
    chosen = tuple(jnp.asarray(x)[positions] for x in factors(terms.variables, terms.channels))
    mean, inverse = projected.mean[positions, None], projected.inverse_norm[positions, None]
    if projected.projections is None:
        terms_at, starts = in_blocks(table, chosen, table.shape[1] - len(states))
        blocks = starts, in_chunks(states, BLOCK_ROWS)
        zero = jnp.zeros((len(positions), states.shape[1]), states.dtype)
        sums = lax.scan(lambda total, b: (total + matmul(terms_at(b[0]), b[1]), None), zero, blocks)
        weights = inverse * sums[0]
    else:
        weights = projected.projections[positions]
    rows, root = min(len(states), FOLLOWED_ROWS), (len(states) - 1) ** 0.5
    states = states[-rows:]
    if shrink is not None:
        weights, states = matmul(weights, shrink), matmul(states, shrink)
    table, states, mean, inverse, weights = (
        x.astype(jnp.float32) for x in (table, states, mean, root * inverse, root * weights)
    )
    values = (products(table, chosen, table.shape[1] - rows, rows) - mean) * inverse
    leverages = (states**2).sum(axis=1) + 1 / (root**2 + 1)
    return Fits(positions, values, values - matmul(weights, states.T), leverages)
