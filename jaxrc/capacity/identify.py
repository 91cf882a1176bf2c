"""Fitting a surrogate to one recording."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxrc.capacity.correlate import correlate
from jaxrc.capacity.recording import as_recording, require_independent, whiten
from jaxrc.capacity.surrogate import Surrogate
from jaxrc.core.arrays import columns, is_traced, matmul
from jaxrc.core.checks import NeedsValuesError
from jaxrc.numerics.batching import in_chunks
from jaxrc.numerics.lapack import solve_positive
from jaxrc.numerics.least_squares import factorise
from jaxrc.numerics.polynomials import orthonormal
from jaxrc.numerics.terms import (
    BLOCK_ROWS,
    Table,
    Terms,
    as_lags,
    expand,
    factors,
    in_blocks,
    lags_within,
)

MOST_TERMS = 10_000
_MOST_CHOSEN = 1500
_CANDIDATES = {1: 2000, 2: 5000, 3: 10_000, 4: 4000, 5: 1500}
"""How many terms of each degree are considered when no cut-offs are given."""


class _Problem(NamedTuple):
    """The states are `mean + white @ restore`, on the table's last rows."""

    table: Table
    white: Float[Array, "rows nodes"]
    restore: Float[Array, "nodes nodes"]
    mean: Float[Array, " nodes"]

    @property
    def start(self) -> int:
        return self.table.shape[1] - len(self.white)

    @property
    def split(self) -> int:
        """The number of rows that are not held out."""
        return 9 * len(self.white) // 10


@eqx.filter_jit
def _pose(states: Array, inputs: Array, degree: int, start: int) -> tuple:
    inputs, states = columns(inputs), states[start:]
    basis = orthonormal(degree, inputs)
    white, mean = whiten(states).columns, states.mean(axis=0)
    problem = _Problem(basis.table(inputs), white, matmul(white.T, states - mean), mean)
    return problem, basis, jnp.stack([inputs.min(axis=0), inputs.max(axis=0)])


