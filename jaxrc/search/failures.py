"""Why points failed.

A traced call can only give NaN. A plain one names the cause, or else refines its step and succeeds.
"""

import collections
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from jaxrc.search.results import Results, per_row

RETURNED_NAN = "the function returned NaN"
_SAMPLE = 32
"""Enough to find a cause that a tenth of the failed points share, at the cost of a few batches."""


def reason_for(error: Exception) -> str:
    """The short reason of a failed run, or else the error's message."""
    return str(getattr(error, "reason", None) or error) or type(error).__name__


def tally(reasons: Iterable[str] | Mapping[str, int]) -> str:
    """The commonest reasons with their counts, in one line."""
    counts = [(r, n) for r, n in collections.Counter(reasons).most_common() if r]
    return "; ".join([f"{reason} ({n})" for reason, n in counts[:3]] + ["..."] * (len(counts) > 3))


def examine(results: Results, call_plainly: Callable[[np.ndarray], None]) -> None:
    """Give each point whose results are not finite a reason or, if a plain call can, a value.

    `call_plainly(points)` records their outcomes in `results`. Plain calls are slow, so of a large
    failed region only the edge, where a finer step may help, and a sample are called. The rest take
    the reason of the nearest of those, after "probably".
    """
    from scipy import ndimage

    shape, called = results.grid.shape, results.reasons != ""

    def call(points: np.ndarray) -> None:
        call_plainly(points)
        called[points] = True

    def telling(every: bool) -> list[str]:
        names = [name for name, where in results.finite.items() if every or where.any()]
        return names or list(results.finite)

    def finite(every: bool) -> np.ndarray:
        return np.all([results.finite[name] for name in telling(every)], axis=0)

    if not results.finite:
        return
    # A result that no point has may be meant to be NaN, as the error on an empty split is. One
    # plain call shows whether every result counts.
    probe = np.flatnonzero(finite(False) & ~finite(True) & ~called)[:1]
    call(probe)
    every = any(results.reasons[probe])

    waiting = np.flatnonzero(~finite(every) & ~called)
    chosen = evenly(waiting, _SAMPLE)
    while len(chosen):
        call(chosen)
        waiting = waiting[~called[waiting]]
        beside_a_value = ndimage.binary_dilation(finite(every).reshape(shape)).ravel()
        chosen = waiting[beside_a_value[waiting]]

    empty = np.any([per_row(np.isnan(results.columns[name])) for name in telling(every)], axis=0)
    results.reasons[called & empty & (results.reasons == "")] = RETURNED_NAN
    if len(waiting):
        known = (called & ~finite(every)).reshape(shape)
        places = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
        nearest = results.reasons.reshape(shape)[tuple(places)].ravel()[waiting]
        guesses = {r: r and f"probably: {r.removeprefix('probably: ')}" for r in set(nearest)}
        results.reasons[waiting] = [guesses[reason] for reason in nearest]


def evenly(points: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of some points, spread from the first to the last."""
    return points[np.linspace(0, len(points) - 1, min(most, len(points))).round().astype(int)]
