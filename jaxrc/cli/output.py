"""Printing results, and saving figures."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrc.core.atomic import atomically, writable


def plain(value: Any) -> Any:
    """Arrays as lists and numbers, with null for NaN, which JSON lacks."""
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    value = np.asarray(value).tolist() if hasattr(value, "dtype") else value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def report(result: Mapping[str, Any], lines: list[tuple[str, str]], as_json: bool) -> None:
    """Print `result` as JSON, or `lines` as two aligned columns."""
    if as_json:
        print(json.dumps(plain(result)))
        return
    width = max(len(label) for label, _ in lines)
    print("\n".join(f"{label:<{width}}  {text}" for label, text in lines))


def _with_error(value: Any, error: Any) -> str:
    """Two decimals, or up to four where the error needs them."""
    decimals = min(max(2, -int(np.floor(np.log10(max(1e-4, float(error)))))), 4)
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def capacity_lines(capacity: Any) -> list[tuple[str, str]]:
    """The total and a line for each degree, with their standard errors."""
    errors, lags = capacity.errors_by_degree, capacity.lags
    return [
        ("capacity", f"{_with_error(capacity.total, capacity.total_error)} (rank {capacity.rank})"),
        *(
            (f"  degree {degree}", f"{_with_error(value, errors[degree])} ({lags[degree]} lags)")
            for degree, value in capacity.by_degree.items()
        ),
    ]


def capacity_fields(capacity: Any) -> dict[str, Any]:
    """A capacity's part of a JSON result, which is null if there is none."""
    fields = {
        "total_capacity": "total",
        "total_error": "total_error",
        "capacity_by_degree": "by_degree",
        "error_by_degree": "errors_by_degree",
        "rank": "rank",
        "lags": "lags",
    }
    return {key: getattr(capacity, name, None) for key, name in fields.items()}


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def check_outputs(*inputs: Path | None, **outputs: Path | None) -> None:
    """Before the work starts, refuse outputs that cannot be written or would overwrite another.

    `check_outputs(series, load, plot=plot)`: outputs go by their option's name, and None is
    skipped. An input may be a folder of files.
    """
    taken = {
        file: f"the input {file}"
        for path in filter(None, inputs)
        for file in (path.iterdir() if path.is_dir() else [path])
    }
    for option, path in outputs.items():
        if path is None:
            continue
        writable(path)
        for other, owner in taken.items():
            if _same_file(path, other):
                raise ValueError(f"--{option} {path} would overwrite {owner}: choose another path")
        taken[path] = f"the output of --{option}"
    if plot := outputs.get("plot"):
        from matplotlib.backend_bases import FigureCanvasBase

        if plot.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise ValueError(f"--plot needs a file ending such as .png, .pdf or .svg, got {plot}")


@contextlib.contextmanager
def figure(path: Path, panels: int) -> Iterator[Any]:
    """A row of axes that is saved at the end of the block."""
    from matplotlib.figure import Figure

    drawing = Figure(figsize=(4.2 * panels, 3.4), layout="constrained")
    yield drawing.subplots(1, panels)
    with atomically(path) as draft:
        drawing.savefig(draft, format=path.suffix[1:].lower(), dpi=150)
