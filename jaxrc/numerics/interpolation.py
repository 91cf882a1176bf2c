"""Reading each column of a series at its own fractional time."""

import jax.numpy as jnp
from jaxtyping import Array, Float

TAPS = 4


def newest_sample(offsets: Array) -> Array:
    """The latest whole step that an offset reads. Rounding in 0.07 / 0.01 does not make it 8."""
    return jnp.ceil(offsets - 1e-4)


def read_shifted(
    series: Float[Array, "time columns"], start: int, offsets: Float[Array, " columns"], steps: int
) -> Float[Array, "steps columns"]:
    """Column n at the rows start + offsets[n] + (0, 1, ...), or NaN if those are out of reach.

    The interpolant is a cubic Hermite spline, so its derivative is continuous. Its slopes are
    backward differences, so that it reads nothing after the next whole step.
    """
    newest = newest_sample(offsets)
    first = start + newest.astype(jnp.int32) - (TAPS - 1)
    inside = (first >= 0) & (first + steps + TAPS - 1 <= len(series))
    index = jnp.where(inside, first, 0) + jnp.arange(steps + TAPS - 1, dtype=jnp.int32)[:, None]
    window = jnp.take_along_axis(series, index, axis=0, mode="promise_in_bounds")
    s = jnp.where(inside, offsets - newest + 1, jnp.nan)
    rise, early, late = s * s * (3 - 2 * s), s * (1 - s) ** 2 / 2, s * s * (s - 1) / 2
    weights = early, late - 4 * early, 1 - rise + 3 * early - 4 * late, rise + 3 * late
    return sum((w * window[k : k + steps] for k, w in enumerate(weights[1:], 1)), early * window[:steps])
