"""Finding the input and the states in a laboratory file."""

import dataclasses
import fnmatch
import logging
import os
import re
from itertools import groupby
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxrc.core.checks import unknown
from jaxrc.io.column import Column, listed

_UNIT = re.compile(r"\s*[\[(][^\])]*[\])]$")
_TIME = re.compile(r"(?i)(t|.*time.*|zeit|date|index|step|sample|elapsed)([ _]([mun]?s|sec))?")
_CALENDAR = ("year", "month", "day", "hour", "minute")


@dataclasses.dataclass(frozen=True)
class Recording:
    """A reservoir's measured response.

    Attributes:
        names: The file's name for each column of `states`.
        notes: What was left out or turned, and why.
        input_names: The file's name for each channel of `inputs`.
    """

    states: Float[np.ndarray, "time nodes"]
    inputs: Float[np.ndarray, "time *channels"]
    names: tuple[str, ...]
    notes: tuple[str, ...]
    input_names: tuple[str, ...] = ()


def _cut(arrays: list[Column], notes: list[str], steps: int | None = None) -> list[Column]:
    """A matrix `x` as `x:0`, `x:1`, ... Time is the axis of `steps` values, or else the longest."""
    columns = []
    for array in arrays:
        shape, name = array.values.shape, array.name
        if len(shape) < 2 or array.unusable:
            columns.append(array)
            continue
        if axis := shape.index(steps if steps in shape else max(shape)):
            notes.append(f"{name} has shape {shape}; axis {axis} was taken as time")
        prefix = "" if len(arrays) == 1 and name == "data" else f"{name}:"
        for k, values in enumerate(np.moveaxis(array.values, axis, -1).reshape(-1, shape[axis])):
            columns.append(Column(array.path, f"{prefix}{k}", values, (name, *array.aliases)))
    return columns


def _read(path: str | os.PathLike, decimal: str | None, notes: list[str]) -> list[Column]:
    from jaxrc.io.formats import read  # Its libraries are slow to import.

    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ("'.'", "','"))
    columns = read(Path(path), decimal, notes)
    if all(column.unusable for column in columns):
        found = listed([f"{column.name!r} is {column.unusable}" for column in columns])
        raise ValueError(f"{path} holds no series of numbers{found and ': '}{found}")
    return columns


def _match(columns: list[Column], pattern: str) -> list[Column]:
    """The columns that one pattern picks: by name, else by another header cell, else by place."""
    # Brackets hold units, not sets.
    wild = re.compile(fnmatch.translate(pattern.lstrip("/").replace("[", "[[]")))
    forms = (
        lambda name: name,
        lambda name: _UNIT.sub("", name),
        lambda name: name.replace("/", "."),
        lambda name: name.split("/")[-1],
        lambda name: (
            pattern
            if pattern.lower() in (name.lower(), _UNIT.sub("", name).lower())
            else name.lower()
        ),
    )
    for form in forms:
        for names in (lambda c: [c.name]), (lambda c: c.aliases):
            if picked := [c for c in columns if any(wild.match(form(n)) for n in names(c))]:
                return picked
    if pattern.isdecimal() and int(pattern) < len(columns):
        return [columns[int(pattern)]]
    known = list(dict.fromkeys(column.name.rsplit(":", 1)[0] for column in columns))[:40]
    raise unknown(f"column of {columns[0].path}:", pattern, known)


def _pick(columns: list[Column], patterns: str) -> tuple[list[Column], list[list[Column]]]:
    """What a list of patterns picks, in the file's order, and what each plain name in it does."""
    names = {name for column in columns for name in (column.name, *column.aliases)}
    found: set[Column] = set()
    named = []
    for pattern in [patterns] if patterns in names else map(str.strip, patterns.split(",")):
        if pattern.startswith("!") and pattern not in names:
            found = (found or set(columns)) - set(_match(columns, pattern[1:]))
            continue
        found.update(picked := _match(columns, pattern))
        if not re.search(r"[*?]", pattern):
            # The name of a whole matrix or file does not mean its clock.
            named.append([c for c in picked if len(picked) == 1 or _clock(c) < 2] or picked)
    return [column for column in columns if column in found], named


