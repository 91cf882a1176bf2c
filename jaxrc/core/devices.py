"""The devices and cores that work may use."""

import os
from typing import Any

import jax
from jaxtyping import PyTree


def usable_devices() -> list[Any]:
    """The device that `jax.default_device` names, or else all local ones."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def cores() -> int:
    """How many of the CPU's cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_for_host = jax.make_user_context(False)


def compiling_for_host() -> Any:
    """A context in which programs are shaped for the CPU. It is part of `jit`'s cache key."""
    return _for_host(True)


def on_accelerator() -> bool:
    """Whether the program that is being traced is for a GPU or the like."""
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) != "cpu" and not _for_host.value


def committed_device(tree: PyTree) -> Any:
    """The device that `tree` was put on, or None if it may go anywhere."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "block_until_ready"))
    return next((device for x in arrays if x.committed for device in x.devices()), None)


def moved(tree: PyTree, device: Any) -> PyTree:
    """`tree` with its JAX arrays on `device`. With None they are free to go anywhere."""

    def move(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return leaf
        if device is None and leaf.committed:
            leaf = jax.device_get(leaf)
        return jax.device_put(leaf, device)

    return jax.tree.map(move, tree)
