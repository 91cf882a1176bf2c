"""Precision, shapes, and moving values between JAX and the host."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

Scalar = Float[Array, ""]


def is_traced(tree: PyTree) -> bool:
    """Whether any value is hidden by jit, vmap or grad. Such an array has no buffer to wait for."""
    return any(
        isinstance(leaf, jax.Array) and not hasattr(leaf, "block_until_ready")
        for leaf in jax.tree.leaves(tree)
    )


def on_host(tree: PyTree) -> PyTree | None:
    """`tree` with NumPy arrays, or None where jit or vmap hides a value. `grad` hides none."""
    tree = jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, tree)
    if is_traced(tree):
        return None
    return jax.tree.map(lambda x: np.asarray(x) if is_numeric(x) else x, tree)


def host_if_known(tree: PyTree) -> PyTree:
    """`tree` on the host, where work on it compiles nothing, unless it is traced."""
    return tree if is_traced(tree) else on_host(tree)


def by_host(function: Callable, result: PyTree, *arrays: Any) -> PyTree:
    """A NumPy `function` of `arrays`, traced or not. `result` has the shapes that it returns."""
    if (values := on_host(arrays)) is not None:
        return function(*values)
    return jax.pure_callback(
        lambda *values: function(*map(np.asarray, values)),
        result,
        *jax.lax.stop_gradient(arrays),
        vmap_method="sequential",
    )


def namespace(*values: Any) -> ModuleType:
    """`jax.numpy` for JAX's arrays, and otherwise NumPy, which compiles nothing."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def is_numeric(value: Any) -> bool:
    """Whether `value` is an array of numbers, which a PRNG key is not."""
    return eqx.is_array(value) and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def float_type() -> np.dtype:
    """float64 or float32, as JAX's x64 setting says."""
    return jax.dtypes.canonicalize_dtype(float)


def in_working_precision(tree: PyTree) -> PyTree:
    """`tree` with its floats as JAX's x64 setting now says, whenever it was made."""

    def convert(leaf: Any) -> Any:
        if not eqx.is_inexact_array(leaf):
            return leaf
        wanted = jax.dtypes.canonicalize_dtype(complex if leaf.dtype.kind == "c" else float)
        return leaf if leaf.dtype == wanted else leaf.astype(wanted)

    return jax.tree.map(convert, tree)


def matmul(left: Array, right: Array) -> Array:
    """A product at full precision, which GPUs otherwise cut to TF32."""
    return jnp.matmul(left, right, precision="highest")


def columns(series: Any) -> Any:
    """The (time, channels) form of a series."""
    return series.reshape(len(series), -1)
