"""Trying again when a way of running proves unfit, in Python or in a compiled program."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
from jax import lax
from jaxtyping import Array, Bool, PyTree

from jaxrc.core.arrays import on_host
from jaxrc.core.parameters import map_parts, parts
from jaxrc.numerics.batching import batch_min
from jaxrc.reservoirs.base import Reservoir
from jaxrc.reservoirs.sizing import Sized
from jaxrc.reservoirs.status import Failure, Status

Attempt = Callable[[PyTree], tuple[PyTree, Bool[Array, ""]]]
"""Gives a result, and whether it will do."""
_MOST_RETRIES = 2
"""A node that really diverges looks too coarsely integrated at any step."""
_MOST_REFINEMENT = 4096


def refined(reservoir: Reservoir, factor: int) -> Reservoir:
    """`reservoir` with every step that it chooses `factor` times finer."""
    return map_parts(reservoir, Sized, lambda part: part.refined(factor))


def resized(reservoir: Reservoir) -> Reservoir:
    """`reservoir` with the sizes that its present values need."""
    return map_parts(reservoir, Sized, Sized.resized)


def refining(
    call: Callable[[Reservoir], tuple[Any, Status]], reservoir: Reservoir
) -> tuple[Reservoir, Any, Status]:
    """`call(reservoir)`, again at a finer step while its status asks for one and can be read.

    Returns the reservoir that was used, the result and its status.
    """
    result, status = call(reservoir)
    for _ in range(_MOST_RETRIES * any(part.chooses_step for part in parts(reservoir, Sized))):
        known = on_host(status)
        if (
            known is None
            or known.code != Failure.COARSE_STEP
            or known.numbers[0] > _MOST_REFINEMENT
        ):
            break
        reservoir = resized(refined(reservoir, 2 ** math.ceil(math.log2(known.numbers[0]))))
        result, status = call(reservoir)
    return reservoir, result, status


def first_fit(attempts: Sequence[Attempt], arguments: PyTree) -> PyTree:
    """The result of the first attempt that will do, or else of the last, decided at run time.

    Only that attempt is differentiated, so the NaNs of the others stay out of the gradient. The
    members of a vmap all take the same one.
    """
    if len(attempts) == 1:
        return attempts[0](arguments)[0]
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    calls = [lambda x, one=one: one(eqx.combine(x, rest)) for one in attempts]
    return _first_fit(tuple(calls), arrays)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _first_fit(calls: Sequence[Attempt], arrays: PyTree) -> PyTree:
    result, will_do = calls[0](arrays)
    if len(calls) == 1:
        return result
    return lax.cond(batch_min(will_do), lambda: result, lambda: _first_fit(calls[1:], arrays))


@_first_fit.defjvp
def _(calls: Sequence[Attempt], primals: tuple, tangents: tuple) -> tuple:
    def chosen(calls: Sequence[Attempt], arrays: PyTree) -> PyTree:
        if len(calls) == 1:
            return calls[0](arrays)[0]
        will_do = batch_min(calls[0](lax.stop_gradient(arrays))[1])
        # Without the checkpoint, the branch that is not taken would fill its residuals with zeros.
        later = jax.checkpoint(functools.partial(chosen, calls[1:]))
        return lax.cond(will_do, functools.partial(chosen, calls[:1]), later, arrays)

    return jax.jvp(functools.partial(chosen, calls), primals, tangents)
