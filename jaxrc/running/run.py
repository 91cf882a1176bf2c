"""Driving a reservoir through a whole series."""

import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PyTree

from jaxrc.core.arrays import columns, in_working_precision, is_traced, on_host
from jaxrc.core.checks import as_series
from jaxrc.core.parameters import assign, map_parts, parts
from jaxrc.reservoirs.base import Features, Inputs, Reservoir, Seeded, check_channels
from jaxrc.reservoirs.compose import Series
from jaxrc.reservoirs.shifting import Shifting
from jaxrc.reservoirs.sizing import TOLERATED, Sized
from jaxrc.reservoirs.status import Failure, Status
from jaxrc.running.attempts import first_fit, refined, refining, resized
from jaxrc.running.failure import outcome, raise_failure
from jaxrc.tasks.task import Task

_SPARE_REFINEMENT = 8
"""How much finer the step of a compiled run's second attempt is, if the inputs are unknown."""
_MOST_SPARE_REFINEMENT = 64


class Run(NamedTuple):
    """The reservoir with the step that it took, its features, and whether they are sound."""

    reservoir: Reservoir
    features: Features
    status: Status

    def checked(self) -> "Run":
        """Raise the reason for a failure, where it can be read."""
        raise_failure(self.reservoir, self.status)
        return self


def prepare(reservoir: Reservoir, inputs: ArrayLike) -> tuple[Reservoir, Inputs]:
    """Check a reservoir and its inputs against each other, and bring its sizes up to date."""
    if not isinstance(reservoir, Reservoir):
        raise TypeError(f"reservoir must be an rc.Reservoir, got {type(reservoir).__name__}")
    series = as_series("inputs", inputs)
    check_channels(reservoir, series.shape)
    return resized(reservoir), series


def for_compiling(reservoir: Reservoir) -> Reservoir:
    """Without the record of its draws, which would only cause another compilation."""
    return map_parts(reservoir, Seeded, lambda part: assign(part, drawn=()))


@eqx.filter_jit
def advance(reservoir: Reservoir, state: PyTree | None, inputs: Inputs) -> tuple[PyTree, Features]:
    """`reservoir.advance`, compiled. A state of None is the initial one."""
    reservoir, inputs = in_working_precision((reservoir, inputs))
    return reservoir.advance(reservoir.init() if state is None else state, columns(inputs))


@eqx.filter_jit
def serial(reservoir: Reservoir, inputs: Inputs) -> tuple[Features, Status]:
    """One attempt at a whole run, with row t at the time of input t."""
    held = jnp.pad(columns(inputs), ((0, reservoir.latency), (0, 0)), mode="edge")
    state, features = advance(reservoir, None, held)
    features = features[reservoir.latency :]
    return jnp.where(jnp.isinf(features), jnp.nan, features), outcome(state, features)


def _spare_refinement(reservoir: Reservoir, inputs: Any) -> int:
    """The finer step for which a compiled run keeps a second attempt, or 1 if it needs none.

    No rate grows faster than the inputs do.
    """
    stepping = [part for part in parts(reservoir, Sized) if part.chooses_step]
    if not stepping:
        return 1
    covered = min(part.coverage.amplitude for part in stepping)
    known = on_host(inputs)
    excess = 0.0 if known is None else float(np.abs(known).max()) / covered
    if excess > TOLERATED:
        return min(2 ** math.ceil(math.log2(excess)), _MOST_SPARE_REFINEMENT)
    fed = [part for chain in parts(reservoir, Series) for part in parts(chain.second, Sized)]
    unforeseen = any(p.chooses_step for p in fed) or not all(p.foresees_rates for p in stepping)
    return _SPARE_REFINEMENT if known is None or unforeseen else 1


@eqx.filter_jit
def _compiled(reservoir: Reservoir, inputs: Inputs, spare: int) -> tuple[Features, Status]:
    """A run that cannot ask Python for another size, and so brings what it may need."""
    reservoir = map_parts(reservoir, Shifting, lambda part: part._with_room_ahead(True))

    def attempt(factor: int, arguments: tuple) -> tuple:
        features, status = serial(refined(arguments[0], factor), arguments[1])
        return (features, status), status.code != Failure.COARSE_STEP

    attempts = [functools.partial(attempt, factor) for factor in sorted({1, spare})]
    return first_fit(attempts, (reservoir, inputs))


@eqx.filter_jit
def _within(ahead: Any, allowed: int, features: Features, status: Status) -> tuple:
    status = status.noting(Failure.LOOK_AHEAD, ahead > allowed, ahead, allowed)
    return features * jnp.where(ahead > allowed, jnp.nan, 1), status


def drive(reservoir: Reservoir, inputs: ArrayLike, lookahead: int | None = None) -> Run:
    """A whole run, which fails if it sees more than `lookahead` steps ahead."""
    reservoir, inputs = prepare(reservoir, inputs)
    if on_host((reservoir, inputs)) is None or is_traced(jax.device_put(0)):  # Under jit or vmap.
        result = _compiled(for_compiling(reservoir), inputs, _spare_refinement(reservoir, inputs))
    else:
        call = lambda one: serial(for_compiling(one), inputs)  # noqa: E731
        reservoir, *result = refining(call, reservoir)  # type: ignore[assignment]
    ahead = reservoir.lookahead
    if lookahead is not None and not (np.isscalar(ahead) and ahead <= lookahead):
        result = _within(ahead, lookahead, *result)
    return Run(reservoir, *result)


def run(reservoir: Reservoir, inputs: ArrayLike) -> Features:
    """Drive `reservoir` from its initial state. Row t has seen input t; no washout is dropped.

    For a reservoir that looks ahead, the last input is held while the last rows are completed.

    Args:
        reservoir: Any reservoir.
        inputs: Shape (time,) or (time, channels).

    Returns:
        The features, of shape (time, features).

    Raises:
        DivergenceError: If the states are not finite. Under jit or vmap they are NaN instead, and
            `diagnose` gives the reason.
    """
    return drive(reservoir, inputs).checked().features


def diagnose(reservoir: Reservoir, inputs: ArrayLike | Task) -> Int[Array, ""]:
    """Why a run on these inputs, or on this task, is NaN. It works under jit and vmap.

    Returns:
        The number of a `Failure`: 0 if the run is sound. `rc.Failure(int(code))` names it.
    """
    given = (inputs.inputs, inputs.lookahead) if isinstance(inputs, Task) else (inputs,)
    return drive(reservoir, *given).status.code
