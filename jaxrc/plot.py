"""Matplotlib pictures of results. Each function draws on `ax`, or on new axes, and returns it."""

import re
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from jaxrc.capacity import weights as _weights
from jaxrc.capacity.result import Capacity
from jaxrc.core.arrays import columns
from jaxrc.reservoirs.modal import Modal
from jaxrc.running.run import run
from jaxrc.search.optimise import Optimum
from jaxrc.tasks.task import Task
from jaxrc.training.model import Model

__all__ = [
    "capacity",
    "heat_map",
    "history",
    "memory",
    "modes",
    "predictions",
    "readout_weights",
    "second_order",
    "task_weights",
]


def _axes(ax: Axes | None, **labels: str) -> Axes:
    ax = ax or plt.subplots(figsize=(5, 3.5), layout="constrained")[1]
    ax.set(**labels)
    return ax


def _whole(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator(integer=True))


def _scale_of(coordinates: Any) -> str:
    """Whether sorted coordinates are spaced more evenly on a "log" axis than on a "linear" one."""
    values = np.asarray(coordinates)
    if values.dtype.kind not in "iuf" or len(values) < 3 or values.min() <= 0:
        return "linear"
    linear, log = (np.std(steps) / np.mean(steps) for steps in np.diff([values, np.log(values)]))
    return "log" if log < linear / 2 else "linear"


