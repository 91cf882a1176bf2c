"""The method of steps: a recurrence that also reads its own output from `lag` steps ago.

Nothing that a block of at most `lag` steps writes is read inside that block. Its delayed values
are therefore one slice, and only a few numbers are carried from step to step, which lets XLA
compile the serial loop into one tight kernel.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

from jaxrc.numerics.batching import batch_min

tree_map = jax.tree.map


def rows(tree: PyTree, start: Any, count: int) -> PyTree:
    """`count` rows of every leaf."""
    return tree_map(
        lambda leaf: lax.dynamic_slice_in_dim(leaf, start, count, allow_negative_indices=False),
        tree,
    )


def join(first: PyTree, second: PyTree) -> PyTree:
    """The rows of one tree after those of another."""
    return tree_map(lambda *leaves: jnp.concatenate(leaves), first, second)


def preceding(first: PyTree, states: PyTree) -> PyTree:
    """For each of `states`, the state before it."""
    return tree_map(lambda one, rest: jnp.concatenate([one[None], rest[:-1]]), first, states)


def length(tree: PyTree) -> int:
    """The number of rows."""
    return len(jax.tree.leaves(tree)[0])


def march(
    solve_block: Callable[[PyTree, PyTree, PyTree], tuple[PyTree, PyTree, PyTree]],
    state: PyTree,
    history: PyTree,
    lag: Int[Array, ""],
    inputs: PyTree,
    block: int,
) -> tuple[PyTree, PyTree]:
    """Run `solve_block` along `inputs`; return its outputs, and `history` with what it wrote.

    `solve_block(state, window, inputs)` returns the state after each of its `block` steps, what
    they write to the delay line, and their outputs. `window` is the `block + 1` rows of the line
    that start `lag + 1` steps ago. When the lag is shorter than the block, only the first `lag`
    steps are right and the next block starts there, so the lag may be traced.
    """
    steps, past = length(inputs), length(history)
    stride = batch_min(jnp.minimum(lag, block))

    def extend(tree: PyTree, count: int) -> PyTree:
        return tree_map(lambda x: jnp.pad(x, [(0, count)] + [(0, 0)] * (x.ndim - 1)), tree)

    def write(tree: PyTree, values: PyTree, start: Array) -> PyTree:
        return tree_map(
            lambda x, new: lax.dynamic_update_slice_in_dim(
                x, new, start, 0, allow_negative_indices=False
            ),
            tree,
            values,
        )

    inputs, line = extend(inputs, block), extend(history, steps + block)

    def window_at(start: Any, line: PyTree) -> PyTree:
        return rows(line, past + start - lag - 1, block + 1)

    # The window rides in the carry: read lazily, it would make XLA copy the line for each block.
    def advance(carry: tuple) -> tuple:
        start, state, window, line, outputs = carry
        states, written, output = solve_block(state, window, rows(inputs, start, block))
        state = tree_map(lambda leaf: leaf[0], rows(states, stride - 1, 1))
        line, outputs = write(line, written, past + start), write(outputs, output, start)
        return start + stride, state, window_at(start + stride, line), line, outputs

    window = window_at(0, line)
    shapes = jax.eval_shape(solve_block, state, window, rows(inputs, 0, block))[2]
    outputs = tree_map(lambda x: jnp.zeros((steps + block, *x.shape[1:]), x.dtype), shapes)
    start = (jnp.zeros_like(stride), state, window, line, outputs)
    *_, line, outputs = lax.while_loop(lambda carry: carry[0] < steps, advance, start)
    return rows(outputs, 0, steps), rows(line, 0, past + steps)
