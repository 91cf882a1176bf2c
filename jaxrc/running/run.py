"""Driving a reservoir."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PyTree

from jaxrc.core.arrays import columns, in_working_precision, is_traced
from jaxrc.core.checks import as_series
from jaxrc.core.progress import progress_bar
from jaxrc.numerics.batching import bucket, resize
from jaxrc.reservoirs.base import Features, Inputs, Reservoir, check_channels


class DivergenceError(FloatingPointError):
    """A run left the finite numbers."""


def prepare(reservoir: Reservoir, inputs: ArrayLike) -> tuple[Reservoir, Inputs]:
    """Check a reservoir and its inputs against each other, and size it for them."""
    if not isinstance(reservoir, Reservoir):
        raise TypeError(f"reservoir must be an rc.Reservoir, got {type(reservoir).__name__}")
    series = as_series("inputs", inputs)
    check_channels(reservoir, series.shape)
    return reservoir.suited_to(None if is_traced(series) else columns(np.asarray(series))), series


@eqx.filter_jit
def advance(reservoir: Reservoir, state: PyTree | None, inputs: Inputs) -> tuple[PyTree, Features]:
    """`reservoir.advance`, compiled. A state of None is the initial one."""
    reservoir = in_working_precision(reservoir)
    return reservoir.advance(reservoir.init() if state is None else state, columns(inputs))


@eqx.filter_jit
def _initial(reservoir: Reservoir) -> PyTree:
    return in_working_precision(reservoir).init()


@eqx.filter_jit
def _at_once(reservoir: Reservoir, inputs: Inputs) -> Features:
    held = jnp.pad(columns(inputs), ((0, reservoir.latency), (0, 0)), mode="edge")
    features = advance(reservoir, None, held)[1][reservoir.latency :]
    return jnp.where(jnp.isinf(features), jnp.nan, features)


def _in_pieces(reservoir: Reservoir, inputs: np.ndarray, size: int) -> Features:
    """One compilation for runs of every length, with a progress bar and room for Ctrl-C."""
    steps, features = len(inputs) + reservoir.latency, None
    size, state = min(size, bucket(steps)), _initial(reservoir)
    held = resize(inputs, steps + -steps % size)
    with progress_bar(len(held), "run", delay=5) as bar:
        for start in range(0, len(held), size):
            state, piece = advance(reservoir, state, held[start : start + size])
            features = (
                np.empty((len(held), piece.shape[1]), piece.dtype) if features is None else features
            )
            features[start : start + size] = piece
            bar.update(size)
    assert features is not None
    return jax.device_put(features[reservoir.latency : steps])


def aligned(reservoir: Reservoir, inputs: Any) -> Features:
    """The features of a whole run, with row t at the time of input t."""
    if reservoir.piece is None or is_traced((reservoir, inputs)):
        return _at_once(reservoir, inputs)
    with jax.core.eval_context():
        return _in_pieces(reservoir, columns(np.asarray(inputs)), reservoir.piece)


def checked(reservoir: Reservoir, features: Features) -> Features:
    """Raise if concrete features are not finite."""
    if not is_traced(features) and not (finite := np.isfinite(np.asarray(features))).all():
        raise DivergenceError(
            f"{type(reservoir).__name__} diverged at input {np.argwhere(~finite)[0, 0]}: its "
            "states are not finite. Check its stability, the inputs' scale and any step you set"
        )
    return features


def run(reservoir: Reservoir, inputs: ArrayLike) -> Features:
    """Drive `reservoir` from its initial state. Row t has seen input t; no washout is dropped.

    For a reservoir that looks ahead, the last input is held while the last rows are completed.

    Args:
        reservoir: Any reservoir.
        inputs: Shape (time,) or (time, channels).

    Raises:
        DivergenceError: If the states are not finite. Under jit, vmap or grad they are NaN.
    """
    return checked(reservoir, aligned(*prepare(reservoir, inputs)))
