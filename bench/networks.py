"""Networks with random weights, written for ONNX and for LiteRT from one description."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Floats = NDArray[np.float32]
SLOPE = 0.2
# Operators of ONNX that take the same settings and constant inputs wherever they stand.
ATTRIBUTES: dict[str, dict[str, Any]] = {
    "MaxPool": {"kernel_shape": [2, 2], "strides": [2, 2]},
    "Concat": {"axis": 1},
    "LeakyRelu": {"alpha": SLOPE},
    "Resize": {"mode": "linear"},
    "Pad": {"mode": "reflect"},
    "DepthToSpace": {"blocksize": 2},
}
CONSTANTS: dict[str, list[NDArray[Any]]] = {
    "Clip": [np.array(0, np.float32), np.array(6, np.float32)],
    "Resize": [np.zeros(0, np.float32), np.array([1, 1, 2, 2], np.float32)],
    "Pad": [np.array([0, 0, 1, 1] * 2)],
}


@dataclass
class Step:
    """One operator, named as in ONNX, on the results of earlier steps; 0 is the input."""

    op: str
    sources: Sequence[int]
    shape: tuple[int, ...]
    weights: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    bias: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    # Whether a convolution pads as Keras's "same" does, or not at all.
    padded: bool = True

    @property
    def padding(self) -> int:
        """Both sides' together, along one axis."""
        reach = int(self.weights.shape[-1] - 1) * self.dilation + 1
        return reach - self.stride if self.padded else 0


