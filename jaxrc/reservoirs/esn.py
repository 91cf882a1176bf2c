"""The leaky echo state network."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrc.core.arrays import Scalar, by_host, columns, float_type
from jaxrc.core.checks import as_floats, as_numbers, unknown
from jaxrc.core.integers import Integers
from jaxrc.core.parameters import parameter, positive_setting, setting
from jaxrc.core.random import Words, as_key, host_fold_in, host_normal, host_uniform, uniform
from jaxrc.numerics.recurrence import iterate
from jaxrc.numerics.sparse import densified, product, spectral_radius
from jaxrc.reservoirs.base import Features, Inputs, Seeded

_ACTIVATIONS: dict[str, Callable] = {"tanh": jnp.tanh, "identity": lambda x: x, "relu": jax.nn.relu}
_DENSEST_SPARSE = 0.4
"""Above this density, a full matrix product is faster."""
_BIAS, _FEEDS, _LINKS = range(3)
"""The key's stream for each draw."""
MOST_LINKS = 2**27


class ESN(Seeded):
    """x ← (1 − a)·x + a·f(ρ·W·x + s·W_in·u + b·bias), where W has a spectral radius of 1.

    Args:
        nodes: 100 by default.
        spectral_radius: ρ.
        leak: a.
        input_scaling: s. W_in and the bias are uniform on [−1, 1].
        bias_scaling: b.
        density: The share of nodes that each node listens to, at least one. The weights are
            normal and lie on random diagonals: node i hears nodes i + d for shared offsets d.
        topology: "random", or "cycle" for a ring of equal weights.
        activation: f: "tanh", "identity" or "relu".
        channels: Fixes the number of inputs, which makes `input_weights` a parameter. By default
            any number is taken, and the same weights are drawn for it when it is seen.
        weights: W, packed as `sources` says if it is sparse. `matrices` gives it in full, and
            `from_weights` takes matrices of your own.
    """

    nodes: int = setting(None, least=1, kw_only=False)
    spectral_radius: Scalar = parameter(0.9, must_be="non-negative")
    leak: Scalar = parameter(1.0, must_be="in (0, 1]")
    input_scaling: Scalar = parameter(0.5)
    bias_scaling: Scalar = parameter(0.5)
    density: float = positive_setting(0.1)
    topology: str = setting("random")
    activation: str = setting("tanh")
    channels: int | None = setting(None, least=1)
    weights: Float[Array, "nodes links"] = parameter(None, ndim=2)
    sources: Any = eqx.field(default=None, kw_only=True)
    input_weights: Float[Array, "nodes channels"] | None = parameter(None, ndim=2)
    bias: Float[Array, " nodes"] = parameter(None, ndim=1)
    _shaped_by: ClassVar = {
        "weights": ("nodes", "density", "topology"),
        "input_weights": ("nodes", "channels"),
        "bias": ("nodes",),
    }

    @classmethod
    def from_weights(
        cls, weights: Any, input_weights: ArrayLike, bias: ArrayLike = 0.0, **options: Any
    ) -> Self:
        """The network with these very matrices, unless `options` scale them. W may be sparse."""
        matrix = as_numbers(
            "weights", weights.toarray() if hasattr(weights, "toarray") else weights
        )
        if as_floats("weights", matrix).shape != (len(matrix),) * 2:
            raise ValueError(f"weights must be a square matrix, got shape {matrix.shape}")
        links, sources = max((matrix != 0).sum(axis=1).max(), 1), None
        options = {"density": float((matrix != 0).mean()) or 1.0} | options
        if links <= _DENSEST_SPARSE * len(matrix):
            sources = np.argsort(matrix == 0, axis=1, kind="stable")[:, :links]
            matrix = np.take_along_axis(matrix, sources, axis=1)
        radius = spectral_radius(matrix, sources) or 1.0
        given: dict[str, Any] = {
            "weights": matrix / radius,
            "sources": sources,
            "input_weights": columns(as_numbers("input_weights", input_weights)),
            "bias": as_numbers("bias", bias).ravel() * np.ones(len(matrix)),
            "spectral_radius": radius,
            "input_scaling": 1.0,
            "bias_scaling": 1.0,
        }
        return cls(**given | options)

    def _complete(self) -> dict[str, Any]:
        if self.activation not in _ACTIVATIONS:
            raise unknown("activation", self.activation, _ACTIVATIONS)
        if self.topology not in ("random", "cycle"):
            raise unknown("topology", self.topology, ("random", "cycle"))
        if self.density > 1:
            raise ValueError(f"density must be in (0, 1], got {self.density}")
        draws = self._record_draws(
            **{name: getattr(self, name) is None for name in self._shaped_by}
        )
        nodes = self.nodes or (100 if self.weights is None else len(self.weights))
        weights, sources = (
            self._wire(nodes) if self.weights is None else (self.weights, self.sources)
        )
        if sources is not None and not isinstance(sources, Integers):
            sources = Integers.of(
                as_numbers("sources", sources).round() % nodes, nodes.bit_length()
            )
        bias = self._draw(_BIAS, (nodes,)) if self.bias is None else self.bias
        feeds = self.input_weights
        if feeds is None and self.channels:
            feeds = self._draw(_FEEDS, (nodes, self.channels))
        channels = None if feeds is None else feeds.shape[1]
        links = (nodes,) if sources is None else sources.signs.shape[:-1]
        for name, found, shape in (
            ("weights", weights.shape, (nodes, links[-1])),
            ("sources", links, weights.shape[-len(links) :]),
            ("bias", bias.shape, (nodes,)),
            ("input_weights", getattr(feeds, "shape", None), (nodes, self.channels or channels)),
        ):
            if found not in (None, shape):
                raise ValueError(f"{name} must have shape {shape}, got {found}")
        arrays = {"weights": weights, "sources": sources, "bias": bias, "input_weights": feeds}
        return arrays | draws | {"nodes": nodes, "channels": channels}

    def _draw(self, stream: int, shape: tuple[int, ...]) -> Array:
        def draw(key: Words) -> np.ndarray:
            return (2 * host_uniform(host_fold_in(key, stream), shape) - 1).astype(np.float32)

        result = jax.ShapeDtypeStruct(shape, np.float32)
        return as_floats("draw", by_host(draw, result, self.key.values))

    def _wire(self, nodes: int) -> tuple[Array, Integers | None]:
        links = 1 if self.topology == "cycle" else max(round(self.density * nodes), 1)
        if nodes * links > MOST_LINKS:
            raise ValueError(f"{nodes * links:,} links are past the limit of {MOST_LINKS:,}")
        if self.topology == "cycle":
            weights, offsets, is_dense = np.ones((nodes, 1)), np.array([nodes - 1]), False
        else:
            is_dense = links > _DENSEST_SPARSE * nodes
            result = (
                jax.ShapeDtypeStruct((nodes, nodes if is_dense else links), float_type()),
                jax.ShapeDtypeStruct((links,), np.int32),
            )
            draw = functools.partial(_random_links, nodes, *result)
            weights, offsets = by_host(draw, result, self.key.values)
        sources = None if is_dense else Integers.of(offsets, nodes.bit_length())
        return as_floats("weights", weights), sources

    @property
    def _links(self) -> tuple[Array, Any]:
        """The weights and their sources. An absent link has no gradient, so it stays absent."""
        weights = self.weights if self.density == 1 else self.weights * (self.weights != 0)
        return weights, None if self.sources is None else self.sources.values.astype(np.int32)

    @property
    def accepts(self) -> tuple[int] | None:
        return None if self.channels is None else (self.channels,)

    def _feeds(self, channels: int) -> Float[Array, "nodes channels"]:
        own = self.input_weights
        if own is None:
            own = uniform(
                jax.random.fold_in(as_key(self.key), _FEEDS), (self.nodes, channels), -1, 1
            )
        return self.input_scaling * own

    def matrices(self, channels: int = 1) -> tuple[Array, Array, Array]:
        """The dense recurrent matrix, the input matrix and the bias, with their scalings."""
        recurrent = self.spectral_radius * densified(*self._links)
        return recurrent, self._feeds(channels), self.bias_scaling * self.bias

    def init(self) -> Float[Array, " nodes"]:
        return jnp.zeros_like(self.bias)

    def advance(self, state: Array, inputs: Inputs) -> tuple[Array, Features]:
        columnwise = (-1, *[1] * (inputs.ndim - 2))  # For `_side_by_side`.
        feeds = self._feeds(inputs.shape[1]).reshape(self.nodes, *columnwise)
        bias, recur = (self.bias_scaling * self.bias).reshape(columnwise), product(*self._links)

        def step(x: Array, u: Array) -> Array:
            total = self.spectral_radius * recur(x) + (feeds * u).sum(axis=1) + bias
            return x + self.leak * (_ACTIVATIONS[self.activation](total) - x)

        return iterate(step, state, inputs)

    def _side_by_side(self, states: Array, inputs: Array) -> tuple[Array, Array]:
        """As for a delay reservoir. Each weight is then read once for all runs."""
        return self.advance(states, inputs)


def _random_links(
    nodes: int, matrix: jax.ShapeDtypeStruct, diagonals: jax.ShapeDtypeStruct, key: Words
) -> tuple[np.ndarray, np.ndarray]:
    """Normal weights on random diagonals, which run about twice as fast as scattered ones."""
    key, (links,) = host_fold_in(key, _LINKS), diagonals.shape
    order = host_uniform(host_fold_in(key, 0), (nodes,))
    order[0] = 2  # Self-links come last, lest they be a small network's only ones.
    offsets = np.argsort(order, kind="stable")[:links].astype(np.int32)
    weights = host_normal(host_fold_in(key, 1), (nodes, links))
    weights /= spectral_radius(weights, offsets)
    if matrix.shape[1] == nodes:
        rows, packed, weights = np.arange(nodes)[:, None], weights, np.zeros(matrix.shape)
        weights[rows, (rows + offsets) % nodes] = packed
    return weights.astype(matrix.dtype), offsets
