"""What a sweep's function returns, by name, and the table in which it is collected."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from jaxrc.search.grid import Grid

if TYPE_CHECKING:
    import xarray as xr

Rows = dict[str, np.ndarray]
"""For each result, an array with one row for each of some points."""
SINGLE = "value"
"""The name of a function's only result."""


class Outcome(NamedTuple):
    """What a batch or a plain call gave: results, or the reason why there are none."""

    rows: Rows
    reason: str = ""


def named(result: PyTree, axes: Collection[str], stored: bool) -> dict[str, Any]:
    """A function's result as a flat mapping, under names that a dataset with `axes` can hold."""
    leaves = jax.tree.leaves_with_path(result)
    if not leaves:
        raise TypeError(f"the function must return numbers, got {result!r:.60}")
    found, taken = {}, {*axes, "done", "reason"}
    for path, leaf in leaves:
        name = jax.tree_util.keystr(path, simple=True, separator="_") or SINGLE
        names = {name, *_own_axes(name, np.ndim(leaf))}
        if twice := names & taken:
            raise ValueError(
                f"two results or axes would be named {min(twice)!r}: rename the result {name!r}"
            )
        if stored and "/" in name:
            raise ValueError(f"a store cannot hold a name with a slash: rename the result {name!r}")
        found[name] = leaf
        taken |= names
    return found


def _own_axes(name: str, count: int) -> list[str]:
    return [f"{name}_{axis}" for axis in range(count)]


def padded(rows: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`rows`, filled up with NaN until each is at least as large as a row of `like`."""
    extra = np.maximum(np.subtract(like.shape[1:], rows.shape[1:]), 0)
    widths = [(0, 0), *((0, n) for n in extra)]
    return np.pad(rows, widths, constant_values=np.nan) if extra.any() else rows


def inexact(rows: np.ndarray) -> np.ndarray:
    """`rows` in a type that has NaN."""
    return rows if rows.dtype.kind in "fc" else rows.astype(float)


def per_row(flags: np.ndarray) -> np.ndarray:
    """Whether all flags of each row are set."""
    return np.all(flags, axis=tuple(range(1, flags.ndim)))


class Results:
    """The results so far. Every array has one row for each point of the grid.

    Attributes:
        columns: The values of each result. Shapes that depend on the structure are padded with NaN.
        finite: For each result, where the function returned only finite numbers.
        reasons: Why a point failed, and "" if it did not.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid, self.done = grid, np.zeros(grid.size, bool)
        self.reasons = np.full(grid.size, "", object)
        self.columns: Rows = {}
        self.finite: Rows = {}

    def record(self, points: np.ndarray, results: Mapping[str, np.ndarray], reason: Any) -> None:
        """Enter some points. Rows beyond them only filled up their batch."""
        for name, rows in results.items():
            rows = inexact(rows[: len(points)])
            if name not in self.columns:
                self.columns[name] = np.full((self.grid.size, *rows.shape[1:]), np.nan, rows.dtype)
                self.finite[name] = np.zeros(self.grid.size, bool)
            column = padded(self.columns[name], rows)
            column = self.columns[name] = column.astype(np.result_type(column, rows), copy=False)
            column[points] = padded(rows, column)
            self.finite[name][points] = per_row(np.isfinite(rows))
        self.reasons[points], self.done[points] = reason, True

    def dataset(self) -> "xr.Dataset":
        """The results with labelled axes."""
        import xarray as xr  # Slow to import, and only sweeps need it.

        axes, shape = list(self.grid.sizes), self.grid.shape
        variables = {
            name: (axes + _own_axes(name, rows.ndim - 1), rows.reshape(*shape, *rows.shape[1:]))
            for name, rows in self.columns.items()
        }
        coordinates = {**self.grid.labels(), "reason": (axes, self.reasons.reshape(shape))}
        return xr.Dataset(variables, coordinates, {"diverged": int((self.reasons != "").sum())})
