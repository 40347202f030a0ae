"""ONNX Runtime, OpenVINO and LiteRT on one thread, in each precision, batch size and layout."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

# Both runtimes would report their use to their makers.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3")

import numpy as np
import onnxruntime
import openvino
from ai_edge_litert.interpreter import Interpreter
from common import CACHE
from networks import Floats, Network
from onnxruntime import quantization

Run = Callable[[Floats], Floats]
NAMES = ("ONNX Runtime", "OpenVINO", "LiteRT")
# What one call may take: pixels of a perceptron, times of a stream, or patches.
BLOCKS = {1: (1024, 4096, 16_384, 196_608), 2: (1024, 4096, 16_384), 3: (1, 4)}

OPENVINO = openvino.Core()


@dataclass
class Setup:
    """One way for one peer to run a network, on inputs that are already as it likes them."""

    peer: str
    precision: str
    run: Run
    blocks: list[Floats]
    # From its layout of the output to the graph's own.
    restore: Run

    def call(self) -> None:
        for block in self.blocks:
            self.run(block)


def onnx_runtime(model: bytes) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"t0": x})[0]


def open_vino(model: bytes, shape: tuple[int, ...], hint: str) -> Run:
    graph = OPENVINO.read_model(model)
    graph.reshape(list(shape))
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": hint}
    request = OPENVINO.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True, share_outputs=True)[0]


def cached(
    net: Network, settings: object, suffix: str, make: Callable[[], bytes]
) -> Path:
    """The file that a peer's converter makes of `net`, which is kept between runs."""
    key = hashlib.sha256(net.onnx() + repr(settings).encode()).hexdigest()
    path = CACHE / f"{net.name}-{key[:12]}.{suffix}"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        path.write_bytes(make())
    return path


def litert(net: Network, converted: Floats, shape: tuple[int, ...], int8: bool) -> Run:
    """Converted for blocks like `converted`, and then resized to take this `shape`."""
    make = partial(net.litert, converted, int8)
    path = cached(net, (converted.shape, int8), "tflite", make)
    interpreter = Interpreter(str(path), num_threads=1)
    first = interpreter.get_input_details()[0]["index"]
    if shape != converted.shape:
        interpreter.resize_tensor_input(first, shape)
    interpreter.allocate_tensors()
    last = interpreter.get_output_details()[0]["index"]

    def run(x: Floats) -> Floats:
        interpreter.set_tensor(first, x)
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(last))

    return run


def eight_bits(model: bytes, block: Floats) -> bytes:
    """The graph in 8 bits, by ONNX Runtime's quantizer; OpenVINO reads that too."""

    class Samples:
        def __init__(self) -> None:
            self.left = iter([{"t0": block}, {"t0": -block}])

        def get_next(self) -> Any:
            return next(self.left, None)

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "f32.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(model)
        # Without VNNI, sums of products with 8-bit weights would saturate.
        quantization.quantize_static(
            source,
            result,
            Samples(),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        )
        return result.read_bytes()


def cut(net: Network, x: Floats, size: int) -> list[Floats]:
    """The inputs of each call. Those of a stream overlap, so that no output has a seam."""
    if not net.is_stream:
        return np.split(x, len(x) // size)
    padded = np.pad(x, [(0, 0), (0, 0), (0, net.reach)])
    return [padded[..., n : n + size + net.reach] for n in range(0, x.shape[-1], size)]


def setups(net: Network, x: Floats, peers: list[str]) -> Iterator[Setup]:
    """Every way in which `peers` can run `net` on `x`."""
    axes = len(net.steps[0].shape)
    layouts: dict[bool, tuple[Run, Run]] = {False: (lambda x: x, lambda y: y)}
    if axes == 1:
        layouts[True] = (lambda x: x.T, lambda y: y.T)
    elif net.is_stream:
        layouts[True] = (lambda x: x[:, :, None], lambda y: y[:, :, 0])
    capabilities = OPENVINO.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    # OpenVINO lists bf16 even when it is held to instructions that lack it.
    has_bf16 = "BF16" in capabilities and "ONEDNN_MAX_CPU_ISA" not in os.environ
    converted = None
    for size in BLOCKS[axes]:
        for other, (arrange, restore) in layouts.items():
            blocks = [np.ascontiguousarray(arrange(each)) for each in cut(net, x, size)]
            graphs = {"f32": net.onnx(other)}
            # The quantizer takes a product's first operand for the data.
            if not (other and axes == 1):
                make = partial(eight_bits, graphs["f32"], blocks[0])
                graphs["int8"] = cached(net, ("int8", other), "onnx", make).read_bytes()
            for precision, graph in graphs.items():
                if "ONNX Runtime" in peers:
                    run = onnx_runtime(graph)
                    yield Setup("ONNX Runtime", precision, run, blocks, restore)
                if "OpenVINO" in peers:
                    run = open_vino(graph, blocks[0].shape, "f32")
                    yield Setup("OpenVINO", precision, run, blocks, restore)
            if "OpenVINO" in peers and has_bf16:
                run = open_vino(graphs["f32"], blocks[0].shape, "bf16")
                yield Setup("OpenVINO", "bf16", run, blocks, restore)
        if "LiteRT" in peers:
            arrange, back = layouts[net.is_stream]
            blocks = [np.moveaxis(arrange(b), 1, -1).copy() for b in cut(net, x, size)]
            # Only a perceptron was found to run as fast resized as converted anew.
            converted = blocks[0] if converted is None or axes > 1 else converted

            def channels_first(y: Floats, back: Run = back) -> Floats:
                return back(np.moveaxis(y, -1, 1))

            for precision in "f32", "int8":
                try:
                    run = litert(net, converted, blocks[0].shape, precision == "int8")
                except RuntimeError as refusal:
                    print(f"LiteRT cannot run {net.name} in {precision}: {refusal}\n")
                    continue
                yield Setup("LiteRT", precision, run, blocks, channels_first)
