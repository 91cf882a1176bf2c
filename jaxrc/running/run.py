"""Driving a reservoir through a whole series."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PyTree

from jaxrc.core.arrays import columns, in_working_precision, is_traced, namespace, on_host
from jaxrc.core.checks import as_series
from jaxrc.core.devices import committed_device, on_accelerator
from jaxrc.core.parameters import assign, map_parts, parts
from jaxrc.reservoirs.base import Features, Inputs, Reservoir, Seeded, check_channels
from jaxrc.reservoirs.compose import Series
from jaxrc.reservoirs.delay import DelayReservoir
from jaxrc.reservoirs.shifting import Shifting
from jaxrc.reservoirs.sizing import TOLERATED, Sized
from jaxrc.reservoirs.status import Failure, Status
from jaxrc.running.attempts import first_fit, refined, refining, resized
from jaxrc.running.compiled_lanes import in_lanes
from jaxrc.running.failure import outcome, raise_failure, runs_away
from jaxrc.running.lanes import Plan
from jaxrc.running.placement import compiled_on_host, plainly_on_host
from jaxrc.running.plain import in_pieces, in_threads
from jaxrc.running.planning import belongs_on_host, lanes_for, serial_piece
from jaxrc.tasks.task import Task

_SPARE_REFINEMENT = 8
"""How much finer the step of a compiled run's second attempt is, if the inputs are unknown."""
_MOST_SPARE_REFINEMENT = 64
_BATCH = 16
"""Runs side by side: enough to fill a vector unit twice."""


class Run(NamedTuple):
    """The reservoir with the step that it took, its features, and whether they are sound."""

    reservoir: Reservoir
    features: Features
    status: Status

    def checked(self) -> "Run":
        """Raise the reason for a failure, where it can be read."""
        raise_failure(self.reservoir, self.status, self.features)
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


def _held(reservoir: Reservoir, inputs: Any) -> Any:
    """The inputs, with the last one held until the latency has passed."""
    padding = ((0, reservoir.latency), (0, 0))
    return (
        namespace(inputs).pad(columns(inputs), padding, "edge")
        if reservoir.latency
        else columns(inputs)
    )


@eqx.filter_jit
def serial(reservoir: Reservoir, inputs: Inputs) -> tuple[Features, Status]:
    """A whole run in one chain of steps, with row t at the time of input t."""
    state, features = advance(reservoir, None, _held(reservoir, inputs))
    features = features[reservoir.latency :]
    return jnp.where(jnp.isinf(features), jnp.nan, features), outcome(state, features)


@eqx.filter_jit
def _laned(reservoir: Reservoir, inputs: Inputs, plan: Plan) -> tuple[tuple, Array]:
    """The same in lanes, and whether their seams closed."""
    features, closed = in_lanes(reservoir, _held(reservoir, inputs), plan)
    return (features[reservoir.latency :], Status.sound()), closed


def _specialised(reservoir: Reservoir) -> Reservoir:
    return map_parts(reservoir, Sized, lambda part: part._specialised())


def _on_cpu(
    reservoir: Reservoir, inputs: Inputs, try_lanes: bool = True
) -> tuple[Features, Status]:
    """A plain run, in threads if lanes will do."""
    held, rows = _held(reservoir, np.asarray(inputs)), len(inputs) + reservoir.latency
    lean = map_parts(reservoir, DelayReservoir, DelayReservoir._for_lanes)
    plan = lanes_for(lean, rows, threads=True) if try_lanes else None
    features, status = plan and in_threads(lean, held, plan), Status(np.int32(0), np.zeros(3))
    if features is None:
        if (size := serial_piece(reservoir, rows)) is None:
            return serial(reservoir, inputs)
        features, status = in_pieces(reservoir, held, size)
    home = committed_device((reservoir, inputs))
    return jax.device_put(features[reservoir.latency :], home, may_alias=True), status


