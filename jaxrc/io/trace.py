"""From a sampled oscilloscope trace to a state matrix."""

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxrc.core.arrays import columns
from jaxrc.core.checks import as_count, as_numbers, as_series


def virtual_nodes(
    trace: ArrayLike,
    *,
    nodes: int,
    clock: float,
    sample_interval: float = 1.0,
    start: float = 0.0,
    window: tuple[float, float] = (0.5, 1.0),
) -> Float[np.ndarray, "cycles nodes*channels"]:
    """Cut a trace into one row for each whole clock cycle, and one column for each virtual node.

    Sample k stands for the time from k to k + 1 sample intervals. A cycle need not be a whole
    number of samples. Several channels give the nodes of each in turn.

    Args:
        trace: Shape (samples,) or (samples, channels).
        clock: The time for which each input is held, in the units of `sample_interval`.
        start: When the first input begins.
        window: The part of each node to average over; by default its second half, once the
            response to the mask has settled.
    """
    as_series("trace", trace)
    samples, nodes = columns(as_numbers("trace", trace)), as_count("nodes", nodes, 1)
    early, late = window
    if not (clock > 0 and sample_interval > 0 and start >= 0 and 0 <= early < late <= 1):
        raise ValueError(
            "clock and sample_interval must be positive, start at least 0, and window a rising "
            f"pair within [0, 1]; got {clock}, {sample_interval}, {start} and {window}"
        )
    width, first = clock / sample_interval / nodes, start / sample_interval
    cycles = int((len(samples) - first) / (width * nodes) + 1e-9)
    if width < 1 - 1e-9:
        raise ValueError(f"each node lasts only {width:.3g} samples; are the time units the same?")
    if cycles < 1:
        raise ValueError(
            f"the trace's {len(samples)} samples do not hold one cycle of {width * nodes:g}"
        )
    edges = first + width * (np.arange(cycles * nodes) + np.array([[early], [late]]))
    found = []
    for channel in samples.T:
        area = np.append(0, np.cumsum(channel - channel.mean()))
        low, high = np.interp(edges, np.arange(len(area)), area)
        found.append(
            channel.mean() + ((high - low) / (width * (late - early))).reshape(cycles, nodes)
        )
    return np.hstack(found)
