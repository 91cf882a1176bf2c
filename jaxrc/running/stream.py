"""Driving a reservoir chunk by chunk."""

import equinox as eqx
from jaxtyping import ArrayLike, PyTree

from jaxrc.core.arrays import on_host
from jaxrc.core.parameters import map_parts, parts
from jaxrc.reservoirs.base import Inputs, Reservoir
from jaxrc.reservoirs.shifting import Shifting
from jaxrc.reservoirs.sizing import Sized
from jaxrc.reservoirs.status import Status
from jaxrc.running.attempts import refined, refining
from jaxrc.running.failure import outcome
from jaxrc.running.run import Run, prepare
from jaxrc.running.ways import advance, for_compiling


class Stream(eqx.Module):
    """Where a stream stands. The state's shape depends on the step, so the first chunk's lasts."""

    state: PyTree
    refinement: int = eqx.field(static=True)


def causal(reservoir: Reservoir, use: str) -> Reservoir:
    """`reservoir` with no latency, or an error if its features need later inputs."""
    prompt = map_parts(reservoir, Shifting, lambda part: part._with_room_ahead(False))
    if prompt.latency or on_host(reservoir.lookahead):
        raise ValueError(f"this reservoir looks ahead, so it cannot be used for {use}")
    return prompt


def _refinement(reservoir: Reservoir) -> int:
    return max((part.coverage.refinement for part in parts(reservoir, Sized)), default=1)


@eqx.filter_jit
def _chunk(reservoir: Reservoir, state: PyTree | None, inputs: Inputs) -> tuple[tuple, Status]:
    state, features = advance(reservoir, state, inputs)
    return (state, features), outcome(state, features)


def resume(
    reservoir: Reservoir, stream: Stream | None, inputs: ArrayLike, use: str
) -> tuple[Stream, Run]:
    """The next chunk of a stream, which None begins. `use` names the caller in an error."""
    reservoir, inputs = prepare(reservoir, inputs)

    def call(one: Reservoir) -> tuple[tuple, Status]:
        return _chunk(for_compiling(causal(one, use)), stream and stream.state, inputs)

    if stream is None:
        used, (state, features), status = refining(call, reservoir)
    else:
        used = refined(reservoir, max(stream.refinement // _refinement(reservoir), 1))
        (state, features), status = call(used)
    return Stream(state, _refinement(used)), Run(used, features, status).checked()
