"""The orthonormal form of a state matrix, and what a ridge does to it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxrc.core.arrays import matmul
from jaxrc.numerics.lapack import inverse_root, solve_triangular
from jaxrc.numerics.least_squares import factorise, whitener
from jaxrc.numerics.qr import absorb_rows
from jaxrc.numerics.ridge_choice import ridge_units


class Whitened(NamedTuple):
    """`columns` = (states − mean) @ `transform`: orthonormal up to `rank`, and zero after it.

    `scale` is each node's penalty at a relative ridge of 1, as a readout has it: the mean squared
    singular value of the centred states, unless the node is far larger or smaller than the rest.
    """

    columns: Float[Array, "rows nodes"]
    transform: Float[Array, "nodes nodes"]
    rank: Int[Array, ""]
    scale: Float[Array, " nodes"]


def whiten(states: Float[Array, "rows nodes"]) -> Whitened:
    """An orthonormal basis of the centred states, differentiable at any rank.

    The factor's whitener is taken as a constant. It leaves a Gram matrix close to the identity,
    whose Cholesky factor removes the rest of the error and carries the whole derivative.
    """
    rows, nodes = states.shape
    factor = factorise(states)
    fixed = lax.stop_gradient(factor)
    # As many directions as rows would fit anything, so the faintest give way to some spare rows.
    transform = whitener(fixed) * (jnp.arange(nodes) < rows - max(10, rows // 10))
    used = (transform != 0).any(axis=0)
    rough = matmul(states - fixed.mean, transform)
    rough -= rough.mean(axis=0)
    polish = inverse_root(matmul(rough.T, rough) + jnp.diag(~used))
    scale = jnp.multiply(*ridge_units(factor, nodes))
    return Whitened(matmul(rough, polish), matmul(transform, polish), used.sum(), scale)


def shrinkage(transform: Float[Array, "nodes nodes"], ridge: Array) -> Float[Array, "nodes nodes"]:
    """S such that |bS|² is the capacity at `ridge` of a term with unit projections b.

    `ridge` is a number, or one for each node.
    """
    identity = jnp.eye(len(transform), dtype=transform.dtype)
    penalty = (
        jnp.sqrt(jnp.maximum(ridge, jnp.finfo(transform.dtype).tiny)).reshape(-1, 1) * transform
    )
    # As in `whiten`, a constant factor does the work and a polish carries the derivative.
    constant = solve_triangular(absorb_rows(identity, penalty), identity)
    rough = jnp.concatenate([matmul(penalty, constant), constant])
    shrink = matmul(constant, inverse_root(matmul(rough.T, rough)))
    return shrink * (transform != 0).any(axis=0)[:, None]
