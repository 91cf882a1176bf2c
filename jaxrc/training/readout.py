"""From the factor of features and targets to a model, with the ridge given or chosen."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxrc.core.arrays import is_traced
from jaxrc.core.checks import as_floats, unknown
from jaxrc.numerics.least_squares import Factor, as_ridge, errors, ridge_path, solve

DEFAULT_RIDGE = 1e-6
"""Hülser et al.'s ζ. It penalises the sum of squared errors, not their mean."""


class Ridge(NamedTuple):
    """One ridge, or the candidates for it."""

    values: Float[Array, " *candidates"]
    positive: bool

    @property
    def is_chosen(self) -> bool:
        return self.values.ndim == 1

    @classmethod
    def parse(cls, ridge: Any) -> "Ridge":
        if isinstance(ridge, str):
            if ridge != "auto":
                raise unknown("ridge", ridge, ["auto"])
            ridge = np.logspace(-12, 4, 33)
        values = as_floats("ridge", ridge)
        if values.ndim != 1 or values.size == 0:
            return cls(*as_ridge(values))
        return cls(values, not is_traced(values) and as_ridge(np.asarray(values).min())[1])


@eqx.filter_jit
def readout(
    training: Factor, validation: Factor | None, shape: tuple[int, ...], ridge: Ridge
) -> tuple[Array, Array, Array]:
    """The weights, bias and ridge for targets of `shape`. Candidates compete on `validation`."""
    features = len(training.origin) - int(np.prod(shape))
    value = ridge.values
    if ridge.is_chosen:
        assert validation is not None
        fixed, held_out = lax.stop_gradient((training, validation))
        weights = ridge_path(fixed, features, lax.stop_gradient(value))
        mean = fixed.mean
        biases = mean[features:] - jnp.einsum(
            "f,rft->rt", mean[:features], weights, precision="highest"
        )
        scores = jax.vmap(errors, (None, 0, 0))(held_out, weights, biases).mean(axis=1)
        value = value[jnp.nanargmin(scores)]
    weights, bias = solve(training, features, value, ridge.positive)
    return weights.reshape(features, *shape), bias.reshape(shape), value
