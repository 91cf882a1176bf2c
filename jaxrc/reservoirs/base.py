"""The interface that every reservoir implements, and `run`."""

import abc
import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxrc.numerics.arrays import (
    as_series,
    bucket,
    columns,
    float_type,
    in_chunks,
    is_traced,
    resize,
)
from jaxrc.numerics.parameters import Parametrised, assign, parts
from jaxrc.numerics.progress import progress_bar

Inputs = Float[Array, "time channels"]
Features = Float[Array, "time features"]
KnownInputs = Float[np.ndarray, "time channels"] | None
"""Inputs on the host, or None where they are traced."""


class DivergenceError(FloatingPointError):
    """A run left the finite numbers."""


class Reservoir(Parametrised):
    """A driven system with `init` and `advance`. Everything else in jaxrc builds on those two."""

    @abc.abstractmethod
    def init(self) -> PyTree:
        """The state before the first input."""

    @abc.abstractmethod
    def advance(self, state: PyTree, inputs: Inputs) -> tuple[PyTree, Features]:
        """Take in a chunk of any length. Row t of the features has seen no input after t."""

    @property
    def accepts(self) -> tuple[int, ...] | None:
        """The numbers of input channels that it can take, or None for any."""
        return None

    @property
    def latency(self) -> int:
        """By how many rows the features of `advance` trail the time that they describe."""
        return 0

    @property
    def lookahead(self) -> Any:
        """How many steps past their own time the features have seen; at most the latency."""
        return self.latency

    @property
    def piece(self) -> int | None:
        """If compiling costs more than calling: how many inputs a plain run takes at a time."""
        return None

    def symmetries(self, state: PyTree) -> list[PyTree]:
        """Orthogonal directions in which `state` can move with no effect on any feature, ever."""
        return []

    def suited_to(self, inputs: KnownInputs) -> Self:
        """This reservoir, sized for these inputs. It may refuse them."""
        inner = {n: p.suited_to(inputs) for n, p in parts(self).items() if isinstance(p, Reservoir)}
        with jax.ensure_compile_time_eval():
            return assign(self, **inner, **({} if is_traced(self) else self._needs(peak(inputs))))


def peak(inputs: KnownInputs) -> float:
    """The size of input to be ready for: at least 1."""
    return 1.0 if inputs is None else max(1.0, float(np.abs(inputs).max()))


def iterate(step: Callable[..., Array], state: Array, *series: Array) -> tuple[Array, Features]:
    """The last state and every state of `state = step(state, *row)` over the rows of `series`."""
    return jax.lax.scan(lambda x, row: (step(x, *row),) * 2, state, series)


def by_chunks(
    advance_chunk: Callable[[PyTree, Inputs, Array], tuple[PyTree, Features]],
    state: PyTree,
    inputs: Inputs,
    most: int,
) -> tuple[PyTree, Features]:
    """`advance` in equal chunks that fit the cache. A gradient keeps only the states between them.

    `advance_chunk(state, inputs, count)` ends in the state after its first `count` inputs, since
    the last chunk is padded.
    """
    # Under zeros some reservoirs diverge, and even discarded rows would spoil the gradient.
    chunks = in_chunks(inputs, most, "reflect")
    size = chunks.shape[1]
    counts = jnp.minimum(len(inputs) - size * jnp.arange(len(chunks), dtype=jnp.int32), size)
    step = jax.checkpoint(lambda state, row: advance_chunk(state, *row), prevent_cse=False)
    state, features = jax.lax.scan(step, state, (chunks, counts))
    return state, features.reshape(-1, features.shape[-1])[: len(inputs)]


def extended(past: Array, rows: Array) -> Array:
    """`rows` after `past`, which has one column until the width is known from the first chunk."""
    return jnp.concatenate([jnp.broadcast_to(past, (len(past), rows.shape[1])), rows])


def check_channels(reservoir: Reservoir, shape: tuple[int, ...]) -> None:
    """Raise unless `reservoir` takes inputs of this shape."""
    channels = math.prod(shape[1:])
    if reservoir.accepts is not None and channels not in reservoir.accepts:
        hint = f"; build it with channels={channels}" if hasattr(reservoir, "channels") else ""
        raise ValueError(
            f"inputs must have {' or '.join(map(str, reservoir.accepts))} channel(s) for this "
            f"{type(reservoir).__name__}, got shape {shape}, where time is the first axis{hint}"
        )


def prepare(reservoir: Reservoir, inputs: ArrayLike) -> tuple[Reservoir, Inputs]:
    """Check a reservoir and its inputs against each other, and size it for them."""
    if not isinstance(reservoir, Reservoir):
        raise TypeError(f"reservoir must be an rc.Reservoir, got {type(reservoir).__name__}")
    series = as_series("inputs", inputs)
    check_channels(reservoir, series.shape)
    return reservoir.suited_to(None if is_traced(series) else columns(np.asarray(series))), series


def in_working_precision(tree: PyTree) -> PyTree:
    """`tree` with its floats as JAX's x64 setting now says, whenever it was made."""
    return jax.tree.map(lambda x: x.astype(float_type()) if eqx.is_inexact_array(x) else x, tree)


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
