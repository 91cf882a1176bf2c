"""Tables in delimited text and in workbooks, as instruments and spreadsheets write them."""

import re
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from charset_normalizer import from_path

from jaxrc.io.cells import ADVICE, convert, decimal_mark
from jaxrc.io.column import Column, NoDataError, listed
from jaxrc.io.layout import Layout
from jaxrc.io.lines import Lines, is_blank

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
"""A table has too few words to choose among code pages: its µ would turn Japanese or Cyrillic."""


def read_text(path: Path, decimal: str | None, notes: list[str]) -> list[Column]:
    """The columns of a text file."""
    text = from_path(path, cp_isolation=_ENCODINGS, threshold=1).best()
    return read_table(str(text or ""), path, decimal, notes)


def _parse(lines: Lines, first: int, **options: Any) -> pd.DataFrame:
    """Parsing in chunks is faster, but would leave a column half numbers and half text."""
    options |= {"skipinitialspace": True, "skip_blank_lines": False}
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning):
            return pd.read_csv(lines.stream(first), **options)
    except pd.errors.DtypeWarning:
        return pd.read_csv(lines.stream(first), low_memory=False, **options)


def _find(lines: Lines, path: Path, decimal: str | None) -> Layout:
    """The table's layout, unless it is in doubt."""
    block = Layout(lines, "\t;|, ")
    if block.first >= block.stop:
        raise NoDataError(f"{path} holds no rows of numbers")
    if block.delimiter == "," and (decimal == "," or not (decimal or block.header())):
        pairs = block.stop - block.first if len(block.sample[0]) == 2 else 0
        body = b"".join(islice(lines.stream(block.first), pairs))
        if pairs and not re.search(rb"[^-+\d,\neE]|,-", body):
            named = block.first and re.fullmatch(r"\w+( ?[\[(].*)?", lines[block.first - 1])
            if not (decimal or named or re.search(rb",0\d", body)):  # 05 is no whole number.
                raise ValueError(
                    f"{path}: lines such as {lines[block.first]!r} could hold one number with a "
                    f"decimal comma or two whole numbers; {ADVICE}"
                )
            block = Layout(lines, " ")
    if not block.header() and "other" in block.found(block.first):
        raise ValueError(
            f"{path}, line {lines.numbers[block.first]}: {lines[block.first]!r:.80} is neither a "
            "header nor a whole row of numbers; mend it, or begin it with '# '"
        )
    return block


def _runs_backwards(dates: pd.Series) -> bool:
    """Whether the newest row comes first, with the day read before the month or after it."""
    some = dates.iloc[:: len(dates) // 20 + 1]
    times = (
        pd.to_datetime(some, format="mixed", dayfirst=day, utc=True, errors="coerce")
        for day in (False, True)
    )
    return any(one.is_monotonic_decreasing and one.nunique() > 5 for one in times)


def read_table(text: str, path: Path, decimal: str | None, notes: list[str]) -> list[Column]:
    """Every column of the table in `text`. The lines that it leaves out are added to `notes`."""
    lines = Lines(text)
    block = _find(lines, path, decimal)
    first, stop, header, numbers = block.first, block.stop, block.header(), lines.numbers
    width = max(map(len, [block.sample[0], *list(header.values())[:1]]))
    usual = decimal or decimal_mark([cell for row in block.sample for cell in row])

    def refuse_uneven(rows: np.ndarray | range) -> None:
        for n in rows:
            if (cells := block.cells(n)) and (len(cells) < block.width or any(cells[width:])):
                raise ValueError(
                    f"{path}, line {numbers[n]}: {len(cells)} values where other rows have "
                    f"{len(block.sample[0])}"
                )

    try:
        table = _parse(
            lines,
            first,
            nrows=stop - first,
            sep=r"\s+" if block.delimiter == " " else block.delimiter,
            names=range(max(width, len(block.cells(first))) + 1),  # The last catches long rows.
            decimal=usual or ".",
        )
        table.index = numbers[first:stop]
    except ValueError as error:
        refuse_uneven(range(first, stop))
        raise ValueError(f"{path}, in the rows from line {numbers[first]}: {error}") from error
    suspect = table[block.width - 1].isna().to_numpy() | table.iloc[
        :, width:
    ].notna().to_numpy().any(1)
    refuse_uneven(suspects := first + np.flatnonzero(suspect))
    unfilled = [*range(max(header, default=first) + 1, first), *suspects]
    if blank := [numbers[n] for n in unfilled if is_blank(lines[n])]:
        notes.append(f"skipped as empty or comments: lines {listed(blank)}")
        table = table.drop(blank, errors="ignore")
    if block.numbered or len(header) > 1:
        notes.append(f"taken as the header: lines {listed(list(numbers[sorted(header)]))}")
    for place, rows in ("above", range(first)), ("below", range(stop, len(lines))):
        if unread := [numbers[n] for n in rows if n not in header and block.cells(n)]:
            notes.append(f"skipped {place} the table: lines {listed(unread)}")

    if any(_runs_backwards(table[k]) for k, name in block.kinds.items() if name == "date"):
        notes.append("the dates run backwards, so the rows were reversed")
        table = table[::-1]

    columns, line_numbers = [], table.index.to_numpy()
    titles = [[*row, *[""] * width][:width] for row in header.values()]
    counts = [Counter(row) for row in titles]
    for k in range(width):
        cells, nothing = table[k], np.broadcast_to(np.nan, len(table))
        # A setting that several columns share, such as "Probe,1,1", must not hide their places.
        names = [
            row[k]
            for row, count in zip(titles, counts, strict=True)
            if row[k] and not (row[k].isdecimal() and count[row[k]] > 1)
        ]
        name = names[0] if names else f"unnamed {k}" if header else str(k)
        name += f" ({k})" if header and counts[0][name] > 1 else ""
        column = Column(path, name, nothing, tuple(names), line_numbers)
        if cells.dtype.kind in "iuf":
            column.values = cells.to_numpy(float)
        else:
            convert(column, cells, decimal, usual)
        if names or k < block.width or cells.notna().any():  # Else a delimiter ends each line.
            columns.append(column)
    return columns if len(columns) <= len(table) else _wide(columns)


def _wide(columns: list[Column]) -> list[Column]:
    """A table with more columns than rows. Unless words name them, it may be transposed."""
    path, numbered = columns[0].path, [column.name.isdecimal() for column in columns]
    if not any(numbered) and len(columns[0].values) > 1:
        return columns
    if not all(numbered) or any(column.unusable for column in columns):
        raise (ValueError if len(columns[0].values) > 1 else NoDataError)(
            f"{path} has more columns ({len(columns)}) than rows, so it looks transposed or cut "
            "short: each row must be one step"
        )
    return [Column(path, "data", np.array([c.checked() for c in columns]).T.squeeze())]
