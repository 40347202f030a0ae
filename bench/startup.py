"""Times short commands, where starting and plotting are most of the work, beside Python.

Skysieve is timed as a whole process. Python is timed after its imports, which have their own row.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import healpy as hp
import numpy as np
from common import best_seconds, skysieve, table
from matplotlib import pyplot


def describe(path: Path) -> None:
    """What `inspect` reports of a map."""
    for plane in np.atleast_2d(hp.read_map(path, None, nest=None)):
        _ = plane.min(), plane.max(), np.sqrt(np.mean(plane * plane))


def plot_spectra(path: Path) -> None:
    """Six spectra without a mask, as a table and a plot."""
    spectra = hp.anafast(hp.read_map(path, None))
    np.savetxt(path.with_suffix(".csv"), spectra.T)
    figure, panels = pyplot.subplots(2, 3, figsize=(13, 7), dpi=150)
    for panel, cl in zip(panels.flat, spectra, strict=True):
        panel.plot(cl[::8], "o")
    figure.savefig(path.with_suffix(".png"))
    pyplot.close()


def draw_skies(path: Path) -> None:
    """The demonstration's picture, without its simulation and cleaning."""
    pyplot.figure(figsize=(19.2, 4), dpi=100)
    for place, plane in enumerate(hp.read_map(path, None), 1):
        hp.mollview(plane, sub=(1, 3, place), xsize=600)
    pyplot.savefig(path.with_suffix(".png"))
    pyplot.close()


def rows(folder: Path, sizes: list[int]) -> Iterator[list[str]]:
    """The rows of the table."""
    maps = {nside: folder / f"{nside}.fits" for nside in {32, 128, *sizes}}
    for nside, path in maps.items():
        sky = np.random.default_rng(1).standard_normal((3, 12 * nside**2), np.float32)
        hp.write_map(path, sky, dtype=np.float32, column_units="uK")
    imports = partial(subprocess.check_call, [sys.executable, "-c", "import healpy"])
    spectra = ["spectra", maps[32], "-o", folder / "cl.csv"]
    cases: list[tuple[str, Sequence[object], Callable[[], object]]] = [
        ("start and load `wmap-p`; import healpy", ["inspect", "wmap-p"], imports),
        *(
            (f"`inspect`, nside {n}", ["inspect", maps[n]], partial(describe, maps[n]))
            for n in sizes
        ),
        ("`spectra` and its plot, nside 32", spectra, partial(plot_spectra, maps[32])),
        (
            "all of `demo`; its picture alone",
            ["demo", "-o", folder],
            partial(draw_skies, maps[128]),
        ),
    ]
    for name, arguments, peer in cases:
        ours = best_seconds(partial(skysieve, *arguments), budget=0.1, calls=2)
        theirs = best_seconds(peer, budget=0.1, calls=2)
        yield [
            name,
            f"{1e3 * ours:.1f}",
            f"{1e3 * theirs:.1f}",
            f"{theirs / ours:.1f}x",
        ]


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nside", type=int, nargs="+", default=[32, 512])
    pyplot.switch_backend("agg")
    header = ["Task", "Skysieve, ms", "healpy and Matplotlib, ms", "Ratio"]
    with tempfile.TemporaryDirectory() as folder:
        table("Short commands", header, rows(Path(folder), parser.parse_args().nside))


if __name__ == "__main__":
    main()
