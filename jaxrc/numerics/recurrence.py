"""Loops over time that reservoirs share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxrc.numerics.batching import in_chunks


def iterate(step: Callable[..., Array], state: Array, *series: Array) -> tuple[Array, Array]:
    """The last state and every state of `state = step(state, *row)` over the rows of `series`."""
    return jax.lax.scan(lambda x, row: (step(x, *row),) * 2, state, series)


def by_chunks(
    advance_chunk: Callable[[PyTree, Array, Array], tuple[PyTree, Array]],
    state: PyTree,
    inputs: Array,
    most: int,
) -> tuple[PyTree, Array]:
    """Advance in equal chunks that fit the cache. A gradient keeps only the states between them.

    `advance_chunk(state, inputs, count)` ends in the state after its first `count` inputs, since
    the last chunk is padded.
    """
    # Under zeros some reservoirs diverge, and even discarded rows would spoil the gradient.
    chunks = in_chunks(inputs, most, "reflect")
    size = chunks.shape[1]
    counts = jnp.minimum(len(inputs) - size * jnp.arange(len(chunks), dtype=jnp.int32), size)
    step = jax.checkpoint(lambda state, row: advance_chunk(state, *row), prevent_cse=False)
    state, features = jax.lax.scan(step, state, (chunks, counts))
    return state, features.reshape(-1, *features.shape[2:])[: len(inputs)]


def extended(past: Array, rows: Array) -> Array:
    """`rows` after `past`, which has one column until the width is known from the first chunk."""
    return jnp.concatenate([jnp.broadcast_to(past, (len(past), rows.shape[1])), rows])
