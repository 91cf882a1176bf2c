"""Where a search runs."""

from typing import Any

import jax
from jaxtyping import PyTree


def usable_devices() -> list[Any]:
    """The device that `jax.default_device` names, or else all local ones."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def committed_device(tree: PyTree) -> Any:
    """The device that `tree` was put on, or None if it may go anywhere."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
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
