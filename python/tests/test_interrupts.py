"""Ctrl-C stops work that would take hours. Another thread presses it, so the GIL was free."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, WHEELS_COMMAND

import skysieve


def wait_until(happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not happened():
        assert time.monotonic() < deadline, "the work never started"
        time.sleep(0.005)


def interrupt(work: Callable[[], object], started: Callable[[], object]) -> None:
    def press() -> None:
        wait_until(started)
        os.kill(os.getpid(), signal.SIGINT)

    # A process that was started in the background inherits an order to ignore it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        work()


@pytest.fixture
def endless_recipe() -> str:
    recipe = (ROOT / "examples/new-telescope/recipe.toml").read_text()
    instrument = ROOT / "examples/new-telescope/instrument.toml"
    Path("instrument.toml").write_text(instrument.read_text())
    Path("recipe.toml").write_text(recipe.replace("steps = 1500", "steps = 10000000"))
    return "recipe.toml"


def test_training_stops_and_keeps_its_checkpoint(endless_recipe: str) -> None:
    interrupt(lambda: skysieve.train(endless_recipe, "out"), Path("out").exists)
    assert [file.suffix for file in Path("out").iterdir()] == [".checkpoint"]


def test_a_simulation_stops_and_leaves_nothing() -> None:
    interrupt(lambda: skysieve.simulate("wmap", "out", nside=256), os.listdir)
    assert not os.listdir()


def test_a_run_stops_midway() -> None:
    model = skysieve.Model.load("quijote")
    patches = np.zeros((2000, *model.facts["input"]), np.float32)
    out = np.full((2000, *model.facts["output"]), 7, np.float32)
    interrupt(lambda: model.run(patches, out=out, threads=1), lambda: out.flat[0] != 7)
    assert out.flat[-1] == 7


def test_quantizing_stops_and_writes_nothing() -> None:
    patch = skysieve.Model.load("quijote").facts["input"]
    np.save(
        "x.npy", np.random.default_rng(0).standard_normal((100, *patch), np.float32)
    )
    threads = len(os.listdir("/proc/self/task"))
    interrupt(
        lambda: skysieve.quantize(
            ROOT / "models/quijote.onnx", "out.sieve", calibrate="x.npy", threads=1
        ),
        # The thread that presses the keys, and the one that works.
        lambda: len(os.listdir("/proc/self/task")) >= threads + 2,
    )
    assert os.listdir() == ["x.npy"]


def test_the_wheels_command_stops(endless_recipe: str) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen([WHEELS_COMMAND, "train", endless_recipe, "-o", "out"])
    try:
        wait_until(Path("out").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=120) == -signal.SIGINT
    finally:
        process.kill()
