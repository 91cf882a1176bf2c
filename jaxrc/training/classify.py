"""One label for each sequence."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrc.core.arrays import columns
from jaxrc.core.checks import as_series, unknown
from jaxrc.core.printing import Printed
from jaxrc.numerics.batching import bucket, resize
from jaxrc.numerics.least_squares import as_ridge
from jaxrc.reservoirs.base import Reservoir
from jaxrc.running.run import aligned, checked, prepare
from jaxrc.training.fit import absorb
from jaxrc.training.model import Model
from jaxrc.training.readout import DEFAULT_RIDGE, Ridge, readout

_BATCH = 16


@eqx.filter_jit
def _pool_batch(
    reservoir: Reservoir, batch: np.ndarray, lengths: np.ndarray, pooling: str
) -> Array:
    def pool(inputs: Any, length: Any) -> Array:
        features = aligned(reservoir, inputs)
        if pooling == "last":
            return features[length - 1]
        return (
            jnp.where(jnp.arange(len(inputs))[:, None] < length, features, 0).sum(axis=0) / length
        )

    return jax.vmap(pool)(batch, lengths)


def _pooled(
    reservoir: Reservoir, sequences: Iterable[ArrayLike], pooling: str
) -> Float[Array, "sequences features"]:
    """One row of features for each sequence. Those of similar length run side by side."""
    series = [columns(np.asarray(as_series(f"sequences[{n}]", s))) for n, s in enumerate(sequences)]
    if len({s.shape[1] for s in series}) != 1:
        raise ValueError("sequences must be one or more series with the same number of channels")
    reservoir = prepare(reservoir, np.concatenate(series))[0]
    groups = defaultdict(list)
    for number, one in enumerate(series):
        groups[bucket(len(one))].append(number)
    pooled, order = [], []
    for steps, numbers in groups.items():
        for start in range(0, len(numbers), _BATCH):
            members = resize(np.array(numbers[start : start + _BATCH]), _BATCH)
            batch = np.stack([resize(series[n], steps) for n in members])
            lengths = np.array([len(series[n]) for n in members])
            pooled.append(_pool_batch(reservoir, batch, lengths, pooling))
            order.extend(members)
    return checked(reservoir, jnp.concatenate(pooled)[np.unique(order, return_index=True)[1]])


class Classifier(Printed):
    """A readout of each sequence's pooled features, with one output for each class."""

    model: Model
    classes: tuple = eqx.field(static=True)
    pooling: str = eqx.field(static=True)

    def scores(self, sequences: Iterable[ArrayLike]) -> Float[Array, "sequences classes"]:
        """The output for each class; about 1 for the right one. Differentiable."""
        return self.model.read(_pooled(self.model.reservoir, sequences, self.pooling))

    def predict(self, sequences: Iterable[ArrayLike]) -> np.ndarray:
        """The label of each sequence."""
        return np.array(self.classes)[np.asarray(self.scores(sequences)).argmax(axis=1)]


def fit_classifier(
    reservoir: Reservoir,
    sequences: Iterable[ArrayLike],
    labels: Any,
    ridge: Any = DEFAULT_RIDGE,
    *,
    pooling: str = "mean",
) -> Classifier:
    """Fit a classifier of whole sequences, which may differ in length.

    Args:
        labels: One number or string for each sequence.
        pooling: "mean" averages a sequence's features over time; "last" takes its last row.
    """
    if pooling not in ("mean", "last"):
        raise unknown("pooling", pooling, ("mean", "last"))
    penalty, sequences, labels = Ridge(*as_ridge(ridge)), list(sequences), np.asarray(labels)
    if labels.shape != (len(sequences),):
        raise ValueError(
            f"{len(sequences)} sequences need as many labels, got shape {labels.shape}"
        )
    if (missing := np.flatnonzero(labels != labels)).size:
        raise ValueError(f"labels[{missing[0]}] is NaN")
    features = _pooled(reservoir, sequences, pooling)
    classes, codes = np.unique(labels, return_inverse=True)
    factor = absorb(None, features, np.eye(len(classes))[codes], np.array([0, len(codes)]))
    model = Model(reservoir, *readout(factor, None, classes.shape, penalty))
    return Classifier(model, tuple(classes.tolist()), pooling)
