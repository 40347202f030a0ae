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


def activations():
    conv = op("Conv", ..., w(4, 4, 3, 3), w(4), pads=[1] * 4)
    dense = op("Gemm", ..., w(5, 6), w(6))
    one, half = np.float32(1), np.float32(0.5)
    names = "Elu Selu Celu Softplus Softsign HardSigmoid HardSwish Mish Abs Erf Sin Atan Asinh"
    for name in [*names.split(), "Gelu", "Sigmoid"]:
        yield model(IMAGE, conv, op(name), conv, opset=20)
        yield model([5], dense, op(name), op("MatMul", ..., w(6, 2)), opset=20)
    for shape, first in [(IMAGE, conv), ([5], dense)]:
        # GELU before operator set 20.
        yield model(
            shape,
            first,
            op("Div", ..., np.float32(2**0.5)),
            op("Erf"),
            op("Add", ..., one),
            op("Mul", 0, ...),
            op("Mul", ..., half),
        )
        yield model(shape, first, op("Mul", ..., half), op("Exp"))
        yield model(shape, first, op("Pow", ..., np.float32(2)))
        yield model(shape, first, op("Exp"), op("Add", ..., one), op("Log"))
        yield model(shape, first, op("Relu"), op("Min", ..., np.float32(2)))
        yield model(shape, first, op("Clip", ..., "", one))
        yield model(shape, first, op("Clip", ..., -half, one))
        yield model(shape, op("Clip", ..., -half, one), first)
        yield model(shape, op("Mul", ..., half), op("Tanh"), first)
        yield model(shape, first, op("Softmax", axis=1))
        yield model(shape, first, op("LogSoftmax", axis=1))
        yield model(shape, first, op("Softmax", axis=1), op("Mul", ..., 0))
        yield model(
            shape,
            first,
            op("Greater", ..., 0 * one),
            op("Neg", 0),
            op("Where", 1, 0, 2),
        )
    yield model(IMAGE, conv, op("PRelu", ..., w(4, 1, 1)))
    yield model(IMAGE, conv, op("PRelu", ..., 5 * w(4, 1, 1)))
    yield model(
        IMAGE, conv, op("Max", ..., -abs(w(4, 1, 1))), op("Min", ..., abs(w(4, 1, 1)))
    )


def products_and_reductions():
    conv = op("Conv", ..., w(4, 4, 3, 3), w(4), pads=[1] * 4)
    for kind in ["Mul", "Max", "Min", "Mean"]:
        yield model(IMAGE, conv, op(kind, ..., "x"))
    yield model(
        IMAGE, conv, op("Sigmoid"), op("Add", ..., floats(1)), op("Div", "x", 2)
    )
    yield model(
        [5], op("MatMul", ..., w(5, 5)), op("Sigmoid"), op("Mul", "x", ...), op("Neg")
    )
    yield model(IMAGE, conv, op("Split", axis=1), op("Sigmoid"), op("Mul", ..., "rest"))
    for kind, axes in itertools.product(
        ["ReduceMean", "ReduceMax", "ReduceMin"], [[1], [2], [3], [2, 3], [1, 2, 3]]
    ):
        reduced = op(kind, axes=axes)
        yield model(IMAGE, conv, op("Tanh"), reduced, op("Mul", ..., 0))
        yield model(IMAGE, conv, reduced, op("Sub", 0, ...))
    yield model(IMAGE, conv, op("ReduceSum", ..., ints(1, 3), keepdims=0))
    yield model(IMAGE, conv, op("GlobalMaxPool"), op("Flatten"))
    yield model(
        IMAGE,
        op("Reshape", ..., ints(0, 4, -1)),
        op("ReduceMean", axes=[2], keepdims=0),
    )


