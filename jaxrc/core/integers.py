"""Whole numbers that can sit among a module's parameters."""

from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxrc.core.arrays import host_if_known, namespace
from jaxrc.core.checks import as_floats

_MAGNITUDE = 4096.0
"""Far enough from zero that neither noise nor a normalised step of weight decay gets there."""


class Integers(eqx.Module):
    """Non-negative integers, such as a key or a network's wiring, as one sign for each bit.

    `jax.grad` refuses a module with an integer leaf, a static field would be compiled in, and
    weight decay would change a plain float. A sign has no gradient, and survives any decay.
    """

    signs: Float[Array, "... bits"]

    @classmethod
    def of(cls, values: Any, bits: int) -> Self:
        """The lowest `bits` of each value."""
        words = host_if_known(values).astype(np.uint32)[..., None]
        is_set = (words >> np.arange(bits, dtype=np.uint32)) & 1 > 0
        return cls(as_floats("signs", namespace(is_set).where(is_set, _MAGNITUDE, -_MAGNITUDE)))

    @property
    def values(self) -> UInt32[Array, "..."]:
        """The integers, on the host unless they are traced."""
        signs = host_if_known(self).signs
        worth = np.uint32(1) << np.arange(signs.shape[-1], dtype=np.uint32)
        return ((signs > 0) * worth).sum(axis=-1, dtype=np.uint32)

    def __repr__(self) -> str:
        return f"<{'×'.join(map(str, self.signs.shape[:-1]))} integers>"
