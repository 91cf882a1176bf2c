"""Keeping BLAS to one thread.

Our factorisations are of narrow panels, which threads do not speed up, and XLA has its own for the
products. Idle BLAS threads spin, and take the cores from whatever runs next.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
from threadpoolctl import ThreadpoolController

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_lock = threading.Lock()
_limits: list[Any] = []
"""One for each open context. Only the first knows the number of threads to go back to."""


@functools.cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  JAX loads this library late, and it must be there by now.

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it is lifted when the last such context ends."""
    with _lock:
        _limits.append(_controller().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()


def on_one_blas_thread(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function` within `one_blas_thread`, until the work that it has dispatched is done."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with one_blas_thread():
            return jax.block_until_ready(function(*arguments, **options))

    return call
