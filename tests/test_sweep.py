import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jaxrc as rc
from jaxrc.search import batches, workers
from tests.helpers import KEY, Toy, small_narma
from tests.layered import Layered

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
    assert all("diverge" in reason for reason in result["reason"][..., 1].values.flat)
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
        ({"seed": range(10**9)}, "past the limit"),
        ({"delay": range(1, 10**30)}, "past the limit"),
        ({"nodes": range(1, 10**5)}, "settings of nodes are past the limit"),
        ({"seed": [0, -1]}, "seed must be at least 0"),
        ({"delay": np.ma.masked_less([3, -9999], 0)}, "masked"),
        ({"nodes": np.ma.masked_less([3, -9999], 0)}, "masked"),
        ([{"nodes": 3}, {"nodes": np.ma.masked}], "masked"),
    ],
)
def test_bad_grids_are_named(points, message):
    with pytest.raises(ValueError, match=message):
        rc.sweep(lambda r: r.delay, rc.StuartLandau(key=KEY), points)


def test_results_whose_names_collide_are_refused(tmp_path):
    for result in (
        lambda t: {"a_b": t.x, "a": {"b": t.y}},
        lambda t: {"a": t.v, "a_0": t.x},
        lambda t: {"x": t.x},
        lambda t: {"reason": float(t.x)},
    ):
        with pytest.raises(ValueError, match="two results or axes would be named"):
            rc.sweep(result, Toy(), GRID)
    assert_allclose(rc.sweep(lambda t: {"a/b": t.y}, Toy(), GRID)["a/b"][0], GRID["y"])
    with pytest.raises(ValueError, match="slash"):
        rc.sweep(lambda t: {"a/b": t.y}, Toy(), GRID, store=tmp_path / "s.nc")


def test_a_repeat_compiles_nothing_and_changed_data_is_never_stale(compilations):
    data = np.ones(300_000)

    def total(toy):
        return jax.jit(lambda x: (x * data).sum())(toy.x)

    rc.sweep(total, Toy(), {"x": [1, 2]})
    with compilations() as seen:
        assert_allclose(rc.sweep(total, Toy(), {"x": [3, 4]}), [900_000, 1_200_000])
    assert not seen
    data = np.where(np.arange(len(data)) == 123_456, 2.0, data)
    assert_allclose(rc.sweep(total, Toy(), {"x": [1, 2]}), [300_001, 600_002])


def test_parts_that_print_the_same_are_told_apart():
    parts = [Toy(v=np.full(9, value)) for value in (1.0, 2.0)]
    result = rc.sweep(lambda r: r.first.v[0], rc.Series(*parts), {"first": parts})
    assert result.values.tolist() == [1, 2]


def test_a_plain_equinox_reservoir():
    own, gains = Layered(), [0.5, 2.0]
    result = rc.sweep(lambda r: rc.run(r, np.ones(3)), own, {"gain": gains})
    assert_allclose(result, [own.by_hand(gain, np.ones(3)) for gain in gains])


def is_plain(toy):
    try:
        float(toy.x)
    except TypeError:
        return False
    return True


class Failure(ValueError):
    reason = "diverged"


def test_a_failed_point_gets_the_value_or_the_reason_of_a_plain_call(tmp_path):
    def fragile(toy):
        if is_plain(toy) and toy.x > 2:
            raise Failure("a long story") if toy.x == 3 else ValueError("looks ahead")
        lost = (toy.x == 2) | (toy.x > 0) & (not is_plain(toy))
        return {"twice": jnp.where(lost, jnp.nan, 2 * toy.x), "empty": jnp.nan}

    for _ in "computed", "resumed":
        result = rc.sweep(fragile, Toy(), {"x": range(5)}, store=tmp_path / "s.nc")
        assert_allclose(result["twice"], [0, 2, np.nan, np.nan, np.nan])
        reasons = ["", "", "the function returned NaN", "diverged", "looks ahead"]
        assert result["reason"].values.tolist() == reasons
        assert result.attrs["diverged"] == 3
    assert xr.load_dataset(tmp_path / "s.nc")["reason"].values.tolist() == reasons


def test_of_many_failed_points_few_are_called_and_the_rescuable_edge_is_found():
    calls = []

    def fragile(toy):
        if not is_plain(toy):
            return {"score": jnp.where(toy.x < 100, toy.y, jnp.nan), "empty": jnp.nan}
        calls.append(1)
        if toy.x >= 103:
            raise Failure
        return {"score": toy.y, "empty": np.nan}

    result = rc.sweep(fragile, Toy(), {"x": range(1000), "y": range(4)})
    assert (result["score"][:103] == np.arange(4)).all()
    assert set(result["reason"][:103].values.flat) == {""}
    assert set(result["reason"][103:].values.flat) == {"diverged", "probably: diverged"}
    assert len(calls) < 60


