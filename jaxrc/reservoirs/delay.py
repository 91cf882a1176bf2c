"""Time-multiplexed reservoirs: one nonlinear node, a delay line and a mask."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxrc.core.arrays import Scalar, is_traced, matmul
from jaxrc.core.checks import as_floats
from jaxrc.core.parameters import assign, key_field, parameter, setting, size
from jaxrc.core.random import noise_at, unpack_key
from jaxrc.numerics.delay import History, State, constant_history, integrate
from jaxrc.numerics.delay_line import length, rows
from jaxrc.reservoirs.base import Features, Inputs, KnownInputs, Reservoir, by_chunks, peak

RESOLUTION = 0.45
"""The largest product of step and rate that is chosen. A traced run may reach twice this."""
MOST_HISTORY = 2**25
"""The most steps that the delay line may hold."""
_LONGEST_BLOCK = 128


class DelayState(NamedTuple):
    node: State
    history: History
    cycle: Int[Array, ""]

    def map(self, change: Callable[[State], State]) -> "DelayState":
        """The state with `change` applied to the node and to all of its history."""
        history = History(change(self.history.middle), change(self.history.end))
        return DelayState(change(self.node), history, self.cycle)


class DelayReservoir(Reservoir):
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
        initial: The constant history of the first component; the others start at zero.
        noise: The strength of white noise added to each component's derivative. Needs `key`.
            Another step draws another realisation.
        settle: Cycles without input before the first input.
        step: The longest integration step. By default it follows the fastest rate.
        key: Draws the mask and the noise.
    """

    delay: Scalar = parameter(425.0, must_be="positive")
    clock: Scalar = parameter(200.0, must_be="positive")
    input_gain: Scalar = parameter(1.0)
    mask: Float[Array, "nodes *channels"] = parameter(
        None, ndim=(1, 2), drawn_from=("key", "nodes", "channels")
    )
    nodes: int = setting(None, least=1)
    channels: int = setting(None, least=1)
    initial: Scalar | None = parameter(None)
    noise: Scalar | None = parameter(None, must_be="non-negative")
    settle: int = setting(0, least=0)
    step: float | None = setting(None)
    key: Array = key_field()
    substeps: int = size(for_accuracy=True)
    history_cycles: int = size()
    block_split: int = size(for_accuracy=True)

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

        By default, the largest row sum of the Jacobian at states within 1 of the initial one,
        with a margin. Override it if the node is stiffer than that further out.
        """
        offsets = jnp.linspace(-1, 1, 9)
        probes = jnp.stack(jnp.meshgrid(offsets, offsets, offsets[::2] * drive)).reshape(3, -1)

        def row_sum(probe: Array) -> Scalar:
            state, delayed = ([x + offset for x in self._start()] for offset in probe[:2])
            jacobian = jax.jacfwd(self._slope, (0, 1))(tuple(state), tuple(delayed), probe[2])
            return jnp.abs(jnp.asarray(jacobian)).sum(axis=(1, 2)).max()

        return 1.4 * jnp.nanmax(jax.vmap(row_sum)(probes.T))

    @property
    def accepts(self) -> tuple[int, ...]:
        return (self.channels,)

    @property
    def piece(self) -> int:
        return max(2**19 // (self._slots * self.substeps), 2 * self.history_cycles)

    @property
    def lanes(self) -> tuple[int, ...]:
        """The shape of each component: () for one node, (n,) for n that share the clock."""
        return ()

    @property
    def step_size(self) -> Scalar:
        """The integration step in use."""
        return self.clock / (self._slots * self.substeps)

    @property
    def _slots(self) -> int:
        return self.nodes // math.prod(self.lanes)

    def _complete(self) -> dict[str, Any]:
        rest = self.rest()
        for part in rest if isinstance(rest, tuple) else (rest,):
            if isinstance(part, list) or jnp.ndim(part) or jnp.iscomplexobj(part):
                raise TypeError(f"rest must return a real number or a tuple of them, got {rest!r}")
        step = self.step
        if step is not None:
            if is_traced(step) or as_floats("step", step).ndim or step <= 0:
                raise ValueError(f"step must be one positive, concrete number, got {step!r}")
            step = float(step)
        if self.key is None and (self.mask is None or self.noise is not None):
            drawn = "mask (or give one as mask=)" if self.mask is None else "noise"
            raise ValueError(f"key is needed to draw the {drawn}: pass key=jax.random.key(0)")
        mask = self.mask
        if mask is None:
            shape = (self.nodes or 100, *([self.channels] if (self.channels or 1) > 1 else []))
            mask = _binary_mask(self.key, shape)
        found = {"nodes": len(mask), "channels": mask.size // len(mask)}
        for name, count in found.items():
            if getattr(self, name) not in (None, count):
                raise ValueError(
                    f"mask of shape {mask.shape} contradicts {name}={getattr(self, name)}"
                )
        return {"mask": mask, "step": step, **found}

    def _needs(self, amplitude: float) -> dict[str, int]:
        delay, clock = float(self.delay), float(self.clock)
        node_time = clock / self._slots
        if self.step is None:
            unsized = assign(self, substeps=None, history_cycles=None, block_split=None)
            wanted = node_time * float(_fastest(unsized, jnp.asarray(amplitude))) / RESOLUTION
            substeps = _round_up(min(max(wanted, node_time / delay), MOST_HISTORY))
        else:
            substeps = math.ceil(node_time / min(self.step, delay) * (1 - 1e-6))
        # Generous and coarse, so that most other delays need no new compilation.
        steps = substeps * self._slots
        cycles = max(8 if steps < 2**16 else 1, 2 ** math.ceil(math.log2(1.5 * delay / clock)))
        if cycles * steps > MOST_HISTORY:
            raise ValueError(
                f"delay={delay:g} and clock={clock:g} at a step of {clock / steps:.3g} need a "
                f"history of {cycles * steps:,} steps, and the limit is {MOST_HISTORY:,}. The step "
                "follows the delay, the fastest rate and the size of the inputs"
            )
        lag = delay / clock * steps
        split = next(split for split in (1, 4, 16, 64) if split * lag >= 63.9)
        return {"substeps": substeps, "history_cycles": cycles, "block_split": split}

    def suited_to(self, inputs: KnownInputs) -> Self:
        if is_traced(self) and self.step is None and peak(inputs) > 2:
            # The rates are hidden, but none grows faster than the inputs.
            return assign(self, substeps=self.substeps * math.ceil(peak(inputs) / 2))
        return super().suited_to(inputs)

    def _start(self) -> State:
        first, *others = jax.tree.leaves(self.rest())
        parts = [first, *others] if self.initial is None else [self.initial, *[0.0] * len(others)]
        return tuple(jnp.asarray(part, self.clock.dtype) for part in parts)

    def _slope(self, state: State, delayed: State, drive: Array) -> State:
        """`field` on tuples, whatever the number of components."""
        if isinstance(self.rest(), tuple):
            return tuple(self.field(state, delayed, drive))
        return (self.field(state[0], delayed[0], drive),)

    def init(self) -> DelayState:
        node = tuple(jnp.broadcast_to(x, self.lanes) for x in self._start())
        history = constant_history(node, self.history_cycles * self._slots * self.substeps)
        state = DelayState(node, history, jnp.zeros((), jnp.int32))
        if self.settle:
            state = self.advance(state, jnp.zeros((self.settle, self.channels)))[0]
        return state

    def advance(self, state: DelayState, inputs: Inputs) -> tuple[DelayState, Features]:
        steps = self._slots * self.substeps
        # A gradient keeps one chunk and the states between chunks, so both grow as a root.
        most = max(2 * self.history_cycles, 2**13 // steps, math.isqrt(len(inputs)) // 6)
        return by_chunks(self._advance_chunk, state, inputs, most)

    def _advance_chunk(
        self, state: DelayState, inputs: Inputs, count: Array
    ) -> tuple[DelayState, Features]:
        steps = self._slots * self.substeps
        drive = matmul(inputs, self.input_gain * self.mask.reshape(self.nodes, -1).T)
        held = jnp.repeat(drive.reshape(-1, *self.lanes), self.substeps, axis=0)
        nodes, line = integrate(
            _forced_slope,
            assign(self, mask=None, key=None),
            state.node,
            state.history,
            (held, self._kicks(state, len(inputs))),
            step=self.step_size,
            delay=self.delay,
            block=_LONGEST_BLOCK // self.block_split,
        )
        ends = tuple(x[self.substeps - 1 :: self.substeps] for x in nodes)
        features = self.output(ends if isinstance(self.rest(), tuple) else ends[0])
        if self.step is None:
            coarse = _fastest(self, jnp.abs(inputs).max()) * self.step_size > 2 * RESOLUTION
            features *= jnp.where(coarse, jnp.nan, 1)
        state = DelayState(
            tuple(x[0] for x in rows(nodes, count * steps - 1, 1)),
            rows(line, count * steps, length(state.history)),
            state.cycle + count,
        )
        return state, features.reshape(len(inputs), self.nodes)

    def _kicks(self, state: DelayState, cycles: int) -> State | None:
        """White noise for each component, averaged over each step."""
        if self.noise is None:
            return None
        shape = (len(state.node), self._slots * self.substeps, *self.lanes)
        draws = noise_at(self.key, state.cycle + jnp.arange(cycles, dtype=jnp.int32), shape)
        draws *= self.noise / jnp.sqrt(self.step_size)
        return tuple(draws[:, i].reshape(-1, *self.lanes) for i in range(len(state.node)))


def _forced_slope(node: DelayReservoir, state: State, delayed: State, forcing: tuple) -> State:
    drive, kicks = forcing
    slope = node._slope(state, delayed, drive)
    return slope if kicks is None else jax.tree.map(jnp.add, slope, kicks)


@eqx.filter_jit
def _binary_mask(key: Array, shape: tuple[int, ...]) -> Array:
    return (jax.random.uniform(unpack_key(key), shape, jnp.float32) < 0.5).astype(key.dtype)


@eqx.filter_jit
def _fastest(node: DelayReservoir, amplitude: Scalar) -> Scalar:
    node, amplitude = lax.stop_gradient((node, amplitude))
    weights = jnp.abs(node.input_gain * node.mask).reshape(node.nodes, -1)
    return node.rate(amplitude * weights.sum(axis=1).max())


def _round_up(substeps: float) -> int:
    """The next of 1, 2, 4, 6, 8, 12, 16, 24, ..., so that nearby values share a compilation."""
    power = 2 ** math.ceil(math.log2(max(substeps * (1 - 1e-6), 1)))
    return 3 * power // 4 if power >= 8 and substeps <= 0.75 * power else power
