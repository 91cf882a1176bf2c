"""White noise whose path does not depend on the step that samples it (Lévy's construction)."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrc.core.integers import Integers
from jaxrc.core.random import noise_at


def white_noise(
    key: Integers, cycles: Int[Array, " cycles"], shape: tuple[int, ...], cells: int, steps: int
) -> Float[Array, "cycles components slots*steps ..."]:
    """The mean of unit white noise over each of `steps` equal parts of a unit of time.

    `shape` is (components, slots, ...), with one unit of time for each slot. The noise is drawn on
    `cells` parts of each. Halving a cell keeps its mean, so a finer step only adds detail.
    """
    components, slots, *rest = shape

    def draw(cells: int, stream: int) -> Array:
        values = noise_at(key, cycles, (components, slots * cells, *rest), stream)
        return cells**0.5 * values.reshape(len(cycles), components, slots, cells, *rest)

    means, level = draw(cells, 1), 1
    while cells < steps:
        detail = draw(cells, level := level + 1)
        means, cells = jnp.stack([means + detail, means - detail], axis=4), 2 * cells
        means = means.reshape(*means.shape[:3], cells, *rest)
    if cells != steps:
        # The path is the running sum, which is linear within a cell.
        edges = np.arange(1, steps + 1) * cells / steps
        cell = np.ceil(edges - 1e-9).astype(int) - 1
        beyond = (cell + 1 - edges).reshape(-1, *[1] * len(rest)).astype(means.dtype)
        path = jnp.cumsum(means, axis=3)[:, :, :, cell] - beyond * means[:, :, :, cell]
        means = jnp.diff(path, axis=3, prepend=0) * (steps / cells)
    return means.reshape(len(cycles), components, slots * steps, *rest)
