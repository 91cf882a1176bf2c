"""`jaxrc sweep`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import jaxrc as rc
from jaxrc.cli import options as o
from jaxrc.cli import output
from jaxrc.search.grid import MOST_POINTS
from jaxrc.training.readout import DEFAULT_RIDGE

_FORM = "NAME=START:STOP:COUNT[:log] or NAME=A,B,C"


def _axis(name: str, text: str) -> Any:
    if ":" not in text:
        return [o.value_of(part) for part in text.split(",")]
    try:
        start, stop, count = text.removesuffix(":log").split(":")
        if int(count) > MOST_POINTS:
            raise OverflowError(f"{int(count):,} points are past the limit of {MOST_POINTS:,}")
        spaced: Any = np.geomspace if text.endswith(":log") else np.linspace
        return spaced(float(start), float(stop), int(count))
    except ValueError:
        raise ValueError(f"an axis is {_FORM}, got '{name}={text}'") from None


def sweep(
    axes: Annotated[list[str], Argument(help=f"{_FORM}. 'seed' is an axis too.")],
    task: o.TaskName = None,
    series: o.SeriesFile = None,
    column: o.Column = None,
    decimal: o.Decimal = None,
    horizon: o.Horizon = None,
    reservoir: o.Kind = None,
    load: o.Load = None,
    settings: o.Settings = None,
    seed: o.Seed = 0,
    ridge: o.Ridge = DEFAULT_RIDGE,
    store: Annotated[
        Path | None, Option(help="A NetCDF file to keep results in and resume from.")
    ] = None,
    plot: o.Plot = None,
    as_json: o.Json = False,
) -> None:
    """Score a reservoir over a grid, such as: jaxrc sweep delay=100:900:64"""
    output.check_outputs(series, load, store=store, plot=plot)
    grid = {name: _axis(name, text) for name, text in o.pairs("sweep", _FORM, axes).items()}
    if plot and len(set(grid) - {"seed"}) > 2:
        raise ValueError("--plot can show at most two axes besides seed")
    name, problem = o.make_task(task, series, column, decimal, horizon, seed)
    system = o.make_reservoir(reservoir, load, settings, seed, name, problem)
    scores = rc.sweep(
        lambda r: rc.evaluate(r, problem, ridge), system, grid, store=store, progress=not as_json
    )

    table = scores[["train", "validation", "test"]].to_dataframe(dim_order=list(grid)).reset_index()
    if table["validation"].isna().all():
        raise ValueError("every point diverged")
    best = table.loc[[table["validation"].idxmin()]].to_dict("records")[0]
    if not as_json:
        print(table.to_string(index=False, float_format="{:.4g}".format, max_rows=100), end="\n\n")
    result = {
        "task": name,
        "axes": {axis: scores[axis].values for axis in grid},
        "nmse": scores["test"].values,
        "validation_nmse": scores["validation"].values,
        "diverged": scores.attrs["diverged"],
        "best": best,
    }
    shown = ", ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in best.items()
    )
    output.report(
        result, [("best on validation", shown), ("diverged", str(result["diverged"]))], as_json
    )
    if plot:
        test = scores["test"].median("seed") if "seed" in grid and len(grid) > 1 else scores["test"]
        with output.figure(plot, 1) as ax:
            if test.ndim == 2:
                rc.plot.heat_map(test.rename("test NMSE"), log=True, ax=ax)
            else:
                ax.semilogy(test[test.dims[0]], test, marker=".")
                ax.set(xlabel=test.dims[0], ylabel="test NMSE")
