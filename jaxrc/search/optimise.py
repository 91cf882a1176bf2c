"""The loop that every optimisation method shares."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxrc.core.arrays import Scalar, float_type, in_working_precision
from jaxrc.core.checks import as_count
from jaxrc.core.parameters import needs_accuracy
from jaxrc.core.printing import Printed
from jaxrc.core.progress import progress_bar
from jaxrc.core.random import as_key, uniform
from jaxrc.reservoirs.base import Reservoir
from jaxrc.search.methods import Descent, Method, StepContext, Visit, select
from jaxrc.search.program import Program
from jaxrc.search.space import Interval, Space

_CHUNK = 256


class Optimum(Printed):
    """The result of an optimisation.

    Attributes:
        reservoir: The best reservoir that was seen.
        loss: Its loss.
        history: The loss at each step, NaN where it failed. With several starts, a row for each.
        interrupted: Whether Ctrl-C or the time limit ended the search early.
    """

    reservoir: Reservoir
    loss: Scalar
    history: Float[Array, "*starts steps"]
    interrupted: bool = False


class _Search(NamedTuple):
    state: PyTree
    best: Visit
    key: PRNGKeyArray


def _begin(method: Method, space: Space, key: PRNGKeyArray, starts: int) -> _Search:
    keys = jax.random.split(key, starts + 1)
    points = uniform(keys[0], (starts, len(space.start))).at[0].set(space.start)
    best = Visit(points, jnp.full(starts, jnp.inf, points.dtype))
    return _Search(jax.vmap(lambda point: method.init(space, point))(points), best, keys[1:])


def _take_steps(
    loss: Callable, method: Method, space: Space, search: _Search, schedule: np.ndarray
) -> tuple[_Search, Float[Array, "chunk starts"]]:
    first, count, steps = schedule

    def loss_at(point: Array) -> Scalar:
        value = loss(space.at(point))
        if not isinstance(value, jax.Array | float | int) or jnp.shape(value) != ():
            found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
            raise TypeError(f"loss must return one number, such as `.validation`, got {found}")
        return jnp.asarray(value, point.dtype)

    def step(number: Array, search: _Search) -> tuple[_Search, Scalar]:
        key = jax.random.fold_in(search.key, number)
        state, visit = method.step(
            search.state, StepContext(loss_at, space, search.best, number / steps, key)
        )
        best = select(visit.loss < search.best.loss, visit, search.best)
        return _Search(state, best, search.key), visit.loss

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


def minimise(
    loss: Callable,
    space: Space,
    method: Method,
    steps: int,
    key: PRNGKeyArray | None,
    starts: int = 1,
    seconds: float | None = None,
    progress: bool = True,
) -> Optimum:
    """Take compiled chunks of steps, each short enough for Ctrl-C and the progress bar."""
    steps, starts = as_count("steps", steps, 1), as_count("starts", starts, 1)
    deadline = time.monotonic() + (np.inf if seconds is None else seconds)
    # A single descent stays local, so its integration step can follow it instead of serving the
    # stiffest corner of the bounds from the start.
    follow = isinstance(method, Descent) and starts == 1 and needs_accuracy(space.reservoir)
    space = space.serving(space.corners(), accuracy=not follow)
    beginning = method, space, as_key(jax.random.key(0) if key is None else key), starts
    search, history = Program(_begin, *beginning)(*beginning), np.zeros((0, starts), float_type())
    program, count = None, 1
    with progress_bar(steps, "optimise", progress) as bar, contextlib.suppress(KeyboardInterrupt):
        while len(history) < steps and (time.monotonic() < deadline or not len(history)):
            count = min(count, steps - len(history), 10 if follow else _CHUNK)
            arguments = (
                loss,
                method,
                space,
                search,
                np.array([len(history), count, steps], np.int32),
            )
            began = time.monotonic()
            program = program or Program(_take_steps, *arguments)
            after, losses = program(*arguments)
            search, history = after, np.concatenate([history, np.asarray(losses)[:count]])
            bar.set_postfix(best=f"{history.min():.4g}", refresh=False)
            bar.update(count)
            count = int(np.clip(0.2 * count / (time.monotonic() - began + 1e-6), 1, 8 * count))
            if follow:
                here = np.asarray(Descent.position(search.state))[0]
                wider = space.serving([space.realised(here)])
                if len({jax.tree.structure(wider), jax.tree.structure(space)}) > 1:
                    space, program = wider, None

    points, losses = map(np.asarray, search.best)
    if not len(history):
        raise KeyboardInterrupt
    if np.isinf(losses.min()):
        raise FloatingPointError(
            f"the loss was not finite at any of the {history.size} points tried. Call it on the "
            "reservoir itself to see why; an empty validation split is one cause"
        )
    history = np.where(np.isinf(history), np.nan, history).T
    return Optimum(
        space.realised(points[losses.argmin()]),
        jax.device_put(losses.min()),
        jax.device_put(history if starts > 1 else history[0]),
        interrupted=history.shape[1] < steps,
    )


def optimise(
    loss: Callable[[Any], Scalar],
    reservoir: Reservoir,
    free: Mapping[str, Interval],
    method: optax.GradientTransformation | Method | None = None,
    steps: int = 200,
    *,
    key: PRNGKeyArray | None = None,
    starts: int = 1,
    seconds: float | None = None,
    progress: bool = True,
) -> Optimum:
    """Minimise `loss(reservoir)` over the `free` parameters, within their bounds.

    The best finite point is returned, also after a NaN loss or Ctrl-C.

    Args:
        loss: Any function to one number that JAX can trace.
        free: An `Interval` for each dotted path.
        method: Any Optax optimiser, `optax.lbfgs()` included, or `rc.Annealing()`. By default
            `optax.adam(0.05)`. A step of 0.04 moves a parameter by at most 1 % of its interval.
        key: Draws the further starts and annealing's moves. By default `jax.random.key(0)`.
        starts: Searches to run side by side: one from `reservoir`, the rest from random points.
        seconds: Stop after about this long, compilation included.
    """
    method = optax.adam(0.05) if method is None else method
    if isinstance(method, optax.GradientTransformation):
        method = Descent(method)
    if not isinstance(method, Method):
        raise TypeError(f"method must be an Optax optimiser or rc.Annealing(), got {method!r:.60}")
    space = Space(in_working_precision(reservoir), free)
    return minimise(loss, space, method, steps, key, starts, seconds, progress)
