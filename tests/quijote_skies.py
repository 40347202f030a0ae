"""Holds `skysieve study quijote` to its error bars, on skies made with healpy and NumPy.

The skies owe nothing to Skysieve's simulator. Each has one slope from -3.6 to -2, one BB/EE from 0.1
to 1 and one amplitude. It is Gaussian; or patchy, which is that times exp(0.7 g) for a smooth unit
field g; or Gaussian with polarized radio sources. The halves differ in depth, and their noise is
uneven. It is white in half of the skies, and in the others has a 1/f part and is correlated within
each horn. The pixel window comes from the folder that SKYSIEVE_DATA names.

A patchy sky has other spectra in each region. Its truth is the mean of what `skysieve regions` finds
in further skies with the same g and no noise.

Exits with 1 unless, for every quantity, the bias is under 0.2 of the error bar and 60 to 76% of the
intervals hold the truth. With few skies, each limit is widened to three standard errors.
"""

import os
from pathlib import Path
from typing import NamedTuple

import healpy as hp
import numpy as np
from numpy.typing import NDArray
from quijote_judge import Rows, read_rows, run, study_skies, tabulate
from survey import BANDS, BEAM_AREA, Maps, cmb_per_rj

NSIDE, LMAX = 128, 383
SHARES = {"half1": 0.45, "half2": 0.55}
QUANTITIES = ["A_EE", "A_BB", "alpha_EE", "alpha_BB", "ratio"]
KINDS = ["gaussian", "patchy", "sources"]
TRUE_SKIES = 12
ELL = np.maximum(np.arange(LMAX + 1), 2)


class Case(NamedTuple):
    """One kind of sky. The amplitude is that of EE at a multipole of 80, in µK²."""

    seed: int
    amplitude: float
    slope: float
    ratio: float
    one_over_f: bool
    kind: str

    @property
    def family(self) -> int:
        """No two skies share a truth."""
        return self.seed

    def truth(self, quantity: str) -> float:
        """The value that the study should find."""
        values = [self.amplitude, self.amplitude * self.ratio, self.slope, self.slope]
        return [*values, self.ratio][QUANTITIES.index(quantity)]


