"""A sweep's results in one NetCDF file, from which it can resume."""

import hashlib
import os
import time
from typing import Any

import jax
import numpy as np

from jaxrc.core.atomic import atomically, writable
from jaxrc.search.grid import Table

FORMAT = 1


def digest(tree: Any) -> str:
    """A fingerprint of arrays and plain values that is the same in every process."""
    leaves, structure = jax.tree.flatten(tree)
    sha = hashlib.sha256(str(structure).encode())
    for leaf in leaves:
        array = np.asarray(leaf)
        sha.update(repr(leaf).encode() if array.dtype == object else array.tobytes())
        sha.update(f"{array.dtype}{array.shape}".encode())
    return sha.hexdigest()


class Store:
    """The file at `path`, which belongs to the sweep with these `fingerprints`."""

    def __init__(self, path: str | os.PathLike, fingerprints: dict[str, str]) -> None:
        self.path, self._due = writable(path), 0.0
        self.attributes = {f"fingerprint_{name}": value for name, value in fingerprints.items()}

    def load(self, table: Table) -> None:
        """Enter the finished points, if the file exists."""
        import xarray as xr

        if not self.path.exists():
            return
        advice = "choose another path, or delete it to start again"
        try:
            saved = xr.load_dataset(self.path, engine="h5netcdf")
            version = saved.attrs["jaxrc_sweep_format"]
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(f"{self.path} exists and is not a sweep store: {advice}") from error
        if version > FORMAT:
            raise ValueError(f"{self.path} has store format {version}, and needs a newer jaxrc")
        for name, value in self.attributes.items():
            if saved.attrs.get(name) != value:
                what = name.removeprefix("fingerprint_")
                what += " (or its data, or the version of jaxrc or JAX)" * (what == "function")
                raise ValueError(f"{self.path} belongs to a sweep with another {what}: {advice}")
        done, axes = np.flatnonzero(saved["done"].values), len(table.grid.shape)
        rows = {
            str(n): v.values.reshape(-1, *v.shape[axes:])[done] for n, v in saved.data_vars.items()
        }
        table.record(done, rows)

    def save(self, table: Table, *, unhurried: bool = False) -> None:
        """Replace the file. If `unhurried`, only when that keeps writing to a tenth of the time."""
        began = time.monotonic()
        if unhurried and began < self._due:
            return
        grid = table.grid
        dataset = table.dataset().assign_coords(
            done=(list(grid.sizes), table.done.reshape(grid.shape))
        )
        with atomically(self.path) as draft:
            dataset.assign_attrs(self.attributes, jaxrc_sweep_format=FORMAT).to_netcdf(
                draft, engine="h5netcdf"
            )
        self._due = began + 10 * (time.monotonic() - began)
