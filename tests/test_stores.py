"""A sweep resumes from its own store, whatever computed it, and from no other."""

import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jaxrc as rc
from tests.helpers import KEY, Toy, small_narma

GRID = {"x": np.linspace(0, 1, 7), "y": [3, 1, 2]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sweep.nc"


def product(toy):
    return toy.x * toy.y


def rewrite(path, change):
    change(xr.load_dataset(path)).to_netcdf(path, engine="h5netcdf")


def test_a_store_of_another_sweep_is_refused_and_left_alone(path):
    data = np.arange(5000.0)

    def weighted(data):
        return lambda toy: jnp.sin(toy.x * data).sum()

    first = rc.sweep(weighted(data), Toy(), GRID, store=path)
    saved = path.read_bytes()
    assert rc.sweep(weighted(data.copy()), Toy(), GRID, store=path, batch=2).equals(first)
    for function, toy, grid, message in [
        (weighted(data), Toy(), GRID | {"y": [1, 2, 4]}, r"another grid \(in y\)"),
        (weighted(data), Toy(), {"x": GRID["x"]}, "another grid"),
        (weighted(data), Toy(v=[1.0]), GRID, r"another reservoir \(in v\)"),
        (weighted(data), Toy(v=[0, 0, 1e-3]), GRID, "another reservoir"),
        (product, Toy(), GRID, "another function"),
        (lambda toy: {"other": weighted(data)(toy)}, Toy(), GRID, "another function"),
        (weighted(np.where(data == 2500, 0, data)), Toy(), GRID, "another function"),
    ]:
        with pytest.raises(ValueError, match=message):
            rc.sweep(function, toy, grid, store=path)
    with jax.enable_x64(False), pytest.raises(ValueError, match="another precision"):
        rc.sweep(weighted(data), Toy(), GRID, store=path)
    assert path.read_bytes() == saved
    path.write_text("my notes")
    with pytest.raises(ValueError, match="not a sweep store"):
        rc.sweep(product, Toy(), GRID, store=path)


def test_swept_vectors_identify_a_store(path):
    vectors = np.eye(3)
    rc.sweep(lambda toy: 1j * toy.v.sum(), Toy(), {"v": vectors}, store=path)
    assert (rc.sweep(lambda toy: 1j * toy.v.sum(), Toy(), {"v": vectors}, store=path) == 1j).all()
    with pytest.raises(ValueError, match=r"another grid \(in v\)"):
        rc.sweep(lambda toy: 1j * toy.v.sum(), Toy(), {"v": vectors[::-1]}, store=path)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("traced", [False, True])
def test_changed_data_behind_a_callback_is_refused(path, x64, traced):
    def read(x):
        return np.asarray(x) * scale

    def function(toy):
        if not traced:
            return read(toy.x)
        return jax.pure_callback(read, toy.x, toy.x, vmap_method="expand_dims")

    with jax.enable_x64(x64):
        for scale in 2.0, 2.0001:  # noqa: B007
            result = rc.sweep(function, Toy(), GRID, store=path)
        assert_allclose(result[:, 0], 2 * GRID["x"], rtol=1e-6)
        scale = 2.02
        with pytest.raises(ValueError, match="other data"):
            rc.sweep(function, Toy(), GRID, store=path)


def test_chaotic_points_resume_despite_other_rounding_and_excuse_no_others(path):
    def logistic(start):
        def last(toy):
            return jax.lax.fori_loop(0, 200, lambda _, z: toy.x * z * (1 - z), start)

        return last

    grid = {"x": [2.5, 2.8, 3.9, 3.95]}
    first = rc.sweep(logistic(0.3), Toy(), grid, store=path)
    assert abs(logistic(0.3 + 1e-15)(Toy(x=3.9)) - first[2]) > 0.01
    assert rc.sweep(logistic(0.3 + 1e-15), Toy(), grid, store=path).equals(first)
    with pytest.raises(ValueError, match="another function"):
        rc.sweep(lambda toy: 1.01 * logistic(0.3)(toy), Toy(), grid, store=path)


@pytest.mark.parametrize("listed", [False, True])
def test_a_sorted_and_transposed_store_resumes_on_the_right_coordinates(path, listed):
    points = [{"x": x, "y": y} for x in GRID["x"] for y in GRID["y"]] if listed else GRID
    first = rc.sweep(product, Toy(), points, store=path)

    def shuffled(saved):
        done = saved["done"] & (saved["x"] < 0.5)
        partial = saved.where(done).assign_coords(done=done.variable).assign_attrs(saved.attrs)
        return partial.sortby("y").sortby("x", ascending=False).transpose(*first.dims[::-1])

    rewrite(path, shuffled)
    assert rc.sweep(product, Toy(), points, store=path).equals(first)


def test_a_structural_axis_of_mixed_values_with_padded_results_resumes(path):
    class Shaped(Toy):
        style: str | None = eqx.field(default="a", static=True)

    def function(toy):
        return jnp.full(len(str(toy.style)), toy.x)

    grid = {"style": ["zé", None, "a"], "x": [1, 2]}
    first = rc.sweep(function, Shaped(), grid, store=path)
    assert first.notnull().sum("value_0").values.tolist() == [[2, 2], [4, 4], [1, 1]]
    assert rc.sweep(function, Shaped(), grid, store=path).identical(first)


def test_fields_that_only_one_release_has_do_not_matter(path):
    class Later(Toy):
        added: jax.Array = rc.parameter(2.0)

    first = rc.sweep(product, Toy(), GRID, store=path)
    assert rc.sweep(product, Later(), GRID, store=path).equals(first)


@pytest.mark.parametrize("name", ["delay", "esn"])
def test_a_store_of_version_1_resumes(path, name):
    """The files are interrupted sweeps of jaxrc 0.1.0."""
    shutil.copyfile(Path(__file__).parent / "stores" / f"version_1_{name}.nc", path)
    old = xr.load_dataset(path)
    with jax.enable_x64(name == "delay"):
        task = small_narma()
        reservoir, grid = {
            "delay": (
                rc.StuartLandau(nodes=5, clock=10, delay=21, key=KEY),
                {"delay": [3.3, 14, 40]},
            ),
            "esn": (rc.ESN(6, key=KEY), {"leak": [0.3, 0.6, 1]}),
        }[name]
        grid |= {"seed": [4, 7]}
        other = rc.Task(task.inputs, task.targets**2, washout=50, train=400, validation=100)
        with pytest.raises(ValueError, match="other data"):
            rc.sweep(lambda r: rc.evaluate(r, other, 1e-4), reservoir, grid, store=path)
        result = rc.sweep(lambda r: rc.evaluate(r, task, 1e-4), reservoir, grid, store=path)
    assert old["done"].sum() == 4
    assert np.array_equal(result["test"].where(old["done"]), old["test"], equal_nan=True)
    assert result["test"].notnull().all()
    assert xr.load_dataset(path)["done"].all()


SWEEP = """
import resource, sys, time, jax, numpy as np, jaxrc as rc
from jaxrc.search.job import Job
jax.config.update("jax_enable_x64", True)
path, fate = sys.argv[1:]
batch, calls = Job.batch, []
def counted(job, *arguments):
    calls.append(1)
    if fate == "hang" and len(calls) > 3:
        time.sleep(60)
    return batch(job, *arguments)
Job.batch = counted
def sweep():
    esn, grid = rc.ESN(3, key=jax.random.key(0)), {"leak": np.linspace(0.1, 1, 20)}
    rc.sweep(lambda r: r.leak**2, esn, grid, store=path, batch=2)
if fate == "finish":
    before, usual = open(path, "rb").read(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, usual[1]))
    try:
        sweep()
    except OSError as error:
        print(error.errno, open(path, "rb").read() == before)
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    time.sleep(0.1)
    calls.clear()
sweep()
print(len(calls), jax.local_device_count())
"""


def test_a_store_outlives_a_second_writer_a_kill_and_a_full_disk(path):
    command = [sys.executable, "-c", SWEEP, str(path)]
    with subprocess.Popen([*command, "hang"]) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.05)
        try:
            with pytest.raises(OSError, match="another sweep is writing"):
                rc.sweep(product, Toy(), GRID, store=path)
        finally:
            process.kill()
    finished = int(xr.load_dataset(path)["done"].sum())
    assert 0 < finished < 20
    two = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([*command, "finish"], env=two, text=True)
    calls = (20 - finished + min(finished, 4)) // 2  # Four points are computed again.
    assert printed.split() == [str(errno.EFBIG), "True", str(calls), "2"]
    assert_allclose(xr.load_dataarray(path), np.linspace(0.1, 1, 20) ** 2)
