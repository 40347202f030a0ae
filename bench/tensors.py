"""r by `study cmb` on simulated skies through LiteBIRD: its bias, error and coverage.

PySM's skies need SKYSIEVE_DATA, and are made with healpy. Their noise is uneven, and they
have no weights that would say so. Every sky has a new CMB and new noise. In a forecast
the Galaxy and the sources are new too.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import healpy as hp
import numpy as np
import pysm_sky
from common import ROOT, skysieve, table
from pysm_sky import Floats


def tensor_alms(r: float, nside: int) -> Any:
    """Tensor modes with CAMB's spectra for a flat primordial one."""
    rows = np.loadtxt(ROOT / "sky/data/tensor_spectrum.txt").T
    ell = np.arange(3 * nside)
    per_dl = 2 * np.pi / np.maximum(ell * (ell + 1), 1)
    cls = [r * per_dl * np.interp(ell, rows[0], dl, left=0) for dl in rows[1:]]
    return np.asarray(hp.synalm(cls, new=True))


def skies(
    r: float, nside: int, seeds: range, models: list[str]
) -> Iterator[dict[str, Floats]]:
    """Q and U in each band, for each seed."""
    np.random.seed(seeds.start)
    galaxy, bands = pysm_sky.Galaxy(max(nside, 64), *models), pysm_sky.bands("litebird")
    alms = [hp.map2alm(galaxy.at(band.ghz), 3 * nside - 1, iter=1) for band in bands]
    pixels = np.array(hp.pix2vec(nside, np.arange(hp.nside2npix(nside))))
    hits = 1 + 3 * hp.Rotator(coord="GE")(pixels)[2] ** 4
    rms = np.sqrt(1 / hits / np.mean(1 / hits)) / hp.nside2resol(nside, arcmin=True)
    for seed in seeds:
        np.random.seed(seed)
        cmb = pysm_sky.cmb_alms(nside) + tensor_alms(r, nside)
        yield {
            band.name: pysm_sky.observe(cmb + own, band.fwhm, nside)[1:]
            + band.depths[1] * rms * np.random.standard_normal((2, rms.size))
            for band, own in zip(bands, alms, strict=True)
        }


def study(folder: str, seed: int, sims: int, *sky: object) -> dict[str, Any]:
    options = ["--instrument", "litebird", "--without", "nilc", "--sims", sims]
    return skysieve(
        "study", "cmb", *sky, *options, "--seed", seed, "-o", Path(folder, "out")
    )


def write(folder: str, sky: dict[str, Floats]) -> list[Path]:
    files = [Path(folder, f"litebird_{band}.fits") for band in sky]
    for file, maps in zip(files, sky.values(), strict=True):
        hp.write_map(
            file,
            maps,
            coord="G",
            dtype=np.float32,
            column_names=["Q_STOKES", "U_STOKES"],
            column_units="uK_CMB",
        )
    return files


def measure(r: float, given: argparse.Namespace) -> list[object]:
    """A row of the table. Each r has its own seeds."""
    first = given.first + round(1e7 * r)
    seeds, results = range(first, first + given.skies), []
    pysm = skies(r, given.nside, seeds, given.models)
    own = ["--sky", given.forecast, "--r", r, "--nside", given.nside, "--stokes", "qu"]
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            sky = own if given.forecast else write(folder, next(pysm))
            results.append(study(folder, seed, given.sims, *sky))
    found, errors = (
        np.array([each["values"][key] for each in results]) for key in ("r", "r_err")
    )
    failed = sum(each["findings"][0].startswith("Failed check") for each in results)
    return [
        r,
        len(seeds),
        f"{found.mean():.5f}",
        f"{errors.mean():.5f}",
        f"{(found.mean() - r) / errors.mean():.2f}",
        f"{found.std(ddof=1) / errors.mean():.2f}",
        f"{np.mean(np.abs(found - r) < errors):.0%}",
        failed,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skies", type=int, default=30, help="for each r")
    parser.add_argument("--first", type=int, default=0, help="the first sky's seed")
    parser.add_argument("--nside", type=int, default=64)
    parser.add_argument("--sims", type=int, default=10)
    parser.add_argument("--r", type=float, nargs="+", default=[0.0, 0.01])
    parser.add_argument(
        "--models",
        nargs=3,
        default=["s1", "d1", "a1"],
        help="PySM's synchrotron (s1 to s3), dust (d1, d2) and spinning dust (a1, a2)",
    )
    parser.add_argument("--forecast", metavar="SKY", help="a sky of Skysieve's instead")
    given = parser.parse_args()
    rows = [measure(r, given) for r in given.r]
    header = [
        "r",
        "Skies",
        "Mean r",
        "Mean error",
        "Bias over error",
        "Scatter over error",
    ]
    sky = given.forecast or "PySM " + ", ".join(given.models)
    title = f"r on the sky {sky} through LiteBIRD at nside {given.nside}"
    table(title, [*header, "Within one error", "With a failed check"], rows)


if __name__ == "__main__":
    main()
