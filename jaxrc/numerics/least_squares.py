"""Ridge regression from one QR factorisation that accumulates over chunks of rows.

Values come from the factor alone, since normal equations lose float32 entirely. Derivatives come
from the implicit function theorem on the normal equations, preconditioned by the same factor,
because those of QR and SVD are NaN wherever the states are rank deficient.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxrc.core.arrays import Scalar, is_traced, matmul
from jaxrc.core.checks import as_floats
from jaxrc.core.printing import show
from jaxrc.numerics.batching import in_chunks
from jaxrc.numerics.lapack import solve_factored, solve_triangular, svd
from jaxrc.numerics.qr import absorb_rows

_CHUNK = 2048


def least_ridge(dtype: Any) -> float:
    """The smallest ridge that states of this precision bear.

    It is relative to the mean squared singular value of the centred states. Below it, their
    rounding would decide the gradient.
    """
    return 1e-10 if jnp.finfo(dtype).bits <= 32 else 1e-22


class Factor(NamedTuple):
    """All that a regression needs to know of the rows [features, targets] seen so far.

    With A = [1, rows - origin]: `triangle` is R of A = QR, and `sums` holds A's column sums. Only
    derivatives read `blocks`, the rows of A themselves, so concrete ones may be dropped.
    """

    origin: Float[Array, " columns"]
    triangle: Float[Array, "columns+1 columns+1"]
    sums: Float[Array, " columns+1"]
    blocks: tuple[Float[Array, "rows columns+1"], ...]

    @property
    def rows(self) -> Scalar:
        return self.sums[0]

    @property
    def mean(self) -> Float[Array, " columns"]:
        return self.origin + self.sums[1:] / self.rows


def factorise(
    rows: Float[Array, "rows columns"],
    previous: Factor | None = None,
    used: Bool[Array, " rows"] | None = None,
) -> Factor:
    """The factor of the `used` rows, and of those in `previous`."""
    width = rows.shape[1] + 1
    keep = jnp.ones((len(rows), 1), bool) if used is None else used[:, None]
    if previous is None:
        origin = jnp.where(keep, rows, 0).sum(axis=0) / jnp.maximum(keep.sum(), 1)
        empty = jnp.zeros((width, width), rows.dtype)
        previous = Factor(lax.stop_gradient(origin), empty, empty[0], ())
    augmented = jnp.pad(rows - previous.origin, ((0, 0), (1, 0)), constant_values=1)
    augmented = jnp.where(keep, augmented, 0)

    chunks = in_chunks(lax.stop_gradient(augmented), _CHUNK)
    return Factor(
        previous.origin,
        lax.scan(lambda r, chunk: (absorb_rows(r, chunk), None), previous.triangle, chunks)[0],
        previous.sums + augmented.sum(axis=0),
        (*previous.blocks, augmented),
    )


def as_ridge(ridge: Any) -> tuple[Scalar, bool]:
    """A checked ridge, and whether it is known to be positive."""
    ridge = as_floats("ridge", ridge)
    if ridge.ndim or not (is_traced(ridge) or float(ridge) >= 0):
        raise ValueError(f"ridge must be a non-negative number, got {show(ridge)}")
    return ridge, not is_traced(ridge) and float(ridge) > 0


def _regularised(factor: Factor, features: int, ridge: Scalar) -> Float[Array, "features columns"]:
    """The features' rows of the centred factor, once the ridge's rows are absorbed."""
    top = factor.triangle[1 : features + 1, 1:]
    penalty = jnp.sqrt(lax.stop_gradient(ridge)) * jnp.eye(features, top.shape[1], dtype=top.dtype)
    return absorb_rows(top, penalty)


def _pseudo_inverse(factor: Factor, triangle: Array) -> tuple[Array, Array]:
    """W and U such that W Uᵀ inverts `triangle` on the directions that stand above rounding.

    Rounding error is proportional to each feature's magnitude, offset included, so features are
    measured against that. The rank then does not depend on their units.
    """
    count, mean = lax.stop_gradient((factor.rows, factor.mean[: len(triangle)]))
    largest = jnp.maximum(jnp.abs(triangle).max(axis=0), jnp.abs(mean))
    largest = jnp.where(largest > 0, largest, 1)
    magnitude = jnp.sqrt(((triangle / largest) ** 2).sum(axis=0) + count * (mean / largest) ** 2)
    scale = 1 / (largest * jnp.where(magnitude > 0, magnitude, 1))
    left, values, right = svd(triangle * scale)
    real = values > jnp.finfo(values.dtype).eps * (2 + 4 * values[0])
    return scale[:, None] * right.T * jnp.where(real, 1 / values, 0), left


def whitener(factor: Factor) -> Float[Array, "columns columns"]:
    """W such that the centred rows times W have orthonormal columns, or zero ones past the rank."""
    return _pseudo_inverse(factor, factor.triangle[1:, 1:])[0]


def _descent(factor: Factor, ridge: Scalar, weights: Array, targets: bool = True) -> Array:
    """Xᵀ(Y − Xw) − ridge·w on the centred rows: zero at the solution."""
    n, total = len(weights), -ridge * weights
    for block in factor.blocks:
        centred = block[:, 1:] - block[:, :1] * factor.sums[1:] / factor.rows
        residual = targets * centred[:, n:] - matmul(centred[:, :n], weights)
        total += matmul(centred[:, :n].T, residual)
    return total


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _implicit(
    triangular: bool, weights: Array, root: Array, factor: Factor, ridge: Scalar
) -> Array:
    """`weights`, as the function of the rows and the ridge that they are."""
    return weights


@_implicit.defjvp
def _implicit_jvp(triangular: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    _, root, factor, ridge = primals
    weights = _implicit(triangular, *primals)

    def invert(_: Any, x: Array) -> Array:
        return solve_factored(root, x) if triangular else matmul(root, matmul(root.T, x))

    source = jax.jvp(partial(_descent, weights=weights), (factor, ridge), tangents[2:])[1]
    return weights, lax.custom_linear_solve(
        lambda x: -_descent(factor, ridge, x, targets=False), source, invert, symmetric=True
    )


def solve(
    factor: Factor, features: int, ridge: Scalar, positive: bool
) -> tuple[Float[Array, "features targets"], Float[Array, " targets"]]:
    """The weights and the unpenalised bias that minimise |Xw + b - y|² + ridge |w|².

    Unless the ridge is known to be `positive`, this is the pseudo-inverse.
    """
    top = _regularised(factor, features, ridge)
    root, projected = top[:, :features], top[:, features:]
    if positive:
        weights = solve_triangular(root, projected)
    else:
        root, left = _pseudo_inverse(factor, root)
        weights = matmul(root, matmul(left.T, projected))
    weights = _implicit(positive, weights, root, factor, ridge)
    return weights, factor.mean[features:] - matmul(factor.mean[:features], weights)


def ridge_path(
    factor: Factor, features: int, ridges: Float[Array, " ridges"]
) -> Float[Array, "ridges features targets"]:
    """The weights for many ridges, from one SVD of the factor. Not differentiable."""
    top = factor.triangle[1 : features + 1, 1:]
    left, values, right = svd(top[:, :features])
    squares = values**2 + ridges[:, None]
    filters = values / jnp.where(squares > 0, squares, 1)
    return matmul(right.T, filters[:, :, None] * matmul(left.T, top[:, features:]))


def errors(
    factor: Factor, weights: Float[Array, "features targets"], bias: Float[Array, " targets"]
) -> Float[Array, " targets"]:
    """The NMSE of a readout on the rows of any factor. Not differentiable."""
    n, triangle = len(weights), factor.triangle
    offset = bias + matmul(factor.origin[:n], weights) - factor.origin[n:]
    fitted = triangle[:, :1] * offset + matmul(triangle[:, 1 : n + 1], weights)
    spread = (triangle[1:, n + 1 :] ** 2).sum(axis=0)
    return ((fitted - triangle[:, n + 1 :]) ** 2).sum(axis=0) / spread
