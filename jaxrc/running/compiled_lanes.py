"""Lanes within one compiled program, and their derivative."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxrc.core.arrays import Scalar, columns, in_working_precision
from jaxrc.numerics.batching import batch_min
from jaxrc.reservoirs.base import Features, Inputs, Reservoir
from jaxrc.running import lanes
from jaxrc.running.lanes import Plan, States

_CHECKS = 3
"""How often the seams are looked at. Each time needs an earlier state of all lanes."""


class _Progress(NamedTuple):
    states: States
    output: Array
    kept: list[Array]
    """The states that the checks compare with."""
    first_gap: Scalar
    forgotten: Any
    """The pieces after which lane 0 had forgotten its guess."""
    taken: Any
    hopeful: Any
    closed: Any


def _start(reservoir: Reservoir, inputs: Inputs, plan: Plan) -> States:
    return lanes.guesses(reservoir, inputs[: plan.piece], np.arange(plan.lanes) == 1)


@eqx.filter_jit  # So that it is traced once, for its shapes and for the loops.
def _advance(
    reservoir: Reservoir, inputs: Inputs, plan: Plan, states: States, number: Any
) -> tuple:
    firsts = plan.first_pieces[0]
    rows = (firsts + number) * plan.piece + np.arange(plan.piece, dtype=np.int32)[:, None]
    piece = inputs[rows % len(inputs)].swapaxes(1, 2)
    return lanes.advance_lanes(reservoir, states, piece, firsts * (number == 0))


@eqx.filter_custom_jvp
def _until_closed(
    reservoir: Reservoir, inputs: Inputs, *, plan: Plan
) -> tuple[Features, Int[Array, ""]]:
    """The features, and how many pieces each lane took: none if the seams did not close."""
    start, count = _start(reservoir, inputs, plan), -(-len(inputs) // plan.piece)
    shape = eqx.filter_eval_shape(_advance, reservoir, inputs, plan, start, jnp.int32(0))[1]

    def step(before: _Progress) -> _Progress:
        number, taken = before.taken, before.taken + 1
        states, features, sound = _advance(reservoir, inputs, plan, before.states, number)
        output = before.output.at[plan.first_pieces[0, 1:] + number].set(features[1:], mode="drop")

        now, gap = lanes.moving_parts(states), lanes.repeat_gap(states)
        first, watching = jnp.where(number == 0, gap, before.first_gap), before.forgotten >= taken
        sound &= plan.is_fading(gap, first, number) | ~watching
        has_forgotten = watching & batch_min(gap <= lanes.tolerance())
        forgotten = jnp.where(has_forgotten, taken, before.forgotten)

        # The checks are spread from lane 0's own time to the latest that is not overdue.
        checks = (forgotten + np.arange(_CHECKS) * (forgotten // 4 + 1)).clip(max=plan.overrun)
        kept = lax.cond(
            (checks == taken).any(),
            lambda: [
                x.at[(checks == taken).argmax()].set(y)
                for x, y in zip(before.kept, now, strict=True)
            ],
            lambda: before.kept,
        )
        due = checks == taken - plan.hop

        def seams_are_closed() -> Bool[Array, ""]:
            earlier = [x[due.argmax()] for x in kept]
            return batch_min(lanes.gaps(now, earlier, earlier)[1:-1].max() <= lanes.tolerance())

        closed = lax.cond(due.any(), seams_are_closed, lambda: False) & batch_min(sound)
        hopeful = batch_min(sound) & ~due[-1]
        return _Progress(states, output, kept, first, forgotten, taken, hopeful, closed)

    output = jnp.zeros((count, *shape.shape[1:]), shape.dtype)
    kept = [jnp.zeros((_CHECKS, *x.shape), x.dtype) for x in lanes.moving_parts(start)]
    never = np.int32(plan.hop + plan.overrun + 1)
    begun = _Progress(start, output, kept, jnp.zeros(()), never, np.int32(0), np.True_, np.False_)
    end = lax.while_loop(lambda progress: progress.hopeful & ~progress.closed, step, begun)
    return end.output.reshape(-1, shape.shape[-1])[: len(inputs)], end.taken * end.closed


def _replay(reservoir: Reservoir, inputs: Inputs, plan: Plan, taken: Int[Array, ""]) -> Features:
    """The same features from a loop of fixed length, which reverse mode needs."""
    start = _start(reservoir, inputs, plan)
    shape = eqx.filter_eval_shape(_advance, reservoir, inputs, plan, start, jnp.int32(0))[1]

    def advance(states: States, number: Array) -> tuple:
        return _advance(reservoir, inputs, plan, states, number)[:2]

    def rest(states: States, _: Array) -> tuple:
        return states, jnp.zeros(shape.shape, shape.dtype)

    def step(states: States, number: Array) -> tuple:
        return lax.cond(number < taken, advance, rest, states, number)

    pieces: Array = lax.scan(step, start, jnp.arange(plan.hop + plan.overrun, dtype=jnp.int32))[1]
    # Each piece of the run comes from the lane that reached it last.
    wanted = np.arange(-(-len(inputs) // plan.piece), dtype=np.int32)
    lane = 1 + jnp.maximum(wanted - (taken - plan.hop), 0) // plan.hop
    features = pieces.at[wanted - plan.hop * (lane - 1), lane].get(mode="clip")
    return features.reshape(-1, shape.shape[-1])[: len(inputs)]


@_until_closed.def_jvp
def _(primals: tuple, tangents: tuple, *, plan: Plan) -> tuple:
    taken = _until_closed(*primals, plan=plan)[1]
    features, change = eqx.filter_jvp(
        functools.partial(_replay, plan=plan, taken=taken), primals, tangents
    )
    return (features, taken), (change, jax.custom_derivatives.zero_from_primal(taken))


def in_lanes(reservoir: Reservoir, inputs: Inputs, plan: Plan) -> tuple[Features, Bool[Array, ""]]:
    """A differentiable run in one group of lanes, and whether every seam closed."""
    features, taken = _until_closed(*in_working_precision((reservoir, columns(inputs))), plan=plan)
    return features, taken > 0
