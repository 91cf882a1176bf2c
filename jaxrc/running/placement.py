"""Taking a serial run off an accelerator, where each tiny step would be a kernel launch."""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax import lax
from jax.experimental.compute_on import compute_on
from jaxtyping import PyTree

from jaxrc.core.devices import committed_device, compiling_for_host, usable_devices
from jaxrc.numerics.batching import batch_size

_BATCH_THAT_PAYS = 256
"""A step takes a few launches of a few microseconds each, and the host about 20 ns a member."""


def _put(tree: PyTree, device: Any) -> PyTree:
    return jax.tree.map(lambda x: jax.device_put(x, device) if eqx.is_array(x) else x, tree)


def plainly_on_host(function: Callable, *arguments: PyTree) -> PyTree:
    """`function(*arguments)` on the CPU if JAX has one, with the result on the caller's device."""
    home = committed_device(arguments) or usable_devices()[0]
    try:
        host = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out.
        return function(*arguments)
    with compiling_for_host(), jax.default_device(host):
        return _put(function(*_put(arguments, host)), home)


def compiled_on_host(function: Callable, *arguments: PyTree) -> PyTree:
    """The same within a compiled program, unless a vmap has made the batch large enough to pay."""
    arrays, rest = eqx.partition(arguments, eqx.is_array)

    def on_device(arrays: PyTree) -> PyTree:
        return function(*eqx.combine(arrays, rest))

    @jax.jit
    def for_host(arrays: PyTree) -> PyTree:
        with compiling_for_host():
            return on_device(arrays)

    offload: Any = compute_on
    if "out_memory_spaces" in inspect.signature(compute_on).parameters:  # From JAX 0.11.
        options = {"compute_type": "device_host", "out_memory_spaces": jax.memory.Space.Device}
        on_host = offload(for_host, **options)
    else:
        on_host = offload("device_host")(for_host)
    return lax.cond(batch_size(arrays) < _BATCH_THAT_PAYS, on_host, on_device, arrays)
