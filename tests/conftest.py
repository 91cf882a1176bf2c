import contextlib
import gc
import os

os.environ.setdefault("MPLBACKEND", "Agg")
# The matrices are small and two test processes share the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The inputs are small too, so compiling takes longer than running. `test_as_shipped.py` runs the
# tests that are marked `as_shipped` again, under the compiler settings that users have.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",
)

import jax
import numpy as np
import pytest

jax.config.update("jax_enable_x64", True)
jax.jit(lambda: 0)()  # XLA reads its flags here. Subprocesses then compile as users do.
os.environ["QUICK_XLA_FLAGS"] = os.environ.pop("XLA_FLAGS")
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
def release_executables():
    """Each executable holds memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()
