"""Loops over time that reservoirs share."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, PyTree

from jaxrc.numerics.batching import in_chunks

Loop = Callable[[Callable, PyTree, PyTree], tuple[PyTree, PyTree]]
"""A function like `lax.scan`."""
_UNROLLED = 32
"""Steps that an accelerator takes between the launches that only keep a loop going."""


def unrolled_scan(step: Callable, carry: PyTree, rows: PyTree) -> tuple[PyTree, PyTree]:
    """`lax.scan` for an accelerator, which fuses the elementwise work of several steps."""
    return jax.lax.scan(step, carry, rows, unroll=_UNROLLED)


def one_kernel_scan(step: Callable, carry: PyTree, rows: PyTree) -> tuple[PyTree, PyTree]:
    """`lax.scan`, which XLA's CPU back end is asked to compile into a single function.

    Unless a loop is tiny, it otherwise dispatches each operation of each step, which takes several
    times as long as the arithmetic. The step must be elementwise, with no library call.
    """
    result = jax.jit(functools.partial(jax.lax.scan, step))(carry, rows)
    (first, *others), structure = jax.tree.flatten(result)
    tagged = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(structure, [tagged, *others])


def iterate(step: Callable[..., Array], state: Array, *series: Array) -> tuple[Array, Array]:
    """The last state and every state of `state = step(state, *row)` over the rows of `series`."""
    return jax.lax.scan(lambda x, row: (step(x, *row),) * 2, state, series)


def linear_recurrence(state: Array, factors: Array, terms: Array) -> Array:
    """Every state of `state = factor * state + term`, in a logarithmic number of rounds."""
    factors, terms = jnp.broadcast_arrays(factors.astype(state.dtype), terms.astype(state.dtype))

    def compose(first: tuple, second: tuple) -> tuple:
        return second[0] * first[0], second[0] * first[1] + second[1]

    return jax.lax.associative_scan(compose, (factors, terms.at[0].add(factors[0] * state)))[1]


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
