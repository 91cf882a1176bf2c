"""Square matrices with the same number of entries in each row.

`weights[i, j]` stands in row i. With `sources` None, its column is j. With a matrix of sources it
is `sources[i, j]`, and with a vector it is `(i + sources[j]) % rows`: a diagonal that wraps.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxrc.numerics.arrays import in_chunks, is_traced, matmul

Weights = Float[Array, "rows links"]
Sources = Float[Array, "*rows links"] | None
_LINKS_PER_PASS = 10


def product(weights: Weights, sources: Sources) -> Callable[[Array], Array]:
    """The function that multiplies a vector by the matrix."""
    if sources is None:
        return lambda x: matmul(weights, x)
    passes = (
        in_chunks(weights.T, _LINKS_PER_PASS),
        in_chunks(sources.T.round().astype(jnp.int32), _LINKS_PER_PASS),
    )

    def multiply(x: Array) -> Array:
        twice = jnp.concatenate([x, x])

        def read(source: Array) -> Array:
            if source.ndim:
                return x.at[source].get(mode="promise_in_bounds", wrap_negative_indices=False)
            return lax.dynamic_slice(twice, (source,), x.shape, allow_negative_indices=False)

        def add(total: Array, links: tuple) -> tuple[Array, None]:
            return sum((w * read(source) for w, source in zip(*links, strict=True)), total), None

        return lax.scan(add, jnp.zeros_like(x), passes)[0]

    return multiply


def _columns(shape: tuple[int, ...], sources: Any) -> Any:
    row, link = np.indices(shape, np.int32)
    if sources is None:
        return link
    return (sources.round().astype(np.int32) + (row if sources.ndim == 1 else 0)) % shape[0]


def densified(weights: Weights, sources: Sources) -> Float[Array, "rows rows"]:
    """The full matrix."""
    rows, empty = jnp.arange(len(weights))[:, None], jnp.zeros((len(weights),) * 2, weights.dtype)
    return empty.at[rows, _columns(weights.shape, sources)].add(weights)


def spectral_radius(weights: Any, sources: Any) -> Any:
    """The largest size of an eigenvalue, found on the host. Not differentiable."""
    if not is_traced(weights):
        return _radius(weights, sources)
    shape = jax.ShapeDtypeStruct((), weights.dtype)
    return jax.pure_callback(_radius, shape, weights, sources, vmap_method="sequential")


def _radius(weights: Any, sources: Any) -> np.ndarray:
    from scipy.sparse import csr_array, linalg

    weights, sources = jax.tree.map(np.asarray, (weights, sources))
    (rows, links), spectrum = weights.shape, None
    packed = weights.astype(float).ravel(), _columns(weights.shape, sources).ravel()
    matrix = csr_array((*packed, links * np.arange(rows + 1)), (rows, rows))
    if rows > 300:
        # Many eigenvalues lie near the rim, so ARPACK seeks several. On a ring, where they all
        # have one size, it fails.
        options = {"ncv": 60, "maxiter": 200, "tol": 1e-9, "return_eigenvectors": False}
        with contextlib.suppress(linalg.ArpackError):
            spectrum = linalg.eigs(matrix, 8, v0=np.cos(np.arange(rows)), **options)
    spectrum = np.linalg.eigvals(matrix.toarray()) if spectrum is None else spectrum
    return np.abs(spectrum).max().astype(weights.dtype)
