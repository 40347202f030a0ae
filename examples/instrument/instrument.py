"""Flags cosmic-ray glitches on a board, and bins the unflagged samples into a map.

Usage: python instrument.py [BOARD]

It needs NumPy, PyTorch and the `skysieve` command, and writes its files into the current folder.
BOARD is `cortex-m4` unless given; a serial port works too. All data are simulated.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

SAMPLE_HERTZ = 200
CORE_HERTZ = 168e6
NOISE_COUNTS = 4.0  # the white noise, sigma, in the converter's counts
KNEE_HERTZ = 1.0
GLITCHES_A_SECOND = 0.2
GLITCH_DECAY_SAMPLES = 1.5
SIDE = 32  # the map's pixels along each axis
SAMPLES_A_PIXEL = 8

Floats = NDArray[np.float64]


@dataclass
class Scan:
    """Each array but the sky is [detector, time]. Signals are in units of the white noise."""

    sky: Floats
    pixels: NDArray[np.int64]
    quiet: Floats  # sky and noise
    onsets: Floats  # each glitch's amplitude, at its first sample
    glitches: Floats

    def counts(self, with_glitches: bool = True) -> NDArray[np.int16]:
        """What a 16-bit converter reads. The largest glitches saturate it."""
        signal = self.quiet + self.glitches if with_glitches else self.quiet
        return np.rint(signal * NOISE_COUNTS).clip(-32768, 32767).astype(np.int16)


def simulate(
    seed: int, detectors: int, glitches_a_second: float = GLITCHES_A_SECOND
) -> Scan:
    """Each detector sweeps the map once, along its rows or its columns."""
    random = np.random.default_rng(seed)
    wavenumber = np.hypot(*np.meshgrid(np.fft.fftfreq(SIDE), np.fft.fftfreq(SIDE)))
    modes = np.fft.fft2(random.normal(size=(SIDE, SIDE))) * np.exp(
        -((wavenumber / 0.15) ** 2)
    )
    sky = np.fft.ifft2(modes).real
    sky = ((sky - sky.mean()) / sky.std()).ravel()

    grid = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
    sweeps = [
        np.roll(grid.T if n % 2 else grid, n, axis=0).copy() for n in range(detectors)
    ]
    for sweep in sweeps:
        sweep[1::2] = sweep[1::2, ::-1]
    pixels = np.reshape(sweeps, (detectors, -1)).repeat(SAMPLES_A_PIXEL, axis=1)

    # The noise has the power spectrum 1 + knee / f.
    steps = pixels.shape[1]
    hertz = np.fft.rfftfreq(steps, 1 / SAMPLE_HERTZ)
    gain = np.sqrt(1 + KNEE_HERTZ / np.maximum(hertz, hertz[1]))
    noise = np.fft.irfft(np.fft.rfft(random.normal(size=pixels.shape)) * gain, steps)

    # Amplitudes are log-uniform from 3 to 100,000 sigma, and each decays exponentially.
    struck = random.random(pixels.shape) < glitches_a_second / SAMPLE_HERTZ
    onsets = np.where(
        struck, np.exp(random.uniform(np.log(3), np.log(1e5), pixels.shape)), 0.0
    )
    tail = np.exp(-np.arange(40) / GLITCH_DECAY_SAMPLES)
    glitches = np.array([np.convolve(each, tail)[:steps] for each in onsets])
    return Scan(sky, pixels, sky[pixels] + noise, onsets, glitches)


class Flagger(nn.Module):  # type: ignore[misc, unused-ignore]
    """Counts in; out, the probability that a glitch adds more than one sigma to each sample."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(1, 8, 5, padding=2),
            nn.ReLU(),
            nn.Conv1d(8, 8, 3, padding=3, dilation=3),
            nn.ReLU(),
            nn.Conv1d(8, 8, 3, padding=6, dilation=6),
            nn.ReLU(),
            nn.Conv1d(8, 1, 1),
        )

    def logits(self, counts: Tensor) -> Any:
        # The engine honours this clip at any size, so the largest glitch is flagged like any other.
        return self.layers((counts / (4 * NOISE_COUNTS)).clamp(-4, 4))

    def forward(self, counts: Tensor) -> Tensor:
        return torch.sigmoid(self.logits(counts))


