"""A reservoir with a fitted readout."""

import equinox as eqx
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxrc.core.arrays import Scalar, columns, in_working_precision, matmul
from jaxrc.core.checks import as_count
from jaxrc.core.printing import Printed
from jaxrc.reservoirs.base import Features, Inputs, Reservoir
from jaxrc.running.run import advance, checked, prepare, run

Outputs = Float[Array, "time *targets"]


def require_causal(reservoir: Reservoir, use: str) -> None:
    """Refuse a reservoir whose features describe a step only after later inputs have come."""
    if reservoir.latency:
        raise ValueError(f"this reservoir looks ahead, so it cannot be used for {use}")


class Model(Printed):
    """Outputs are `features @ weights + bias`, with the shape that the targets had.

    Attributes:
        ridge: The ridge with which the readout was fitted.
        horizon: How many steps the outputs lead the inputs, if the task was a forecast.
    """

    reservoir: Reservoir
    weights: Float[Array, "features *targets"]
    bias: Float[Array, " *targets"]
    ridge: Scalar
    horizon: int | None = eqx.field(static=True, default=None)

    def read(self, features: Features) -> Outputs:
        """The outputs for given features."""
        return matmul(features, self.weights) + self.bias

    def predict(self, inputs: ArrayLike) -> Outputs:
        """The output at each step of a run from the initial state, washout included."""
        return self.read(run(self.reservoir, inputs))

    def stream(self, inputs: ArrayLike, state: PyTree | None = None) -> tuple[PyTree, Outputs]:
        """Predict one chunk of a longer series. Pass the returned state in with the next chunk."""
        require_causal(self.reservoir, "streaming")
        state, features = advance(self.reservoir, state, prepare(self.reservoir, inputs)[1])
        return state, self.read(checked(self.reservoir, features))

    def forecast(self, history: ArrayLike, steps: int) -> Outputs:
        """The `steps` values that follow `history`, with each output fed back as an input.

        `history` warms the reservoir up, so it should be at least as long as the washout.
        """
        reservoir, history = prepare(self.reservoir, history)
        require_causal(reservoir, "a forecast")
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
        model = eqx.tree_at(lambda m: m.reservoir, self, reservoir)
        return checked(
            reservoir, _closed_loop(model, history, self.horizon, as_count("steps", steps, 1))
        )


@eqx.filter_jit
def _closed_loop(model: Model, history: Inputs, horizon: int, steps: int) -> Outputs:
    model = in_working_precision(model)

    # The outputs of the last `horizon` steps are the next `horizon` inputs.
    def feed(carry: tuple, _: None) -> tuple[tuple, Outputs]:
        state, coming = carry
        state, features = model.reservoir.advance(state, columns(coming))
        return (state, model.read(features)), coming

    state, features = advance(model.reservoir, None, history)
    start = state, model.read(features[-horizon:])
    outputs = lax.scan(feed, start, length=-(-steps // horizon))[1]
    return outputs.reshape(-1, *model.bias.shape)[:steps]
