"""A task: inputs, targets and how they are split."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrc.core.arrays import columns, is_traced
from jaxrc.core.checks import as_count, as_numbers, as_series
from jaxrc.core.parameters import assign
from jaxrc.core.printing import Printed
from jaxrc.numerics.terms import as_lags

SPLITS = ("train", "validation", "test")


class Task(Printed):
    """Inputs and the targets wanted at the same steps, split in this order.

    Args:
        inputs: Shape (time,) or (time, channels).
        targets: Shape (time,) or (time, targets).
        washout: Steps that drive the reservoir and are not scored.
        train: Steps that fit the readout. By default, all that the other splits leave.
        validation: Steps for choosing between reservoirs or ridges. May be 0.
        test: Steps for the final score. May be 0.
        lookahead: How many steps of future input a reservoir may see. 0 for a forecast.
        lags: Cut-offs for the task's polynomial model, {degree: number of lags}. By default
            they are chosen from the data when they are first needed.
        horizon: For a forecast, how many steps the targets lead the inputs. Up to 200 are found
            from the data, if the targets are close to the later inputs.
        units: The offset and scale that take targets back to the data's own units.
    """

    inputs: Float[Array, "time *channels"]
    targets: Float[Array, "time *targets"]
    washout: int = eqx.field(static=True)
    train: int = eqx.field(static=True)
    validation: int = eqx.field(static=True)
    test: int = eqx.field(static=True)
    lookahead: int = eqx.field(static=True)
    horizon: int | None = eqx.field(static=True)
    units: Float[np.ndarray, "2 *targets"] = eqx.field(repr=False)
    cutoffs: tuple[tuple[int, int], ...] | None = eqx.field(static=True, repr=False)

    def __init__(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        *,
        washout: int = 0,
        train: int | None = None,
        validation: int = 0,
        test: int = 0,
        lookahead: int = 0,
        lags: Mapping[int, int] | None = None,
        horizon: int | None = None,
        units: Any = (0.0, 1.0),
    ) -> None:
        self.inputs, self.targets = as_series("inputs", inputs), as_series("targets", targets)
        steps = len(self.inputs)
        if len(self.targets) != steps:
            raise ValueError(
                "inputs and targets must have the same length on their first axis, which is time; "
                f"got shapes {self.inputs.shape} and {self.targets.shape}"
            )
        self.washout = as_count("washout", washout)
        self.validation, self.test = as_count("validation", validation), as_count("test", test)
        self.lookahead = as_count("lookahead", lookahead)
        others = self.washout + self.validation + self.test
        self.train = max(steps - others, 1) if train is None else as_count("train", train, 1)
        if others + self.train > steps:
            raise ValueError(
                f"washout + train + validation + test is {others + self.train} steps, but inputs "
                f"of shape {self.inputs.shape} have only {steps}"
            )
        self.cutoffs = None if lags is None else as_lags(lags)
        self.horizon = self._lead() if horizon is None else as_count("horizon", horizon, 1)
        self.units = as_numbers("units", units)

    def _lead(self) -> int | None:
        if is_traced((self.inputs, self.targets)) or self.inputs.size != self.targets.size:
            return None
        inputs, targets = (columns(np.asarray(x))[:2000] for x in (self.inputs, self.targets))
        leads = range(min(200, len(inputs) // 2) + 1)
        misfit = np.array([np.mean((inputs[h:] - targets[: len(inputs) - h]) ** 2) for h in leads])
        # A periodic series matches again a period later, so the first near-best dip is taken.
        dips = np.diff(misfit, append=np.inf) >= 0
        lead = int(np.argmax(dips & (misfit <= 1.5 * misfit.min() + 1e-10 * targets.var())))
        return lead if lead > 0 and misfit[lead] < 0.1 * targets.var(axis=0).mean() else None

    def original(self, predictions: ArrayLike) -> Float[np.ndarray, "time *targets"]:
        """Predictions or targets in the units of the series that the task was made from.

        Concrete values come back in float64, which a large offset needs.
        """
        values = predictions if is_traced(predictions) else as_numbers("predictions", predictions)
        return self.units[0] + self.units[1] * values

    @property
    def lags(self) -> dict[int, int] | None:
        """The cut-offs of the task's polynomial model, if it carries any."""
        return None if self.cutoffs is None else dict(self.cutoffs)

    def without_test(self) -> "Task":
        """The task up to the end of its validation split, so that a search runs no further."""
        stop = self.rows("test").start if self.test else len(self.inputs)
        return assign(self, inputs=self.inputs[:stop], targets=self.targets[:stop], test=0)

    def rows(self, split: str) -> slice:
        """The steps of "train", "validation" or "test"."""
        start = self.washout + sum(getattr(self, name) for name in SPLITS[: SPLITS.index(split)])
        return slice(start, start + getattr(self, split))


def normalised(series: np.ndarray, reference: slice) -> np.ndarray:
    """Less the mean, over two standard deviations, both of the `reference` rows."""
    spread = series[reference].std(axis=0)
    if not np.all(spread > 1e-14 * np.abs(series[reference]).max(axis=0)):
        raise ValueError("the series is constant over its training part, so it cannot be scaled")
    return (series - series[reference].mean(axis=0)) / (2 * spread)


def forecasting(series: np.ndarray, horizon: int, **options: Any) -> Task:
    """The task of forecasting `series`, scaled by its training inputs."""
    training = slice(options["washout"], options["washout"] + max(options["train"], 2))
    scaled = normalised(series, training)
    units = series[training].mean(axis=0), 2 * series[training].std(axis=0)
    return Task(scaled[:-horizon], scaled[horizon:], horizon=horizon, units=units, **options)


def from_series(
    series: ArrayLike,
    horizon: int = 1,
    *,
    washout: int | None = None,
    train: int | None = None,
    validation: int | None = None,
    test: int | None = None,
    lags: Mapping[int, int] | None = None,
) -> Task:
    """Forecast your own series `horizon` steps ahead.

    Inputs and targets are both (series − mean) / (2 × standard deviation), with the statistics
    of the training inputs alone. Lengths that are not given share the remaining steps: a tenth
    for washout (at most 1000), and the rest 5 : 1 : 3 for training, validation and test.
    """
    values = as_numbers("series", series)
    as_series("series", values)
    horizon = as_count("horizon", horizon, 1)
    steps = len(values) - horizon
    if steps < 20:
        raise ValueError(
            f"series of shape {values.shape} is too short for horizon {horizon}: its first axis "
            f"is time and needs at least {horizon + 20} steps"
        )
    given: dict[str, Any] = {"train": train, "validation": validation, "test": test}
    lengths = {name: as_count(name, value) for name, value in given.items() if value is not None}
    spare = max(steps - sum(lengths.values()), 0)
    washout = min(steps // 10, 1000, spare) if washout is None else as_count("washout", washout)
    spare = max(spare - washout, 0)
    shares = {n: s for n, s in zip(SPLITS, (5, 1, 3), strict=True) if n not in lengths}
    for name in list(shares):
        lengths[name] = spare * shares[name] // sum(shares.values())
        spare -= lengths[name]
        del shares[name]
    if washout + 2 > steps:
        raise ValueError(f"washout={washout} leaves nothing of the series' {steps} steps")
    return forecasting(values, horizon, washout=washout, lags=lags, **lengths)
