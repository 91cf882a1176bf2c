"""The tasks of Nathe et al.: infer a hidden variable of a system from its variable x.

These are not forecasts, so a reservoir may look `lookahead` steps ahead. The series run on for
that long after the test split. Inputs and targets are standardised on the training rows. A key
moves the initial condition.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxrc.core.checks import as_count, unknown
from jaxrc.tasks import systems
from jaxrc.tasks.benchmarks import nudged, splits
from jaxrc.tasks.task import Task, normalised


def _observer(
    field: Callable, start: list[float], transient: float, default_dt: float, default_scaling: str
) -> Callable[..., Task]:
    def task(
        *,
        key: PRNGKeyArray | None = None,
        dt: float = default_dt,
        scaling: str = default_scaling,
        washout: int = 1000,
        train: int = 5000,
        validation: int = 2000,
        test: int = 5000,
        lookahead: int = 100,
    ) -> Task:
        if scaling not in ("standard", "unit"):
            raise unknown("scaling", scaling, ("standard", "unit"))
        lengths, steps, training = splits(washout, train, validation, test)
        steps += as_count("lookahead", lookahead)
        path = systems.sample(field, nudged(start, key), transient, dt, steps)
        inputs, targets = 2 * normalised(path[:, [0, -1]], training).T
        if scaling == "unit":
            inputs = (inputs - inputs[training].min()) / np.ptp(inputs[training])
        return Task(inputs, targets, lookahead=lookahead, **lengths)

    return task


lorenz_observer = _observer(systems.lorenz, [0.5, 0.1, 0.2], 100, 0.01, "standard")
lorenz_observer.__doc__ = """Lorenz x → z, sampled every 0.01."""

hindmarsh_rose_observer = _observer(systems.hindmarsh_rose, [-1.0, -4.0, 3.0], 1000, 0.1, "unit")
hindmarsh_rose_observer.__doc__ = """Hindmarsh-Rose x → z, sampled every 0.1.

x is scaled to [0, 1] (`scaling="unit"`), since the paper's ε = 20 diverges on negative input.
"""

duffing_observer = _observer(systems.duffing, [1.0, 0.0], 500, 0.01, "standard")
duffing_observer.__doc__ = """Duffing x → y = ẋ on a period-2 orbit, sampled every 0.01."""
