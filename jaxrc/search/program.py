"""Compiling users' functions, cached by what they compute."""

import functools
import hashlib
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jaxlib.version
import numpy as np
from jax.extend import core
from jaxtyping import PyTree

# See `numerics.lapack`. A user's function may still make such calls, and must then run alone.
_BATCHED_LAPACK = re.compile(r'@lapack_.*num_batch_dims = "[1-9]')
_LAPACK_BLOCKS = jaxlib.version.__version_info__ < (0, 11, 2)
_alone = threading.Lock()


def _constants(node: Any, seen: set[int]) -> Iterator[Any]:
    """The arrays that a jaxpr closes over. Newer versions of JAX leave them out of the text."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, core.Literal):
        yield from [node.val] if np.ndim(node.val) else []
    elif isinstance(node, tuple | list):
        for item in node:
            yield from _constants(item, seen)
    elif isinstance(node, core.Jaxpr | core.ClosedJaxpr):
        yield from filter(eqx.is_array, getattr(node, "consts", ()))
        jaxpr = getattr(node, "jaxpr", node)
        inner = [item for eqn in jaxpr.eqns for item in (*eqn.invars, *eqn.params.values())]
        for item in (*inner, *jaxpr.outvars):
            yield from _constants(item, seen)


class _Lowering:
    """A traced program. Two are equal if they have the same operations and constants."""

    def __init__(
        self, function: Callable, structure: Any, leaves: tuple, device: Any, x64: bool
    ) -> None:
        def flat(*arrays: Any) -> PyTree:
            given = iter(arrays)
            filled = (next(given) if isinstance(x, jax.ShapeDtypeStruct) else x for x in leaves)
            return function(*structure.unflatten(filled))

        shapes = [x for x in leaves if isinstance(x, jax.ShapeDtypeStruct)]
        with jax.default_device(device):
            traced = jax.jit(flat, keep_unused=True).trace(*shapes)
            self.lowered = traced.lower()
        text = self.lowered.as_text()
        sha = hashlib.sha256(text.encode())
        for constant in _constants(traced.jaxpr, set()):
            is_key = jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
            sha.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
        self.digest = sha.hexdigest()
        self.runs_alone = _LAPACK_BLOCKS and bool(_BATCHED_LAPACK.search(text))
        # The text does not say which Python function a callback calls.
        self.name = self.digest, device, self.lowered.out_tree, "callback" in text and object()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Lowering) and self.name == other.name


_remembered = functools.lru_cache(maxsize=16)(_Lowering)


@functools.lru_cache(maxsize=16)
def _compile(lowering: _Lowering) -> Any:
    # XLA leaves half of a wide vector unit idle unless asked; narrower ones are unaffected.
    on_cpu = jax.default_backend() == "cpu"
    return lowering.lowered.compile({"xla_cpu_prefer_vector_width": 512} if on_cpu else None)


class Program:
    """`function`, traced now for arguments like these, and compiled when first called.

    `jax.jit` knows a function by its identity, so in a notebook it would go on using the task
    that a closure referred to at first. Functions among the arguments are therefore traced afresh
    each time, and a compilation is shared only if the `digest` of the result is the same.
    """

    def __init__(self, function: Callable, *arguments: PyTree, device: Any = None) -> None:
        leaves, structure = jax.tree.flatten(arguments)
        described = tuple(
            jax.ShapeDtypeStruct(x.shape, jax.typeof(x).dtype) if eqx.is_array(x) else x
            for x in leaves
        )
        plain = all(isinstance(x, jax.ShapeDtypeStruct | float | int) for x in described)
        self.device = device or jax.default_device.value or jax.local_devices()[0]
        self._lowering = (_remembered if plain else _Lowering)(
            function, structure, described, self.device, jax.enable_x64.value
        )
        self.digest, self.outputs = self._lowering.digest, self._lowering.lowered.out_info

    @functools.cached_property
    def executable(self) -> Any:
        return _compile(self._lowering)

    def __call__(self, *arguments: PyTree) -> PyTree:
        arrays = filter(eqx.is_array, jax.tree.leaves(arguments))
        if not self._lowering.runs_alone:
            return self.executable(*arrays)
        with _alone:
            return jax.block_until_ready(self.executable(*arrays))
