"""Measuring the information processing capacity of Dambre et al."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxrc.capacity.correlate import correlate
from jaxrc.capacity.recording import (
    Whitened,
    as_recording,
    centred,
    require_independent,
    shrinkage,
    whiten,
)
from jaxrc.capacity.result import MOST_PROJECTIONS, Capacity
from jaxrc.core.arrays import Scalar, columns, matmul
from jaxrc.core.checks import as_count, as_floats, unknown
from jaxrc.core.random import as_key, uniform
from jaxrc.numerics import polynomials
from jaxrc.numerics.least_squares import as_ridge
from jaxrc.numerics.terms import Table, Terms, as_lags
from jaxrc.reservoirs.base import Reservoir
from jaxrc.running.run import run
from jaxrc.training.readout import DEFAULT_RIDGE

_SHUFFLES = 10


def project(
    terms: Terms, table: Table, states: Array, shrink: Array | None = None, keep: bool = True
) -> tuple[Float[Array, " terms"], Float[Array, "terms nodes"] | None, Float[Array, " terms"]]:
    """Each centred unit term's capacity, its projections on orthonormal `states`, and its luck.

    Luck is the capacity that the term would have by chance, over that of an average term. It is
    large where an outlier of the term meets an outlier of the states.
    """
    rows, ones = len(states), jnp.ones_like(states[:, :1])

    def reduce(sums: Array) -> tuple:
        overlap = sums[..., 1:] if shrink is None else matmul(sums[..., 1:], shrink)
        return sums[..., 0], (overlap**2).sum(axis=-1), sums[..., 1:] if keep else None

    total, explained, overlaps = correlate(terms, table, jnp.hstack([ones, states]), reduce)
    leverage = lax.stop_gradient((states**2).sum(axis=1, keepdims=True))
    leverage /= jnp.maximum(leverage.mean(), 1 / rows**2)
    squares, weighted = correlate(terms, table**2, jnp.hstack([ones, leverage])).T
    spread = squares - total**2 / rows
    varies = spread > 1e-4 * squares
    inverse = varies / jnp.where(varies, spread, 1)
    projections = (
        overlaps * (varies * lax.rsqrt(jnp.where(varies, spread, 1)))[:, None] if keep else None
    )
    return explained * inverse, projections, weighted * inverse


def chance(whitened: Whitened) -> Scalar:
    """Twice the capacity that an unrelated term exceeds once in a thousand."""
    from scipy.special import chdtri  # Slow to import.

    rows, nodes = whitened.columns.shape
    quantiles = jnp.asarray(chdtri(np.arange(nodes + 1).clip(1), 1e-3))
    return 2 * quantiles[whitened.rank] / rows


def _shuffled_threshold(terms: Terms, table: Table, states: Array, shrink: Array | None) -> Array:
    """1.5 times the largest capacity of each degree that shuffled inputs reach."""

    def shuffled(key: PRNGKeyArray) -> Array:
        raw = project(terms, jax.random.permutation(key, table, axis=1), states, shrink, False)[0]
        return jax.ops.segment_max(raw, terms.degrees, terms.degree + 1)

    largest = lax.map(shuffled, jax.random.split(jax.random.key(0), _SHUFFLES)).max(axis=0)
    return 1.5 * largest[terms.degrees]


@eqx.filter_jit
def _measure(
    states: Array,
    inputs: Array,
    terms: Terms,
    start: int,
    ridge: Scalar | None,
    rule: Any,
    basis: str,
) -> Capacity:
    inputs = columns(inputs)
    if basis == "legendre":
        family = polynomials.legendre(terms.degree, terms.channels)
    else:
        family = polynomials.orthonormal(terms.degree, inputs[start - terms.reach :])
    table, whitened = family.table(inputs), whiten(states[start:])
    shrink = None if ridge is None else shrinkage(whitened.transform, ridge)
    keep = len(terms) * states.shape[1] <= MOST_PROJECTIONS
    raw, projections, luck = project(terms, table, whitened.columns, shrink, keep)
    if not isinstance(rule, str):
        threshold = jnp.broadcast_to(rule, raw.shape)
    elif rule == "shuffle":
        threshold = _shuffled_threshold(
            terms, *lax.stop_gradient((table, whitened.columns, shrink))
        )
    else:
        threshold = chance(whitened) * jnp.maximum(1, lax.stop_gradient(luck) / 1.3)
    raw = jnp.where(jnp.isfinite(states[start:]).all(), raw, jnp.nan)
    ridge = jnp.zeros((), raw.dtype) if ridge is None else ridge
    rows = len(states) - start
    return Capacity(
        raw, threshold, whitened.rank, ridge, projections, whitened.transform, terms, rows
    )


def ipc(
    states: ArrayLike,
    inputs: ArrayLike,
    lags: Mapping[int, int],
    washout: int = 0,
    ridge: Any = 0,
    *,
    threshold: str | float = "chi2",
    basis: str = "orthonormal",
) -> Capacity:
    """The capacities of any state matrix that was driven by i.i.d. input.

    Args:
        states: Shape (time, nodes). Row t has seen input t.
        inputs: Shape (time,) or (time, channels), of any range and distribution.
        lags: The number of lags for each degree: {1: 50, 2: 20} measures degree 2 over lags 0 to
            19. At most 2,000,000 terms.
        washout: Rows to leave out, at least those whose past the lags would overrun.
        ridge: The ridge of each term's regression.
        threshold: "chi2", "shuffle" (eleven times the work), or a number.
        basis: "orthonormal" for these very inputs, or "legendre" for uniform input on [−1, 1].

    Raises:
        CorrelatedInputError: If the inputs are far from independent.
    """
    cutoffs = as_lags(lags)
    reach = Terms(cutoffs).reach
    if basis not in ("orthonormal", "legendre"):
        raise unknown("basis", basis, ("orthonormal", "legendre"))
    if isinstance(threshold, str) and threshold not in ("chi2", "shuffle"):
        raise unknown("threshold", threshold, ("chi2", "shuffle"))
    rule = threshold if isinstance(threshold, str) else as_floats("threshold", threshold)
    penalty = None if isinstance(ridge, int | float) and ridge == 0 else as_ridge(ridge)[0]
    matrix, series, start = as_recording(centred(states), inputs, washout, reach)
    terms = Terms(cutoffs, series.size // len(series))
    require_independent(series, reach)
    return _measure(matrix, series, terms, start, penalty, rule, basis)


def probe(
    reservoir: Reservoir, steps: int, key: PRNGKeyArray, channels: int = 1
) -> Float[Array, "steps *channels"]:
    """I.i.d. uniform input on [−1, 1] for `reservoir`, with `channels` if it takes them."""
    accepted = getattr(reservoir, "accepts", None) or (channels,)
    channels = channels if channels in accepted else accepted[0]
    with jax.ensure_compile_time_eval():
        return uniform(as_key(key), (steps,) if channels == 1 else (steps, channels), -1, 1)


def measure_ipc(
    reservoir: Reservoir,
    lags: Mapping[int, int],
    *,
    key: PRNGKeyArray,
    steps: int = 40_000,
    washout: int = 1000,
    ridge: Any = None,
    threshold: str | float = "chi2",
) -> Capacity:
    """Drive `reservoir` with uniform input on [−1, 1], and measure `ipc` in the Legendre basis.

    Args:
        steps: The number of rows after the washout.
        ridge: By default the readout's, 1e-6 for every 5000 rows, so that the result is the
            capacity that `evaluate` can use. With 0 it includes directions too faint for that
            readout, and for float32.
    """
    start = max(as_count("washout", washout), Terms(as_lags(lags)).reach)
    inputs = probe(reservoir, start + as_count("steps", steps, 1), key)
    states = run(reservoir, inputs)
    ridge = DEFAULT_RIDGE * steps / 5000 if ridge is None else ridge
    return ipc(states, inputs, lags, start, ridge, threshold=threshold, basis="legendre")


@eqx.filter_jit
def _memory(states: Array, inputs: Array, terms: Terms, start: int) -> Array:
    table = polynomials.orthonormal(1, columns(inputs)).table(columns(inputs))
    raw = project(terms, table, whiten(states[start:]).columns, keep=False)[0]
    return raw.reshape(-1, *inputs.shape[1:])


def linear_memory(
    states: ArrayLike, inputs: ArrayLike, lags: int, washout: int = 0
) -> Float[Array, "lags *channels"]:
    """The share of the input's variance at each lag, from 0, that a linear readout recovers.

    The input may be correlated. Neighbouring lags then share their information, so the curve is
    best read beside the input's squared `autocorrelation`, and its sum is no capacity.
    """
    lags = as_count("lags", lags, 1)
    matrix, series, start = as_recording(centred(states), inputs, washout, lags - 1)
    return _memory(matrix, series, Terms(((1, lags),), series.size // len(series)), start)
