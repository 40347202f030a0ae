"""`Model`: running on arrays, pickling, threads and forks."""

import multiprocessing
import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import healpy
import numpy as np
import pytest
from numpy.typing import NDArray
from support import ROOT, command

import skysieve
from skysieve import Model

KIT = ROOT / "tests/conformance"


@pytest.fixture
def pixels() -> NDArray[np.float32]:
    return 100 * np.random.default_rng(0).standard_normal((100_000, 5), np.float32)


def test_every_kernel_gives_the_conformance_kits_digests() -> None:
    rows = [line.split(",") for line in (KIT / "digests.csv").read_text().split()[1:]]
    assert rows
    for name, array, digest, _ in rows:
        file = KIT / name
        for kernel in Model.load(file).facts["kernels"][1:]:
            output = Model.load(file, kernel=kernel).run(np.load(KIT / array))
            assert skysieve.digest(output) == digest, f"{name} on {kernel}"


def test_any_layout_gives_the_commands_array(pixels: NDArray[np.float32]) -> None:
    np.save("x.npy", pixels)
    report, model = command("run wmap-t x.npy -o y.npy"), Model.load("wmap-t")
    mapped = np.load("x.npy", mmap_mode="r")
    for given in mapped, pixels.astype(">f4"), pixels.astype(float), pixels.copy("F"):
        assert skysieve.digest(model.run(given)) == report["digest"]
    expected = np.load("y.npy")
    for part in np.s_[:0], np.s_[:1], np.s_[::-3]:
        np.testing.assert_array_equal(
            model.run(pixels[part]), expected[part], strict=True
        )


def test_a_run_in_many_pieces_has_no_seams() -> None:
    model, patch = Model.load(KIT / "unet.sieve"), np.load(KIT / "unet.npy")[:1]
    count = 2 + 2**36 // (len(bytes(model)) * max(patch.shape[1:]) ** 2)
    patches = np.repeat(patch, count, axis=0)
    assert (model.run(patches) == model.run(patch)).all()


def test_a_stream_gives_the_commands_array_in_any_pieces() -> None:
    file = KIT / "stream-strided.sieve"
    model, example = Model.load(file), np.load(KIT / "stream-strided.npy")
    time, made = (1 + model.facts[end].index(0) for end in ("input", "output"))
    shape = [2, *(length or 40_000 for length in model.facts["input"])]
    size = max(1, int(np.nanmedian(np.abs(example))))
    counts = np.random.default_rng(0).integers(-size, size + 1, shape, np.int16)
    np.save("x.npy", counts)
    digest = command(f"run {file} x.npy -o y.npy")["digest"]
    assert np.isfinite(np.load("y.npy")).mean() > 0.5
    stream = model.stream()
    for given in counts, counts.astype(">i2"), counts.astype(float), counts.copy("F"):
        pieces = np.split(given, [1, 1, 8, 100, 39_000], axis=time)
        outputs = [*map(stream.feed, pieces), stream.finish()]
        assert skysieve.digest(np.concatenate(outputs, axis=made)) == digest
        assert skysieve.digest(model.run(given)) == digest
    short = counts.take(range(100), axis=time)
    np.testing.assert_array_equal(model.run(short, on="sim"), model.run(short))
    assert np.isnan(model.run(np.ma.masked_equal(short, short.flat[50]))).any()
    assert stream.latency > 0
    with pytest.raises(skysieve.MismatchError, match="not a stream"):
        Model.load("wmap-t").stream()


def test_masked_samples_are_withheld(pixels: NDArray[np.float32]) -> None:
    output = Model.load("wmap-t").run(np.ma.masked_greater(pixels, 300))
    np.testing.assert_array_equal(np.isnan(output[:, 0]), (pixels > 300).any(axis=1))


def test_unseen_is_withheld() -> None:
    pixels = np.where(np.eye(6, 5), healpy.UNSEEN, 50.0)
    output = Model.load("wmap-t").run(pixels)
    assert np.isnan(output[:, 0]).tolist() == [True] * 5 + [False]


def test_with_out_nothing_is_allocated(pixels: NDArray[np.float32]) -> None:
    model, out = Model.load("wmap-t"), np.empty((len(pixels), 1), np.float32)
    expected = model.run(pixels)
    tracemalloc.start()
    assert model.run(pixels, out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000
    np.testing.assert_array_equal(out, expected)


def test_an_unfit_out_is_refused() -> None:
    model, given = Model.load("wmap-p"), np.ones((4, 10), np.float32)
    unfit: list[Any] = [
        np.empty((4, 2)),
        np.empty((4, 2), ">f4"),
        np.empty((2, 4), np.float32),
        np.empty((4, 2), np.float32, order="F"),
        np.frombuffer(bytes(32), np.float32).reshape(4, 2),
        np.frombuffer(bytearray(33), np.float32, offset=1).reshape(4, 2),
        given.reshape(20, 2)[:4],
        [0.0] * 8,
    ]
    for out in unfit:
        with pytest.raises(skysieve.Error, match=r"out must be.*\[4, 2\]"):
            model.run(given, out=out)


@pytest.mark.parametrize(
    ("named", "array"),
    [
        (r"shape \[3, 4\].*\[N, 5\]", np.zeros((3, 4))),
        (r"shape \[5\]", np.zeros(5)),
        (r"shape \[\]", 1.0),
        ("shape", np.zeros((1,) * 40)),
        ("dtype int16", np.zeros((3, 5), np.int16)),
        ("dtype <U5", "x.npy"),
    ],
)
def test_a_wrong_array_is_named(named: str, array: Any) -> None:
    with pytest.raises((skysieve.Error, TypeError), match=named):
        Model.load("wmap-t").run(array)
    with pytest.raises((skysieve.Error, TypeError), match=named):
        skysieve.validate("wmap-t", np.asarray(array))


def test_a_wrong_model_is_named() -> None:
    with pytest.raises(skysieve.Error, match="wmap-x: no such model.*wmap-t"):
        Model.load("wmap-x")
    with pytest.raises(skysieve.Error, match="no kernel.*portable"):
        Model.load("wmap-t", kernel="abacus")
    with pytest.raises(skysieve.Error):
        Model(bytes(Model.load("wmap-t"))[:-1])


def test_a_pickle_needs_no_file(pixels: NDArray[np.float32]) -> None:
    model = Model.load(shutil.copy(KIT / "unet.sieve", "mine.sieve"))
    Path("mine.sieve").unlink()
    again, patches = pickle.loads(pickle.dumps(model)), np.load(KIT / "unet.npy")
    np.testing.assert_array_equal(again.run(patches), model.run(patches))
    built_in = pickle.loads(pickle.dumps(Model.load("wmap-t")))
    assert skysieve.validate(built_in, pixels[:100])["values"] == 100


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_threads_and_forks_share_a_model(pixels: NDArray[np.float32]) -> None:
    model = Model.load("wmap-t")
    expected = model.run(pixels)
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(model.run, [pixels] * 8))
    # The threads that ran `expected` do not exist in the fork.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        outputs.append(pool.apply_async(model.run, [pixels]).get(timeout=120))
    assert all(np.array_equal(output, expected) for output in outputs)
