"""Keys, and random draws that are the same in both precisions."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from jaxrc.core.arrays import float_type
from jaxrc.core.integers import Integers

Words = UInt32[np.ndarray, " 2"]
"""The data of a key."""


def as_key(key: Any) -> PRNGKeyArray:
    """A typed key, from either kind of JAX key or from a reservoir's own."""
    return jax.random.wrap_key_data(_words(key), impl="threefry2x32")


def stored_key(key: Any) -> Integers | None:
    """A key in the form in which a reservoir keeps it."""
    with jax.ensure_compile_time_eval():
        return key if key is None or isinstance(key, Integers) else Integers.of(_words(key), 32)


def _words(key: Any) -> Any:
    words = key.values if isinstance(key, Integers) else key
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        words = jax.random.key_data(key)
    if getattr(words, "dtype", None) != np.uint32 or words.shape != (2,):
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0), got {key!r:.60}")
    return words


@partial(jax.jit, static_argnums=1)
def uniform(key: PRNGKeyArray, shape: tuple[int, ...], low: Any = 0.0, high: Any = 1.0) -> Array:
    """Uniform values on [low, high)."""
    return low + (high - low) * jax.random.uniform(key, shape, jnp.float32).astype(float_type())


def normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """The values of `jax.random.normal` in float32, but rounded only in the working precision."""
    return 2**0.5 * jax.lax.erf_inv(uniform(key, shape, -1, 1) + 2**-24)


def noise_at(key: Integers, steps: Array, shape: tuple[int, ...], stream: int = 1) -> Array:
    """Normal noise of `shape` for each step number, so that chunks draw what one run draws."""
    parent = jax.random.fold_in(as_key(key), stream)
    return jax.vmap(lambda step: normal(jax.random.fold_in(parent, step), shape))(steps)


def _threefry(key: Words, counters: UInt32[np.ndarray, " n"]) -> UInt32[np.ndarray, "2 n"]:
    """JAX's generator, Threefry-2x32 of Salmon et al., on the host.

    Compiling one draw takes a hundred times as long as building a reservoir otherwise does.
    """
    schedule = np.array([*key, key[0] ^ key[1] ^ 0x1BD11BDA], np.uint32)
    left, right = np.full_like(counters, schedule[0]), counters + schedule[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            left += right
            right = (right << turn | right >> (32 - turn)) ^ left
        left += schedule[group % 3]
        right += schedule[(group + 1) % 3]
        right += group
    return np.stack([left, right])


def host_fold_in(key: Words, stream: int) -> Words:
    """`jax.random.fold_in`, which is also that entry of `jax.random.split`."""
    return _threefry(key, np.array([stream], np.uint32))[:, 0]


def host_uniform(key: Words, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    """The very values of `uniform` on [0, 1), in float64."""
    left, right = _threefry(key, np.arange(math.prod(shape), dtype=np.uint32))
    return ((left ^ right) >> 9).reshape(shape) / 2**23


def host_normal(key: Words, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    """The values of `normal`."""
    from scipy.special import ndtri  # Slow to import.

    return ndtri(host_uniform(key, shape) + 2**-25)
