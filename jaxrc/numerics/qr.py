"""Adding rows to a triangular factor, by blocked Householder reflections.

LAPACK factors one narrow panel at a time, and matrix products do the rest. For wide matrices that
is several times faster than LAPACK's own QR, and the triangle's zeros cost nothing.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxrc.core.arrays import matmul
from jaxrc.numerics.lapack import qr, solve_triangular

_PANEL = 128
_MOST_PANELS = 8


def absorb_rows(
    triangle: Float[Array, "pivots columns"], rows: Float[Array, "rows columns"]
) -> Float[Array, "pivots columns"]:
    """The first rows of R in [triangle; rows] = QR, where `triangle` is upper triangular."""
    triangle, rows = lax.stop_gradient((triangle, rows))
    pivots, columns = triangle.shape
    if columns <= 2 * _PANEL:
        return qr(jnp.concatenate([triangle, rows]), mode="r")[:pivots]
    panel, strips = max(_PANEL, -(-pivots // _MOST_PANELS)), []
    for start in range(0, pivots, panel):
        strip = triangle[start : start + panel, start:]
        width = len(strip)
        packed, scales = qr(jnp.concatenate([strip[:, :width], rows[:, :width]]), mode="raw")
        # Each reflector is a unit vector over the strip, followed by a row of `tails`.
        tails, rest, rows = packed[:, width:], strip[:, width:], rows[:, width:]
        coupling = scales[:, None] * matmul(tails, tails.T)
        pull = scales[:, None] * (rest + matmul(tails, rows))
        change = solve_triangular(coupling, pull, lower=True, unit_diagonal=True)
        rows -= matmul(tails.T, change)
        zeros = jnp.zeros((width, start), rows.dtype)
        strips.append(jnp.hstack([zeros, jnp.triu(packed[:, :width].T), rest - change]))
    return jnp.concatenate(strips)
