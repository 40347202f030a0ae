"""Power spectra of the whole sky and of patches."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._maps import AnyMap, File, crossing, masks


class Table(dict[str, NDArray[Any]]):
    """The columns of a command's CSV file, by name. A blank number is NaN."""

    summary: dict[str, Any]
    """What the command prints with `--json`; empty for a study's tables."""


def table(serialized: dict[str, Any], summary: dict[str, Any]) -> Table:
    columns = Table()
    for index, name in enumerate(serialized["names"]):
        cells = [row[index] for row in serialized["rows"]]
        has_text = any(isinstance(cell, str) for cell in cells)
        columns[name] = (
            np.array(list(map(text, cells))) if has_text else np.array(cells, float)
        )
    columns.summary = summary
    return columns


def text(cell: Any) -> str:
    """A cell of a column that mixes names and numbers, as the CSV file has it."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else cell or ""


def spectra(
    first: AnyMap,
    second: AnyMap | None = None,
    *,
    output: File | None = None,
    mask: AnyMap | list[AnyMap] | None = None,
    cut_latitude: float | None = None,
    quijote_footprint: bool = False,
    apodize: float | None = None,
    taper: str | None = None,
    lmax: int | None = None,
    bin: int | None = None,
    beam: float | File | Sequence[float | File] | None = None,
    purify_b: bool = False,
    pixel_window: bool = True,
    iterations: int | None = None,
    theory: File | None = None,
    instrument: File | None = None,
    unit: str | None = None,
    ordering: str | None = None,
    keep_zeros: bool = False,
    trust_inputs: bool = False,
    threads: int | None = None,
) -> Table:
    """Measures a map's power spectra, or the cross-spectra of two maps.

    The columns are `ell` and those of TT, EE, BB, TE, TB and EB that exist, as
    ℓ(ℓ+1)C/2π in µK². Each map's own beam is divided out, unless `beam` gives another:
    a FWHM in arcminutes or a file, one for each map, or 0 for none. Angles are otherwise
    in degrees. `output` also writes the CSV and a plot.
    """
    keywords = locals() | pair(first, second) | masks(mask)
    return table(*map(json.loads, _native.spectra(keywords)))


def regions(
    first: AnyMap,
    second: AnyMap | None = None,
    *,
    output: File | None = None,
    at: Iterable[tuple[float, float]] = (),
    beam: float | File | Sequence[float | File] | None = None,
    mask: AnyMap | list[AnyMap] | None = None,
    labels: File | None = None,
    size: int | None = None,
    pixel: float | None = None,
    lmin: float | None = None,
    lmax: float | None = None,
    bin: float | None = None,
    apodize: float | None = None,
    taper: str | None = None,
    purify: bool = True,
    pixel_window: bool = True,
    instrument: File | None = None,
    unit: str | None = None,
    ordering: str | None = None,
    keep_zeros: bool = False,
    trust_inputs: bool = False,
    threads: int | None = None,
) -> Table:
    """Fits C = A·(ℓ/80)^α in µK² to EE and BB, with a row for each patch of sky.

    `at` lists Galactic (longitude, latitude) in degrees; by default the twelve patches
    of Casas et al. `beam` and `pixel` are in arcminutes. `output` also writes the CSV
    and a plot.
    """
    keywords = locals() | pair(first, second) | masks(mask) | {"at": centres(at)}
    return table(*map(json.loads, _native.regions(keywords)))


def pair(first: AnyMap, second: AnyMap | None) -> dict[str, object]:
    if (
        isinstance(first, list | tuple)
        and first
        and isinstance(first[0], str | os.PathLike)
    ):
        raise TypeError(
            "the first map is a list of files; give each as its own argument"
        )
    maps = [crossing(first, "the first map")]
    if second is not None:
        maps.append(crossing(second, "the second map"))
    return {"maps": maps}


def centres(at: Iterable[tuple[float, float]]) -> list[str]:
    """Patch centres as the command takes them."""
    return [",".join(map(str, np.ravel(centre))) for centre in at]
