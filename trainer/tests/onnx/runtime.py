"""Writes ONNX files, and ONNX Runtime's answers for them, for the tests in runtime.rs."""

import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

SAMPLES = 16
IMAGE = (4, 7, 6)
random = np.random.default_rng(0)


def w(*shape):
    return random.normal(0, 0.4, shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def op(kind, *inputs, **attributes):
    """In the inputs, "x" is the network's input, ... the last result and an int any earlier one."""
    return kind, inputs or (...,), attributes


def model(shape, *steps, opset=17):
    nodes, constants = [], []

    def name(value):
        if value is ...:
            return nodes[-1].output[0] if nodes else "x"
        if isinstance(value, (int, str)):
            return value if isinstance(value, str) else f"t{value}"
        constants.append(
            numpy_helper.from_array(np.asarray(value), f"c{len(constants)}")
        )
        return constants[-1].name

    for index, (kind, inputs, attributes) in enumerate(steps):
        label = "last" if index == len(steps) - 1 else ""
        outputs = [f"t{index}"] + ["rest"] * (kind == "Split")
        nodes.append(
            helper.make_node(kind, [*map(name, inputs)], outputs, label, **attributes)
        )
    first = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", *shape])
    last = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "test", [first], [last], constants)
    sets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, opset_imports=sets, ir_version=9)


def perceptrons():
    yield model([5], op("Gemm", ..., w(5, 7), w(1, 7), alpha=0.5, beta=2.0), op("Tanh"))
    yield model([5], op("Gemm", ..., w(3, 5), transB=1), op("Sigmoid"), op("Neg"))
    # As scikit-learn's converter writes a pipeline.
    yield model(
        [5],
        op("Scaler", domain="ai.onnx.ml", offset=w(5).tolist(), scale=w(5).tolist()),
        op("Cast", to=TensorProto.FLOAT),
        op("MatMul", ..., w(5, 8)),
        op("Add", ..., w(1, 8)),
        op("Relu"),
        op("MatMul", ..., w(8, 1)),
        op("Add", w(1, 1), ...),
        op("Reshape", ..., ints(-1, 1)),
    )
    yield model(
        [5],
        op("Transpose"),
        op("Gemm", w(6, 5), ..., w(6, 1)),
        op("LeakyRelu"),
        op("MatMul", w(4, 6), ...),
        op("Gemm", ..., w(4, 2), transA=1),
    )
    yield model(
        [5],
        op("Slice", ..., ints(-1), ints(2**63 - 1), ints(1)),
        op("Sub", "x", ...),
        op("Div", ..., floats(1, 2, 3, 4, 5)),
        op("Sub", w(5), ...),
        op("MatMul", ..., w(5, 5)),
        op("Max", floats(0), ...),
        op("Sum", ..., "x", 2),
        op("Gather", ..., np.int64(3), axis=1),
    )
    yield model(
        [6],
        op("Dropout"),
        op("Flatten"),
        op("BatchNormalization", ..., w(6), w(6), w(6), abs(w(6)) + 1, epsilon=0.1),
        op("Clip", ..., np.float32(0)),
        op("Split", ..., ints(4, 2), axis=1),
        op("Concat", ..., "rest", "x", axis=-1),
        op("PRelu", ..., floats(0.25)),
        op("Identity"),
    )


