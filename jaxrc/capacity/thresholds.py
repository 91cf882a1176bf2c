"""The raw capacity that a term could reach by chance."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrc.numerics.terms import PolynomialTable, Terms

_SHUFFLES = 10
_MOST_HIDDEN = 0.05
"""The true capacity that the threshold's safety margin may hide."""


def _raised(capacity: Array, factor: Array | float) -> Array:
    """`capacity` with its odds times `factor`: their product if small, and never above 1."""
    return factor * capacity / (1 + (factor - 1) * capacity)


def chi_squared(
    rank: Int[Array, ""], shape: tuple[int, ...], leverage: Float[Array, " terms"]
) -> Float[Array, " terms"]:
    """The threshold of Dambre et al.: twice what an unrelated term exceeds once in a thousand.

    On a short recording that margin would hide real capacities, and even pass 1. There it gives
    way to what such a term exceeds once in ten million, by the exact beta distribution.

    Args:
        shape: That of the states, (rows, nodes).
        leverage: How much more each term fits by chance than an average one.
    """
    from scipy.special import betainccinv, chdtri  # Slow to import.

    rows, nodes = shape
    ranks = np.arange(nodes + 1).clip(1, rows - 2)
    quantiles = [
        2 * chdtri(ranks, 1e-3) / rows,
        betainccinv(ranks / 2, (rows - ranks - 1) / 2, 1e-7),
    ]
    doubled, exact = jnp.asarray(np.array(quantiles))[:, rank]
    harmless = _MOST_HIDDEN + (1 - _MOST_HIDDEN) * rank / rows
    short = _raised(jnp.maximum(exact, harmless), jnp.maximum(1, leverage))
    # The doubling already covers a leverage of 1.3.
    return jnp.minimum(doubled * jnp.maximum(1, leverage / 1.3), short)


def shuffled(
    terms: Terms, table: PolynomialTable, measure: Callable[[PolynomialTable], Array]
) -> Float[Array, " terms"]:
    """1.5 times the most that `measure` gives each degree on shuffled inputs, as odds."""

    def once(key: PRNGKeyArray) -> Array:
        raw = measure(jax.random.permutation(key, table, axis=1))
        return jax.ops.segment_max(raw, terms.degrees, terms.degree + 1)

    largest = lax.map(once, jax.random.split(jax.random.key(0), _SHUFFLES)).max(axis=0)
    return _raised(largest[terms.degrees], 1.5)
