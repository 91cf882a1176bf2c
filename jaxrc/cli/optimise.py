"""`jaxrc optimise`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import jaxrc as rc
from jaxrc.cli import options as o
from jaxrc.cli import output
from jaxrc.core.checks import unknown
from jaxrc.core.parameters import paths, value_at
from jaxrc.core.printing import show
from jaxrc.search.failures import tally

_FORM = "NAME=LOW:HIGH[:log]"
_METHODS = ("gradient", "lbfgs", "annealing")
_USUAL = {
    "mask": (-1, 1),
    "pump": (-0.25, 0.1),
    "feedback": (0.02, 0.5),
    "input_gain": (0.003, 0.3),
    "spectral_radius": (0.05, 1.5),
    "leak": (0.05, 1),
    "input_scaling": (0.01, 3),
    "bias_scaling": (0.01, 3),
}


def _interval(name: str, text: str) -> rc.Interval:
    try:
        low, high = map(float, text.removesuffix(":log").split(":"))
    except ValueError:
        raise ValueError(f"--free takes {_FORM}, got '{name}={text}'") from None
    return rc.Interval(low, high, log=text.endswith(":log"))


def _usual(reservoir: rc.Reservoir) -> dict[str, rc.Interval]:
    """The usual bounds on the parameters that matter most, widened to hold their values."""
    free = {}
    for name in (name for name in paths(reservoir) if name in _USUAL):
        values = np.append(np.asarray(value_at(reservoir, name)), _USUAL[name])
        free[name] = rc.Interval(values.min(), values.max(), log=bool(values.min() > 0))
    if not free:
        raise ValueError(f"name the parameters to tune with --free {_FORM}")
    return free


def optimise(
    free: Annotated[
        list[str] | None, Option(help=f"{_FORM}. Repeatable. [default: the main ones]")
    ] = None,
    method: Annotated[str, Option(help=", ".join(_METHODS))] = "gradient",
    steps: Annotated[
        int | None, Option(min=1, help="[default: 100, or optimise_modes' own]")
    ] = None,
    seconds: Annotated[float | None, Option(min=0, help="Stop after about this long.")] = None,
    save: Annotated[
        Path | None, Option(help="Save the result here, for --load and rc.load.")
    ] = None,
    task: o.TaskName = None,
    series: o.SeriesFile = None,
    column: o.Column = None,
    decimal: o.Decimal = None,
    horizon: o.Horizon = None,
    reservoir: o.Kind = None,
    load: o.Load = None,
    settings: o.Settings = None,
    seed: o.Seed = 0,
    ridge: o.Ridge = "auto",
    plot: o.Plot = None,
    as_json: o.Json = False,
) -> None:
    """Tune a reservoir for a task, without its test split. Ctrl-C keeps the best so far."""
    import optax

    output.check_outputs(series, load, save=save, plot=plot)
    if method not in _METHODS:
        raise unknown("method", method, _METHODS)
    bounds = {name: _interval(name, text) for name, text in o.pairs("--free", _FORM, free).items()}
    name, problem = o.make_task(task, series, column, decimal, horizon, seed)
    system = o.make_reservoir(reservoir, load, settings, seed, name, problem)
    before = rc.evaluate(system, problem, ridge)
    shared: dict[str, Any] = {"key": o.keys(seed)[2], "seconds": seconds, "progress": not as_json}

    if (
        isinstance(system, rc.Modal)
        and method != "lbfgs"
        and set(bounds) <= {"eigenvalues", "shifts"}
    ):
        best = rc.optimise_modes(
            system, problem, method, free=bounds or None, steps=steps, ridge=ridge, **shared
        )
        tuned = list(bounds or ("eigenvalues", "shifts"))
    else:
        seen = problem.without_test()

        def loss(candidate: rc.Reservoir) -> Any:
            scores = rc.evaluate(candidate, seen, ridge)
            return (scores.train + scores.validation) / 2 if seen.validation else scores.train

        search = {"gradient": optax.adam(0.05), "lbfgs": optax.lbfgs(), "annealing": rc.Annealing()}
        bounds = bounds or _usual(system)
        best, tuned = (
            rc.optimise(loss, system, bounds, search[method], steps or 100, **shared),
            list(bounds),
        )
    if save:
        rc.save(save, best.reservoir)

    after = rc.evaluate(best.reservoir, problem, ridge)
    values = {path: value_at(best.reservoir, path) for path in tuned}
    result = {
        "task": name,
        "initial_nmse": before.test,
        "nmse": after.test,
        "loss": best.loss,
        "steps": len(best.history),
        "parameters": values,
        "at_bounds": best.at_bounds,
        "failures": best.failures,
    }
    lines = [
        ("task", name),
        ("steps", f"{len(best.history)}{' (stopped early)' * best.interrupted}"),
        ("test NMSE", f"{before.test:.4g} before, {after.test:.4g} after"),
        *((f"  {path}", show(value)) for path, value in values.items()),
        ("on a bound", ", ".join(best.at_bounds or ()) or "none"),
        ("failed steps", tally(best.failures or {}) or "none"),
    ]
    output.report(result, lines, as_json)
    if plot:
        with output.figure(plot, 1) as ax:
            rc.plot.history(best, ax=ax)
