"""Task error from capacities: Eqs. S12 to S14 of Hülser et al."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxrc.capacity.result import Capacity
from jaxrc.capacity.weights import TaskWeights, task_weights
from jaxrc.core.arrays import Scalar, is_traced, matmul
from jaxrc.numerics.least_squares import as_ridge
from jaxrc.training.readout import DEFAULT_RIDGE


class Prediction(np.float64):
    """A predicted NMSE: a number that also says whether the prediction's assumptions hold.

    Attributes:
        weight_sum: The sum of the task's weights, which should be close to 1.
        autocorrelation: The task input's strongest autocorrelation, which should be close to 0.
        caveat: Which of the two is off, in words, or None.
    """

    weight_sum: float
    autocorrelation: float
    caveat: str | None

    def __repr__(self) -> str:
        return f"Prediction({self:.4g}{f', unreliable: {self.caveat}' if self.caveat else ''})"


def _annotated(value: Any, weights: TaskWeights) -> Prediction:
    prediction = Prediction(value)
    total = prediction.weight_sum = float((np.asarray(weights.amplitudes) ** 2).mean(axis=1).sum())
    strongest = prediction.autocorrelation = float(weights.autocorrelation)
    faults = []
    if abs(total - 1) > 0.1:
        faults.append(f"the task's weights sum to {total:.3g} instead of 1")
    if abs(strongest) > max(0.2, 4 / np.sqrt(weights.train)):
        faults.append(f"its input has an autocorrelation of {strongest:.2f} instead of 0")
    prediction.caveat = " and ".join(faults) or None
    return prediction


@functools.cache
def _warn_once(caveat: str) -> None:
    logging.getLogger("jaxrc").warning("The predicted NMSE is unreliable: %s", caveat)


def _positions(capacity: Capacity, weights: TaskWeights) -> np.ndarray:
    """Where the task's terms stand among the measured ones."""
    needed, measured = weights.layout, capacity.layout
    if needed.channels != measured.channels:
        raise ValueError(
            f"the task has {needed.channels} input channel(s), but the capacity {measured.channels}"
        )
    positions = measured.find(needed.variables)
    if (missing := needed.variables[positions < 0]).size:
        examples = ", ".join(str(needed.label(term)) for term in missing[:3])
        enough = {d: max(n, capacity.lags.get(d, 0)) for d, n in needed.lags}
        raise ValueError(
            f"{len(missing)} of the task's terms are missing from the capacity, such as "
            f"{examples}: it has lags={capacity.lags}, and the task needs lags={enough}"
        )
    return positions


@eqx.filter_jit
def _predict(
    capacity: Capacity, weights: TaskWeights, positions: np.ndarray, ridge: Any, cross_terms: bool
) -> Scalar:
    # A ridge weighs against a sum over rows, so it grows with the length of the run.
    readable = capacity.readable(positions, ridge * capacity.steps / weights.train)
    if cross_terms:
        captured = (matmul(weights.amplitudes.T, readable) ** 2).sum(axis=1).mean()
    else:
        captured = matmul(weights.values, (readable**2).sum(axis=1))
    return jnp.where(jnp.isnan(capacity.raw[0]), jnp.nan, 1 - captured)


def predict_nmse(
    capacity: Capacity, task: Any, *, ridge: Any = DEFAULT_RIDGE, cross_terms: bool = False
) -> Any:
    """NMSE ≈ 1 − Σ cₙ·IPCₙ (Eq. S13), without running the reservoir on the task.

    It assumes that the task's input is i.i.d. and distributed like the measured one. The result
    is a `Prediction`, whose `caveat` says where that fails; under jit, vmap or grad it is an array,
    and the caveat is logged.

    Args:
        task: A task or its `task_weights`. A list or dictionary of them gives one of predictions.
        ridge: The readout's ridge, at which the raw capacities are taken, whatever ridge they
            were measured with. 0 is the paper's choice.
        cross_terms: Keep the confusion between terms (Eq. S12).
    """
    options = {"ridge": ridge, "cross_terms": cross_terms}
    if isinstance(task, Mapping):
        return {name: predict_nmse(capacity, one, **options) for name, one in task.items()}
    if isinstance(task, list | tuple):
        return [predict_nmse(capacity, one, **options) for one in task]
    if not isinstance(capacity, Capacity):
        raise TypeError(f"capacity must come from rc.ipc, got {type(capacity).__name__}")
    if capacity.raw.ndim > 1:
        raise ValueError("capacity holds a batch of measurements: call predict_nmse under jax.vmap")
    weights = task if isinstance(task, TaskWeights) else task_weights(task)
    ridge = as_ridge(ridge)[0]
    value = _predict(capacity, weights, _positions(capacity, weights), ridge, cross_terms)
    if not is_traced(value):
        return _annotated(value, weights)
    if not is_traced(weights) and (caveat := _annotated(0, weights).caveat):
        _warn_once(caveat)
    return value
