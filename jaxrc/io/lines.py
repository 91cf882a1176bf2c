"""The lines of a long text, without the cost of a string for each."""

import re

import numpy as np

COMMENT = r"[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|%|//|!)"  # #DIV/0! is a spreadsheet's cell.
_QUOTED = re.compile(rb'(?<![^\n\t,;|])"(?:[^"]|"")*"(?![^\n\t,;|])')


def is_blank(line: str) -> bool:
    """Whether a line is empty or a comment. A lone "" is one column's missing value."""
    return line != '""' and bool(not line.strip(' \t,;|"\x1a') or re.match(COMMENT, line))


def _places(data: bytes, character: str) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord(character))


class Lines:
    """A text's rows. `numbers` has the line on which each begins: a cell may hold line breaks."""

    def __init__(self, text: str) -> None:
        data = text.lstrip("\ufeff").encode()
        if b"\r" in data:  # Python's csv module ends lines with \r\r\n on Windows.
            lone = re.search(rb"\r[^\r\n]", data)
            data = re.sub(rb"\r\r?\n|\r", b"\n", data) if lone else data.replace(b"\r", b"")
        breaks = ends = _places(data, "\n")
        self.numbers = np.arange(1, len(ends) + 2)
        if b'"' in data and (np.searchsorted(_places(data, '"'), breaks) % 2).any():
            data = _QUOTED.sub(lambda cell: cell[0].replace(b"\n", b" "), data)
            ends = _places(data, "\n")
            self.numbers = np.append(1, np.searchsorted(breaks, ends) + 2)
        self.data, self.starts = data, np.concatenate([[0], ends + 1, [len(data) + 1]])

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, n: int) -> str:
        return self.data[self.starts[n] : self.starts[n + 1] - 1].decode()

    def between(self, first: int, stop: int) -> bytes:
        """Some rows in UTF-8, with the comments among them made empty."""
        body = self.data[self.starts[first] : self.starts[stop] - 1]
        commented = any(mark in body for mark in b"#%/!")
        return re.sub(rf"\n{COMMENT}.*".encode(), b"\n", body) if commented else body
