"""Finding the input and the states in a laboratory file."""

import dataclasses
import fnmatch
import logging
import os
import re
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxrc.core.checks import unknown

_UNIT = re.compile(r"\s*[\[(][^\])]*[\])]$")
_TIME = re.compile(
    r"(.*/)?(t|times?|timestamp|zeit|index|step|sample|elapsed)([ _]([mun]?s|sec|stamp|time))?",
    re.I,
)


@dataclasses.dataclass(frozen=True)
class Recording:
    """A reservoir's measured response.

    Attributes:
        names: The file's name for each column of `states`.
        notes: What was left out or turned, in words.
    """

    states: Float[np.ndarray, "time nodes"]
    inputs: Float[np.ndarray, "time *channels"]
    names: tuple[str, ...]
    notes: tuple[str, ...]


class _File:
    """A file's columns. A matrix `x` gives the columns `x:0`, `x:1` and so on."""

    def __init__(self, path: str | os.PathLike, decimal: str | None) -> None:
        # pandas, h5py and scipy.io are slow to import, and only files need them.
        from jaxrc.io.arrays import SUFFIXES, read_arrays
        from jaxrc.io.text import read_table

        self.path = Path(path)
        if not self.path.is_file():
            raise FileNotFoundError(f"there is no file {self.path}")
        if decimal not in (None, ".", ","):
            raise unknown("decimal mark", decimal, ("'.'", "','"))
        self.notes: list[str] = []
        self.lines: np.ndarray | None = None
        self.columns: dict[str, np.ndarray | str] = {}
        self.arrays: dict[str, np.ndarray] = {}
        if self.path.suffix.lower() in (".xls", ".xlsx", ".ods"):
            raise ValueError(f"{self.path} is a spreadsheet: save it as CSV")
        if self.path.suffix.lower() in SUFFIXES:
            self.arrays = read_arrays(self.path)
        else:
            self.columns, self.lines = read_table(self.path, decimal)
            if (gaps := self.lines[:-1][np.diff(self.lines) > 1] + 1).size:
                self.notes.append(
                    f"skipped as empty or comments: lines {_listed(gaps.astype(str).tolist())}"
                )
            if len(self.columns) > len(self.lines):
                self._turn_table()

    def _turn_table(self) -> None:
        if not all(name.isdigit() and not isinstance(v, str) for name, v in self.columns.items()):
            raise ValueError(
                f"{self.path} has more columns ({len(self.columns)}) than rows, so it looks "
                "transposed or cut short: each row must be one step"
            )
        self.arrays, self.columns, self.lines = (
            {"data": np.array(list(self.columns.values())).T},
            {},
            None,
        )

    def unpack(self, steps: int | None = None) -> "_File":
        """Cut the arrays into columns. Time is the axis of `steps` values, or else the longest."""
        for name, array in self.arrays.items():
            array = array.squeeze()
            axis = array.shape.index(steps if steps in array.shape else max(array.shape))
            matrix = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
            if axis:
                self.notes.append(f"{name} has shape {array.shape}; axis {axis} was taken as time")
            prefix = "" if len(self.arrays) == 1 and name == "data" else f"{name}:"
            names = [name] if array.ndim == 1 else [f"{prefix}{k}" for k in range(matrix.shape[1])]
            self.columns |= dict(zip(names, matrix.T, strict=True))
        if not self.columns:
            raise ValueError(f"{self.path} holds no series of numbers")
        return self

    def match(self, patterns: str) -> list[str]:
        """The columns that a list of names, numbers or wildcards picks, in the file's order."""
        names = list(self.columns)
        found: set[str] = set()
        for pattern in [patterns] if patterns in names else map(str.strip, patterns.split(",")):
            if pattern.startswith("!") and pattern not in names:
                found = (found or set(names)) - set(self.match(pattern[1:]))
                continue
            wild = pattern.lstrip("/").replace("[", "[[]")  # Brackets hold units, not sets.
            forms = (
                lambda n: n,
                lambda n: n.rsplit(":", 1)[0],
                lambda n: _UNIT.sub("", n),
                lambda n: n.replace("/", "."),
                lambda n: n.rsplit(":", 1)[0].replace("/", "."),
                lambda n: n.rsplit(":", 1)[0].split("/")[-1],
                str.lower,
            )
            matches = ([n for n in names if fnmatch.fnmatchcase(form(n), wild)] for form in forms)
            picked = next(filter(None, matches), None)
            if picked is None and pattern.isdigit() and int(pattern) < len(names):
                picked = [names[int(pattern)]]
            if picked is None:
                known = list(dict.fromkeys(n.rsplit(":", 1)[0] for n in names))[:40]
                raise unknown(f"column of {self.path}:", pattern, known)
            found.update(picked)
        return [name for name in names if name in found]

    def is_time(self, name: str) -> bool:
        """Whether a column only counts time: it never falls, and rises steadily or says so."""
        values = self.columns[name]
        named = _TIME.fullmatch(_UNIT.sub("", name))
        if isinstance(values, str):
            return bool(named)
        if np.iscomplexobj(values):
            return False
        rises = np.diff(values[np.isfinite(values)].astype(float))
        if len(rises) < 2 or not rises.any():
            return False
        if named and (rises >= 0).mean() > 0.95:
            return True
        return bool(
            (rises >= 0).all() and rises[: len(rises) // 2].any() and rises[len(rises) // 2 :].any()
        )

    def is_empty(self, name: str) -> bool:
        values = self.columns[name]
        return not isinstance(values, str) and bool(np.isnan(values).all())

    def without(self, names: list[str]) -> list[str]:
        """`names` less the time columns and those that were never recorded, with a note."""
        for reason, test in (("empty", self.is_empty), ("time", self.is_time)):
            if dropped := [name for name in names if test(name)]:
                self.notes.append(f"left out as {reason}: {_listed(dropped)}")
                names = [name for name in names if name not in dropped]
        return names

    def matrix(self, names: list[str]) -> np.ndarray:
        """The columns side by side, all finite."""
        found: list[np.ndarray] = []
        for name in names:
            values = self.columns[name]
            if isinstance(values, str):
                raise ValueError(values)
            if np.iscomplexobj(values):
                raise ValueError(f"{self.path}: {name!r} is complex; save its parts as columns")
            if (bad := np.flatnonzero(~np.isfinite(values))).size:
                place = f"row {bad[0]}" if self.lines is None else f"line {self.lines[bad[0]]}"
                raise ValueError(
                    f"{self.path}, {place}: column {name!r} is missing or not finite "
                    f"({values[bad[0]]}, {bad.size} in all). Dropping rows would break the lags, "
                    "so fill the gap, cut the file there, or leave the column out"
                )
            if found and len(values) != len(found[0]):
                raise ValueError(f"{self.path}: {names[0]!r} and {name!r} differ in length")
            found.append(values.astype(float))
        return np.stack(found, axis=1)

    def series(self, column: str | int | None) -> tuple[list[str], np.ndarray]:
        """The names and values of some columns; by default, of the only one that is not time."""
        names = list(self.columns) if column is None else self.match(str(column))
        if column is None and len(names) > 1:
            names = self.without(names) or names
            if len(names) > 1:
                raise ValueError(
                    f"{self.path} has several columns, so name one of {_listed(names)}"
                )
        values = self.matrix(names)
        return names, values[:, 0] if len(names) == 1 else values


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def read_series(
    path: str | os.PathLike, column: str | int | None = None, *, decimal: str | None = None
) -> Float[np.ndarray, "time *channels"]:
    """A series from a file. `column` is needed if there are several besides time.

    See `read_recording` for the formats and for how columns are named. Its notes are logged.
    """
    file = _File(path, decimal).unpack()
    values = file.series(column)[1]
    for note in file.notes:
        logging.getLogger("jaxrc").warning("%s: %s", file.path, note)
    return values


def read_recording(
    path: str | os.PathLike,
    input: str | int | None = None,
    states: str | None = None,
    *,
    input_file: str | os.PathLike | None = None,
    decimal: str | None = None,
) -> Recording:
    """Read states and their input from CSV, TSV, spaced text, NPY, NPZ, MAT or HDF5.

    Columns are picked by name (with or without a unit), by number from 0, by the path of an
    array, or by wildcards; commas join several, and ! leaves some out.
    Time columns and empty ones are never states.

    Args:
        input: The input's column. It may be left out if `input_file` has only one.
        states: The states' columns. By default, all others that are as long as the input.
        input_file: The file that holds the input, if it is another.
        decimal: "." or ",", for text in which the decimal mark is ambiguous.
    """
    file = _File(path, decimal)
    if input_file is None and input is None:
        raise ValueError("name the input's column, or give the input's file")
    source = (file if input_file is None else _File(input_file, decimal)).unpack()
    driven, inputs = source.series(input)
    if source is not file:
        file.unpack(len(inputs))
    names = list(file.columns) if states is None else file.match(states)
    length = {
        name: len(v) if not isinstance(v := file.columns[name], str) else len(inputs)
        for name in names
    }
    unequal = [name for name in names if length[name] != len(inputs)]
    if unequal and (states is not None or len(unequal) == len(names)):
        raise ValueError(
            f"the input has {len(inputs)} steps, but {unequal[0]!r} in {file.path} has "
            f"{length[unequal[0]]}"
        )
    if unequal:
        file.notes.append(f"left out as of another length: {_listed(unequal)}")
    names = file.without(
        [n for n in names if n not in unequal and not (source is file and n in driven)]
    )
    if not names:
        raise ValueError(f"no columns of {file.path} are left for the states")
    notes = file.notes + (source.notes if source is not file else [])
    return Recording(file.matrix(names), inputs, tuple(names), tuple(notes))