def _eagerly(reservoir: Reservoir, inputs: Inputs) -> tuple[Features, Status]:
    """A run on known values, which compiles only the ways that it comes to need."""
    reservoir = _specialised(for_compiling(reservoir))
    differentiated = is_traced((reservoir, inputs))
    if not (differentiated or on_accelerator()):
        return _on_cpu(reservoir, inputs)
    if plan := lanes_for(reservoir, len(inputs) + reservoir.latency):
        result, closed = _laned(reservoir, inputs, plan)
        if closed:
            return result
    if not belongs_on_host(reservoir):
        return serial(reservoir, inputs)
    way = serial if differentiated else functools.partial(_on_cpu, try_lanes=False)
    return plainly_on_host(way, reservoir, inputs)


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

    def in_series(factor: int, arguments: tuple) -> tuple:
        call = functools.partial(compiled_on_host, serial) if belongs_on_host(reservoir) else serial
        features, status = call(refined(arguments[0], factor), arguments[1])
        return (features, status), status.code != Failure.COARSE_STEP

    attempts: list = [functools.partial(in_series, factor) for factor in sorted({1, spare})]
    if not (plan := lanes_for(reservoir, len(inputs) + reservoir.latency)):
        return first_fit(attempts, (reservoir, inputs))
    result, closed = _laned(_specialised(reservoir), inputs, plan)
    # Without the checkpoint, a gradient would fill the unused way's residuals with zeros.
    otherwise = jax.checkpoint(lambda: first_fit(attempts, (reservoir, inputs)))
    return jax.lax.cond(closed, lambda: result, otherwise)


def _fit_to_score(ahead: Any, allowed: int, inputs: Any, features: Any, status: Status) -> tuple:
    """The status of a run that a readout is to be fitted to, and whether that adds a failure."""
    cheats, explodes = ahead > allowed, runs_away(features, inputs)
    status = status.noting(Failure.DIVERGED, explodes & (status.code == 0), len(features) - 1)
    return status.noting(Failure.LOOK_AHEAD, cheats, ahead, allowed), cheats | explodes


def drive(reservoir: Reservoir, inputs: ArrayLike, lookahead: int | None = None) -> Run:
    """A whole run. For a task, which has a `lookahead`, it must also be fit to be scored."""
    reservoir, inputs = prepare(reservoir, inputs)
    if on_host((reservoir, inputs)) is None or is_traced(jax.device_put(0)):  # Under jit or vmap.
        spare = _spare_refinement(reservoir, inputs)
        features, status = _compiled(for_compiling(reservoir), inputs, spare)
    else:
        reservoir, features, status = refining(lambda one: _eagerly(one, inputs), reservoir)
    if lookahead is not None:
        known = on_host(facts := (reservoir.lookahead, lookahead, inputs, features, status))
        status, failed = _fit_to_score(*(known or facts))
        if known is None or failed:
            features *= jnp.where(failed, jnp.nan, 1)
    return Run(reservoir, features, status)


@eqx.filter_jit
def _summaries(reservoir: Reservoir, summary: Callable, batch: Array, *extras: Array) -> tuple:
    def one(member: tuple) -> tuple[Array, Status]:
        features, status = serial(reservoir, member[0])
        return summary(features, *member[1:]), status

    results, statuses = jax.lax.map(one, (batch, *extras), batch_size=_BATCH)
    return results, jax.tree.map(lambda x: x[statuses.code.argmax()], statuses)


def summarise(reservoir: Reservoir, summary: Callable, batch: Any, *extras: Any) -> Array:
    """`summary(features, *extra)` for each of a batch of short runs on prepared inputs."""
    call = lambda one: _summaries(for_compiling(one), summary, batch, *extras)  # noqa: E731
    return Run(*refining(call, reservoir)).checked().features


def run(reservoir: Reservoir, inputs: ArrayLike) -> Features:
    """Drive `reservoir` from its initial state. Row t has seen input t; no washout is dropped.

    For a reservoir that looks ahead, the last input is held while the last rows are completed.

    Args:
        reservoir: Any reservoir.
        inputs: Shape (time,) or (time, channels).

    Returns:
        The features, of shape (time, features).

    Raises:
        DivergenceError: If the states are not finite. Under jit, vmap or grad they are NaN, and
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
