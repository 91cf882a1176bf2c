"""Tables as instruments, spreadsheets and pandas lay them out."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import co2, sunspots

import jaxrc as rc
from jaxrc.cli import run

VALUES = np.random.default_rng(0).uniform(0.1, 0.9, (60, 3)).round(4)
FRAME = pd.DataFrame(VALUES, columns=["u", "a", "b"])
DATES = pd.date_range("2024-01-05", periods=60)


def rows(form, start=0):
    lines = (form.format(*row, n=n, t=n / 1000, date=DATES[n]) for n, row in enumerate(VALUES))
    return "\n".join(list(lines)[start:]) + "\n"


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return tmp_path / "data.csv"

    return write


BARE, TIMED = rows("{},{},{}"), rows("{t},{},{},{}")
SETTINGS = "".join(f"Setting {n},{n}.5\n" for n in range(40))
LAYOUTS = {
    "a place after dates": ("when,u,a,b\n" + rows("{date},{},{},{}"), 1),
    "a place after text": (rows("on,{},{},{}"), 1),
    "channel numbers": ("x-axis,2,3,4\nsecond,Volt,Volt,Volt\n" + TIMED, "2"),
    "channel numbers alone": ("time,4,2,3\n" + TIMED, "4"),
    "channel numbers below names": ("t,u,a,b\nchannel,2,3,4\n" + TIMED, "2"),
    "numbers with units as names": ("532nm,633nm,780nm\n" + BARE, "532nm"),
    "a row of units": ("Time,Field,Ra,Rb\ns,mT,kOhm,Torr\n" + TIMED, "Field"),
    "a unit as the name": ("Time,Field,Ra,Rb\ns,mT,Ohm,Ohm\n" + TIMED, "mT"),
    "groups above names": (",In,Out,\nt,u,a,b\n" + TIMED, "In"),
    "repeated names": ("t,V,V,V\nt,in,x,y\n" + TIMED, "in"),
    "LabVIEW": (
        "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n\t\nChannels\t3\t\t\t\n"
        "Samples\t60\t60\t60\t\nX0\t0,0\t0,0\t0,0\t\n***End_of_Header***\t\t\t\t\n"
        "X_Value\tu\ta\tb\tComment\n"
        + rows("{t}\t{}\t{}\t{}").replace(".", ",").replace("\n", "\tstart\n", 1),
        "u",
    ),
    "settings beside the data": (
        "Record Length,60,,0.0,{},{},{},\n".format(*VALUES[0]) + rows(",,,{t},{},{},{},", 1),
        4,
    ),
    "settings in the header": (
        "X,CH1,CH2,CH3,Start,Increment,\nSequence,Volt,Volt,Volt,-6e-3,1e-5\n"
        + rows("{n},{},{},{},"),
        "CH1",
    ),
    "settings for each trace": (
        '"Model","X"\n"BlockSize",60,60,60\n"TraceName","u","a","b"\n"HOffset",0.5,0.5,0.5\n'
        '"HUnit","s","s","s"\n\n' + rows(",{},{},{}"),
        "u",
    ),
    "unmeasured column": ("u,a,b,R\n" + rows("{:+E},{:+E},{:+E},+9.910000E+37"), "u"),
    "long preamble and footer": (SETTINGS + "u,a,b\n" + BARE + "\nMean,0.5,0.5\nDone\n", "u"),
    "a table of settings": ("gain,offset,rate\n1.5,0.2,1000\n\nu,a,b\n" + BARE, "u"),
    "wavelengths": ("t,1550.1,1550.2,1550.3\n" + TIMED, "1550.1"),
    "totals": ("kind,u,a,b\n" + rows("on,{},{},{}") + "Total,30.1,29.5,31.0\n", "u"),
    "unlabelled totals": ("t,u,a,b\n" + TIMED + ",{},{},{}\n".format(*VALUES.sum(0)), "u"),
    "units in cells": ("u,a,b\n" + rows("{} V,{}mV,{} %"), "u"),
    "Fortran": ("u a b\n" + rows(" {:.4E}  {:.4E}  {:.4E}").replace("E", "D"), "u"),
    "R": ('"u" "a" "b"\n' + rows('"{n}" {} {} {}'), "u"),
    "spaced dates": ("when u a b\n" + rows("{date} {} {} {}"), "u"),
    "spaced names": ("Time (s)  In 1  Node 1  Node 2\n" + rows("{t}  {}  {}  {}"), "In 1"),
    "calendar": ("year,month,u,a,b\n" + rows("{date.year},{date.month},{},{},{}"), "u"),
    "newest first": (FRAME.set_index(DATES)[::-1].to_csv(), "u"),
    "a line break in a name": ('"u\n(V)",a,b\n' + BARE, "u"),
    "a copy of the drive": ("u,monitor,a,b\n" + rows("{0},{0}e3,{1},{2}"), "u"),
    "pandas' numbers": (pd.DataFrame(VALUES).to_csv(), "0"),
    "pandas' numbers, no index": (pd.DataFrame(VALUES).to_csv(index=False), 0),
    "pandas' two levels": (pd.concat({"run": FRAME}, axis=1).rename_axis("n").to_csv(), "u"),
    "pandas' print": (FRAME.to_string(), "u"),
    "markdown": ("| u | a | b |\n|---|---|---|\n" + rows("| {} | {} | {} |"), "u"),
}


@pytest.mark.parametrize(("text", "drive"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(file, text, drive):
    data = rc.read_recording(file(text), drive)
    assert_allclose(np.column_stack([data.inputs, data.states]), VALUES)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("name", ["Länge", "U [µV]", "T (°C)"])
def test_encodings(file, encoding, name):
    data = rc.read_recording(file(f"{name},a,b\n{BARE}", encoding), name)
    assert_allclose(data.inputs, VALUES[:, 0])


@pytest.mark.parametrize(("name", "encoding"), [("Вход", "cp1251"), ("入力、電圧", "cp932")])
def test_other_code_pages_are_read_by_place(file, name, encoding):
    assert_allclose(rc.read_series(file(f"{name},a,b\n{BARE}", encoding), 0), VALUES[:, 0])


@pytest.mark.parametrize("cell", ["4 756,6", "4\xa0756,6", "4.756,6", "4,756.6", "4'756.6"])
def test_thousands(file, cell):
    assert_allclose(
        rc.read_series(file(f"u;a\n1;{cell}\n0;12\n1;{cell}\n"), "a"), [4756.6, 12, 4756.6]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u,a,b\n" + BARE + "0.5,+9.9E+37,0.5\n" + BARE, "line 62: .* overflow"),
        ("#DIV/0!,0.2,0.3\n" + BARE, "line 1: "),
        ("OVER,0.2,0.3\n" + BARE, "line 1: "),
        ("u,a,b\n0.1,0.2\n" + BARE, "line 2: 2 values"),
        ("u,a,b\nnan,nan,nan\n" + BARE, "line 2: "),
        ("u,a,b\n" + BARE + "1,2,3,4\n" + BARE, "line 62: 4 values"),
        ("u,a,b\n" + BARE + "1,2,3,4,5,6\n" + BARE, "line 62: 6 values"),
        (2 * ("u,a,b\n" + BARE), "line 62: 'u'"),
        ("u,a,b\n" + rows("{},{} mV,{}") + "0.1,0.2 V,0.3\n", "line 62: '0.2 V'"),
        ('u,a,b\n0.1,0.2,"0.3\n"\n' + BARE + "0.1,x,0.3\n", "line 64: 'x'"),
        ("u,a,b\n" + rows("{},{n}±100,{}"), "line 2: '0±100'"),
        ("u,a,b\n" + rows("{},({}+1j),{}"), "line 2: "),
        ("u,a,b\n" + rows("{},{}-,{}"), "line 2: "),
        ("u,a,b\n" + rows("{},({}),{}"), "line 2: "),
        (FRAME.T.to_csv(header=False), "transposed"),
    ],
)
def test_faults_are_refused_with_their_line(file, text, message):
    with pytest.raises(ValueError, match=message):
        rc.read_recording(file(text), 0)


def test_what_is_named_is_kept_and_the_rest_is_listed(file):
    path = file("u,ramp,copy,kind,b\n" + rows("{0},{n},{0},on,{2}"))
    assert rc.read_recording(path, "u", "ramp,copy").names == ("ramp", "copy")
    assert rc.read_recording(path, "u", "b").notes == ("left out as not picked: ramp, copy, kind",)
    assert rc.read_recording(path, "u").notes == (
        "left out as time: ramp",
        "left out as a copy of the input: copy",
        "left out as text: kind",
    )
    with pytest.raises(ValueError, match="'kind' is text"):
        rc.read_recording(path, "u", "kind,b")
    with pytest.raises(ValueError, match="could be any of"):
        rc.read_recording(file("V,V,b\n" + BARE), "V")


def test_series_need_no_column_named(file):
    monthly = co2.load_pandas().data.co2.resample("MS").mean().interpolate()
    spots = sunspots.load_pandas().data
    rising = pd.Series(np.cumsum(VALUES[:, 0]), DATES)
    for table, values in [
        (monthly, monthly),
        (monthly.to_period(), monthly),
        (monthly.reset_index(), monthly),
        (spots, spots.SUNACTIVITY),
        (spots.set_index("YEAR"), spots.SUNACTIVITY),
        (rising, rising),
        (rising.reset_index(), rising),
        (pd.Series(np.arange(60), DATES), np.arange(60)),
        (pd.Series(np.arange(60) / 2), np.arange(60) / 2),
        (pd.Series(np.arange(60) % 7), np.arange(60) % 7),
    ]:
        assert_allclose(rc.read_series(file(table.to_csv())), values)
    assert_allclose(rc.read_series(file(rising.to_csv(index=False))), rising)
    wave = np.sin(np.arange(60) / 10)
    assert_allclose(rc.read_series(file("".join(f"{x:g}\n" for x in wave))), wave, atol=1e-6)
    text = "date,site,level\n" + rows('{date},"north\nbank",{}')
    assert_allclose(rc.read_series(file(text)), VALUES[:, 0])
    assert_allclose(rc.read_series(file("level\n" + rows("{}").replace(".", ","))), VALUES[:, 0])


def test_a_long_column_is_read_with_one_decimal_mark(file):
    text = "u;a\n" + "0,5;1,25\n" * 300_000 + "0,25;1 000,5\n"
    assert_allclose(rc.read_series(file(text), "a")[-2:], [1.25, 1000.5])


@pytest.mark.parametrize("seed", range(150))
def test_random_layouts_read_back(file, seed):
    rng = np.random.default_rng(seed)

    def any_of(*options):
        return options[rng.integers(len(options))]

    steps, width = any_of(20, 60, 300), rng.integers(2, 7)
    delimiter = any_of(",", ", ", ";", "\t", "|", " ", "   ")
    decimal = "." if "," in delimiter else any_of(".", ",")
    forms = [any_of("{:.4f}", "{:+.5E}", "{:.0f}", "{}") for _ in range(width)]
    values = rng.normal(size=(steps, width)) * 10.0 ** rng.integers(1, 5, width)
    cells = [[form.format(x) for x in one] for form, one in zip(forms, values.T, strict=True)]
    expected = np.array(cells, float).T
    table = [(f"ch{k}", column) for k, column in enumerate(cells)]
    for extra in [
        ("time", [f"{n / 8}" for n in range(steps)]),
        ("when", pd.date_range("2024-01-05", periods=steps).strftime(any_of("%F", "%d/%m/%Y"))),
        ("phase", rng.choice(["warm", "run"], steps)),
        ("unused", ["nan"] * steps),
    ]:
        if rng.random() < 0.4:
            table.insert(rng.integers(len(table) + 1), extra)
    names, columns = zip(*table, strict=True)
    header = any_of([], [names], [names], [names, ["mV"] * len(names)])
    quote, end = any_of("", "", '"'), any_of("", "", delimiter)
    lines = [
        delimiter.join(quote + cell.replace(".", decimal) + quote for cell in row) + end
        for row in [*header, *zip(*columns, strict=True)]
    ]
    lines.insert(rng.integers(5, steps), any_of("", "# paused, 2 s"))
    above = any_of([], ["Run 7, cold", ""], ["# gain 2.5"], ["Model: X1", "Date: 2024-01-05", ""])
    text = any_of("\n", "\r\n", "\r").join(above + lines + any_of([], [""], ["", "End of run"]))
    path = file(text, any_of("utf-8", "utf-8-sig", "utf-16"))
    drive = "ch0" if header and rng.random() < 0.5 else names.index("ch0")
    data = rc.read_recording(path, drive)
    assert_allclose(np.column_stack([data.inputs, data.states]), expected, rtol=1e-12)


def test_the_command_says_what_it_took(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    drive = np.random.default_rng(0).uniform(0.4, 1, 2000)
    (tmp_path / "run").mkdir()
    for lag in 1, 2:
        pd.DataFrame({"u": drive, "v": np.roll(drive, lag)}).to_csv(f"run/{lag}.csv")
    options = ["--input", "u", "--lags", "1:6,2:3"]
    assert run(["capacity", "run", *options, "--json", "--plot", "c.pdf"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert_allclose(result["memory"], [0, 1, 1, 0, 0, 0], atol=1e-9)
    assert len(result["memory_errors"]) == 6 and 0 < max(result["memory_errors"]) < 0.01
    assert (result["input"], result["states"]) == (["1.csv/u"], ["1.csv/v", "2.csv/v"])
    assert run(["capacity", "run/*.csv", *options, "--memory-only"]) == 0
    text = capsys.readouterr().out
    for part in "1.csv/u", "1.csv/v, 2.csv/v", "a copy of the input: 2.csv/u", "1.0000 1.0000 0.00":
        assert part in text
    (tmp_path / "run/1.svg").touch()
    assert run(["capacity", "run/1*", *options, "--plot", "run/1.svg"]) == 1
    assert "would overwrite" in capsys.readouterr().err


def test_importing_jaxrc_loads_no_reader():
    slow = {"pandas", "h5py", "xarray", "pymatreader", "charset_normalizer"}
    subprocess.run(
        [sys.executable, "-c", f"import sys, jaxrc; assert not {slow} & {{*sys.modules}}"],
        check=True,
    )