def test_a_result_that_fails_everywhere_has_a_reason():
    def fragile(toy):
        if is_plain(toy):
            raise Failure
        return {"same": toy.x, "score": jnp.nan}

    assert (rc.sweep(fragile, Toy(), GRID)["reason"] == "diverged").all()


def test_a_reservoir_that_looks_ahead_says_so():
    modal = rc.Modal([-1.0], shifts=0.0)
    result = rc.sweep(lambda r: rc.evaluate(r, TASK, 1e-6).test, modal, {"shifts": [-0.02, 0.02]})
    assert np.isfinite(result[0])
    assert "ahead" in result["reason"].values[1]


DEVICES = """
import jax, numpy as np, pytest, jaxrc as rc
from jaxrc.search.program import Program
from tests.helpers import Toy
used, call, devices = set(), Program.__call__, jax.devices()
def watched(program, *arguments):
    result = call(program, *arguments)
    used.update(device.id for leaf in jax.tree.leaves(result) for device in leaf.devices())
    return result
Program.__call__ = watched
data, toy = jax.device_put((np.ones(999, "f4"), Toy()), devices[1])
def total(toy):
    return (toy.x * data).sum()
def swept():
    used.clear()
    assert rc.sweep(total, toy, {"x": range(6)}, batch=2).sum() == 15 * 999
    return used
assert swept() == {0, 1, 2}
with jax.default_device(devices[2]):
    assert swept() == {2}
used.clear()
best = rc.optimise(total, jax.device_put(toy, devices[2]), {"x": rc.Interval(0, 1)}, steps=2)
assert used == {2} and best.reservoir.x.committed
assert all(x.devices() == {devices[2]} for x in (best.reservoir.x, best.reservoir.y, best.loss))
"""


def test_devices_are_respected():
    three = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.check_call([sys.executable, "-c", DEVICES], env=three, cwd=Path(__file__).parents[1])


@pytest.mark.parametrize("stats", [None, {}])
def test_an_accelerator_that_does_not_tell_its_memory(monkeypatch, stats):
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    monkeypatch.setattr(batches, "usable_devices", lambda: [gpu])
    assert_allclose(rc.sweep(product, Toy(), GRID), np.outer(*GRID.values()))


def test_a_point_that_kills_workers_fails_alone_and_the_task_is_sent_once(monkeypatch):
    from distributed import Client, KilledWorker

    data, sent, run, deaths = np.ones(250_000), [], workers._run, []

    def deadly(job, call, *settings):
        """Dask's verdict on point 2 and, the first time, on a batch that was queued behind it."""
        if 2 in call.points or (4 in call.points and 4 not in deaths):
            deaths.extend(call.points)
            raise KilledWorker("task", SimpleNamespace(address="worker"), 3)
        return run(job, call, *settings)

    def counted(*call, **options):
        sent.append(len(cloudpickle.dumps(call)))
        return Client.submit(client, *call, **options)

    monkeypatch.setattr(workers, "_run", deadly)
    with Client(
        processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        monkeypatch.setattr(client, "submit", counted)
        result = rc.sweep(lambda t: t.x * data[7], Toy(), {"x": range(6)}, client=client, batch=2)
    assert_allclose(result, [0, 1, np.nan, 3, 4, 5])
    assert result["reason"].values[2] == "killed its Dask worker"
    assert data.nbytes < sum(sent) < 1.1 * data.nbytes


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

    def batch_ranks(function, argument):
        """For each LAPACK call, how many axes its first operand has beyond a matrix's."""
        text = jax.jit(jax.vmap(function)).lower(argument).as_text()
        operands = re.findall(r"@lapack_.* : \(tensor<(.*?)>", text)
        return {max(operand.removesuffix("f64").count("x") - 2, 0) for operand in operands}

    assert batch_ranks(jnp.linalg.cholesky, jnp.ones((2, 3, 3))) == {1}
    assert batch_ranks(jax.grad(everything), jnp.ones(2)) == {0}


def test_a_function_with_its_own_factorisation_finishes(rng):
    matrix, scales = rng.normal(size=(300, 100)), np.linspace(1, 2, 64)
    result = rc.sweep(lambda r: abs(jnp.linalg.qr(r.x * matrix)[1][0, 0]), Toy(), {"x": scales})
    assert_allclose(result, scales * np.linalg.norm(matrix[:, 0]))