def rearrangements():
    conv = op("Conv", ..., w(12, 4, 2, 3), w(12))
    to_last = op("Transpose", perm=[0, 2, 3, 1])
    dense = op("MatMul", ..., w(12 * 6 * 4, 3) / 4)
    yield model(IMAGE, conv, op("Flatten"), op("Relu"), dense)
    yield model(IMAGE, conv, to_last, op("Flatten"), dense)
    yield model(IMAGE, conv, op("Flatten"))
    yield model(IMAGE, conv, op("Flatten"), op("Mul", ..., w(288)), dense)
    for mode in ["DCR", "CRD"]:
        shuffle = op("DepthToSpace", blocksize=2, mode=mode)
        yield model(IMAGE, conv, op("Relu"), shuffle)
        yield model(IMAGE, shuffle)
    yield model(IMAGE, conv, op("SpaceToDepth", blocksize=2))
    # ShuffleNet's channel shuffle, and a decoder's first layer.
    yield model(
        IMAGE,
        conv,
        op("Reshape", ..., ints(0, 3, 4, 6, 4)),
        op("Transpose", perm=[0, 2, 1, 3, 4]),
        op("Reshape", ..., ints(0, 12, 6, 4)),
        op("Conv", ..., w(6, 4, 3, 3), group=3),
    )
    yield model(
        [5], op("MatMul", ..., w(5, 48)), op("Reshape", ..., ints(-1, 4, 3, 4)), conv
    )
    yield model(IMAGE, op("Relu"), op("Concat", ..., "x", axis=2))
    yield model(
        IMAGE, op("Slice", ..., ints(1, 0), ints(99, 5), ints(2, 3), ints(2, 3))
    )
    for mode in ["reflect", "edge", "wrap"]:
        pad = op("Pad", ..., ints(0, 0, 2, 1, 0, 0, 0, 3), mode=mode)
        yield model(IMAGE, op("Add", ..., w(4, 1, 1)), pad, conv, opset=19)
    yield model(IMAGE, op("Pad", ..., ints(0, 1, 2, 1, 0, 2, 0, 3), np.float32(2)))
    for pool, counted in [("MaxPool", 0), ("AveragePool", 0), ("AveragePool", 1)]:
        for ceil in [0, 1]:
            way = {"count_include_pad": 1} if counted else {}
            way |= {"pads": [1] * 4, "strides": [2, 2], "ceil_mode": ceil}
            yield model(IMAGE, op(pool, kernel_shape=[3, 3], **way), opset=19)
    modes = ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"]
    for way, mode in itertools.product(modes, ["linear", "nearest"]):
        how = {"mode": mode, "coordinate_transformation_mode": way}
        yield model(IMAGE, op("Resize", ..., "", floats(1, 1, 1.5, 0.5), **how))
        yield model(IMAGE, op("Resize", ..., "", floats(1, 1, 2, 3), **how))
    for groups, share in [(4, 1), (2, 2)]:
        for outputs in [4, 12]:
            weights = w(outputs, share, 3, 3)
            grouped = op("Conv", ..., weights, w(outputs), group=groups, pads=[1] * 4)
            yield model(IMAGE, op("Mul", ..., w(4, 1, 1)), grouped)


def series():
    conv = op("Conv", ..., w(4, 3, 5), w(4), pads=[6, 2], dilations=[2])
    yield model((3, 40), conv, op("Relu"), op("MaxPool", kernel_shape=[3], strides=[2]))
    yield model((3, 40), conv, op("ConvTranspose", ..., w(4, 2, 4), strides=[2]))
    yield model((3, 40), conv, op("Resize", ..., "", floats(1, 1, 2), mode="linear"))
    yield model((3, 40), conv, op("GlobalAveragePool"), op("Squeeze", ..., ints(2)))
    yield model((3, 40), conv, op("Slice", ..., ints(0), ints(-3), ints(2)))
    yield model((3, 40), conv, op("Gather", ..., np.int64(-1), axis=2))
    yield model((40, 3), op("MatMul", ..., w(3, 4)), op("Tanh"))
    yield model([40], op("Unsqueeze", ..., ints(1)), op("Conv", ..., w(2, 1, 5)))
    # As PyTorch's newer exporter writes linear interpolation.
    places = np.clip((np.arange(80) + 0.5) / 2 - 0.5, 0, None)
    before = places.astype(np.int64)[:, None]
    back = op("Transpose", perm=[1, 2, 0])
    yield model(
        (3, 40),
        op("Transpose", perm=[2, 0, 1]),
        op("GatherND", 0, before),
        back,
        op("GatherND", 0, np.minimum(before + 1, 39)),
        back,
        op("Sub", ..., 2),
        op("Mul", ..., (places % 1).astype(np.float32)),
        op("Add", 2, ...),
    )
    # As Keras writes Conv1D.
    yield model(
        (40, 3),
        op("Unsqueeze", ..., ints(1)),
        op("Transpose", perm=[0, 3, 1, 2]),
        op("Conv", ..., w(4, 3, 1, 5), pads=[0, 2, 0, 2]),
        op("Transpose", perm=[0, 2, 3, 1]),
        op("Squeeze", ..., ints(1)),
    )


