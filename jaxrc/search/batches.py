"""Evaluating a function on a batch of reservoirs, here or on another machine."""

import functools
import itertools
import os
import pickle
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from threadpoolctl import threadpool_limits

from jaxrc.core.parameters import replace, with_leaves
from jaxrc.reservoirs.base import Reservoir
from jaxrc.running.run import DivergenceError
from jaxrc.search.grid import SINGLE
from jaxrc.search.program import Program

Rows = dict[str, np.ndarray]
"""For each name, an array with one row for each member of a batch."""
_CPU_BATCH, _CPU_MEMORY = 16, 2**30
_ACCELERATOR_BATCH = 1024
_compiling = threading.Lock()


def local_workers() -> int:
    """How many batches this machine should run at once: one for each core, or for each device."""
    if jax.default_backend() != "cpu":
        return jax.local_device_count()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread() -> AbstractContextManager:
    """Batches already fill the cores, and BLAS threads that wait for a busy core spin."""
    import scipy.linalg  # noqa: F401  JAX loads this library late, and it must be there by now.

    return threadpool_limits(1, "blas")


def _named(result: PyTree) -> dict[str, Any]:
    """A function's result as a flat, ordered mapping."""
    leaves = jax.tree.leaves_with_path(result)
    if not leaves:
        raise TypeError(f"the function must return numbers, got {result!r:.60}")
    names = (jax.tree_util.keystr(path, simple=True, separator="_") for path, _ in leaves)
    return {name or SINGLE: leaf for name, (_, leaf) in zip(names, leaves, strict=True)}


def _one(function: Callable, reservoir: Reservoir, values: Rows) -> dict[str, Any]:
    return jax.tree.map(jnp.asarray, _named(function(with_leaves(reservoir, values))))


def _many(function: Callable, reservoir: Reservoir, values: Rows) -> dict[str, Any]:
    one = functools.partial(_one, function, reservoir)
    if not values or len(next(iter(values.values()))) == 1:
        return jax.tree.map(
            lambda x: x[None], one({name: rows[0] for name, rows in values.items()})
        )
    return jax.vmap(one)(values)


class Job:
    """A function and one structure of reservoir, to be evaluated for batches of values.

    A function that JAX cannot trace is called on one concrete reservoir at a time.
    """

    def __init__(self, function: Callable, reservoir: Reservoir, traceable: bool = True) -> None:
        self.function, self.traceable = function, traceable
        self.reservoir = jax.tree.map(
            lambda x: np.asarray(x) if isinstance(x, jax.Array) else x, reservoir
        )
        self._programs: dict[Any, Program] = {}
        self._turns = itertools.cycle(jax.local_devices())

    def __reduce__(self) -> tuple:
        return Job, (self.function, self.reservoir, self.traceable)

    def program(self, values: Rows, device: Any = None) -> Program:
        """The traced batch for values like these."""
        device = device or jax.local_devices()[0]
        name = device, tuple(rows.shape for rows in values.values())
        if name not in self._programs:
            self._programs[name] = Program(
                _many, self.function, self.reservoir, values, device=device
            )
        return self._programs[name]

    def batch_size(self, values: Callable[[int], Rows], points: int, workers: int) -> int:
        """A size that keeps all workers busy and within memory. `values(n)` is a batch of n."""
        on_cpu = jax.default_backend() == "cpu"
        size = _CPU_BATCH if on_cpu else _ACCELERATOR_BATCH
        memory = (
            _CPU_MEMORY if on_cpu else jax.local_devices()[0].memory_stats()["bytes_limit"] // 2
        )
        while True:
            rounds = -(-points // (workers * size))
            size = -(-points // (workers * rounds))
            needed = self.program(values(size)).executable.memory_analysis().temp_size_in_bytes
            if needed <= memory or size == 1:
                return size
            size = max(1, size * memory // needed)

    def __call__(self, values: Mapping[str, np.ndarray], x64: bool) -> Rows:
        with jax.enable_x64(x64):  # The setting belongs to a thread.
            if not self.traceable:
                return self._concretely({name: rows[0] for name, rows in values.items()})
            with _compiling:
                program = self.program(dict(values), next(self._turns))
                program.executable  # noqa: B018
            return jax.device_get(program(self.reservoir, values))

    def _concretely(self, values: Rows) -> Rows:
        keys = {path: jnp.asarray(v) for path, v in values.items() if path.split(".")[-1] == "key"}
        reservoir = with_leaves(jax.device_put(self.reservoir), keys)
        reservoir = replace(reservoir, **{p: v for p, v in values.items() if p not in keys})
        try:
            return {
                name: np.asarray(x)[None] for name, x in _named(self.function(reservoir)).items()
            }
        except DivergenceError:
            return {}


def packed(job: Job) -> bytes:
    """A job as bytes, so that a worker can set the precision before any array is rebuilt."""
    import cloudpickle  # Comes with Dask.

    return cloudpickle.dumps(job)


@functools.lru_cache(maxsize=4)
def _unpacked(payload: bytes, x64: bool) -> Job:
    with jax.enable_x64(x64):
        return pickle.loads(payload)


def run_packed(payload: bytes, values: Rows, x64: bool) -> Rows:
    """A batch on a Dask worker."""
    with _compiling:
        job = _unpacked(payload, x64)
    return job(values, x64)
