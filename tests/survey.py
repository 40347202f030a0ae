"""QUIJOTE's bands, stated apart from Skysieve for the skies that healpy makes."""

import numpy as np

# Frequency in GHz, beam in arcminutes, and white noise in µK per 1° beam.
BANDS = {
    "11": (11.1, 55.38, 42.1),
    "13": (12.9, 55.84, 37.9),
    "17": (16.8, 38.95, 35.8),
    "19": (18.8, 40.32, 38.2),
}
BEAM_AREA = np.pi * np.radians(1) ** 2 / (4 * np.log(2))


def cmb_per_rj(ghz: float) -> float:
    """The factor from Rayleigh-Jeans to thermodynamic temperature."""
    x = ghz / 56.79
    return float(np.expm1(x) ** 2 / (x**2 * np.exp(x)))
