"""`clean` and `validate`, on files and on arrays as healpy gives them."""

import gc
import logging
import shutil
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import healpy
import numpy as np
import pytest
from support import BANDS, HEADER, Arrays, attempt, command

import skysieve


@pytest.mark.parametrize("model", ["wmap-t", "wmap-p"])
def test_files_give_the_commands_file(model: str, files: list[str]) -> None:
    report = command(f"clean {model} -o command.fits", *files)
    cleaned = skysieve.clean(model, map(Path, reversed(files)))
    cleaned.write("python.fits")
    assert cleaned.digest == report["digest"]
    assert Path("python.fits").read_bytes() == Path("command.fits").read_bytes()
    written = healpy.read_map("command.fits", field=None, nest=True)
    np.testing.assert_array_equal(np.squeeze(list(cleaned.maps.values())), written)


LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "float32": lambda rows: rows,
    "big-endian": lambda rows: rows.astype(">f4"),
    "float64": lambda rows: rows.astype(">f8"),
    "strided": np.asfortranarray,
    "backwards": lambda rows: rows[:, ::-1].copy()[:, ::-1],
    "unaligned": lambda rows: np.frombuffer(
        b"." + rows.tobytes(), np.float32, offset=1
    ).reshape(3, -1),
    "masked": healpy.ma,
    "tuple": tuple,
    "Q and U": lambda rows: rows[1:],
    "dict": lambda rows: {"U": rows[2], "Q": rows[1]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_one_digest(
    layout: str, files: list[str], arrays: Arrays
) -> None:
    given = {band.lower(): LAYOUTS[layout](arrays[band]) for band in reversed(BANDS)}
    cleaned = skysieve.clean("wmap-p", given, **HEADER)
    assert cleaned.digest == skysieve.clean("wmap-p", files).digest


def test_healpys_defaults_give_the_ring_map(files: list[str]) -> None:
    given = dict(zip(BANDS, map(healpy.read_map, files)))
    ring = skysieve.clean("wmap-t", given, unit="mK", ordering="RING")
    nested = skysieve.clean("wmap-t", files)
    assert (ring.ordering, ring.nside, ring.beam) == ("RING", 64, 60)
    np.testing.assert_array_equal(
        ring.maps["T"], healpy.reorder(nested.maps["T"], n2r=True)
    )


def test_each_band_may_state_its_own_form(files: list[str], arrays: Arrays) -> None:
    given: dict[str, Any] = dict(arrays)
    ring = healpy.reorder(arrays["V"][0], n2r=True).astype(np.float32)
    given["V"] = skysieve.Map(1000 * ring, unit="uK", ordering="ring")
    given["W"] = files[4]
    cleaned = skysieve.clean("wmap-t", given, **HEADER)
    assert cleaned.digest == skysieve.clean("wmap-t", files).digest


def test_every_mark_of_a_missing_pixel_withholds_just_it(arrays: Arrays) -> None:
    given: dict[str, Any] = {band: rows[0] for band, rows in arrays.items()}
    expected = skysieve.clean("wmap-t", given, **HEADER).maps["T"].copy()
    pixels = np.arange(len(expected))
    given["K"][0] = healpy.UNSEEN
    given["Ka"] = np.where(pixels == 1, healpy.UNSEEN, given["Ka"].astype(np.float64))
    given["Q"][2] = np.nan
    given["V"] = np.ma.array(given["V"], mask=pixels == 3)
    given["W"] = np.where(pixels == 4, 1e300, given["W"].astype(np.float64))
    cleaned = skysieve.clean("wmap-t", given, mask=pixels != 5, **HEADER)
    expected[:6] = np.nan
    np.testing.assert_array_equal(cleaned.maps["T"], expected)
    assert (cleaned.missing, cleaned.out_of_range) == (6, 0)
    assert given["K"][0] == np.float32(healpy.UNSEEN), "the input was changed"


def test_contiguous_float32_is_not_copied(arrays: Arrays) -> None:
    def numpy_bytes(given: Arrays) -> int:
        tracemalloc.start()
        skysieve.clean("wmap-p", given, **HEADER)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    row = arrays["K"][0].nbytes
    assert numpy_bytes(arrays | {"K": arrays["K"].astype(">f4")}) > row
    assert numpy_bytes(arrays) < row / 2


def test_maps_are_read_only_and_outlive_their_result(files: list[str]) -> None:
    values = skysieve.clean("wmap-t", files).maps["T"]
    gc.collect()
    np.testing.assert_array_equal(values, skysieve.clean("wmap-t", files).maps["T"])
    with pytest.raises(ValueError, match="read-only"):
        values[0] = 0
    assert healpy.anafast(values, lmax=8).shape == (9,)


def test_a_board_gives_the_same_bits(files: list[str]) -> None:
    cleaned = skysieve.clean("wmap-t", files, on="sim")
    assert cleaned.digest == skysieve.clean("wmap-t", files, threads=1).digest
    assert cleaned.board and cleaned.board["health"]["samples"] == 12 * 64**2


WRONG: list[tuple[str, Callable[[Arrays], Any], dict[str, Any]]] = [
    ("band W has dtype int32", lambda a: a | {"W": a["W"].astype(np.int32)}, {}),
    ("dtype complex64", lambda a: a | {"W": a["W"] + 0j}, {}),
    ("dtype object", lambda a: a | {"W": None}, {}),
    (r"band W has shape \(49152, 3\)", lambda a: a | {"W": a["W"].T}, {}),
    (r"shape \(1, 3, 49152\)", lambda a: a | {"W": a["W"][None]}, {}),
    (r"shape \(\)", lambda a: a | {"W": 1.0}, {}),
    ("band W.*49151", lambda a: a | {"W": a["W"][:, 1:]}, {}),
    ("band W.*nside 32", lambda a: a | {"W": a["W"][:, :12288]}, {}),
    ("band W.* 0 ", lambda a: a | {"W": a["W"][:, :0]}, {}),
    ("band W.*no Stokes T", lambda a: a | {"W": a["W"][1:]}, {}),
    ("key 'V'", lambda a: a | {"W": {"V": a["W"][0]}}, {}),
    ("X", lambda a: a | {"X": a["W"]}, {}),
    (r"\bW\b", lambda a: {band: a[band] for band in BANDS[:4]}, {}),
    (r"\bK\b", lambda a: {}, {}),
    ("does not tell its band", lambda a: list(a.values()), {}),
    ("empty", lambda a: [], {}),
    ("no unit", dict, {"unit": None}),
    ("Jy/sr", dict, {"unit": "Jy/sr"}),
    ("unit", dict, {"unit": "K"}),
    ("unit", dict, {"unit": 1000}),
    ("no ordering", dict, {"ordering": None}),
    ("spiral", dict, {"ordering": "spiral"}),
    ("beam", dict, {"beam": -1}),
    ("mask.*holds 2", dict, {"mask": np.full(12, 2)}),
    ("mask.*empty", dict, {"mask": np.zeros(12, bool)}),
    ("no board", dict, {"on": "abacus"}),
    ("threads", dict, {"threads": 0}),
    ("threads", dict, {"threads": -1}),
]


@pytest.mark.parametrize(("named", "spoil", "options"), WRONG)
def test_what_is_wrong_is_named(
    named: str, spoil: Callable[[Arrays], Any], options: dict[str, Any], arrays: Arrays
) -> None:
    with pytest.raises((skysieve.Error, TypeError), match=named):
        skysieve.clean("wmap-t", spoil(arrays), **HEADER | options)


@pytest.mark.parametrize(
    ("kind", "content"), [(FileNotFoundError, None), (skysieve.Error, "not FITS")]
)
def test_messages_are_the_commands(
    kind: type[Exception], content: str | None, files: list[str]
) -> None:
    if content:
        Path("map_W_.fits").write_text(content)
    given = [*files[:4], "map_W_.fits"]
    with pytest.raises(kind) as raised:
        skysieve.clean("wmap-t", given)
    assert (
        attempt("clean wmap-t -o out.fits", *given).stderr == f"error: {raised.value}\n"
    )


def test_an_input_is_not_overwritten(files: list[str]) -> None:
    shutil.copy(files[4], "last.fits")
    cleaned = skysieve.clean("wmap-t", [*files[:4], "W=last.fits"])
    with pytest.raises(skysieve.Error, match="also an input"):
        cleaned.write("last.fits")
    assert Path("last.fits").read_bytes() == Path(files[4]).read_bytes()


def test_assumptions_are_logged(
    arrays: Arrays, caplog: pytest.LogCaptureFixture
) -> None:
    with caplog.at_level(logging.INFO, "skysieve"):
        skysieve.clean("wmap-t", arrays, unit="mK", ordering="nested")
    assert "no beam is stated" in caplog.text


def test_validate_is_the_commands(files: list[str], arrays: Arrays) -> None:
    report = command("validate wmap-t", *files)
    assert 0 < report["relative_rms"] < 1e-3
    assert skysieve.validate("wmap-t", files) == report
    assert skysieve.validate("wmap-t", arrays, **HEADER) == report
    pixels = 1000 * np.stack([rows[0] for rows in arrays.values()], axis=1)
    assert skysieve.validate("wmap-t", pixels) == pytest.approx(report)
