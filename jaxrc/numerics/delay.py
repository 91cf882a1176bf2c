"""RK4 for delay equations with a cubic Hermite history, and its derivative.

A state is a tuple of real components. Components may have further axes (the oscillators of a
ring), which may be coupled through the delayed state only. The history holds, for each past step,
its Hermite cubic at the two points that later steps will read, so a delay between grid points
costs nothing extra and has a gradient.

Differentiating the serial loop would store and replay every stage. Instead the solution is
treated as the fixed point of taking all steps at once: that map is differentiated in parallel over
time, and only a small linear recurrence remains serial, forwards or backwards.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

from jaxrc.core.arrays import Scalar
from jaxrc.numerics.delay_line import (
    join,
    length,
    march,
    padded,
    preceding,
    rows,
    stretched,
    tree_map,
)
from jaxrc.numerics.recurrence import Loop

State = tuple[Array, ...]
Field = Callable[[PyTree, State, State, PyTree], State]
"""`field(parameters, state, delayed, drive)`: the time derivative, elementwise over time."""


class History(NamedTuple):
    """For each step, the values that a later step reads at its middle and at its end."""

    middle: State
    end: State


class Stepper(NamedTuple):
    """One step of size `step`, where the delay exceeds a whole number of steps by `fraction`."""

    parameters: PyTree
    step: Scalar
    fraction: Scalar


class Scheme(NamedTuple):
    """What is static about an integration.

    Attributes:
        steps: How many to take. Each row of the drive is held for an equal number of them.
        block: The most steps whose delayed values are read at once.
        loop: The scan over the steps of a block.
    """

    field: Field
    steps: int
    block: int = 128
    loop: Loop = lax.scan


def constant_history(state: State, steps: int) -> History:
    """The history of a system that has been in `state` for `steps` steps."""
    line = tuple(jnp.broadcast_to(x, (steps, *jnp.shape(x))) for x in state)
    return History(line, line)


def sampled_history(
    path: Callable[[Array], State], steps: int, *, step: Scalar, delay: Scalar
) -> History:
    """The history of a system that has followed `path(times)` for `steps` steps, up to time 0."""
    starts = jnp.arange(-steps, 0, dtype=step.dtype)
    points = _read_points(delay / step - _whole(delay / step))
    return History(*(path((starts + point) * step) for point in points))


def _whole(steps: Scalar) -> Scalar:
    """The whole steps in a delay. One on the grid counts as just above it in either precision,
    because the gradient has a small jump there.
    """
    return jnp.floor(steps + jnp.minimum(1e-6 * steps, 0.1))


def _read_points(fraction: Scalar) -> tuple[Scalar, Scalar]:
    """Where within a step, from 0 to 1, later steps read it at their middle and at their end."""
    return jnp.where(fraction > 0.5, 1.5, 0.5) - fraction, 1 - fraction


def integrate(
    scheme: Scheme,
    parameters: PyTree,
    state: State,
    history: History,
    drive: PyTree,
    *,
    step: Scalar,
    delay: Scalar,
) -> tuple[State, History]:
    """The state after each step, and `history` extended by those steps.

    The delay must be at least one step, and shorter than the history.
    """
    lag = jnp.clip(_whole(delay / step).astype(jnp.int32), 1, length(history) - 1)
    stepper = Stepper(parameters, step, delay / step - lag)
    scheme = scheme._replace(block=min(scheme.block, scheme.steps))
    return _solve(scheme, lag, stepper, state, history, drive)


def _cut(tree: PyTree, start: int, stop: int | None) -> PyTree:
    return tree_map(lambda x: x[start:stop], tree)


def _taps_between(stepper: Stepper, older: History, newer: History) -> tuple[State, State, State]:
    """The delayed state at the start, middle and end of a step, from two rows of the history."""
    middle = tree_map(partial(jnp.where, stepper.fraction > 0.5), older.middle, newer.middle)
    return older.end, middle, newer.end


def _taps(stepper: Stepper, window: History) -> tuple[State, State, State]:
    """The same for each step."""
    return _taps_between(stepper, _cut(window, 0, -1), _cut(window, 1, None))


def _step(field: Field, stepper: Stepper, state: State, taps: tuple, drive: PyTree) -> State:
    parameters, h, _ = stepper
    start, middle, end = taps

    def slope(time: Array, direction: State, delayed: State) -> State:
        moved = tree_map(lambda x, k: x + time * k, state, direction)
        return field(parameters, moved, delayed, drive)

    k1 = field(parameters, state, start, drive)
    k2 = slope(h / 2, k1, middle)
    k3 = slope(h / 2, k2, middle)
    k4 = slope(h, k3, end)
    return tree_map(
        lambda x, a, b, c, d: x + h / 6 * (a + 2 * b + 2 * c + d), state, k1, k2, k3, k4
    )


def _record(
    field: Field, stepper: Stepper, before: State, after: State, taps: tuple, drive: PyTree
) -> History:
    """Sample each step's cubic. Its slopes are one-sided, so jumps of the drive stay sharp."""
    parameters, h, fraction = stepper
    first = field(parameters, before, taps[0], drive)
    last = field(parameters, after, taps[2], drive)

    def sample(s: Array) -> State:
        rise, early, late = s * s * (3 - 2 * s), h * s * (1 - s) ** 2, h * s * s * (s - 1)
        return tree_map(
            lambda a, b, da, db: a + rise * (b - a) + early * da + late * db,
            *(before, after, first, last),
        )

    return History(*map(sample, _read_points(fraction)))


