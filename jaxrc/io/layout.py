"""Finding the block of data, and its header, among the lines of a text file.

A sample of the later lines says what kind of cell each column holds. The data are the rows from
the first to the last that look like that, and the header is the rows just above them.
"""

import csv
import re
from collections import Counter
from itertools import pairwise

from jaxrc.io.cells import kind
from jaxrc.io.lines import COMMENT, Lines, is_blank

_UNIT_NAME = re.compile(r"[\[(].*|[mµμunpkMG]?(s|V|A|W|T|K|Hz|Ω|Ohm)|[Vv]olts?|[Ss]ec.*|a\.u\.|-|")
_SUMMARY = re.compile(r"(grand )?(totals?|summe|sum|mean|average|avg|std\w*|min|max|count):?", re.I)
_SPACED_CELL = re.compile(r'"[^"]*"|[^ \t]+(?: [\[(][^\])]*[\])])?')  # A name keeps its unit.
_VALUES = ("number", "quantity", "date")
_SAMPLE = 30
"""Enough lines to outvote a few faulty ones, and to span an instrument's list of settings."""
_ONE_COLUMN = "\x1f"
"""A delimiter that no file holds."""


def split(line: str, delimiter: str) -> list[str]:
    """A line's cells. A space stands for any run of spaces and tabs."""
    if delimiter == " ":
        return [cell.strip('"') for cell in _SPACED_CELL.findall(line)]
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    cells = next(reader) if '"' in line else line.split(delimiter)
    return [" ".join(cell.split()) for cell in cells]


def _commonest_rows(lines: list[str], delimiter: str) -> tuple[int, list[list[str]]]:
    """The rows of the width that holds most values, and how many that is."""
    rows = [split(line, delimiter) for line in lines]
    counts: Counter[int] = Counter()
    for row in rows:
        if len(row) > 1 or delimiter == _ONE_COLUMN:
            counts[len(row)] += sum(kind(cell) in _VALUES for cell in row)
    width, count = (counts.most_common(1) or [(0, 0)])[0]
    return count, [row for row in rows if len(row) == width and count]


def _has_decimal_commas(by_spaces: list[list[str]], by_commas: list[list[str]]) -> bool:
    """Whether rows are like "0,5 1,5", which commas would tear, and not like "31 Jan 2024,5"."""
    values = [[cell for cell in row if kind(cell) in _VALUES] for row in by_spaces]
    dated = any(kind(cell) == "date" for row in by_commas for cell in row[:1])
    torn = (len(row) > 1 and any("," in c and kind(c) == "number" for c in row) for row in values)
    return not dated and any(torn)


