"""Cleaning maps, and checking the engine against the float network."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._arrays import floats
from ._maps import AnyMap, Cleaned, File, crossing
from ._model import Model, loaded
from ._native import Error

Bands: TypeAlias = Iterable[File] | Mapping[str, AnyMap]


def clean(
    model: Model | File,
    maps: Bands,
    *,
    unit: str | None = None,
    ordering: str | None = None,
    beam: float | None = None,
    mask: AnyMap | None = None,
    trust_inputs: bool = False,
    on: str | None = None,
    threads: int | None = None,
) -> Cleaned:
    """Extracts the CMB or a Galactic component from one map for each band.

    `maps` is a list of FITS files in any order, or a dict from band to file or array.
    `unit`, `ordering` and `beam` (arcminutes) serve for maps that state none, as bare
    arrays do. Pixels where `mask` is zero come out missing. `on` names a board.
    """
    return Cleaned(_native.clean(loaded(model), locals() | inputs(maps, mask)))


def validate(
    model: Model | File,
    maps: Bands | np.ndarray[Any, Any],
    *,
    onnx: File | None = None,
    unit: str | None = None,
    ordering: str | None = None,
    beam: float | None = None,
    mask: AnyMap | None = None,
    trust_inputs: bool = False,
    threads: int | None = None,
) -> dict[str, Any]:
    """Compares the engine with the float network; `relative_rms` is their difference.

    `maps` is what `clean` takes, or one array as `Model.run` takes it. `onnx` is the
    float network, by default the model's own.
    """
    if isinstance(maps, np.ndarray):
        report = _native.validate_array(
            loaded(model), floats(maps, "the array"), locals()
        )
    else:
        report = _native.validate(loaded(model), locals() | inputs(maps, mask))
    return dict(json.loads(report))


def inputs(maps: Bands, mask: AnyMap | None) -> dict[str, object]:
    if isinstance(maps, Mapping):
        bands = [
            crossing(given, f"the array of band {band}", band=str(band))
            for band, given in maps.items()
        ]
    else:
        bands = [crossing(file, "the map") for file in files(maps)]
    cut = [] if mask is None else [crossing(mask, "the mask", mask=True)]
    return {"maps": bands, "mask": cut}


def listed(given: File | Iterable[File]) -> list[File]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def files(maps: File | Iterable[File]) -> list[File]:
    paths = listed(maps)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise Error("an array does not tell its band; give a dict of band to array")
    if not paths:
        raise Error("the list of maps is empty; give one file for each band")
    return paths
