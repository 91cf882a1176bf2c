"""Compiling users' functions, cached by what they compute."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import PyTree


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
            self.lowered = jax.jit(flat, keep_unused=True).lower(*shapes)
        text = self.lowered.as_text()
        self.digest = hashlib.sha256(text.encode()).hexdigest()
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
        self.device = device or jax.config.jax_default_device or jax.local_devices()[0]
        self._lowering = (_remembered if plain else _Lowering)(
            function, structure, described, self.device, jax.config.jax_enable_x64
        )
        self.digest, self.outputs = self._lowering.digest, self._lowering.lowered.out_info

    @functools.cached_property
    def executable(self) -> Any:
        return _compile(self._lowering)

    def __call__(self, *arguments: PyTree) -> PyTree:
        return self.executable(*filter(eqx.is_array, jax.tree.leaves(arguments)))