@eqx.filter_jit
def _regress(
    problem: _Problem, chosen: tuple, used: np.ndarray, stop: np.ndarray
) -> tuple[Array, Array]:
    """The `used` terms' coefficients from the rows before `stop`, and the residual on all rows.

    Normal equations are sound here, unlike for states, and so are float32 products: the terms are
    orthonormal but for sampling, and so are the targets.
    """
    table, white, start = problem.table, problem.white, problem.start
    terms_at, starts = in_blocks(table.astype(jnp.float32), chosen, start)
    edges = np.linspace(0, len(used), 1 + min(max(1, len(used) // 400), 4)).astype(int)
    spans = list(itertools.pairwise(edges))

    def add(totals: list, block: tuple) -> tuple[list, None]:
        at, wanted = block
        values = terms_at(at) * used[:, None] * (at + jnp.arange(len(wanted)) < start + stop)
        lower = [matmul(values[a:b], values[:b].T) for a, b in spans]
        return jax.tree.map(jnp.add, totals, [*lower, matmul(values, wanted)]), None

    shapes = [(b - a, b) for a, b in spans] + [(len(used), white.shape[1])]
    blocks = starts, in_chunks(white.astype(jnp.float32), BLOCK_ROWS)
    *strips, overlaps = lax.scan(add, [jnp.zeros(s, white.dtype) for s in shapes], blocks)[0]
    gram = jnp.concatenate([jnp.pad(s, ((0, 0), (0, len(used) - s.shape[1]))) for s in strips])
    gram = jnp.tril(gram) + jnp.tril(gram, -1).T + 1e-6 * stop * jnp.eye(len(used))
    coefficients = solve_positive(gram, overlaps)
    return coefficients, white - expand(table, chosen, start, coefficients)


@eqx.filter_jit
def _unexplained(problem: _Problem, candidates: Terms, residual: Array) -> tuple[Array, Array]:
    """The capacity of each candidate that the residual holds, and the residual's Gram matrix."""
    table, residual = problem.table[:, : problem.start + problem.split], residual[: problem.split]
    squares = correlate(
        candidates,
        table.astype(jnp.float32),
        residual.astype(jnp.float32),
        lambda sums: (sums**2).sum(axis=-1),
    )
    return squares / len(residual), matmul(residual.T, residual)


def _with_constant(variables: np.ndarray, channels: int) -> tuple:
    return factors(np.pad(variables, ((1, 0), (0, 0)), constant_values=-1), channels)


def _select(problem: _Problem, candidates: Terms) -> tuple[np.ndarray, np.ndarray, Array]:
    """The strongest candidates, which of them stand above chance, and those ones' residual.

    Strong terms hide weak ones behind their sampling error, so a second round looks again in what
    the first left. Strength is capacity, not variance: a readout uses faint directions too.
    """
    from scipy.special import chdtri  # Slow to import.

    count = min(_MOST_CHOSEN, len(candidates), max(problem.split // 10, 1))
    residual, held = problem.white, np.zeros(len(candidates))
    for _ in range(2):
        squares, gram = map(np.asarray, _unexplained(problem, candidates, residual))
        strength, spread = squares + held, max(np.trace(gram), 1e-30)
        freedom = 1 / max(((gram / spread) ** 2).sum(), 1 / len(gram))
        chance = spread / problem.split * chdtri(freedom, 1e-3) / freedom
        best = np.sort(np.argsort(-strength)[:count])
        used = np.append(True, (strength[best] > chance) | (strength[best] == strength.max()))
        chosen = _with_constant(candidates.variables[best], candidates.channels)
        coefficients, residual = _regress(problem, chosen, used, np.array(problem.split))
        held[:] = 0
        held[best] = len(residual) * (np.asarray(coefficients)[1:] ** 2).sum(axis=1)
    return candidates.variables[best], used, residual


@eqx.filter_jit
def _in_states(problem: _Problem, held_out: Array, coefficients: Array, residual: Array) -> tuple:
    """The explained share, and the coefficients, mean and noise in the states' own units."""
    missed, whole = (matmul(x[problem.split :], problem.restore) for x in (held_out, problem.white))
    explained = 1 - (missed**2).mean(axis=0).sum() / whole.var(axis=0).sum()
    coefficients = matmul(coefficients, problem.restore)
    noise = matmul(factorise(residual).triangle[1:, 1:], problem.restore) / len(residual) ** 0.5
    return explained, coefficients[1:], problem.mean + coefficients[0], noise


def identify(
    states: ArrayLike, inputs: ArrayLike, lags: Mapping[int, int] | None = None, washout: int = 0
) -> Surrogate:
    """Fit a reservoir's polynomial expansion (Eq. S16) to one run on i.i.d. input.

    The result is itself a reservoir, so `rc.evaluate(surrogate, task)` predicts the error on any
    task, correlated input included. What the polynomials miss is carried as white noise with the
    residual's covariance.

    Args:
        states: Shape (time, nodes). Row t has seen input t.
        inputs: Shape (time,) or (time, channels).
        lags: Cut-offs as for `ipc`, with at most 10,000 terms. By default, up to 1500 terms of
            degree 1 to 5 are chosen from the data, which must then be concrete.
        washout: Rows to leave out.
    """
    reach = 0 if lags is None else Terms(as_lags(lags)).reach
    matrix, series, start = as_recording(states, inputs, washout, reach)
    channels = series.size // len(series)
    if lags is None:
        if is_traced((matrix, series)):
            raise NeedsValuesError(
                "choosing the terms needs concrete data: give lags under jit and vmap"
            )
        rows = len(series) - start
        longest = 200 if rows > 20_000 else max(min(100, rows // 20), 1)
        widest = {d: min(lags_within(n, d, channels), longest) for d, n in _CANDIDATES.items()}
        terms = Terms(as_lags({d: n for d, n in widest.items() if n}), channels)
        start = max(start, terms.reach)
    else:
        terms = Terms(as_lags(lags), channels)
        terms.refuse_above(MOST_TERMS)
        if 2 * len(terms) > len(series) - start:
            raise ValueError(
                f"lags={dict(lags)} make {len(terms):,} terms, which need at least twice as many "
                f"steps after the washout, and there are {len(series) - start:,}"
            )
    require_independent(series, terms.reach)
    problem, basis, limits = _pose(matrix, series, terms.degree, start)

    if lags is None:
        variables, used, held_out = _select(problem, terms)
        chosen = _with_constant(variables, channels)
    else:
        variables, used = terms.variables, np.ones(len(terms) + 1, bool)
        chosen = _with_constant(variables, channels)
        held_out = _regress(problem, chosen, used, np.array(problem.split))[1]
    fitted = _regress(problem, chosen, used, np.array(len(problem.white)))
    explained, coefficients, mean, noise = _in_states(problem, held_out, *fitted)
    if not used.all():
        variables, coefficients = (
            variables[used[1:]],
            jax.device_put(np.asarray(coefficients)[used[1:]]),
        )
    return Surrogate(
        explained=explained,
        limits=limits,
        basis=basis,
        coefficients=coefficients,
        mean=mean,
        residual=noise,
        variables=tuple(map(tuple, variables.tolist())),
        key=jax.random.key(0),
    )
