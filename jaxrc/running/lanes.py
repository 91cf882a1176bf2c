"""Cutting one run into lanes that run side by side, since a reservoir forgets where it began.

Each lane starts from a guess, and runs on past its own stretch into the next lane's. Once it is in
the state that the next lane had at the same row, that lane had forgotten its guess by then, and
the seam between them is closed. The first lane starts right, so closed seams make all lanes right.

The guesses are disturbed on purpose. A seam then closes only if differences really die out, which
is what makes the derivatives exact too. Lane 0 does no work of its own: it repeats the first lane
from such a guess, and so shows early whether memory fades at all.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxrc.core.arrays import Scalar, columns, in_working_precision, is_numeric
from jaxrc.numerics.batching import batch_min
from jaxrc.reservoirs.base import Features, Inputs, Reservoir
from jaxrc.reservoirs.status import is_status, status_of

States = PyTree
"""A reservoir's state with one more axis, the last, for the lanes. A `Status` has none."""
_DISTURBANCE = 0.05
"""Relative to the state: far above rounding, and too little to reach another attractor."""


class Plan(NamedTuple):
    """How a run is cut. Lanes advance by a `piece` of rows at a time.

    Attributes:
        lanes: In one group, which is one vectorised call.
        groups: How many of these there are, each for its own thread.
        hop: The pieces from the start of one lane to the start of the next.
        overrun: The most pieces that a lane goes on for beyond that.
    """

    lanes: int
    groups: int
    piece: int
    hop: int
    overrun: int

    @property
    def first_pieces(self) -> Int[np.ndarray, "groups lanes"]:
        """Where in the whole run each lane starts."""
        order = np.arange(self.groups * self.lanes, dtype=np.int32).reshape(self.groups, -1)
        return self.hop * np.maximum(order - 1, 0)

    def is_fading(self, gap: Any, pieces: Any) -> Any:
        """Whether a gap that is left after `pieces` is on course to close within the overrun."""
        return gap <= tolerance() ** ((pieces - 1) / self.overrun) + tolerance()


def tolerance() -> float:
    """The gap that is rounding: what a few dozen operations leave, or in float64 a few hundred."""
    return 1e-13 if jax.enable_x64.value else 2e-6


def _is_counter(leaf: Any) -> bool:
    return is_numeric(leaf) and leaf.dtype.kind == "i"


def _dynamic(state: PyTree) -> list[Array]:
    """The leaves that tell states apart."""
    leaves = (leaf for leaf in jax.tree.leaves(state, is_leaf=is_status) if not is_status(leaf))
    return [
        leaf if is_numeric(leaf) else jnp.moveaxis(jax.random.key_data(leaf), -1, 0)
        for leaf in leaves
    ]


def guesses(reservoir: Reservoir, rows: Inputs, is_first: Bool[Array, " lanes"]) -> States:
    """The initial state for the lane that `is_first`, and a disturbed one for the others."""
    initial = reservoir.init()
    shapes = jax.eval_shape(reservoir.advance, initial, rows)[0]
    state = jax.tree.map(
        lambda x, like: jnp.broadcast_to(x, like.shape).astype(like.dtype), initial, shapes
    )

    def guess(leaf: Any, *neutral: Array) -> Any:
        if is_status(leaf):
            return leaf
        if not eqx.is_inexact_array(leaf):
            return jnp.broadcast_to(leaf[..., None], (*leaf.shape, len(is_first)))
        # What only a symmetry moves from zero stays there, since it would never be forgotten.
        free = sum(abs(direction) for direction in neutral) == 0
        size = lax.stop_gradient(jnp.where(leaf == 0, free, abs(leaf)))
        pattern = (np.arange(leaf.size) * 0.618034 % 1 + 0.5).reshape(leaf.shape)
        change = (_DISTURBANCE * size * pattern.astype(size.dtype))[..., None]
        return leaf[..., None] + jnp.where(is_first, 0, change)

    return jax.tree.map(guess, state, *reservoir.symmetries(state), is_leaf=is_status)


