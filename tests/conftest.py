import contextlib
import gc
import os

os.environ.setdefault("MPLBACKEND", "Agg")
# The matrices are small and two test processes share the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import numpy as np
import pytest

jax.config.update("jax_enable_x64", True)
gc.set_threshold(100_000)  # Tracing makes many objects, which the collector would keep visiting.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def compilations():
    """A context manager that collects the compilations made inside it."""

    @contextlib.contextmanager
    def watch():
        seen = []

        def listen(event, duration, **details):
            if event.endswith("backend_compile_duration"):
                seen.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch


@pytest.fixture(autouse=True, scope="module")
def compiler(request):
    """Compile as users do, except in modules that set QUICK_COMPILE and only test plumbing."""
    jax.config.update("jax_disable_most_optimizations", hasattr(request.module, "QUICK_COMPILE"))
    yield
    jax.clear_caches()  # Each executable holds memory maps, of which a process has only so many.
