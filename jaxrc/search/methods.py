"""What an optimisation method is, and Optax optimisers as one."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxrc.core.arrays import Scalar
from jaxrc.core.random import uniform
from jaxrc.search.space import Point, Space


class Visit(NamedTuple):
    """A point and its loss. A loss that is not finite is stored as infinity."""

    point: Point
    loss: Scalar


class StepContext(NamedTuple):
    """What a method knows at one step."""

    loss: Callable[[Point], Scalar]
    space: Space
    best: Visit
    elapsed: Scalar
    """The share of the steps that are done."""
    key: PRNGKeyArray


class Method(eqx.Module):
    """Pure functions that move through the unit cube. The loop around them is shared."""

    @abc.abstractmethod
    def init(self, space: Space, point: Point) -> PyTree:
        """The state at a starting point."""

    @abc.abstractmethod
    def step(self, state: PyTree, context: StepContext) -> tuple[PyTree, Visit]:
        """The next state, and the point that was evaluated."""

    def heading(self, states: PyTree) -> np.ndarray | None:
        """Given the states of all starts: the point that the next steps stay near, if there is one.

        The integration step then follows it, instead of serving the stiffest corner of the bounds.
        """
        return None


def finite(loss: Scalar) -> Scalar:
    """`loss`, or infinity in place of anything that is not finite."""
    return jnp.where(jnp.isfinite(loss), loss, jnp.inf)


def select(condition: Array, yes: PyTree, no: PyTree) -> PyTree:
    """One of two trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


@jax.jit
def _point(angle: Array) -> Point:
    return (1 + jnp.sin(angle / 2)) / 2


def _angle(point: Point) -> Array:
    # A little inside, because the slope is zero on a bound.
    return 2 * jnp.arcsin(jnp.clip(2 * point - 1, -0.99995, 0.99995))


def _as_transformation(optimiser: Any) -> optax.GradientTransformationExtraArgs:
    """Any Optax optimiser as one that takes a plain vector, and the extras of a line search."""
    inner = optimiser
    if isinstance(optimiser, optax.MultiSteps):
        inner = optax.GradientTransformationExtraArgs(optimiser.init, optimiser.update)
    inner = optax.with_extra_args_support(inner)

    def is_lookahead(node: Any) -> bool:
        return isinstance(node, optax.LookaheadState)

    pair = optax.LookaheadParams.init_synced
    state = jax.eval_shape(lambda: inner.init(pair(jnp.zeros(1))))
    if not any(map(is_lookahead, jax.tree.leaves(state, is_lookahead))):
        return inner

    # `optax.lookahead` wants fast and slow parameters. The slow ones become part of its state.
    def update(gradient: Any, state: Any, params: Any = None, **extras: Any) -> tuple:
        both = optax.LookaheadParams(params, state[1])
        updates: Any
        updates, after = inner.update(gradient, state[0], both, **extras)
        return updates.fast, (after, both.slow + updates.slow)

    return optax.GradientTransformationExtraArgs(lambda x: (inner.init(pair(x)), x), update)


class Descent(Method):
    """An Optax optimiser on the angle x of (1 + sin(x/2))/2.

    Unlike a sigmoid, this reaches the bounds and can leave them again; unlike clipping, it is
    smooth, which line searches need. After a NaN the optimiser starts again from the best point,
    with steps half as long.
    """

    optimiser: optax.GradientTransformationExtraArgs = eqx.field(
        static=True, converter=_as_transformation
    )

    def init(self, space: Space, point: Point) -> tuple:
        angle = _angle(point)
        state = jax.tree.map(lambda x: jnp.array(x, jnp.result_type(x)), self.optimiser.init(angle))
        return angle, state, jnp.ones((), angle.dtype)

    def heading(self, states: tuple) -> np.ndarray | None:
        return np.asarray(_point(states[0]))[0] if len(states[0]) == 1 else None

    def step(self, state: tuple, context: StepContext) -> tuple[tuple, Visit]:
        angle, inner, scale = state

        def loss(angle: Array) -> Scalar:
            return context.loss(_point(angle))

        # A line search has already evaluated the point that it ended on.
        searched = all(optax.tree.get(inner, name) is not None for name in ("value", "grad"))
        if searched:
            known = optax.tree.set(
                inner, value=jnp.where(scale < 1, jnp.inf, optax.tree.get(inner, "value"))
            )
            value, gradient = optax.value_and_grad_from_state(loss)(angle, state=known)
        else:
            value, gradient = jax.value_and_grad(loss)(angle)
        update, inner = self.optimiser.update(
            gradient, inner, angle, value=value, grad=gradient, value_fn=loss
        )
        sound = jnp.isfinite(value) & jnp.isfinite(gradient).all() & jnp.isfinite(update).all()
        # Only a random point helps where there is no finite one, or the best has no gradient.
        found, anywhere = jnp.isfinite(context.best.loss), uniform(context.key, angle.shape)
        retreat = context.best.point + (anywhere - context.best.point) * jnp.where(
            found, 1e-3 * scale, 1
        )
        again = (*self.init(context.space, retreat)[:2], jnp.where(found, scale / 2, scale))
        onward = angle + scale * update, inner, jnp.minimum(1.02 * scale, 1)
        return select(sound, onward, again), Visit(_point(angle), finite(value))
