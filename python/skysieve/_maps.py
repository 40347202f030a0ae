"""HEALPix maps in memory, and the form in which maps and masks cross to Rust."""

import json
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import Floats, floats
from ._native import Error

File: TypeAlias = str | os.PathLike[str]
Beams: TypeAlias = float | File | Mapping[str, float | File]
Planes: TypeAlias = ArrayLike | Mapping[str, ArrayLike]

STOKES = ("T", "Q", "U")
WEIGHTS = ("TT", "QQ", "QU", "UU")
STOKES_OF_ROWS = {1: "T", 2: "QU", 3: "TQU"}


class Picture:
    """A picture of a map. A notebook shows it."""

    png: bytes
    """The content of the PNG file."""
    panels: list[dict[str, Any]]
    """Each panel's `title`, and the `range` and `unit` of its colour bar."""

    def __init__(self, png: bytes, summary: str) -> None:
        self.png, self.panels = png, json.loads(summary)["panels"]

    def _repr_png_(self) -> bytes:
        return self.png

    def __repr__(self) -> str:
        return f"<Picture of {'; '.join(panel['title'] for panel in self.panels)}>"


@dataclass(frozen=True, eq=False)
class Map:
    """Full-sky arrays, with what a FITS header would say of them.

    Bare arrays do as well wherever one `unit` and one `ordering` serve for all.
    """

    values: Planes
    """T; the rows Q, U; the rows T, Q, U; or a dict with such keys. U has healpy's sign."""
    _: KW_ONLY
    unit: str | None = None
    """K, mK or uK, with _CMB or _RJ; or MJy/sr."""
    ordering: str | None = None
    """ring or nested."""
    frame: str = "galactic"
    """galactic, equatorial or ecliptic."""
    beam: float | None = None
    """The FWHM in arcminutes."""
    weights: Mapping[str, ArrayLike] | None = None
    """Inverse covariances in `unit`, under the keys TT, QQ, QU and UU."""


class Component:
    """A map that `clean` made. `spectra` and `regions` take it with its beam."""

    maps: dict[str, Floats]
    """Read-only arrays under T, Q and U, in µK_CMB. Missing pixels are NaN."""
    digest: str
    """The hash of the values in the file's ordering, as the command prints it."""
    nside: int
    ordering: str
    """That of `maps`: RING or NESTED."""
    frame: str
    beam: float | None
    """The FWHM in arcminutes, if the beam is a known Gaussian."""

    def __init__(self, native: _native.Cleaned, half: int | None) -> None:
        self._native, self._half = native, half
        self._summary = summary = json.loads(native.summary())
        self.maps = dict(native.planes(half))
        self.digest = (
            summary["digest"] if half is None else summary["half_digests"][half]
        )
        self.nside, self.beam = summary["nside"], summary["beam_arcmin"]
        self.ordering, self.frame = native.grid()

    def plot(
        self,
        output: File | None = None,
        *,
        min: float | None = None,
        max: float | None = None,
        threads: int | None = None,
    ) -> Picture:
        """Draws the map as `skysieve.plot` does, with colours from `min` to `max` µK."""
        return Picture(*self._native.plot(self._half, locals()))

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {', '.join(self.maps)} from {self._summary['model']}: "
            f"nside {self.nside}, {self.ordering}, digest {self.digest}>"
        )


class Cleaned(Component):
    """The result of `clean`."""

    halves: tuple[Component, Component] | None
    """The same from each half of the survey, if the inputs had halves or years."""
    missing: int
    """Pixels withheld, for missing, masked or out-of-range input."""
    out_of_range: int
    """Those among them whose inputs were all there."""
    board: dict[str, Any] | None
    """The board's report, if the network ran on one."""

    def __init__(self, native: _native.Cleaned) -> None:
        super().__init__(native, None)
        self.halves = None
        if "half_digests" in self._summary:
            self.halves = Component(native, 0), Component(native, 1)
        self.missing = self._summary["missing"]
        self.out_of_range = self._summary["out_of_range"]
        self.board = json.loads(native.board())

    def write(self, path: File, *, threads: int | None = None) -> None:
        """Writes the FITS files that the command would, unless one was an input."""
        self._native.write(locals())


AnyMap: TypeAlias = File | Planes | Map | Component


def crossing(
    given: AnyMap, name: str, *, band: str | None = None, mask: bool = False
) -> dict[str, object]:
    """A file or arrays, as `inputs.rs` reads them. Errors call it `name`."""
    neither: dict[str, object] = {"band": band, "path": None, "cleaned": None}
    if isinstance(given, str | os.PathLike):
        return neither | {"path": given}
    if isinstance(given, Component):
        return neither | {"cleaned": (given._native, given._half)}
    sky = given if isinstance(given, Map) else Map(given)
    planes = by_stokes(sky.values, name)
    if mask and list(planes) != ["T"]:
        raise Error(f"{name} has the rows {', '.join(planes)}; give one row")
    return (
        vars(sky)
        | neither
        | {
            "planes": in_order(planes, STOKES, name, integers=mask),
            "weights": in_order(sky.weights or {}, WEIGHTS, f"the weights of {name}"),
        }
    )


def masks(given: AnyMap | list[AnyMap] | None) -> dict[str, object]:
    """No mask, one mask or a list of them, as the option's files and as arrays."""
    listed: Any = given if isinstance(given, list | tuple) else [given]
    arrays = [mask for mask in listed if not isinstance(mask, str | os.PathLike | None)]
    return {
        "mask": [mask for mask in listed if isinstance(mask, str | os.PathLike)],
        "mask_arrays": [crossing(mask, "the mask", mask=True) for mask in arrays],
    }


def by_stokes(values: Any, name: str) -> Mapping[str, ArrayLike]:
    if isinstance(values, Mapping):
        return {"T" if key == "I" else key: plane for key, plane in values.items()}
    # A list of rows is not stacked, which would copy them and drop their masks.
    if not (isinstance(values, list | tuple) and values and np.ndim(values[0]) == 1):
        values = np.asanyarray(values)
        if values.ndim != 2:
            return {"T": values}
    if len(values) not in STOKES_OF_ROWS:
        shape = getattr(values, "shape", f"({len(values)}, …)")
        raise Error(
            f"{name} has shape {shape}; give the pixels of T, "
            "or the rows Q, U, or the rows T, Q, U"
        )
    return dict(zip(STOKES_OF_ROWS[len(values)], values, strict=True))


def in_order(
    planes: Mapping[str, ArrayLike],
    keys: tuple[str, ...],
    name: str,
    integers: bool = False,
) -> list[Floats | None]:
    rows = {
        key: floats(plane, name, integers=integers) for key, plane in planes.items()
    }
    for key, row in rows.items():
        if key not in keys:
            raise Error(f"{name} has the key {key!r}; use {', '.join(keys)}")
        if row.ndim != 1:
            raise Error(
                f"{name} has shape {row.shape} for {key}; give one value a pixel"
            )
    return [rows.get(key) for key in keys]
