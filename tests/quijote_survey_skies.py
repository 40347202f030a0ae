"""Holds `skysieve study quijote` to its error bars, on skies made with healpy and NumPy.

The skies owe nothing to Skysieve's simulator. Each has one slope from -3.6 to -2, one BB/EE from 0.1
to 1, one amplitude, one spectral index from -3.3 to -2.8, and the CMB. It is Gaussian; or patchy,
which is that times exp(0.7 g) for a smooth unit field g; or Gaussian with polarized radio sources.
QUIJOTE's halves differ in depth, and are filtered by FDEC. Their noise is uneven, has a 1/f part and
is correlated within each horn. Half of the skies also have WMAP's K and Ka without FDEC, whole or in
halves. The pixel window and the CMB's spectrum come from the folder that SKYSIEVE_DATA names.

A patchy sky has other spectra in each region. Its truth is the mean of what `skysieve regions` finds
in further skies with the same g and no noise.

Exits with 1 unless, for every quantity, the bias is under 0.2 of the error bar and 60 to 76% of the
intervals hold the truth. With few skies, each limit is widened to three standard errors.
"""

import functools
import itertools
import os
from pathlib import Path
from typing import NamedTuple

import healpy as hp
import numpy as np
from numpy.typing import NDArray
from quijote_judge import Result, Rows, read_rows, run, study_skies, tabulate
from quijote_skies import ELL, KINDS, LMAX, NSIDE, SHARES, radio_sources
from survey import BANDS, BEAM_AREA, POLE, WMAP_BANDS, Fdec, Maps, response

Modes = NDArray[np.complex128]

QUANTITIES = ["A_EE", "A_BB", "alpha_EE", "alpha_BB", "ratio", "beta"]
TRUE_SKIES = 16
MODE_ELL, MODE_M = hp.Alm.getlm(LMAX)
PIXELS = np.array(hp.pix2vec(NSIDE, np.arange(hp.nside2npix(NSIDE))))
DECLINATION = np.degrees(np.arcsin(POLE @ PIXELS))


