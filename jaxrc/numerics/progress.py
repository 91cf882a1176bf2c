"""The one progress bar."""

from tqdm import tqdm


def progress_bar(total: int, label: str, shown: bool = True, done: int = 0) -> tqdm:
    """A text bar on stderr, for terminals and notebooks, that appears once work takes a second."""
    return tqdm(total=total, initial=done, desc=label, disable=not shown, delay=1, leave=False)
