"""Simulated maps that all tests share."""

from pathlib import Path

import healpy
import numpy as np
import pytest
from support import BANDS, Arrays, command


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def files(tmp_path_factory: pytest.TempPathFactory) -> list[str]:
    """WMAP's bands at 1°: T, Q and U, NESTED, in mK."""
    folder = tmp_path_factory.mktemp("sky")
    return list(command("simulate wmap --nside 64 --smooth 60 -o", folder)["maps"])


@pytest.fixture
def arrays(files: list[str]) -> Arrays:
    """The same as rows of native float32."""
    read = (healpy.read_map(file, field=(0, 1, 2), nest=True) for file in files)
    return {band: np.array(rows, np.float32) for band, rows in zip(BANDS, read)}