def convolutions():
    for kernel, stride in itertools.product(
        [(3, 3), (4, 2), (1, 5)], [(1, 1), (2, 2), (3, 2)]
    ):
        fits = all(k >= s for k, s in zip(kernel, stride))
        ways = [{"pads": [1, 0, 2, 1]}, {"auto_pad": "VALID"}]
        ways += [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
        for way in ways:
            if fits or "SAME" not in way.get("auto_pad", ""):
                conv = op("Conv", ..., w(3, 4, *kernel), w(3), strides=stride, **way)
                yield model(IMAGE, conv)
        if min(stride) > 1:
            ways.append({"pads": [1, 1, 0, 0], "output_padding": [1, 1]})
        if fits:
            ways.append({"output_shape": [7 * stride[0], 6 * stride[1]]})
        for way in ways:
            yield model(
                IMAGE, op("ConvTranspose", ..., w(4, 3, *kernel), strides=stride, **way)
            )
    yield model(
        IMAGE, op("Conv", ..., w(6, 2, 3, 2), group=2, dilations=[2, 3], pads=[2] * 4)
    )
    yield model(
        IMAGE, op("ConvTranspose", ..., w(4, 3, 3, 2), group=2, dilations=[2, 1])
    )


def other_windows():
    conv = op("Conv", ..., w(3, 4, 3, 3), w(3))
    for pads in [(2, 0, 1, 3), (-1, 2, 1, -2), (0, 0, -1, -1)]:
        pad = op("Pad", ..., ints(0, 0, *pads[:2], 0, 0, *pads[2:]))
        yield model(IMAGE, pad)
        yield model(IMAGE, op("Add", ..., w(4, 1, 1)), pad, conv)
    yield model(IMAGE, op("Pad", pads=[0, 0, 1, 1, 0, 0, 1, 1]), conv, opset=9)
    crop = op("Slice", ..., ints(1, 2), ints(-1, 99), ints(2, -1))
    up = op("ConvTranspose", ..., w(4, 3, 3, 3), strides=[2, 2])
    yield model(IMAGE, up, op("Add", ..., w(1, 3, 1, 1)), crop)
    yield model(IMAGE, up, op("Relu"), crop)
    for pool in ["MaxPool", "AveragePool"]:
        step = op(pool, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1)
        yield model(IMAGE, op("Mul", ..., w(4, 1, 1)), step)
    yield model(
        IMAGE, op("AveragePool", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    )
    yield model(IMAGE, op("Resize", ..., "", floats(1, 1, 2, 3)), conv)
    yield model(IMAGE, op("Upsample", ..., floats(1, 1, 2, 2)), opset=9)
    yield model(
        IMAGE,
        op("Shape"),
        op("Mul", ..., ints(1, 1, 3, 2)),
        op(
            "Resize",
            "x",
            "",
            "",
            ...,
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        ),
    )
    to_first, to_last = (
        op("Transpose", perm=[0, 3, 1, 2]),
        op("Transpose", perm=[0, 2, 3, 1]),
    )
    yield model(
        (7, 6, 4),
        op("Mul", ..., w(4)),
        to_first,
        conv,
        to_last,
        op("MatMul", ..., w(3, 2)),
    )
    yield model((7, 6, 4), to_first, conv)
    yield model(
        (7, 6, 1),
        op("Reshape", ..., ints(-1, 1, 7, 6)),
        op("Conv", ..., w(2, 1, 3, 3)),
        to_last,
    )


def refusals():
    holed = w(5, 3)
    holed[2, 1] = np.nan
    dense = op("MatMul", ..., w(5, 5))
    yield "operator Softmax", model([5], dense, op("Softmax"))
    yield "com.example.Relu", model([5], op("Relu", domain="com.example"))
    yield "not finite", model([5], op("Gemm", ..., holed))
    yield "not finite", model([5], op("Div", ..., floats(0)))
    yield "take 4 channels", model([5], op("MatMul", ..., w(4, 3)))
    yield "does not fit", model([5], dense, op("Add", ..., w(3)))
    yield "two tensors", model([5], dense, op("Mul", ..., "x"))
    yield "Float16", model([5], op("MatMul", ..., w(5, 3).astype(np.float16)))
    yield "casts", model([5], op("Cast", to=TensorProto.INT32))
    yield "ReLU", model([5], op("Clip", ..., np.float32(0), np.float32(6)))
    yield "one value", model([5], op("PRelu", ..., w(5)))
    yield "regroups", model(IMAGE, op("Relu"), op("Flatten"))
    yield "take 3 channels", model(IMAGE, op("Conv", ..., w(2, 3, 3, 3)))
    yield "larger than", model(IMAGE, op("Conv", ..., w(2, 4, 9, 9)))
    yield "strides", model(IMAGE, op("Conv", ..., w(2, 4, 3, 3), strides=[0, 1]))
    conv = op("Conv", ..., w(4, 4, 3, 3))
    yield "sizes must be equal", model(IMAGE, conv, op("Concat", ..., "x", axis=1))
    yield "Channel", model(IMAGE, conv, op("Concat", ..., ..., axis=2))
    yield "between pixels", model(IMAGE, op("Add", ..., w(7, 6)))
    yield (
        "reflect",
        model(IMAGE, op("Pad", ..., ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect")),
    )
    yield (
        "linear",
        model(IMAGE, op("Resize", ..., "", floats(1, 1, 2, 2), mode="linear")),
    )
    yield "equally", model(IMAGE, op("Resize", ..., "", floats(1, 1, 1.5, 2)))
    yield "overhang", model(IMAGE, op("MaxPool", kernel_shape=[3, 3], pads=[1] * 4))


def answer(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (port,) = session.get_inputs()
    x = random.standard_normal((SAMPLES, *port.shape[1:]), np.float32)
    (y,) = session.run(None, {port.name: x})
    np.concatenate([x.ravel(), y.ravel()]).astype("<f4").tofile(
        path.with_suffix(".f32")
    )


task, folder = sys.argv[1], Path(sys.argv[2])
if task == "check":
    for path in sorted(folder.glob("*.onnx")):
        onnx.checker.check_model(path, full_check=True)
        answer(path)
elif task == "accepted":
    for index, each in enumerate([*perceptrons(), *convolutions(), *other_windows()]):
        path = folder / f"{index}-{each.graph.node[-1].op_type}.onnx"
        onnx.save(each, path)
        answer(path)
        print(path.name)
else:
    for index, (words, each) in enumerate(refusals()):
        onnx.save(each, folder / f"{index}.onnx")
        print(f"{index}.onnx {words}")
