"""Exports small networks of the kinds that people publish, with ONNX Runtime's answers.

Run it in this folder. Each network goes through both of PyTorch's exporters, as NAME.onnx and
NAME-script.onnx. NAME.f32 holds two samples and then their outputs, as little-endian floats.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

Module: Any = nn.Module


def double_conv(inputs: int, outputs: int, act: Callable[[], Any], mode: str) -> Any:
    layers = []
    for width in (inputs, outputs):
        conv = nn.Conv2d(width, outputs, 3, padding=1, padding_mode=mode, bias=False)
        layers += [conv, nn.BatchNorm2d(outputs), act()]
    return nn.Sequential(*layers)


class Gate(Module):
    """The additive attention gate of Oktay et al. (2018)."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.coarse = nn.Sequential(nn.Conv2d(coarse, 3, 1), nn.BatchNorm2d(3))
        self.fine = nn.Sequential(nn.Conv2d(fine, 3, 1), nn.BatchNorm2d(3))
        self.psi = nn.Sequential(nn.Conv2d(3, 1, 1), nn.BatchNorm2d(1), nn.Sigmoid())

    def forward(self, coarse: Tensor, fine: Tensor) -> Any:
        return fine * self.psi(functional.relu(self.coarse(coarse) + self.fine(fine)))


class UNet(Module):
    def __init__(
        self,
        act: Callable[[], Any] = nn.ReLU,
        mode: str = "zeros",
        corners: bool = True,
        gated: bool = False,
    ) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            double_conv(a, b, act, mode) for a, b in [(2, 4), (4, 6), (6, 6)]
        )
        self.up = nn.ModuleList(
            double_conv(a, b, act, mode) for a, b in [(12, 4), (8, 4)]
        )
        self.gates = nn.ModuleList([Gate(6, 6), Gate(4, 4)] if gated else [])
        self.grow = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=corners)
        self.last = nn.Conv2d(4, 1, 1)

    def forward(self, x: Tensor) -> Any:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        y = skips.pop()
        for level, block in enumerate(self.up):
            y, skip = self.grow(y), skips.pop()
            rows, columns = skip.size(2) - y.size(2), skip.size(3) - y.size(3)
            left, top = columns // 2, rows // 2
            y = functional.pad(y, [left, columns - left, top, rows - top])
            skip = self.gates[level](y, skip) if self.gates else skip
            y = block(torch.cat([skip, y], dim=1))
        return self.last(y)


class SqueezeExcite(Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(2, 8, 3, padding=1), nn.Conv2d(8, 1, 1)
        self.body = double_conv(8, 8, nn.SiLU, "zeros")
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.excite = nn.Sequential(
            nn.Linear(8, 3), nn.ReLU(), nn.Linear(3, 8), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Any:
        x = self.first(x)
        y = self.body(x)
        batch, channels, _, _ = y.size()
        gain = self.excite(self.pool(y).view(batch, channels))
        y = y * gain.view(batch, channels, 1, 1).expand_as(y)
        return self.last(functional.relu(x + y))


def pixel_shuffle() -> Any:
    return nn.Sequential(
        nn.Conv2d(2, 8, 5, padding=2),
        nn.PReLU(8),
        nn.Conv2d(8, 12, 3, padding=1),
        nn.PixelShuffle(2),
        nn.ELU(),
        nn.Conv2d(3, 1, 3, padding=1),
    )


class InvertedResiduals(Module):
    """The blocks of MobileNetV2."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(2, 6, 3, padding=1), nn.Hardswish())
        self.blocks = nn.ModuleList(self.block(dilation) for dilation in (1, 2))
        self.last = nn.Conv2d(6, 2, 3, padding=1, groups=2)

    @staticmethod
    def block(dilation: int) -> Any:
        return nn.Sequential(
            nn.Conv2d(6, 18, 1, bias=False),
            nn.BatchNorm2d(18),
            nn.ReLU6(),
            nn.Conv2d(18, 18, 3, padding=dilation, dilation=dilation, groups=18),
            nn.BatchNorm2d(18),
            nn.ReLU6(),
            nn.Conv2d(18, 6, 1, bias=False),
            nn.BatchNorm2d(6),
        )

    def forward(self, x: Tensor) -> Any:
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.last(x)


class Flagger(Module):
    """Marks glitches in a detector's samples, which it clips at 8 sigma."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(1, 8, 5, padding=2), nn.Conv1d(8, 1, 1)
        self.dilated = nn.ModuleList(
            nn.Conv1d(8, 8, 3, padding=step, dilation=step) for step in (2, 4, 8)
        )

    def forward(self, x: Tensor) -> Any:
        y = functional.relu(self.first(x.clamp(-8, 8)))
        for conv in self.dilated:
            y = y + functional.relu(conv(y))
        return torch.sigmoid(self.last(y))


def classifier() -> Any:
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2, padding=1),
        nn.Conv2d(4, 6, 3, padding=1),
        nn.ReLU(),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.Flatten(),
        nn.Linear(6 * 4 * 5, 8),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(8, 3),
        nn.Softmax(dim=1),
    )


class MeanAndVariance(Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(6, 16), nn.SiLU(), nn.Linear(16, 16), nn.GELU(approximate="tanh")
        )
        self.mean, self.variance = nn.Linear(16, 2), nn.Linear(16, 2)

    def forward(self, x: Tensor) -> Any:
        y = self.body(x)
        return self.mean(y), functional.softplus(self.variance(y)) + 1e-6


def export(name: str, net: Any, *sample: int) -> None:
    with torch.no_grad():
        for weights in net.parameters():
            if weights.ndim > 1:
                nn.init.kaiming_normal_(weights)
        for _ in range(30):  # Moves the batch norms' running means.
            net(torch.randn(4, *sample))
    x = torch.randn(2, *sample)
    axes = {0: "batch", 2: "time"} if len(sample) == 2 else {0: "batch"}
    ways: dict[str, dict[str, Any]] = {
        f"{name}-script.onnx": {"dynamo": False, "dynamic_axes": {"x": axes}},
        f"{name}.onnx": {"external_data": False, "dynamic_shapes": (axes,)},
    }
    for path, way in ways.items():
        torch.onnx.export(net.eval(), (x,), path, input_names=["x"], **way)
        # Stack traces name the exporting machine's folders.
        model = onnx.load(path)
        graph = model.graph
        for part in [graph, *graph.node, *graph.input, *graph.output]:
            part.ClearField("metadata_props")
        graph.ClearField("value_info")
        onnx.save(model, path)
    outputs = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    values = np.concatenate([x.numpy().ravel(), np.concatenate(outputs, 1).ravel()])
    Path(f"{name}.f32").write_bytes(values.astype("<f4").tobytes())


torch.manual_seed(0)
PATCH = (2, 14, 18)
export("textbook-unet", UNet(), *PATCH)
export("reflect-unet", UNet(nn.LeakyReLU, "reflect", corners=False), *PATCH)
export("gelu-unet", UNet(nn.GELU, "circular", corners=False), *PATCH)
export("attention-unet", UNet(mode="replicate", gated=True), *PATCH)
export("squeeze-excite", SqueezeExcite(), *PATCH)
export("pixel-shuffle", pixel_shuffle(), *PATCH)
export("depthwise", InvertedResiduals(), *PATCH)
export("flagger", Flagger(), 1, 300)
export("classifier", classifier(), *PATCH)
export("mean-variance", MeanAndVariance(), 6)
