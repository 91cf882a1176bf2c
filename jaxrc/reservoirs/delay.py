"""Time-multiplexed reservoirs: one nonlinear node, a delay line and a mask."""

import abc
import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxrc.core.arrays import Scalar, by_host, host_if_known, namespace
from jaxrc.core.checks import as_floats
from jaxrc.core.devices import on_accelerator
from jaxrc.core.parameters import assign, parameter, positive_setting, setting
from jaxrc.core.random import host_uniform
from jaxrc.numerics.brownian import white_noise
from jaxrc.numerics.delay import History, Scheme, State, integrate, sampled_history
from jaxrc.numerics.delay_line import length, rows
from jaxrc.numerics.recurrence import Loop, by_chunks, one_kernel_scan, unrolled_scan
from jaxrc.reservoirs.base import Features, Inputs, Seeded
from jaxrc.reservoirs.sizing import TOLERATED, Sized, size
from jaxrc.reservoirs.status import Failure, Status

RESOLUTION = 0.45
"""The largest product of step and rate that is chosen, which keeps RK4's error near 1e-5."""
MOST_HISTORY = 2**25
"""The most steps that the delay line may hold."""
MOST_NODES = 2**20
_LONGEST_BLOCK = 128


class DelayState(NamedTuple):
    node: State
    history: History
    cycle: Int[Array, ""]
    status: Status

    def map(self, change: Callable[[State], State]) -> "DelayState":
        """The state with `change` applied to the node and to all of its history."""
        history = History(change(self.history.middle), change(self.history.end))
        return self._replace(node=change(self.node), history=history)


