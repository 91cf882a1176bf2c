"""Workbooks, NetCDF, MAT and HDF5 files, and folders."""

import h5py
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.io import savemat

import jaxrc as rc
from tests.test_files import DRIVE, NODES, TIME, assert_clean


def test_a_workbook(tmp_path):
    path = tmp_path / "a.xlsx"
    table = pd.DataFrame(NODES, pd.date_range("2024-01-05", periods=30)).assign(u=DRIVE)
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Measured by", "Ada"]]).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        table.to_excel(book, sheet_name="Run", startrow=3, startcol=1)
    assert_clean(data := rc.read_recording(path, "u"))
    assert data.notes[0].startswith("Notes: left out")
    table.iloc[5, 0] = np.nan
    table.to_excel(path, startrow=3)
    with pytest.raises(ValueError, match="line 10: "):
        rc.read_recording(path, "u")


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_netcdf_is_decoded(tmp_path, engine):
    path = tmp_path / "a.nc"
    data = xr.Dataset({"u": ("step", DRIVE), "x": (("node", "step"), NODES.T.copy())})
    packed = {"x": {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -32768}}
    data.to_netcdf(path, engine=engine, encoding=packed)
    assert_clean(rc.read_recording(path, "u"))
    data.x[0, 7] = np.nan
    data.to_netcdf(path, engine=engine, encoding=packed)
    with pytest.raises(ValueError, match="row 7: "):
        rc.read_recording(path, "u")


def test_both_mat_versions_agree(tmp_path):
    cell = np.empty(2, object)
    cell[:] = list(NODES.T)
    savemat(tmp_path / "5.mat", {"note": "n" * 30, "u": DRIVE, "x": cell, "z": 1j * DRIVE})
    with h5py.File(tmp_path / "7.mat", "w", userblock_size=512) as file:

        def put(name, values, kind="double"):
            file[name] = np.atleast_2d(values)
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name].ref

        put("note", np.full((30, 1), ord("n"), "uint16"), "char")
        put("u", DRIVE)
        put("z", (1j * DRIVE).view([("real", float), ("imag", float)]))
        put(
            "x", np.array([put(f"#refs#/{k}", NODES[:, k]) for k in (0, 1)], h5py.ref_dtype), "cell"
        )
    with (tmp_path / "7.mat").open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for name in "5.mat", "7.mat":
        assert_clean(rc.read_recording(tmp_path / name, "u", "x"))
        assert_clean(data := rc.read_recording(tmp_path / name, "u", "!z"))
        assert "left out as text: note" in data.notes
        with pytest.raises(ValueError, match="'z' is complex"):
            rc.read_recording(tmp_path / name, "u", "z")
    savemat(tmp_path / "5.mat", {"u": DRIVE, "x": sparse.csc_array(NODES)})
    assert_clean(rc.read_recording(tmp_path / "5.mat", "u"))


def test_hdf5_links(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["u"], file["run/x"] = DRIVE, NODES
        file["run/up"], file["latest"] = file["/"], h5py.SoftLink("/run")
        file["broken"] = h5py.ExternalLink("gone.h5", "/x")
        virtual = h5py.VirtualLayout((30,), float)
        virtual[:] = h5py.VirtualSource("gone.h5", "x", (30,))
        file.create_virtual_dataset("virtual", virtual)
    assert_clean(data := rc.read_recording(path, "u"))
    assert "broken link: broken, virtual" in data.notes[0]
    assert_clean(rc.read_recording(path, "u", "run/x"))
    with pytest.raises(ValueError, match="broken link"):
        rc.read_recording(path, "u", "virtual")


def test_a_file_for_each_node(tmp_path):
    for name, values in ("drive", DRIVE), ("node9", NODES[:, 0]), ("node10", NODES[:, 1]):
        np.savetxt(tmp_path / f"{name}.txt", np.column_stack([TIME, values]))
    (tmp_path / "README").write_text("Steps:\n1 Cool to 4 K\n2 Wait 5 or 6 s\n3\n4 Go on 2 s\n")
    (tmp_path / "photo.png").write_bytes(np.random.default_rng(0).bytes(5000))
    assert_clean(data := rc.read_recording(tmp_path, "drive"))
    assert data.notes[0].startswith("README: left out")
    for path in tmp_path, tmp_path / "node*.txt":
        assert_clean(rc.read_recording(path, input_file=tmp_path / "drive.txt"))
    np.savetxt(tmp_path / "node11.txt", DRIVE[:-1])
    with pytest.raises(ValueError, match=r"node11.txt has 29"):
        rc.read_recording(tmp_path, "drive")


def test_a_trace_keeps_its_digits_on_an_offset_and_refuses_a_mask():
    trace = np.repeat(NODES.ravel(), 4)
    with jax.enable_x64(False):
        assert_allclose(rc.virtual_nodes(1e9 + trace, nodes=2, clock=8) - 1e9, NODES, atol=1e-6)
    with pytest.raises(ValueError, match="masked"):
        rc.virtual_nodes(np.ma.masked_greater(trace, 1), nodes=2, clock=8)
