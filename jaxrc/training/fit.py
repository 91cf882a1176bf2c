"""`fit` and `evaluate`."""

from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxrc.core.arrays import Scalar, columns, is_traced, matmul
from jaxrc.core.parameters import widened
from jaxrc.core.printing import Printed
from jaxrc.numerics.batching import bucket, resize
from jaxrc.numerics.least_squares import Factor, factorise
from jaxrc.reservoirs.base import Features, Reservoir
from jaxrc.running.run import aligned, checked, prepare
from jaxrc.tasks.task import SPLITS, Task
from jaxrc.training.metrics import nmse
from jaxrc.training.model import Model
from jaxrc.training.readout import DEFAULT_RIDGE, Ridge, readout


class Scores(Printed):
    """An error on each split of a task. It is NaN on a split that has no steps."""

    train: Scalar
    validation: Scalar
    test: Scalar


def check_task(task: Task, ridge: Ridge | None = None) -> None:
    """Raise unless `task` is a task, and one on which `ridge` can be chosen."""
    if not isinstance(task, Task):
        raise TypeError(f"task must be an rc.Task, got {type(task).__name__}")
    if ridge is not None and ridge.is_chosen and task.validation < 2:
        raise ValueError("choosing the ridge needs a validation split, and this task has none")


def features_for(reservoir: Reservoir, task: Task, inputs: Any) -> tuple[Reservoir, Features]:
    """The sized reservoir, and its features on the rows of the task's targets.

    A reservoir that sees further ahead than the task allows would read the answer. It is refused,
    or gives NaN if its values are traced.
    """
    reservoir, inputs = prepare(reservoir, inputs)
    ahead = reservoir.lookahead
    if is_traced(ahead):
        return reservoir, aligned(reservoir, inputs) * jnp.where(ahead > task.lookahead, jnp.nan, 1)
    if int(ahead) > task.lookahead:
        raise ValueError(
            f"the reservoir looks {int(ahead)} step(s) ahead, but the task allows "
            f"lookahead={task.lookahead}: it would read the answer. Make its shifts smaller"
        )
    return reservoir, checked(reservoir, aligned(reservoir, inputs))


@eqx.filter_jit
def _absorb(factor: Factor | None, features: Features, targets: Array, span: np.ndarray) -> Factor:
    step = jnp.arange(len(features))
    rows = jnp.concatenate([features, columns(targets)], axis=1)
    return factorise(rows, factor, (step >= span[0]) & (step < span[1]))


def absorb(
    factor: Factor | None, features: Features, targets: Any, span: Int[np.ndarray, " 2"]
) -> Factor:
    """Add the rows from `span[0]` up to `span[1]` to a factor."""
    factor = _absorb(factor, features, targets, span)
    return factor if is_traced(factor) else factor._replace(blocks=())


@eqx.filter_jit
def _fit(features: Features, task: Task, ridge: Ridge) -> tuple[Array, Array, Array]:
    def factor(split: str) -> Factor:
        rows = task.rows(split)
        return factorise(jnp.concatenate([features[rows], columns(task.targets)[rows]], axis=1))

    validation = factor("validation") if ridge.is_chosen else None
    return readout(factor("train"), validation, task.targets.shape[1:], ridge)


def _fit_many(reservoir: Reservoir, tasks: Iterable[Task], ridge: Ridge) -> Model:
    factors: dict[str, Any] = {"train": None, "validation": None}
    first = widest = None
    for number, task in enumerate(tasks):
        check_task(task)
        first = first or task
        if task.targets.size // len(task.targets) != first.targets.size // len(first.targets):
            raise ValueError(
                f"sequence {number} has targets of shape {task.targets.shape}, but the first has "
                f"{first.targets.shape}: only their lengths may differ"
            )
        steps = bucket(len(task.inputs))
        sized, features = features_for(reservoir, task, resize(task.inputs, steps))
        widest = widened(widest or sized, sized)
        for split in SPLITS[: 1 + (ridge.is_chosen and task.validation > 0)]:
            span = np.array([task.rows(split).start, task.rows(split).stop])
            factors[split] = absorb(factors[split], features, resize(task.targets, steps), span)
    if first is None or widest is None:
        raise ValueError("task must be a task or some tasks, got an empty collection")
    if factors["validation"] is None:
        check_task(first, ridge)
    fitted = readout(factors["train"], factors["validation"], first.targets.shape[1:], ridge)
    return Model(widest, *fitted, horizon=first.horizon)


def fit(reservoir: Reservoir, task: Task | Iterable[Task], ridge: Any = DEFAULT_RIDGE) -> Model:
    """Fit a linear readout with an unpenalised bias to the training split.

    Args:
        task: One task, or one for each of several sequences. Each sequence starts from the
            initial state and has its own washout, and one regression covers all their rows.
        ridge: The penalty on the squared weights; 0 gives the pseudo-inverse. A list of
            candidates, or "auto", chooses it on the validation split.
    """
    ridge = Ridge.parse(ridge)
    if isinstance(task, Iterable):
        return _fit_many(reservoir, task, ridge)
    check_task(task, ridge)
    needed = task.rows("validation" if ridge.is_chosen else "train").stop + task.lookahead
    reservoir = prepare(reservoir, task.inputs)[0]
    inputs = resize(task.inputs, min(needed, len(task.inputs)))
    features = features_for(reservoir, task, inputs)[1]
    return Model(reservoir, *_fit(features, task, ridge), horizon=task.horizon)


@eqx.filter_jit
def _score(features: Features, task: Task, ridge: Ridge, metric: Callable) -> Scores:
    # Large weights on uncentred features would cancel, and cost float32 its gradient.
    features -= lax.stop_gradient(features[task.rows("train")].mean(axis=0))
    weights, bias, _ = _fit(features, task, ridge)
    outputs = matmul(features, weights) + bias
    empty = jnp.full((), jnp.nan, outputs.dtype)
    splits = map(task.rows, SPLITS)
    return Scores(
        *(metric(outputs[s], task.targets[s]) if s.stop > s.start else empty for s in splits)
    )


def evaluate(
    reservoir: Reservoir,
    task: Task,
    ridge: Any = DEFAULT_RIDGE,
    *,
    metric: Callable[[Array, Array], Scalar] = nmse,
) -> Scores:
    """Run the reservoir once, fit its readout, and score it: `.train`, `.validation`, `.test`.

    Args:
        ridge: As for `fit`.
        metric: `metric(predictions, targets)`, such as `rc.nmse` or `rc.delta`.
    """
    ridge = Ridge.parse(ridge)
    check_task(task, ridge)
    scores = _score(features_for(reservoir, task, task.inputs)[1], task, ridge, metric)
    if not is_traced(scores):
        for split in SPLITS:
            if getattr(task, split) and not np.isfinite(getattr(scores, split)):
                raise ValueError(
                    f"the error on the {split} split is not finite: a target is constant there, "
                    "or the states are too large to square"
                )
    return scores
