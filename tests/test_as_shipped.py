"""Some tests again, without the settings by which `conftest.py` shortens compilation."""

import os
import subprocess
import sys
from pathlib import Path


def test_under_the_compiler_settings_that_users_have():
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "-m", "as_shipped"]
    result = subprocess.run(
        command,
        cwd=Path(__file__).parents[1],
        env=os.environ | {"XLA_FLAGS": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
