"""A reservoir as an Equinox user writes one."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxrc as rc


class Layered(rc.Reservoir):
    """Its leaves are a float, a layer, a function and a real key."""

    gain: jax.Array = eqx.field(default_factory=lambda: jnp.array(1.0))
    layer: eqx.nn.Linear = eqx.field(
        default_factory=lambda: eqx.nn.Linear(1, 2, key=jax.random.key(1))
    )
    activation: Callable = eqx.field(default_factory=lambda: jnp.tanh)
    offsets: jax.Array = eqx.field(default_factory=lambda: jax.random.key(2))

    def init(self):
        return ()

    def advance(self, state, inputs):
        drive = jax.vmap(self.layer)(inputs) + jax.random.normal(self.offsets, (2,))
        return state, self.gain * self.activation(drive)

    def by_hand(self, gain, inputs):
        drive = np.outer(inputs, self.layer.weight) + self.layer.bias
        return gain * np.tanh(drive + jax.random.normal(self.offsets, (2,)))
