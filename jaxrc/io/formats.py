"""Reading each format, or a folder of files, into columns and arrays."""

import glob
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from jaxrc.io.column import Column, NoDataError
from jaxrc.io.text import read_table, read_text

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FIGURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".pdf", ".svg", ".eps")
_ARRAYS = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nc", ".nc4", ".cdf")


def _flattened(name: str, value: Any, groups: tuple = ()) -> Iterator[tuple[str, Any]]:
    """What lies inside groups, structs, cells and record arrays, named by its path."""
    if isinstance(value, list) and not all(isinstance(item, int | float | str) for item in value):
        value = dict(enumerate(value))
    elif getattr(getattr(value, "dtype", None), "names", None):
        value = {field: value[field] for field in value.dtype.names}
    if not isinstance(value, Mapping):
        yield name or "data", value
    elif not (isinstance(value, h5py.Group) and value in groups):  # A link may lead back up.
        for key in value:
            if not str(key).startswith(("__", "#")):
                yield from _flattened(f"{name}/{key}".strip("/"), value.get(key), (*groups, value))


def _lacks_source(dataset: h5py.Dataset) -> bool:
    """Whether a part of a virtual dataset is gone, for which HDF5 would give zeros."""
    here = Path(dataset.file.filename)
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        there = here if source.file_name == "." else here.parent / source.file_name
        if not there.is_file():
            return True
        with h5py.File(there) as file:
            if file.get(source.dset_name) is None:
                return True
    return False


def _arrays(path: Path, contents: Any) -> list[Column]:
    """Each array once, however many links lead to it."""
    found: dict[Any, Column] = {}
    for name, value in _flattened("", contents):
        stored = isinstance(value, h5py.Dataset)
        if (key := value if stored else name) in found:
            found[key].aliases += (name,)
        elif value is None or (stored and _lacks_source(value)):
            found[key] = Column(path, name, np.empty(0), unusable="unreadable or a broken link")
        else:
            value = value.toarray() if sparse.issparse(value) else value[()] if stored else value
            found[key] = array = Column(path, name, np.asarray(value).squeeze())
            if array.values.dtype.kind not in "biufc":
                array.unusable = "time" if array.values.dtype.kind in "mM" else "text"
            elif array.values.size < 2:
                array.unusable = "a single value"
    for array in found.values():  # A group, struct or cell array names all that it holds.
        array.aliases += tuple(array.name[: m.start()] for m in re.finditer("/", array.name))
    return list(found.values())


def _binary(path: Path) -> list[Column]:
    """The arrays of a binary file. Nothing is unpickled."""
    with path.open("rb") as stream:
        if path.suffix.lower() in (".npy", ".npz"):
            return _arrays(path, np.load(stream, allow_pickle=False))
        matlab, hdf5 = stream.read(6) == b"MATLAB", h5py.is_hdf5(path)
    if matlab or (path.suffix.lower() == ".mat" and not hdf5):
        from pymatreader import read_mat

        arrays = _arrays(path, read_mat(path))
        # Version 7.3 comes in an order that changes from run to run.
        return sorted(arrays, key=lambda array: _natural(array.name)) if hdf5 else arrays
    if path.suffix.lower() not in (".nc", ".nc4", ".cdf"):
        with h5py.File(path) as file:
            if "_NCProperties" not in file.attrs:
                return _arrays(path, file)
    import xarray as xr

    open_file, engine = (xr.open_datatree, "h5netcdf") if hdf5 else (xr.open_dataset, "scipy")
    with open_file(path, engine=engine, decode_times=False) as root:
        groups = root.to_dict() if hdf5 else {"": root}
        return _arrays(path, {name: dict(group.variables) for name, group in groups.items()})


def _natural(name: str) -> str:
    """A sort key that puts node2 before node10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _joined(
    sizes: dict[str, int], read_part: Callable[[str, list[str]], list[Column]], notes: list[str]
) -> list[Column]:
    """The columns of several files or sheets, as `part/column`."""
    found, usual = {}, np.median(list(sizes.values()))
    for label, size in sizes.items():
        own: list[str] = []
        try:
            found[label] = read_part(label, own)
        except ValueError as error:
            # A part far smaller than the others is a note about them, not a damaged node.
            if not isinstance(error, NoDataError) and 4 * size > usual:
                raise
            own.append(f"left out, as {error}")
        notes += [f"{label}: {note}" for note in own]
    for label, columns in found.items() if len(found) > 1 else ():
        for column in columns:
            column.aliases += (column.name, label, Path(label).stem)
            column.name = f"{label}/{column.name}"
    return [column for columns in found.values() for column in columns]


def _read_file(path: Path, decimal: str | None, notes: list[str]) -> list[Column]:
    if path.suffix.lower() in _FIGURES:
        raise NoDataError(f"{path} is a figure")
    if path.suffix.lower() not in _WORKBOOKS + _ARRAYS:
        return read_text(path, decimal, notes)
    try:
        with warnings.catch_warnings(action="ignore"):  # What they skip is listed as left out.
            if path.suffix.lower() in _ARRAYS:
                return _binary(path)
            sheets = pd.read_excel(path, None, header=None, na_filter=False, engine="calamine")
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise ValueError(f"{path} cannot be read as a {path.suffix} file: {error}") from error
    texts = {
        n: s.replace(r"\s+", " ", regex=True).to_csv(sep="\t", header=False, index=False)
        for n, s in sheets.items()
    }
    return _joined(
        {name: len(text) for name, text in texts.items()},
        lambda name, own: read_table(texts[name], path, decimal, own),
        notes,
    )


def files(path: Path) -> list[Path]:
    """The file itself, or those in a folder, or those that a pattern matches."""
    pattern = f"{glob.escape(str(path))}/*" if path.is_dir() else str(path).replace("[", "[[]")
    names = [str(path)] if path.is_file() else glob.glob(pattern) or glob.glob(str(path))
    if not (found := [Path(name) for name in sorted(names, key=_natural) if Path(name).is_file()]):
        raise FileNotFoundError(f"there is no file {'in ' * path.is_dir()}{path}")
    return found


def read(path: Path, decimal: str | None, notes: list[str]) -> list[Column]:
    """All that a file, folder or pattern holds. What is skipped is added to `notes`."""
    found = files(path)
    if found == [path]:
        return _read_file(path, decimal, notes)
    parts = {file.name: file for file in found}
    parts = parts if len(parts) == len(found) else {str(file): file for file in found}
    sizes = {name: file.stat().st_size for name, file in parts.items()}
    return _joined(sizes, lambda name, own: _read_file(parts[name], decimal, own), notes)
