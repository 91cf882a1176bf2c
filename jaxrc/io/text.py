"""Tables in delimited text, as instruments and spreadsheets write them."""

from pathlib import Path

import numpy as np
import pandas as pd

from jaxrc.io import layout

Columns = dict[str, np.ndarray | str]
"""Each column's numbers, or the message that says why it has none."""
Table = tuple[Columns, np.ndarray]
_END = 200
"""How many lines at each end of a file are expected to hold its titles, header and footer."""
_ADVICE = "say which mark is the decimal one with decimal=',' or '.' (--decimal)"


def _has_content(line: str) -> bool:
    """A lone "" is how one column's missing value is written; a row of delimiters is empty."""
    return line.strip() == '""' or bool(line.strip().strip(' \t,;|"\x1a'))


def _decimal(table: pd.DataFrame, path: Path) -> str | None:
    """The decimal mark, if any number holds a comma."""
    cells = table.stack()
    commas = cells[cells.str.contains(",", regex=False)]
    commas = commas[commas.str.fullmatch(layout.NUMBER.pattern, case=False)]
    if commas.empty:
        return None
    if commas.str.contains(r",\d{3}[.,]").any():
        return "."
    if not commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
        return ","
    raise ValueError(
        f"{path}, line {commas.index[0][0]}: the comma in {commas.iloc[0]!r} could mark decimals "
        f"or thousands; {_ADVICE}"
    )


def _refuse_torn_numbers(table: pd.DataFrame, path: Path) -> None:
    """Two unnamed columns of digits may be one column with decimal commas."""
    if (
        table.shape[1] == 2
        and (table[0] + "," + table[1]).str.fullmatch(r"[-+]?\d+,\d+([eE]\S+)?").all()
    ):
        raise ValueError(
            f"{path}: lines such as {','.join(table.iloc[0])!r} could hold one number with a "
            f"decimal comma or two whole numbers; {_ADVICE}"
        )


def _numbers(cells: pd.Series, decimal: str | None) -> np.ndarray | int:
    """A column's values, or the line of the first cell that is no number."""
    if decimal == ",":
        cells = cells.str.replace(r"\.(?=\d{3}[.,])", "", regex=True)
        # A point that is left might mark decimals or thousands.
        cells = cells.str.replace(".", "?").str.replace(",", ".")
    elif decimal == ".":
        cells = cells.str.replace(r"(?<=\d),(?=\d{3}(\D|$))", "", regex=True)
    try:
        return cells.to_numpy().astype(float)
    except ValueError:
        cells = cells.str.replace("−", "-").mask(cells.str.lower().isin(layout.MISSING), "nan")
        faulty = pd.to_numeric(cells, errors="coerce").isna() & (cells != "nan")
        return int(faulty.idxmax()) if faulty.any() else cells.to_numpy().astype(float)


def _spliced(
    lines: dict[int, str], delimiter: str, decimal: str | None, path: Path
) -> Table | None:
    """A long file whose middle is plain numbers, which NumPy reads ten times faster."""
    numbers, texts = list(lines), list(lines.values())
    ends = {n: lines[n] for n in numbers[: 2 * _END] + numbers[-2 * _END :]}
    if decimal == "," or (delimiter != "," and any("," in line for line in ends.values())):
        return None
    try:
        middle = np.loadtxt(
            texts[_END:-_END], comments=None, delimiter=delimiter.strip(" ") or None, ndmin=2
        )
        columns, read = _parsed(ends, delimiter, decimal, path)
    except ValueError:
        return None
    if len(columns) != middle.shape[1]:
        return None
    cut = np.searchsorted(read, numbers[2 * _END])
    for (name, values), inner in zip(columns.items(), middle[_END:-_END].T, strict=True):
        columns[name] = values if isinstance(values, str) else np.insert(values, cut, inner)
    return columns, np.insert(read, cut, numbers[2 * _END : -2 * _END])


def read_table(path: Path, decimal: str | None = None) -> Table:
    """The columns by name, or by number without a header, and each row's line number.

    Columns of dates or of text alone are left out.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text (byte {error.start}): save it as UTF-8"
        ) from None
    lines = {n: line for n, line in enumerate(text.split("\n"), 1) if _has_content(line)}
    delimiter = layout.find_delimiter(list(lines.values()), decimal)
    table = _spliced(lines, delimiter, decimal, path) if len(lines) > 4 * _END else None
    return table or _parsed(lines, delimiter, decimal, path)


def _parsed(lines: dict[int, str], delimiter: str, decimal: str | None, path: Path) -> Table:
    rows, numbers = [layout.split(x, delimiter) for x in lines.values()], np.array(list(lines))
    body, width = layout.find_body(rows)
    if not body:
        raise ValueError(f"{path} holds no rows of numbers")
    for n in body:
        if len(rows[n]) < width or any(rows[n][width:]):
            raise ValueError(
                f"{path}, line {numbers[n]}: {len(rows[n])} values where other rows have {width}"
            )

    table = pd.DataFrame([rows[n][:width] for n in body], numbers[body], dtype=object)
    names = layout.find_names(rows[: body[0]], width, delimiter)
    if table[width - 1].eq("").all():  # Each line ends with a delimiter.
        table = table.drop(columns=width - 1)
        names = names or layout.find_names(rows[: body[0]], width - 1, delimiter)
    if decimal is None and delimiter == "," and names is None:
        _refuse_torn_numbers(table, path)
    text = "".join(lines.values())
    if decimal is None and "," in text and (delimiter != "," or '"' in text):
        decimal = _decimal(table, path)

    columns: Columns = {}
    for k, cells in table.items():
        name = str(k) if names is None else names[k] or f"unnamed {k}"
        name += f" ({k})" if name in columns else ""
        values = _numbers(cells, decimal)
        if not isinstance(values, int):
            columns[name] = values
        elif any(layout.NUMBER.fullmatch(c) and not layout.CLOCK.fullmatch(c) for c in cells):
            columns[name] = (
                f"{path}, line {values}: {cells[values]!r} in column {name!r} is not a number"
            )
    return columns, numbers[body]