def advance_lanes(
    reservoir: Reservoir, states: States, rows: Float[Array, "piece channels lanes"], skipped: Array
) -> tuple[States, Float[Array, "lanes piece features"], Bool[Array, ""]]:
    """One piece of each lane, and whether all are sound.

    A counter, such as the one that draws noise, also moves on for the pieces that were `skipped`.
    """
    if hasattr(reservoir, "_side_by_side") and type(reservoir).advance.__module__.startswith("jaxrc."):
        after, features = reservoir._side_by_side(states, rows)
        features, codes = features.swapaxes(0, 1), status_of(after).code
    else:

        def one(state: PyTree, inputs: Inputs) -> tuple:
            state, features = reservoir.advance(state, inputs)
            return state, features, status_of(state).code

        axes = jax.tree.map(lambda x: None if is_status(x) else -1, states, is_leaf=is_status)
        after, features, codes = jax.vmap(one, (axes, -1), (-1, 0, 0))(states, rows)

    def carried(old: Any, new: Any) -> Any:
        if is_status(old):
            return old
        return new + ((new - old) * skipped).astype(new.dtype) if _is_counter(new) else new

    sound = jnp.isfinite(features).all() & ~codes.any()
    return jax.tree.map(carried, states, after, is_leaf=is_status), features, sound


def gaps(states: States, earlier: States, beyond: States) -> Float[Array, " lanes"]:
    """How far each lane is from the next one of `earlier`. The first of `beyond` follows those."""

    def gap(own: Array, others: Array, more: Array) -> Array:
        theirs = jnp.concatenate([others[..., 1:], more[..., :1]], axis=-1)
        own, theirs = (x.reshape(-1, x.shape[-1]) for x in (own, theirs))
        if not eqx.is_inexact_array(own):
            return jnp.where((own == theirs).all(axis=0), 0, jnp.inf)
        scale = abs(own).max(axis=0, initial=jnp.finfo(own.dtype).tiny)
        return abs(own - theirs).max(axis=0, initial=0) / scale

    return jnp.stack(list(map(gap, *map(_dynamic, (states, earlier, beyond))))).max(axis=0)


def repeat_gap(states: States) -> Scalar:
    """How far lane 0 still is from the first lane, which it repeats."""
    repeat, first = ([x[..., n : n + 1] for x in _dynamic(states)] for n in (0, 1))
    return gaps(repeat, first, first)[0]


def in_lanes(reservoir: Reservoir, inputs: Inputs, plan: Plan) -> tuple[Features, Bool[Array, ""]]:
    """A differentiable run in one group of lanes, and whether every seam closed."""
    reservoir, inputs = in_working_precision((reservoir, columns(inputs)))
    (firsts,), (lanes, _, piece, hop, overrun) = plan.first_pieces, plan

    @jax.checkpoint
    def advance(states: States, number: Array) -> tuple:
        rows = ((firsts + number) * piece + np.arange(piece, dtype=np.int32)[:, None]) % len(inputs)
        return advance_lanes(reservoir, states, inputs[rows].swapaxes(1, 2), firsts * (number == 0))

    start = guesses(reservoir, inputs[:piece], np.arange(lanes) == 1)
    shape = jax.eval_shape(advance, start, jnp.int32(0))[1]

    def rest(states: States, _: Array) -> tuple:
        return states, jnp.zeros(shape.shape, shape.dtype), jnp.array(True)

    def step(carry: tuple, number: Array) -> tuple:
        states, kept, hopeful, closed, taken = carry
        running = hopeful & ~closed
        states, features, sound = lax.cond(running, advance, rest, states, number)
        now, overran = _dynamic(lax.stop_gradient(states)), number + 1 - hop
        kept = [x.at[number].set(new, mode="drop") for x, new in zip(kept, now, strict=True)]

        def widest_seam() -> Scalar:
            earlier = [x[overran - 1] for x in kept]
            return gaps(now, earlier, earlier)[1:-1].max()

        seams = lax.cond(running & (overran > 0), widest_seam, lambda: jnp.zeros(()))
        fading = plan.is_fading(repeat_gap(now), number + 1) & plan.is_fading(seams, overran)
        hopeful &= batch_min(sound & fading) | ~running
        closed |= running & batch_min((overran > 0) & (seams <= tolerance()))
        return (states, kept, hopeful, closed, taken + running), features

    kept = [jnp.zeros((overrun, *x.shape), x.dtype) for x in _dynamic(start)]
    carry = start, kept, jnp.array(True), jnp.array(False), jnp.int32(0)
    (*_, hopeful, closed, taken), pieces = lax.scan(
        step, carry, np.arange(hop + overrun, dtype=np.int32)
    )
    # Each piece of the run comes from the lane that reached it last.
    wanted = np.arange(-(-len(inputs) // piece), dtype=np.int32)
    lane = 1 + jnp.maximum(wanted - (taken - hop), 0) // hop
    features = pieces[wanted - hop * (lane - 1), lane]
    return features.reshape(-1, features.shape[-1])[: len(inputs)], hopeful & closed
