"""Prints the built-in CMB spectrum: `python cmb_spectrum.py > cmb_spectrum.txt` (needs camb)."""

import camb

PARAMETERS = {
    "H0": 67.36,
    "ombh2": 0.02237,
    "omch2": 0.1200,
    "tau": 0.0544,
    "As": 2.1e-9,
    "ns": 0.9649,
    "mnu": 0.06,
}
# Dense where the spectrum bends quickly; the reader interpolates the rest.
MULTIPOLES = [
    *range(2, 70),
    *range(70, 600, 5),
    *range(600, 1600, 10),
    *range(1600, 4101, 25),
]


def main() -> None:
    """Computes the lensed scalar spectrum and prints the chosen rows."""
    model = camb.set_params(lmax=4200, lens_potential_accuracy=1, **PARAMETERS)
    spectra = camb.get_results(model).get_lensed_scalar_cls(lmax=4100, CMB_unit="muK")
    print(
        f"# Lensed LCDM without tensors, D_ell in uK^2, from CAMB {camb.__version__}:"
    )
    print("#", ", ".join(f"{name}={value}" for name, value in PARAMETERS.items()))
    print("# ell TT EE BB TE")
    for ell in MULTIPOLES:
        print(ell, *(f"{value:.5g}" for value in spectra[ell]))


if __name__ == "__main__":
    main()
