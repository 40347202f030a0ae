"""Holds `skysieve clean quijote` against a Wiener filter, on a whole sky made with healpy.

The sky owes nothing to Skysieve's simulator. Its large scales are PySM's s1 synchrotron, from the
folder that SKYSIEVE_DATA names. Its small scales are Gaussian with s5's slopes, multiplied by the
smoothed polarized brightness. The noise is white, at the survey's level. The filter combines all
four bands, and knows the sky's own EE and BB, its spectral index, the beams and the noise.

Exits with 1 unless the network's rms error is at most 0.92 of the filter's.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import healpy as hp
import numpy as np
from numpy.typing import NDArray
from survey import BANDS, BEAM_AREA, cmb_per_rj

Maps = NDArray[np.float64]
Modes = NDArray[np.complex128]

LIMIT = 0.92
NSIDE, LMAX = 512, 600
# PySM's map holds the real sky up to this multipole.
JOIN = 36
INDEX = -3.1


def beam(arcmin: float) -> Maps:
    """The transfer function of a Gaussian beam for E and B."""
    return np.array(hp.gauss_beam(np.radians(arcmin / 60), LMAX, pol=True)[:, 1])


def scaling(ghz: float) -> float:
    """Synchrotron at `ghz` over synchrotron at 11.1 GHz, both in µK_CMB."""
    return float((ghz / 11.1) ** INDEX * cmb_per_rj(ghz) / cmb_per_rj(11.1))


def analyze(maps: Maps) -> Modes:
    """E and B of Q and U."""
    return np.array(hp.map2alm_spin(maps, 2, lmax=LMAX))


def synthesize(modes: Modes, transfer: Maps) -> Maps:
    """Q and U of E and B, after a filter."""
    filtered = [hp.almxfl(alm, transfer) for alm in modes]
    return np.array(hp.alm2map_spin(filtered, NSIDE, 2, LMAX))


def synchrotron(modulation_degrees: float) -> Modes:
    """E and B at 11.1 GHz in µK_CMB, without a beam."""
    path = Path(
        os.environ["SKYSIEVE_DATA"], "pysm/n64_components/check2synch_30p0_64.fits"
    )
    template = hp.read_map(path, field=(0, 1, 2), dtype=np.float64)
    template *= (11.1 / 30) ** INDEX * cmb_per_rj(11.1)
    large = hp.resize_alm(hp.map2alm(template, lmax=128)[1:], 128, 128, LMAX, LMAX)
    ell = np.maximum(np.arange(LMAX + 1), 1)
    low = 1 / (1 + np.exp(np.minimum((ell - JOIN) / (0.1 * JOIN), 100)))
    small = []
    for alm, slope in zip(large, [-2.84, -2.76], strict=True):
        level = np.mean((hp.alm2cl(alm) / ell**slope)[10 : JOIN + 1])
        small.append(hp.synalm(level * ell**slope, lmax=LMAX))
    amplitude = hp.map2alm(np.hypot(*template[1:]), lmax=128)
    brightness = hp.alm2map(amplitude, NSIDE, fwhm=np.radians(modulation_degrees))
    brightness /= np.sqrt(np.mean(brightness**2))
    modulated = analyze(brightness * synthesize(np.array(small), np.sqrt(1 - low**2)))
    return np.array([hp.almxfl(alm, low) for alm in large]) + modulated


def wiener(sky: Modes, observed: dict[str, Modes]) -> Maps:
    """The best estimate at 1° that one filter for each multipole and band can give."""
    estimate = np.zeros_like(sky)
    for mode, alm in enumerate(sky):
        signal, precision = hp.alm2cl(alm), np.zeros(LMAX + 1)
        for name, (ghz, arcmin, noise) in BANDS.items():
            response, power = scaling(ghz) * beam(arcmin), noise**2 * BEAM_AREA
            estimate[mode] += hp.almxfl(observed[name][mode], response / power)
            precision += response**2 / power
        estimate[mode] = hp.almxfl(estimate[mode], signal / (1 + signal * precision))
    return synthesize(estimate, beam(60))


def write(path: Path, maps: Maps, noise: float) -> Path:
    """Writes Q, U and their weights with the release's names and units."""
    weights = np.full_like(maps, (1e3 / noise) ** 2)
    hp.write_map(
        path,
        [*(maps / 1e3), *weights],
        dtype=np.float32,
        coord="G",
        column_names=["Q_STOKES", "U_STOKES", "WEI_Q", "WEI_U"],
        column_units=["mK_CMB"] * 2 + ["(mK_CMB)^(-2)"] * 2,
    )
    return path