class Network:
    """Steps on `[channels]`, `[channels, time]` or `[channels, rows, columns]`."""

    def __init__(self, name: str, *shape: int) -> None:
        self.name = name
        self.steps = [Step("Input", [], shape)]
        self.products = 0
        self.random = np.random.default_rng(1)

    @property
    def last(self) -> int:
        return len(self.steps) - 1

    @property
    def is_stream(self) -> bool:
        return len(self.steps[0].shape) == 2

    @property
    def reach(self) -> int:
        """The inputs beside its own that an output of a stream depends on."""
        return sum(step.padding for step in self.steps if step.op == "Conv")

    def samples(self, count: int, seed: int) -> Floats:
        shape = (count, *self.steps[0].shape)
        return np.random.default_rng(seed).standard_normal(shape, np.float32)

    def draw(self, terms: float, *shape: int) -> Floats:
        return self.random.normal(0, terms**-0.5, shape).astype(np.float32)

    def then(self, op: str, *others: int) -> int:
        channels, *size = self.steps[-1].shape
        if op == "Concat":
            channels += self.steps[others[0]].shape[0]
        elif op == "Mul":
            channels, *size = self.steps[others[0]].shape
        elif op == "MaxPool":
            size = [side // 2 for side in size]
        elif op == "GlobalAveragePool":
            size = [1, 1]
        elif op == "Pad":
            size = [side + 2 for side in size]
        elif op == "Resize":
            size = [2 * side for side in size]
        elif op == "DepthToSpace":
            channels, size = channels // 4, [2 * side for side in size]
        self.steps.append(Step(op, [*others, self.last], (channels, *size)))
        return self.last

    def dense(self, outputs: int) -> None:
        (inputs,) = self.steps[-1].shape
        weights, bias = self.draw(inputs, outputs, inputs), self.draw(100, outputs)
        self.steps.append(Step("Gemm", [self.last], (outputs,), weights, bias))
        self.products += weights.size

    def conv(
        self,
        outputs: int,
        kernel: int,
        stride: int = 1,
        *,
        dilation: int = 1,
        groups: int = 1,
        padded: bool = True,
    ) -> int:
        inputs, *size = self.steps[-1].shape
        size = [side // stride if padded else side - kernel + 1 for side in size]
        taps = [inputs // groups, *[kernel] * len(size)]
        weights = self.draw(float(np.prod(taps)) / 2, outputs, *taps)
        arrays, window = (weights, self.draw(100, outputs)), (stride, dilation, groups)
        shape = (outputs, *size)
        self.steps.append(Step("Conv", [self.last], shape, *arrays, *window, padded))
        self.products += weights.size * int(np.prod(size))
        return self.last

    def up(self, outputs: int, kernel: int) -> int:
        inputs, rows, columns = self.steps[-1].shape
        shape = (outputs, 2 * rows, 2 * columns)
        weights = self.draw(inputs * kernel**2 / 4, inputs, outputs, kernel, kernel)
        bias = self.draw(100, outputs)
        self.steps.append(Step("ConvTranspose", [self.last], shape, weights, bias, 2))
        self.products += weights.size * rows * columns
        return self.last

    def onnx(self, other_layout: bool = False) -> bytes:
        """With `other_layout`, a perceptron takes and gives `[channel, pixel]`, and a stream is an
        image of one row."""
        nodes, constants = [], []
        as_rows, as_image = (
            other_layout and self.is_stream == kind for kind in (False, True)
        )
        for index, step in enumerate(self.steps[1:], 1):
            inputs = [f"t{source}" for source in step.sources]
            attributes, arrays = ATTRIBUTES.get(step.op, {}), CONSTANTS.get(step.op, [])
            if step.op == "Gemm":
                attributes = {"transB": int(not as_rows)}
                arrays = [step.weights, step.bias[:, None] if as_rows else step.bias]
            elif step.op in ("Conv", "ConvTranspose"):
                axes, before = step.weights.ndim - 2, step.padding // 2
                row = [1] * as_image
                pads = [
                    [0] * as_image + [n] * axes for n in (before, step.padding - before)
                ]
                attributes = {
                    "strides": row + [step.stride] * axes,
                    "dilations": row + [step.dilation] * axes,
                    "pads": pads[0] + pads[1],
                    "group": step.groups,
                }
                arrays = [
                    step.weights[:, :, None] if as_image else step.weights,
                    step.bias,
                ]
            for number, array in enumerate(arrays):
                inputs.append(f"c{index}-{number}" if array.size else "")
                if array.size:
                    constants.append(numpy_helper.from_array(array, inputs[-1]))
            if step.op == "Gemm" and as_rows:
                inputs[:2] = reversed(inputs[:2])
            nodes.append(helper.make_node(step.op, inputs, [f"t{index}"], **attributes))

        def port(index: int) -> onnx.ValueInfoProto:
            dims: list[int | str] = list(self.steps[index].shape)
            if self.is_stream:
                dims[1:] = [1, "time"] if as_image else ["time"]
            dims.insert(len(dims) if as_rows else 0, "batch")
            return helper.make_tensor_value_info(f"t{index}", TensorProto.FLOAT, dims)

        graph = helper.make_graph(
            nodes, self.name, [port(0)], [port(self.last)], constants
        )
        sets = [helper.make_opsetid("", 20)]
        return bytes(
            helper.make_model(
                graph, opset_imports=sets, ir_version=9
            ).SerializeToString()
        )

    def litert(self, samples: Floats, int8: bool) -> bytes:
        """For inputs of the shape of `samples`, which has channels last, and for a stream one
        row. Both ends are floats."""
        import tensorflow as tf  # Slow to load, and not needed once the files are cached.

        def convolve(step: Step, x: Any) -> Any:
            weights = step.weights[:, :, None] if self.is_stream else step.weights
            taps = weights.transpose(2, 3, 1, 0)
            if step.op == "ConvTranspose":
                shape = [len(samples), *step.shape[1:], step.shape[0]]
                return tf.nn.conv2d_transpose(x, taps, shape, step.stride, "SAME")
            strides, padding = [1, step.stride, step.stride, 1], "SAME"
            settings = {
                "strides": strides,
                "padding": padding if step.padded else "VALID",
                "dilations": [
                    1,
                    1 if self.is_stream else step.dilation,
                    step.dilation,
                    1,
                ],
            }
            if step.groups == step.shape[0] > 1:
                return tf.raw_ops.DepthwiseConv2dNative(
                    input=x, filter=taps.swapaxes(2, 3), **settings
                )
            return tf.raw_ops.Conv2D(input=x, filter=taps, **settings)

        def apply(step: Step, *x: Any) -> Any:
            operators = {
                "Gemm": lambda x: tf.matmul(x, step.weights.T) + step.bias,
                "Conv": lambda x: tf.nn.bias_add(convolve(step, x), step.bias),
                "ConvTranspose": lambda x: tf.nn.bias_add(convolve(step, x), step.bias),
                "Concat": lambda *x: tf.concat(x, -1),
                "Add": tf.add,
                "Mul": tf.multiply,
                "MaxPool": lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
                "GlobalAveragePool": lambda x: tf.reduce_mean(x, [1, 2], True),
                "Resize": lambda x: tf.image.resize(x, step.shape[1:]),
                "Pad": lambda x: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT"),
                "DepthToSpace": lambda x: tf.nn.depth_to_space(x, 2),
                "LeakyRelu": lambda x: tf.nn.leaky_relu(x, SLOPE),
                "Relu": tf.nn.relu,
                "Clip": tf.nn.relu6,
                "Tanh": tf.tanh,
                "Sigmoid": tf.sigmoid,
                "Gelu": tf.nn.gelu,
            }
            return operators[step.op](*x)

        def forward(x: Any) -> Any:
            values = [x]
            for step in self.steps[1:]:
                values.append(apply(step, *(values[source] for source in step.sources)))
            return values[-1]

        function = tf.function(forward).get_concrete_function(
            tf.TensorSpec(samples.shape)
        )
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [function], tf.Module()
        )
        if int8:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([samples], [-samples])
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


def pooled(
    name: str,
    shape: Sequence[int],
    outputs: int,
    *widths: int,
    activation: str = "Relu",
    up: str = "ConvTranspose",
    reflect: bool = False,
    gated: bool = False,
) -> Network:
    """Pairs of 3×3 convolutions between pools and 2×2 transposes: the classic U-Net. It may go
    `up` by "Resize" or "DepthToSpace", pad by reflection, and put gates on its skips."""
    net, skips = Network(name, *shape), []

    def pair(channels: int) -> int:
        for _ in range(2):
            if reflect:
                net.then("Pad")
            net.conv(channels, 3, padded=not reflect)
            net.then(activation)
        return net.last

    for channels in widths[:-1]:
        skips.append((channels, pair(channels)))
        net.then("MaxPool")
    pair(widths[-1])
    for channels, skip in reversed(skips):
        if up == "ConvTranspose":
            net.up(channels, 2)
        else:
            net.conv(channels * (4 if up == "DepthToSpace" else 1), 1)
            net.then(up)
        if gated:
            below = net.last
            net.then("Add", skip)
            net.then("Relu")
            net.conv(1, 1)
            net.then("Sigmoid")
            net.then("Mul", skip)
            skip = below
        net.then("Concat", skip)
        pair(channels)
    net.conv(outputs, 1)
    return net


def residual(name: str, shape: Sequence[int], width: int, kind: str) -> Network:
    """Three residual blocks: "depthwise" with ReLU6, "grouped", "dilated" or "squeeze-excite"."""
    net = Network(name, *shape)
    net.conv(width, 3)
    net.then("Relu")
    for block in range(3):
        start = net.last
        if kind == "depthwise":
            net.conv(width, 3, groups=width)
            net.then("Clip")
            net.conv(width, 1)
        elif kind == "grouped":
            net.conv(width, 3, groups=4)
        else:
            net.conv(width, 3, dilation=2 << block if kind == "dilated" else 1)
        if kind == "squeeze-excite":
            whole = net.last
            net.then("GlobalAveragePool")
            net.conv(width // 4, 1)
            net.then("Relu")
            net.conv(width, 1)
            net.then("Sigmoid")
            net.then("Mul", whole)
        net.then("Add", start)
        net.then("Relu")
    net.conv(1, 1)
    return net


def dilated(
    name: str, inputs: int, width: int, kernel: int, layers: int, last: str | None
) -> Network:
    """Convolutions along time, each dilated twice as much as the one before."""
    net = Network(name, inputs, 4096)
    for layer in range(layers):
        net.conv(width, kernel, dilation=1 << layer)
        net.then("Relu")
    net.conv(1, 1)
    if last:
        net.then(last)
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


def drawn_perceptrons(seed: int) -> list[Network]:
    """Two hidden layers of 32 to 64 units."""
    draw = np.random.default_rng(seed).integers
    return [
        perceptron(activation, *map(int, draw([3, 32, 32, 1], [21, 65, 65, 6])))
        for activation in ("Relu", "Tanh", "LeakyRelu")
    ]


def drawn_unets(seed: int) -> list[Network]:
    """3×3 U-Nets whose channel counts, and sizes at the lowest level, are odd."""
    draw, nets = np.random.default_rng(seed).integers, []
    for least, levels in (7, 4), (13, 3), (25, 3):
        widths = [
            int(draw(least << n, (3 * least // 2) << n)) | 1 for n in range(levels)
        ]
        size = [(int(draw(11, 24)) | 1) << (levels - 1) for _ in range(2)]
        name = "-".join(map(str, ["unet", *widths, "{}x{}".format(*size)]))
        nets.append(pooled(name, (int(draw(1, 6)), *size), int(draw(1, 4)), *widths))
    return nets


def drawn_operators(seed: int) -> list[Network]:
    """One network for each operator beyond convolution, pooling and ReLU."""
    draw, nets = np.random.default_rng(seed).integers, []
    variants: dict[str, dict[str, Any]] = {
        "bilinear": {"up": "Resize"},
        "pixel-shuffle": {"up": "DepthToSpace"},
        "reflect": {"reflect": True},
        "gelu": {"activation": "Gelu"},
        "gated": {"gated": True},
    }
    for kind, variant in variants.items():
        width, size = int(draw(12, 25)), 4 * draw(13, 26, 2)
        widths, shape = (width, 2 * width, 4 * width), (2, *map(int, size))
        nets.append(pooled(f"{kind}-{width}", shape, 1, *widths, **variant))
    for kind in "depthwise", "grouped", "dilated", "squeeze-excite":
        width, size = 4 * int(draw(6, 17)), draw(45, 90, 2)
        nets.append(residual(f"{kind}-{width}", (3, *map(int, size)), width, kind))
    return nets


def streams(seed: int) -> list[Network]:
    draw = np.random.default_rng(seed).integers
    inputs, width = int(draw(1, 5)), int(draw(9, 40)) | 1
    return [
        dilated("flagger-16", 1, 16, 3, 6, "Sigmoid"),
        dilated("filter-32", 2, 32, 5, 4, None),
        dilated(f"flagger-{width}", inputs, width, int(draw(3, 8)) | 1, 5, "Sigmoid"),
    ]
