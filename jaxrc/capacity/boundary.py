"""What users pass as a recording becomes checked arrays here, with its offsets taken off."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrc.core.arrays import columns, float_type
from jaxrc.core.checks import NeedsValuesError, as_count, as_numbers, as_series
from jaxrc.tasks.channels import large_offset

_FEWEST_ROWS = 30
"""With fewer, chance reaches nearly any capacity, unless the nodes are very few."""


class Run(NamedTuple):
    """Checked states and inputs, each less its offset.

    Attributes:
        start: The first row that has both washed out and a whole past.
        known_inputs: The inputs as given, in float64, or None if they are traced.
    """

    states: Float[Array, "time nodes"]
    inputs: Float[Array, "time *channels"]
    start: int
    state_offset: Any
    input_offset: Any
    known_inputs: Float[np.ndarray, "time channels"] | None

    @property
    def channels(self) -> int:
        return self.inputs.size // len(self.inputs)

    @property
    def dropped_offset(self) -> Any:
        """The mean that a task would take off these inputs, because it swamps them."""
        known = self.known_inputs
        dropped = None if known is None else large_offset("inputs", known)
        return 0 if dropped is None else dropped


def _on_host(name: str, value: Any) -> np.ndarray | None:
    try:
        return as_numbers(name, value)
    except NeedsValuesError:
        return None


def _last_row(values: np.ndarray) -> Any:
    """An offset that keeps a NaN or an infinity where it is, for the message that refuses it."""
    return np.nan_to_num(values[-1], posinf=0, neginf=0) if values.ndim and values.size else 0.0


def _as_states(states: Any) -> tuple[Float[Array, "time nodes"], Any]:
    """The state matrix and its offset. A column that was never recorded (all NaN) is constant."""
    # States that are already rounded to the working precision keep their offset, which tells the
    # rank how coarse that rounding was.
    narrowed = float_type() == np.float32 and getattr(states, "dtype", None) != np.float32
    offset = 0.0
    if (values := _on_host("states", states)) is not None:
        if values.ndim == 2 and values.size and np.isnan(values[0]).any():
            missing = np.isnan(values).all(axis=0)
            states = values = values if missing.all() else np.where(missing, 0, values)
        if narrowed:
            offset = _last_row(values)
            states = values - offset
    return columns(as_series("states", states)), offset


def as_run(states: ArrayLike, inputs: ArrayLike, washout: int, reach: int) -> Run:
    """Check a recording for terms whose longest lag is `reach`.

    Offsets leave on the host, in float64, so that they do not use up float32's digits.
    """
    (matrix, state_offset), known = _as_states(states), _on_host("inputs", inputs)
    offset = 0.0 if known is None else _last_row(known)
    series = as_series("inputs", inputs if known is None else known - offset)
    if len(matrix) != len(series):
        flipped = matrix.shape[1] == len(series) or series.shape[-1] == len(matrix)
        raise ValueError(
            f"states have shape {matrix.shape} and inputs {series.shape}, but both need one row "
            f"for each step{': one of them looks transposed' if flipped else ''}"
        )
    start = max(as_count("washout", washout), reach)
    if len(matrix) < (needed := start + min(2 * matrix.shape[1] + 10, _FEWEST_ROWS)):
        raise ValueError(
            f"{len(matrix)} steps less {start} for the washout and the lags are too few: at least "
            f"{needed} are needed"
        )
    if known is not None:
        known = columns(known)
        if not np.ptp(known[start:], axis=0).all():
            raise ValueError("inputs must vary, but a channel is constant after the washout")
    return Run(matrix, series, start, state_offset, offset, known)
