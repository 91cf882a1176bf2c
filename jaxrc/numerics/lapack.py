"""Dense factorisations that take the members of a vmap one at a time on a CPU.

Before jaxlib 0.11.2, a batched LAPACK call waits for the very thread pool that it runs on, so as
many such calls at once as there are cores never return. Unbatched calls do not wait.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import linalg
from jaxtyping import Array, Float

from jaxrc.core.arrays import matmul

Square = Float[Array, "n n"]


def _singly(function: Callable) -> Callable:
    """`function` of arrays and static options. Its arguments must carry no derivative."""

    def call(*arrays: Array, **options: Any) -> Any:
        one: Callable = functools.partial(function, **options)
        on_cpu = jax.default_backend() == "cpu"
        return (jax.custom_batching.sequential_vmap(one) if on_cpu else one)(*arrays)

    return call


_cholesky = _singly(jnp.linalg.cholesky)
solve_triangular = _singly(linalg.solve_triangular)
qr = _singly(jnp.linalg.qr)
eigh = _singly(jnp.linalg.eigh)
svd = _singly(jnp.linalg.svd)


def solve_factored(root: Square, right: Array) -> Array:
    """The x with RᵀR x = `right`, where R = `root` is upper triangular."""
    return solve_triangular(root, solve_triangular(root, right, trans=1))


def solve_positive(matrix: Square, right: Array) -> Array:
    """The x with `matrix` x = `right`, for a positive definite matrix. Differentiable."""
    root = _cholesky(lax.stop_gradient(matrix), upper=True)
    return lax.custom_linear_solve(
        functools.partial(matmul, matrix),
        right,
        lambda _, x: solve_factored(root, x),
        symmetric=True,
    )


@jax.custom_jvp
def inverse_root(gram: Square) -> Square:
    """The upper triangular W with Wᵀ `gram` W = 1. Differentiable."""
    return solve_triangular(_cholesky(gram, upper=True), jnp.eye(len(gram), dtype=gram.dtype))


@inverse_root.defjvp
def _(primals: tuple[Square], tangents: tuple[Square]) -> tuple[Square, Square]:
    root = inverse_root(*primals)
    change = matmul(root.T, matmul(*tangents, root))
    return root, -matmul(root, jnp.triu(change) + jnp.triu(change, 1)) / 2
