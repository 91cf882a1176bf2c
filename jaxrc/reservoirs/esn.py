"""The leaky echo state network."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrc.core.arrays import Scalar, columns, is_traced
from jaxrc.core.checks import as_floats, as_numbers, unknown
from jaxrc.core.parameters import key_field, parameter, setting
from jaxrc.core.random import normal, uniform, unpack_key
from jaxrc.numerics.sparse import densified, product, spectral_radius
from jaxrc.reservoirs.base import Features, Inputs, Reservoir, iterate

_ACTIVATIONS: dict[str, Callable] = {"tanh": jnp.tanh, "identity": lambda x: x, "relu": jax.nn.relu}
_WIRING = ("key", "nodes", "density", "topology")
_DENSEST_SPARSE = 0.4
MOST_LINKS = 2**27


class ESN(Reservoir):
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
    density: float = setting(0.1)
    topology: str = setting("random")
    activation: str = setting("tanh")
    channels: int | None = setting(None, least=1)
    weights: Float[Array, "nodes links"] = parameter(None, ndim=2, drawn_from=_WIRING)
    # Floats, because `jax.grad` refuses a module that has an integer leaf.
    sources: Float[Array, "*nodes links"] | None = parameter(None, ndim=(1, 2), drawn_from=_WIRING)
    input_weights: Array | None = parameter(None, ndim=2, drawn_from=("key", "nodes", "channels"))
    bias: Float[Array, " nodes"] = parameter(None, ndim=1, drawn_from=("key", "nodes"))
    key: Array = key_field()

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
        radius = float(spectral_radius(matrix, sources)) or 1.0
        given: dict[str, Any] = {
            "weights": matrix / radius,
            "sources": sources,
            "input_weights": columns(as_floats("input_weights", input_weights)),
            "bias": as_floats("bias", bias).ravel() * np.ones(len(matrix)),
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
        if (
            is_traced(self.density)
            or as_floats("density", self.density).ndim
            or not 0 < self.density <= 1
        ):
            raise ValueError(f"density must be one concrete number in (0, 1], got {self.density!r}")
        if self.key is None and any(
            x is None for x in (self.weights, self.input_weights, self.bias)
        ):
            raise ValueError("key is needed to draw the weights: pass key=jax.random.key(0)")
        nodes = self.nodes or (100 if self.weights is None else len(self.weights))
        weights, sources = (
            self._wire(nodes) if self.weights is None else (self.weights, self.sources)
        )
        bias = _draw(self.key, 0, (nodes,)) if self.bias is None else self.bias
        feeds = self.input_weights
        if feeds is None and self.channels:
            feeds = _draw(self.key, 1, (nodes, self.channels))
        channels = None if feeds is None else feeds.shape[1]
        wiring = (nodes, nodes if sources is None else sources.shape[-1])
        for name, value, shape in (
            ("weights", weights, wiring),
            ("sources", sources, wiring[-getattr(sources, "ndim", 2) :]),
            ("bias", bias, (nodes,)),
            ("input_weights", feeds, (nodes, self.channels or channels)),
        ):
            if value is not None and value.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, got {value.shape}")
        drawn = {"weights": weights, "sources": sources, "bias": bias, "input_weights": feeds}
        return drawn | {"nodes": nodes, "channels": channels, "density": float(self.density)}

    def _wire(self, nodes: int) -> tuple[Array, Array | None]:
        if self.topology == "cycle":
            return jnp.ones((nodes, 1)), jnp.array([nodes - 1.0])
        links = max(round(self.density * nodes), 1)
        if nodes * links > MOST_LINKS:
            raise ValueError(f"{nodes * links:,} links are past the limit of {MOST_LINKS:,}")
        weights, sources = _links(self.key, nodes, links)
        radius = spectral_radius(weights, sources)
        if links > _DENSEST_SPARSE * nodes:
            return densified(weights / radius, sources), None
        return weights / radius, sources

    @property
    def accepts(self) -> tuple[int] | None:
        return None if self.channels is None else (self.channels,)

    def _feeds(self, channels: int) -> Float[Array, "nodes channels"]:
        own = self.input_weights
        return self.input_scaling * (
            _draw(self.key, 1, (self.nodes, channels)) if own is None else own
        )

    def matrices(self, channels: int = 1) -> tuple[Array, Array, Array]:
        """The dense recurrent matrix, the input matrix and the bias, with their scalings."""
        recurrent = self.spectral_radius * densified(self.weights, self.sources)
        return recurrent, self._feeds(channels), self.bias_scaling * self.bias

    def init(self) -> Float[Array, " nodes"]:
        return jnp.zeros_like(self.bias)

    def advance(self, state: Array, inputs: Inputs) -> tuple[Array, Features]:
        feeds, bias = self._feeds(inputs.shape[1]), self.bias_scaling * self.bias
        recur = product(self.weights, self.sources)

        def step(x: Array, u: Array) -> Array:
            total = self.spectral_radius * recur(x) + (feeds * u).sum(axis=1) + bias
            return x + self.leak * (_ACTIVATIONS[self.activation](total) - x)

        return iterate(step, state, inputs)


@eqx.filter_jit
def _draw(key: Array, stream: int, shape: tuple[int, ...]) -> Array:
    return uniform(jax.random.fold_in(unpack_key(key), stream), shape, -1, 1)


@eqx.filter_jit
def _links(key: Array, nodes: int, links: int) -> tuple[Array, Array]:
    """Normal weights on random diagonals, which run about twice as fast as scattered ones."""
    keys = jax.random.split(jax.random.fold_in(unpack_key(key), 2))
    draws = jax.random.uniform(keys[0], (nodes,), jnp.float32)
    # Self-links come last, lest they be a small network's only ones.
    offsets = jnp.argsort(draws.at[0].set(2))[:links]
    return normal(keys[1], (nodes, links)), offsets.astype(key.dtype)
