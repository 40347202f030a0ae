"""The commands that start from files. Most return what `--json` prints."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import floats
from ._maps import File, Picture


def demo(
    output: File = "skysieve-demo", *, seed: int = 0, threads: int | None = None
) -> dict[str, Any]:
    """Simulates a sky, cleans it and draws the result, in the folder `output`."""
    return dict(json.loads(_native.demo(locals())))


def inspect(
    file: File, *, layers: bool = False, threads: int | None = None
) -> dict[str, Any]:
    """Describes a FITS map, a `.sieve` file or a built-in model.

    `layers` adds a model's shapes, multiply-adds, memory, cycles and error by layer.
    """
    return dict(json.loads(_native.inspect(locals())))


def plot(
    map: File,
    output: File | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
    ordering: str | None = None,
    threads: int | None = None,
) -> Picture:
    """Draws a FITS map or mask, and writes the PNG file `output` if one is named.

    `min` and `max` are the ends of the colour bar, in µK for temperatures.
    """
    return Picture(*_native.plot(locals()))


def simulate(
    instrument: File,
    output: File,
    *,
    sky: File | None = None,
    nside: int | None = None,
    stokes: str = "TQU",
    seed: int = 0,
    number: int = 0,
    smooth: float | None = None,
    beam: Mapping[str, float | File] | None = None,
    truth_beam: float | None = None,
    noise: str | None = None,
    halves: bool = False,
    signal: bool = False,
    fdec: bool = True,
    threads: int | None = None,
) -> dict[str, Any]:
    """Writes an instrument's maps and the true components to the folder `output`.

    `instrument` and `sky` are built-in names or TOML files, and beams are in arcminutes.
    The result lists the files under `maps`, `halves`, `signal` and `truth`.
    """
    if not isinstance(beam, Mapping | None):
        raise TypeError(
            "beam must be a dict from band to beam; `smooth` gives all bands one"
        )
    return dict(json.loads(_native.simulate(locals() | {"beam": dict(beam or {})})))


def train(
    recipe: File,
    output: File,
    *,
    seed: int | None = None,
    minutes: float | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> dict[str, Any]:
    """Trains a built-in recipe or a TOML file; the result's `model` is the `.sieve` file.

    A run that was stopped goes on from the checkpoint in the folder `output`.
    """
    return dict(json.loads(_native.train(locals())))


def quantize(
    network: File,
    output: File,
    *,
    calibrate: File | ArrayLike,
    card: File | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """Turns an ONNX perceptron or U-Net into the `.sieve` file `output`.

    `calibrate` holds typical inputs, as an array or a `.npy` file. With a `card`, which
    names the bands, the model can clean maps.
    """
    if isinstance(calibrate, str | os.PathLike):
        return dict(json.loads(_native.quantize(locals())))
    with tempfile.TemporaryDirectory(prefix="skysieve-") as folder:
        samples = Path(folder, "calibrate.npy")
        np.save(samples, floats(calibrate, "calibrate"))
        return quantize(network, output, calibrate=samples, card=card, threads=threads)
