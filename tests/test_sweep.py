import os
import re
import signal
import subprocess
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jaxrc as rc
from tests.helpers import KEY, Toy, small_narma

TASK = small_narma()
GRID = {"x": np.linspace(0, 1, 7), "y": [1, 2, 3]}


def product(toy):
    return toy.x * toy.y


def test_a_grid_equals_single_calls_and_compiles_once_for_each_structure(compilations):
    def scores(reservoir):
        return rc.evaluate(reservoir, TASK)

    base = rc.StuartLandau(nodes=5, clock=10, delay=21, key=KEY)
    grid = {"delay": [3.3, 14, 400], "nodes": [5, 6], "seed": [4, 7], "nonlinearity": [-0.1, 0.1]}
    with compilations() as seen:
        result = rc.sweep(scores, base, grid)
    assert sum("flat" in name for name in seen) == 2
    assert result["test"].dims == tuple(grid)
    assert result.attrs["diverged"] == 12
    assert result["test"].sel(nonlinearity=0.1).isnull().all()
    for delay, nodes, seed in (3.3, 5, 7), (400, 6, 4):
        single = rc.StuartLandau(nodes=nodes, clock=10, delay=delay, key=jax.random.key(seed))
        found = result["test"].sel(delay=delay, nodes=nodes, seed=seed, nonlinearity=-0.1)
        assert_allclose(found, scores(single).test, rtol=1e-6)


def test_seeds_and_sizes_of_an_esn_with_results_of_different_shapes():
    def last(esn):
        return rc.run(esn, TASK.inputs)[-1]

    result = rc.sweep(last, rc.ESN(key=KEY), {"nodes": [6, 9], "seed": range(3)})
    assert_allclose(result.sel(nodes=6, seed=2)[:6], last(rc.ESN(6, key=jax.random.key(2))))
    assert result.sel(nodes=6)[:, 6:].isnull().all()
    assert result.attrs["diverged"] == 0


def test_a_list_of_points_with_vectors():
    points = [{"x": 2, "v": [1, 2, 3]}, {"x": 3, "v": [0, 0, 1]}]
    result = rc.sweep(lambda toy: {"sum": toy.x * toy.v.sum(), "same": toy.y}, Toy(), points)
    assert result["sum"].values.tolist() == [12, 3]
    assert result["x"].dims == ("point",)


def test_a_function_that_cannot_be_traced_runs_point_by_point(tmp_path, caplog):
    result = rc.sweep(
        lambda toy: float(toy.x) * np.asarray(toy.y), Toy(), GRID, store=tmp_path / "s.nc"
    )
    assert_allclose(result, np.outer(*GRID.values()))
    assert "point by point" in caplog.text


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ({"delya": [1]}, "did you mean 'delay'"),
        ({"delay": 3}, "needs a list of values"),
        ({"delay": [3, -1]}, "delay must be positive"),
        ([{"delay": 3}, {"pump": 1}], "point 1 sets"),
        ({"delay": range(1, 10**4), "pump": range(10**4)}, "past the limit"),
    ],
)
def test_bad_grids_are_named(points, message):
    with pytest.raises(ValueError, match=message):
        rc.sweep(lambda r: r.delay, rc.StuartLandau(key=KEY), points)


def test_a_store_of_another_sweep_is_refused_and_left_alone(tmp_path):
    path, data = tmp_path / "sweep.nc", np.arange(5000.0)

    def weighted(data):
        return lambda toy: jnp.sin(toy.x * data).sum()

    first = rc.sweep(weighted(data), Toy(), GRID, store=path)
    saved = path.read_bytes()
    assert rc.sweep(weighted(data.copy()), Toy(), GRID, store=path, batch=2).equals(first)
    for function, toy, grid, message in [
        (weighted(data), Toy(), GRID | {"y": [1, 2, 4]}, "another grid"),
        (weighted(data), Toy(v=[1.0]), GRID, "another reservoir"),
        (product, Toy(), GRID, "another function"),
        (weighted(np.where(data == 2500, 0, data)), Toy(), GRID, "another function"),
    ]:
        with pytest.raises(ValueError, match=message):
            rc.sweep(function, toy, grid, store=path)
    assert path.read_bytes() == saved
    path.write_text("my notes")
    with pytest.raises(ValueError, match="not a sweep store"):
        rc.sweep(product, Toy(), GRID, store=path)


KILLED = """
import os, sys, time, jax, numpy as np, jaxrc as rc
from jaxrc.search import batches
jax.config.update("jax_enable_x64", True)
call, calls = batches.Job.__call__, []
def counted(job, *arguments):
    calls.append(1)
    if sys.argv[2] == "hang" and len(calls) > 3:
        time.sleep(60)
    return call(job, *arguments)
batches.Job.__call__ = counted
grid = {"leak": np.linspace(0.1, 1, 20)}
rc.sweep(lambda r: r.leak**2, rc.ESN(3, key=jax.random.key(0)), grid, store=sys.argv[1], batch=2)
print(len(calls), jax.local_device_count())
"""


def test_a_killed_sweep_resumes_here_on_two_devices(tmp_path):
    path = tmp_path / "sweep.nc"
    command = [sys.executable, "-c", KILLED, str(path)]
    with subprocess.Popen([*command, "hang"]) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    finished = int(xr.load_dataset(path)["done"].sum())
    assert 0 < finished < 20
    two = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([*command, "finish"], env=two, text=True)
    assert printed.split() == [str(10 - finished // 2), "2"]
    assert_allclose(xr.load_dataarray(path), np.linspace(0.1, 1, 20) ** 2)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_cluster_keeps_the_precision_and_outlives_a_worker(tmp_path):
    from distributed import Client, LocalCluster

    fine, path = jnp.array(1 + 1e-12), tmp_path / "sweep.nc"
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        before = set(client.run(os.getpid).values())

        def kill_one():
            while not path.exists():
                time.sleep(0.005)
            os.kill(min(before), signal.SIGKILL)

        threading.Thread(target=kill_one, daemon=True).start()
        grid = {"leak": np.linspace(0.1, 1, 400)}
        result = rc.sweep(
            lambda r: r.leak * fine, rc.ESN(3, key=KEY), grid, client=client, batch=1, store=path
        )
        assert min(before) not in client.run(os.getpid).values()
    assert_allclose(result, grid["leak"] * (1 + 1e-12), rtol=1e-15)


def test_our_factorisations_are_never_batched():
    """Batched ones deadlock jaxlib 0.10 when every core runs one."""
    inputs, esn = np.asarray(TASK.inputs), rc.ESN(5, key=KEY)

    def everything(leak):
        reservoir = rc.replace(esn, leak=leak)
        states = rc.run(reservoir, inputs)
        return (
            rc.evaluate(reservoir, TASK, "auto").test
            + rc.ipc(states, inputs, {1: 3}, ridge=0.1).total
            + rc.identify(states, inputs, {1: 3}).explained
        )

    text = jax.jit(jax.vmap(jax.grad(everything))).lower(jnp.ones(2)).as_text()
    assert set(re.findall(r'@lapack_.*num_batch_dims = "(\d)', text)) <= {"0"}


def test_a_function_with_its_own_factorisation_finishes(rng):
    matrix, scales = rng.normal(size=(300, 100)), np.linspace(1, 2, 64)
    result = rc.sweep(lambda r: abs(jnp.linalg.qr(r.x * matrix)[1][0, 0]), Toy(), {"x": scales})
    assert_allclose(result, scales * np.linalg.norm(matrix[:, 0]))
