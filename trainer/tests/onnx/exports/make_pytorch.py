"""Exports tiny networks with both of PyTorch's exporters, and PyTorch's own answers.

Run it in this folder. NAME.f32 holds two samples and then their outputs, as little-endian floats.
"""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class UNet(nn.Module):  # type: ignore[misc, unused-ignore]
    """On odd sizes, so that the way up needs padding."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = block(2, 4), block(4, 5)
        self.down = nn.Conv2d(5, 6, 4, stride=2, padding=1)
        self.up = nn.ConvTranspose2d(6, 5, 3, stride=2, padding=1, output_padding=1)
        self.norm, self.drop = nn.BatchNorm2d(5), nn.Dropout(0.3)
        self.join, self.last = block(9, 4), nn.Conv2d(4, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        top = self.first((x - 0.5) / 2)
        middle = self.second(functional.max_pool2d(top, 2))
        bottom = self.drop(functional.leaky_relu(self.down(middle), 0.2))
        y = functional.interpolate(middle + self.norm(self.up(bottom)), scale_factor=2)
        rows, columns = top.size(2) - y.size(2), top.size(3) - y.size(3)
        y = functional.pad(y, [columns // 2, columns - columns // 2, 0, rows])
        return self.last(self.join(torch.cat([top, y], 1))) + x[:, :1]


def export(name: str, net: nn.Module, x: Tensor, dynamo: bool) -> None:
    with torch.no_grad():
        net(3 * x + 1)  # Moves the batch norms' running means.
        y = net.eval()(x)
    batch = (
        {"dynamic_shapes": ({0: "batch"},)}
        if dynamo
        else {"dynamic_axes": {"x": {0: "batch", 2: "rows", 3: "columns"}}}
    )
    path = f"{name}.onnx"
    torch.onnx.export(net, (x,), path, input_names=["x"], dynamo=dynamo, **batch)
    # Stack traces name the exporting machine's folders.
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        node.ClearField("metadata_props")
    onnx.save(model, path)
    values = torch.cat([x.flatten(), y.flatten()]).numpy()
    Path(f"{name}.f32").write_bytes(values.astype("<f4").tobytes())


torch.manual_seed(0)
export("pytorch-unet", UNet(), torch.randn(2, 2, 9, 13), dynamo=True)
export("pytorch-script-unet", UNet(), torch.randn(2, 2, 9, 13), dynamo=False)
hidden = [nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 5), nn.Sigmoid()]
mlp = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(5, 2))
export("pytorch-mlp", mlp, torch.randn(2, 6), dynamo=True)
Path("pytorch-mlp.onnx.data").unlink()  # Empty: small weights stay in the model.