def _edges(axis: Axis, coordinates: np.ndarray) -> np.ndarray:
    """The edges of cells around sorted coordinates, midway on their own scale."""
    if coordinates.dtype.kind not in "iuf":
        axis.set_ticks(range(len(coordinates)), list(map(str, coordinates)))
        return np.arange(len(coordinates) + 1) - 0.5
    log = _scale_of(coordinates) == "log"
    centres = np.log(coordinates) if log else coordinates
    padded = np.pad(centres.astype(float), 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2 if len(centres) > 1 else centres + np.array([-0.5, 0.5])
    return np.exp(edges) if log else edges


def _degrees_in(result: Any) -> dict[str, int]:
    """The variables of a sweep that hold `.by_degree`, named as "1" or as "capacity_1"."""
    groups: dict[str, dict[str, int]] = {}
    for name in getattr(result, "data_vars", ()):
        if match := re.fullmatch(r"(|.*[_.])(\d+)", str(name)):
            groups.setdefault(match[1], {})[name] = int(match[2])
    if len(groups) > 1:
        raise ValueError(f"the sweep has several results by degree, {list(groups)}: select one")
    return next(iter(groups.values()), {})


def capacity(result: Any, *, ax: Axes | None = None) -> Axes:
    """Capacity by degree: bars with errors for a `Capacity`, or stacked along a sweep.

    The sweep is over one axis, and has `.by_degree` among its results.
    """
    if isinstance(result, Capacity):
        ax = _axes(ax, xlabel="degree", ylabel="capacity")
        degrees, sums = list(result.lags), np.array(list(result.by_degree.values()))
        known = result.errors_by_degree
        errors = None if known is None else np.array(list(known.values()))
        ax.bar(degrees, sums, yerr=errors, capsize=3, color=[f"C{d - 1}" for d in degrees])
        ax.set_xticks(degrees)
        return ax
    found = _degrees_in(result)
    names = sorted(found, key=found.__getitem__)
    if not names or len(result[names].dims) != 1:
        raise ValueError("result must be a Capacity, or a sweep of `.by_degree` over one axis")
    result = result[names]
    (axis,) = result.dims
    ax = _axes(ax, xlabel=axis, ylabel="capacity")
    result = result.sortby(axis) if axis in result.coords else result
    colours = [f"C{found[name] - 1}" for name in names]
    labels = [str(found[name]) for name in names]
    ax.stackplot(result[axis], *(result[name] for name in names), labels=labels, colors=colours)
    ax.set_xscale(_scale_of(result[axis]))
    ax.margins(x=0, y=0.35)
    compact: dict[str, Any] = {"handlelength": 1, "columnspacing": 1, "frameon": False}
    ax.legend(title="degree", ncols=len(names), loc="upper center", fontsize="small", **compact)
    return ax


def memory(result: Capacity | ArrayLike, *, ax: Axes | None = None, **style: Any) -> Axes:
    """The linear memory curve of a `Capacity` with its errors, or one from `linear_memory`."""
    ax = _axes(ax, xlabel="lag", ylabel="linear capacity")
    curve = result.memory if isinstance(result, Capacity) else result
    style = {"marker": "."} | style
    lines = ax.plot(np.asarray(curve), **style)
    if isinstance(result, Capacity) and result.errors is not None:
        for line, errors in zip(lines, columns(np.asarray(result.memory_errors)).T, strict=True):
            lags, values = line.get_data()
            ax.errorbar(lags, values, errors, fmt="none", ecolor=line.get_color(), elinewidth=0.8)
    ax.set_ylim(-0.03, 1.03)
    _whole(ax.xaxis)
    return ax


def second_order(result: Capacity | _weights.TaskWeights, *, ax: Axes | None = None) -> Axes:
    """The capacities or task weights of degree 2, over both lags. The diagonal is P2."""
    layout = result.layout
    if 2 not in result.lags:
        raise ValueError(f"lags={result.lags} hold no terms of degree 2")
    chosen, image = layout.degrees == 2, np.zeros((result.lags[2] * layout.channels,) * 2)
    first, second = layout.variables[chosen, :2].T
    image[first, second] = image[second, first] = np.asarray(result.values)[chosen]
    ax = _axes(ax, xlabel="lag", ylabel="lag")
    edges = (-0.5, result.lags[2] - 0.5) * 2
    label = "capacity" if isinstance(result, Capacity) else "weight"
    ax.figure.colorbar(ax.imshow(image, origin="lower", vmin=0, extent=edges), ax=ax, label=label)
    _whole(ax.xaxis, ax.yaxis)
    return ax


def task_weights(
    task: Task | _weights.TaskWeights, *, most: int = 15, ax: Axes | None = None
) -> Axes:
    """The `most` heaviest terms of a task, named by their lags and coloured by degree."""
    weights = _weights.task_weights(task) if isinstance(task, Task) else task
    values, layout = np.asarray(weights.values), weights.layout
    top = np.argsort(-values)[:most]
    names = [", ".join(map(str, layout.label(row))) for row in layout.variables[top]]
    ax = _axes(ax, xlabel="lags of the term", ylabel="weight")
    ax.bar(names, values[top], color=[f"C{d - 1}" for d in layout.degrees[top]])
    ax.tick_params(axis="x", labelrotation=90)
    return ax


def predictions(
    true: ArrayLike, predicted: ArrayLike, *, label: str = "", ax: Axes | None = None
) -> Axes:
    """Predicted against true NMSE, with the diagonal and Pearson's r."""
    x, y = np.ravel(true), np.ravel(predicted)
    if x.shape != y.shape:
        raise ValueError(f"there are {x.size} true values, but {y.size} predicted ones")
    ax, known = _axes(ax, xlabel="true NMSE", ylabel="predicted NMSE"), np.isfinite(x + y)
    with np.errstate(all="ignore"):
        r = np.corrcoef(x[known], y[known])[0, 1] if known.sum() > 1 else np.nan
    ax.scatter(x, y, s=14, label=f"{label}{': ' * bool(label)}r = {r:.3f}")
    ax.plot(*[[np.nanmin(x), np.nanmax(x)]] * 2, color="0.5", linewidth=0.8, zorder=0)
    ax.legend(fontsize="small")
    return ax


def heat_map(result: Any, *, log: bool = False, ax: Axes | None = None, **style: Any) -> Axes:
    """One result of a sweep over two axes; the first is horizontal. Diverged points are grey.

    An axis of geometrically spaced values is logarithmic. `log` makes the colours so.
    """
    if getattr(result, "ndim", None) != 2:
        raise ValueError(
            "result must be one variable of a sweep over two axes: select or average the rest"
        )
    across, up = result.dims
    ax = _axes(ax, xlabel=across, ylabel=up, facecolor="0.8")
    result = result.sortby([across, up])
    x, y = result[across].values, result[up].values
    ax.set(xscale=_scale_of(x), yscale=_scale_of(y))
    mesh = ax.pcolormesh(
        _edges(ax.xaxis, x), _edges(ax.yaxis, y), result.T, norm=LogNorm() if log else None, **style
    )
    ax.figure.colorbar(mesh, ax=ax, label=result.name)
    return ax


def modes(modal: Modal, inputs: ArrayLike, *, washout: int = 0, ax: Axes | None = None) -> Axes:
    """Each mode over time, coloured by its eigenvalue."""
    states, eigenvalues = np.asarray(run(modal, inputs))[washout:], np.asarray(modal.eigenvalues)
    ax = _axes(ax, xlabel="time", ylabel="mode amplitude")
    colours = plt.cm.ScalarMappable(plt.Normalize(eigenvalues.min(), eigenvalues.max()), "viridis")
    times = float(modal.dt) * np.arange(washout, washout + len(states))
    for mode in np.argsort(-eigenvalues):
        ax.plot(times, states[:, mode], color=colours.to_rgba(eigenvalues[mode]), linewidth=0.8)
    ax.figure.colorbar(colours, ax=ax, label="eigenvalue")
    return ax


def readout_weights(model: Model, *, ax: Axes | None = None, **style: Any) -> Axes:
    """The readout weights κ′ of a modal reservoir against its eigenvalues."""
    if not isinstance(model.reservoir, Modal):
        raise TypeError(
            f"the model's reservoir must be a Modal, got {type(model.reservoir).__name__}"
        )
    eigenvalues = np.asarray(model.reservoir.eigenvalues)
    order, ax = np.argsort(eigenvalues), _axes(ax, xlabel="eigenvalue", ylabel="readout weight")
    style = {"marker": ".", "linewidth": 0.8, **style}
    ax.plot(eigenvalues[order], np.asarray(model.weights)[order], **style)
    return ax


def history(results: Optimum | Mapping[str, Optimum], *, ax: Axes | None = None) -> Axes:
    """The best loss so far at each step, over the faint loss itself. A mapping gives a legend."""
    named = results if isinstance(results, Mapping) else {"": results}
    ax = _axes(ax, xlabel="step", ylabel="loss")
    for number, (name, result) in enumerate(named.items()):
        losses = np.atleast_2d(result.history).T
        ax.plot(losses, color=f"C{number}", alpha=0.2, linewidth=0.6)
        ax.plot(np.fmin.accumulate(losses), color=f"C{number}")[0].set_label(name)
    if all(np.nanmin(result.history) > 0 for result in named.values()):
        ax.set_yscale("log")
    if isinstance(results, Mapping):
        ax.legend()
    _whole(ax.xaxis)
    return ax
