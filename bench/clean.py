"""Times `skysieve clean wmap-p` beside healpy + ONNX Runtime + healpy, with peak memory.

The maps are random, in the layout of the released WMAP files. Skysieve is timed as a whole
process; the peer after its imports and with its session loaded. Files are in the page cache.
Where beams are matched, the peer has Skysieve's filters, with no iterations and no multipoles beyond
the filter's end.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import healpy as hp
import numpy as np
import onnxruntime as ort
from astropy.io import fits
from common import BINARY, ROOT, cost, table

BANDS = {"K": 22.8, "Ka": 33.0, "Q": 40.6, "V": 60.8, "W": 93.5}
FWHM_ARCMIN = {"K": 52.8, "Ka": 39.6, "Q": 30.6, "V": 21.0, "W": 13.2}
MATCHED = "beams matched"
TIME_LIMIT = 2.0
# Pixels in a call of ONNX Runtime, which is faster so than with the whole sky at once.
BATCH = 1 << 15


def write_band(
    path: Path, nside: int, ghz: float, ordering: str, weights: bool
) -> None:
    """Writes one band: a first table of maps and counts, and perhaps a second of weights."""
    pixels = 12 * nside**2
    names = ["TEMPERATURE", "Q_POLARISATION", "U_POLARISATION", "N_OBS"]
    # Large skies repeat a smaller one, which costs the programs under test the same.
    size = min(pixels, 12 * 256**2)
    sky = np.random.default_rng(0).normal(0, 0.05, (size, 4)) * (ghz / 22.8) ** -3
    rows = (sky + np.random.default_rng(int(ghz)).normal(0, 0.07, (size, 4))).astype(
        ">f4"
    )
    rows[:, 3] = 1000
    fits.PrimaryHDU().writeto(path, overwrite=True)
    tables = [(names, ["mK,thermodynamic"] * 3 + ["counts"])]
    tables += [(["N_OBS", "QQ", "QU", "UU"], ["counts"] * 4)] * weights
    with path.open("ab") as file:
        for labels, units in tables:
            columns = [
                fits.Column(name, "E", unit)
                for name, unit in zip(labels, units, strict=True)
            ]
            header = fits.BinTableHDU.from_columns(columns).header
            header.update(
                NAXIS2=pixels, PIXTYPE="HEALPIX", ORDERING=ordering, NSIDE=nside
            )
            file.write(header.tostring().encode())
            for _ in range(pixels // size):
                file.write(rows.tobytes())
            file.write(bytes(-16 * pixels % 2880))


def smoothed(q_u: np.ndarray, fwhm_arcmin: float) -> np.ndarray:
    """A band's Q and U, in NESTED order, at the widest band's beam."""
    widest = max(FWHM_ARCMIN.values())
    if fwhm_arcmin == widest:
        return q_u
    nside = hp.npix2nside(q_u.shape[1])
    target, kernel = (
        hp.gauss_beam(np.radians(fwhm / 60), 3 * nside - 1, pol=True)[:, 1]
        for fwhm in (widest, np.sqrt(widest**2 - fwhm_arcmin**2))
    )
    lmax = min(np.count_nonzero((target >= 1e-6) | (kernel >= 1e-3)), 3 * nside - 1)
    # The spin-2 transforms alone, since healpy.smoothing would spend a third more on an empty T.
    modes = hp.map2alm_spin(hp.reorder(q_u, n2r=True), 2, lmax=lmax)
    modes = [hp.almxfl(alm, kernel[: lmax + 1]) for alm in modes]
    ring = np.array(hp.alm2map_spin(modes, nside, 2, lmax), np.float32)
    return np.asarray(hp.reorder(ring, r2n=True))


def peer(paths: list[str], output: str, matched: bool) -> None:
    """Prints the best time of what a user would otherwise write."""
    session = ort.InferenceSession(str(ROOT / "models/wmap-p.onnx"))
    name = session.get_inputs()[0].name
    times: list[float] = []
    while not times or (len(times) < 5 and sum(times) < TIME_LIMIT):
        start = time.perf_counter()
        maps = [
            hp.read_map(path, field=(1, 2), nest=True, dtype=np.float32)
            for path in paths
        ]
        if matched:
            maps = list(map(smoothed, maps, FWHM_ARCMIN.values()))
        planes = [plane for band in maps for plane in band]
        cmb = np.empty((2, planes[0].size), np.float32)
        for first in range(0, planes[0].size, BATCH):
            batch = slice(first, first + BATCH)
            rows = 1000 * np.stack([plane[batch] for plane in planes], axis=1)
            cmb[:, batch] = session.run(None, {name: rows})[0].T
        hp.write_map(output, cmb, nest=True, dtype=np.float32, overwrite=True)
        times.append(time.perf_counter() - start)
        del maps, planes, cmb
    print(min(times))


def compare(folder: Path, nside: int, variant: str) -> list[object]:
    """One row of the table."""
    paths = [folder / f"wmap_band_iqumap_{band}_v5.fits" for band in BANDS]
    for path, ghz in zip(paths, BANDS.values(), strict=True):
        ordering = "RING" if variant == "one band RING" and ghz < 30 else "NESTED"
        write_band(path, nside, ghz, ordering, weights=nside <= 512)
    if variant == "gzip":
        for packer in [subprocess.Popen(["gzip", "-1f", path]) for path in paths]:
            packer.wait()
    files = [f"{path}.gz" if variant == "gzip" else str(path) for path in paths]
    ours, theirs = str(folder / "ours.fits"), str(folder / "theirs.fits")
    command = [str(BINARY), "clean", "wmap-p", *files, "-o", ours]
    if variant == MATCHED:
        command += [f"--beam={band}={fwhm}" for band, fwhm in FWHM_ARCMIN.items()]
    else:
        command.append("--native-beams")
    runs: list[tuple[float, float, str]] = []
    while len(runs) < 2 or (
        len(runs) < 10 and sum(run[0] for run in runs) < TIME_LIMIT
    ):
        runs.append(cost(command))
    seconds, peak = min(run[0] for run in runs), max(run[1] for run in runs)
    script = [sys.executable, __file__] + ["--matched"] * (variant == MATCHED)
    _, peer_peak, printed = cost([*script, "--peer", *files, theirs])
    a, b = (hp.read_map(path, field=0, nest=None) for path in (ours, theirs))
    if not np.std(a - b) < 2e-3 * np.std(b):
        sys.exit(f"the two results differ at nside {nside}")
    for file in [*files, ours, theirs]:
        Path(file).unlink()
    cells = [
        f"{seconds:.3f}",
        f"{peak:.0f}",
        f"{float(printed):.3f}",
        f"{peer_peak:.0f}",
    ]
    return [nside, variant, *cells, f"{float(printed) / seconds:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--nside",
        type=int,
        nargs="+",
        help="only as released and with beams matched, at these",
    )
    parser.add_argument("--peer", nargs="+", help=argparse.SUPPRESS)
    parser.add_argument("--matched", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        return peer(args.peer[:-1], args.peer[-1], args.matched)
    plain = "as released"
    cases = [
        (32, plain),
        (32, "gzip"),
        (512, plain),
        (512, "one band RING"),
        (512, "gzip"),
        (512, MATCHED),
    ]
    if args.nside:
        cases = [(n, kind) for n in args.nside for kind in (plain, MATCHED)]
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(Path(folder), nside, variant) for nside, variant in cases]
    header = [
        "nside",
        "Files",
        "Skysieve, s",
        "MiB",
        "healpy + ONNX Runtime, s",
        "MiB",
        "Ratio",
    ]
    table("Cleaning five bands of Q and U, from files to a file", header, rows)


if __name__ == "__main__":
    main()
