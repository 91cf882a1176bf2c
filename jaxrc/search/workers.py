"""Running a sweep's calls on this machine's cores and devices, or on a Dask cluster."""

import functools
import itertools
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

import jax
import numpy as np

from jaxrc.core.devices import cores, usable_devices
from jaxrc.search.batches import Call, plain_calls
from jaxrc.search.grid import Grid
from jaxrc.search.job import Job
from jaxrc.search.results import Outcome

KILLED = "killed its Dask worker"
_QUEUED = 256
"""A queueing system may not have started its workers yet, so plenty of work is submitted."""
_unpacking = threading.Lock()
Finished = Iterator[tuple[np.ndarray, Outcome]]


def _run(job: Job, call: Call, x64: bool, device: Any) -> Outcome:
    with jax.enable_x64(x64), jax.default_device(device):  # Both settings belong to a thread.
        return getattr(job, call.method)(*call.arguments)


def _completed(
    submit: Callable[[Call], futures.Future], calls: Iterable[Call], window: int
) -> Iterator[tuple[Call, futures.Future]]:
    """Calls as they finish, with at most `window` in flight."""
    pending: dict[futures.Future, Call] = {}
    calls = iter(calls)
    try:
        while True:
            for call in itertools.islice(calls, window - len(pending)):
                pending[submit(call)] = call
            if not pending:
                return
            for future in futures.wait(pending, return_when=futures.FIRST_COMPLETED).done:
                yield pending.pop(future), future
    finally:
        for future in pending:
            future.cancel()


class Threads:
    """One worker for each core, or for each accelerator."""

    def __init__(self, job: Job) -> None:
        devices = usable_devices()
        # Naming the only device would make JAX compile again what the caller has already used.
        self._devices = devices if len(devices) > 1 else [jax.default_device.value]
        self._job, self.count = job, len(devices)
        if devices[0].platform == "cpu":
            self.count = cores()

    def run(self, calls: Iterable[Call]) -> Finished:
        """The points and the outcome of each call, as it finishes."""
        executor, devices = futures.ThreadPoolExecutor(self.count), itertools.cycle(self._devices)

        def submit(call: Call) -> futures.Future:
            return executor.submit(_run, self._job, call, jax.enable_x64.value, next(devices))

        try:
            for call, future in _completed(submit, calls, 2 * self.count):
                yield call.points, future.result()
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


@functools.lru_cache(maxsize=4)
def _unpacked(payload: bytes, x64: bool) -> tuple[Job, Iterator]:
    with jax.enable_x64(x64):
        return pickle.loads(payload), itertools.cycle(usable_devices())


def _run_packed(payload: bytes, call: Call, x64: bool) -> Outcome:
    with _unpacking:
        job, devices = _unpacked(payload, x64)
    return _run(job, call, x64, next(devices))


class Cluster:
    """The workers of a Dask client."""

    def __init__(self, job: Job, grid: Grid, client: Any) -> None:
        import cloudpickle  # Comes with Dask.

        self.count = max(sum(client.nthreads().values()), 1)
        self._grid, self._executor = grid, client.get_executor(pure=False)
        # As bytes, so that a worker can set the precision before any array is rebuilt. As a task,
        # it is sent once and, unlike scattered data, outlives the workers that hold it.
        self._payload = client.submit(bytes, cloudpickle.dumps(job), pure=False)

    def run(self, calls: Iterable[Call]) -> Finished:
        """The points and the outcome of each call, as it finishes.

        Dask gives up on every call that was queued on a worker that keeps dying. So those are run
        again one at a time, and any that still fail are run point by point.
        """
        lost: list[Call] = []
        guilty: list[Call] = []
        yield from self._surviving(calls, max(2 * self.count, _QUEUED), lost)
        yield from self._surviving(lost, 1, guilty)
        lost = [call for call in guilty if len(call.points) == 1]
        for call in guilty:
            if len(call.points) > 1:
                yield from self._surviving(plain_calls(self._grid, call.points, Exception), 1, lost)
        yield from ((call.points, Outcome({}, KILLED)) for call in lost)

    def _surviving(self, calls: Iterable[Call], window: int, lost: list[Call]) -> Finished:
        from distributed import KilledWorker

        def submit(call: Call) -> futures.Future:
            # Dask looks inside tuples for its own objects, but leaves a partial alone.
            run = functools.partial(_run_packed, call=call, x64=jax.enable_x64.value)
            return self._executor.submit(run, self._payload)

        for call, future in _completed(submit, calls, window):
            if isinstance(future.exception(), KilledWorker):
                lost.append(call)
            else:
                yield call.points, future.result()
