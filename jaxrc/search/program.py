"""Compiling users' functions, cached by what they compute."""

import contextlib
import dataclasses
import functools
import hashlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jaxlib.version
from jaxtyping import PyTree

from jaxrc.core.devices import usable_devices

# See `numerics.lapack`. A user's function may still make such calls, and must then run alone.
_BATCHED_LAPACK_BLOCKS = jaxlib.version.__version_info__ < (0, 11, 2)
_alone, _configuring = threading.Lock(), threading.Lock()


@contextlib.contextmanager
def _constants_embedded() -> Iterator[None]:
    """Keep closed-over arrays in a program's text, so that they identify it and pin no device."""
    option = "jax_embedded_constants_max_bytes"
    with _configuring, contextlib.ExitStack() as stack:
        if option in jax.config.values:
            stack.callback(jax.config.update, option, jax.config.values[option])
            jax.config.update(option, 2**62)
        yield


@dataclasses.dataclass(frozen=True)
class _Lowering:
    """A traced program. Two are equal if they have the same operations and constants."""

    identity: Any
    device: Any
    lowered: jax.stages.Lowered = dataclasses.field(compare=False)
    runs_alone: bool


def _lower(function: Callable, structure: Any, leaves: tuple, device: Any, x64: bool) -> _Lowering:
    def flat(*arrays: Any) -> PyTree:
        given = iter(arrays)
        filled = (next(given) if isinstance(x, jax.ShapeDtypeStruct) else x for x in leaves)
        return function(*structure.unflatten(filled))

    shapes = [x for x in leaves if isinstance(x, jax.ShapeDtypeStruct)]
    with jax.default_device(device):
        traced = jax.jit(flat, keep_unused=True).trace(*shapes)
        with _constants_embedded():
            lowered = traced.lower()
    text = lowered.as_text()
    # The text does not say which Python function a callback calls, or what a hoisted array holds.
    opaque = "callback" in text or "jax.const" in text
    identity = object() if opaque else (hashlib.sha256(text.encode()).digest(), lowered.out_tree)
    batches_lapack = text.count("@lapack_") > text.count('num_batch_dims = "0"')
    return _Lowering(identity, device, lowered, _BATCHED_LAPACK_BLOCKS and batches_lapack)


_lower_once = functools.lru_cache(maxsize=16)(_lower)
"""For arguments that are only data. Tracing would be most of a warm `optimise_modes`."""


@functools.lru_cache(maxsize=16)
def _compile(lowering: _Lowering) -> Any:
    # XLA leaves half of a wide vector unit idle unless asked; narrower ones are unaffected.
    on_cpu = lowering.device.platform == "cpu"
    options: Any = {"xla_cpu_prefer_vector_width": 512} if on_cpu else None
    return lowering.lowered.compile(options)


class Program:
    """`function`, compiled for arguments like these.

    `jax.jit` knows a function by its identity, so in a notebook it would go on using the task
    that a closure referred to at first. Functions among the arguments' leaves are therefore traced
    afresh each time, and a compilation is shared only if the traced program is the same.
    """

    def __init__(self, function: Callable, *arguments: PyTree, device: Any = None) -> None:
        leaves, structure = jax.tree.flatten(arguments)
        described = tuple(
            jax.ShapeDtypeStruct(x.shape, jax.typeof(x).dtype) if eqx.is_array(x) else x
            for x in leaves
        )
        only_data = all(isinstance(x, jax.ShapeDtypeStruct | float | int) for x in described)
        self.device = device or usable_devices()[0]
        lowering = (_lower_once if only_data else _lower)(
            function, structure, described, self.device, jax.enable_x64.value
        )
        self.executable, self._runs_alone = _compile(lowering), lowering.runs_alone

    def __call__(self, *arguments: PyTree) -> PyTree:
        arrays = filter(eqx.is_array, jax.tree.leaves(arguments))
        if not self._runs_alone:
            return self.executable(*arrays)
        with _alone:
            return jax.block_until_ready(self.executable(*arrays))
