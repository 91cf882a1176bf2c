"""What reservoirs with time-shifted features have in common."""

import abc
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrc.core.arrays import on_host
from jaxrc.core.parameters import assign
from jaxrc.numerics.interpolation import TAPS, newest_sample, read_shifted
from jaxrc.reservoirs.base import Features
from jaxrc.reservoirs.sizing import Sized, size
from jaxrc.reservoirs.status import Failure, Status

MOST_SHIFT = 2**16
"""The longest shift, in steps."""
_SHORTEST_WINDOW = 64
"""Nathe et al. shift by up to 50 steps, so those share one compilation with no shift at all."""


class Window(NamedTuple):
    features: Features
    status: Status


class Shifting(Sized):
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
    def _steps_ahead(self) -> Any:
        return newest_sample((on_host(self) or self).offsets).max().clip(0)

    def _with_room_ahead(self, room: bool) -> Self:
        """Ready for positive shifts, or else with no latency."""
        return assign(self, window_ahead=self.window * room)

    def _needs(self, amplitude: float) -> dict[str, int]:
        longest = float(np.abs(self.offsets).max())
        if longest > MOST_SHIFT:
            raise ValueError(f"shifts reach {longest:,.0f} steps, and the limit is {MOST_SHIFT:,}")
        window = 2 ** math.ceil(math.log2(max(longest, _SHORTEST_WINDOW)))
        ahead = newest_sample(self.offsets).max() > 0
        return {"window": window, "window_ahead": window if ahead else 0}

    def _empty_window(self) -> Window:
        rows = self.window + self.window_ahead + TAPS - 1
        return Window(jnp.zeros((rows, len(self.offsets))), Status.sound())

    def _shift(self, window: Window, features: Features, count: Any) -> tuple[Window, Features]:
        """The window after `count` of `features`, and the shifted features that they complete."""
        (past, status), newest = window, newest_sample(self.offsets)
        known, longest = jnp.concatenate([past, features]), jnp.abs(newest).max()
        shifted = read_shifted(known, len(past) - self.window_ahead, self.offsets, len(features))
        status = status.noting(Failure.SHORT_BUFFER, longest > self.window, longest, self.window)
        early = (newest.max() > 0) & (self.window_ahead == 0)
        status = status.noting(Failure.LOOK_AHEAD, early, newest.max(), 0)
        return Window(jax.lax.dynamic_slice_in_dim(known, count, len(past)), status), shifted
