"""Which terms a task needs: the polynomial model of Hülser et al., Eq. S15."""

import weakref
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrc.capacity.recording import autocorrelation
from jaxrc.core.arrays import Scalar, columns, is_traced
from jaxrc.core.checks import NeedsValuesError
from jaxrc.core.printing import show
from jaxrc.numerics.polynomials import legendre
from jaxrc.numerics.terms import Terms, as_lags, design_matrix, lags_within
from jaxrc.tasks.task import Task
from jaxrc.training.fit import check_task

RIDGE = 0.1
MOST_TERMS = 10_000


class TaskWeights(eqx.Module):
    """How much of a task's variance each term carries: the cₙ of Eq. S14, as `weights[0, 9]`.

    Attributes:
        amplitudes: aₙ‖Pₙ‖/‖ŷ‖, with its sign, for each term and target.
        autocorrelation: The input's strongest autocorrelation at the lags in use.
        train: The length of the task's training split.
    """

    amplitudes: Float[Array, "terms targets"]
    autocorrelation: Scalar
    layout: Terms = eqx.field(static=True)
    train: int = eqx.field(static=True)

    @property
    def lags(self) -> dict[int, int]:
        """The cut-offs, {degree: number of lags}."""
        return dict(self.layout.lags)

    @property
    def terms(self) -> list[tuple]:
        """The lags of each term's factors, in the order of `values`."""
        return self.layout.labels

    @property
    def values(self) -> Float[Array, " terms"]:
        """The weight of each term, averaged over the targets."""
        return (self.amplitudes**2).mean(axis=1)

    @property
    def total(self) -> Scalar:
        """The sum of the weights: 1 for independent input, if the terms explain the task."""
        return self.values.sum()

    def __getitem__(self, term: Any) -> Scalar:
        return self.values[self.layout.position(term)]

    __iter__ = None

    def __repr__(self) -> str:
        return f"TaskWeights(total={show(self.total)}, lags={self.lags})"


@eqx.filter_jit
def _rows(task: Task, terms: Terms) -> Float[Array, "rows terms+targets"]:
    """The terms and the targets, on the training rows that have a whole past."""
    start, stop = max(task.washout, terms.reach), task.rows("train").stop
    inputs = columns(task.inputs)[start - terms.reach : stop]
    design = design_matrix(terms, legendre(terms.degree, terms.channels).table(inputs))
    return jnp.hstack([design, columns(task.targets)[start:stop]])


def _regress(centred: np.ndarray, features: int) -> list[np.ndarray]:
    """R and Qᵀy of the ridge regression.

    It runs on the host because each shape is met once, so compiling would outlast the work.
    """
    from scipy.linalg.lapack import dgeqrt  # Twice as fast as the usual QR.

    stacked = np.vstack([centred, RIDGE**0.5 * np.eye(features, centred.shape[1])])
    packed = dgeqrt(min(96, *stacked.shape), stacked)[0]
    return np.hsplit(np.triu(packed[:features]), [features])


def _amplitudes(task: Task, terms: Terms) -> Float[np.ndarray, "terms targets"]:
    from scipy.linalg import solve_triangular  # Slow to import.

    rows, n = np.asarray(_rows(task, terms), float), len(terms)
    if not np.ptp(rows[:, n:], axis=0).all():
        raise ValueError("task weights are undefined: a target is constant on the training split")
    rows, spread = rows - rows.mean(axis=0), rows.std(axis=0)
    coefficients = solve_triangular(*_regress(rows, n))
    amplitudes = coefficients * spread[:n, None] / spread[n:]
    # Orthogonal terms and the residual add up to the target's variance. Chance correlations in a
    # sample upset that by a few per cent, which is as much as the NMSE to be predicted. Where the
    # sum is within chance of 1, it is therefore the better estimate of the variance.
    missed = (rows[:, :n] @ coefficients - rows[:, n:]).var(axis=0) / spread[n:] ** 2
    whole = (amplitudes**2).sum(axis=0) + missed
    return amplitudes / np.sqrt(np.where(np.abs(whole - 1) < 6 / len(rows) ** 0.5, whole, 1))


