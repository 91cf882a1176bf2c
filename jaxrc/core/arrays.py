"""Precision and shapes."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

Scalar = Float[Array, ""]


def is_traced(tree: PyTree) -> bool:
    """Whether any value is hidden by jit, vmap or grad."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def float_type() -> np.dtype:
    """float64 or float32, as JAX's x64 setting says."""
    return jax.dtypes.canonicalize_dtype(float)


def matmul(left: Array, right: Array) -> Array:
    """A product at full precision, which GPUs otherwise cut to TF32."""
    return jnp.matmul(left, right, precision="highest")


def columns(series: Any) -> Any:
    """The (time, channels) form of a series."""
    return series.reshape(len(series), -1)


def in_working_precision(tree: PyTree) -> PyTree:
    """`tree` with its floats as JAX's x64 setting now says, whenever it was made."""
    return jax.tree.map(lambda x: x.astype(float_type()) if eqx.is_inexact_array(x) else x, tree)
