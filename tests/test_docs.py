"""The examples in the README and the manual run, and the pages stay in step with the code."""

import re
import runpy
import shlex
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

import jaxrc as rc
from jaxrc.cli import run

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page)])
def test_examples_run_in_order(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, code in blocks(PAGES[name]):
        if language == "python":
            with jax.enable_x64(False):  # As in a new notebook.
                exec(compile(code, name, "exec"), namespace)
        else:
            for command in re.findall(r"^jaxrc (.*)", code, re.M):
                assert run(shlex.split(command)) == 0, command
    plt.close("all")


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for target in re.findall(
        r"\]\(([^)#:]+)(?:#[^)]*)?\)", PAGES[name].read_text(encoding="utf-8")
    ):
        assert (PAGES[name].parent / target).exists(), target


def test_the_api_reference_is_current_and_complete():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert page == PAGES["api.md"].read_text(encoding="utf-8"), "run python docs/make_api.py"
    assert {name.split(".")[0] for name in re.findall(r"^### (\S+)", page, re.M)} == set(rc.__all__)
