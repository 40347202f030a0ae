"""Each function against its command, and the command that the wheel installs."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import healpy
import numpy as np
import pytest
from support import (
    BINARY,
    ROOT,
    WHEELS_COMMAND,
    Arrays,
    assert_is_the_csv,
    command,
    contents,
)

import skysieve

COMMANDS = "clean demo inspect plot quantize regions simulate spectra train validate"


@pytest.mark.parametrize("name", [*COMMANDS.split(), "study wmap", "study quijote"])
def test_every_option_is_a_keyword(name: str) -> None:
    usage = subprocess.check_output([BINARY, *name.split(), "--help"], text=True)
    options = re.findall(r"^ +(?:-\w, )?--(?:no-)?([\w-]+)", usage, re.MULTILINE)
    keywords = inspect.signature(getattr(skysieve, name.split()[0])).parameters
    # `Model.load` takes the kernel, and `Cleaned.write` the output.
    elsewhere = {"help", "json", "seed", "kernel", "faults", "part"}
    elsewhere |= {"output"} if name == "clean" else set()
    assert "threads" in options
    assert {option.replace("-", "_") for option in options} - elsewhere <= set(keywords)


def test_simulate() -> None:
    command(
        "simulate quijote -o command --sky curved --nside 16 --stokes qu --seed 3 --number 2 "
        "--beam 11=300 --truth-beam 400 --noise literal --halves --signal --no-fdec"
    )
    written = skysieve.simulate(
        "quijote",
        Path("python"),
        sky="curved",
        nside=16,
        stokes="QU",
        seed=3,
        number=2,
        beam={"11": 300},
        truth_beam=400,
        noise="literal",
        halves=True,
        signal=True,
        fdec=False,
    )
    assert contents("python") == contents("command")
    assert skysieve.inspect(written["maps"][0]) == command(
        "inspect", written["maps"][0]
    )


def test_inspect_lists_a_models_layers() -> None:
    assert skysieve.inspect("wmap-t", layers=True) == command("inspect wmap-t --layers")


def test_spectra(files: list[str], arrays: Arrays) -> None:
    mask = abs(healpy.pix2vec(64, np.arange(12 * 64**2), nest=True)[0]) < 0.9
    healpy.write_map("mask.fits", mask, nest=True, dtype=np.float32)
    report = command(
        "spectra -o command.csv --mask mask.fits --cut-latitude 10 --apodize 8 --taper c1 "
        "--lmax 61 --bin 10 --beam 60 --beam 50 --purify-b --no-pixel-window --iterations 1",
        *files[3:],
    )
    options: dict[str, Any] = {
        "cut_latitude": 10,
        "apodize": 8,
        "taper": "c1",
        "lmax": 61,
        "bin": 10,
        "beam": (60, 50),
        "purify_b": True,
        "pixel_window": False,
        "iterations": 1,
    }
    table = skysieve.spectra(
        files[3], files[4], mask="mask.fits", output="python.csv", **options
    )
    assert table.summary == report
    assert Path("python.csv").read_bytes() == Path("command.csv").read_bytes()
    options |= {"unit": "mK", "ordering": "nested", "mask": [mask]}
    assert_is_the_csv(
        skysieve.spectra(arrays["V"], arrays["W"], **options), "command.csv"
    )


def test_the_spectrum_of_an_array_is_healpys(arrays: Arrays) -> None:
    ring = healpy.reorder(arrays["V"][0], n2r=True)
    table = skysieve.spectra(
        ring, unit="mK", ordering="ring", beam=0, lmax=64, bin=1, pixel_window=False
    )
    ell, power = table["ell"], healpy.anafast(1000 * ring, lmax=64)[2:]
    np.testing.assert_allclose(table["TT"], ell * (ell + 1) * power / (2 * np.pi), 1e-3)


def test_regions_of_a_cleaned_map_are_those_of_its_file(files: list[str]) -> None:
    cleaned = skysieve.clean("wmap-synchrotron", files)
    cleaned.write("map.fits")
    command(
        "regions map.fits -o fit.csv --at 120,-30 --at 60,45 --size 64 --pixel 30 --lmin 20 "
        "--lmax 100 --bin 20 --apodize 2 --taper c1 --no-purify --no-pixel-window"
    )
    table = skysieve.regions(
        cleaned,
        at=[(120, -30), (60, 45)],
        size=64,
        pixel=30,
        lmin=20,
        lmax=100,
        bin=20,
        apodize=2,
        taper="c1",
        purify=False,
        pixel_window=False,
    )
    assert (table["A_EE"] > 0).all()
    assert_is_the_csv(table, "fit.csv")


def test_a_wrong_argument_is_named(files: list[str], arrays: Arrays) -> None:
    rows, bare = arrays["K"], {"unit": "mK", "ordering": "nested"}
    wrong: list[tuple[str, Any, list[Any], dict[str, Any]]] = [
        ("lmax", skysieve.spectra, [rows], bare | {"lmax": -1}),
        ("beam", skysieve.spectra, [rows], bare | {"beam": np.ones(192)}),
        ("no unit", skysieve.spectra, [rows], {"ordering": "nested"}),
        ("list of files", skysieve.spectra, [files[:2]], {}),
        (r"shape \(4, …\)", skysieve.spectra, [[*rows, rows[0, 1:]]], bare),
        ("no Stokes Q", skysieve.regions, [rows[0]], bare),
        ("not a centre", skysieve.regions, [rows], bare | {"at": (120, 30)}),
        ("beam", skysieve.simulate, ["wmap", "out"], {"beam": 60}),
        ("stokes", skysieve.simulate, ["wmap", "out"], {"stokes": "V"}),
        ("device", skysieve.train, ["wmap-t", "out"], {"device": "abacus"}),
    ]
    for named, function, arguments, options in wrong:
        with pytest.raises((skysieve.Error, TypeError), match=named):
            function(*arguments, **options)


def test_train_and_quantize() -> None:
    example = ROOT / "examples/new-telescope"
    Path("instrument.toml").write_text((example / "instrument.toml").read_text())
    recipe = (example / "recipe.toml").read_text().replace("steps = 1500", "steps = 50")
    Path("recipe.toml").write_text(recipe.replace("100000", "10000"))
    command("train recipe.toml -o command --seed 5")
    trained = skysieve.train("recipe.toml", "python", seed=5)
    assert trained["steps"] == 50
    assert contents("python", "*.sieve") == contents("command", "*.sieve")

    network = Path(trained["model"]).with_suffix(".onnx")
    samples = 100 * np.random.default_rng(0).standard_normal((500, 12))
    np.save("x.npy", samples)
    report = command("quantize --calibrate x.npy -o command.sieve", network)
    assert skysieve.quantize(network, "python.sieve", calibrate=samples) == report
    assert Path("python.sieve").read_bytes() == Path("command.sieve").read_bytes()
    assert skysieve.validate("python.sieve", samples)["relative_rms"] < 2e-3


def test_demo() -> None:
    report = skysieve.demo("demo", seed=1)
    assert (
        report["digest"]
        == command("clean cmb -o cmb.fits", *Path("demo").glob("sim*"))["digest"]
    )


@pytest.mark.parametrize(
    "words",
    ["--version", "inspect wmap-t", "inspect wmap-x", "clean", "completions bash"],
)
def test_the_wheels_command_is_cargos(words: str) -> None:
    def outcome(*program: str | Path) -> tuple[int, bytes, bytes]:
        done = subprocess.run(
            [*program, *words.split()], capture_output=True, check=False
        )
        return done.returncode, done.stdout, done.stderr

    assert outcome(WHEELS_COMMAND) == outcome(BINARY)
    assert outcome(sys.executable, "-m", "skysieve") == outcome(BINARY)


def test_the_command_does_not_wait_for_numpy() -> None:
    script = "import sys, skysieve.__main__; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
