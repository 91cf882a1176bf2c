"""Errors of predictions. Several targets give the mean of their separate errors."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxrc.core.arrays import Scalar, columns
from jaxrc.core.checks import as_floats, as_series
from jaxrc.tasks.channels import by_name, column_names, large_offset, shifted


def _paired(predictions: Any, targets: Any, centre: bool = True) -> tuple[Array, Array]:
    """Both as (time, targets) in one column order, and if `centre`, less any large offset."""
    predictions = by_name("predictions", predictions, column_names(targets))
    predicted, wanted = as_series("predictions", predictions), as_series("targets", targets)
    if (len(predicted), predicted.size) != (len(wanted), wanted.size):
        raise ValueError(
            f"predictions have shape {predicted.shape}, but targets have shape {wanted.shape}"
        )
    if centre and (offset := large_offset("targets", targets)) is not None:
        predicted = as_series("predictions", shifted("predictions", predictions, offset))
        wanted = as_series("targets", shifted("targets", targets, offset))
    return columns(predicted), columns(wanted)


def _variance(targets: Array) -> Array:
    """The variance, or NaN where the targets are constant and rounding would stand in for it."""
    return jnp.where(jnp.ptp(targets, axis=0) > 0, targets.var(axis=0), jnp.nan)


def nmse(predictions: ArrayLike, targets: ArrayLike) -> Scalar:
    """The mean squared error over the targets' variance. Predicting their mean gives 1."""
    predicted, wanted = _paired(predictions, targets)
    return (((predicted - wanted) ** 2).mean(axis=0) / _variance(wanted)).mean()


def delta(predictions: ArrayLike, targets: ArrayLike) -> Scalar:
    """Nathe's Δ: the standard deviation of the error over that of the targets."""
    predicted, wanted = _paired(predictions, targets)
    return jnp.sqrt((predicted - wanted).var(axis=0) / _variance(wanted)).mean()


def symbol_error_rate(
    predictions: ArrayLike, targets: ArrayLike, symbols: ArrayLike | tuple = (-3, -1, 1, 3)
) -> Scalar:
    """The share of steps at which the symbol nearest to the prediction is not the target's."""
    alphabet = as_floats("symbols", symbols)
    predicted, wanted = _paired(predictions, targets, centre=False)
    guess, truth = (jnp.abs(x[..., None] - alphabet).argmin(axis=-1) for x in (predicted, wanted))
    return jnp.where(jnp.isfinite(predicted), guess != truth, jnp.nan).mean()


def valid_time(
    predictions: ArrayLike, targets: ArrayLike, *, threshold: float = 0.4, dt: float = 1.0
) -> Scalar:
    """How long a forecast stays right: `dt` times the steps before its error passes `threshold`.

    The error is the root mean square over channels, each in units of its targets' standard
    deviation. For Lyapunov times, multiply `dt` by the largest Lyapunov exponent.
    """
    predicted, wanted = _paired(predictions, targets)
    error = jnp.sqrt(((predicted - wanted) ** 2 / _variance(wanted)).mean(axis=1))
    return dt * jnp.cumprod(error <= threshold).sum().astype(error.dtype)
