"""Nonlinear vector autoregression: polynomials of past inputs as features."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxrc.core.checks import unknown
from jaxrc.core.parameters import setting
from jaxrc.numerics.polynomials import legendre, monomials
from jaxrc.numerics.recurrence import extended
from jaxrc.numerics.terms import Lags, Terms, as_lags, design_matrix
from jaxrc.reservoirs.base import BuiltIn, Features, Inputs

_BASES = {"legendre": legendre, "monomial": monomials}


class NVAR(BuiltIn):
    """The terms of Eq. S15 of Hülser et al., in the order of `Capacity.terms`.

    Inputs before the first count as zero.

    Args:
        lags: The number of lags for each degree, such as {1: 10, 2: 4}. At most 20,000 terms.
        basis: "legendre" or "monomial".
    """

    lags: Lags = setting(None, kw_only=False)
    basis: str = setting("legendre")

    def _complete(self) -> dict[str, Any]:
        if self.basis not in _BASES:
            raise unknown("basis", self.basis, _BASES)
        pairs = isinstance(self.lags, tuple) and all(isinstance(x, tuple) for x in self.lags)
        lags: Mapping = dict(self.lags) if pairs else self.lags  # type: ignore[assignment]
        Terms(as_lags(lags)).require_regressable()
        return {"lags": as_lags(lags)}

    def init(self) -> Inputs:
        return jnp.zeros((Terms(self.lags).reach, 1))

    def advance(self, state: Inputs, inputs: Inputs) -> tuple[Inputs, Features]:
        terms = Terms(self.lags, inputs.shape[1])
        terms.require_regressable()
        known = extended(state, inputs)
        table = _BASES[self.basis](terms.degree, terms.channels).table(known)
        return known[len(inputs) :], design_matrix(terms, table)
