"""Finding the delimiter, the header and the rows of data among the lines of a text file."""

import collections
import csv
import re

MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none"}
NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?inf", re.IGNORECASE)
CLOCK = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([T ].*)?|\d{1,2}:\d\d(:\d\d([.,]\d+)?)?")
_COMMENT = ("#", "%", "//", "!")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])", re.IGNORECASE)
_UNIT = re.compile(r"[\[(].*[\])]|[mµμunpkM]?(s|V|A|W|Hz|Ω)|Volt|Second|a\.u\.|-|")
# A name or a quoted name, with any unit that follows it after a space.
_SPACED_NAME = re.compile(r'"[^"]*"|\S+(?: [\[(][^\])]*[\])])?')


def split(line: str, delimiter: str) -> list[str]:
    """A line's cells. A space stands for any run of white space."""
    if delimiter == " ":
        return line.split() if NUMBER.match(line.lstrip()) and '"' not in line else _spaced(line)
    if '"' in line:
        return [
            c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
    return [cell.strip() for cell in line.split(delimiter)]


def _spaced(line: str) -> list[str]:
    return [cell.strip('"') for cell in _SPACED_NAME.findall(line)]


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a time of day."""
    return bool(NUMBER.fullmatch(cell) or CLOCK.fullmatch(cell))


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(_COMMENT) and not _SPREADSHEET_ERROR.fullmatch(cells[0])


def _is_data(cells: list[str]) -> bool:
    """Whether at least a third of the filled cells are values."""
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    return not _is_comment(cells) and 3 * sum(map(is_value, filled)) >= max(len(filled), 1)


def find_delimiter(lines: list[str], decimal: str | None) -> str:
    """The first delimiter that splits most of the later lines into data."""
    sample = [line for line in lines if not line.lstrip().startswith(_COMMENT)]
    sample = sample[len(sample) // 2 :][:50]
    for delimiter in "\t;|, ".replace(decimal or "\0", ""):
        rows = [row for line in sample if len(row := split(line, delimiter)) > 1 and _is_data(row)]
        # In "0,5 1,5" the commas are decimal, and splitting at them leaves "5 1".
        torn = any(re.fullmatch(r"\d+([eE]\S+)? +[-+]?\d+", c) for row in rows[:1] for c in row)
        if 2 * len(rows) > len(sample) and not (delimiter == "," and torn):
            return delimiter
    return ";"  # There is one column.


def _numbers_columns(cells: list[str], data: list[str]) -> bool:
    """Whether a first row counts columns, as pandas does, or electrodes above fractional data."""
    filled = list(filter(None, cells))
    if not filled or not all(map(str.isdecimal, filled)):
        return False
    numbers = list(map(int, filled))
    rising = numbers == sorted(set(numbers)) and not any(map(str.isdecimal, data))
    return rising or numbers == list(range(len(numbers)))


def find_body(rows: list[list[str]]) -> tuple[list[int], int]:
    """Which rows are the table's data, and how many cells they should have."""
    later = [n for n in range(len(rows) // 2, len(rows))[:200] if _is_data(rows[n])]
    if not later:
        return [], 0
    width = collections.Counter(len(rows[n]) for n in later).most_common(1)[0][0]
    model = next(n for n in later if len(rows[n]) == width)
    labels = {k for k, cell in enumerate(rows[model]) if not is_value(cell)}

    def fits(cells: list[str]) -> bool:
        return len(cells) == width and not _is_comment(cells)

    def is_clean(cells: list[str]) -> bool:
        readable = (k in labels or is_value(c) or c.lower() in MISSING for k, c in enumerate(cells))
        return fits(cells) and all(readable) and (_is_data(cells) or not labels)

    first = next(n for n in range(model + 1) if is_clean(rows[n]))
    # Between a header and the first clean row, a row of mostly numbers is faulty data.
    while first > 1 and _is_data(rows[first - 1]) and all(map(fits, rows[first - 2 : first])):
        first -= 1
    first += first == 0 and width > 2 and _numbers_columns(rows[0], rows[model])
    last = next(n for n in reversed(range(len(rows))) if is_value(rows[n][0]) or is_clean(rows[n]))
    return [n for n in range(first, last + 1) if not _is_comment(rows[n])], width


def find_names(above: list[list[str]], width: int, delimiter: str) -> list[str] | None:
    """The column names among the rows above the data. A row of units may follow them."""
    names = None
    for cells in reversed(above):
        if _is_comment(cells):
            first = cells[0].lstrip("".join(_COMMENT) + " ")
            cells = ([first] if first or delimiter != " " else []) + cells[1:]
        if len(cells) >= width and not any(cells[width:]) and 2 * sum(map(bool, cells)) >= width:
            names = cells[:width]
            if not all(map(_UNIT.fullmatch, names)):
                break
        elif names:
            break
    return names
