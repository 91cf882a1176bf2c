"""Showing values in a notebook."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxrc.core.arrays import is_traced


def show(value: Any) -> str:
    """A short text for a value: its numbers when they are few, otherwise its shape."""
    if not isinstance(value, jax.Array | np.ndarray) or is_traced(value):
        return repr(value)
    if value.size > 6:
        return f"<{'×'.join(map(str, value.shape))} values>"
    text = np.array2string(np.asarray(value), formatter={"float": "{:.4g}".format}, separator=", ")
    return " ".join(text.split())


class ShowsValues(eqx.Module):
    """A module that shows its values where Equinox shows `f64[]`."""

    def __repr__(self) -> str:
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr}
        shown = (f"{name}={show(value)}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"
