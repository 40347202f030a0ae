"""A port of the engine to NumPy that follows docs/arithmetic.md and shares no code with it.

Run it to check that the page still specifies every bit of the conformance kit, or of the vectors in
another folder. It takes a stream as one whole signal.
"""

import csv
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace as Fields
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Array = NDArray[Any]
F32 = np.float32
LIMIT = 32766
MAX_EXPONENT = 48
UNSEEN = F32(-1.6375e30)
TANH = np.array(
    [
        [10535, 24956, 30510, 32157, 32605, 32725, 32756, 32765],
        [19584, 9179, 2907, 807, 216, 58, 15, 5],
        [-4185, -4664, -1803, -527, -140, -41, -7, -6],
        [-1951, 942, 690, 229, 65, 15, 9, 1],
        [957, 212, -156, -71, -21, 2, -10, 0],
    ]
)
EXP2 = np.array([0.0095827, 0.0559069, 0.240241, 0.6931241, 1], F32)

# The file. A field is `name:type`, with `*n` for several, and `=default` if version 1 lacks it.
WINDOW = "kernel:u*2 stride:u*2 pad:u*2 dilation:u*2=1"
FILTER = "weights:i2 bias:i4 shift:u"
ENTRY = "shape:u*3 last:u mix:u exponent:u scale:f4 offset:f4 clip:f4=0 passes:u*3=0"
EXIT = "last:u scale:f4 offset:f4 bypass:f4 softmax:u=0"
OPERATORS = {
    "Conv": f"{WINDOW} transposed:u {FILTER} groups:u=1",
    "Add": "weights:i2 shift:u",
    "Identity": "",
    "MaxPool": WINDOW,
    "Upsample": "factors:u*2",
    "Depthwise": f"{WINDOW} {FILTER}",
    "Multiply": "shift:u",
    "AveragePool": f"{WINDOW} gain:u",
    "DepthToSpace": "factors:u*2",
    "Pad": "before:i*2 border:u",
    "Resize": "grids:grid*2 linear:u",
}
ACTIVATIONS = {
    "Linear": "",
    "LeakyRelu": "slope:i",
    "Tanh": "",
    "Prelu": "slope:i2",
    "Clip": "low:i high:i",
    "Table": "coefficients:i2 saturate:u*2",
}
BORDERS = ["Zero", "Edge", "Reflect", "Wrap"]


class Reader:
    """The fields of a model, in order."""

    def __init__(self, file: bytes) -> None:
        self.version = int.from_bytes(file[4:6], "little")
        whole = zlib.crc32(file[:-4]) == int.from_bytes(file[-4:], "little")
        if file[:4] != b"SIEV" or self.version not in (1, 2) or not whole:
            raise ValueError("not a whole model of version 1 or 2")
        self.bytes = iter(file[6:-4])

    def value(self, kind: str) -> Any:
        match kind:
            case "u":
                byte = next(self.bytes)
                return byte if byte < 128 else byte - 128 + (self.value("u") << 7)
            case "i":
                zigzag = self.value("u")
                return ~(zigzag >> 1) if zigzag % 2 else zigzag >> 1
            case "grid":
                return [self.value(part) for part in "uiu"]
        stored = bytes(next(self.bytes) for _ in range(self.value("u")))
        array = np.frombuffer(stored, "<" + kind)
        return array.astype(np.int64) if kind[0] == "i" else array

    def fields(self, layout: str) -> Fields:
        fields = Fields()
        for field in layout.split():
            name, _, kind = field.partition(":")
            kind, added, default = kind.partition("=")
            kind, several, count = kind.partition("*")
            if added and self.version == 1:
                values = [np.zeros(0) if kind[1:] else int(default)] * int(count or 1)
            else:
                values = [self.value(kind) for _ in range(int(count or 1))]
            setattr(fields, name, values if several else values[0])
        return fields

    def variant(self, variants: dict[str, str]) -> Fields:
        name = list(variants)[self.value("u")]
        return Fields(name=name, **vars(self.fields(variants[name])))

    def layer(self) -> Fields:
        return Fields(
            sources=[self.value("u") for _ in range(self.value("u"))],
            shape=[self.value("u") for _ in range(3)],
            op=self.variant(OPERATORS),
            activation=self.variant(ACTIVATIONS),
        )


