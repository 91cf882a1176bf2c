"""No output path loses data."""

import os
import stat
import sys
from pathlib import Path

import pytest
import tqdm.std

import jaxrc as rc
from jaxrc.cli import run
from jaxrc.core.atomic import atomically
from jaxrc.core.progress import progress_bar

MODAL = rc.Modal([-1.0])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        "optimise --series data.png --save data.png",
        "evaluate --series data.png --plot data.png",
        "capacity data.png --plot soft.png",
        "optimise --load data.png --save soft.png",
        "optimise --save new.png --plot ./new.png",
        "sweep leak=1 --series data.png --store hard.png",
        "sweep leak=1 --store new.png --plot new.png",
    ],
)
def test_an_output_never_overwrites_an_input_or_another_output(arguments, capsys):
    Path("data.png").write_text("1\n2\n")
    os.symlink("data.png", "soft.png")
    os.link("data.png", "hard.png")
    assert run(arguments.split()) == 1
    assert "would overwrite" in capsys.readouterr().err
    assert Path("data.png").read_text() == "1\n2\n"
    assert not Path("new.png").exists()


def test_a_read_only_folder_is_refused_before_the_work(capsys, monkeypatch):
    os.mkdir("locked", 0o555)
    # Root may write anywhere, so answer as the system does for other owners.
    monkeypatch.setattr(os, "access", lambda path, mode: bool(os.stat(path).st_mode & 0o200))
    assert run(["optimise", "--task", "unknown", "--save", "locked/best.jaxrc"]) == 1
    assert "locked is read-only" in capsys.readouterr().err


def test_saving_keeps_the_mode_and_links_and_takes_long_names():
    name = "n" * 246
    Path(name).touch(0o600)
    os.symlink(name, "link")
    rc.save("link", MODAL)
    assert rc.load(name).eigenvalues == -1
    assert stat.S_IMODE(os.stat(name).st_mode) == 0o600
    assert sorted(os.listdir()) == ["link", name]


def test_a_pipe_is_not_replaced():
    os.mkfifo("pipe")
    with pytest.raises(OSError, match="not a regular file"):
        rc.save("pipe", MODAL)
    assert Path("pipe").is_fifo()


def test_a_failed_write_leaves_the_old_file_alone():
    Path("kept").write_text("old")
    with pytest.raises(ZeroDivisionError), atomically("kept") as draft:
        draft.write_text("half")
        raise ZeroDivisionError
    assert Path("kept").read_text() == "old"
    assert os.listdir() == ["kept"]


def test_a_day_of_progress_leaves_a_few_lines_in_a_log(capsys, monkeypatch):
    now = 0
    monkeypatch.setattr(tqdm.std, "time", lambda: now)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with progress_bar(86_400, "day") as bar:
        while now < 86_400:
            now += 1
            bar.update()
    log = capsys.readouterr().err
    assert 10 < log.count("\n") < 20
    assert "\r" not in log
