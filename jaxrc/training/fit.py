"""`fit` and `evaluate`."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxrc.core.arrays import Scalar, columns, is_traced
from jaxrc.core.blas import on_one_blas_thread
from jaxrc.core.checks import NeedsValuesError, as_numbers, require
from jaxrc.numerics.batching import bucket, resize
from jaxrc.numerics.least_squares import Factor, factorise
from jaxrc.reservoirs.base import Features, Reservoir
from jaxrc.running.run import drive
from jaxrc.tasks.task import SPLITS, Task
from jaxrc.training.metrics import delta, nmse
from jaxrc.training.model import Model
from jaxrc.training.readout import Fitted, Readout, Ridge, readout


class Scores(Fitted):
    """An error on each split of a task. It is NaN on a split that has no steps.

    `rounding_limited` is as for a `Model`. It is None in float64, and for a given ridge.
    """

    train: Scalar
    validation: Scalar
    test: Scalar
    rounding_limited: Scalar | None = eqx.field(repr=False, default=None)


def check_task(task: Task) -> None:
    """Raise unless `task` is a task."""
    if not isinstance(task, Task):
        raise TypeError(f"task must be an rc.Task, got {type(task).__name__}")


@eqx.filter_jit
def _absorb(factor: Factor | None, features: Features, targets: Array, span: np.ndarray) -> Factor:
    step = jnp.arange(len(features))
    rows = jnp.concatenate([features, columns(targets)], axis=1)
    return factorise(rows, factor, (step >= span[0]) & (step < span[1]))


@on_one_blas_thread
def absorb(
    factor: Factor | None, features: Features, targets: Any, span: Int[np.ndarray, " 2"]
) -> Factor:
    """Add the rows from `span[0]` up to `span[1]` to a factor."""
    factor = _absorb(factor, features, targets, span)
    # Only derivatives need the rows themselves, so memory is otherwise constant.
    return factor if is_traced(factor) else factor._replace(blocks=(factor.triangle,))


@eqx.filter_jit
def _fit(features: Features, task: Task, ridge: Ridge, predict: bool = False) -> Readout:
    def factor(split: str) -> Factor:
        rows = task.rows(split)
        return factorise(jnp.concatenate([features[rows], columns(task.targets)[rows]], axis=1))

    # Nothing reads the validation rows' triangle, so the compiler drops that factorisation.
    validation = factor("validation") if ridge.is_chosen and task.validation else None
    shape = task.targets.shape[1:]
    return readout(factor("train"), validation, shape, ridge, features if predict else None)


def _fit_many(reservoir: Reservoir, tasks: Iterable[Task], ridge: Ridge) -> Model:
    factors: dict[str, Any] = {"train": None, "validation": None}
    first = None
    for number, given in enumerate(tasks):
        check_task(given)
        first = first or given
        try:
            task = given.like(first.channels)
        except ValueError as error:
            raise ValueError(f"sequence {number} is unlike the first: {error}") from None
        steps = bucket(len(task.inputs))
        reservoir, features, _ = drive(
            reservoir, resize(task.inputs, steps), task.lookahead
        ).checked()
        for split in SPLITS[: 1 + (ridge.is_chosen and task.validation > 0)]:
            span = np.array([task.rows(split).start, task.rows(split).stop])
            factors[split] = absorb(factors[split], features, resize(task.targets, steps), span)
    if first is None:
        raise ValueError("task must be a task or some tasks, got an empty collection")
    fitted = readout(factors["train"], factors["validation"], first.targets.shape[1:], ridge)
    return Model.of(reservoir, fitted, first.channels, first.horizon)


@on_one_blas_thread
def fit(reservoir: Reservoir, task: Task | Iterable[Task], ridge: Any = "auto") -> Model:
    """The `Model` whose linear readout, with an unpenalised bias, fits the training split.

    Args:
        task: One task, or one for each of several sequences. Each sequence starts from the
            initial state and has its own washout, and one regression covers all their rows.
        ridge: The penalty on the squared weights, against the sum of squared errors; 0 gives the
            pseudo-inverse. "auto" chooses it whatever the features' units, and a list from its
            values: on the validation split, or else within the training split.
    """
    ridge = Ridge.parse(ridge)
    if isinstance(task, Iterable):
        return _fit_many(reservoir, task, ridge)
    check_task(task)
    channels, task = task.channels, task.without_offsets()
    needed = task.rows("validation" if ridge.is_chosen else "train").stop + task.lookahead
    inputs = resize(task.inputs, min(needed, len(task.inputs)))
    reservoir, features, _ = drive(reservoir, inputs, task.lookahead).checked()
    return Model.of(reservoir, _fit(features, task, ridge), channels, task.horizon)


@eqx.filter_jit
def _score(features: Features, task: Task, ridge: Ridge, metric: Callable, offset: Any) -> Scores:
    fitted = _fit(features, task, ridge, predict=True)
    outputs, targets = fitted.outputs, task.targets
    if offset is not None and metric not in (nmse, delta):  # To those two it only adds rounding.
        outputs, targets = outputs + offset, targets + offset
    empty = jnp.full((), jnp.nan, outputs.dtype)
    train, validation, test = (
        metric(outputs[rows], targets[rows]) if rows.stop > rows.start else empty
        for rows in map(task.rows, SPLITS)
    )
    return Scores(train, validation, test, fitted.rounding_limited)


@on_one_blas_thread
def evaluate(
    reservoir: Reservoir,
    task: Task,
    ridge: Any = "auto",
    *,
    metric: Callable[[Array, Array], Scalar] = nmse,
) -> Scores:
    """Run the reservoir once, fit its readout, and score it: `.train`, `.validation`, `.test`.

    Args:
        ridge: As for `fit`.
        metric: `metric(predictions, targets)`, such as `rc.nmse` or `rc.delta`.

    Raises:
        DivergenceError: If the states overflow or grow exponentially. Traced scores are NaN.
    """
    ridge = Ridge.parse(ridge)
    check_task(task)
    offset, task = task.offsets[1], task.without_offsets()
    features = drive(reservoir, task.inputs, task.lookahead).checked().features
    scores = _score(features, task, ridge, metric, offset)
    with contextlib.suppress(NeedsValuesError):
        for split in SPLITS:
            require(
                not getattr(task, split) or np.isfinite(as_numbers(split, getattr(scores, split))),
                f"the error on the {split} split is not finite: a target is constant there, "
                "or the states are too large to square",
            )
    return scores
