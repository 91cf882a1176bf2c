"""The interface that every reservoir implements, and `run`."""

import abc
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxrc.core.arrays import is_traced
from jaxrc.core.parameters import Parametrised, assign, parts
from jaxrc.numerics.batching import in_chunks

Inputs = Float[Array, "time channels"]
Features = Float[Array, "time features"]
KnownInputs = Float[np.ndarray, "time channels"] | None
"""Inputs on the host, or None where they are traced."""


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
