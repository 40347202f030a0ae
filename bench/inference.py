"""The engine beside ONNX Runtime, OpenVINO and LiteRT: float in to float out, on random weights.

With no arguments it runs every part. One part without LiteRT, whose converter is slow, takes a
minute or two: bench/inference.py unets --peers "ONNX Runtime" OpenVINO
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import networks
import numpy as np
import peers
from common import BINARY, ROOT, best_seconds, cost, skysieve, table
from networks import Floats, Network

# The pixels of a perceptron, and the times of a stream.
LENGTH = 196_608
PATCHES = 4
LONG_STREAM = 10**7
# Contenders take turns, so that a slow spell of the machine cannot fall on one alone.
ROUNDS = 3
# After the first round, only setups this close to the best of their precision go on.
CLOSE = 1.5
PARTS: dict[str, tuple[str, Callable[[int], list[Network]]]] = {
    "perceptrons": ("Perceptrons", lambda _: networks.perceptrons()),
    "wide": ("Perceptrons with 32 to 64 hidden units", networks.drawn_perceptrons),
    "patches": ("Patch networks", lambda _: networks.unets()),
    "unets": ("3×3 U-Nets of odd widths and sizes", networks.drawn_unets),
    "operators": ("Other operators", networks.drawn_operators),
    "streams": ("Streams", networks.streams),
}


@dataclass
class Contender:
    name: str
    precision: str
    time: Callable[[], float]
    error: float
    seconds: float = np.inf


def race(field: Sequence[Contender]) -> None:
    """Finds the best time of each contender that has a chance."""
    for _ in range(ROUNDS):
        for each in field:
            rivals = (x.seconds for x in field if x.precision == each.precision)
            if each.seconds == np.inf or each.seconds <= CLOSE * min(rivals):
                each.seconds = min(each.seconds, each.time())


def relative_rms(found: Floats, expected: Floats) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def stream(net: Network, length: int) -> Floats:
    shape = (1, net.steps[0].shape[0], length)
    return np.random.default_rng(1).standard_normal(shape, np.float32)


class Case:
    """One network, quantized, with inputs that the quantizer has not seen."""

    def __init__(self, net: Network, folder: Path) -> None:
        per_pixel, self.net = len(net.steps[0].shape) == 1, net
        count = LENGTH if per_pixel else PATCHES
        self.x = stream(net, LENGTH) if net.is_stream else net.samples(count, 1)
        self.model = folder / f"{net.name}.sieve"
        self.array = self.model.with_suffix(".npy")
        source, result = self.model.with_suffix(".onnx"), folder / "y.npy"
        source.write_bytes(net.onnx())
        np.save(self.array, net.samples(4096 if per_pixel else 4, 2))
        skysieve("quantize", source, "--calibrate", self.array, "-o", self.model)
        np.save(self.array, self.x)
        skysieve("run", self.model, self.array, "-o", result)
        self.expected = peers.onnx_runtime(net.onnx())(self.x)
        self.error = relative_rms(np.load(result), self.expected)

    def engine(self, kernel: str | None, threads: int = 1) -> Contender:
        command = ["bench", self.model, self.array, "--threads", threads]
        command += ["--seconds", 0.2, *(["--kernel", kernel] if kernel else [])]
        name = f"int16 on {threads} threads"
        return Contender(
            "Skysieve", name, lambda: skysieve(*command)["seconds"], self.error
        )

    def peer(self, setup: peers.Setup) -> Contender:
        found = setup.restore(setup.run(setup.blocks[0]))
        # A stream's first block is right up to where the overlap starts.
        times = slice(found.shape[-1] - self.net.reach if self.net.is_stream else None)
        expected = self.expected[: len(found), ..., times]
        error = relative_rms(found[..., times], expected)
        if setup.precision == "f32" and error > 1e-4:
            raise SystemExit(f"{setup.peer} runs another network than {self.net.name}")
        return Contender(
            setup.peer,
            setup.precision,
            lambda: best_seconds(setup.call, 0.05, 2),
            error,
        )


def compare(
    title: str, cases: list[Case], names: list[str], kernel: str | None
) -> None:
    rows, ratios = [], []
    for case in cases:
        ours = case.engine(kernel)
        others = [case.peer(setup) for setup in peers.setups(case.net, case.x, names)]
        race([ours, *others])
        others.sort(key=lambda each: each.seconds)
        floats = next(each for each in others if each.precision == "f32")
        narrow = next((each for each in others if each.precision != "f32"), floats)
        runtime = [
            x for x in others if (x.name, x.precision) == (peers.NAMES[0], "f32")
        ]
        ratios.append(
            [x.seconds / ours.seconds for x in (others[0], floats, *runtime[:1])]
        )
        rows.append(
            [
                case.net.name,
                f"{1e3 * ours.seconds:.2f}",
                f"{1e3 * floats.seconds:.2f} ({floats.name})",
                f"{1e3 * narrow.seconds:.2f} ({narrow.name} {narrow.precision})",
                *(f"{each.error:.1e}" for each in (ours, narrow)),
                *(f"{ratio:.2f}" for ratio in ratios[-1]),
            ]
        )
    rows.append(["worst", *[""] * 5, *(f"{x:.2f}" for x in np.min(ratios, axis=0))])
    header = ["network", "Skysieve", "fastest f32", "fastest in fewer bits"]
    header += ["relative rms", "theirs", "× fastest peer", "× fastest f32"]
    table(
        f"{title}: milliseconds on one thread for {LENGTH} pixels or times, or {PATCHES} patches",
        [*header, "× ONNX Runtime f32"][: len(rows[0])],
        rows,
    )


def kernels(cases: list[Case]) -> None:
    peak = ROOT / "target/release/examples/peak"
    peaks, rows = json.loads(subprocess.check_output(peak)), []
    for case in cases:
        for kernel in skysieve("inspect", case.model)["kernels"]:
            if kernel in ("reference", "portable"):
                continue
            one, two = case.engine(kernel), case.engine(kernel, threads=2)
            race([one, two])
            rate = case.net.products * len(case.x) / one.seconds
            share = (
                f"{rate / peaks[kernel]:.0%} of {peaks[kernel] / 1e9:.0f}"
                if kernel in peaks
                else ""
            )
            speed = [f"{1e3 * one.seconds:.2f}", f"{rate / 1e9:.0f}", share]
            rows.append(
                [case.net.name, kernel, *speed, f"{one.seconds / two.seconds:.2f}"]
            )
    table(
        "Kernels, counting the products that fall on padding",
        ["network", "kernel", "ms", "GMAC/s", "share of the peak", "two threads × one"],
        rows,
    )


def long_streams(case: Case) -> None:
    rows, output = [], case.array.with_name("y.npy")
    for length in LONG_STREAM // 10, LONG_STREAM:
        np.save(case.array, stream(case.net, length))
        command = [BINARY, "run", case.model, case.array, "-o", output, "--threads", 1]
        seconds, memory, _ = cost([*map(str, command)])
        rows.append([length, f"{seconds:.2f}", f"{memory:.0f}"])
    table(f"`run` on {case.net.name}, from file to file", ["times", "s", "MiB"], rows)


def main() -> None:
    parts = [*PARTS, "long", "kernels"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes")
    parser.add_argument("--only", default="", help="networks whose names hold this")
    parser.add_argument("--peers", nargs="+", choices=peers.NAMES, default=peers.NAMES)
    parser.add_argument(
        "--avx2",
        action="store_true",
        help="on a processor with AVX-512: hold Skysieve and OpenVINO to AVX2, and leave out "
        "the other peers, which have no setting for it",
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(
            f"there is no part {unknown.pop()}; choose from {', '.join(parts)}"
        )
    names, kernel = list(options.peers), None
    if options.avx2:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        names, kernel = ["OpenVINO"], "avx2"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in options.parts or parts:
            if part == "kernels":
                nets = [networks.perceptrons()[0], networks.unets()[0]]
                kernels([Case(net, folder) for net in nets])
            elif part == "long":
                long_streams(Case(networks.streams(options.seed)[0], folder))
            else:
                title, draw = PARTS[part]
                nets = [net for net in draw(options.seed) if options.only in net.name]
                if nets:
                    compare(title, [Case(net, folder) for net in nets], names, kernel)


if __name__ == "__main__":
    main()