def _serial(
    loop: Loop, step: Callable[[PyTree, PyTree], PyTree], state: PyTree, inputs: PyTree
) -> PyTree:
    """The state after each step. XLA would recompute the step for any further output."""
    last, before = loop(lambda x, row: (step(x, row), x), state, inputs)
    return tree_map(lambda x, one: jnp.concatenate([x[1:], one[None]]), before, last)


def _march(
    scheme: Scheme,
    lag: Int[Array, "..."],
    stepper: Stepper,
    state: State,
    history: History,
    drive: PyTree,
) -> tuple[State, History]:
    field, steps, block, loop = scheme

    def solve_block(state: State, window: History, start: Array) -> tuple:
        # The loop runs over the window as it is, with an idle step at each end. That costs less
        # than the copies that would line up its rows, or the states before and after each step.
        def step(carry: tuple, row: tuple) -> tuple:
            (state, older), (newer, forcing, is_idle) = carry, row
            moved = _step(field, stepper, state, _taps_between(stepper, older, newer), forcing)
            return (tree_map(partial(jnp.where, is_idle), state, moved), newer), state

        forcing = stretched(drive, steps, start - 1, block + 2)
        series = window, forcing, jnp.arange(block + 2) == 0
        path = loop(step, (state, History(state, state)), series)[1]
        before, after, forcing = _cut(path, 1, -1), _cut(path, 2, None), _cut(forcing, 1, -1)
        taps = _taps(stepper, _cut(window, 0, -1))
        return after, _record(field, stepper, before, after, taps, forcing), after

    return march(solve_block, state, history, lag, steps, block)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve(scheme: Scheme, *given: PyTree) -> tuple[State, History]:
    """`_march`, with the members of a vmap on the last axis, where one step of all is a vector."""
    solve = jax.custom_batching.custom_vmap(partial(_march, scheme))

    @solve.def_vmap
    def _(size: int, batched: list, lag: Array, stepper: Stepper, *arrays: PyTree) -> tuple:
        def last(is_batched: bool, x: Array) -> Array:
            return (
                jnp.moveaxis(x, 0, -1)
                if is_batched
                else jnp.broadcast_to(x[..., None], (*x.shape, size))
            )

        def shared(is_batched: bool, x: Array) -> Array:
            return last(is_batched, x) if is_batched or x.ndim else x

        axes = tree_map(lambda is_batched: 0 if is_batched else None, batched[1].parameters)
        lag, *timing = map(shared, (batched[0], *batched[1][1:]), (lag, *stepper[1:]))
        each = jax.vmap(scheme.field, (axes, -1, -1, -1), -1)
        stepper, arrays = (
            Stepper(stepper.parameters, *timing),
            tree_map(last, tuple(batched[2:]), arrays),
        )
        result = _solve(scheme._replace(field=each), lag, stepper, *arrays)
        return tree_map(lambda x: jnp.moveaxis(x, -1, 0), result), tree_map(lambda _: True, result)

    return solve(*given)


def _add(*trees: PyTree) -> PyTree:
    return tree_map(lambda *leaves: sum(leaves[1:], leaves[0]), *trees)


def _zeros(tree: PyTree) -> PyTree:
    return tree_map(jnp.zeros_like, tree)


def _matrix(apply: Callable[[State], State], like: State) -> list[State]:
    """The columns, at each step, of a function that is linear and elementwise over time."""
    components = range(len(like))
    return [apply(tuple(jnp.full_like(like[i], i == j) for i in components)) for j in components]


