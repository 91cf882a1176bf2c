"""Random draws that are the same in both precisions, and keys that can sit among parameters."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrc.core.arrays import float_type


def as_key(key: Any) -> PRNGKeyArray:
    """A typed key, from either kind of JAX key."""
    if isinstance(key, jax.Array):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
            return key
        if key.dtype == jnp.uint32 and key.shape == (2,):
            return jax.random.wrap_key_data(key)
    raise TypeError(f"key must be one JAX key, such as jax.random.key(0), got {key!r:.60}")


@partial(jax.jit, static_argnums=1)
def uniform(key: PRNGKeyArray, shape: tuple[int, ...], low: Any = 0.0, high: Any = 1.0) -> Array:
    """Uniform values on [low, high)."""
    return low + (high - low) * jax.random.uniform(key, shape, jnp.float32).astype(float_type())


def normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Standard normal values."""
    return jax.random.normal(key, shape, jnp.float32).astype(float_type())


@jax.jit
def pack_key(key: PRNGKeyArray) -> Float[Array, " 4"]:
    """A key as four 16-bit floats: `jax.grad` refuses a module that has an integer leaf."""
    return jnp.concatenate(jnp.divmod(jax.random.key_data(key), 2**16)).astype(float_type())


def unpack_key(packed: Float[Array, " 4"]) -> PRNGKeyArray:
    """The key that `pack_key` was given."""
    high, low = jnp.round(packed).astype(jnp.uint32).reshape(2, -1)
    return jax.random.wrap_key_data(high * 2**16 + low)


def noise_at(packed: Float[Array, " 4"], steps: Array, shape: tuple[int, ...]) -> Array:
    """Normal noise of `shape` for each step number, so that chunks draw what one run draws."""
    key = jax.random.fold_in(unpack_key(packed), 1)
    return jax.vmap(lambda step: normal(jax.random.fold_in(key, step), shape))(steps)
