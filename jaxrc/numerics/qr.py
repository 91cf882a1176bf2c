"""Adding rows to a triangular factor, by blocked Householder reflections.

LAPACK factors one narrow panel at a time, and matrix products do the rest. For wide matrices that
is several times faster than LAPACK's own QR, and the triangle's zeros cost nothing.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxrc.core.arrays import matmul
from jaxrc.numerics.lapack import qr, solve_triangular

_PANEL = 64  # Columns: wide enough for fast products, and narrow enough for LAPACK's cache.
_MOST_PANELS = 8  # The loop over panels is unrolled, so each one adds to the compile time.


def absorb_rows(
    triangle: Float[Array, "pivots columns"],
    rows: Float[Array, "rows columns"],
    triangular: bool = False,
) -> Float[Array, "pivots columns"]:
    """The first rows of R in [triangle; rows] = QR, where `triangle` is upper triangular.

    If `rows` are `triangular` too, each joins at its own pivot, which saves most of the work.
    """
    triangle, rows = lax.stop_gradient((triangle, rows))
    pivots, columns = triangle.shape
    if columns <= 4 * _PANEL:  # Panels would save less than they take to compile.
        return qr(jnp.concatenate([triangle, rows]), mode="r")[:pivots]
    panel, strips = max(_PANEL, -(-pivots // _MOST_PANELS)), []
    waiting, rows = (rows, rows[:0]) if triangular else (rows[:0], rows)
    for start in range(0, pivots, panel):
        strip = triangle[start : start + panel, start:]
        width = len(strip)
        rows = jnp.concatenate([rows, waiting[start : start + width, start:]])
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
