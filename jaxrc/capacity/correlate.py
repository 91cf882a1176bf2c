"""The inner products of many polynomial terms with a few signals, by FFT over lags.

Terms that are time shifts of one another share one *pattern*, the shift whose newest factor is at
lag 0. One overlap-save cross-correlation of a pattern with the signals gives all its shifts, and
the sum over blocks of time is a matrix product at each frequency.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from jaxrc.core.arrays import matmul
from jaxrc.numerics.batching import in_chunks
from jaxrc.numerics.terms import PolynomialTable, Terms, factors, products

_BATCH = 64
"""Patterns at a time: enough for efficient matrix products, and few enough for the cache."""
_SEGMENT = 2**16
"""Steps at a time, which bounds the memory of a long run."""


class _Patterns(NamedTuple):
    """Batches of patterns' factors, and for each term its pattern's number and its shift."""

    rows: np.ndarray
    lags: np.ndarray
    pattern: np.ndarray
    shift: np.ndarray


@functools.lru_cache(maxsize=8)
def _patterns(terms: Terms, batch: int) -> _Patterns:
    variables = terms.variables
    shift = variables[:, 0] // terms.channels
    unshifted = np.where(variables >= 0, variables - (shift * terms.channels)[:, None], -1)
    pattern = (np.cumsum(shift == 0) - 1)[terms.find(unshifted)]
    batches = -(-(pattern.max() + 1) // batch)
    size = -(-(pattern.max() + 1) // batches)
    rows, lags = (
        np.resize(x, (batches, size, terms.degree))
        for x in factors(variables[shift == 0], terms.channels)
    )
    return _Patterns(rows, lags, pattern.astype(np.int32), shift)


def _fft_size(lags: int) -> int:
    """A power of 4, so that degrees with similar lags share one compiled loop."""
    return 4 ** max(4, math.ceil(math.log(2.5 * lags, 4)))


def correlate(
    terms: Terms,
    table: PolynomialTable,
    signals: Float[Array, "rows signals"],
    reduce: Callable[[Float[Array, "patterns lags signals"]], PyTree] = lambda sums: sums,
) -> PyTree:
    """Σₜ term(t)·signal(t) for each term and signal, where the signals are the table's last rows.

    `reduce` shrinks each batch of sums along its last axis before the next is computed.
    """
    parts = [
        _correlate(Terms(tuple(lags), terms.channels), table, signals, reduce)
        for _, lags in itertools.groupby(terms.lags, lambda pair: _fft_size(pair[1]))
    ]
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


def _correlate(terms: Terms, table: PolynomialTable, signals: Array, reduce: Callable) -> PyTree:
    reach, width = terms.reach, signals.shape[1]
    size = _fft_size(reach + 1)
    hop = size - reach

    # Signals are cut into plain blocks. Each block of a pattern starts `reach` steps earlier.
    starts = in_chunks(jnp.arange(-(-len(signals) // hop)), max(1, _SEGMENT // size))
    segments, blocks = starts.shape
    spare = segments * blocks * hop - len(signals)
    table = jnp.pad(table[:, -(len(signals) + reach) :], ((0, 0), (reach, spare)))
    window = hop * jnp.arange(segments * blocks)[:, None] + jnp.arange(size + reach)
    tables = table[:, window].reshape(len(table), segments, blocks, -1).swapaxes(0, 1)

    def spectrum_of_signals(segment: Array) -> Float[Array, "frequencies blocks 2*signals"]:
        padded = jnp.pad(segment, ((0, 0), (reach, 0), (0, 0)))
        spectrum = jnp.fft.rfft(padded, axis=1).transpose(1, 0, 2)
        return jnp.concatenate([spectrum.real, spectrum.imag], axis=2)

    signals = jnp.pad(signals, ((0, spare), (0, 0))).reshape(segments, blocks, hop, width)
    spectra = lax.map(spectrum_of_signals, signals)

    @jax.checkpoint
    def of_batch(chosen: tuple[Array, Array]) -> PyTree:
        count = len(chosen[0])

        def add_segment(total: Array, segment: tuple[Array, Array]) -> tuple[Array, None]:
            table, spectrum = segment
            own = jnp.fft.rfft(products(table, chosen, reach, size)).transpose(2, 0, 1)
            return total + matmul(jnp.concatenate([own.real, own.imag], axis=1), spectrum), None

        total = jnp.zeros((size // 2 + 1, 2 * count, 2 * width), table.dtype)
        total = lax.scan(add_segment, total, (tables, spectra))[0]
        real = total[:, :count, :width] + total[:, count:, width:]
        imaginary = total[:, :count, width:] - total[:, count:, :width]
        sums = jnp.fft.irfft(lax.complex(real, imaginary), size, axis=0)[: reach + 1]
        return reduce(sums.transpose(1, 0, 2))

    patterns = _patterns(terms, max(1, min(_BATCH, 2**22 // (size * width))))
    results = lax.map(of_batch, (patterns.rows, patterns.lags))
    return jax.tree.map(
        lambda x: x.reshape(-1, *x.shape[2:])[patterns.pattern, patterns.shift], results
    )