def numbered(at: int) -> Case:
    """The kinds of sky, over and over, in an order that mixes them from the start."""
    amplitudes, slopes, ratios = [1.5, 30, 0.5, 6], [-2, -3.6, -2.8], [0.1, 1, 0.3]
    return Case(
        at,
        amplitudes[at % 4],
        slopes[at % 3],
        ratios[(at + at // 12) % 3 if at % 2 else (2 * at + at // 12) % 3],
        (at + at // 4) % 2 == 1,
        KINDS[(at // 4 + at // 12 + at) % 3],
    )


def modes(rng: np.random.Generator, cl: Maps) -> NDArray[np.complex128]:
    """Gaussian harmonic coefficients with the spectrum `cl`."""
    ell, m = hp.Alm.getlm(LMAX)
    real, imaginary = rng.normal(size=(2, ell.size))
    unit = np.where(m == 0, real, (real + 1j * imaginary) / np.sqrt(2))
    return np.array(unit * np.sqrt(cl[ell]) * (ell > 1))


def synthesize(e_and_b: list[NDArray[np.complex128]], window: Maps) -> Maps:
    """Q and U of these E and B through a window."""
    seen = [hp.almxfl(each, window) for each in e_and_b]
    return np.array(hp.alm2map_spin(seen, NSIDE, 2, LMAX))


def response(ghz: float) -> float:
    """Synchrotron in thermodynamic units, for an index of -3."""
    return ghz**-3 * cmb_per_rj(ghz)


def unit_noise(rng: np.random.Generator, one_over_f: bool) -> list[Maps]:
    """Q and U of each band, with a white part of variance 1."""
    bands = list(rng.normal(size=(len(BANDS), 2, hp.nside2npix(NSIDE))))
    if one_over_f:
        excess = hp.nside2pixarea(NSIDE) * (60 / ELL) ** 1.5
        for band in bands:
            band += synthesize([modes(rng, excess) for _ in "EB"], np.ones(LMAX + 1))
        for second in (1, 3):
            bands[second] = 0.6 * bands[second - 1] + 0.8 * bands[second]
    return bands


def window(arcmin: float) -> Maps:
    """A Gaussian beam times the pixel window."""
    aux = Path(os.environ["SKYSIEVE_DATA"]) / "healpix_aux"
    pixel = hp.read_cl(aux / f"pixel_window_n{NSIDE:04}.fits")[1][: LMAX + 1]
    return np.array(
        pixel * hp.gauss_beam(np.radians(arcmin / 60), LMAX, pol=True)[:, 1]
    )


def synchrotron(case: Case, number: int) -> list[NDArray[np.complex128]]:
    """E and B of one of the skies that share a seed's patchiness."""
    rng = np.random.default_rng([case.seed, number, 1])
    ee = case.amplitude * (ELL / 80) ** case.slope
    sky = [modes(rng, ee), modes(rng, case.ratio * ee)]
    if case.kind != "patchy":
        return sky
    smooth = modes(np.random.default_rng([case.seed, 0, 2]), np.exp(-((ELL / 15) ** 2)))
    g = hp.alm2map(smooth, NSIDE)
    maps = synthesize(sky, np.ones(LMAX + 1)) * np.exp(0.7 * g / g.std() - 0.49)
    return list(hp.map2alm_spin(maps, 2, LMAX))


def radio_sources(rng: np.random.Generator, ghz: float) -> Maps:
    """Q and U in µK of sources with dN/dS = 51 S^-2.15 per sr from 0.05 to 100 Jy, and ln(percent
    of polarization) = 0.7 ± 1. The same generator gives the same sources at any frequency."""
    count = rng.poisson(4 * np.pi * 51 / 1.15 * 0.05**-1.15)
    jansky = np.minimum(0.05 * rng.uniform(size=count) ** (-1 / 1.15), 100)
    jansky *= 0.01 * np.minimum(rng.lognormal(0.7, 1, count), 30)
    jansky *= (ghz / 11.1) ** rng.normal(-0.3, 0.4, count)
    microkelvin = (
        jansky * cmb_per_rj(ghz) / (0.0307236 * ghz**2 * hp.nside2pixarea(NSIDE))
    )
    plane = np.zeros(hp.nside2npix(NSIDE), complex)
    angles = np.exp(2j * np.pi * rng.uniform(size=count))
    np.add.at(plane, rng.integers(plane.size, size=count), microkelvin * angles)
    return np.array([plane.real, plane.imag])


def write_survey(folder: Path, case: Case) -> list[Path]:
    """Writes both halves of each band, in the release's columns and units."""
    rng, sky, signals = np.random.default_rng(case.seed), synchrotron(case, 0), []
    for ghz, arcmin, _ in BANDS.values():
        signals.append(synthesize(sky, window(arcmin)) * response(ghz) / response(11.1))
        if case.kind == "sources":
            sources = radio_sources(np.random.default_rng([case.seed, 0, 3]), ghz)
            signals[-1] += synthesize(hp.map2alm_spin(sources, 2, LMAX), window(arcmin))
    x, _, z = hp.pix2vec(NSIDE, np.arange(hp.nside2npix(NSIDE)))
    depth, paths = np.exp(0.4 * np.sin(15 * x + 9 * z)), []
    for half, share in SHARES.items():
        noises = unit_noise(rng, case.one_over_f)
        for name, signal, noise in zip(BANDS, signals, noises, strict=True):
            variance = BANDS[name][2] ** 2 * BEAM_AREA / hp.nside2pixarea(NSIDE)
            weight = share * depth / variance
            q, u = signal + noise / np.sqrt(weight)
            paths.append(folder / f"quijote_mfi_skymap_{name}ghz_128_dr1_{half}.fits")
            hp.write_map(
                paths[-1],
                [1e-3 * q, 1e-3 * u, 1e6 * weight, 1e6 * weight],
                column_names=["Q_STOKES", "U_STOKES", "WEI_Q", "WEI_U"],
                column_units=["mK_CMB"] * 2 + ["(mK_CMB)^(-2)"] * 2,
                dtype=np.float32,
                coord="G",
                overwrite=True,
            )
    return paths


def patchy_truth(skysieve: str, folder: Path, case: Case) -> Rows:
    """What `regions` finds in skies like the survey's, within the survey's mask."""
    rows, path = [], folder / "sky.fits"
    colatitude, _ = hp.Rotator(coord="GC")(*hp.pix2ang(NSIDE, np.arange(12 * NSIDE**2)))
    outside = np.abs(np.degrees(colatitude) - 52) > 32
    for number in range(1, TRUE_SKIES + 1):
        table = folder / f"truth_{case.seed}_{number}.csv"
        if not table.exists():
            maps = synthesize(synchrotron(case, number), window(60))
            maps[:, outside] = hp.UNSEEN
            names = ["Q_STOKES", "U_STOKES"]
            hp.write_map(path, maps, column_names=names, coord="G", overwrite=True)
            run(skysieve, "regions", path, "--unit=uK_CMB", "--beam=60", "-o", table)
        rows += read_rows(table)
    return rows


def main() -> None:
    """Runs the study on each sky, and judges the results together."""
    results = study_skies(__doc__, numbered, write_survey, patchy_truth, QUANTITIES)
    raise SystemExit(0 if tabulate(results, QUANTITIES, [*Case._fields[1:]]) else 1)


if __name__ == "__main__":
    main()
