"""The coupled two-input network of Nathe et al., and its modal decomposition."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import expm
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxrc.core.arrays import Scalar, is_traced, matmul
from jaxrc.core.checks import NeedsValuesError, as_count, as_floats
from jaxrc.core.parameters import parameter, setting, size
from jaxrc.core.random import as_key, uniform
from jaxrc.reservoirs.base import Features, Inputs, Reservoir, iterate
from jaxrc.reservoirs.modal import Modal, modulation

Square = Float[Array, "nodes nodes"]
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_PANEL = 4.0
"""The product of rate and time over which those 8 points integrate an exponential to 1e-13."""
_MOST_PANELS = 1024


class Network(Reservoir):
    """ṙ = α(1 + ε·s₂)·r + A·r + w·s₁ (Eq. 2), exact for inputs that are held for `dt`.

    Args:
        adjacency: A.
        weights: w, the input weight of each node.
        discrete: Take the right-hand side as the next value of r, instead of its derivative.
    """

    adjacency: Square = parameter(ndim=2, kw_only=False)
    weights: Float[Array, " nodes"] = parameter(ndim=1, kw_only=False)
    alpha: Scalar = parameter(-15.0)
    epsilon: Scalar = parameter(0.5)
    dt: Scalar = parameter(0.01, must_be="positive")
    discrete: bool = setting(False)
    panels: int = size(for_accuracy=True)

    @classmethod
    def random(
        cls,
        nodes: int = 100,
        *,
        key: PRNGKeyArray,
        density: float = 0.5,
        spectrum: tuple[float, float] = (-100.0, -0.01),
        **options: Any,
    ) -> Self:
        """A random symmetric network whose eigenvalues span `spectrum`, so stable by default.

        A share `density` of the pairs is linked with weights uniform on [−1, 1]. The matrix is
        then scaled, and its diagonal moved, to fit. Input weights are uniform on [−1, 1].
        """
        nodes, (low, high) = as_count("nodes", nodes, 2), spectrum
        if not (0 < density <= 1 and low < high):
            raise ValueError(
                f"need 0 < density <= 1 and a rising spectrum, got {density}, {spectrum}"
            )
        keys = jax.random.split(as_key(key), 3)
        linked = (uniform(keys[0], (nodes, nodes)) < density) | jnp.eye(nodes, dtype=bool)
        upper = jnp.triu(linked * uniform(keys[1], (nodes, nodes), -1, 1))
        matrix = upper + jnp.triu(upper, 1).T
        least, most = jnp.linalg.eigvalsh(matrix)[np.array([0, -1])]
        scale = (high - low) / (most - least)
        adjacency = scale * matrix + (high - scale * most) * jnp.eye(nodes)
        return cls(adjacency, uniform(keys[2], (nodes,), -1, 1), **options)

    def _complete(self) -> dict[str, Any]:
        if self.adjacency.shape != 2 * self.weights.shape:
            raise ValueError(
                f"adjacency must have shape {2 * self.weights.shape} to match the weights, got "
                f"{self.adjacency.shape}"
            )
        return {}

    def _stiffness(self, amplitude: Any) -> Scalar:
        common = jnp.abs(self.alpha) * (1 + jnp.abs(self.epsilon) * amplitude)
        return self.dt * (common + jnp.abs(self.adjacency).sum(axis=1).max()) / _PANEL

    def _needs(self, amplitude: float) -> dict[str, int]:
        wanted = 1.0 if self.discrete else float(self._stiffness(amplitude))
        if wanted > _MOST_PANELS:
            raise ValueError(
                f"dt times the fastest rate is {wanted * _PANEL:,.0f}, and the limit is "
                f"{_MOST_PANELS * _PANEL:,.0f}; `.modal()` has no such limit"
            )
        return {"panels": 2 ** math.ceil(math.log2(max(wanted, 1)))}

    @property
    def accepts(self) -> tuple[int, ...]:
        return 1, 2

    def init(self) -> Float[Array, " nodes"]:
        return jnp.zeros_like(self.weights)

    def advance(self, state: Array, inputs: Inputs) -> tuple[Array, Features]:
        common = modulation(self.alpha, self.epsilon, inputs)
        if self.discrete:
            return iterate(
                lambda r, p, f: p * r + matmul(self.adjacency, r) + f,
                state,
                common,
                inputs[:, :1] * self.weights,
            )
        # p₁ commutes with A, so a step is e^{p₁dt}·e^{A·dt}·r + s₁·∫ e^{p₁σ}·e^{Aσ}·w dσ.
        width = self.dt / self.panels
        times = width * (_POINTS + 1) / 2
        jumps = lax.map(lambda t: expm(t * self.adjacency), jnp.append(times, width))
        first = matmul(jumps[:-1], self.weights) * (width * _WEIGHTS[:, None] / 2)
        responses = lax.scan(lambda x, _: (matmul(x, jumps[-1].T), x), first, length=self.panels)[1]
        times = (times + width * jnp.arange(self.panels)[:, None]).ravel()
        forcing = inputs[:, :1] * matmul(jnp.exp(common * times), responses.reshape(len(times), -1))
        forcing *= jnp.where(self._stiffness(jnp.abs(inputs).max()) > 4 * self.panels, jnp.nan, 1)
        jump = expm(self.dt * self.adjacency)
        decays = jnp.exp(common * self.dt)
        return iterate(lambda r, decay, f: decay * matmul(jump, r) + f, state, decays, forcing)

    def _eigen(self) -> tuple[np.ndarray, np.ndarray]:
        if is_traced(self.adjacency):
            raise NeedsValuesError(
                "the decomposition needs a concrete adjacency; vary the Modal instead"
            )
        matrix = np.asarray(self.adjacency, float)
        precision = np.finfo(self.adjacency.dtype).eps
        if np.abs(matrix - matrix.T).max() <= 10 * precision * np.abs(matrix).max():
            values, vectors = np.linalg.eigh(matrix)
            return values, vectors
        values, vectors = np.linalg.eig(matrix)
        if not (condition := np.linalg.cond(vectors)) < 0.5 / math.sqrt(precision):
            raise ValueError(
                f"adjacency is not diagonalisable: its eigenvectors have a condition number of "
                f"{condition:.1e}"
            )
        return values, vectors

    def modal(self) -> Modal:
        """The same system as uncoupled modes (Eqs. 7 and 8). Complex ones come in pairs."""
        values, vectors = self._eigen()
        gains = matmul(jnp.asarray(np.linalg.inv(vectors)), self.weights)
        shared = {name: getattr(self, name) for name in ("alpha", "epsilon", "dt", "discrete")}
        return Modal(eigenvalues=jnp.asarray(values), gains=gains, **shared)

    @property
    def basis(self) -> Square:
        """The real V for which the network's features are `modal_features @ V.T`."""
        vectors = self._eigen()[1]
        return as_floats("basis", vectors.real - vectors.imag)

    def to_modal_weights(self, readout: ArrayLike) -> Float[Array, "nodes *targets"]:
        """The readout weights of the modes, κ′ = Vᵀκ, from those of the nodes (Eq. 11)."""
        return matmul(self.basis.T, as_floats("readout", readout))

    def from_modal_weights(self, readout: ArrayLike) -> Float[Array, "nodes *targets"]:
        """The readout weights of the nodes, from those of the modes."""
        return jnp.linalg.solve(self.basis.T, as_floats("readout", readout))
