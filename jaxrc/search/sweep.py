"""Evaluating a function of a reservoir over a grid."""

import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxrc.core.arrays import float_type, in_working_precision
from jaxrc.core.checks import NeedsValuesError, as_count
from jaxrc.core.parameters import cover, field_at, paths, replace, reseeded
from jaxrc.core.progress import progress_bar
from jaxrc.reservoirs.base import Reservoir
from jaxrc.search.batches import Job, Rows, local_workers, one_blas_thread, packed, run_packed
from jaxrc.search.grid import SINGLE, Grid, Table
from jaxrc.search.store import Store, digest

if TYPE_CHECKING:
    import xarray as xr

_log = logging.getLogger("jaxrc")
_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, NeedsValuesError)


class _Structure:
    """The points that share their structural values, and so one compilation."""

    def __init__(
        self,
        function: Callable,
        reservoir: Reservoir,
        grid: Grid,
        settings: dict,
        points: np.ndarray,
    ) -> None:
        self.grid, self.points = grid, points
        reservoir = replace(reservoir, **settings)
        self._seeded = functools.lru_cache(maxsize=64)(functools.partial(reseeded, reservoir))
        if "seed" in grid.values:
            reservoir = self._seeded(grid.values["seed"][0])
        ranges = {n: grid.values[n][np.unique(grid.positions(n, points))] for n in grid.continuous}
        self.job = Job(function, cover(reservoir, **ranges))

    def values(self, points: np.ndarray) -> Rows:
        """The arrays that tell these points' reservoirs apart."""
        grid, reservoir, found = self.grid, self.job.reservoir, {}
        if "seed" in grid.values:
            drawn = [self._seeded(grid.values["seed"][n]) for n in grid.positions("seed", points)]
            for path in paths(reservoir):
                field, value = field_at(reservoir, path)
                if value is not None and "key" in (
                    field.name,
                    *field.metadata.get("drawn_from", ()),
                ):
                    found[path] = np.stack([field_at(one, path)[1] for one in drawn])
        for name in grid.continuous:
            rows, shape = (
                grid.values[name][grid.positions(name, points)],
                field_at(reservoir, name)[1].shape,
            )
            found[name] = np.stack([np.broadcast_to(row, shape) for row in rows]).astype(
                float_type()
            )
        return found

    def _trying(self, action: Callable[[], Any]) -> Any:
        """`action()`, or None from the moment that the function proves untraceable."""
        try:
            return action() if self.job.traceable else None
        except _UNTRACEABLE as error:
            reason = str(error).splitlines()[0]
            _log.warning("The function cannot be traced, so it runs point by point: %s", reason)
            self.job.traceable = False

    def fingerprint(self) -> str:
        """What the function computes: its operations and data, or else its code and two results."""
        ends = [self.values(self.points[[n]]) for n in (0, -1)]
        if program := self._trying(lambda: self.job.program(ends[0])):
            return digest([program.digest, list(program.outputs)])
        code = getattr(getattr(self.job.function, "__code__", None), "co_code", b"")
        return digest([code, *(self.job(values, jax.enable_x64.value) for values in ends)])

    def batches(
        self, size: int | None, workers: int, done: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Rows]]:
        """The points and the values of each unfinished batch. Repeats fill up the last."""

        def first(count: int) -> Rows:
            return self.values(np.resize(self.points, count))

        def choose() -> int:
            if size is None and first(1):
                return self.job.batch_size(first, len(self.points), workers)
            count = min(size or 1, len(self.points)) if first(1) else 1
            self.job.program(first(count))
            return count

        if done[self.points].all():
            return
        count = self._trying(choose) or 1
        for start in range(0, len(self.points), count):
            if not done[points := self.points[start : start + count]].all():
                yield points, self.values(np.resize(points, count))


def _completed(
    executor: futures.Executor, calls: Iterator[tuple], window: int
) -> Iterator[tuple[np.ndarray, Rows]]:
    """Results as they finish, with at most `window` batches in flight."""
    pending: dict[futures.Future, np.ndarray] = {}
    try:
        while True:
            for points, *call in itertools.islice(calls, window - len(pending)):
                pending[executor.submit(*call)] = points
            if not pending:
                return
            for future in futures.wait(pending, return_when=futures.FIRST_COMPLETED).done:
                yield pending.pop(future), future.result()
    finally:
        for future in pending:
            future.cancel()
        executor.shutdown(wait=False)


def sweep(
    function: Callable[[Any], Any],
    reservoir: Reservoir,
    points: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    store: str | os.PathLike | None = None,
    client: Any = None,
    batch: int | None = None,
    progress: bool = True,
) -> "xr.DataArray | xr.Dataset":
    """Evaluate `function(reservoir)` at each point, on all cores or all local devices.

    Args:
        function: Returns an array, which gives a DataArray, or several (a dictionary, `Scores`),
            which give a Dataset. A diverged point is NaN, and `attrs["diverged"]` counts them.
        points: {dotted path: values} for every combination, or a list of {path: value}. The axis
            "seed" draws the reservoir again from `jax.random.key(seed)`.
        store: A NetCDF file for finished batches. The same sweep resumes from it.
        client: A Dask client, to run on its workers.
        batch: Points in each vmapped call. By default it is chosen for speed and memory.
    """
    if not isinstance(reservoir, Reservoir):
        raise TypeError(f"reservoir must be an rc.Reservoir, got {type(reservoir).__name__}")
    reservoir, x64 = in_working_precision(reservoir), jax.enable_x64.value
    grid, batch = Grid(reservoir, points), None if batch is None else as_count("batch", batch, 1)
    structures = [_Structure(function, reservoir, grid, *group) for group in grid.structures()]
    table, file = Table(grid), None
    if store is not None:
        fingerprints = {
            "precision": str(float_type()),
            "grid": digest([list(grid.dimension.items()), grid.values]),
            "reservoir": digest(reservoir),
            "function": digest([structure.fingerprint() for structure in structures]),
        }
        file = Store(store, fingerprints)
        file.load(table)

    if client is None:
        workers = local_workers()
        executor, window = futures.ThreadPoolExecutor(workers), 2 * workers
    else:
        # A queueing system may not have started its workers yet, so plenty of work is submitted.
        workers = max(sum(client.nthreads().values()), 1)
        executor, window = client.get_executor(pure=False), max(2 * workers, 256)

    def calls() -> Iterator[tuple]:
        for structure in structures:
            job: Callable | None = None
            for members, values in structure.batches(batch, workers, table.done):
                job = job or (
                    structure.job
                    if client is None
                    else functools.partial(run_packed, packed(structure.job))
                )
                yield members, job, values, x64

    before = int(table.done.sum())
    try:
        with one_blas_thread(), progress_bar(len(table.done), "sweep", progress, before) as bar:
            for members, results in _completed(executor, calls(), window):
                table.record(
                    members, {name: rows[: len(members)] for name, rows in results.items()}
                )
                bar.update(len(members))
                if file:
                    file.save(table, unhurried=True)
    finally:
        if file and table.done.sum() > before:
            file.save(table)

    table.columns = table.columns or {SINGLE: np.full(len(table.done), np.nan)}
    result = table.dataset()
    if failed := result.attrs["diverged"]:
        _log.warning(
            "%d of %d points diverged or were refused, and are NaN", failed, len(table.done)
        )
    return result[SINGLE].assign_attrs(result.attrs) if list(result) == [SINGLE] else result
