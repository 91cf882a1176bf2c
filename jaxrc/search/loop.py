"""The loop that every optimisation method shares."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxrc.core.arrays import Scalar
from jaxrc.core.progress import progress_bar
from jaxrc.core.random import uniform
from jaxrc.search.methods import Method, StepContext, Visit, select
from jaxrc.search.program import Program
from jaxrc.search.space import Space

KEPT_FAILURES = 8
"""How many failed points are kept for their reasons. Each may cost a compilation."""
_CHUNK = 256
"""The most steps in one compiled call: enough to hide the cost of calling it."""
_FOLLOWING_CHUNK = 10
"""The most steps between checks of the integration step: Adam crosses an eighth of an interval."""
_CHUNK_SECONDS = 0.2
"""Short enough for Ctrl-C and the progress bar."""


class Search(NamedTuple):
    """What the loop carries. Outside a step, each array has a row for each start."""

    state: PyTree
    best: Visit
    key: PRNGKeyArray
    failed: Float[Array, "kept coordinates"]
    """The first points whose loss was not finite."""
    failures: Int[Array, ""]


def _begin(method: Method, space: Space, key: PRNGKeyArray, starts: int) -> Search:
    keys = jax.random.split(key, starts + 1)
    points = uniform(keys[0], (starts, len(space.start))).at[0].set(space.start)
    return Search(
        jax.vmap(lambda point: method.init(space, point))(points),
        Visit(points, jnp.full(starts, jnp.inf, points.dtype)),
        keys[1:],
        jnp.zeros((starts, KEPT_FAILURES, len(space.start))),
        jnp.zeros(starts, jnp.int32),
    )


def _chunk(
    loss: Callable, method: Method, space: Space, search: Search, schedule: np.ndarray
) -> tuple[Search, Float[Array, "chunk starts"]]:
    first, count, steps = schedule

    def loss_at(point: Array) -> Scalar:
        value = loss(space.at(point))
        if not isinstance(value, jax.Array | float | int) or jnp.shape(value) != ():
            found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
            raise TypeError(f"loss must return one number, such as `.validation`, got {found}")
        return jnp.asarray(value, point.dtype)

    def step(number: Array, search: Search) -> tuple[Search, Scalar]:
        key = jax.random.fold_in(search.key, number)
        context = StepContext(loss_at, space, search.best, number / steps, key)
        state, visit = method.step(search.state, context)
        best = select(visit.loss < search.best.loss, visit, search.best)
        # The next free row takes every point, and keeps one that failed.
        failed = search.failed.at[search.failures].set(visit.point, mode="drop")
        failures = search.failures + jnp.isinf(visit.loss)
        return Search(state, best, search.key, failed, failures), visit.loss

    def step_all(n: Array, carry: tuple) -> tuple:
        one = functools.partial(step, first + n)
        if len(search.key) > 1:
            after, losses = jax.vmap(one)(carry[0])
        else:  # Under vmap, both branches of every conditional would run.
            after, losses = jax.tree.map(
                lambda x: x[None], one(jax.tree.map(lambda x: x[0], carry[0]))
            )
        return after, carry[1].at[n].set(losses)

    return lax.fori_loop(0, count, step_all, (search, jnp.zeros((_CHUNK, len(search.key)))))


def _same_sizes(one: Space, other: Space) -> bool:
    return len({jax.tree.structure(one), jax.tree.structure(other)}) == 1


def take_steps(
    loss: Callable,
    space: Space,
    method: Method,
    key: PRNGKeyArray,
    steps: int,
    starts: int,
    deadline: float,
    progress: bool,
) -> tuple[Search, Float[np.ndarray, "starts steps"]]:
    """Take compiled chunks of steps until the last, the deadline or Ctrl-C.

    Returns the end of the search, and the loss at each step, which is infinite where it failed.
    """
    whole, beginning = space.covering_bounds(), (method, space, key, starts)
    search = Program(_begin, *beginning)(*beginning)
    chunks: list[np.ndarray] = []
    program, done, count, least = None, 0, 1, np.inf
    with progress_bar(steps, "optimise", progress) as bar, contextlib.suppress(KeyboardInterrupt):
        while done < steps and (time.monotonic() < deadline or not done):
            near = None if _same_sizes(space, whole) else method.heading(search.state)
            before, space = space, whole if near is None else space.covering_point(near, whole)
            count = min(count, steps - done, _CHUNK if near is None else _FOLLOWING_CHUNK)
            arguments = loss, method, space, search, np.array([done, count, steps], np.int32)
            if program is None or not _same_sizes(before, space):
                program = Program(_chunk, *arguments)
            began = time.monotonic()
            after, losses = program(*arguments)
            chunks.append(np.asarray(losses)[:count].copy())
            search, done, least = after, done + count, min(least, chunks[-1].min())
            bar.set_postfix(best=f"{least:.4g}", refresh=False)
            bar.update(count)
            fitting = _CHUNK_SECONDS * count / (time.monotonic() - began + 1e-6)
            count = int(np.clip(fitting, 1, 8 * count))
    if not done:
        raise KeyboardInterrupt
    return search, np.concatenate(chunks)[:done].T
