"""Writing a file so that it is either whole or untouched."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


def writable(path: str | os.PathLike) -> Path:
    """`path`, checked before the work whose result is to go there."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    return path


@contextlib.contextmanager
def atomically(path: str | os.PathLike) -> Iterator[Path]:
    """A draft beside `path`, which replaces it if the block ends without an error."""
    path = writable(path).resolve()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
