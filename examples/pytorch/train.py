"""Trains a network in PyTorch, quantizes it and cleans maps, in the current folder."""

from pathlib import Path
from typing import Any

import healpy
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import skysieve

Floats = NDArray[np.floating[Any]]


def simulate(seed: int) -> tuple[list[str], Floats, Floats]:
    """A sky's five files, their pixels as rows, and its CMB, in mK and NESTED order."""
    sky = skysieve.simulate(
        "wmap", f"sky{seed}", nside=64, stokes="T", smooth=60, seed=seed
    )
    bands = np.stack([healpy.read_map(file, nest=True) for file in sky["maps"]], axis=1)
    cmb = healpy.read_map(f"sky{seed}/truth_cmb.fits", nest=True)[:, None] / 1000
    return sky["maps"], bands.astype(np.float32), cmb.astype(np.float32)


class Network(nn.Module):  # type: ignore[misc, unused-ignore]
    """The V band, corrected by a perceptron of band differences, which hold no CMB."""

    def __init__(self) -> None:
        super().__init__()
        self.correction = nn.Sequential(
            nn.Linear(4, 16), nn.LeakyReLU(0.1), nn.Linear(16, 1)
        )

    def forward(self, bands: Tensor) -> Tensor:
        correction: Tensor = self.correction(bands[:, 1:] - bands[:, :-1])
        return bands[:, 3:4] + correction


def train(bands: Tensor, cmb: Tensor, steps: int = 2000) -> Network:
    torch.manual_seed(0)
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        batch = torch.randint(len(bands), (512,))
        optimizer.zero_grad()
        loss = nn.functional.l1_loss(network(bands[batch]), cmb[batch])
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
    network.eval()
    return network


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


_, bands, cmb = simulate(seed=1)
network = train(torch.from_numpy(bands), torch.from_numpy(cmb))
torch.onnx.export(network, (torch.zeros(2, 5),), "my-cmb.onnx", verbose=False)
card = Path(__file__).with_name("card.toml")
skysieve.quantize("my-cmb.onnx", "my-cmb.sieve", calibrate=bands, card=card)

# On a sky that the network has not seen: as an array, and then as maps.
files, bands, cmb = simulate(seed=2)
floats = network(torch.from_numpy(bands)).detach().numpy()
difference = rms(skysieve.Model.load("my-cmb.sieve").run(bands) - floats) / rms(floats)
print(f"the engine against PyTorch: relative rms {difference:.1e}")

cleaned = skysieve.clean("my-cmb.sieve", files, nest=True)
before, after = rms(bands[:, 3] - cmb[:, 0]), rms(cleaned.maps["T"] / 1000 - cmb[:, 0])
print(f"rms error: {1000 * before:.1f} µK in V band, {1000 * after:.1f} µK cleaned")
assert difference < 2e-3 and after < before / 8
