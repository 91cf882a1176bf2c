"""A plain run on a CPU, driven from Python piece by piece.

That puts a group of lanes on each core, leaves room for Ctrl-C and a progress bar, and lets runs
of every length share one compilation.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, PyTree

from jaxrc.core.arrays import in_working_precision
from jaxrc.core.progress import progress_bar
from jaxrc.numerics.batching import resize
from jaxrc.reservoirs.base import Inputs, Reservoir
from jaxrc.reservoirs.status import Failure, Status
from jaxrc.running import lanes
from jaxrc.running.failure import outcome
from jaxrc.running.lanes import Plan, States

Series = Float[np.ndarray, "time channels"]
Rows = Float[np.ndarray, "time features"]
_QUIET_SECONDS = 5
# XLA leaves half of a wide vector unit idle unless asked; narrower ones are unaffected.
_compiled = eqx.filter_jit(compiler_options={"xla_cpu_prefer_vector_width": 512})


def _empty(rows: int, width: int, dtype: Any) -> Rows:
    """On a 64-byte boundary, where JAX takes an array over without a copy."""
    memory = np.empty(rows * width + 16, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + rows * width].reshape(rows, width)


@_compiled
def _initial(reservoir: Reservoir) -> PyTree:
    return in_working_precision(reservoir).init()


@_compiled
def _piece(reservoir: Reservoir, state: PyTree, rows: Inputs) -> tuple:
    state, features = in_working_precision(reservoir).advance(state, rows)
    return state, features, outcome(state, features)


def in_pieces(reservoir: Reservoir, inputs: Series, size: int) -> tuple[Rows, Status]:
    """The serial run. It stops at a failure, and is NaN from there on."""
    held, state, output = (
        resize(inputs, len(inputs) + -len(inputs) % size),
        _initial(reservoir),
        None,
    )
    with progress_bar(len(held), "run", delay=_QUIET_SECONDS) as bar:
        for start in range(0, len(held), size):
            state, *results = _piece(reservoir, state, held[start : start + size])
            features, status = jax.device_get(results)
            output = (
                _empty(len(held), features.shape[1], features.dtype) if output is None else output
            )
            output[start : start + size] = features
            bar.update(size)
            if status.code:
                output[start + size :] = np.nan
                break
    assert output is not None
    if status.code == Failure.DIVERGED:
        row = start + status.numbers[0]
        status = Status(status.code * (row < len(inputs)), np.array([row, 0, 0]))
    return output[: len(inputs)], status


@_compiled
def _guesses(reservoir: Reservoir, rows: Inputs, is_first: np.ndarray) -> States:
    return lanes.guesses(in_working_precision(reservoir), rows, is_first)


@_compiled
def _advance(reservoir: Reservoir, states: States, rows: np.ndarray, skipped: np.ndarray) -> tuple:
    return lanes.advance_lanes(in_working_precision(reservoir), states, rows, skipped)


_gaps, _repeat_gap = jax.jit(lanes.gaps), jax.jit(lanes.repeat_gap)


class _Groups:
    """The lanes of one run. Each group advances in a thread of its own."""

    def __init__(self, reservoir: Reservoir, inputs: Series, plan: Plan, bar: Any) -> None:
        self.reservoir, self.inputs, self.plan, self.bar = reservoir, inputs, plan, bar
        self.abandoned, self._allocating = threading.Event(), threading.Lock()
        self.output: Any = None
        self._settings = jax.enable_x64.value, jax.default_device.value
        is_first = np.arange(plan.groups * plan.lanes).reshape(plan.groups, -1) == 1
        self.states = [_guesses(reservoir, inputs[: plan.piece], row) for row in is_first]
        self.overrun = plan.overrun
        self.kept: dict[tuple[int, int], States] = {}

    def advance(self, group: int, numbers: range) -> None:
        """Take the lanes of one group through these pieces of theirs."""
        plan, firsts, watching = self.plan, self.plan.first_pieces[group], group == 0
        # Both settings belong to a thread.
        with jax.enable_x64(self._settings[0]), jax.default_device(self._settings[1]):
            for number in numbers:
                if self.abandoned.is_set():
                    return
                rows = (firsts + number) * plan.piece + np.arange(plan.piece)[:, None]
                inputs = self.inputs[rows % len(self.inputs)].swapaxes(1, 2)
                states, features, sound = _advance(
                    self.reservoir, self.states[group], inputs, firsts * (number == 0)
                )
                self.states[group] = states
                self._store(firsts + number, np.asarray(features), group)
                if number < self.overrun:
                    self.kept[group, number] = states
                if watching and 0 < number < plan.hop:
                    gap = float(_repeat_gap(states))
                    sound, watching = sound and plan.is_fading(gap, number + 1), gap > lanes.tolerance()
                    if not watching:  # The seams will take about as long, so few states are kept.
                        self.overrun = min(self.overrun, 2 * number + 3)
                if not sound:
                    self.abandoned.set()
                self.bar.update(plan.lanes * plan.piece * (number < plan.hop))

    def _store(self, pieces: np.ndarray, features: np.ndarray, group: int) -> None:
        with self._allocating:
            if self.output is None:
                count = self.plan.first_pieces.max() + self.plan.hop + self.plan.overrun
                self.output = _empty(count * self.plan.piece, features.shape[-1], features.dtype)
        own = slice(group == 0, None)  # Lane 0 only repeats lane 1.
        self.output.reshape(-1, *features.shape[1:])[pieces[own]] = features[own]

    def widest_seam(self, overran: int) -> float:
        """The largest gap between a lane and its successor, `overran` pieces into the latter."""
        earlier = [self.kept[group, overran - 1] for group in range(self.plan.groups)]
        gaps = map(_gaps, self.states, earlier, earlier[1:] + earlier[:1])
        return np.concatenate(list(gaps))[1:-1].max()


def in_threads(reservoir: Reservoir, inputs: Series, plan: Plan) -> Rows | None:
    """The run in lanes, or None if a seam would not close."""
    bar = progress_bar(len(inputs), "run", delay=_QUIET_SECONDS)
    groups, hop = _Groups(reservoir, inputs, plan, bar), plan.hop
    with bar, ThreadPoolExecutor(plan.groups) as pool:
        try:
            for overran in range(1, plan.overrun + 1):
                # A lane must not enter the next one's rows before that has written them.
                for numbers in [range(hop)] * (overran == 1) + [
                    range(hop + overran - 1, hop + overran)
                ]:
                    list(pool.map(groups.advance, range(plan.groups), [numbers] * plan.groups))
                if groups.abandoned.is_set() or not plan.is_fading(
                    gap := groups.widest_seam(overran), overran
                ):
                    return None
                if gap <= lanes.tolerance():
                    return groups.output[: len(inputs)]
                if overran == groups.overrun:
                    break
        finally:
            groups.abandoned.set()  # After Ctrl-C, the threads stop at their next piece.
    return None