class DelayReservoir(Sized, Seeded):
    """A node ẋ = field(x, x(t − τ), η·m(t)·u(t)), read at the end of each virtual node.

    Each input u is held for one clock cycle, which is cut into `nodes` virtual nodes with one
    mask value each. Subclass it, declare parameters with `rc.parameter` and write `field`.

    Args:
        delay: τ. Any positive value.
        clock: T, the time for which each input is held.
        input_gain: η.
        mask: m, shape (nodes,) or (nodes, channels). Drawn from {0, 1} unless given.
        nodes: Nv. 100 unless a mask sets it.
        channels: The number of input channels. 1 unless a mask sets it.
        initial: A constant history in place of the resting state: the first component, with the
            others at zero, or all components.
        noise: The strength of white noise added to each component's derivative. Needs `key`.
            One key gives one path, which a finer step only resolves further.
        noise_grid: The parts of a virtual node on which that path is first drawn.
        settle: Cycles without input before the first input.
        step: The longest integration step. By default it follows the fastest rate.
        key: Draws the mask and the noise.
    """

    delay: Scalar = parameter(425.0, must_be="positive")
    clock: Scalar = parameter(200.0, must_be="positive")
    input_gain: Scalar = parameter(1.0)
    mask: Float[Array, "nodes *channels"] = parameter(None, ndim=(1, 2))
    nodes: int = setting(None, least=1)
    channels: int = setting(None, least=1)
    initial: Float[Array, " *components"] | None = parameter(None, ndim=(0, 1))
    noise: Scalar | None = parameter(None, must_be="non-negative")
    noise_grid: int = setting(1, least=1)
    settle: int = setting(0, least=0)
    step: float | None = positive_setting(None)
    history_cycles: int = size()
    block_split: int = size()
    _shaped_by: ClassVar = {"mask": ("nodes", "channels")}

    @abc.abstractmethod
    def field(self, state: Any, delayed: Any, drive: Array) -> Any:
        """The derivative of the state, written elementwise.

        A state is one array, or a tuple of real arrays if `rest` returns a tuple.
        """

    def rest(self) -> Any:
        """The constant history, unless `initial` is given."""
        return 0.1

    def output(self, state: Any) -> Array:
        """The feature that is read from a state: by default its first component."""
        return jax.tree.leaves(state)[0]

    def rate(self, drive: Scalar) -> Scalar:
        """A bound on how fast the state can change, for drives up to `drive` in size.

        By default it is estimated from the Jacobian: first within 1 of the initial state, and
        then over the states that a run reaches.
        """
        start = jnp.stack(self._start())
        return _rate_within(self._equation, start - 1, start + 1, drive)

    @property
    def accepts(self) -> tuple[int, ...]:
        return (self.channels,)

    @property
    def lanes(self) -> tuple[int, ...]:
        """The shape of each component: () for one node, (n,) for n that share the clock."""
        return ()

    @property
    def step_size(self) -> Scalar:
        """The integration step in use."""
        return self.clock / self.steps_per_cycle

    @property
    def steps_per_cycle(self) -> int:
        """The integration steps for each input."""
        return self._slots * self.substeps

    @property
    def _loop(self) -> Loop:
        if on_accelerator():
            return unrolled_scan
        # A user's field might call a library, which a single kernel cannot.
        return one_kernel_scan if type(self).field.__module__.startswith("jaxrc.") else lax.scan

    @property
    def _slots(self) -> int:
        return self.nodes // math.prod(self.lanes)

    @property
    def chooses_step(self) -> bool:
        return self.step is None

    @property
    def foresees_rates(self) -> bool:
        return type(self).rate is not DelayReservoir.rate

    @property
    def _xp(self) -> ModuleType:
        """NumPy while the sizes are being found, so that building a reservoir compiles nothing."""
        return namespace(*jax.tree.leaves(self))

    @property
    def _equation(self) -> Self:
        """What `field` needs, and nothing that would only be carried along or compiled for."""
        unsized = dict.fromkeys(("substeps", "history_cycles", "block_split", "coverage"))
        return assign(self, mask=None, key=None, drawn=(), **unsized)

    def _complete(self) -> dict[str, Any]:
        rest = host_if_known(self).rest()
        components = rest if isinstance(rest, tuple) else (rest,)
        if any(isinstance(x, list) or np.ndim(x) or np.iscomplexobj(x) for x in components):
            raise TypeError(f"rest must return a real number or a tuple of them, got {rest!r}")
        if self.initial is not None and self.initial.shape not in ((), (len(components),)):
            raise ValueError(f"initial must be one number or {len(components)}, one for each part")
        draws = self._record_draws(mask=self.mask is None, noise=self.noise is not None)
        mask = self._draw_mask() if self.mask is None else self.mask
        counts = {"nodes": len(mask), "channels": mask.size // len(mask)}
        for name, count in counts.items():
            if getattr(self, name) not in (None, count):
                raise ValueError(
                    f"mask of shape {mask.shape} contradicts {name}={getattr(self, name)}"
                )
        if len(mask) % math.prod(self.lanes):
            raise ValueError(f"{len(mask)} nodes cannot be shared by {self.lanes[0]} oscillators")
        return self._with_sizes({"mask": mask, **counts, **draws})

    def _draw_mask(self) -> Array:
        shape = (self.nodes or 100, *([self.channels] if (self.channels or 1) > 1 else []))
        if math.prod(shape) > MOST_NODES:
            raise ValueError(f"a mask of shape {shape} is past the limit of {MOST_NODES:,} values")
        result = jax.ShapeDtypeStruct(shape, bool)
        mask = by_host(lambda key: host_uniform(key, shape) < 0.5, result, self.key.values)
        return as_floats("mask", mask)

    def _largest_drive(self, amplitude: Any) -> Any:
        weights = abs(self.input_gain * self.mask).reshape(self.nodes, -1)
        return amplitude * weights.sum(axis=1).max()

    def _needs(self, amplitude: float) -> dict[str, int]:
        delay, clock = float(self.delay), float(self.clock)
        node_time = clock / self._slots
        if self.step is None:
            wanted = node_time * float(self.rate(self._largest_drive(amplitude))) / RESOLUTION
            substeps = _round_up(min(MOST_HISTORY, max(node_time / delay, wanted)))
        else:
            substeps = math.ceil(node_time / min(self.step, delay) * (1 - 1e-6))
        # Generous and coarse, so that most other delays need no new compilation.
        steps = substeps * self._slots * (self.coverage.refinement if self.chooses_step else 1)
        cycles = max(8 if steps < 2**16 else 1, 2 ** math.ceil(math.log2(1.5 * delay / clock)))
        if cycles * steps > MOST_HISTORY:
            raise ValueError(
                f"delay={delay:g} and clock={clock:g} at a step of {clock / steps:.3g} need a "
                f"history of {cycles * steps:,} steps, and the limit is {MOST_HISTORY:,}. The step "
                "follows the delay, the fastest rate and the size of the inputs"
            )
        # A block wastes the steps by which it is longer than the delay: at most half.
        lag = delay / clock * substeps * self._slots
        split = next(split for split in (1, 4, 16, 64) if split * lag >= _LONGEST_BLOCK / 2 - 0.1)
        return {"substeps": substeps, "history_cycles": cycles, "block_split": split}

    def _start(self) -> State:
        parts = jax.tree.leaves(self.rest())
        if self.initial is not None:
            parts = [*self.initial] if self.initial.ndim else [self.initial, *[0] * len(parts[1:])]
        return tuple(self._xp.asarray(part, self.clock.dtype) for part in parts)

    def _resting_path(self, times: Array) -> State:
        """The state at `times` before the first input."""
        return tuple(jnp.broadcast_to(x, times.shape) for x in self._start())

    def _slope(self, state: State, delayed: State, drive: Array) -> State:
        """`field` on tuples, whatever the number of components."""
        if isinstance(self.rest(), tuple):
            return tuple(self.field(state, delayed, drive))
        return (self.field(state[0], delayed[0], drive),)

    def init(self) -> DelayState:
        def path(times: Array) -> State:
            own = self._resting_path if self.initial is None else partial(_constant_path, self)
            shape = (*times.shape, *self.lanes)
            return own(jnp.broadcast_to(times.reshape(times.shape + (1,) * len(self.lanes)), shape))

        steps = self.history_cycles * self.steps_per_cycle
        history = sampled_history(path, steps, step=self.step_size, delay=self.delay)
        node = path(jnp.zeros_like(self.clock))
        state = DelayState(node, history, jnp.zeros((), jnp.int32), Status.sound())
        if self.settle:
            state = self.advance(state, jnp.zeros((self.settle, self.channels)))[0]
        return state

    def advance(self, state: DelayState, inputs: Inputs) -> tuple[DelayState, Features]:
        steps = self.steps_per_cycle
        # A gradient keeps one chunk and the states between chunks, so both grow as a root.
        most = max(2 * self.history_cycles, 2**13 // steps, math.isqrt(len(inputs)) // 6)
        return by_chunks(self._advance_chunk, state, inputs, most)

    def _for_lanes(self) -> Self:
        """With no spare history, since every lane copies and compares its own after each piece."""
        cycles = max(
            4, math.ceil(1.01 * float(np.asarray(self.delay) / np.asarray(self.clock)) / 4) * 4
        )
        return assign(self, history_cycles=min(cycles, self.history_cycles))

    def _side_by_side(self, states: DelayState, inputs: Array) -> tuple[DelayState, Array]:
        """`advance` for runs along the last axis, so that one step of all is one vector.

        That is three times as fast as `jax.vmap`. Features have shape (time, nodes, runs), and all
        runs share one status.
        """
        moved = states.map(lambda z: tuple(jnp.moveaxis(x, -1, -1 - len(self.lanes)) for x in z))
        after, features = self.advance(moved, inputs)
        return after.map(
            lambda z: tuple(jnp.moveaxis(x, -1 - len(self.lanes), -1) for x in z)
        ), features

    def _advance_chunk(
        self, state: DelayState, inputs: Inputs, count: Array
    ) -> tuple[DelayState, Features]:
        steps = self.steps_per_cycle
        side = inputs.shape[2:]  # The axis of `_side_by_side`.
        weights = (self.input_gain * self.mask).reshape(self.nodes, -1, *[1] * len(side))
        drive = (inputs[:, None] * weights).sum(axis=2).reshape(-1, *self.lanes, *side)
        drive = jnp.moveaxis(drive, -1, 1) if side else drive
        kicks = jax.vmap(self._kicks, (0, None), 1) if side else self._kicks
        block = _LONGEST_BLOCK // self.block_split
        parameters, functions = eqx.partition(self._equation, eqx.is_array)
        nodes, line = integrate(
            Scheme(partial(_forced_slope, functions), len(inputs) * steps, block, self._loop),
            parameters,
            state.node,
            state.history,
            (drive, kicks(state.cycle, len(inputs))),
            step=self.step_size,
            delay=self.delay,
        )
        ends = tuple(x[self.substeps - 1 :: self.substeps] for x in nodes)
        features = self.output(ends if isinstance(self.rest(), tuple) else ends[0])
        status = self._checked(*lax.stop_gradient((state, inputs, ends)))
        state = DelayState(
            tuple(x[0] for x in rows(nodes, count * steps - 1, 1)),
            rows(line, count * steps, length(state.history)),
            state.cycle + count,
            status,
        )
        features = jnp.moveaxis(features, 1, -1) if side else features
        return state, status.spoil(features.reshape(len(inputs), self.nodes, *side))

    def _checked(self, start: DelayState, inputs: Inputs, states: State) -> Status:
        """The status after a stretch of a run, which the sizes may not have served."""
        step, held = self.step_size, self.history_cycles * self.clock
        status = start.status.noting(Failure.SHORT_BUFFER, self.delay >= held, self.delay, held)
        status = status.noting(Failure.COARSE_STEP, self.delay < 0.999 * step, step / self.delay)
        if not self.chooses_step:
            return status
        drive = self._largest_drive(jnp.abs(inputs).max())
        excess = self.rate(drive) * step / RESOLUTION
        if not self.foresees_rates:
            low, high = (jnp.stack([end(x) for x in states]) for end in (jnp.min, jnp.max))
            reached = _rate_within(self._equation, low, high, drive) * step / RESOLUTION
            # An unstable step overstates the rate, or leaves none to measure.
            reached = jnp.where(reached < 8, reached, 8 * jnp.isfinite(start.node[0]).all())
            excess = jnp.maximum(excess, reached)
        return status.noting(Failure.COARSE_STEP, excess > TOLERATED, excess)

    def _kicks(self, first: Array, cycles: int) -> State | None:
        """White noise for each component, averaged over each step."""
        if self.noise is None:
            return None
        shape = (len(self._start()), self._slots, *self.lanes)
        numbers = first + jnp.arange(cycles, dtype=jnp.int32)
        draws = white_noise(self.key, numbers, shape, self.noise_grid, self.substeps)
        draws *= self.noise / jnp.sqrt(self.clock / self._slots)
        return tuple(draws[:, i].reshape(-1, *self.lanes) for i in range(shape[0]))


_constant_path = DelayReservoir._resting_path


def _forced_slope(
    functions: DelayReservoir,
    parameters: DelayReservoir,
    state: State,
    delayed: State,
    forcing: tuple,
) -> State:
    drive, kicks = forcing
    slope = eqx.combine(functions, parameters)._slope(state, delayed, drive)
    return slope if kicks is None else jax.tree.map(jnp.add, slope, kicks)


@eqx.filter_jit
def _rate_within(node: DelayReservoir, low: Array, high: Array, drive: Scalar) -> Scalar:
    """The largest row sum of the Jacobian over a box of states, with a margin for its gaps."""
    shares = np.linspace(0, 1, 9)
    probes = np.reshape(np.meshgrid(shares, shares, 2 * shares[::2] - 1), (3, -1))

    def row_sum(probe: Array) -> Scalar:
        state, delayed = (tuple(low + share * (high - low)) for share in probe[:2])
        jacobian = jax.jacfwd(node._slope, (0, 1))(state, delayed, probe[2] * drive)
        return jnp.abs(jnp.asarray(jacobian)).sum(axis=(1, 2)).max()

    return 1.4 * jnp.nanmax(jax.vmap(row_sum)(jnp.asarray(probes.T, low.dtype)))


def _round_up(substeps: float) -> int:
    """The next of 1, 2, 4, 6, 8, 12, 16, 24, ..., so that nearby values share a compilation."""
    power = 2 ** math.ceil(math.log2(max(substeps * (1 - 1e-6), 1)))
    return 3 * power // 4 if power >= 8 and substeps <= 0.75 * power else power
