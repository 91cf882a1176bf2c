"""One label for each sequence."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrc.core.arrays import columns
from jaxrc.core.blas import on_one_blas_thread
from jaxrc.core.checks import NeedsValuesError, as_numbers, as_series, unknown
from jaxrc.core.printing import ShowsValues
from jaxrc.numerics.batching import bucket, resize
from jaxrc.reservoirs.base import Features, Reservoir
from jaxrc.running.run import prepare, summarise
from jaxrc.tasks.channels import Channels, by_name, column_names, large_offset
from jaxrc.training.fit import absorb
from jaxrc.training.model import Model, in_own_precision
from jaxrc.training.readout import Ridge, readout

_BATCH = 16  # Sequences that run side by side. One size means one compilation for each length.


def _mean(features: Features, length: Array) -> Array:
    return jnp.where(jnp.arange(len(features))[:, None] < length, features, 0).sum(axis=0) / length


def _last(features: Features, length: Array) -> Array:
    return features[length - 1]


_POOLINGS = {"mean": _mean, "last": _last}


def _as_list(sequences: Any) -> list:
    """The sequences, of which there must be at least one."""
    if not (listed := list(sequences)):
        raise ValueError("sequences must hold at least one series")
    return listed


def _pooled(
    reservoir: Reservoir, sequences: Iterable[ArrayLike], channels: Channels, pooling: str
) -> Float[Array, "sequences features"]:
    """One row of features for each sequence. Those of similar length run side by side."""
    series = [channels.match(f"sequences[{n}]", s) for n, s in enumerate(_as_list(sequences))]
    # On the host, sequences of many lengths are padded and stacked without compiling.
    xp: Any = jnp
    with contextlib.suppress(NeedsValuesError):
        series, xp = [as_numbers("sequences", s).astype(s.dtype) for s in series], np
    series = [columns(s) for s in series]
    if len({s.shape[1] for s in series}) != 1:
        raise ValueError("sequences must all have the same number of channels")
    reservoir = prepare(reservoir, series[0])[0]
    groups = defaultdict(list)
    for number, one in enumerate(series):
        groups[bucket(len(one))].append(number)
    pooled, order = [], []
    for steps, numbers in groups.items():
        for start in range(0, len(numbers), _BATCH):
            members = resize(np.array(numbers[start : start + _BATCH]), _BATCH)
            batch = xp.stack([resize(series[n], steps) for n in members])
            lengths = np.array([len(series[n]) for n in members])
            pooled.append(summarise(reservoir, _POOLINGS[pooling], batch, lengths))
            order.extend(members)
    return jnp.concatenate(pooled)[np.unique(order, return_index=True)[1]]


class Classifier(ShowsValues):
    """A readout of each sequence's pooled features, with one output for each class."""

    model: Model
    classes: tuple = eqx.field(static=True)
    pooling: str = eqx.field(static=True)

    @in_own_precision
    def scores(self, sequences: Iterable[ArrayLike]) -> Float[Array, "sequences classes"]:
        """The output for each class; about 1 for the right one. Differentiable."""
        model = self.model
        channels = Channels(model.channels, model.names, model.input_offset)
        return model.read(_pooled(model.reservoir, sequences, channels, self.pooling))

    def predict(self, sequences: Iterable[ArrayLike]) -> np.ndarray:
        """The label of each sequence."""
        return np.array(self.classes)[np.asarray(self.scores(sequences)).argmax(axis=1)]


def _is_missing(label: Any) -> bool:
    try:
        return label is None or label is np.ma.masked or bool(label != label)
    except TypeError:  # pandas' NA is neither equal nor unequal to itself.
        return True


def _as_labels(labels: Any, count: int) -> np.ndarray:
    if np.shape(labels) != (count,):
        raise ValueError(f"{count} sequences need as many labels, got shape {np.shape(labels)}")
    # Among texts NumPy would turn NaN into "nan", so each label is looked at as it came.
    for number, label in enumerate(np.ma.asarray(labels, dtype=object)):
        if _is_missing(label):
            raise ValueError(f"labels[{number}] is missing: it is NaN, None or masked")
    return np.asarray(labels)


def _channels_of(sequences: list) -> Channels:
    """The first sequence's channels, with any large offset that all of them share."""
    names = column_names(sequences[0])
    number = columns(as_series("sequences[0]", sequences[0])).shape[1]
    with contextlib.suppress(NeedsValuesError):
        ordered = []
        for n, sequence in enumerate(sequences):
            Channels(number, names).match(name := f"sequences[{n}]", sequence)
            ordered.append(columns(as_numbers(name, by_name(name, sequence, names))))
        return Channels(number, names, large_offset("sequences", np.concatenate(ordered)))
    return Channels(number, names)


@on_one_blas_thread
def fit_classifier(
    reservoir: Reservoir,
    sequences: Iterable[ArrayLike],
    labels: Any,
    ridge: Any = "auto",
    *,
    pooling: str = "mean",
) -> Classifier:
    """Fit a classifier of whole sequences, which may differ in length.

    Args:
        sequences: Each of shape (time,) or (time, channels).
        labels: One number or string for each sequence.
        ridge: As for `fit` with no validation split.
        pooling: "mean" averages a sequence's features over time; "last" takes its last row.
    """
    if pooling not in _POOLINGS:
        raise unknown("pooling", pooling, _POOLINGS)
    penalty, sequences = Ridge.parse(ridge), _as_list(sequences)
    labels, channels = _as_labels(labels, len(sequences)), _channels_of(sequences)
    features = _pooled(reservoir, sequences, channels, pooling)
    classes, codes = np.unique(labels, return_inverse=True)
    factor = absorb(None, features, np.eye(len(classes))[codes], np.array([0, len(codes)]))
    fitted = readout(factor, None, classes.shape, penalty)
    model = Model.of(reservoir, fitted, (channels, Channels()))
    return Classifier(model, tuple(classes.tolist()), pooling)