def casts():
    weights = 3 * w(5, 2)
    for kind in [TensorProto.FLOAT16, TensorProto.BOOL, TensorProto.INT8]:
        back = op("Cast", to=TensorProto.FLOAT)
        yield model([5], op("Cast", weights, to=kind), back, op("MatMul", "x", ...))
    yield model([5], op("MatMul", ..., w(5, 1)), op("Squeeze", ..., ints(-1)))
    yield model([5], op("MatMul", ..., w(5, 2)), op("Reshape", ..., ints(-1, 1)))


def refusals():
    holed = w(5, 3)
    holed[2, 1] = np.nan
    dense = op("MatMul", ..., w(5, 5))
    yield "com.example.Relu", model([5], op("Relu", domain="com.example"))
    yield "operator Det", model([5], op("Det"))
    yield "not finite", model([5], op("Gemm", ..., holed))
    yield "not finite", model([5], op("Div", ..., floats(0)))
    yield "take 4 channels", model([5], op("MatMul", ..., w(4, 3)))
    yield "differ in shape", model([5], dense, op("Add", ..., w(3)))
    yield "self-attention", model([5], op("Transpose"), op("MatMul", "x", ...))
    yield "Pow to different tensors", model([5], dense, op("Pow", ..., "x"))
    yield "jumps", model([5], dense, op("Reciprocal"))
    # An empty constant holds nothing, however long its other axis.
    cut = op("Slice", np.zeros((0, 2**26), np.float32), ints(1), ints(-1), ints(1))
    yield "the limit is 1048576", model([5], cut)
    yield "casts", model([5], op("Cast", to=TensorProto.INT32))
    yield "LayerNorm", model([5], op("LayerNormalization", ..., w(5)))
    yield "choose among", model([5], op("ArgMax"))
    yield "already quantized", model([5], op("QuantizeLinear", ..., floats(0.1)))
    grouped = op("Reshape", ..., ints(0, 2, -1))
    norm = op("InstanceNormalization", ..., w(2), w(2))
    yield "GroupNorm", model(IMAGE, grouped, norm)
    yield "InstanceNorm ", model((2, 7, 6), norm)
    training = model([5], op("BatchNormalization", ..., *[w(5)] * 4), opset=12)
    training.graph.node[0].output.extend(["mean", "var", "saved_mean", "saved_var"])
    yield "training mode", training
    yield "take 3 channels", model(IMAGE, op("Conv", ..., w(2, 3, 3, 3)))
    yield "larger than", model(IMAGE, op("Conv", ..., w(2, 4, 9, 9)))
    yield "strides", model(IMAGE, op("Conv", ..., w(2, 4, 3, 3), strides=[0, 1]))
    yield (
        "3 dimensions",
        model(IMAGE, op("Unsqueeze", ..., ints(1)), op("Conv", ..., w(2, 1, 3, 3, 3))),
    )
    conv = op("Conv", ..., w(4, 4, 3, 3))
    yield "sizes must be equal", model(IMAGE, conv, op("Concat", ..., "x", axis=1))
    yield "between pixels", model(IMAGE, op("Add", ..., w(7, 6)))
    yield "over pixels", model(IMAGE, conv, op("Softmax", axis=2))
    yield "the batch", model(IMAGE, conv, op("ReduceMean", axes=[0]))
    cubic = op("Resize", ..., "", floats(1, 1, 2, 2), mode="cubic")
    yield "cubic", model(IMAGE, cubic)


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
    kinds = [perceptrons, convolutions, other_windows, activations]
    kinds += [products_and_reductions, rearrangements, series, casts]
    for index, each in enumerate(each for kind in kinds for each in kind()):
        path = folder / f"{index}-{each.graph.node[-1].op_type}.onnx"
        onnx.save(each, path)
        answer(path)
        print(path.name)
else:
    for index, (words, each) in enumerate(refusals()):
        onnx.save(each, folder / f"{index}.onnx")
        print(f"{index}.onnx {words}")
