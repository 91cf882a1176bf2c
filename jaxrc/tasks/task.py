"""A task: inputs, targets and how they are split."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrc.core.checks import NeedsValuesError, as_count, as_numbers, as_series
from jaxrc.core.parameters import assign
from jaxrc.core.printing import ShowsValues
from jaxrc.numerics.terms import as_lags
from jaxrc.tasks.channels import Channels, Offset, column_names, large_offset, positions, shifted
from jaxrc.tasks.horizon import find_horizon

SPLITS = ("train", "validation", "test")


class Task(ShowsValues):
    """Inputs and the targets wanted at the same steps, split in this order.

    A channel on an offset of over 10,000 standard deviations stays on the host in float64. The
    reservoir and the readout work without that offset, and a model puts it back on its outputs.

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
        horizon: For a forecast, how many steps the targets lead the inputs. By default it is
            found from the data, if the targets are the later inputs but for white noise.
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
    # Each of these is a pair, for the inputs and for the targets.
    names: tuple = eqx.field(static=True, repr=False, default=(None, None))
    offsets: tuple[Offset, Offset] = eqx.field(repr=False, default=(None, None))
    variations: tuple = eqx.field(repr=False, default=(None, None))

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
        self.horizon = None if horizon is None else as_count("horizon", horizon, 1)
        self.units = as_numbers("units", units)
        self.names = column_names(inputs), column_names(targets)
        training = slice(self.washout, self.washout + self.train)
        self.inputs, input_offset, drive = _split_offset("inputs", inputs, self.inputs, training)
        self.targets, offset, wanted = _split_offset("targets", targets, self.targets, training)
        self.offsets, self.variations = (input_offset, offset), (drive, wanted)
        if horizon is None:
            with contextlib.suppress(NeedsValuesError):
                self.horizon = find_horizon(
                    as_numbers("inputs", inputs), as_numbers("targets", targets)
                )

    @property
    def channels(self) -> tuple[Channels, ...]:
        """The channels of the inputs, and of the targets."""
        numbers = (math.prod(series.shape[1:]) for series in (self.inputs, self.targets))
        return tuple(map(Channels, numbers, self.names, self.offsets))

    def without_offsets(self) -> "Task":
        """The task as the reservoir and the readout see it."""
        pairs = zip((self.inputs, self.targets), self.variations, strict=True)
        inputs, targets = (whole if part is None else part[: len(whole)] for whole, part in pairs)
        blank = dict.fromkeys(("names", "offsets", "variations"), (None, None))
        return assign(self, inputs=inputs, targets=targets, **blank)

    def like(self, channels: tuple[Channels, ...]) -> "Task":
        """`without_offsets`, with the column order and the offsets of another task's `channels`."""
        series = {}
        for name, own, other in zip(("inputs", "targets"), self.names, channels, strict=True):
            values = getattr(self, name)
            if own and other.names:
                values = values[:, positions(name, own, other.names)]
            series[name] = other.match(name, values)
        return assign(self.without_offsets(), **series)

    def original(self, predictions: ArrayLike) -> Float[np.ndarray, "time *targets"]:
        """Predictions or targets in the units of the series that the task was made from.

        Concrete values come back in float64, which a large offset needs.
        """
        with contextlib.suppress(NeedsValuesError):
            predictions = as_numbers("predictions", predictions)
        return self.units[0] + self.units[1] * predictions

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


def _split_offset(name: str, given: Any, series: Array, training: slice) -> tuple:
    """The series to keep, its large offset if it has one, and then its variation about that."""
    if (offset := large_offset(name, given, training)) is None:
        return series, None, None
    return as_numbers(name, given).copy(), offset, as_series(name, shifted(name, given, offset))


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
    task = forecasting(values, horizon, washout=washout, lags=lags, **lengths)
    return assign(task, names=(column_names(series),) * 2)