def train() -> None:
    """Writes flagger.sieve, from a scan of another sky with ten times the glitches."""
    torch.manual_seed(0)
    scan = simulate(seed=1, detectors=32, glitches_a_second=10 * GLITCHES_A_SECOND)
    counts = torch.tensor(scan.counts().reshape(-1, 1, 256), dtype=torch.float32)
    struck = torch.tensor(scan.glitches.reshape(-1, 1, 256) > 1, dtype=torch.float32)
    flagger, steps = Flagger(), 500
    optimizer = torch.optim.Adam(flagger.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(counts), (16,))
        optimizer.zero_grad()
        logits = flagger.logits(counts[batch])
        nn.functional.binary_cross_entropy_with_logits(logits, struck[batch]).backward()
        optimizer.step()
        schedule.step()
    axes = {"counts": {0: "detector", 2: "time"}}
    torch.onnx.export(
        flagger,
        (counts[:1],),
        "flagger.onnx",
        input_names=["counts"],
        dynamic_axes=axes,
        dynamo=False,
    )
    np.save("typical.npy", counts[:256].numpy())
    skysieve(
        "quantize", "flagger.onnx", "--calibrate", "typical.npy", "-o", "flagger.sieve"
    )


def skysieve(*arguments: str) -> Any:
    return json.loads(subprocess.check_output(["skysieve", *arguments, "--json"]))


def map_error(scan: Scan, counts: NDArray[np.int16], kept: NDArray[np.bool_]) -> float:
    """The rms error, in sigma, of the map of the kept samples, each detector's mean removed."""
    signal = counts / NOISE_COUNTS
    signal -= signal.mean(axis=1, where=kept, keepdims=True)
    binned = np.bincount(scan.pixels[kept], signal[kept]) / np.bincount(
        scan.pixels[kept]
    )
    return float(np.std(binned - scan.sky))


def main(board: str) -> None:
    train()
    scan = simulate(seed=2, detectors=32)
    counts, everything = scan.counts(), np.ones(scan.pixels.shape, dtype=bool)
    np.save("counts.npy", counts[:, None, :])
    run = skysieve(
        "run", "flagger.sieve", "counts.npy", "-o", "flags.npy", "--on", board
    )
    kept = (
        np.load("flags.npy")[:, 0, :] < 0.5
    )  # a withheld output is NaN, and is not kept
    model = skysieve("inspect", "flagger.sieve")

    large, clean = scan.onsets > 8, scan.glitches < 0.1
    flagged, lost = np.mean(~kept[large]), np.mean(~kept[clean])
    ideal = map_error(scan, scan.counts(with_glitches=False), everything)
    error, unflagged = (
        map_error(scan, counts, each) / ideal for each in (kept, everything)
    )
    print(f"glitches above 8 sigma flagged  {flagged:.2%} of {large.sum()}")
    print(f"clean samples lost              {lost:.3%}")
    print(
        f"map error over that without any {error:.3f}, and {unflagged:.0f} with no flags"
    )
    print(f"latency                         {model['stream']['latency']} samples")
    print(f"model                           {model['flash_bytes']} bytes of flash")
    print(f"least arena                     {model['ram_bytes']} bytes")
    print(f"state of a detector             {model['stream']['state_bytes']} bytes")
    print(
        f"link                            {run['link_bytes'] / counts.size:.2f} bytes a sample"
    )
    met = flagged >= 0.99 and lost < 0.01 and error <= 1.05
    if "cycles" in run:
        cycles = run["cycles"] / counts.size
        detectors = int(CORE_HERTZ / SAMPLE_HERTZ / cycles)
        print(f"cycles                          {cycles:.0f} a sample")
        print(f"detectors on a 168 MHz core     {detectors}")
        met = met and detectors >= 100
    sys.exit(0 if met else "the instrument misses its requirements")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "cortex-m4")
