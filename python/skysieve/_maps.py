"""HEALPix maps in memory, and the form in which maps and masks cross to Rust."""

import json
import numbers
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
Planes: TypeAlias = ArrayLike | Mapping[str, ArrayLike]

STOKES = ("T", "Q", "U")
WEIGHTS = ("TT", "QQ", "QU", "UU")
STOKES_OF_ROWS = {1: "T", 2: "QU", 3: "TQU"}


@dataclass(frozen=True, eq=False)
class Map:
    """Full-sky arrays, with what a FITS header would say of them.

    Bare arrays do as well wherever one `unit` and one `ordering` serve for all.
    """

    values: Planes
    """T; the rows Q, U; the rows T, Q, U; or a dict with such keys. U has healpy's sign."""
    _: KW_ONLY
    unit: str | None = None
    """K, mK or uK, with _CMB or _RJ."""
    ordering: str | None = None
    """ring or nested."""
    frame: str = "galactic"
    """galactic, equatorial or ecliptic."""
    beam: float | None = None
    """The FWHM in arcminutes."""
    weights: Mapping[str, ArrayLike] | None = None
    """Inverse covariances in `unit`, under the keys TT, QQ, QU and UU."""


class Cleaned:
    """The result of `clean`. `spectra` and `regions` take it as it is."""

    maps: dict[str, Floats]
    """Read-only arrays under T, or Q and U, in µK_CMB. Missing pixels are NaN."""
    digest: str
    """The hash of the values, as the command prints it."""
    nside: int
    ordering: str
    """RING or NESTED: that of most inputs."""
    frame: str
    beam: float | None
    """The FWHM in arcminutes, if it is known."""
    missing: int
    """Pixels withheld, for missing, masked or out-of-range input."""
    out_of_range: int
    """Those among them whose inputs were all there."""
    board: dict[str, Any] | None
    """The board's report, if the network ran on one."""

    def __init__(self, native: _native.Cleaned) -> None:
        summary = json.loads(native.summary())
        self._native, self._model = native, summary["model"]
        self.maps, self.digest = dict(native.planes()), summary["digest"]
        self.nside, self.ordering = summary["nside"], summary["ordering"]
        self.frame, self.beam = native.frame(), native.beam()
        self.missing, self.out_of_range = summary["missing"], summary["out_of_range"]
        self.board = json.loads(native.board())

    def write(self, path: File, *, threads: int | None = None) -> None:
        """Writes the FITS file that the command would, unless `path` was an input."""
        self._native.write(locals())

    def __repr__(self) -> str:
        return (
            f"<Cleaned {', '.join(self.maps)} from {self._model}: nside {self.nside}, "
            f"{self.ordering}, {self.missing} missing, digest {self.digest}>"
        )


AnyMap: TypeAlias = File | Planes | Map | Cleaned


def crossing(
    given: AnyMap, name: str, *, band: str | None = None, mask: bool = False
) -> dict[str, object]:
    """A file or arrays, as `inputs.rs` reads them. Errors call it `name`."""
    if isinstance(given, str | os.PathLike):
        return {"band": band, "beam": None, "path": given, "planes": [], "weights": []}
    if isinstance(given, Cleaned):
        ordering, frame, beam = given.ordering, given.frame, given.beam
        given = Map(
            given.maps, unit="uK_CMB", ordering=ordering, frame=frame, beam=beam
        )
    sky = given if isinstance(given, Map) else Map(given)
    planes = by_stokes(sky.values, name)
    if mask and list(planes) != ["T"]:
        raise Error(f"{name} has the rows {', '.join(planes)}; give one row")
    return vars(sky) | {
        "band": band,
        "path": None,
        "planes": in_order(planes, STOKES, name, integers=mask),
        "weights": in_order(sky.weights or {}, WEIGHTS, f"the weights of {name}"),
    }


def masks(given: AnyMap | list[AnyMap] | None) -> list[dict[str, object]]:
    """No mask, one mask, or a list of them."""
    if given is None:
        return []
    listed: Any = given if isinstance(given, list | tuple) else [given]
    return [crossing(mask, "the mask", mask=True) for mask in listed]


def beam_argument(beam: object) -> str:
    """A beam as the command takes it."""
    if not isinstance(beam, numbers.Real | str | os.PathLike):
        kind = type(beam).__name__
        raise TypeError(
            f"beam is a {kind}; give a FWHM in arcminutes, or a file of b_ℓ"
        )
    return str(beam)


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
