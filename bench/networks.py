"""Networks with random weights, written for ONNX Runtime and for LiteRT from one description."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Floats = NDArray[np.float32]
SLOPE = 0.2


@dataclass
class Step:
    """One operator, named as in ONNX, on the results of earlier steps; 0 is the input."""

    op: str
    sources: Sequence[int]
    shape: tuple[int, ...]
    weights: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    bias: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    stride: int = 1


class Network:
    """Steps on `[channels]` or `[channels, rows, columns]`; convolutions pad as Keras's "same"."""

    def __init__(self, name: str, *shape: int) -> None:
        self.name = name
        self.steps = [Step("Input", [], shape)]
        self.products = 0
        self.random = np.random.default_rng(1)

    @property
    def last(self) -> int:
        return len(self.steps) - 1

    def samples(self, count: int, seed: int) -> Floats:
        shape = (count, *self.steps[0].shape)
        return np.random.default_rng(seed).standard_normal(shape, np.float32)

    def draw(self, terms: float, *shape: int) -> Floats:
        return self.random.normal(0, terms**-0.5, shape).astype(np.float32)

    def then(self, op: str, *others: int) -> int:
        shape = self.steps[-1].shape
        if op == "Concat":
            shape = (shape[0] + self.steps[others[0]].shape[0], *shape[1:])
        if op == "MaxPool":
            shape = (shape[0], shape[1] // 2, shape[2] // 2)
        self.steps.append(Step(op, [*others, self.last], shape))
        return self.last

    def dense(self, outputs: int) -> None:
        (inputs,) = self.steps[-1].shape
        weights, bias = self.draw(inputs, outputs, inputs), self.draw(100, outputs)
        self.steps.append(Step("Gemm", [self.last], (outputs,), weights, bias))
        self.products += weights.size

    def conv(self, outputs: int, kernel: int, stride: int = 1) -> int:
        inputs, rows, columns = self.steps[-1].shape
        shape = (outputs, rows // stride, columns // stride)
        weights = self.draw(inputs * kernel**2 / 2, outputs, inputs, kernel, kernel)
        bias = self.draw(100, outputs)
        self.steps.append(Step("Conv", [self.last], shape, weights, bias, stride))
        self.products += weights.size * shape[1] * shape[2]
        return self.last

    def up(self, outputs: int, kernel: int) -> int:
        inputs, rows, columns = self.steps[-1].shape
        shape = (outputs, 2 * rows, 2 * columns)
        weights = self.draw(inputs * kernel**2 / 4, inputs, outputs, kernel, kernel)
        bias = self.draw(100, outputs)
        self.steps.append(Step("ConvTranspose", [self.last], shape, weights, bias, 2))
        self.products += weights.size * rows * columns
        return self.last

    def onnx(self, bands_as_rows: bool = False) -> bytes:
        """With `bands_as_rows`, a perceptron takes and gives `[channel, pixel]`."""
        nodes, constants = [], []
        for index, step in enumerate(self.steps[1:], 1):
            inputs = [f"t{source}" for source in step.sources]
            attributes: dict[str, Any] = {}
            if step.weights.size:
                bias = step.bias[:, None] if bands_as_rows else step.bias
                constants.append(numpy_helper.from_array(step.weights, f"w{index}"))
                constants.append(numpy_helper.from_array(bias, f"b{index}"))
                inputs.insert(0 if bands_as_rows else 1, f"w{index}")
                inputs.append(f"b{index}")
            if step.op == "Gemm":
                attributes = {"transB": int(not bands_as_rows)}
            elif step.op in ("Conv", "ConvTranspose"):
                total = step.weights.shape[-1] - step.stride
                pads = [total // 2] * 2 + [total - total // 2] * 2
                attributes = {"strides": [step.stride] * 2, "pads": pads}
            elif step.op == "MaxPool":
                attributes = {"kernel_shape": [2, 2], "strides": [2, 2]}
            elif step.op == "Concat":
                attributes = {"axis": 1}
            elif step.op == "LeakyRelu":
                attributes = {"alpha": SLOPE}
            nodes.append(helper.make_node(step.op, inputs, [f"t{index}"], **attributes))

        def port(index: int) -> onnx.ValueInfoProto:
            dims: list[int | str] = list(self.steps[index].shape)
            dims.insert(len(dims) if bands_as_rows else 0, "batch")
            return helper.make_tensor_value_info(f"t{index}", TensorProto.FLOAT, dims)

        graph = helper.make_graph(
            nodes, self.name, [port(0)], [port(self.last)], constants
        )
        sets = [helper.make_opsetid("", 17)]
        return bytes(
            helper.make_model(
                graph, opset_imports=sets, ir_version=8
            ).SerializeToString()
        )

    def litert(self, batch: int, int8: bool) -> bytes:
        """Channels last, with floats at both ends."""
        import tensorflow as tf  # Slow to load, and not needed once the files are cached.

        def apply(step: Step, x: Any, *others: Any) -> Any:
            if step.op == "Gemm":
                return tf.nn.bias_add(tf.matmul(x, step.weights.T), step.bias)
            if step.op in ("Conv", "ConvTranspose"):
                taps = step.weights.transpose(2, 3, 1, 0)
                if step.op == "Conv":
                    y = tf.nn.conv2d(x, taps, step.stride, "SAME")
                else:
                    shape = [batch, *step.shape[1:], step.shape[0]]
                    y = tf.nn.conv2d_transpose(x, taps, shape, step.stride, "SAME")
                return tf.nn.bias_add(y, step.bias)
            if step.op == "Concat":
                return tf.concat([x, *others], -1)
            if step.op == "Add":
                return x + others[0]
            if step.op == "MaxPool":
                return tf.nn.max_pool2d(x, 2, 2, "VALID")
            if step.op == "LeakyRelu":
                return tf.nn.leaky_relu(x, SLOPE)
            return {"Relu": tf.nn.relu, "Tanh": tf.tanh}[step.op](x)

        def forward(x: Any) -> Any:
            values = [x]
            for step in self.steps[1:]:
                values.append(apply(step, *(values[source] for source in step.sources)))
            return values[-1]

        samples = [np.moveaxis(self.samples(batch, seed), 1, -1) for seed in (10, 11)]
        function = tf.function(forward).get_concrete_function(
            tf.TensorSpec(samples[0].shape)
        )
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [function], tf.Module()
        )
        if int8:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([sample] for sample in samples)
        return bytes(converter.convert())


def perceptron(activation: str, *widths: int) -> Network:
    net = Network("-".join([*map(str, widths), activation.lower()]), widths[0])
    for width in widths[1:-1]:
        net.dense(width)
        net.then(activation)
    net.dense(widths[-1])
    return net


def strided(
    name: str, shape: Sequence[int], outputs: int, *levels: tuple[int, int]
) -> Network:
    """Stride-2 layers of (channels, kernel), whose sums skip across, as in Casas et al."""
    net, skips = Network(name, *shape), []
    for channels, kernel in levels:
        skips.append(net.conv(channels, kernel, 2))
        net.then("LeakyRelu")
    widths = [outputs, *(channels for channels, _ in levels)]
    for level in reversed(range(len(levels))):
        net.up(widths[level], levels[level][1])
        net.then("LeakyRelu")
        if level > 0:
            net.then("Concat", skips[level - 1])
    return net


def pooled(name: str, shape: Sequence[int], outputs: int, *widths: int) -> Network:
    """Pairs of 3×3 convolutions between pools and 2×2 transposes: the classic U-Net."""
    net, skips = Network(name, *shape), []

    def pair(channels: int) -> int:
        for _ in range(2):
            net.conv(channels, 3)
            net.then("Relu")
        return net.last

    for channels in widths[:-1]:
        skips.append((channels, pair(channels)))
        net.then("MaxPool")
    pair(widths[-1])
    for channels, skip in reversed(skips):
        net.up(channels, 2)
        net.then("Concat", skip)
        pair(channels)
    net.conv(outputs, 1)
    return net


def perceptrons() -> list[Network]:
    return [
        perceptron("Tanh", 10, 5, 3, 2),
        perceptron("Tanh", 5, 8, 8, 1),
        perceptron("LeakyRelu", 4, 16, 8, 1),
        perceptron("Tanh", 7, 13, 3),
        perceptron("Relu", 12, 16, 16, 3),
        perceptron("Relu", 10, 32, 32, 2),
        perceptron("Tanh", 18, 64, 32, 4),
    ]


def unets() -> list[Network]:
    cenn = [(8, 9), (16, 9), (64, 7), (128, 7), (256, 5), (512, 3)]
    return [
        strided("cenn", (4, 256, 256), 1, *cenn),
        strided("strided-4x4", (3, 128, 128), 2, (16, 4), (32, 4), (64, 4), (128, 4)),
        strided("odd-channels", (5, 96, 160), 3, (11, 5), (23, 3), (45, 3)),
        pooled("pooled-64", (2, 64, 64), 2, 16, 32, 48),
        pooled("pooled-128", (1, 128, 128), 1, 8, 16, 32, 64),
    ]
