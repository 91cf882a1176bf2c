"""Checks on a recording of states and inputs, and the orthonormal form of its states."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrc.core.arrays import columns, float_type, is_traced, matmul
from jaxrc.core.checks import as_count, as_numbers, as_series
from jaxrc.numerics.lapack import inverse_root, qr, solve_triangular
from jaxrc.numerics.least_squares import factorise, whitener


class CorrelatedInputError(ValueError):
    """The input is not independent from step to step, which capacities assume."""


def as_states(states: Any) -> Float[Array, "time nodes"]:
    """A state matrix. A column that was never recorded (all NaN) counts as constant."""
    if not is_traced(states):
        values = as_numbers("states", states)
        if values.ndim == 2 and (missing := np.isnan(values[0])).any():
            missing &= np.isnan(values).all(axis=0)
            states = values if missing.all() else np.where(missing, 0, values)
    states = as_series("states", states)
    return states if states.ndim == 2 else states[:, None]


def centred(states: Any) -> Any:
    """Host states less their last row, so that an offset does not use up float32's digits."""
    if (
        is_traced(states)
        or float_type() == np.float64
        or getattr(states, "dtype", None) == np.float32
    ):
        return states
    values = as_numbers("states", states)
    return values - np.nan_to_num(values[-1:], posinf=0, neginf=0) if values.ndim else values


def as_recording(
    states: ArrayLike, inputs: ArrayLike, washout: int, reach: int
) -> tuple[Float[Array, "time nodes"], Float[Array, "time *channels"], int]:
    """Checked states and inputs, and the first row that has both washed out and a whole past."""
    matrix, series = as_states(states), as_series("inputs", inputs)
    if len(matrix) != len(series):
        flipped = matrix.shape[1] == len(series) or series.shape[-1] == len(matrix)
        raise ValueError(
            f"states have shape {matrix.shape} and inputs {series.shape}, but both need one row "
            f"for each step{': one of them looks transposed' if flipped else ''}"
        )
    start = max(as_count("washout", washout), reach)
    if len(matrix) - start < 2 * matrix.shape[1] + 10:
        raise ValueError(
            f"{len(matrix)} steps less {start} for the washout and the lags are too few for "
            f"{matrix.shape[1]} nodes, which would fit anything: at least "
            f"{start + 2 * matrix.shape[1] + 10} are needed"
        )
    if not is_traced(series) and not np.ptp(np.asarray(series)[start:], axis=0).all():
        raise ValueError("inputs must vary, but a channel is constant after the washout")
    return matrix, series, start


def _correlations(series: np.ndarray, lags: int) -> Float[np.ndarray, "lags+1 columns columns"]:
    """Entry [j, a, b] is the correlation of column a with column b, j steps earlier."""
    centred = series - series.mean(axis=0)
    size = 1 << (len(series) + lags).bit_length()
    spectrum = np.fft.rfft(centred / np.linalg.norm(centred, axis=0), size, axis=0)
    return np.stack(
        [np.fft.irfft(one[:, None] * spectrum.conj(), axis=0)[: lags + 1] for one in spectrum.T], 1
    )


def autocorrelation(series: ArrayLike, lags: int) -> Float[np.ndarray, "lags *channels"]:
    """Eq. S19 of Hülser et al., for lags 0 to `lags` − 1."""
    values = np.asarray(as_series("series", series), float)
    if as_count("lags", lags, 1) > len(values) or not np.ptp(values, axis=0).all():
        raise ValueError(f"series must vary and have at least lags={lags} steps")
    found = _correlations(columns(values), lags - 1).diagonal(axis1=1, axis2=2)
    return found.reshape(lags, *values.shape[1:])


def require_independent(inputs: ArrayLike, reach: int) -> None:
    """Refuse concrete inputs whose correlations would inflate a total by more than a tenth.

    Squares are tested too, since a chaotic map can be uncorrelated and yet fully determined.
    """
    if is_traced(inputs):
        return
    series = columns(np.asarray(inputs, float))[: 2**16]
    series = (series - series.mean(axis=0)) / np.maximum(series.std(axis=0), 1e-300)
    steps, channels = series.shape
    squares = series**2 - 1 - series * (series**3).mean(axis=0)
    varied = np.flatnonzero(squares.std(axis=0) > 1e-3)
    owner = np.concatenate([np.arange(channels), varied])
    found = _correlations(np.hstack([series, squares[:, varied]]), min(reach, 100, steps // 4))
    found[0][owner[:, None] == owner] = 0
    found[np.abs(found) < 5 / np.sqrt(steps)] = 0
    if 2 * (found**2).sum(axis=(0, 2)).max() > 0.1:
        linear = found[:, :channels, :channels]
        plain = np.abs(linear).max() > 0.2
        worst = linear if plain else found
        place = np.unravel_index(np.abs(worst).argmax(), worst.shape)
        where = f"at lag {place[0]}" if place[0] else "between channels"
        raise CorrelatedInputError(
            f"the input is strongly correlated ({worst[place]:.2f} {where}"
            f"{'' if plain else ', counting its square'}), so its past values are not independent "
            "and a total would count the same capacity many times. Use rc.linear_memory, which "
            "needs no independence, or record a run on i.i.d. input and predict tasks with the "
            "surrogate, rc.identify"
        )


class Whitened(NamedTuple):
    """`columns` = (states − mean) @ `transform`: orthonormal up to `rank`, and zero after it."""

    columns: Float[Array, "rows nodes"]
    transform: Float[Array, "nodes nodes"]
    rank: Int[Array, ""]


def whiten(states: Float[Array, "rows nodes"]) -> Whitened:
    """An orthonormal basis of the centred states, differentiable at any rank.

    The factor's whitener is taken as a constant. It leaves a Gram matrix close to the identity,
    whose Cholesky factor removes the rest of the error and carries the whole derivative.
    """
    factor = factorise(lax.stop_gradient(states))
    transform = whitener(factor)
    used = (transform != 0).any(axis=0)
    rough = matmul(states - factor.mean, transform)
    rough -= rough.mean(axis=0)
    polish = inverse_root(matmul(rough.T, rough) + jnp.diag(~used))
    return Whitened(matmul(rough, polish), matmul(transform, polish), used.sum())


def shrinkage(transform: Float[Array, "nodes nodes"], ridge: Array) -> Float[Array, "nodes nodes"]:
    """S such that |bS|² is the capacity at `ridge` of a term with unit projections b."""
    identity = jnp.eye(len(transform), dtype=transform.dtype)
    root = jnp.sqrt(jnp.maximum(ridge, jnp.finfo(transform.dtype).tiny))
    stacked = jnp.concatenate([root * transform, identity])
    # As in `whiten`, a constant factor does the work and a polish carries the derivative.
    constant = solve_triangular(qr(lax.stop_gradient(stacked), mode="r"), identity)
    rough = matmul(stacked, constant)
    return matmul(constant, inverse_root(matmul(rough.T, rough)))