def _clock(column: Column) -> int:
    """How surely a column counts time: 1 if it never falls, 2 by even steps, 3 by its name."""
    names = [_UNIT.sub("", name.split("/")[-1]) for name in (column.name, *column.aliases)]
    if column.unusable == "time" or names[0].lower() in _CALENDAR:
        return 3
    # Most columns are seen to fall within their first steps.
    if column.unusable or (np.diff(column.values[:100].real.astype(float)) < 0).sum() > 20:
        return 0
    rises = np.diff(column.values[column.recorded].real.astype(float))
    if rises.any() and any(map(_TIME.fullmatch, names)) and (rises >= 0).mean() > 0.95:
        return 3
    if (rises < 0).any() or not all(half.any() for half in np.array_split(rises, 2)):
        return 0
    return 2 if np.ptp(rises) < 1e-3 * rises.max() else 1


def _unusable(column: Column) -> str:
    """Why a column is no series. With under a tenth filled, it lists settings beside the table."""
    if column.unusable or (column.fault and not column.recorded.any()):
        return column.unusable
    return "empty" if 10 * np.count_nonzero(column.recorded) < len(column.values) else ""


def _copies(column: Column, drive: Column) -> bool:
    """Whether a column is the drive again, in any unit."""
    for rows in slice(100), slice(None):  # Most columns differ at once.
        pair = np.array([column.values[rows], drive.values[rows]]).real.astype(float)
        with np.errstate(all="ignore"):
            if abs(np.corrcoef(pair)[0, 1]) < 1 - 1e-10:
                return False
    return bool(np.isfinite(pair).all() and np.ptp(pair, axis=1).all())


def _without(reasons: dict[Column, str], notes: list[str]) -> list[Column]:
    """The columns that have no reason to be left out. The others get a note."""
    for reason in filter(None, dict.fromkeys(reasons.values())):
        names = [column.name for column in reasons if reasons[column] == reason]
        runs = [[*run] for _, run in groupby(names, lambda name: re.sub(r":\d+$", ":", name))]
        names = [run[0] if len(run) == 1 else f"{len(run)} columns from {run[0]}" for run in runs]
        notes.append(f"left out as {reason}: {', '.join(names)}")
    return [column for column, reason in reasons.items() if not reason]


def _series(columns: list[Column], patterns: str | int | None, notes: list[str]) -> list[Column]:
    """The columns that are named, or else the only one that is not time."""
    path = columns[0].path
    if patterns is not None:
        picked, named = _pick(columns, str(patterns))
        if not re.search(r"[*?]", str(patterns)) and named:
            picked = [c for c in picked if any(c in group for group in named)]
        for first, *others in named:
            if others and all(np.array_equal(first.values, other.values) for other in others):
                picked = [c for c in picked if c not in others]  # Each node's file has the drive.
            elif len({re.sub(r"(^|[:/])\d+$", "", c.name) for c in (first, *others)}) > 1:
                names = listed([column.name for column in (first, *others)])
                raise ValueError(
                    f"{path}: {patterns!r} could be any of {names}; name one, or use *"
                )
        return picked
    reasons = {column: _unusable(column) for column in columns}
    clocks = {column: _clock(column) for column in columns if not reasons[column]}
    # Beside a sure clock, a column that merely rises is a series.
    dated = "time" in reasons.values() or max(clocks.values(), default=0) > 1
    least = max(min(clocks.values(), default=0), dated)
    found = _without(reasons | {c: "time" for c in clocks if clocks[c] > least}, notes) or columns
    if len(found) == 2 and least == 2 and not found[0].aliases:
        return _without({found[0]: "time", found[1]: ""}, notes)  # An index, then a ramp.
    if len(found) > 1:
        names = listed([column.name for column in found])
        raise ValueError(f"{path} has several columns, so name one of {names}")
    return found


