"""The result of a capacity measurement."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrc.capacity.recording import shrinkage
from jaxrc.core.arrays import Scalar, matmul
from jaxrc.core.printing import show
from jaxrc.numerics.least_squares import as_ridge
from jaxrc.numerics.terms import Terms

MOST_PROJECTIONS = 2**25
"""Above this many terms times nodes, a result keeps the capacities alone."""


class Capacity(eqx.Module):
    """How well a linear readout of the states gives each polynomial of past inputs, from 0 to 1.

    `capacity[0, 0, 3]` is the value of P2(u₀)·P1(u₋₃). With several channels each factor is a
    pair, as in `capacity[(0, 0), (3, 1)]` for channel 0 now times channel 1 three steps ago.

    Attributes:
        raw: The capacity of each term as measured. Differentiable.
        threshold: For each term, the raw value that chance could reach.
        rank: The number of independent states, which bounds the total.
        ridge: The ridge of the regressions.
        steps: The number of rows that were used.
    """

    raw: Float[Array, " terms"]
    threshold: Float[Array, " terms"]
    rank: Int[Array, ""]
    ridge: Scalar
    projections: Float[Array, "terms nodes"] | None
    transform: Float[Array, "nodes nodes"]
    layout: Terms = eqx.field(static=True)
    steps: int = eqx.field(static=True)

    @property
    def lags(self) -> dict[int, int]:
        """The cut-offs, {degree: number of lags}."""
        return dict(self.layout.lags)

    @property
    def terms(self) -> list[tuple]:
        """The lags of each term's factors, in the order of `raw` and `values`."""
        return self.layout.labels

    @property
    @eqx.filter_jit
    def values(self) -> Float[Array, " terms"]:
        """The raw capacities, with those below the threshold set to zero."""
        return jnp.where(self.raw <= self.threshold, 0, self.raw)

    @property
    @eqx.filter_jit
    def total(self) -> Scalar:
        """The sum of the values."""
        return self.values.sum(axis=-1)

    @property
    @eqx.filter_jit
    def by_degree(self) -> dict[int, Scalar]:
        """The sum of the values of each degree."""
        values, degrees = self.values, self.layout.degrees
        sums = matmul(values, jnp.asarray(degrees[:, None] == list(self.lags), values.dtype))
        return dict(zip(self.lags, jnp.moveaxis(sums, -1, 0), strict=True))

    @property
    def memory(self) -> Float[Array, "lags *channels"]:
        """The linear memory curve: the values of degree 1, from lag 0."""
        if 1 not in self.lags:
            raise ValueError(f"lags={self.lags} measured no terms of degree 1")
        channels = self.layout.channels
        curve = self.values[..., : self.lags[1] * channels]
        return curve if channels == 1 else curve.reshape(*curve.shape[:-1], -1, channels)

    def __getitem__(self, term: Any) -> Scalar:
        return self.values[..., self.layout.position(term)]

    __iter__ = None

    def readable(self, positions: np.ndarray, ridge: Any) -> Float[Array, "chosen nodes"]:
        """What a readout at `ridge` recovers of some terms. Its Gram matrix is their confusion."""
        if self.projections is None:
            raise ValueError(
                f"this measurement kept its capacities alone, as terms times nodes exceed "
                f"{MOST_PROJECTIONS:,}; measure fewer terms for predictions or a confusion matrix"
            )
        return matmul(self.projections[positions], shrinkage(self.transform, as_ridge(ridge)[0]))

    def confusion(self, terms: Sequence | None = None) -> Float[Array, "chosen chosen"]:
        """Cₙⱼ of Eq. S12 for unit terms: the overlap of term n with the prediction of term j.

        Its diagonal holds the raw capacities. `terms` picks at most 10,000; by default, all.
        """
        found = range(len(self.layout)) if terms is None else list(map(self.layout.position, terms))
        if len(found) > 10_000:
            raise ValueError(f"a confusion matrix takes at most 10,000 terms, got {len(found):,}")
        readable = self.readable(np.array(found), self.ridge)
        return matmul(readable, readable.T)

    def __repr__(self) -> str:
        degrees = ", ".join(f"{degree}: {show(value)}" for degree, value in self.by_degree.items())
        return (
            f"Capacity(total={show(self.total)}, by_degree={{{degrees}}}, rank={show(self.rank)}, "
            f"lags={self.lags}, steps={self.steps})"
        )
