"""Writing a file so that it is either whole or untouched."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


def writable(path: str | os.PathLike) -> Path:
    """`path`, checked before the work whose result is to go there."""
    path = Path(path)
    folder = path.resolve().parent
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {folder} does not exist")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is a pipe or a device, not a regular file")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {folder} is read-only")
    return path


@contextlib.contextmanager
def atomically(path: str | os.PathLike) -> Iterator[Path]:
    """A draft, which replaces `path` and takes its mode if the block ends without an error."""
    path = writable(path).resolve()
    # In a private folder the draft can have the file's own name, however long that is.
    with tempfile.TemporaryDirectory(".part", ".jaxrc-", path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
