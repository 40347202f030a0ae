"""Writes the built-in CMB spectra beside this file (needs camb)."""

from collections.abc import Sequence
from pathlib import Path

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


def write(name: str, title: str, spectra: Sequence[Sequence[float]]) -> None:
    """Writes the chosen rows of TT, EE, BB and TE."""
    lines = [
        f"# {title}, D_ell in uK^2, from CAMB {camb.__version__}:",
        "# " + ", ".join(f"{name}={value}" for name, value in PARAMETERS.items()),
        "# ell TT EE BB TE",
    ]
    for ell in MULTIPOLES:
        if ell < len(spectra):
            lines.append(f"{ell} " + " ".join(f"{value:.5g}" for value in spectra[ell]))
    Path(__file__).with_name(name).write_text("\n".join(lines) + "\n")


def main() -> None:
    """Computes the lensed scalar spectrum, and that of scale-invariant tensors."""
    model = camb.set_params(lmax=4200, lens_potential_accuracy=1, **PARAMETERS)
    scalars = camb.get_results(model).get_lensed_scalar_cls(lmax=4100, CMB_unit="muK")
    write("cmb_spectrum.txt", "Lensed LCDM without tensors", scalars)
    model = camb.set_params(
        lmax=700, max_l_tensor=700, WantTensors=True, r=1, nt=0, **PARAMETERS
    )
    tensors = camb.get_results(model).get_tensor_cls(lmax=600, CMB_unit="muK")
    write("tensor_spectrum.txt", "Tensor modes with r=1 and nt=0", tensors)


if __name__ == "__main__":
    main()
