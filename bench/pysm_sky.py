"""PySM's foregrounds through an instrument, made with healpy alone.

The spectral parameters are recovered from PySM's reference maps at nside 64. Random
structure is added on the smaller scales, and the noise is deepest at the ecliptic poles.
"""

import os
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import healpy as hp
import numpy as np
from common import ROOT
from numpy.typing import NDArray

Floats = NDArray[np.float64]
DATA = Path(os.environ.get("SKYSIEVE_DATA", ""))
H_OVER_K = 0.0479924  # K/GHz
# The reference maps of each model of synchrotron, thermal dust and spinning dust.
SYNCHROTRON = {"s1": "check2synch", "s2": "check7synch", "s3": "check10synch"}
DUST = {"d1": "check1therm", "d2": "check6therm"}
AME = {"a1": "check3spinn", "a2": "check8spinn"}


@dataclass
class Band:
    """A band of a built-in instrument; depths are for T and Q, in µK·arcmin."""

    name: str
    ghz: float
    fwhm: float
    depths: tuple[float, float]


def bands(instrument: str) -> list[Band]:
    """The instrument's bands that measure polarization."""
    text = (ROOT / f"sky/instruments/{instrument}.toml").read_text()
    found = []
    for band in tomllib.loads(text)["band"]:
        noise, unit = band["noise"], band["noise"]["unit"]
        if isinstance(unit, dict):
            arcmin = hp.nside2resol(unit["uk_per_pixel"]["nside"], arcmin=True)
        else:
            arcmin = {"uk_arcmin": 1, "uk_degree": 60}[unit]
        if "polarization" in noise:
            depths = (noise["temperature"] * arcmin, noise["polarization"] * arcmin)
            found.append(Band(band["name"], band["ghz"], band["fwhm_arcmin"], depths))
    return found


def cmb_per_rj(ghz: float) -> float:
    x = H_OVER_K * ghz / 2.7255
    return float(np.expm1(x) ** 2 / (x * x * np.exp(x)))


def reference(name: str, ghz: int) -> Floats:
    path = DATA / f"pysm/n64_components/{name}_{ghz}p0_64.fits"
    return np.asarray(hp.read_map(path, field=(0, 1, 2), dtype=np.float64))


def grey_body(ghz: float, index: Floats, kelvin: Floats) -> Floats:
    """Rayleigh-Jeans brightness over that at 353 GHz."""
    planck = np.expm1(H_OVER_K * 353 / kelvin) / np.expm1(H_OVER_K * ghz / kelvin)
    return np.asarray((ghz / 353) ** (index + 1) * planck)


def dust_index(model: str, kelvin: Floats) -> Floats:
    """The index that gives a model's intensities at 100 and 353 GHz."""
    middle, high = (reference(DUST[model], ghz)[0] for ghz in (100, 353))
    ratio = middle / high / grey_body(100, 0 * kelvin, kelvin)
    return np.asarray(np.log(ratio) / np.log(100 / 353))


def dust_temperature() -> Floats:
    """The one that gives d1's intensity at 30 GHz too, by bisection. d2 shares it."""
    low, high = (reference(DUST["d1"], ghz)[0] for ghz in (30, 353))
    cold, warm = np.full_like(low, 8.0), np.full_like(low, 60.0)
    for _ in range(30):
        kelvin = (cold + warm) / 2
        too_cold = grey_body(30, dust_index("d1", kelvin), kelvin) < low / high
        cold, warm = np.where(too_cold, kelvin, cold), np.where(too_cold, warm, kelvin)
    return np.asarray(kelvin)


def synchrotron_parameters(model: str) -> tuple[Floats, Floats]:
    """β and C in x^(β + C ln x), with x = ν/30 GHz, that give a model's intensities."""
    low, *others = (reference(SYNCHROTRON[model], ghz)[0] for ghz in (30, 100, 353))
    logs = np.log(np.array([100, 353]) / 30)
    index, curvature = np.linalg.solve(np.c_[logs, logs**2], np.log(others / low))
    return index, curvature