def _affine(x: State, row: tuple[list[State], State]) -> State:
    """matrix·x + forcing."""
    matrix, forcing = row
    return tuple(
        sum((column[i] * part for column, part in zip(matrix, x, strict=True)), start)
        for i, start in enumerate(forcing)
    )


@_solve.defjvp
def _solve_jvp(scheme: Scheme, primals: tuple, tangents: tuple) -> tuple:
    field, steps, block, loop = scheme

    def held(given: tuple) -> tuple:
        return *given[:-1], tree_map(lambda x: jnp.repeat(x, steps // len(x), axis=0), given[-1])

    lag, given, changed = primals[0], held(primals[1:]), held(tangents[1:])
    stepper, state, history, drive = given
    states, line = _solve(scheme, *primals)

    def fresh(states: State, line: History) -> tuple[State, History]:
        return states, rows(line, length(history), length(states))

    solution = fresh(states, line)

    def reads(solution: tuple, stepper: Stepper, state: State, history: History) -> tuple:
        states, line = solution
        window = rows(join(history, line), length(history) - lag - 1, length(states) + 1)
        return preceding(state, states), states, _taps(stepper, window)

    def all_steps(
        solution: tuple, stepper: Stepper, state: State, history: History, drive: PyTree
    ) -> tuple[State, History]:
        before, after, taps = reads(solution, stepper, state, history)
        return (
            _step(field, stepper, before, taps, drive),
            _record(field, stepper, before, after, taps, drive),
        )

    def residual(change: tuple) -> tuple:
        moved = jax.jvp(lambda x: all_steps(x, *given), (solution,), (change,))[1]
        return tree_map(jnp.subtract, change, moved)

    def linearised(point: tuple, transform: Callable) -> tuple[Callable, Callable]:
        before, after, taps, drive = point
        return (
            transform(lambda x, t: _step(field, stepper, x, t, drive), before, taps)[1],
            transform(lambda x, y, t: _record(field, stepper, x, y, t, drive), before, after, taps)[
                1
            ],
        )

    def forward_block(change: State, window: History, inputs: tuple) -> tuple:
        point, (state_source, line_source) = inputs
        step, record = linearised(point, jax.linearize)
        taps = _taps(stepper, window)
        forcing = _add(step(_zeros(state_source), taps), state_source)
        matrix = _matrix(lambda x: step(x, _zeros(taps)), forcing)
        changes = _serial(loop, _affine, change, (matrix, forcing))
        return (
            changes,
            _add(record(preceding(change, changes), changes, taps), line_source),
            changes,
        )

    def backward_block(carried: State, window: tuple, inputs: tuple) -> tuple:
        # Time runs backwards here, and the line holds the cotangents of the three taps.
        point, (state_source, line_source) = inputs
        step, record = linearised(point, jax.vjp)
        start, middle, end = window
        start = _taps(stepper, History(middle, start))[0]
        _, middle, end = _taps(stepper, History(middle, end))
        line = _add(History(middle, _add(start, end)), line_source)
        before, after, taps = record(line)
        after = _add(after, state_source)
        matrix = _matrix(lambda x: step(x)[0], after)
        carries = _serial(loop, _affine, carried, (matrix, _affine(after, (matrix, before))))
        states = _add(preceding(carried, carries), after)
        return carries, _add(step(states)[1], taps), (states, line)

    def linear_march(block_of: Callable, line: PyTree, inputs: PyTree) -> tuple:
        inputs = padded(inputs, block)

        def solve_block(state: State, window: PyTree, start: Array) -> tuple:
            return block_of(state, _cut(window, 0, -1), rows(inputs, start, block))

        return march(solve_block, _zeros(state), line, lag, steps, block)

    def forwards(_: Callable, source: tuple) -> tuple:
        inputs = ((*reads(solution, stepper, state, history), drive), source)
        return fresh(*linear_march(forward_block, _zeros(history), inputs))

    def backwards(_: Callable, source: tuple) -> tuple:
        flip = partial(tree_map, lambda x: x[::-1])
        inputs = flip(((*reads(solution, stepper, state, history), drive), source))
        empty = (_zeros(history.end),) * 3
        return flip(linear_march(backward_block, empty, inputs)[0])

    source = jax.jvp(partial(all_steps, solution), given, changed)[1]
    changes, written = lax.custom_linear_solve(residual, source, forwards, backwards)
    return (states, line), (changes, join(tangents[3], written))
