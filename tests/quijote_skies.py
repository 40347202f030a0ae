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

from pathlib import Path
from typing import NamedTuple

import healpy as hp
import numpy as np
from quijote_judge import study_skies, tabulate
from quijote_maps import (
    KINDS,
    LMAX,
    NSIDE,
    PIXELS,
    SHARES,
    patchy_truth,
    quijote_noise,
    radio_sources,
    synchrotron,
    synthesize,
    window,
    write_band,
)
from survey import BANDS, BEAM_AREA, response

QUANTITIES = ["A_EE", "A_BB", "alpha_EE", "alpha_BB", "ratio"]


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


def write_survey(folder: Path, case: Case) -> list[Path]:
    """Writes both halves of each band, in the release's columns and units."""
    rng, galaxy, signals = np.random.default_rng(case.seed), synchrotron(case, 0), []
    for name, (ghz, arcmin, _) in BANDS.items():
        sky = response(name, -3) * galaxy
        if case.kind == "sources":
            sources = radio_sources(np.random.default_rng([case.seed, 0, 3]), ghz)
            sky += hp.map2alm_spin(sources, 2, LMAX)
        signals.append(synthesize(sky * window(arcmin)))
    depth, paths = np.exp(0.4 * np.sin([15, 0, 9] @ PIXELS)), []
    for half, share in SHARES.items():
        noises = quijote_noise(rng, case.one_over_f)
        for name, signal, noise in zip(BANDS, signals, noises, strict=True):
            variance = BANDS[name][2] ** 2 * BEAM_AREA / hp.nside2pixarea(NSIDE)
            weight = share * depth / variance
            path = folder / f"quijote_mfi_skymap_{name}ghz_128_dr1_{half}.fits"
            paths.append(write_band(path, signal + noise / np.sqrt(weight), weight))
    return paths


def main() -> None:
    """Runs the study on each sky, and judges the results together."""
    results = study_skies(__doc__, numbered, write_survey, patchy_truth, QUANTITIES)
    raise SystemExit(0 if tabulate(results, QUANTITIES, [*Case._fields[1:]]) else 1)


if __name__ == "__main__":
    main()
