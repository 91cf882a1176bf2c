"""Simulated annealing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrc.core.arrays import Scalar
from jaxrc.core.random import normal, uniform
from jaxrc.search.methods import Method, StepContext, Visit, finite, select
from jaxrc.search.space import Point, Space


class _Walker(NamedTuple):
    current: Visit
    strides: Float[Array, " groups"]
    log_change: Scalar
    """A running mean of the logarithm of how much a move changes the loss."""


class Annealing(Method):
    """Simulated annealing for `rc.optimise`. Each step is one evaluation of the loss.

    A move changes one coordinate, or one mode: the same entry of all free vectors of one length.
    Each has its own step size, adapted towards accepting a third of its moves. The temperature
    falls geometrically, in units of the typical change in the loss, so the loss's scale and sign
    do not matter.

    Args:
        start: The first temperature.
        end: The last temperature.
        jumps: The share of moves that draw their coordinates afresh from the whole interval.
    """

    start: float = 0.3
    end: float = 0.01
    jumps: float = 0.2

    def __check_init__(self) -> None:
        if not (self.start >= self.end > 0 and 0 <= self.jumps <= 1):
            raise ValueError(f"Annealing needs start >= end > 0 and jumps in [0, 1], got {self}")

    def init(self, space: Space, point: Point) -> _Walker:
        unknown = jnp.full((), jnp.inf, point.dtype)
        return _Walker(
            Visit(point, unknown), jnp.full(space.groups.max() + 1, 0.1, point.dtype), unknown
        )

    def step(self, state: _Walker, context: StepContext) -> tuple[_Walker, Visit]:
        (point, loss), strides, log_change = state
        keys = jax.random.split(context.key, 4)
        group = jax.random.randint(keys[0], (), 0, len(strides), jnp.int32)
        jump_draw, accept_draw = uniform(keys[1], (2,))
        lost, jump = jnp.isinf(loss), jump_draw < self.jumps

        moved = point + strides[group] * normal(keys[2], point.shape)
        reflected = jnp.abs((moved + 1) % 2 - 1)
        proposal = jnp.where(jump | lost, uniform(keys[3], point.shape), reflected)
        chosen = ((context.space.groups == group) | lost) & (context.elapsed > 0)
        trial = jnp.where(chosen, proposal, point)
        visit = Visit(trial, finite(context.loss(trial)))

        change = visit.loss - loss
        seen = jnp.log(jnp.abs(change))
        blended = jnp.where(jnp.isinf(log_change), seen, 0.97 * log_change + 0.03 * seen)
        log_change = jnp.where(jnp.isfinite(seen), blended, log_change)
        temperature = jnp.exp(log_change) * self.start * (self.end / self.start) ** context.elapsed
        accept = jnp.isfinite(visit.loss) & (
            lost | (change <= -temperature * jnp.log1p(-accept_draw))
        )
        factor = jnp.where(jump | lost, 1, jnp.where(accept, 1.5, 1.5**-0.5))
        strides = strides.at[group].set(jnp.clip(strides[group] * factor, 1e-6, 0.5))
        return _Walker(select(accept, visit, state.current), strides, log_change), visit