def draw(path: Path, residuals: dict[str, Maps]) -> None:
    """Draws the residuals of Q: the whole sky, the pole and the plane."""
    from matplotlib import pyplot

    pyplot.figure(figsize=(18, 5 * len(residuals)))
    for row, (name, residual) in enumerate(residuals.items()):
        style = {"min": -60, "max": 60, "cmap": "RdBu_r", "title": name}
        hp.mollview(residual[0], sub=(len(residuals), 3, 3 * row + 1), **style)
        for column, centre in [(2, (0, 90)), (3, (130, 5))]:
            place = (len(residuals), 3, 3 * row + column)
            hp.gnomview(residual[0], rot=centre, xsize=500, reso=7, sub=place, **style)
    pyplot.savefig(path)


def main() -> None:
    """Makes the sky, cleans it both ways, and prints the errors."""
    parser = argparse.ArgumentParser(description=__doc__)
    root = Path(__file__).resolve().parent.parent
    parser.add_argument("--binary", type=Path, default=root / "target/release/skysieve")
    parser.add_argument("--model", default="quijote")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--modulation", type=float, default=11.5, help="its FWHM in degrees"
    )
    parser.add_argument("--picture", type=Path, help="a PNG file for the residuals")
    args = parser.parse_args()

    np.random.seed(args.seed)
    sky = synchrotron(args.modulation)
    truth = synthesize(sky, beam(60))
    observed: dict[str, Modes] = {}
    files: dict[str, list[Path]] = {"native beams": [], "smoothed to 1°": []}
    with tempfile.TemporaryDirectory() as folder:
        for name, (ghz, arcmin, level) in BANDS.items():
            noise = level * np.sqrt(BEAM_AREA / hp.nside2pixarea(NSIDE))
            maps = synthesize(sky, scaling(ghz) * beam(arcmin))
            maps += noise * np.random.normal(size=maps.shape)
            observed[name] = analyze(maps)
            smoothed = synthesize(observed[name], beam(60) / beam(arcmin))
            for paths, word, values in zip(
                files.values(), ["", "smth_"], [maps, smoothed], strict=True
            ):
                path = Path(folder, f"quijote_mfi_{word}skymap_{name}ghz_512_dr1.fits")
                paths.append(write(path, values, noise))
        residuals = {"Wiener filter": wiener(sky, observed) - truth}
        for name, paths in files.items():
            out = Path(folder, "clean.fits")
            command = [args.binary, "clean", args.model, *paths, "-o", out]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            residuals[f"network, {name}"] = hp.read_map(out, field=(0, 1)) - truth

    plane = abs(hp.pix2vec(NSIDE, np.arange(truth.shape[1]))[2]) < np.sin(
        np.radians(10)
    )
    print(
        "| Method | rms error, µK | over the filter's | within 10° of the plane | elsewhere |"
    )
    print("|---|---|---|---|---|")
    errors = {
        name: np.sqrt(
            [np.mean(r**2), np.mean(r[:, plane] ** 2), np.mean(r[:, ~plane] ** 2)]
        )
        for name, r in residuals.items()
    }
    ratios = {name: error / errors["Wiener filter"] for name, error in errors.items()}
    for name, error in errors.items():
        print(
            f"| {name} | {error[0]:.2f} |",
            *(f"{ratio:.3f} |" for ratio in ratios[name]),
        )
    if args.picture:
        draw(args.picture, residuals)
    if not all(ratios[f"network, {name}"][0] <= LIMIT for name in files):
        raise SystemExit(f"the network's error is above {LIMIT} of the filter's")


if __name__ == "__main__":
    main()
