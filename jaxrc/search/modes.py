"""The one call that tunes a modal reservoir."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxrc.core.arrays import Scalar, columns, in_working_precision
from jaxrc.core.checks import unknown
from jaxrc.reservoirs.copies import replace
from jaxrc.reservoirs.modal import Modal, modulation
from jaxrc.search.annealing import Annealing
from jaxrc.search.optimise import Optimum, minimise
from jaxrc.search.projection import Projection, stride_for
from jaxrc.search.space import Interval, Space
from jaxrc.tasks.task import Task
from jaxrc.training.fit import check_task, evaluate
from jaxrc.training.metrics import delta
from jaxrc.training.readout import Ridge

_STEPS = {"gradient": 20, "annealing": 2000}
# The input modulates a mode's decay, so a slow one grows at times. By default that may multiply it
# by e at most: with more, a few bursts would make up the whole feature.
_MOST_LOG_GROWTH = 1.0


class _TrainingError(eqx.Module):
    task: Task
    ridge: Ridge

    def __call__(self, modal: Modal) -> Scalar:
        return evaluate(modal, self.task, self.ridge, metric=delta).train


def _training_part(task: Task, ahead: int) -> Task:
    """The task up to its training split's end. Looking ahead stops short of the test split."""
    stop = min(task.rows("train").stop + ahead, len(task.without_test().inputs))
    train = min(task.train, stop - ahead - task.washout)
    if train < 2:
        raise ValueError(f"the training split is too short to look {ahead} steps ahead")
    inputs, targets = (np.asarray(series)[:stop] for series in (task.inputs, task.targets))
    return Task(inputs, targets, washout=task.washout, train=train, lookahead=task.lookahead)


def _slowest_eigenvalue(modal: Modal, task: Task) -> float:
    """The largest eigenvalue that keeps a mode tame under the training inputs; at least 0."""
    inputs = columns(np.asarray(task.inputs))[: task.rows("train").stop]
    rates = np.asarray(modulation(modal.alpha, modal.epsilon, inputs)).ravel()
    for eigenvalue in np.linspace(max(-rates.mean(), 0), 0, 64):
        logs = np.cumsum(rates + eigenvalue) * float(modal.dt)
        if (logs - np.minimum.accumulate(logs)).max() <= _MOST_LOG_GROWTH:
            break
    return float(eigenvalue)


def _default_bounds(modal: Modal, task: Task) -> dict[str, tuple[float, float]]:
    """The usual ranges, widened to hold the starting values."""
    dt, alpha = float(modal.dt), float(modal.alpha)
    usual = {
        "eigenvalues": (-100.0, _slowest_eigenvalue(modal, task)),
        "shifts": (-100 * dt, 100 * dt),
        "frequencies": (-50.0, 50.0),
    }
    if modal.discrete:
        usual |= {"eigenvalues": (-1 - alpha, 1 - alpha), "frequencies": (-1.0, 1.0)}
    return {
        name: (min(low, float(np.min(values))), max(high, float(np.max(values))))
        for name, (low, high) in usual.items()
        if (values := getattr(modal, name)) is not None
    }


def _bounds(modal: Modal, task: Task, free: Any) -> dict[str, Interval]:
    defaults = _default_bounds(modal, task)
    names = list(defaults) if free is None else [free] if isinstance(free, str) else list(free)
    for name in names:
        if name not in defaults:
            raise unknown("free parameter of these modes:", name, defaults)
    bounds = dict(free) if isinstance(free, Mapping) else {n: Interval(*defaults[n]) for n in names}
    if isinstance(shifts := bounds.get("shifts"), Interval):
        latest = np.minimum(shifts.high, task.lookahead * float(modal.dt))
        if np.any(shifts.low >= latest):
            raise ValueError(
                f"the bounds on shifts look further ahead than lookahead={task.lookahead}"
            )
        bounds["shifts"] = Interval(shifts.low, latest, shifts.log)
    return bounds


def optimise_modes(
    modal: Modal,
    task: Task,
    method: str = "gradient",
    *,
    free: Iterable[str] | Mapping[str, Interval] | None = None,
    steps: int | None = None,
    ridge: float | str | None = "auto",
    key: PRNGKeyArray | None = None,
    starts: int = 1,
    seconds: float | None = None,
    progress: bool = True,
) -> Optimum:
    """Tune eigenvalues and shifts for the least training error Δ. The test split is never seen.

    Shifts are kept within the task's `lookahead`, so on a forecast they stay causal. The search
    runs in float64 whatever the setting. See `optimise` for `key`, `starts` and `seconds`.

    Args:
        method: "gradient" or "annealing".
        free: Some of "eigenvalues", "shifts" and "frequencies", or a mapping from them to bounds.
            By default all that `modal` has: eigenvalues from −100 up to the slowest mode that is
            stable on the task, frequencies on ±50, and shifts on ±100 steps.
        steps: 20 rounds of the gradient method by default, or 2000 annealing moves.
        ridge: The ridge that the readout will have. "auto" or None chooses it at each point,
            within the training split, from those that the present precision bears.
    """
    if not isinstance(modal, Modal):
        raise TypeError(f"modal must be an rc.Modal, got {type(modal).__name__}")
    if method not in _STEPS:
        raise unknown("method", method, _STEPS)
    check_task(task)
    task, penalty = task.without_offsets(), Ridge.parse("auto" if ridge is None else ridge)
    if penalty.values is not None and penalty.is_chosen:
        raise ValueError(f'ridge must be "auto" or one number here, got {ridge!r}')
    with jax.enable_x64(True):
        modal, penalty = in_working_precision((modal, penalty))
        bounds = _bounds(modal, task, free)
        if "shifts" in bounds:
            latest = task.lookahead * float(modal.dt)
            modal = replace(modal, shifts=np.minimum(np.asarray(modal.shifts), latest))
        space = Space(modal, bounds)
        ahead = int(space.realised(np.ones_like(space.start)).lookahead)
        loss = _TrainingError(_training_part(task, min(ahead, task.lookahead)), penalty)
        if ahead > task.lookahead:
            loss(modal)  # Raises, and says why.
        search = (
            Annealing()
            if method == "annealing"
            else Projection(loss.task, penalty, stride_for(loss.task, modal))
        )
        steps = _STEPS[method] if steps is None else steps
        optimum = minimise(loss, space, search, steps, key, starts, seconds, progress)
    return in_working_precision(optimum)
