"""Reading laboratory files."""

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

import jaxrc as rc

RNG = np.random.default_rng(0)
TIME, DRIVE, NODES = (
    0.5 * np.arange(30),
    RNG.normal(size=30).round(4),
    RNG.normal(size=(30, 2)).round(4),
)
ROWS = [",".join(map(str, row)) for row in np.column_stack([TIME, DRIVE, NODES])]
BODY = "\n".join(ROWS) + "\n"
CLEAN = "t,u,a,b\n" + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
TEXTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": " " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "decimal commas": EUROPEAN,
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titles": "Run 7, cold\nRate,1000\n\n" + CLEAN + "End of run\n",
    "comments": "# by hand\n# t,u,a,b\n" + BODY.replace(ROWS[4], "# pause\n" + ROWS[4]),
    "empty rows": CLEAN.replace(ROWS[4], ",,,\n\n" + ROWS[4]) + ",,,\n",
    "units": "Time [s],u [V],a (mV),b[A]\n" + BODY,
    "spaced units": "Time [s] u [V] a (mV) b[A]\n" + BODY.replace(",", " "),
    "a row of units": "t,u,a,b\ns,V,mV,mV\n" + BODY,
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "unnamed time": "x,u,a,b\n" + BODY,
    "empty column": "t,u,a,b,c\n" + BODY.replace("\n", ",nan\n"),
    "dates and labels": "when,kind,t,u,a,b\n"
    + "".join(f"2024-01-02 10:00:{n:02},on,{row}\n" for n, row in enumerate(ROWS)),
    "pandas index": pd.DataFrame({"u": DRIVE, "a": NODES[:, 0], "b": NODES[:, 1]}).to_csv(),
}


