"""Times `skysieve simulate` beside healpy's synfast and smoothing, on all cores.

Both write WMAP's five bands with beams and noise, and the truth. The peer draws a CMB alone, has
even noise, writes no weights, and smooths without healpy's three iterations, all of which favours
it. Skysieve is timed as a whole process; the peer after its imports.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import healpy as hp
import numpy as np
from common import best_seconds, skysieve, table

BEAMS_ARCMIN = [52.8, 39.6, 30.6, 21.0, 13.2]
# Past this multipole the narrowest beam passes under 1e-4, and Skysieve stops too.
LMAX = 2630


def peer(folder: Path, nside: int, polarized: bool) -> None:
    """What a user would otherwise write."""
    lmax = min(3 * nside - 1, LMAX)
    cl = 1e4 / (np.arange(lmax + 1) + 2.0) ** 2
    spectra = [cl, 0.01 * cl, 1e-4 * cl, 0.05 * cl] if polarized else cl
    sky = hp.synfast(spectra, nside, lmax, new=True)
    write = partial(hp.write_map, dtype=np.float32, overwrite=True)
    write(folder / "truth.fits", sky)
    for arcmin in BEAMS_ARCMIN:
        band = hp.smoothing(sky, np.radians(arcmin / 60), iter=0, lmax=lmax)
        band += 60 * np.random.default_rng().standard_normal(band.shape, np.float32)
        write(folder / f"{arcmin}.fits", band)


def compare(nside: int) -> list[object]:
    """One row of the table. Above nside 1024 it is T alone, to spare the disk."""
    stokes = "TQU" if nside <= 1024 else "T"
    with tempfile.TemporaryDirectory() as folder:
        options = ["-o", folder, "--nside", nside, "--stokes", stokes, "--sky"]
        cmb, galaxy = (
            best_seconds(partial(skysieve, "simulate", "wmap", *options, sky), calls=1)
            for sky in ("cmb", "default")
        )
    with tempfile.TemporaryDirectory() as folder:
        work = partial(peer, Path(folder), nside, stokes == "TQU")
        theirs = best_seconds(work, calls=1)
    cells = [f"{seconds:.3f} ({theirs / seconds:.1f}x)" for seconds in (cmb, galaxy)]
    return [nside, stokes, f"{theirs:.3f}", *cells]


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nside", type=int, nargs="+", default=[32, 512])
    header = ["nside", "Stokes", "healpy, s", "Skysieve, s", "with Galaxy and sources"]
    table("Simulating five bands", header, map(compare, parser.parse_args().nside))


if __name__ == "__main__":
    main()
