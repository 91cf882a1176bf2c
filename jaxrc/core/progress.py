"""The one progress bar."""

import sys
from typing import Any

from tqdm import tqdm


class _LogLines(tqdm):
    """Whole lines at doubling intervals, so that a day's work leaves about 15 in a log."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self, file=sys.stderr, flush=True)
            self.mininterval *= 2
        return False


def progress_bar(
    total: int, label: str, shown: bool = True, done: int = 0, delay: float = 1
) -> tqdm:
    """A text bar on stderr that appears after `delay` seconds, and is redrawn where it is seen."""
    options: dict[str, Any] = {"disable": not shown, "delay": delay, "leave": False}
    options |= {"total": total, "initial": done, "desc": label}
    # A notebook's stderr is no terminal, but it does redraw a line.
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm(**options, mininterval=0.5)
    return _LogLines(**options, mininterval=2, miniters=1)
