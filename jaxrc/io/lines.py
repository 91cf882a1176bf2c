"""The lines of a long text, without the cost of a string for each."""

import io
import re

import numpy as np

COMMENT = r"[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|%|//|!)"  # #DIV/0! is a spreadsheet's cell.
_QUOTED = re.compile(rb'(?<![^\n\t,;|])"(?:[^"]|"")*"(?![^\n\t,;|])')


def is_blank(line: str) -> bool:
    """Whether a line is empty or a comment. A lone "" is one column's missing value."""
    return line != '""' and bool(not line.strip(' \t,;|"\x1a') or re.match(COMMENT, line))


def _places(data: bytes, character: str) -> np.ndarray:
    codes, size = np.frombuffer(data, np.uint8), 2**18  # Blocks that stay in the cache.
    starts = range(0, len(codes) + 1, size)
    return np.concatenate(
        [n + np.flatnonzero(codes[n : n + size] == ord(character)) for n in starts]
    )


class Lines:
    """A text's rows. `numbers` has the line on which each begins: a cell may hold line breaks."""

    def __init__(self, text: str) -> None:
        data = text.lstrip("\ufeff").encode()
        if b"\r" in data:  # Python's csv module ends lines with \r\r\n on Windows.
            after = np.frombuffer(data, np.uint8).take(_places(data, "\r") + 1, mode="clip")
            lone = not np.isin(after, list(b"\r\n")).all()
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

    def stream(self, first: int) -> io.BytesIO:
        """The rows from `first` on, with comments made empty. Without any, nothing is copied."""
        data, start = self.data, self.starts[first]
        if any(data.find(mark, start) >= 0 for mark in b"#%/!"):
            data, start = re.sub(rf"\n{COMMENT}.*".encode(), b"\n", data[start:]), 0
        stream = io.BytesIO(data)
        stream.seek(start)
        return stream
