"""Named arrays from NumPy, MATLAB and HDF5 files."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, matlab

SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nc")


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The numeric arrays inside groups, structs and record arrays, named by their paths."""
    if isinstance(value, Mapping):
        for key in value:
            if not key.startswith(("__", "#")):
                yield from _flattened(f"{name}/{key}".lstrip("/"), value.get(key))
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        yield from _flattened(
            name,
            {
                str(n): item
                for n, item in enumerate(np.ravel(value) if not isinstance(value, list) else value)
            },
        )
    elif isinstance(value, np.ndarray | h5py.Dataset):
        if value.dtype.names:
            yield from _flattened(name, {field: value[field] for field in value.dtype.names})
        elif value.dtype.kind in "biufc" and (value.size or 0) > 1:
            # MATLAB stores its matrices in HDF5 with the axes reversed.
            from_matlab = "MATLAB_class" in getattr(value, "attrs", ())
            yield name or "data", value[...].T if from_matlab else value[...]


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every numeric array with more than one value. Nothing is unpickled."""
    try:
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                return dict(_flattened("", file))
        if path.suffix.lower() == ".mat":
            return dict(_flattened("", loadmat(path, simplify_cells=True)))
        if path.suffix.lower() not in (".npy", ".npz"):
            raise ValueError("it has no HDF5 signature")
        with path.open("rb") as stream:
            return dict(_flattened("", np.load(stream, allow_pickle=False)))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, matlab.MatReadError) as error:
        raise ValueError(f"{path} cannot be read as a {path.suffix} file: {error}") from error
