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

import itertools
from pathlib import Path
from typing import NamedTuple

import healpy as hp
import numpy as np
from quijote_judge import Result, study_skies, tabulate
from quijote_maps import (
    ELL,
    KINDS,
    LMAX,
    NSIDE,
    PIXELS,
    SHARES,
    Modes,
    data,
    modes,
    patchy_truth,
    quijote_noise,
    radio_sources,
    synchrotron,
    synthesize,
    window,
    write_band,
)
from survey import BANDS, BEAM_AREA, WMAP_BANDS, Fdec, response

QUANTITIES = ["A_EE", "A_BB", "alpha_EE", "alpha_BB", "ratio", "beta"]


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


def cmb(rng: np.random.Generator) -> Modes:
    """E and B of the CMB."""
    path = data("cmb_theory/camb_lenspotentialCls.dat")
    table = np.loadtxt(path, skiprows=1, max_rows=LMAX)
    ee, bb = 2 * np.pi * table[ELL - 2, 2:4].T / (ELL * (ELL + 1))
    return modes(rng, ee, bb)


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
