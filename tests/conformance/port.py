"""A port of the engine to NumPy that follows docs/arithmetic.md and shares no code with it.

Run it to check that the page still specifies every bit of the conformance kit.
"""

import csv
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Array = NDArray[Any]
LIMIT = 32766
TANH = np.array(
    [
        [10535, 24956, 30510, 32157, 32605, 32725, 32756, 32765],
        [19584, 9179, 2907, 807, 216, 58, 15, 5],
        [-4185, -4664, -1803, -527, -140, -41, -7, -6],
        [-1951, 942, 690, 229, 65, 15, 9, 1],
        [957, 212, -156, -71, -21, 2, -10, 0],
    ]
)


class Reader:
    """The fields of a model, in order."""

    def __init__(self, file: bytes) -> None:
        checksum = int.from_bytes(file[-4:], "little")
        if file[:6] != b"SIEV\x01\x00" or zlib.crc32(file[:-4]) != checksum:
            raise ValueError("not a whole model of version 1")
        self.bytes = iter(file[6:-4])

    def number(self) -> int:
        byte = next(self.bytes)
        return byte if byte < 128 else byte - 128 + (self.number() << 7)

    def numbers(self, count: int) -> list[int]:
        return [self.number() for _ in range(count)]

    def array(self, kind: str) -> Array:
        return np.frombuffer(
            bytes(next(self.bytes) for _ in range(self.number())), kind
        )


def mix(total: Array, matrix: Array, x: Array) -> Array:
    for channel, column in enumerate(matrix.reshape(-1, x.shape[-1]).T):
        total = total + column * x[..., channel, None]
    return total


def rescale(total: Array, shift: int) -> Array:
    return np.asarray((total + (1 << shift >> 1)) >> shift)


def joins(
    window: list[int], source: Array, output: Array, transposed: bool
) -> Iterator[tuple[int, Any, Any]]:
    """Each tap's number, with the places in the source and the output that it joins."""

    def axis(n: int, tap: int) -> list[Array]:
        near, far = (source, output) if transposed else (output, source)
        steps = np.arange(near.shape[1 + n])
        reached = steps * window[2 + n] + tap - window[4 + n]
        inside = (reached >= 0) & (reached < far.shape[1 + n])
        return [reached[inside], steps[inside]][:: -1 if transposed else 1]

    for tap, (row, column) in enumerate(np.ndindex(*window[:2])):
        places = zip(axis(0, row), axis(1, column))
        here, there = (np.s_[:, rows[:, None], columns] for rows, columns in places)
        yield tap, here, there


def operator(file: Reader, tensors: list[Array], exponent: Array) -> Array:
    sources = [tensors[n] for n in file.numbers(file.number())]
    first = sources[0]
    r = np.zeros((len(first), *file.numbers(3)), np.int64)
    match file.number():
        case 0:
            window, transposed = file.numbers(6), bool(file.number())
            weights = file.array("<i2").reshape(r.shape[-1], window[0] * window[1], -1)
            r += file.array("<i4") >> exponent
            even = [np.pad(s, [(0, 0)] * 3 + [(0, s.shape[-1] % 2)]) for s in sources]
            joined = np.concatenate(even, -1)
            for tap, here, there in joins(window, first, r, transposed):
                r[there] += joined[here] @ weights[:, tap].T
            return rescale(r, file.number())
        case 1:
            a, b = file.array("<i2").reshape(-1, 2).T
            return rescale(first * a + sources[1] * b, file.number())
        case 2:
            return first
        case 3:
            r -= 32768
            for _, here, there in joins(file.numbers(6), first, r, False):
                r[there] = np.maximum(r[there], first[here])
            return r
        case _:
            return first.repeat(file.number(), 1).repeat(file.number(), 2)


def tanh(r: Array) -> Array:
    size = np.minimum(abs(r), 32767)
    u, v = size % 4096 * 16 - 32768, np.zeros_like(r)
    for row in TANH[::-1]:
        v = ((v * u) >> 16) + row[size >> 12]
    return np.where(r < 0, -v, v)


def each(holds: Array) -> Array:
    """Whether it holds all over each sample."""
    return np.asarray(holds.all((1, 2, 3)))


def run(model: bytes, x: Array) -> tuple[Array, int]:
    """The output in the model's layout, and the number of missing samples."""
    file = Reader(model)
    file.array("u1")
    height, width, channels, last, mixed, scaled = file.numbers(6)
    if last:
        x = x.reshape(-1, height, width, channels)
    else:
        x = np.moveaxis(x.reshape(-1, channels, height, width), 1, -1)
    scale, offset = file.array("<f4"), file.array("<f4")
    t = mix(offset, scale, x) if mixed else offset + scale * x
    exponent = np.zeros((len(x), 1, 1, 1), np.int64)
    if scaled:
        peak = abs(t).max((1, 2, 3), keepdims=True)
        exponent += sum(np.ldexp(peak, -e) >= LIMIT for e in range(48))
    t = np.rint(np.ldexp(t, -exponent))
    good, tensors = each(abs(t) <= LIMIT), [t.astype(np.int64)]

    for _ in range(file.number()):
        r, activation = operator(file, tensors, exponent), file.number()
        if activation == 2:
            r = tanh(r)
        good &= each(abs(r) <= LIMIT)
        if activation == 1:
            r = np.maximum(r, (r * (file.number() // 2) + (1 << 14)) >> 15)
        tensors.append(r)

    last = file.number()
    scale, offset, bypass = (file.array("<f4") for _ in range(3))
    y = np.ldexp(tensors[-1].astype(np.float32) * scale, exponent) + offset
    if bypass.size:
        y = mix(y, bypass, x)
    good &= each(np.isfinite(y))
    y[~good] = np.nan
    return y if last else np.moveaxis(y, -1, 1), int((~good).sum())


def main() -> None:
    kit = Path(__file__).parent
    np.seterr(all="ignore")
    rows = list(csv.DictReader((kit / "digests.csv").read_text().splitlines()))
    for row in rows:
        y, missing = run((kit / row["model"]).read_bytes(), np.load(kit / row["input"]))
        digest = xxhash.xxh64_hexdigest(y.astype("<f4").tobytes())
        if (digest, missing) != (row["digest"], int(row["missing"])):
            sys.exit(f"{row['model']}: digest {digest}, with {missing} missing")
    print(f"The NumPy port gives all {len(rows)} digests.")


if __name__ == "__main__":
    main()