def load(file: bytes) -> Fields:
    reader = Reader(file)
    reader.value("u1")
    return Fields(
        version=reader.version,
        entry=reader.fields(ENTRY),
        layers=[reader.layer() for _ in range(reader.value("u"))],
        exit=reader.fields(EXIT),
        **vars(reader.fields("test_pixels:f4 test_digest:u extra:i4=0")),
    )


# The operators.
@dataclass
class Tensor:
    values: Array
    """`[sample, row, column, channel]`."""
    withheld: Array
    """`[sample, row, column]`."""

    def at(self, rows: Array, columns: Array) -> "Tensor":
        places = np.s_[:, rows[:, None], columns]
        return Tensor(self.values[places], self.withheld[places])


def rescale(total: Array, shift: int) -> Array:
    return np.asarray((total + (1 << shift >> 1)) >> shift)


def joins(op: Fields, source: Array, output: Array) -> Iterator[tuple[int, Any, Any]]:
    """Each tap's number, with the places in the source and the output that it joins."""
    transposed = getattr(op, "transposed", False)

    def axis(n: int, tap: int) -> list[Array]:
        near, far = (source, output) if transposed else (output, source)
        steps = np.arange(near.shape[1 + n])
        reached = steps * op.stride[n] + tap * op.dilation[n] - op.pad[n]
        inside = (reached >= 0) & (reached < far.shape[1 + n])
        return [reached[inside], steps[inside]][:: -1 if transposed else 1]

    taps = list(enumerate(np.ndindex(*op.kernel)))
    for tap, (row, column) in reversed(taps) if transposed else taps:
        places = zip(axis(0, row), axis(1, column))
        here, there = (np.s_[:, rows[:, None], columns] for rows, columns in places)
        yield tap, here, there


def filters(op: Fields, channels: int) -> tuple[Array, Array]:
    """The weights as `[filter, tap, n]`, and as `[filter, n]` the channel that each reads."""
    count, taps = len(op.bias), op.kernel[0] * op.kernel[1]
    if op.name == "Depthwise":
        weights = op.weights.reshape(taps, -1).T[:count, :, None]
        return weights, np.arange(count)[:, None]
    share = channels // op.groups
    group = np.arange(count) // (count // op.groups)
    return op.weights.reshape(count, taps, -1), group[:, None] * share + range(share)


def paired(values: Array) -> Array:
    return np.pad(values, [(0, 0)] * 3 + [(0, values.shape[-1] % 2)])


