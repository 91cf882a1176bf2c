"""Fitting a readout to a series that arrives in chunks, in constant memory."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, PyTree

from jaxrc.core.checks import as_count
from jaxrc.core.parameters import assign
from jaxrc.core.printing import ShowsValues
from jaxrc.numerics.least_squares import Factor
from jaxrc.reservoirs.base import Reservoir
from jaxrc.running.stream import resume
from jaxrc.tasks.channels import Channels
from jaxrc.tasks.task import Task
from jaxrc.training.fit import absorb
from jaxrc.training.model import Model
from jaxrc.training.readout import Ridge, readout


class Trainer(ShowsValues):
    """An incremental fit, equal to `fit` on all the data. Each method returns a new trainer.

        trainer = rc.Trainer(reservoir, washout=100)
        for inputs, targets in chunks:
            trainer = trainer.update(inputs, targets)
        model = trainer.fit()

    Args:
        washout: Steps at the start of each sequence that are not fitted.
        horizon: For `Model.forecast`: how many steps the targets lead the inputs. By default it
            is found from the first chunk, as a `Task` finds it.
    """

    reservoir: Reservoir
    washout: int = eqx.field(static=True)
    horizon: int | None = eqx.field(static=True)
    steps: int
    shape: tuple[int, ...] | None = eqx.field(static=True, repr=False)
    channels: tuple[Channels, ...] | None = eqx.field(repr=False)
    state: PyTree | None = eqx.field(repr=False)
    factor: Factor | None = eqx.field(repr=False)

    def __init__(
        self, reservoir: Reservoir, *, washout: int = 0, horizon: int | None = None
    ) -> None:
        self.reservoir, self.washout = reservoir, as_count("washout", washout)
        self.horizon = None if horizon is None else as_count("horizon", horizon, 1)
        self.steps, self.shape, self.state, self.factor = 0, None, None, None
        self.channels = None

    def update(self, inputs: ArrayLike, targets: ArrayLike) -> "Trainer":
        """Continue the current sequence with this chunk."""
        chunk = Task(inputs, targets, horizon=self.horizon or (None if self.shape is None else 1))
        horizon = chunk.horizon if self.shape is None else self.horizon
        if self.shape not in (None, chunk.targets.shape[1:]):
            raise ValueError(
                f"targets have rows of shape {chunk.targets.shape[1:]}, not {self.shape}"
            )
        channels = self.channels or chunk.channels
        chunk = chunk.like(channels)
        state, (reservoir, features, _) = resume(
            self.reservoir, self.state, chunk.inputs, "incremental fitting"
        )
        factor, span = self.factor, np.array([self.washout - self.steps, len(features)])
        if span[0] < span[1]:
            factor = absorb(factor, features, chunk.targets, span)
        steps, shape = self.steps + len(features), chunk.targets.shape[1:]
        return assign(
            self,
            reservoir=reservoir,
            state=state,
            factor=factor,
            steps=steps,
            shape=shape,
            channels=channels,
            horizon=horizon,
        )

    def restart(self) -> "Trainer":
        """Begin another sequence, from the initial state and with a washout of its own."""
        return assign(self, state=None, steps=0)

    def fit(self, ridge: Any = "auto") -> Model:
        """The model for all the rows so far. `ridge` is as for `rc.fit` with no validation."""
        if self.factor is None or self.shape is None or self.channels is None:
            raise ValueError("no row has passed the washout yet; keep what `update` returns")
        fitted = readout(self.factor, None, self.shape, Ridge.parse(ridge))
        return Model.of(self.reservoir, fitted, self.channels, self.horizon)