class Case(NamedTuple):
    """One sky. The amplitude is that of EE at a multipole of 80, in µK²."""

    seed: int
    kind: str
    amplitude: float
    slope: float
    ratio: float
    beta: float
    # How WMAP's bands come: "none", "whole" or "halves".
    wmap: str

    @classmethod
    def numbered(cls, seed: int) -> "Case":
        """Twelve skies in a row have each kind at each amplitude."""
        kind, row, dozen = KINDS[seed % 3], seed // 3, seed // 12
        shape = dozen if kind == "patchy" else row
        return cls(
            seed,
            kind,
            [1.5, 30, 0.5, 6][row % 4],
            [-2, -3.6, -2.8][shape % 3],
            [0.1, 1, 0.3][(shape + shape // 3) % 3],
            np.random.default_rng([seed, 0, 4]).uniform(-3.3, -2.8),
            ["none", "halves", "none", "whole"][(row + dozen) % 4],
        )

    @property
    def family(self) -> int:
        """The four patchy skies of a dozen share g, and so one truth."""
        return self.seed // 12 * 12 + 1 if self.kind == "patchy" else self.seed

    @property
    def steep(self) -> bool:
        """Whether the spectral index is in the lower half of its range."""
        return self.beta < -3.05

    def truth(self, quantity: str) -> float:
        """The value that the study should find, unless the sky is patchy."""
        values = [self.amplitude, self.amplitude * self.ratio, self.slope, self.slope]
        return [*values, self.ratio, self.beta][QUANTITIES.index(quantity)]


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


def synchrotron(case: Case, number: int) -> Modes:
    """E and B of one of the skies that share a case's spectra and patchiness."""
    ee = case.amplitude * (ELL / 80) ** case.slope
    sky = modes(np.random.default_rng([case.seed, number, 1]), ee, case.ratio * ee)
    if case.kind != "patchy":
        return sky
    return np.array(hp.map2alm_spin(synthesize(sky) * envelope(case.family), 2, LMAX))


def cmb(rng: np.random.Generator) -> Modes:
    """E and B of the CMB."""
    path = data("cmb_theory/camb_lenspotentialCls.dat")
    table = np.loadtxt(path, skiprows=1, max_rows=LMAX)
    ee, bb = 2 * np.pi * table[ELL - 2, 2:4].T / (ELL * (ELL + 1))
    return modes(rng, ee, bb)


def quijote_noise(rng: np.random.Generator) -> list[Maps]:
    """Q and U of each band, with a white part of variance 1."""
    excess = hp.nside2pixarea(NSIDE) * (60 / ELL) ** 1.5
    bands = list(rng.normal(size=(len(BANDS), 2, hp.nside2npix(NSIDE))))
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


def write_survey(folder: Path, case: Case) -> list[Path]:
    """Writes both halves of each of QUIJOTE's bands, and WMAP's bands if the case has them."""
    rng, bands = np.random.default_rng(case.seed), BANDS | WMAP_BANDS
    galaxy, background, signals, weights = synchrotron(case, 0), cmb(rng), {}, {}
    for name in BANDS if case.wmap == "none" else bands:
        ghz, arcmin, noise = bands[name]
        sky = response(name, case.beta) * galaxy + background
        if case.kind == "sources":
            sources = radio_sources(np.random.default_rng([case.seed, 0, 3]), ghz)
            sky += hp.map2alm_spin(sources, 2, LMAX)
        signals[name] = synthesize(sky * window(arcmin))
        stripes = [15, 0, 9] if name in BANDS else [0, 4, 3]
        depth = np.exp(0.4 * np.sin(stripes @ PIXELS))
        weights[name] = depth * hp.nside2pixarea(NSIDE) / (noise**2 * BEAM_AREA)
    fdec, paths = Fdec(signals["11"]), []
    for half, share in SHARES.items():
        for name, unit in zip(BANDS, quijote_noise(rng), strict=True):
            weight = share * weights[name]
            path = folder / f"quijote_mfi_skymap_{name}ghz_128_dr1_{half}.fits"
            paths.append(
                write_band(path, fdec(signals[name] + unit / np.sqrt(weight)), weight)
            )
    splits = {"none": {}, "whole": {"9yr": 1.0}, "halves": SHARES}[case.wmap]
    for (split, share), name in itertools.product(splits.items(), WMAP_BANDS):
        weight, beam = share * weights[name], ("FWHM", WMAP_BANDS[name][1], "[arcmin]")
        maps = signals[name] + rng.normal(size=(2, weight.size)) / np.sqrt(weight)
        paths.append(
            write_band(folder / f"wmap_{name}_{split}.fits", maps, weight, beam)
        )
    return paths


def patchy_truth(skysieve: str, folder: Path, case: Case) -> Rows:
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


def tabulate_precision(results: list[Result]) -> None:
    """Prints the median error of the index in one region, by amplitude."""
    amplitudes = sorted({each.case.amplitude for each in results})
    print("\n| Error of beta |", " | ".join(map(str, amplitudes)), "|")
    print("|---" * (1 + len(amplitudes)) + "|")
    for joint, name in enumerate(["QUIJOTE", "with WMAP"]):
        own = [
            r
            for r in results
            if r.quantity == "beta" and (r.case.wmap != "none") == joint
        ]
        errors = [[r.error for r in own if r.case.amplitude == a] for a in amplitudes]
        print(
            f"| {name} |",
            " | ".join(f"{np.median(e):.3f}" if e else "" for e in errors),
            "|",
        )


def main() -> None:
    """Runs the study on each sky, and judges the results together."""
    results = study_skies(
        __doc__, Case.numbered, write_survey, patchy_truth, QUANTITIES
    )
    fields = ["kind", "amplitude", "wmap", "slope", "ratio", "steep"]
    passed = tabulate(results, QUANTITIES, fields)
    tabulate_precision(results)
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