def window(op: Fields, sources: list[Tensor], out: Tensor, exponent: Array) -> Tensor:
    first, r = sources[0].values, out.values
    taps = list(joins(op, first, r))
    for source in sources:
        for _, here, there in taps:
            out.withheld[there] |= source.withheld[here]
    if op.name == "MaxPool":
        r -= 32768
        for _, here, there in taps:
            r[there] = np.maximum(r[there], first[here])
    elif op.name == "AveragePool":
        count = np.zeros_like(r)
        for _, here, there in taps:
            r[there] += first[here]
            count[there] += 1
        r = rescale((1 << 31) // count * r, 31 - op.gain)
    else:
        joined = np.concatenate([paired(source.values) for source in sources], -1)
        weights, channels = filters(op, joined.shape[-1])
        r += op.bias >> exponent
        for tap, here, there in taps:
            if (channels == channels[0]).all():
                r[there] += joined[here][..., channels[0]] @ weights[:, tap].T
            else:
                r[there] += (joined[here][..., channels] * weights[:, tap]).sum(-1)
        r = rescale(r, op.shift)
    return Tensor(r, out.withheld)


def pad(op: Fields, source: Tensor, size: list[int]) -> Tensor:
    positions, inside = [], []
    for axis, n in enumerate(source.withheld.shape[1:]):
        p = np.arange(size[axis]) - op.before[axis]
        inside.append((p >= 0) & (p < n))
        if BORDERS[op.border] == "Reflect":
            p = np.where(p < 0, -p, np.where(p >= n, 2 * (n - 1) - p, p))
        elif BORDERS[op.border] == "Wrap":
            p %= n
        positions.append(p.clip(0, n - 1))
    out = source.at(*positions)
    if BORDERS[op.border] == "Zero":
        out.values *= np.outer(*inside)[..., None]
        out.withheld &= np.outer(*inside)
    return out


def resize(op: Fields, source: Tensor, size: list[int]) -> Tensor:
    def locate(axis: int) -> tuple[list[Array], Array]:
        (step, start, divisor), n = op.grids[axis], source.withheld.shape[1 + axis]
        p = (np.arange(size[axis]) * step + start).clip(0, (n - 1) * divisor)
        i, f = p // divisor, (p % divisor << 14) // divisor * op.linear
        return [i, i + (f > 0)], f

    (rows, fy), (columns, fx) = locate(0), locate(1)
    fy, fx = fy[:, None, None], fx[:, None]
    w = rescale(fy * fx, 14)
    weights = [(1 << 14) - fy - fx + w, fx - w, fy - w, w]
    corners = [source.at(y, x) for y in rows for x in columns]
    terms = [weight * corner.values for weight, corner in zip(weights, corners)]
    withheld = np.any([corner.withheld for corner in corners], 0)
    return Tensor(rescale(np.sum(terms, 0), 14), np.asarray(withheld))


def operate(op: Fields, sources: list[Tensor], shape: list[int], e: Array) -> Tensor:
    """The results `r`, and the places that read a withheld one."""
    a, b, samples = sources[0], sources[-1], len(sources[0].values)
    rows, columns, channels = (np.arange(length) for length in shape)
    match op.name:
        case "Conv" | "Depthwise" | "MaxPool" | "AveragePool":
            r = np.zeros((samples, *shape), np.int64)
            return window(op, sources, Tensor(r, np.zeros(r.shape[:-1], bool)), e)
        case "Add":
            total = a.values * op.weights[0::2] + b.values * op.weights[1::2]
            return Tensor(rescale(total, op.shift), a.withheld | b.withheld)
        case "Multiply":
            product = rescale(a.values * b.values, op.shift)
            return Tensor(product, a.withheld | b.withheld)
        case "Identity":
            return a
        case "Upsample":
            return a.at(rows // op.factors[0], columns // op.factors[1])
        case "DepthToSpace":
            down, across = op.factors
            share = (rows % down * across)[:, None] + columns % across
            chosen = share[None, :, :, None] * len(channels) + channels
            deep = a.at(rows // down, columns // across)
            return Tensor(np.take_along_axis(deep.values, chosen, -1), deep.withheld)
        case "Pad":
            return pad(op, a, shape)
        case "Resize":
            return resize(op, a, shape)
    raise ValueError(op.name)


# The activations.
def horner(coefficients: Array, segment: Array, u: Array) -> Array:
    v = np.zeros_like(u)
    for row in coefficients[::-1]:
        v = ((v * u) >> 16) + row[segment]
    return v


def unchecked(activation: Fields) -> list[bool]:
    """Whether it takes any result below the range, and any above."""
    if activation.name == "Table":
        return [bool(side) for side in activation.saturate]
    return [activation.name in ("Clip", "Tanh")] * 2


def activate(activation: Fields, results: Tensor) -> Tensor:
    r, (below, above) = results.values, unchecked(activation)
    outside = ((r < -LIMIT) & (not below)) | ((r > LIMIT) & (not above))
    match activation.name:
        case "LeakyRelu" | "Prelu":
            r = np.where(r >= 0, r, rescale(r * activation.slope, 15))
        case "Clip":
            r = r.clip(activation.low, activation.high)
        case "Table":
            n = r.clip(-32768, 32767) + 32768
            table = activation.coefficients.reshape(4, 64)
            r = horner(table, n >> 10, n % 1024 * 64 - 32768).clip(-LIMIT, LIMIT)
        case "Tanh":
            size = np.minimum(abs(r), 32767)
            v = horner(TANH, size >> 12, size % 4096 * 16 - 32768)
            r = np.where(r < 0, -v, v)
    return Tensor(r.clip(-32768, 32767), results.withheld | outside.any(-1))


# Streams.
def steps(op: Fields, n: int, extra: int) -> int:
    """The length of a layer whose shortest source has length `n`."""
    up, down = 1, 1
    if hasattr(op, "stride"):
        transposed = getattr(op, "transposed", False)
        up, down = (op.stride[1], 1) if transposed else (1, op.stride[1])
    elif hasattr(op, "factors"):
        up = op.factors[1]
    elif op.name == "Resize":
        down, _, up = op.grids[1]
    return max(0, (n * up + extra) // down) if n else 0


def widen(layer: Fields, source: Tensor, t: Array, results: Tensor) -> Tensor:
    """Sums in floats where a filter of tensor 0 reads a withheld place."""
    op = layer.op
    v = paired(np.where(source.withheld[..., None], t, source.values.astype(F32)))
    weights, channels = filters(op, v.shape[-1])
    s = np.zeros(results.values.shape, F32) + op.bias.astype(F32)
    d = np.zeros_like(s)
    for tap, here, there in joins(op, v, s):
        for weight, channel in zip(weights[:, tap].T, channels.T):
            s[there] += weight.astype(F32) * v[here][..., channel]
            d[there] += np.where(weight == 0, 0, abs(v[here][..., channel]))

    def rounded(s: Array) -> Tensor:
        r = np.rint(np.nan_to_num(np.ldexp(s, -op.shift)).clip(-32768, 32768))
        return Tensor(r.astype(np.int64), results.withheld)

    high, low = (activate(layer.activation, rounded(s + h * d)) for h in (0.5, -0.5))
    certain = np.isfinite(s) & (abs(high.values - low.values) <= 512)
    values = np.where(results.withheld[..., None], rounded(s).values, results.values)
    return Tensor(values, results.withheld & ~certain.all(-1))


# A sample's way through a model.
def mix(total: Array, matrix: Array, x: Array) -> Array:
    for channel, column in enumerate(matrix.reshape(-1, x.shape[-1]).T):
        total = total + column * x[..., channel, None]
    return total


def clip(x: Array, bounds: Array) -> Array:
    low, high = bounds.reshape(-1, 2).T
    clipped = np.where(x < low, low, np.where(x > high, high, x))
    return np.where(np.isinf(x) | (x == UNSEEN), x, clipped)


def need(t: Array) -> Array:
    """Over `MAX_EXPONENT` where no exponent is enough."""
    too_large = [~(np.ldexp(abs(t), -e) < LIMIT) for e in range(MAX_EXPONENT + 1)]
    return np.asarray(np.sum(too_large, 0))


def softmax(y: Array) -> Array:
    d = np.maximum(y - y.max(-1, keepdims=True), F32(-100))
    n, v = np.rint(d), np.zeros_like(d)
    for a in EXP2:
        v = v * (d - n) + a
    p = np.ldexp(v, np.nan_to_num(n).astype(int))
    return np.asarray(p / np.cumsum(p, -1)[..., -1:])


def one_pass(model: Fields, x: Array, t: Array, e: Array, floor: int = 0) -> Array:
    """The outputs at the exponents `e`, with NaN where they are withheld."""
    q = np.rint(np.ldexp(t, -e))
    fits = abs(q) <= LIMIT
    tensors = [Tensor(np.where(fits, q, 0).astype(np.int64), ~np.asarray(fits.all(-1)))]
    for index, layer in enumerate(model.layers):
        sources, shape = [tensors[n] for n in layer.sources], list(layer.shape)
        if model.extra.size:
            n = min(source.withheld.shape[2] for source in sources)
            sources = [source.at(np.arange(1), np.arange(n)) for source in sources]
            shape[1] = steps(layer.op, n, model.extra[index])
            if shape[1] == 0:
                return np.zeros((len(x), 1, 0, len(model.exit.scale)), F32)
        results = operate(layer.op, sources, shape, e)
        wide = layer.op.name in ("Conv", "Depthwise") and layer.sources == [0]
        if model.extra.size and wide and all(unchecked(layer.activation)):
            unrounded = np.where(x == UNSEEN, F32("nan"), t)
            results = widen(layer, sources[0], unrounded, results)
        tensors.append(activate(layer.activation, results))

    last, end = tensors[-1], model.exit
    y = np.ldexp(last.values.astype(F32) * end.scale, e) + end.offset
    if end.bypass.size:
        y = mix(y, end.bypass, x)
    withheld = last.withheld | ~np.isfinite(y).all(-1)
    withheld |= (abs(last.values) < floor).all(-1)
    if model.version == 1:
        for each in [withheld.copy()] + [tensor.withheld for tensor in tensors]:
            withheld |= each.any((1, 2), keepdims=True)
    y = softmax(y) if end.softmax else y
    return np.where(withheld[..., None], F32("nan"), y)


def passes(entry: Fields, t: Array) -> Iterator[tuple[int, int]]:
    """The exponent of each pass over one patch, and the least `|q|` that it gives."""
    first, trusted, bits = entry.passes
    t = t[need(t) <= MAX_EXPONENT]
    needs, octaves = need(t), np.maximum(0, np.frexp(t[t != 0])[1] - 1)
    top = needs.max(initial=0)
    e = min(top, first)
    while True:
        coarse = e > trusted and octaves.sum() < len(octaves) * (e + bits)
        yield e, 1 << bits if coarse else 0
        if e >= top:
            return
        wanted = needs[needs > e].min()
        e = min(top, wanted + (wanted - e) % 2)


def is_per_pixel(model: Fields) -> bool:
    def dense(op: Fields) -> bool:
        if op.name == "Conv":
            return bool(
                op.kernel + op.stride + op.pad + [op.groups] == [1] * 4 + [0, 0, 1]
            )
        return op.name in ("Add", "Multiply", "Identity")

    one_place = all(part.shape[:2] == [1, 1] for part in [model.entry, *model.layers])
    return one_place and not model.extra.size and all(dense(n.op) for n in model.layers)


def run(file: bytes, x: Array) -> tuple[Array, int]:
    """The output in the model's layout, and the number of samples with a withheld place."""
    model = load(file)
    entry, x = model.entry, x.astype(F32)
    height, _, channels = entry.shape
    if entry.last:
        x = x.reshape(len(x), height, -1, channels)
    else:
        x = np.moveaxis(x.reshape(len(x), channels, height, -1), 1, -1)
    x = clip(x, entry.clip) if entry.clip.size else x
    if entry.mix:
        t = mix(entry.offset, entry.scale, x)
    else:
        t = entry.offset + entry.scale * x

    if not entry.exponent:
        y = one_pass(model, x, t, np.array(0))
    elif model.version == 1 or is_per_pixel(model):
        largest = need(t).max((1, 2, 3), keepdims=True)
        y = one_pass(model, x, t, np.minimum(largest, MAX_EXPONENT))
    else:
        y = np.full((len(x), *model.layers[-1].shape), np.nan, F32)
        for one in (slice(n, n + 1) for n in range(len(x))):
            for e, floor in passes(entry, t[one]):
                found = one_pass(model, x[one], t[one], np.array(e), floor)
                y[one] = np.where(np.isnan(y[one]), found, y[one])
    missing = int(np.isnan(y).any((1, 2, 3)).sum())
    return y if model.exit.last else np.moveaxis(y, -1, 1), missing


def vectors(folder: Path) -> list[dict[str, str]]:
    """The rows of every table in `folder`."""
    tables = sorted(folder.glob("*.csv"))
    return [row for t in tables for row in csv.DictReader(t.read_text().splitlines())]


def agrees(folder: Path, row: dict[str, str]) -> bool:
    with np.errstate(all="ignore"):
        y, missing = run(
            (folder / row["model"]).read_bytes(), np.load(folder / row["input"])
        )
    digest = xxhash.xxh64_hexdigest(y.astype("<f4").tobytes())
    return (digest, missing) == (row["digest"], int(row["missing"]))


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    rows = vectors(folder)
    wrong = [row["input"] for row in rows if not agrees(folder, row)]
    if wrong or not rows:
        sys.exit(f"Of {len(rows)} vectors, these differ: {', '.join(wrong)}")
    print(f"The NumPy port gives all {len(rows)} digests.")


if __name__ == "__main__":
    main()
