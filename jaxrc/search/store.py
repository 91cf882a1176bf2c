"""A sweep's results in one NetCDF file, from which it can resume."""

import contextlib
import hashlib
import io
import json
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrc.core.arrays import float_type
from jaxrc.core.atomic import atomically, writable
from jaxrc.search.grid import Grid
from jaxrc.search.identity import changed_values, same_labels
from jaxrc.search.results import Results, per_row
from jaxrc.search.workers import KILLED

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 2
_ADVICE = "choose another path, or delete it to start again"


class Store:
    """The file at `path`, for the sweep that `identity.describe` gave this description of."""

    def __init__(self, path: str | os.PathLike, description: dict[str, dict[str, Any]]) -> None:
        self.path, self._description, self._due = writable(path), description, 0.0

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other sweeps out. The system frees the lock if this process is killed."""
        import filelock

        file = self.path.resolve()
        name = hashlib.sha256(os.fsencode(file.name)).hexdigest()[:12]  # Its own may be too long.
        try:
            lock = filelock.FileLock(file.with_name(f".jaxrc-{name}.lock")).acquire(timeout=0)
        except filelock.Timeout:
            raise BlockingIOError(
                f"another sweep is writing {self.path}: wait for it, or choose another path"
            ) from None
        with lock:
            yield

    def refusal(self, what: str) -> ValueError:
        """The error for a file of a sweep that differs in `what`."""
        return ValueError(f"{self.path} belongs to a sweep with another {what}: {_ADVICE}")

    def _read(self) -> "xr.Dataset":
        import xarray as xr

        try:
            saved = xr.load_dataset(self.path, engine="h5netcdf")
            version, _ = saved.attrs["jaxrc_sweep_format"], saved["done"]
            # Version 1 has only digests of these, which no other release can compute.
            described = json.loads(saved.attrs.get("jaxrc_sweep", "{}"))
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(f"{self.path} exists and is not a sweep store: {_ADVICE}") from error
        if version > FORMAT:
            raise ValueError(f"{self.path} has store format {version}, and needs a newer jaxrc")
        if (precision := saved.attrs.get("fingerprint_precision")) != str(float_type()):
            raise self.refusal(f"precision ({precision})")
        for what, values in self._description.items():
            if changed := changed_values(described.get(what, {}), values):
                raise self.refusal(f"{what} (in {', '.join(changed)})")
        return saved

    def _in_order_of(self, grid: Grid, saved: "xr.Dataset") -> "xr.Dataset":
        """`saved` laid out as `grid` is, however it was sorted or transposed since."""
        labels = grid.labels()
        if dict(saved["done"].sizes) != grid.sizes or set(labels) != {
            name for name in saved.coords if set(saved[name].dims) & set(grid.sizes)
        } - {"done", "reason"}:
            raise self.refusal("grid")
        for axis in grid.sizes:
            names = [name for name in labels if grid.dimension[name] == axis]
            old = np.lexsort([saved[name].values for name in names])
            new = np.lexsort([labels[name][1] for name in names])
            saved = saved.isel({axis: old[np.argsort(new)]})
        for name, (_, values) in labels.items():
            if not same_labels(saved[name].values, values):
                raise self.refusal(f"grid (in {name})")
        return saved.transpose(*grid.sizes, ...)

    def load(self, results: Results) -> None:
        """Enter the finished points, if the file exists."""
        if not self.path.exists():
            return
        grid = results.grid
        saved = self._in_order_of(grid, self._read())
        reasons = saved["reason"].values.ravel() if "reason" in saved.coords else results.reasons
        # A worker may have died of its machine's limits, so those points are tried again.
        done = np.flatnonzero(saved["done"].values.ravel() & (reasons != KILLED))
        rows = {
            str(name): array.values.reshape(-1, *array.shape[len(grid.shape) :])[done]
            for name, array in saved.data_vars.items()
        }
        results.record(done, rows, reasons[done])
        for name, values in rows.items():  # Padding is no failure.
            results.finite[name][done] = ~per_row(~np.isfinite(values))

    def save(self, results: Results) -> None:
        """Replace the file."""
        from xarray.backends import H5NetCDFStore

        began, grid = time.monotonic(), results.grid
        dataset = results.dataset().assign_coords(
            done=(list(grid.sizes), results.done.reshape(grid.shape))
        )
        dataset.attrs |= {
            "jaxrc_sweep_format": FORMAT,
            "jaxrc_sweep": json.dumps(self._description),
            "fingerprint_precision": str(float_type()),
        }
        # In memory, since HDF5 can crash the process when a write of its own fails. `to_netcdf`
        # would ask a Dask scheduler for a lock on the buffer, and fail.
        content = io.BytesIO()
        with H5NetCDFStore.open(content, mode="w", lock=False) as target:
            dataset.dump_to_store(target)
        with atomically(self.path) as draft:
            draft.write_bytes(content.getbuffer())
        self._due = began + 10 * (time.monotonic() - began)

    def save_if_due(self, results: Results) -> None:
        """Replace the file, unless writing would then take more than a tenth of the time."""
        if time.monotonic() >= self._due:
            self.save(results)