def written(tmp_path, text, name="data.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


def assert_clean(recording):
    assert_allclose(recording.inputs, DRIVE)
    assert_allclose(recording.states, NODES)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_text_as_people_save_it(tmp_path, text):
    recording = rc.read_recording(written(tmp_path, text), "u")
    assert_clean(recording)
    assert any("time" in note for note in recording.notes)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_long_file_reads_like_a_short_one(tmp_path, text):
    lines = text.split("\n")
    longer = "\n".join(lines[:-12] + lines[-12:-2] * 100 + lines[-2:])
    recording = rc.read_recording(written(tmp_path, longer), "u", "a,b")
    assert len(recording.states) == 1020
    assert_allclose(recording.states[:15], NODES[:15])
    assert_allclose(recording.states[20:1000], recording.states[30:1010])
    assert_allclose(recording.states[-5:], NODES[-5:])


@pytest.mark.parametrize("line", [3, 300, 600, 1100])
@pytest.mark.parametrize("cell", ["nan", "oops"])
def test_a_fault_in_a_long_file_is_found(tmp_path, line, cell):
    lines = ["t,u,a,b", *ROWS * 40]
    lines[line - 1] = f"1,2,{cell},4"
    with pytest.raises(ValueError, match=f"line {line}\\b"):
        rc.read_recording(written(tmp_path, "\n".join(lines)), "u")


def test_columns_by_number_wildcard_and_exclusion(tmp_path):
    assert_clean(rc.read_recording(written(tmp_path, BODY), 1))
    path = written(
        tmp_path, "T[s],1_V[V],2_V[V],3_V[V],4_V[V],4_I[A]\n" + BODY.replace("\n", ",1,2\n")
    )
    assert_clean(rc.read_recording(path, "1_V[V]", "*_V[V],!4_*"))
    assert_clean(rc.read_recording(path, "1_V", "2_V,3_V"))


def test_binary_formats(tmp_path):
    np.savez(tmp_path / "a.npz", u=DRIVE, x=NODES, t=TIME, gain=3.0, settings=[1, 5, 2])
    savemat(tmp_path / "a.mat", {"run": {"u": DRIVE, "data": {"x": NODES}, "note": "hi"}})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/u"], file["run/x"], file["run/time"] = DRIVE[:, None], NODES[:, :, None], TIME
    for name, drive in ("a.npz", "u"), ("a.mat", "run.u"), ("a.h5", "/run/u"):
        assert_clean(rc.read_recording(tmp_path / name, drive))
        assert_clean(rc.read_recording(tmp_path / name, "u", "x"))


def test_a_transposed_matrix_with_its_input_elsewhere(tmp_path):
    np.save(tmp_path / "x.npy", NODES.T)
    np.savetxt(tmp_path / "x.txt", NODES.T)
    np.savetxt(tmp_path / "u.txt", DRIVE)
    for name in "x.npy", "x.txt":
        recording = rc.read_recording(tmp_path / name, input_file=tmp_path / "u.txt")
        assert_clean(recording)
        assert "axis 1 was taken as time" in recording.notes[0]


def test_series(tmp_path):
    np.save(tmp_path / "laser.npy", np.arange(50)[:, None] % 7)
    assert rc.read_series(tmp_path / "laser.npy").shape == (50,)
    timed = "time;power\n" + "".join(f"{t};{u}\n" for t, u in zip(TIME, DRIVE, strict=True))
    assert_allclose(rc.read_series(written(tmp_path, timed.replace(".", ","))), DRIVE)
    with pytest.raises(ValueError, match="name one of u, a, b"):
        rc.read_series(written(tmp_path, CLEAN))


@pytest.mark.parametrize("text", ["1,5\n2,25\n0,75\n", "x;y\n1,500;1\n2,250;7\n3,125;4\n"])
def test_an_ambiguous_comma_is_not_guessed(tmp_path, text):
    path = written(tmp_path, text)
    with pytest.raises(ValueError, match="decimal="):
        rc.read_series(path, 0)
    assert_allclose(rc.read_series(path, 0, decimal=",")[:2], [1.5, 2.25])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(ROWS[4], "2.0,1,nan,1"), "line 6: column 'a' is missing"),
        (CLEAN.replace(ROWS[0], "0.0,1,,1"), "line 2: column 'a' is missing"),
        (CLEAN.replace(ROWS[4], "2.0,1,OVER,1"), "line 6: 'OVER' in column 'a' is not a number"),
        (CLEAN.replace(ROWS[0], "0.0,1,OVER,1"), "line 2: 'OVER' in column 'a' is not a number"),
        (
            CLEAN.replace(",u,", ",x,").replace("t,", "u,").replace(ROWS[4], "#DIV/0!,1,1,1"),
            "line 6",
        ),
        (CLEAN + "15.0,1\n", "line 32: 2 values where other rows have 4"),
        (CLEAN.replace(",u,", ",uu,"), "did you mean 'uu'"),
        ("", "no rows of numbers"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        rc.read_recording(written(tmp_path, text), "u")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "a.h5"])
def test_a_damaged_binary_file_is_named(tmp_path, name):
    with pytest.raises(ValueError, match="cannot be read"):
        rc.read_series(written(tmp_path, "nonsense" * 40, name))


def test_a_trace_is_cut_into_virtual_nodes():
    levels = RNG.normal(size=(20, 5))
    samples = np.arange(1100)
    trace = np.append(levels, np.zeros(20))[((samples - 7) / 10.6).astype(int)]
    nodes = rc.virtual_nodes(
        trace, nodes=5, clock=53e-9, sample_interval=1e-9, start=7e-9, window=(0.2, 0.8)
    )
    assert_allclose(nodes, levels)


def test_gaps_and_numbered_headers_are_not_passed_over_in_silence(tmp_path):
    notes = rc.read_recording(written(tmp_path, TEXTS["empty rows"]), "u").notes
    assert notes[0].endswith("lines 6, 7")
    with pytest.raises(ValueError, match="line 4"):
        rc.read_series(written(tmp_path, 'x\n1.5\n0.5\n""\n2.5\n0.1\n'))
    assert_clean(rc.read_recording(written(tmp_path, "7,8,9,12\n" + BODY), "8"))


def test_the_middle_of_a_long_file_can_settle_its_commas(tmp_path):
    path = written(tmp_path, "63,52\n" * 500 + "0.5,52\n" + "63,52\n" * 500)
    assert rc.read_series(path, "0").min() == 0.5
