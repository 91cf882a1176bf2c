"""Reading each column of a series at its own fractional time."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxrc.core.arrays import namespace

TAPS = 4


def newest_sample(offsets: Array) -> Array:
    """The latest whole step that an offset reads. Rounding in 0.07 / 0.01 does not make it 8."""
    return namespace(offsets).ceil(offsets - 1e-4)


def read_shifted(
    series: Float[Array, "time columns"],
    start: int,
    offsets: Float[Array, " columns"],
    steps: int,
    stride: int = 1,
) -> Float[Array, "rows columns"]:
    """Column n at the rows start + offsets[n] + range(0, steps, stride), or NaN out of reach.

    The interpolant is a cubic Hermite spline, so its derivative is continuous. Its slopes are
    backward differences, so that it reads nothing after the next whole step.
    """
    newest = newest_sample(offsets)
    first = start + newest.astype(jnp.int32) - (TAPS - 1)
    inside = (first >= 0) & (first + steps + TAPS - 1 <= len(series))
    s = jnp.where(inside, offsets - newest + 1, jnp.nan)
    rise, early, late = s * s * (3 - 2 * s), s * (1 - s) ** 2 / 2, s * s * (s - 1) / 2
    weights = early, late - 4 * early, 1 - rise + 3 * early - 4 * late, rise + 3 * late
    taps = [w * series[k : len(series) - TAPS + 1 + k] for k, w in enumerate(weights)]
    filtered = taps[0] + taps[1] + taps[2] + taps[3]
    if stride == 1:
        # Filter whole rows first. Fused into the gather, each tap would be a gather of its own.
        filtered = lax.optimization_barrier(filtered)
    index = jnp.where(inside, first, 0) + jnp.arange(0, steps, stride, dtype=jnp.int32)[:, None]
    return jnp.take_along_axis(filtered, index, axis=0, mode="promise_in_bounds")