def _stacked(columns: list[Column]) -> Float[np.ndarray, "time columns"]:
    values = [column.checked() for column in columns]
    if len({len(one) for one in values}) != 1:
        lengths = listed([f"{column.name!r} has {len(column.values)}" for column in columns])
        raise ValueError(f"the columns differ in length: {lengths or 'none is picked'}")
    return np.array(values, float).T


def read_series(
    path: str | os.PathLike, column: str | int | None = None, *, decimal: str | None = None
) -> Float[np.ndarray, "time *channels"]:
    """A series from a file. `column` is needed if there are several besides time.

    See `read_recording` for the formats and for how columns are named. Its notes are logged.

    Returns:
        Shape (time,) for one column, and (time, channels) for several.
    """
    notes: list[str] = []
    values = _stacked(_series(_cut(_read(path, decimal, notes), notes), column, notes))
    for note in notes:
        logging.getLogger("jaxrc").warning("%s: %s", path, note)
    return values[:, 0] if values.shape[1] == 1 else values


def read_recording(
    path: str | os.PathLike,
    input: str | int | None = None,
    states: str | None = None,
    *,
    input_file: str | os.PathLike | None = None,
    decimal: str | None = None,
) -> Recording:
    """Read states and their input from text, Excel, NPY, NPZ, MAT, HDF5 or NetCDF files.

    Columns are picked by any of their header cells (with or without a unit), by their place
    from 0, by the path of an array, or by wildcards; commas join several, and ! leaves some out.

    Args:
        path: A file, or a folder or pattern whose files are one recording.
        input: The input's column. It may be left out if `input_file` has only one.
        states: The states' columns; by default, all that are as long as the input. Time, text,
            empty columns and copies of the input are left out unless they are named.
        input_file: The file that holds the input, if it is another.
        decimal: "." or ",", for text in which the decimal mark is ambiguous.

    Returns:
        States of shape (time, nodes), inputs of shape (time,) or (time, channels), the names of
        both, and notes on all that was left out.
    """
    notes: list[str] = []
    arrays = _read(path, decimal, notes)
    if input_file is not None:
        own: list[str] = []
        drives = _series(_cut(_read(input_file, decimal, own), own), input, own)
    elif input is not None:
        drives, own = _series(_cut(arrays, []), input, []), []
    else:
        raise ValueError("name the input's column, or give the input's file")
    inputs = _stacked(drives)
    columns = _cut(arrays, notes, len(inputs))
    notes += [f"{input_file}: {note}" for note in own]
    picked, named = (columns, []) if states is None else _pick(columns, states)
    chosen, grouped = set(picked), {column for group in named for column in group}
    alone = {group[0] for group in named if len(group) == 1}
    driving = {drive.name for drive in drives if Path(input_file or path) == Path(path)}

    def reason(column: Column) -> str:
        if column not in chosen:
            return "not picked"
        if column not in alone and (unusable := _unusable(column)):
            return unusable
        if not column.unusable and (steps := len(column.values)) != len(inputs):
            # A table nearly as long as the input is a node whose file was cut short.
            if column in grouped or (column.lines is not None and 2 * steps > len(inputs)):
                raise ValueError(
                    f"the input has {len(inputs)} steps, but {column.name!r} in {column.path} "
                    f"has {steps}"
                )
            return f"not {len(inputs)} steps long"
        if column in grouped:
            return ""
        copies = any(_copies(column, drive) for drive in drives)
        return "time" if _clock(column) else "a copy of the input" if copies else ""

    kept = _without({c: reason(c) for c in columns if c in alone or c.name not in driving}, notes)
    if not kept:
        raise ValueError(f"no columns of {path} are left for the states ({'; '.join(notes)})")
    return Recording(
        _stacked(kept),
        inputs[:, 0] if len(drives) == 1 else inputs,
        tuple(column.name for column in kept),
        tuple(notes),
        tuple(drive.name for drive in drives),
    )
