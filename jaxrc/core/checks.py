"""The boundary: what users pass becomes checked arrays here."""

import difflib
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrc.core.arrays import float_type, is_traced


class NeedsValuesError(TypeError):
    """Something that is decided from values was asked for under jit, vmap or grad."""


def as_numbers(name: str, value: Any) -> np.ndarray:
    """Real numbers on the host, in float64."""
    if is_traced(value):
        raise NeedsValuesError(f"{name} must be concrete here, not traced by jit, vmap or grad")
    if any(map(np.ma.is_masked, value if isinstance(value, list | tuple) else [value])):
        index = np.argwhere(np.ma.getmaskarray(np.ma.array(value)))[0].tolist()
        raise ValueError(f"{name} must have no gaps, but {name}{index or ''} is masked")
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


def require(holds: Any, message: str | Callable[[], str]) -> None:
    """Raise a ValueError unless all of `holds` is true. Traced values cannot be checked."""
    if not is_traced(holds) and not np.all(holds):
        raise ValueError(message if isinstance(message, str) else message())


def unknown(kind: str, name: str, known: Iterable[str]) -> ValueError:
    """The error for a name that does not exist, with the nearest one that does."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    return ValueError(f"unknown {kind} {name!r}; {hint}")
