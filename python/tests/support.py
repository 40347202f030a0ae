"""The command line, which the package must agree with."""

import csv
import json
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("SKYSIEVE_BINARY", ROOT / "target/release/skysieve"))
WHEELS_COMMAND = Path(sysconfig.get_path("scripts"), "skysieve")
BANDS = ("K", "Ka", "Q", "V", "W")
# What the simulated files' headers say.
HEADER: dict[str, Any] = {"unit": "mK", "ordering": "nested", "beam": 60}


def attempt(words: str, *paths: object) -> subprocess.CompletedProcess[str]:
    arguments = [str(BINARY), *words.split(), *map(str, paths), "--json"]
    return subprocess.run(arguments, capture_output=True, text=True, check=False)


def command(words: str, *paths: object) -> dict[str, Any]:
    """Runs the command that cargo built, and returns its JSON object."""
    done = attempt(words, *paths)
    assert done.returncode == 0, done.stderr
    return dict(json.loads(done.stdout))


def contents(folder: str, pattern: str = "*") -> dict[str, bytes]:
    found = {file.name: file.read_bytes() for file in Path(folder).glob(pattern)}
    assert found, f"{folder} holds no {pattern}"
    return found


def assert_is_the_csv(table: Arrays, file: str) -> None:
    names, *rows = csv.reader(Path(file).read_text().splitlines())
    assert list(table) == names
    for column, cells in zip(table.values(), zip(*rows), strict=True):
        number = column.dtype.kind == "f"
        expected = [float(cell or "nan") for cell in cells] if number else cells
        np.testing.assert_array_equal(column, expected)
