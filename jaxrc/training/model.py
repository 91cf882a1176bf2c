"""A reservoir with a fitted readout."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxrc.core.arrays import (
    Scalar,
    columns,
    float_type,
    host_if_known,
    in_working_precision,
    matmul,
)
from jaxrc.core.checks import as_count, as_floats
from jaxrc.core.parameters import assign
from jaxrc.reservoirs.base import Features, Inputs, Reservoir
from jaxrc.reservoirs.status import Status
from jaxrc.running.attempts import refining
from jaxrc.running.failure import outcome
from jaxrc.running.run import Run, prepare, run
from jaxrc.running.stream import causal, resume
from jaxrc.running.ways import advance
from jaxrc.tasks.channels import Channels, Offset, shifted
from jaxrc.training.readout import Fitted, Readout

Outputs = Float[Array, "time *targets"]


@jax.custom_jvp
def _weighted(features: Features, weights: Array) -> Outputs:
    return matmul(features, weights)


@_weighted.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[Outputs, Outputs]:
    (features, weights), (feature_change, weight_change) = primals, tangents
    # Summed over the rows, the features' offset would round away float32's gradient.
    centre = features.reshape(-1, len(weights)).mean(axis=0)
    by_weights = matmul(features - centre, weight_change) + matmul(centre, weight_change)
    return _weighted(*primals), matmul(feature_change, weights) + by_weights


def in_own_precision(method: Callable) -> Callable:
    """Run a method of a float64 model in float64, since its weights may magnify any rounding."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        if getattr(self, "model", self).weights.dtype != np.float64 or float_type() == np.float64:
            return method(self, *arguments, **options)
        with jax.enable_x64(True):
            return host_if_known(method(self, *arguments, **options))

    return call


class Model(Fitted):
    """Outputs are `features @ weights + bias`, with the shape that the targets had.

    Attributes:
        ridge: The ridge with which the readout was fitted.
        horizon: How many steps the outputs lead the inputs, if the task was a forecast.
        rounding_limited: True if the chosen ridge is the least that float32 bears, and a smaller
            one promises a smaller error.
        channels: How many input channels it takes.
        names: Their names, if they came as a data frame. Later frames are matched by name.
        input_offset: What is taken off the inputs, if they were on a very large offset. For
            targets on one, `bias` and the outputs are NumPy arrays in float64.
    """

    reservoir: Reservoir
    weights: Float[Array, "features *targets"]
    bias: Float[Array, " *targets"]
    ridge: Scalar
    horizon: int | None = eqx.field(static=True, default=None)
    rounding_limited: Scalar | None = eqx.field(repr=False, default=None)
    channels: int | None = eqx.field(static=True, default=None)
    names: tuple[str, ...] | None = eqx.field(static=True, default=None)
    input_offset: Offset = None

    @classmethod
    def of(
        cls,
        reservoir: Reservoir,
        fitted: Readout,
        channels: tuple[Channels, ...],
        horizon: int | None = None,
    ) -> "Model":
        """The model for a readout that was fitted to inputs and targets of these `channels`."""
        inputs, targets = channels
        bias = shifted("bias", fitted.bias, targets.offset, +1).reshape(fitted.bias.shape)
        limited = fitted.rounding_limited
        return cls(reservoir, fitted.weights, bias, fitted.ridge, horizon, limited, *inputs)

    def drive(self, inputs: ArrayLike, name: str = "inputs") -> Any:
        """`inputs` as the reservoir gets them, once they are checked against those of the fit."""
        return Channels(self.channels, self.names, self.input_offset).match(name, inputs)

    @in_own_precision
    def read(self, features: Features) -> Outputs:
        """The outputs for given features."""
        outputs = _weighted(as_floats("features", features), self.weights)
        if isinstance(self.bias, np.ndarray):
            return shifted("outputs", outputs, self.bias, +1)
        return outputs + self.bias

    @in_own_precision
    def predict(self, inputs: ArrayLike) -> Outputs:
        """The output at each step of a run from the initial state, washout included."""
        return self.read(run(self.reservoir, self.drive(inputs)))

    @in_own_precision
    def stream(self, inputs: ArrayLike, state: PyTree | None = None) -> tuple[PyTree, Outputs]:
        """Predict one chunk of a longer series. Pass the returned state in with the next chunk."""
        state, chunk = resume(self.reservoir, state, self.drive(inputs), "streaming")
        return state, self.read(chunk.features)

    @in_own_precision
    def forecast(self, history: ArrayLike, steps: int) -> Outputs:
        """The `steps` values that follow `history`, with each output fed back as an input.

        `history` warms the reservoir up, so it should be at least as long as the washout.
        """
        reservoir, history = prepare(self.reservoir, self.drive(history, "history"))
        if self.bias.size != history.size // len(history):
            raise ValueError(
                f"a forecast feeds outputs back as inputs, but the model has {self.bias.size} "
                f"output(s) and history has shape {history.shape}"
            )
        if self.horizon is None:
            raise ValueError(
                "a forecast feeds outputs back as inputs, but the targets were not found among the "
                "later inputs. If they are, say by how many steps they lead, with horizon="
            )
        if len(history) < self.horizon:
            raise ValueError(f"history must hold at least the horizon, {self.horizon} steps")
        offset = self.input_offset
        if offset is not None:
            offset = offset.reshape(self.bias.shape)
        bias = as_floats("bias", shifted("bias", self.bias, offset))
        horizon, steps = self.horizon, as_count("steps", steps, 1)

        def attempt(reservoir: Reservoir) -> tuple[Outputs, Status]:
            model = assign(self, reservoir=causal(reservoir, "a forecast"), bias=bias)
            return _closed_loop(model, history, horizon, steps)

        return shifted("outputs", Run(*refining(attempt, reservoir)).checked().features, offset, +1)


@eqx.filter_jit
def _closed_loop(model: Model, history: Inputs, horizon: int, steps: int) -> tuple[Outputs, Status]:
    model = in_working_precision(model)

    # The outputs of the last `horizon` steps are the next `horizon` inputs.
    def feed(carry: tuple, _: None) -> tuple[tuple, Outputs]:
        state, coming = carry
        state, features = model.reservoir.advance(state, columns(coming))
        return (state, model.read(features)), coming

    state, features = advance(model.reservoir, None, history)
    start = state, model.read(features[-horizon:])
    (state, _), outputs = lax.scan(feed, start, length=-(-steps // horizon))
    outputs = outputs.reshape(-1, *model.bias.shape)[:steps]
    return outputs, outcome(state, outputs)
