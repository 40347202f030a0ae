"""The engine beside ONNX Runtime and LiteRT: float in to float out, on random weights."""

import hashlib
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from common import CACHE, ROOT, best_seconds, skysieve, table
from networks import Floats, Network, perceptrons, unets

# Peers run on all pixels at once and on blocks that stay in cache, and the faster way counts.
PIXELS = 196_608
BLOCKS = (4096, PIXELS)
# Contenders take turns, so that a slow spell of the machine cannot fall on one alone.
ROUNDS = 2


@dataclass
class Contender:
    time: Callable[[], float]
    error: float = 0
    seconds: float = np.inf


def race(*teams: Sequence[Contender]) -> list[Contender]:
    """The fastest of each team."""
    for _ in range(ROUNDS):
        for each in (each for team in teams for each in team):
            each.seconds = min(each.seconds, each.time())
    return [min(team, key=lambda each: each.seconds) for team in teams]


def relative_rms(found: Floats, expected: Floats) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def onnx_runtime(model: bytes) -> Callable[[Floats], Floats]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"t0": x})[0]


class Case:
    """One network, quantized, with inputs that the quantizer has not seen."""

    def __init__(
        self, net: Network, folder: Path, count: int, calibration: int
    ) -> None:
        self.net, self.x = net, net.samples(count, 1)
        self.model = folder / f"{net.name}.sieve"
        self.array = self.model.with_suffix(".npy")
        source, result = self.model.with_suffix(".onnx"), folder / "y.npy"
        source.write_bytes(net.onnx())
        np.save(self.array, net.samples(calibration, 2))
        skysieve("quantize", source, "--calibrate", self.array, "-o", self.model)
        np.save(self.array, self.x)
        skysieve("run", self.model, self.array, "-o", result)
        self.expected = onnx_runtime(net.onnx())(self.x)
        self.error = relative_rms(np.load(result), self.expected)

    def engine(self, *options: object, threads: int = 1) -> Contender:
        command = ("bench", self.model, self.array, "--threads", threads, *options)
        return Contender(lambda: skysieve(*command)["seconds"], self.error)

    def onnx_runtime(self, block: int, bands_as_rows: bool = False) -> Contender:
        run = onnx_runtime(self.net.onnx(bands_as_rows))
        blocks = np.split(self.x, len(self.x) // block)
        blocks = [np.ascontiguousarray(x.T if bands_as_rows else x) for x in blocks]
        return Contender(lambda: best_seconds(lambda: [run(x) for x in blocks], 0.1))

    def litert(self, block: int, int8: bool) -> Contender:
        kind = "int8" if int8 else "f32"
        key = hashlib.sha256(self.net.onnx()).hexdigest()[:8]
        path = CACHE / f"{self.net.name}-{key}-{block}-{kind}.tflite"
        if not path.exists():
            CACHE.mkdir(exist_ok=True)
            path.write_bytes(self.net.litert(block, int8))
        interpreter = Interpreter(str(path), num_threads=1)
        interpreter.allocate_tensors()
        blocks = np.split(np.moveaxis(self.x, 1, -1).copy(), len(self.x) // block)
        first = interpreter.get_input_details()[0]["index"]
        last = interpreter.get_output_details()[0]["index"]

        def run(x: Floats) -> Floats:
            interpreter.set_tensor(first, x)
            interpreter.invoke()
            return np.asarray(interpreter.get_tensor(last))

        found = np.moveaxis(np.concatenate([run(x) for x in blocks]), -1, 1)
        error = relative_rms(found, self.expected)
        return Contender(
            lambda: best_seconds(lambda: [run(x) for x in blocks], 0.1), error
        )


def perceptron_row(case: Case) -> list[str]:
    def rate(each: Contender) -> str:
        return f"{PIXELS / each.seconds / 1e6:.0f}"

    ours, runtime, floats, int8 = race(
        [case.engine()],
        [case.onnx_runtime(block, rows) for block in BLOCKS for rows in (False, True)],
        *([case.litert(block, int8) for block in BLOCKS] for int8 in (False, True)),
    )
    peers = (runtime, floats, int8)
    return [
        case.net.name,
        *map(rate, (ours, *peers)),
        f"{min(peer.seconds for peer in peers) / ours.seconds:.2f}",
        f"{min(runtime.seconds, floats.seconds) / ours.seconds:.2f}",
        *(f"{each.error:.1e}" for each in (ours, int8)),
    ]


def unet_row(case: Case) -> list[str]:
    ours, runtime, lite = race(
        [case.engine()], [case.onnx_runtime(1)], [case.litert(1, True)]
    )
    return [
        case.net.name,
        *(f"{1e3 * each.seconds:.2f}" for each in (ours, runtime, lite)),
        *(f"{peer.seconds / ours.seconds:.2f}" for peer in (runtime, lite)),
        *(f"{each.error:.1e}" for each in (ours, lite)),
    ]


def kernel_rows(case: Case, peaks: dict[str, float]) -> list[list[str]]:
    rows = []
    for kernel in skysieve("inspect", case.model)["kernels"]:
        if kernel in ("reference", "portable"):
            continue
        one, two = race(*([case.engine("--kernel", kernel, threads=n)] for n in (1, 2)))
        rate = case.net.products * len(case.x) / one.seconds
        share = (
            f"{rate / peaks[kernel]:.0%} of {peaks[kernel] / 1e9:.0f}"
            if kernel in peaks
            else ""
        )
        speed = [f"{1e3 * one.seconds:.2f}", f"{rate / 1e9:.0f}", share]
        rows.append([case.net.name, kernel, *speed, f"{one.seconds / two.seconds:.2f}"])
    return rows


def main() -> None:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    peaks = json.loads(subprocess.check_output(ROOT / "target/release/examples/peak"))
    with tempfile.TemporaryDirectory() as folder:
        small = [Case(net, Path(folder), PIXELS, 4096) for net in perceptrons()]
        large = [Case(net, Path(folder), 1, 4) for net in unets()]
        table(
            f"Perceptrons: million pixels a second, one thread, {PIXELS} pixels",
            ["network", "Skysieve", "ONNX Runtime f32", "LiteRT f32", "LiteRT int8"]
            + ["× fastest peer", "× fastest f32", "relative rms", "int8's"],
            map(perceptron_row, small),
        )
        table(
            "U-Nets: milliseconds a patch, one thread",
            ["network", "Skysieve", "ONNX Runtime f32", "LiteRT int8"]
            + ["× ONNX Runtime", "× LiteRT", "relative rms", "int8's"],
            map(unet_row, large),
        )
        table(
            "Kernels, counting the products that fall on padding",
            [
                "network",
                "kernel",
                "ms",
                "GMAC/s",
                "share of the peak",
                "two threads × one",
            ],
            kernel_rows(small[0], peaks) + kernel_rows(large[0], peaks),
        )


if __name__ == "__main__":
    main()
