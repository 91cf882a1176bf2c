"""The points of a sweep, and the table of their results."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrc.core.checks import as_floats, as_numbers, unknown
from jaxrc.core.parameters import field_at, is_continuous, paths
from jaxrc.reservoirs.base import Reservoir

if TYPE_CHECKING:
    import xarray as xr

MOST_POINTS = 10_000_000
SINGLE = "value"
"""The name of a function's only result."""


class Grid:
    """Points numbered in C order: every combination of some axes, or a list of points.

    Attributes:
        values: For each name, the values along its dimension.
        continuous: The names that are vmapped. The rest, apart from "seed", set the structure.
    """

    def __init__(self, reservoir: Reservoir, points: Mapping[str, Any] | Sequence[Mapping]) -> None:
        given = points if isinstance(points, Mapping) else _by_name(points)
        if not given:
            raise ValueError("a sweep needs at least one parameter and one point")
        known = [path for path in paths(reservoir) if path.split(".")[-1] != "key"] + ["seed"]
        for name in given:
            if name not in known:
                raise unknown("parameter", name, known)
        self.continuous = [n for n in given if n != "seed" and is_continuous(reservoir, n)]
        self.values = {name: self._axis(reservoir, name, axis) for name, axis in given.items()}
        self.dimension = {name: name if given is points else "point" for name in given}
        self.sizes = {self.dimension[name]: len(axis) for name, axis in self.values.items()}
        self.shape = tuple(self.sizes.values())
        if math.prod(self.shape) > MOST_POINTS:
            raise ValueError(
                f"{math.prod(self.shape):,} points are past the limit of {MOST_POINTS:,}"
            )

    def _axis(self, reservoir: Reservoir, name: str, axis: Any) -> Any:
        if (
            isinstance(axis, str | Mapping)
            or not hasattr(axis, "__len__")
            or getattr(axis, "ndim", 1) == 0
            or not len(axis)
        ):
            raise ValueError(f"{name} needs a list of values to sweep, got {axis!r}")
        if name not in self.continuous:
            return axis.tolist() if hasattr(axis, "tolist") else list(axis)
        as_floats(name, axis)
        values, shape = as_numbers(name, axis), np.shape(field_at(reservoir, name)[1])
        if values.shape[1:] not in ((), shape):
            raise ValueError(
                f"each value of {name} must have shape {shape}, got {values.shape[1:]}"
            )
        return values

    def positions(self, name: str, points: Any) -> Any:
        """Where some points lie along the dimension of `name`."""
        return np.unravel_index(points, self.shape)[list(self.sizes).index(self.dimension[name])]

    def structures(self) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        """Each combination of structural values, and its points."""
        names = [name for name in self.values if name not in (*self.continuous, "seed")]
        points = np.arange(math.prod(self.shape))
        codes = np.zeros_like(points)
        for name in names:
            kinds = np.unique([repr(value) for value in self.values[name]], return_inverse=True)[1]
            codes = np.unique(
                codes * len(kinds) + kinds[self.positions(name, points)], return_inverse=True
            )[1]
        for code in range(codes.max() + 1):
            members = points[codes == code]
            yield {n: self.values[n][self.positions(n, members[0])] for n in names}, members

    def labels(self) -> dict[str, tuple[str, np.ndarray]]:
        """The coordinates for xarray. Vectors are numbered, and other objects written out."""
        found = {}
        for name, axis in self.values.items():
            if name in self.continuous:
                labels = axis if axis.ndim == 1 else np.arange(len(axis))
            else:
                numeric = all(isinstance(value, int | float | np.number) for value in axis)
                labels = np.array(axis if numeric else list(map(str, axis)))
            found[name] = self.dimension[name], labels
        return found


def _by_name(points: Sequence[Mapping]) -> dict[str, list]:
    if not isinstance(points, Sequence) or not all(isinstance(p, Mapping) for p in points):
        raise TypeError("points must be {name: values}, or a list of {name: value}")
    for number, point in enumerate(points):
        if set(point) != set(points[0]):
            raise ValueError(
                f"point {number} sets {list(point)}, but point 0 sets {list(points[0])}"
            )
    return {name: [point[name] for point in points] for name in (points[0] if points else ())}


class Table:
    """The results so far: for each name, an array with one row for each point."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.done = grid, np.zeros(math.prod(grid.shape), bool)
        self.columns: dict[str, np.ndarray] = {}

    def record(self, points: np.ndarray, results: Mapping[str, np.ndarray]) -> None:
        """Enter a batch. Results whose shape depends on the structure are padded with NaN."""
        for name, rows in results.items():
            if name in (*self.grid.values, *self.grid.sizes, "done"):
                raise ValueError(
                    f"the function's result {name!r} has the name of an axis: rename it"
                )
            dtype = rows.dtype if rows.dtype.kind in "fc" else float
            column = self.columns.get(name)
            if column is None:
                column = np.full((len(self.done), *rows.shape[1:]), np.nan, dtype)
            extra = np.maximum(np.subtract(rows.shape, column.shape), 0)
            if extra.any():
                column = np.pad(column, [(0, n) for n in extra], constant_values=np.nan)
            place: Any = (points, *map(slice, rows.shape[1:]))
            column[place] = rows
            self.columns[name] = column
        self.done[points] = True

    def diverged(self) -> int:
        """How many finished points have a result that is all NaN, where other points have one."""
        missing = [
            np.isnan(c[self.done]).all(axis=tuple(range(1, c.ndim))) for c in self.columns.values()
        ]
        telling = [rows for rows in missing if not rows.all()]
        return int(np.any(telling, axis=0).sum() if telling else self.done.sum())

    def dataset(self) -> "xr.Dataset":
        """The results with labelled axes."""
        import xarray as xr  # Slow to import, and only sweeps need it.

        variables = {
            name: (
                [*self.grid.sizes, *(f"{name}_{axis}" for axis in range(column.ndim - 1))],
                column.reshape(*self.grid.shape, *column.shape[1:]),
            )
            for name, column in self.columns.items()
        }
        return xr.Dataset(variables, self.grid.labels(), {"diverged": self.diverged()})