class Galaxy:
    """f1 and three other foregrounds at one resolution."""

    def __init__(self, nside: int, s: str = "s1", d: str = "d1", a: str = "a1") -> None:
        self.nside = nside
        table = np.loadtxt(DATA / "pysm/aux/emissivity.txt")
        self.log_emissivity = np.log(table[table[:, 1] > 0]).T
        synchrotron, kelvin = reference(SYNCHROTRON[s], 30), dust_temperature()
        self.index, self.curvature = map(self.finer, synchrotron_parameters(s))
        self.dust_index, self.kelvin = map(self.finer, (dust_index(d, kelvin), kelvin))
        # PySM has two spinning-dust curves; one curve with a moving peak stands in.
        ame = reference(AME[a], 30)
        shifts = np.linspace(0.6, 3, 400)
        ratios = self.spinning(100, shifts)
        found = reference(AME[a], 100)[0] / np.maximum(ame[0], 1e-9)
        self.shift = self.finer(np.interp(found, ratios[::-1], shifts[::-1]))
        self.synchrotron, self.ame = self.detailed(synchrotron), self.detailed(ame)
        self.dust = self.detailed(reference(DUST[d], 353))
        self.free_free = self.detailed(reference("check4freef", 30))

    def finer(self, coarse: Floats) -> Floats:
        angles = hp.pix2ang(self.nside, np.arange(hp.nside2npix(self.nside)))
        return np.asarray(hp.get_interp_val(coarse, *angles))

    def detailed(self, iqu: Floats) -> Floats:
        """A template with structure of 10% in I, and 20% in Q and U, above ℓ = 100."""
        ell = np.arange(3 * self.nside)
        shape = np.where(ell > 100, np.maximum(ell, 1) ** -2.6, 0)
        shape /= np.sum((2 * ell + 1) * shape) / (4 * np.pi)
        i, q, u = map(self.finer, iqu)
        a, b, c = (hp.synfast(shape, self.nside) for _ in range(3))
        p = 0.2 * np.hypot(q, u)
        return np.array([i * np.exp(0.1 * a), q + p * b, u + p * c])

    def spinning(self, ghz: float, shift: Floats) -> Floats:
        """Spinning dust's brightness over that at 30 GHz, for a peak lower by `shift`."""
        here, there = (
            np.interp(np.log(at * shift), *self.log_emissivity) for at in (ghz, 30)
        )
        return np.asarray(np.exp(here - there) * (30 / ghz) ** 2)

    def at(self, ghz: float) -> Floats:
        """I, Q and U in µK_CMB."""
        index = self.index + self.curvature * np.log(ghz / 30)
        total = self.synchrotron * (ghz / 30) ** index
        total += self.dust * grey_body(ghz, self.dust_index, self.kelvin)
        total += self.free_free * (ghz / 30) ** -2.14
        total += self.ame * self.spinning(ghz, self.shift)
        return np.asarray(total * cmb_per_rj(ghz))


def observe(alms: NDArray[np.complex128], fwhm: float, nside: int) -> Floats:
    """T, Q and U through a Gaussian beam and the pixel window."""
    window = hp.read_cl(DATA / f"healpix_aux/pixel_window_n{nside:04}.fits")
    beam = hp.gauss_beam(np.radians(fwhm / 60), 3 * nside - 1, pol=True)
    filters = [beam[:, at] * window[min(at, 1)][: 3 * nside] for at in range(3)]
    return np.asarray(hp.alm2map(list(map(hp.almxfl, alms, filters)), nside))


def cmb_alms(nside: int) -> NDArray[np.complex128]:
    spectra = hp.read_cl(DATA / "cmb_theory/Cls_Planck2018_lensed_scalar.fits")
    return np.asarray(hp.synalm(spectra[:4, : 3 * nside], new=True))


def survey(
    instrument: str, cmb: NDArray[np.complex128], nside: int
) -> Iterator[tuple[Band, Floats]]:
    """Each band's T, Q and U in µK_CMB, with noise."""
    galaxy = Galaxy(nside)
    pixels = hp.pix2vec(nside, np.arange(hp.nside2npix(nside)))
    hits = 1 + 3 * hp.Rotator(coord="GE")(np.array(pixels))[2] ** 4
    rms = np.sqrt(1 / hits / np.mean(1 / hits)) / hp.nside2resol(nside, arcmin=True)
    for band in bands(instrument):
        alms = cmb + hp.map2alm(galaxy.at(band.ghz), iter=1)
        depths = np.array([band.depths[0], *[band.depths[1]] * 2])[:, None]
        noise = depths * rms * np.random.standard_normal((3, rms.size))
        yield band, observe(alms, band.fwhm, nside) + noise
