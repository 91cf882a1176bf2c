"""What reservoirs with time-shifted features have in common."""

import abc
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrc.core.arrays import is_traced
from jaxrc.core.parameters import size
from jaxrc.numerics.interpolation import TAPS, newest_sample, read_shifted
from jaxrc.reservoirs.base import Features, Reservoir

MOST_SHIFT = 2**16
"""The longest shift, in steps."""


class Shifting(Reservoir):
    """Keeps a window of recent features, and reads each one at its own offset within it."""

    window: int = size()
    window_ahead: int = size()

    @property
    @abc.abstractmethod
    def offsets(self) -> Float[Array, " features"]:
        """The shifts in steps. Positive ones look ahead."""

    @property
    def latency(self) -> int:
        return self.window_ahead

    @property
    def lookahead(self) -> Any:
        return self._steps_ahead

    @property
    def _steps_ahead(self) -> Array:
        with jax.ensure_compile_time_eval():
            return jnp.maximum(newest_sample(jax.lax.stop_gradient(self.offsets)).max(), 0)

    def _complete(self) -> dict[str, Any]:
        # Traced shifts may point either way.
        return {"window_ahead": self.window} if is_traced(self.offsets) else {}

    def _needs(self, amplitude: float) -> dict[str, int]:
        offsets = np.asarray(self.offsets)
        longest = float(np.abs(offsets).max())
        if longest > MOST_SHIFT:
            raise ValueError(f"shifts reach {longest:,.0f} steps, and the limit is {MOST_SHIFT:,}")
        window = 2 ** math.ceil(math.log2(max(longest, 64)))
        return {"window": window, "window_ahead": window if newest_sample(offsets.max()) > 0 else 0}

    def _empty_window(self) -> Features:
        return jnp.zeros((self.window + self.window_ahead + TAPS - 1, len(self.offsets)))

    def _shift(self, window: Features, features: Features, count: Any) -> tuple[Features, Features]:
        """The window after `count` of `features`, and the shifted features that they complete."""
        known, start = jnp.concatenate([window, features]), len(window) - self.window_ahead
        shifted = read_shifted(known, start, self.offsets, len(features))
        return jax.lax.dynamic_slice_in_dim(known, count, len(window)), shifted