class Layout:
    """Where a table lies: its data are `lines[first:stop]`. Without any, `sample` is empty."""

    def __init__(self, lines: Lines, delimiters: str) -> None:
        self.lines = lines
        # An odd step cannot land only on the empty lines of a double-spaced file.
        some = [lines[n] for n in range(0, len(lines), len(lines) // 500 | 1)]
        some = [line for line in some if not is_blank(line)]
        some = some[len(some) // 2 :: max(len(some) // (2 * _SAMPLE), 1)]
        found = {mark: _commonest_rows(some, mark) for mark in delimiters + _ONE_COLUMN}
        if "," in found and _has_decimal_commas(found[" "][1], found[","][1]):
            del found[","]
        # Commas and spaces also occur inside cells, so they must find far more to be chosen.
        most = max(count for count, _ in found.values())
        self.delimiter = next(mark for mark in found if 2 * found[mark][0] >= most)
        self.sample = found[self.delimiter][1]
        kinds = [Counter(map(kind, c)).most_common(1)[0][0] for c in zip(*self.sample, strict=True)]
        self.kinds = {k: name for k, name in enumerate(kinds) if name in _VALUES}
        self.width = max(self.kinds, default=-1) + 1
        self.first = next((n for n in range(len(lines)) if self._starts_data(n)), len(lines))
        while self.first and self._is_row(self.first - 1):  # A faulty first row is still a row.
            self.first -= 1
        ends = (n + 1 for n in reversed(range(self.first, len(lines))) if self._ends_data(n))
        self.stop = next(ends, 0)
        self.numbered = self.stop > self.first + 2 and self._numbers_columns()
        self.first += self.numbered

    def cells(self, n: int) -> list[str]:
        return [] if is_blank(self.lines[n]) else split(self.lines[n], self.delimiter)

    def found(self, n: int) -> list[str]:
        """For each column of values, what line `n` has there: "value", "missing" or "other"."""
        row = dict(enumerate(map(kind, self.cells(n))))
        names = ({usual: "value", "missing": "missing"} for usual in self.kinds.values())
        return [
            name.get(row.get(k, ""), "other") for k, name in zip(self.kinds, names, strict=True)
        ]

    def _is_row(self, n: int) -> bool:
        found, cells = self.found(n), self.cells(n)
        if "value" in found:
            fits = len(cells) >= self.width and not any(cells[len(self.sample[0]) :])
            return fits or kind(cells[0]) != "text"
        return "other" not in found and any(cells[k] for k in self.kinds)

    def _is_names(self, n: int) -> bool:
        cells = self.cells(n)
        return len({*cells}) >= self.width > 1 and {*self.found(n)} == {"other"}

    def _starts_data(self, n: int) -> bool:
        found = self.found(n)
        if "other" in found or 2 * found.count("value") <= len(found):
            return False
        if any(map(self._is_names, range(n + 1, min(n + 5, len(self.lines) // 2)))):
            return False  # A few rows of settings, above the real header.
        # Beside a column of labels, the setting "Rate,1000" looks like data, but a header follows.
        label, *labels = (re.sub(r"\d", "", row[0]) for row in [self.cells(n), *self.sample])
        below = range(n, min(n + _SAMPLE, len(self.lines) // 2))
        return (
            0 in self.kinds
            or label in labels
            or all(self._is_row(m) for m in below if self.cells(m))
        )

    def _ends_data(self, n: int) -> bool:
        """Whether a line is no footer: those begin with a word, or sum the columns up."""
        if not self._is_row(n) or any(map(_SUMMARY.fullmatch, self.cells(n))):
            return False
        first = self.cells(n)[0]
        unlabelled = not first and "value" in self.found(n) and any(self.cells(n - 1)[:1])
        return 0 not in self.kinds or not (kind(first) == "text" or unlabelled)

    def _numbers_columns(self) -> bool:
        """Whether the first row labels the columns with numbers, as pandas and scopes do."""
        row = self.cells(self.first)
        corner = not row[0] or kind(row[0]) == "text"
        places = [k for k in range(corner, len(row)) if kind(row[k]) == "number"]
        if not places or len(row) < self.width:
            return False
        labels = [_rough(row[k]) for k in places]
        rising = all(a < b for a, b in pairwise(labels))
        whole = all(row[k].isdecimal() for k in places)
        unlike = whole and not any(
            cells[places[-1] % len(cells)].isdecimal() for cells in self.sample
        )
        if re.match(r"(?i)t\b|time\b", row[0]) and 0 in self.kinds:
            return True
        if self.header():
            return corner and unlike and self.found(self.first)[0] == "other"
        if corner:  # Five readings rise by chance once in 120 files.
            labelled = unlike or (rising and (whole or len(labels) > 4))
            return labelled if 0 in self.kinds else unlike and rising
        a, b, c = (_rough((self.cells(self.first + n) or [""])[0]) for n in range(3))
        in_step = abs(a - 2 * b + c) < 0.1 * abs(b - a)  # The start of a clock or a smooth curve.
        counts = whole and labels == list(range(len(labels)))
        return (counts and len(labels) > 2) or (
            unlike and rising and not in_step and (counts or len(labels) > 1)
        )

    def header(self) -> dict[int, list[str]]:
        """The header's rows by line, beginning with the one that names the columns best."""
        rows: dict[int, list[str]] = {}
        for n in reversed(range(max(self.first - _SAMPLE, 0), self.first)):
            line = re.sub(f"^{COMMENT}+ *", "", self.lines[n])
            cells, spaced = split(line, self.delimiter), self.delimiter == " "
            if spaced and ("," in line or len(cells) > len(self.sample[0])):
                cells = re.split(r", *|\s{2,}|\t", line.strip())  # Names may hold single spaces.
            fractional = re.fullmatch(r"\S*\d[.,]\d+", self.sample[0][0])
            if len(cells) == self.width - 1 > 1 and not fractional:
                cells = ["", *cells]  # R gives its row names no header cell.
            filled = [k for k, cell in enumerate(cells) if re.search(r"[\w%]", cell)]
            fits = len(cells) == len(self.sample[0]) if spaced else len(cells) >= self.width
            if fits and (len(filled) > 1 or (filled and (filled[0] or self.width == 1))):
                rows[n] = cells
            elif rows and filled:
                break

        def names(n: int) -> int:
            cells = {cell for cell in rows[n] if not _UNIT_NAME.fullmatch(cell)}
            return min(len(cells), self.width) - is_blank(self.lines[n])

        return {n: rows[n] for n in sorted(rows, key=names, reverse=True)}


def _rough(cell: str) -> float:
    return float(cell.replace(",", ".")) if re.fullmatch(r"-?\d+([.,]\d+)?", cell) else float("nan")
