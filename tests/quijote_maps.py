"""Skies and noise like QUIJOTE's, made with healpy and NumPy.

A case has a `seed`, a `kind`, an `amplitude`, a `slope`, a `ratio`, and the `family` of skies that
share its patchiness.
"""

import functools
import itertools
import os
from pathlib import Path
from typing import Any

import healpy as hp
import numpy as np
from numpy.typing import NDArray
from quijote_judge import Rows, read_rows, run
from survey import BANDS, POLE, Maps, cmb_per_rj

Modes = NDArray[np.complex128]

NSIDE, LMAX = 128, 383
SHARES = {"half1": 0.45, "half2": 0.55}
KINDS = ["gaussian", "patchy", "sources"]
TRUE_SKIES = 16
ELL = np.maximum(np.arange(LMAX + 1), 2)
MODE_ELL, MODE_M = hp.Alm.getlm(LMAX)
PIXELS = np.array(hp.pix2vec(NSIDE, np.arange(hp.nside2npix(NSIDE))))
DECLINATION = np.degrees(np.arcsin(POLE @ PIXELS))


def data(name: str) -> Path:
    """A public file."""
    return Path(os.environ["SKYSIEVE_DATA"]) / name


def modes(rng: np.random.Generator, *spectra: Maps) -> Modes:
    """Gaussian harmonic coefficients with each of the spectra."""
    real, imaginary = rng.normal(size=(2, len(spectra), MODE_ELL.size))
    unit = np.where(MODE_M == 0, real, (real + 1j * imaginary) / np.sqrt(2))
    return np.array(unit * np.sqrt(spectra)[:, MODE_ELL] * (MODE_ELL > 1))


@functools.cache
def window(arcmin: float) -> Maps:
    """A Gaussian beam times the pixel window, for each coefficient."""
    pixel = hp.read_cl(data(f"healpix_aux/pixel_window_n{NSIDE:04}.fits"))[1]
    beam = hp.gauss_beam(np.radians(arcmin / 60), LMAX, pol=True)[:, 1]
    return np.array(pixel[MODE_ELL] * beam[MODE_ELL])


def synthesize(e_and_b: Modes) -> Maps:
    """Q and U."""
    return np.array(hp.alm2map_spin(e_and_b, NSIDE, 2, LMAX))


@functools.lru_cache(maxsize=1)
def envelope(family: int) -> Maps:
    """exp(0.7 g), scaled so that its mean square is about 1."""
    rng = np.random.default_rng([family, 0, 2])
    g = hp.alm2map(modes(rng, np.exp(-((ELL / 15) ** 2)))[0], NSIDE)
    return np.array(np.exp(0.7 * g / g.std() - 0.49))


def synchrotron(case: Any, number: int) -> Modes:
    """E and B of one of the skies that share a case's spectra and patchiness."""
    ee = case.amplitude * (ELL / 80) ** case.slope
    sky = modes(np.random.default_rng([case.seed, number, 1]), ee, case.ratio * ee)
    if case.kind != "patchy":
        return sky
    return np.array(hp.map2alm_spin(synthesize(sky) * envelope(case.family), 2, LMAX))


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


def quijote_noise(rng: np.random.Generator, one_over_f: bool = True) -> list[Maps]:
    """Q and U of each band, with a white part of variance 1. A 1/f part comes with a
    correlation within each horn."""
    bands = list(rng.normal(size=(len(BANDS), 2, hp.nside2npix(NSIDE))))
    if one_over_f:
        excess = hp.nside2pixarea(NSIDE) * (60 / ELL) ** 1.5
        for band in bands:
            band += synthesize(modes(rng, excess, excess))
        for second in (1, 3):
            bands[second] = 0.6 * bands[second - 1] + 0.8 * bands[second]
    return bands


def write_band(
    path: Path, maps: Maps, weight: Maps, *header: tuple[str, float, str]
) -> Path:
    """Writes Q and U with their weight, in the columns and units of QUIJOTE's release."""
    hp.write_map(
        path,
        [*np.nan_to_num(1e-3 * maps, nan=hp.UNSEEN), 1e6 * weight, 1e6 * weight],
        column_names=["Q_STOKES", "U_STOKES", "WEI_Q", "WEI_U"],
        column_units=["mK_CMB"] * 2 + ["(mK_CMB)^(-2)"] * 2,
        dtype=np.float32,
        coord="G",
        extra_header=header,
        overwrite=True,
    )
    return path


def patchy_truth(skysieve: str, folder: Path, case: Any) -> Rows:
    """What `regions` finds in skies like the case's, within the survey's mask."""
    rows, path = [], folder / "sky.fits"
    unit = case._replace(seed=case.family, amplitude=1)
    for number in range(1, TRUE_SKIES + 1):
        table = folder / f"truth_{case.family}_{number}.csv"
        if not table.exists():
            maps = synthesize(synchrotron(unit, number) * window(60))
            maps[:, np.abs(DECLINATION - 38) > 32] = hp.UNSEEN
            names = ["Q_STOKES", "U_STOKES"]
            hp.write_map(
                path,
                maps,
                column_names=names,
                dtype=np.float32,
                coord="G",
                overwrite=True,
            )
            run(skysieve, "regions", path, "--unit=uK_CMB", "--beam=60", "-o", table)
        rows += read_rows(table)
    for row, name in itertools.product(rows, ["A_EE", "A_BB"]):
        row[name] = row[name] and str(case.amplitude * float(row[name]))
    return rows
