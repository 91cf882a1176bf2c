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


class RefinedState(eqx.Module):
    """A state whose first chunk needed a finer step, which lasts because it sets the shapes."""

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
    reservoir: Reservoir, state: PyTree | None, inputs: ArrayLike, use: str
) -> tuple[PyTree, Run]:
    """The next chunk of a stream, which a state of None begins. `use` is for errors."""
    reservoir, inputs = prepare(reservoir, inputs)
    used, given = reservoir, state
    if isinstance(state, RefinedState):
        used, given = refined(reservoir, state.refinement // _refinement(reservoir)), state.state

    def call(one: Reservoir) -> tuple[tuple, Status]:
        return _chunk(for_compiling(causal(one, use)), given, inputs)

    used, (after, features), status = refining(call, used) if state is None else (used, *call(used))
    if _refinement(used) > _refinement(reservoir):
        after = RefinedState(after, _refinement(used))
    return after, Run(used, features, status).checked()
