"""What a finite recording does to capacities: their bias, and their scatter over repeats.

To first order, the error of a capacity C is the mean over time of its *influence*,
(1 − C)·term² − residual², for a term of variance 1. Sums of influences over long windows give the
scatter of any sum of capacities, whatever the terms' tails and however the states are correlated
in time. That is done for the strongest terms. For the weak rest, Gaussian theory is enough.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Int

from jaxrc.core.arrays import Scalar, matmul
from jaxrc.numerics.terms import Terms

STRONGEST = 512
"""How many terms are followed row by row: a few for each node of a usual reservoir."""
FOLLOWED_ROWS = 8192
"""The rows on which they are followed, which fix an error to about a tenth of itself."""


class Fits(NamedTuple):
    """The strongest terms, with variance 1, and their residuals, on the recording's last rows."""

    positions: Int[Array, " strongest"]
    terms: Float[Array, "strongest rows"]
    residuals: Float[Array, "strongest rows"]
    leverages: Float[Array, " rows"]

    @property
    def held_out(self) -> Float[Array, "strongest rows"]:
        """Each row's squared error under the readout that was fitted without it.

        That error is the residual over 1 − leverage. Its variance is too large by the same factor,
        because so few rows fitted that readout, and is scaled back. A row that alone decides a
        direction, as a lone spike does, cannot be held out and gets the others' mean.
        """
        spare = 1 - self.leverages
        usable = spare > 1e-3
        squares = self.residuals**2 * usable / jnp.maximum(spare, 1e-3)
        return jnp.where(usable, squares, squares.sum(axis=1, keepdims=True) / usable.sum())


def unbiased(raw: Array, freedom: Scalar, rows: int) -> Array:
    """The adjusted R²: `raw` less what `freedom` degrees of freedom fit by chance."""
    return raw - (1 - raw) * freedom / (rows - 1 - freedom)


def stretch_sums(fits: Fits, values: Array, reach: int) -> Float[Array, "strongest stretches"]:
    """The influences summed over consecutive stretches, over √length. `values` are unbiased."""
    missed = 1 - values[fits.positions, None].clip(0, 1).astype(fits.terms.dtype)
    influence = missed * fits.terms**2 - fits.held_out
    # A window of four stretches outlasts the lags several times, unless under twelve would fit.
    rows = influence.shape[1]
    length = max(min(rows // 48, max(2 * reach, 16)), 1)
    whole = influence[:, : rows - rows % length].reshape(len(influence), -1, length)
    return whole.sum(axis=2) / length**0.5


def standard_errors(
    terms: Terms,
    rows: int,
    values: Array,
    threshold: Array,
    freedom: Scalar,
    top: Array,
    stretches: Array,
) -> tuple[Float[Array, " terms"], Float[Array, " degrees"], Scalar]:
    """The standard errors of each term, of each degree's sum and of the total.

    Args:
        values: The unbiased capacities.
        threshold: For the raw ones.
        top: The positions of the strongest terms.
        stretches: Their `stretch_sums`.
    """
    threshold = unbiased(threshold, freedom, rows)
    capacity, fitted_share = values.clip(0, 1), freedom / (rows - 1)
    overfit = 2 * fitted_share / (1 - fitted_share)
    variance = (1 - capacity) ** 2 * (4 * capacity + overfit) / rows

    # Centred sums over overlapping windows, whose squares add up to the variance of a mean.
    own, count = capacity[top, None], stretches.shape[1]
    overlap = sum(np.roll(np.eye(count), k, axis=0) for k in range(4)) - 4 / count
    windows = matmul(stretches, jnp.asarray(overlap / np.sqrt(4 * (count - 4) * rows), own.dtype))
    # Influences from fitted residuals misjudge the part that overfitting adds, by a known factor.
    windows *= jnp.sqrt((4 * own + overfit) / (4 * own + 4 * (1 - own) * fitted_share + 1e-30))
    variance = variance.at[top].set((windows**2).sum(axis=1))

    # A value near the threshold also jumps between itself and zero. Its scatter is a `slope` times
    # that of the estimate, which is correlated between terms, plus a part of its own.
    error = jnp.sqrt(variance)
    score = ((values - threshold) / (error + 1e-30)).clip(-10, 10)
    above, below, density = norm.cdf(score), norm.cdf(-score), norm.pdf(score)
    slope = above + threshold * density / (error + 1e-30) * (jnp.abs(score) < 10)
    counted = (
        values**2 * above * below
        + 2 * values * error * density * below
        + variance * (above - score * density - density**2)
    ).clip(0)
    alone = counted.at[top].add(-(slope**2 * variance)[top]).clip(0)

    groups = jnp.asarray(terms.degrees) == np.array([*dict(terms.lags), 0])[:, None]
    groups = groups.at[-1].set(True).astype(values.dtype)
    together = (matmul((groups * slope)[:, top], windows) ** 2).sum(axis=1)
    sums = jnp.sqrt(together + matmul(groups, alone))
    return jnp.sqrt(jnp.maximum(variance, counted)), sums[:-1], sums[-1]