def _held_out_errors(task: Task, terms: Terms, order: np.ndarray) -> Float[np.ndarray, " terms"]:
    """The NMSE on the last fifth of the rows, with the first 1, 2, 3, ... terms in `order`."""
    from scipy.linalg import solve_triangular

    rows, n = np.asarray(_rows(task, terms), float), len(terms)
    rows, split = np.hstack([rows[:, order], rows[:, n:]]), 4 * len(rows) // 5
    fitted, held_out = np.split(rows - rows[:split].mean(axis=0), [split])
    root, shares = _regress(fitted, n)
    orthogonal = solve_triangular(root, held_out[:, :n].T, trans=1)
    errors = [
        ((np.cumsum(orthogonal * share[:, None], axis=0) - target) ** 2).mean(axis=1)
        / (target.var() or np.nan)
        for share, target in zip(shares.T, held_out[:, n:].T, strict=True)
    ]
    return np.mean(errors, axis=0)


def choose_lags(task: Task) -> dict[int, int]:
    """Raise the cut-offs, degree by degree, for as long as the polynomial model improves (Sec. 7).

    The model is scored on the last fifth of the training split. Each degree gets the fewest lags
    that come within 3 % of its best error, and one that gains less than 3 % is left out. Two such
    degrees in a row end the search; one does not, since symmetric tasks skip every other degree.
    """
    channels, budget = task.inputs.size // len(task.inputs), min(task.train // 8, 600)
    chosen: dict[int, int] = {}
    error = 1.0
    for degree in range(1, 8):
        room = range(1, min(lags_within(budget, degree, channels), 100) + 1)
        if not room or degree > max(chosen, default=1) + 2 or error < 1e-6:
            break
        terms = Terms(as_lags(chosen | {degree: room[-1]}), channels)
        needs = np.where(terms.degrees == degree, terms.variables.max(axis=1) // channels + 1, 0)
        ends = [(needs <= n).sum() - 1 for n in room]
        scores = _held_out_errors(task, terms, np.argsort(needs, kind="stable"))[ends]
        if scores.min() < 0.97 * error:
            best = int(np.argmax(scores <= 1.03 * scores.min() + 1e-7))
            chosen[degree], error = room[best], float(scores[best])
    return chosen or {1: 1}


_known: dict[tuple, TaskWeights] = {}


def task_weights(task: Task, lags: Mapping[int, int] | None = None) -> TaskWeights:
    """Fit Legendre products of the task's inputs to its targets, with a ridge of 0.1.

    Args:
        lags: The cut-offs. By default the task's own, or else those that `choose_lags` finds.
    """
    check_task(task)
    if is_traced(task):
        raise NeedsValuesError(
            "task weights need a concrete task: compute them outside jit and vmap"
        )
    name = (id(task), None if lags is None else as_lags(lags))
    if name not in _known:
        with jax.core.eval_context():
            _known[name] = _task_weights(task, lags or task.lags or choose_lags(task))
        weakref.finalize(task, _known.pop, name, None)
    return _known[name]


def _task_weights(task: Task, lags: Mapping[int, int]) -> TaskWeights:
    terms = Terms(as_lags(lags), task.inputs.size // len(task.inputs))
    terms.refuse_above(MOST_TERMS)
    rows = task.rows("train").stop - max(task.washout, terms.reach)
    if rows <= len(terms):
        raise ValueError(
            f"lags={dict(lags)} make {len(terms):,} terms, more than the task's {max(rows, 0):,} "
            "training steps can determine: give it more steps, or pass smaller lags"
        )
    amplitudes = jnp.asarray(_amplitudes(task, terms))
    inputs = np.asarray(task.inputs)[: task.rows("train").stop]
    found = autocorrelation(inputs, max(terms.reach, 1) + 1)[1:].ravel()
    return TaskWeights(amplitudes, jnp.asarray(found[np.abs(found).argmax()]), terms, task.train)
