"""Where and how a run is best taken: in lanes or serially, on an accelerator or on the host."""

import math
from typing import Any

from jaxrc.core.devices import cores, on_accelerator
from jaxrc.core.parameters import parts
from jaxrc.numerics.batching import bucket
from jaxrc.reservoirs.base import BuiltIn, Reservoir
from jaxrc.reservoirs.delay import DelayReservoir
from jaxrc.reservoirs.esn import ESN
from jaxrc.reservoirs.modal import Modal
from jaxrc.reservoirs.network import Network
from jaxrc.reservoirs.stuart_landau import StuartLandau
from jaxrc.running.lanes import Plan

_CPU_LANES = 16
"""Two vector registers of float64, which is enough to hide the latency of a step."""
_ACCELERATOR_LANES = 256
_SHORTEST_HOP = 96
"""Rows. Typical reservoirs take about this long to forget, so a shorter lane is mostly overlap."""
_LEAST_STEPS = 50_000
"""A shorter serial run is over before lanes have been set up."""
_PIECE_STEPS = 2**19
"""Integration steps in one call: 10 ms, which hides the call and still answers Ctrl-C."""
_WIDE = 500
"""Nodes from which a network's step keeps an accelerator busier than the host's cores."""


def _steps(reservoir: Reservoir) -> int:
    """The integration steps of delay nodes for each input."""
    return sum(part.steps_per_cycle for part in parts(reservoir, DelayReservoir))


def _memory(reservoir: Reservoir) -> int:
    """The rows of history that the state holds, which each piece has to copy."""
    return max((part.history_cycles for part in parts(reservoir, DelayReservoir)), default=0)


def _serial_work(part: Any) -> float:
    """What lanes can save for each input, in steps of a delay node."""
    if isinstance(part, DelayReservoir):
        return part.steps_per_cycle
    if isinstance(part, ESN):  # A matrix product uses each weight once for all lanes.
        return (
            part.weights.size / 500 * (part.sources is None or part.nodes >= _WIDE)
            + on_accelerator() * 50
        )
    if isinstance(part, Modal | Network):  # On a CPU their modes already fill the vector unit.
        return on_accelerator() * 50
    return 0 if isinstance(part, BuiltIn) else 10


def lanes_for(reservoir: Reservoir, rows: int, *, threads: bool = False) -> Plan | None:
    """How to cut a run of `rows`, or None if that would not pay."""
    everything = parts(reservoir, Reservoir)
    if any(isinstance(part, StuartLandau) and part.is_real is False for part in everything):
        return None  # A rotating amplitude never forgets its phase.
    if rows * sum(map(_serial_work, everything)) < _LEAST_STEPS:
        return None
    piece = max(16, _memory(reservoir))
    if on_accelerator():
        lanes = min(_ACCELERATOR_LANES, rows // (2 * piece))
        piece = max(piece, math.ceil(rows / max(lanes - 1, 1) / 4))
        hop = math.ceil(rows / max(lanes - 1, 1) / piece)
        return (
            Plan(lanes, 1, piece, hop, math.ceil(1.5 * _SHORTEST_HOP / piece))
            if lanes > 8
            else None
        )
    lanes = _CPU_LANES if rows >= _CPU_LANES * _SHORTEST_HOP else _CPU_LANES // 2
    groups = min(cores() if threads else 1, max(rows // (2 * lanes * _SHORTEST_HOP), 1))
    hop = rows / (groups * lanes - 1)
    if hop < _SHORTEST_HOP:
        return None
    if not threads:  # A compiled loop keeps a state for each piece.
        piece = max(2 * piece, math.ceil(hop / 16))
        piece = math.ceil(hop / max(round(hop / piece), 2))
        return Plan(lanes, 1, piece, math.ceil(hop / piece), math.ceil(hop / piece))
    piece = max(2 * piece, min(bucket(int(hop)) // 32, 256))
    return Plan(lanes, groups, piece, math.ceil(hop / piece), min(2 * math.ceil(hop / piece), 64))


def serial_piece(reservoir: Reservoir, rows: int) -> int | None:
    """The rows that a plain serial run takes at a time, or None if it is quick enough at once."""
    if not (steps := _steps(reservoir)):
        return None
    return min(max(_PIECE_STEPS // steps, 2 * _memory(reservoir)), bucket(rows))


def belongs_on_host(reservoir: Reservoir) -> bool:
    """Whether a serial run would keep an accelerator waiting on the launches of tiny steps."""
    everything = parts(reservoir, Reservoir)
    wide = any(isinstance(part, ESN) and part.nodes >= _WIDE for part in everything)
    own = any(not isinstance(part, BuiltIn) for part in everything)  # Its size is not known.
    loops = any(map(_serial_work, everything))
    return on_accelerator() and loops and (_steps(reservoir) > 0 or not (wide or own))
