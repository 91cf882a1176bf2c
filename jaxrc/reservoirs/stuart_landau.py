"""The Stuart-Landau oscillator with delayed feedback."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxrc.core.arrays import Scalar
from jaxrc.core.parameters import parameter
from jaxrc.numerics.batching import batch_min
from jaxrc.numerics.delay import State
from jaxrc.reservoirs.base import Features, Inputs
from jaxrc.reservoirs.delay import DelayReservoir, DelayState


class StuartLandau(DelayReservoir):
    """Ż = (λ + η·m(t)·u(t) + iω + (γ + iα)|Z|²)·Z + κ·e^{iφ}·Z(t − τ), read as |Z|².

    The defaults are Table S1 of Hülser et al. See `DelayReservoir` for `delay`, `clock`, `mask`,
    `nodes`, `channels`, `noise`, `settle`, `step` and `key`.

    Args:
        pump: λ.
        input_gain: η.
        feedback: κ.
        phase: φ.
        frequency: ω.
        nonlinearity: γ. Only negative values saturate.
        shear: α.
        initial: The constant history. No input moves Z from 0, so the default is the resting
            amplitude √(−(λ + κ)/γ), with λ + κ taken as at least 0.01.
    """

    input_gain: Scalar = parameter(0.06)
    pump: Scalar = parameter(0.01)
    feedback: Scalar = parameter(0.18)
    phase: Scalar = parameter(0.0)
    frequency: Scalar = parameter(0.0)
    nonlinearity: Scalar = parameter(-0.1)
    shear: Scalar = parameter(0.0)

    def field(self, state: State, delayed: State, drive: Array) -> State:
        intensity = self.output(state)
        growth = self.pump + drive + self.nonlinearity * intensity
        if len(state) == 1:
            return (growth * state[0] + self.feedback * delayed[0],)
        (x, y), (past_x, past_y) = state, delayed
        turn = self.frequency + self.shear * intensity
        cos, sin = self.feedback * jnp.cos(self.phase), self.feedback * jnp.sin(self.phase)
        return (
            cos * past_x - sin * past_y - turn * y + growth * x,
            cos * past_y + sin * past_x + turn * x + growth * y,
        )

    def output(self, state: State) -> Array:
        return state[0] ** 2 if len(state) == 1 else state[0] ** 2 + state[1] ** 2

    @property
    def _saturation(self) -> Scalar:
        return jnp.where(self.nonlinearity == 0, 1, jnp.abs(self.nonlinearity))

    def rest(self) -> tuple:
        return jnp.sqrt(jnp.maximum(self.pump + self.feedback, 0.01) / self._saturation), 0.0

    def rate(self, drive: Scalar) -> Scalar:
        gain, feedback = jnp.maximum(self.pump + drive, 0), jnp.abs(self.feedback)
        intensity = jnp.maximum((gain + feedback) / self._saturation, self._start()[0] ** 2)
        relaxation = 3 * jnp.abs(self.nonlinearity) * intensity - gain
        linear = jnp.abs(self.pump) + 4 * drive + feedback
        # Errors of phase are not damped as those of amplitude are, so rotation counts threefold.
        rotation = jnp.abs(self.frequency) + jnp.abs(self.shear) * intensity
        return jnp.maximum(relaxation, linear) + 3 * rotation

    def symmetries(self, state: DelayState) -> list[DelayState]:
        return [quarter_turn(state)]

    def advance(self, state: DelayState, inputs: Inputs) -> tuple[DelayState, Features]:
        def general(state: DelayState, inputs: Inputs) -> tuple[DelayState, Features]:
            return DelayReservoir.advance(self, state, inputs)

        def real(state: DelayState, inputs: Inputs) -> tuple[DelayState, Features]:
            state, features = general(state.map(lambda z: z[:1]), inputs)
            return state.map(lambda z: (z[0], jnp.zeros_like(z[0]))), features

        if self.noise is not None:
            return general(state, inputs)
        # Without rotation Z stays real, at half the cost. Conjugating Z flips the signs of φ, ω
        # and α, so at zero their first derivatives vanish, as they do on the real path.
        imaginary = jax.tree.leaves(state.map(lambda z: z[1:])[:2])
        turning = sum(
            jnp.abs(x).sum() for x in (self.phase, self.frequency, self.shear, *imaginary)
        )
        return lax.cond(batch_min(_is_zero(turning)), real, general, state, inputs)


def quarter_turn(state: DelayState) -> DelayState:
    """The direction of growing phase, where the first two components are a complex amplitude."""
    return state.map(lambda z: (-z[1], z[0], *map(jnp.zeros_like, z[2:])))


def _vanishes(derivatives: int) -> jax.custom_jvp:
    """Whether x is zero, and is being differentiated no more than `derivatives` times."""
    test = jax.custom_jvp(lambda x: x == 0)

    @test.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple:
        answer = _vanishes(derivatives - 1)(*primals) if derivatives else jnp.zeros((), bool)
        return answer, jax.custom_derivatives.zero_from_primal(answer)

    return test


_is_zero = _vanishes(1)
