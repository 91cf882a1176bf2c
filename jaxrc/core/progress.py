"""The one progress bar."""

from tqdm import tqdm


def progress_bar(
    total: int, label: str, shown: bool = True, done: int = 0, delay: float = 1
) -> tqdm:
    """A text bar on stderr, for terminals and notebooks, that appears after `delay` seconds."""
    options = {"disable": not shown, "delay": delay, "mininterval": 0.5, "leave": False}
    return tqdm(total=total, initial=done, desc=label, **options)
