"""The devices and cores that work may use."""

import os
from collections.abc import Callable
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


def on_accelerator() -> bool:
    """Whether the program that is being traced is for a GPU or the like."""
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) != "cpu"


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


def by_cpu(function: Callable, *arguments: PyTree) -> PyTree:
    """`function(*arguments)` on the CPU if JAX has one, with the result on the caller's device."""
    home = committed_device(arguments) or usable_devices()[0]
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out.
        return function(*arguments)
    with jax.default_device(cpu):
        result = function(*moved(arguments, cpu))
    return moved(result, home)


def with_settings(function: Callable) -> Callable:
    """`function` under this thread's precision and default device, which others do not share."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call(*arguments: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(*arguments)

    return call
