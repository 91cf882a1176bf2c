"""Tables in delimited text, as instruments and spreadsheets write them."""

import collections
import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd

_DELIMITERS = ("\t", ";", ",", "|", " ")
_COMMENT = ("#", "%", "//", "!")
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none"}
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?inf", re.IGNORECASE)
_CLOCK = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([T ].*)?|\d{1,2}:\d\d(:\d\d([.,]\d+)?)?")
_GROUPED = r"[-+]?[1-9]\d{0,2},\d{3}"
Row = tuple[int, list[str]]
"""A line's number and its cells."""


def _cells(line: str, delimiter: str) -> list[str]:
    line = " ".join(line.split()) if delimiter == " " else line
    cells = (
        line.split(delimiter)
        if '"' not in line
        else next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    )
    return [cell.strip() for cell in cells]


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _CLOCK.fullmatch(cell))


def _is_data(cells: list[str]) -> bool:
    values = sum(map(_is_value, cells))
    return values > 0 and 2 * values >= sum(cell.lower() not in _MISSING for cell in cells)


def _delimiter(lines: list[str], decimal: str | None) -> str:
    """The first delimiter that splits the rows of data, of which `lines` is a sample."""
    for delimiter in _DELIMITERS:
        rows = [_cells(line, delimiter) for line in lines]
        split = [row for row in rows if len(row) > 1 and _is_data(row)]
        if delimiter != decimal and 2 * len(split) > len(rows):
            # In "0,5 1,5" the commas are decimal, and splitting at them leaves "5 1".
            if delimiter != "," or not any(
                re.fullmatch(r"\d+(e\S+)? +[-+]?\d+", c, re.I) for c in split[0]
            ):
                return delimiter
    return ";"  # One column.


def _header(above: list[Row], width: int, delimiter: str) -> list[str] | None:
    """Column names from the lines above the data. A row of units follows its row of names."""
    fitting: list[list[str]] = []
    for _, cells in reversed(above):
        cells = [cells[0].lstrip("".join(_COMMENT) + " "), *cells[1:]]
        if delimiter == " ":  # A unit after a space belongs to the name before it.
            cells = [
                name.replace("\0", " ")
                for name in re.sub(
                    r" (?=[\[(])", "\0", " ".join(c.replace(" ", "\0") for c in cells)
                ).split()
            ]
        if len(cells) < width or any(cells[width:]) or sum(map(bool, cells)) < (width + 1) // 2:
            if fitting:
                break
            continue
        fitting.append(cells[:width])
    for cells in fitting:
        named = [cell for cell in cells if cell]
        units = all(
            re.fullmatch(r"[\[(].*[\])]|[mµμunpkM]?(s|V|A|W|Hz|Ω)|Volt|Second|a\.u\.|-", c)
            for c in named
        )
        if cells is fitting[-1] or not units:
            return cells
    return None


def _numbers(cells: pd.Series, name: str, decimal: str | None, path: Path) -> np.ndarray | str:
    """A column's values, or the reason why it has none. The index holds line numbers."""
    cells = cells.str.replace("−", "-")
    if decimal == ",":
        cells = cells.str.replace(r"\.(?=\d{3}(\.|,))", "", regex=True).str.replace(",", ".")
    elif decimal == ".":
        cells = cells.str.replace(r"(?<=\d),(?=\d{3}(\D|$))", "", regex=True)
    cells = cells.mask(cells.str.lower().isin(_MISSING), "nan")
    try:
        return cells.to_numpy(object).astype(float)
    except ValueError:
        line = cells.index[pd.to_numeric(cells, errors="coerce").isna() & (cells != "nan")][0]
        return f"{path}, line {line}: {cells[line]!r} in column {name!r} is not a number"


