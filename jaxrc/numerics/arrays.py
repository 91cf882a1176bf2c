"""Turning what users pass into checked arrays, and small helpers for traced code."""

import difflib
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

Scalar = Float[Array, ""]


class NeedsValuesError(TypeError):
    """Something that is decided from values was asked for under jit, vmap or grad."""


def is_traced(tree: PyTree) -> bool:
    """Whether any value is hidden by jit, vmap or grad."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def float_type() -> np.dtype:
    """float64 or float32, as JAX's x64 setting says."""
    return jax.dtypes.canonicalize_dtype(float)


def matmul(left: Array, right: Array) -> Array:
    """A product at full precision, which GPUs otherwise cut to TF32."""
    return jnp.matmul(left, right, precision="highest")


def as_numbers(name: str, value: Any) -> np.ndarray:
    """Real numbers on the host, in float64."""
    if is_traced(value):
        raise NeedsValuesError(f"{name} must be concrete here, not traced by jit, vmap or grad")
    try:
        array = np.asarray(value)
        if value is not None and array.dtype.kind in "biufO":
            return array.astype(float, copy=False)
    except (TypeError, ValueError):
        pass
    raise TypeError(f"{name} must hold real numbers in a regular array, got {value!r:.60}")


def as_floats(name: str, value: Any) -> Array:
    """A finite array in the working precision. Concrete values stay concrete under jit."""
    if is_traced(value):
        return jnp.asarray(value, float_type())
    ready = isinstance(value, jax.Array) and value.dtype == float_type() and not value.weak_type
    with np.errstate(over="ignore"):
        array = np.asarray(value) if ready else as_numbers(name, value).astype(float_type())
    finite = np.isfinite(array)
    if not finite.all():
        index = np.argwhere(~finite)[0].tolist()
        place = f"{name}{index}" if index else name
        raise ValueError(f"{name} must be finite, but {place} is {array[tuple(index)]}")
    with jax.ensure_compile_time_eval():
        return value if ready else jax.device_put(array)


def as_series(name: str, value: Any) -> Float[Array, "time *channels"]:
    """A finite series of shape (time,) or (time, channels)."""
    series = as_floats(name, value)
    if series.ndim not in (1, 2) or series.size == 0:
        raise ValueError(f"{name} must have shape (time,) or (time, channels), got {series.shape}")
    return series


def columns(series: Any) -> Any:
    """The (time, channels) form of a series."""
    return series.reshape(len(series), -1)


def as_count(name: str, value: Any, least: int = 0) -> int:
    """A whole number that is at least `least`."""
    try:
        count = operator.index(value)
    except TypeError:
        if not (isinstance(value, float) and value.is_integer()):
            raise TypeError(f"{name} must be a whole number, got {value!r:.60}") from None
        count = int(value)
    if count < least:
        raise ValueError(f"{name} must be at least {least}, got {count}")
    return count


def unknown(kind: str, name: str, known: Iterable[str]) -> ValueError:
    """The error for a name that does not exist, with the nearest one that does."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    return ValueError(f"unknown {kind} {name!r}; {hint}")


def show(value: Any) -> str:
    """A short text for a value: its numbers when they are few, otherwise its shape."""
    if not isinstance(value, jax.Array | np.ndarray) or is_traced(value):
        return repr(value)
    if value.size > 6:
        return f"<{'×'.join(map(str, value.shape))} values>"
    text = np.array2string(np.asarray(value), formatter={"float": "{:.4g}".format}, separator=", ")
    return " ".join(text.split())


@jax.custom_batching.custom_vmap
def batch_min(value: Array) -> Array:
    """The least value in the enclosing vmaps, so that one loop or branch serves the whole batch."""
    return value


@batch_min.def_vmap
def _(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return batch_min(value.min(axis=0)), False


def in_chunks(array: Array, most: int, mode: str = "constant") -> Float[Array, "chunks size ..."]:
    """Cut the first axis into equal chunks of at most `most` rows, padded as `mode` says."""
    chunks = -(-len(array) // most)
    size = -(-len(array) // chunks)
    padding = [(0, chunks * size - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding, mode).reshape(chunks, size, *array.shape[1:])


def resize(series: Any, steps: int) -> Any:
    """`series` cut to `steps`, or continued to that length with its last row."""
    xp: Any = jnp if is_traced(series) else np
    return xp.asarray(series)[np.minimum(np.arange(steps), len(series) - 1)]


def bucket(steps: int) -> int:
    """A length to pad a sequence to, so that sequences of many lengths share few compilations."""
    return max(64, 1 << (steps - 1).bit_length())