def _decimal(table: pd.DataFrame, path: Path) -> str | None:
    """The decimal mark, if any number holds a comma."""
    cells = table.stack()
    commas = cells[cells.str.contains(",", regex=False)]
    commas = commas[commas.str.fullmatch(_NUMBER.pattern, case=False)]
    if commas.empty:
        return None
    if commas.str.contains(r",\d{3}[.,]").any():
        return "."
    if not commas.str.fullmatch(_GROUPED).all():
        return ","
    raise ValueError(
        f"{path}, line {commas.index[0][0]}: the comma in {commas.iloc[0]!r} could mark decimals "
        "or thousands; say which mark is the decimal one with decimal=',' or '.' (--decimal)"
    )


def read_table(
    path: Path, decimal: str | None = None
) -> tuple[dict[str, np.ndarray | str], np.ndarray]:
    """Each column by name, or by number without a header, and each row's line number.

    A column that is not numeric holds the message that says so.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text ({error.reason} at byte {error.start}): save it as UTF-8"
        ) from None
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;|"\x1a')]
    plain = [line for _, line in lines if not line.lstrip().startswith(_COMMENT)]
    delimiter = _delimiter(plain[len(plain) // 2 :][:50], decimal)
    rows = [(n, _cells(line, delimiter)) for n, line in lines]

    def is_comment(cells: list[str]) -> bool:
        return cells[0].startswith(_COMMENT) and cells[0].lower() not in _MISSING

    sample = [
        cells
        for _, cells in rows[len(rows) // 2 :][:200]
        if not is_comment(cells) and _is_data(cells)
    ]
    if not sample:
        raise ValueError(f"{path} holds no rows of numbers")
    width = collections.Counter(map(len, sample)).most_common(1)[0][0]
    texts = {
        k
        for k, cell in enumerate(next(c for c in sample if len(c) == width))
        if not _is_value(cell)
    }

    def starts_data(cells: list[str]) -> bool:
        readable = [
            k in texts or _is_value(c) or c.lower() in _MISSING for k, c in enumerate(cells)
        ]
        return (
            not is_comment(cells)
            and len(cells) == width
            and all(readable)
            and (_is_data(cells) or (not texts and all(cells)))
        )

    first = next(n for n, (_, cells) in enumerate(rows) if starts_data(cells) or cells is sample[0])
    above, body = rows[:first], [row for row in rows[first:] if not is_comment(row[1])]
    while not _is_data(body[-1][1]) and body[-1][1][0].lower() not in _MISSING:
        body.pop()  # Notes under the table.
    # pandas numbers the columns that have no names, and that row is no data.
    if (
        not above
        and width > 2
        and [c for c in body[0][1] if c] in ([str(k) for k in range(n)] for n in (width, width - 1))
    ):
        above.append(body.pop(0))
    for number, cells in body:
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"{path}, line {number}: {len(cells)} values where other rows have {width}"
            )

    table = pd.DataFrame([cells[:width] for _, cells in body], [n for n, _ in body], dtype=object)
    if table[width - 1].eq("").all():  # Each line ends with a delimiter.
        table, width = table.drop(columns=width - 1), width - 1
    names = _header(above, width, delimiter)
    if (
        names is None
        and delimiter == ","
        and width == 2
        and table[1].str.fullmatch(r"\d+([eE][-+]?\d+)?").all()
        and not table[0].str.contains(".", regex=False).any()
        and decimal is None
    ):
        raise ValueError(
            f"{path}: lines such as {','.join(body[0][1])!r} could hold one number with a decimal "
            "comma or two whole numbers; say which with decimal=',' or '.' (--decimal)"
        )
    if decimal is None and "," in text and (delimiter != "," or '"' in text):
        decimal = _decimal(table, path)
    columns: dict[str, np.ndarray | str] = {}
    for k in range(width):
        name = str(k) if names is None else names[k] or f"unnamed {k}"
        name += f" ({k})" * (name in columns)
        is_clock = _CLOCK.fullmatch(table[k].iloc[0]) and not _NUMBER.fullmatch(table[k].iloc[0])
        values = _numbers(table[k], name, decimal, path)
        if not (isinstance(values, str) and (is_clock or not table[k].map(_is_value).any())):
            columns[name] = values
    return columns, table.index.to_numpy()
