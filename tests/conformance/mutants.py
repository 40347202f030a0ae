"""Breaks the NumPy port in each rule of the specification, and fails unless the kit notices.

A mutant is the port with one piece of its text replaced. It is caught if it runs, and gives another
digest or count for one of the kit's synthetic vectors. The built-in models take no part, since
retraining changes them.
"""

import contextlib
import sys
from pathlib import Path
from types import ModuleType

KIT = Path(__file__).parent

# What each mutant gets wrong, the port's text, and the mutant's.
# fmt: off
MUTANTS = [
    # The entry
    ("entry ties go away from zero", "q = np.rint(np.ldexp(t, -e))", "q = np.trunc(np.ldexp(t, -e) + np.copysign(0.5, t))"),
    ("entry ties go upward", "q = np.rint(np.ldexp(t, -e))", "q = np.floor(np.ldexp(t, -e) + 0.5)"),
    ("the entry takes 32767", "abs(q) <= LIMIT", "abs(q) <= LIMIT + 1"),
    ("the entry refuses 32766", "abs(q) <= LIMIT", "abs(q) < LIMIT"),
    ("the entry checks before rounding", "abs(q) <= LIMIT", "abs(np.ldexp(t, -e)) <= LIMIT"),
    ("the entry takes NaN", "abs(q) <= LIMIT", "~(abs(q) > LIMIT)"),
    ("the entry fuses its product and sum", "t = entry.offset + entry.scale * x", "t = (entry.offset + entry.scale * x.astype(float)).astype(F32)"),
    ("subnormal inputs are flushed", "x.astype(F32)\n", "np.where(abs(x) < 2.0**-126, 0, x).astype(F32)\n"),
    ("subnormal scales are flushed", "t = entry.offset + entry.scale * x", "t = entry.offset + entry.scale * (abs(entry.scale) >= 2.0**-126) * x"),
    ("a mix runs from right to left", "in enumerate(matrix.reshape(-1, x.shape[-1]).T):", "in list(enumerate(matrix.reshape(-1, x.shape[-1]).T))[::-1]:"),
    ("a mix fuses its products", "total + column * x[..., channel, None]", "(total + column * x[..., channel, None].astype(float)).astype(F32)"),
    ("an entry's mix adds its offset last", "mix(entry.offset, entry.scale, x)", "mix(0 * entry.offset, entry.scale, x) + entry.offset"),
    ("the clip has no lower bound", "np.where(x < low, low,", "np.where(x < low, x,"),
    ("the clip has no upper bound", "np.where(x > high, high, x)", "x"),
    ("the clip takes NaN", "np.where(x < low, low,", "np.where(~(x >= low), low,"),
    ("the clip takes infinities", "np.isinf(x) | (x == UNSEEN)", "x == UNSEEN"),
    ("the clip takes the marker", "np.isinf(x) | (x == UNSEEN)", "np.isinf(x)"),
    ("the clip leaves all huge values", "np.isinf(x) | (x == UNSEEN)", "abs(x) > 1e30"),
    ("channels always come last", "if entry.last:", "if True:"),
    # The exponent
    ("the need allows 32766", "-e) < LIMIT)", "-e) <= LIMIT)"),
    ("the need allows up to 2¹⁵", "-e) < LIMIT)", "-e) < 32768)"),
    ("the exponent stops at 47", "MAX_EXPONENT = 48", "MAX_EXPONENT = 47"),
    ("the exponent reaches 49", "MAX_EXPONENT = 48", "MAX_EXPONENT = 49"),
    ("a batch shares its exponent", "need(t).max((1, 2, 3), keepdims=True)", "need(t).max(keepdims=True)"),
    ("biases do not shrink", "op.bias >> exponent", "op.bias"),
    ("biases are truncated", "op.bias >> exponent", "np.sign(op.bias) * (abs(op.bias) >> exponent)"),
    ("biases are rounded", "op.bias >> exponent", "(op.bias + (1 << exponent >> 1)) >> exponent"),
    ("a bias's shift wraps at 32", "op.bias >> exponent", "op.bias >> exponent % 32"),
    ("a depthwise bias does not shrink", "op.bias >> exponent", "op.bias >> exponent * (op.name == 'Conv')"),
    # Rounding and sums
    ("rescaling truncates", "(total + (1 << shift >> 1)) >> shift", "total >> shift"),
    ("ties go downward", "(total + (1 << shift >> 1)) >> shift", "-((-total + (1 << shift >> 1)) >> shift)"),
    ("ties go away from zero", "(total + (1 << shift >> 1)) >> shift", "np.sign(total) * ((abs(total) + (1 << shift >> 1)) >> shift)"),
    ("ties go to even", "(total + (1 << shift >> 1)) >> shift", "np.rint(total / (1 << shift)).astype(int)"),
    ("a shift of 0 adds a half", "(1 << shift >> 1)", "(1 << max(shift - 1, 0))"),
    ("a filter rounds twice", "r = rescale(r, op.shift)", "r = rescale(rescale(r, op.shift // 2), op.shift - op.shift // 2)"),
    ("a filter sums in 32 bits", "r = rescale(r, op.shift)", "r = rescale(r.astype(np.int32).astype(int), op.shift)"),
    ("a filter saturates at 32 bits", "r = rescale(r, op.shift)", "r = rescale(r.clip(-(2**31), 2**31 - 1), op.shift)"),
    # Windows
    ("padding is one short", "- op.pad[n]", "- max(op.pad[n] - 1, 0)"),
    ("rows and columns swap their padding", "- op.pad[n]", "- op.pad[1 - n]"),
    ("dilation is ignored", "tap * op.dilation[n]", "tap"),
    ("rows are not dilated", "tap * op.dilation[n]", "tap * op.dilation[n] ** n"),
    ("a transposed kernel is flipped", "tap * op.dilation[n]", "(op.kernel[n] - 1 - tap if transposed else tap * op.dilation[n])"),
    ("taps go down before across", "np.ndindex(*op.kernel)", "(at[::-1] for at in np.ndindex(*op.kernel[::-1]))"),
    ("sources join in reverse", "for source in sources], -1)", "for source in sources[::-1]], -1)"),
    ("groups are interleaved", "np.arange(count) // (count // op.groups)", "np.arange(count) % op.groups"),
    ("depthwise weights go by channel", "op.weights.reshape(taps, -1).T", "op.weights.reshape(-1, taps)"),
    ("a max pool pads with zeros", "r -= 32768", "pass"),
    ("an average counts its padding", "count[there] += 1", "count += 1"),
    ("an average divides exactly", "rescale((1 << 31) // count * r, 31 - op.gain)", "((r << op.gain + 1) + count) // (2 * count)"),
    ("an average's factor is rounded up", "(1 << 31) // count * r", "-(-(1 << 31) // count) * r"),
    ("an average rounds before its gain", "r, 31 - op.gain)", "r, 31) << op.gain"),
    # The other operators
    ("a sum swaps its weights", "a.values * op.weights[0::2] + b.values *", "b.values * op.weights[0::2] + a.values *"),
    ("a sum rounds each term", "rescale(total, op.shift)", "rescale(a.values * op.weights[0::2], op.shift) + rescale(b.values * op.weights[1::2], op.shift)"),
    ("a product truncates", "rescale(a.values * b.values, op.shift)", "a.values * b.values >> op.shift"),
    ("a product repeats its first row", "a.values * b.values,", "a.values * b.values[:, :1],"),
    ("a product repeats its first column", "a.values * b.values,", "a.values * b.values[:, :, :1],"),
    ("a product repeats its first channel", "a.values * b.values,", "a.values * b.values[..., :1],"),
    ("upsampling tiles", "a.at(rows // op.factors[0],", "a.at(rows % a.values.shape[1],"),
    ("depth goes to space in CRD order", "* len(channels) + channels", "+ channels * down * across"),
    ("depth goes down before across", "(rows % down * across)[:, None] + columns % across", "(rows % down)[:, None] + columns % across * down"),
    ("a pad cannot crop", "- op.before[axis]", "- max(op.before[axis], 0)"),
    ("the start's mirror repeats the edge", "p < 0, -p,", "p < 0, -p - 1,"),
    ("the end's mirror repeats the edge", "2 * (n - 1) - p", "2 * n - 1 - p"),
    ("a mirror reflects again", "p = np.where(p < 0, -p, np.where(p >= n, 2 * (n - 1) - p, p))", "p = n - 1 - abs(p % max(2 * n - 2, 1) - n + 1)"),
    ("a wrap goes round once", "p %= n", "p = np.where(p < 0, p + n, np.where(p >= n, p - n, p))"),
    ("a zero border repeats the edge", "out.values *= np.outer(*inside)[..., None]", "pass"),
    ("a resize extrapolates at the start", "+ start).clip(0,", "+ start).clip(-divisor,"),
    ("a resize rounds its share", "(p % divisor << 14) // divisor", "((p % divisor << 14) + divisor // 2) // divisor"),
    ("a nearest resize rounds", "i, f = p // divisor,", "i, f = (p + divisor // 2 * (1 - op.linear)) // divisor,"),
    ("a resize truncates its corner weight", "w = rescale(fy * fx, 14)", "w = fy * fx >> 14"),
    ("a resize rounds each term", "rescale(np.sum(terms, 0), 14)", "rescale(np.array(terms), 14).sum(0)"),
    # Activations
    ("results may be −32767", "(r < -LIMIT)", "(r < -LIMIT - 1)"),
    ("results may be 32767", "(r > LIMIT)", "(r > LIMIT + 1)"),
    ("results may not be −32766", "(r < -LIMIT)", "(r <= -LIMIT)"),
    ("results may not be 32766", "(r > LIMIT)", "(r >= LIMIT)"),
    ("a leaky ReLU takes any negative result", "& (not below)", "& (not below and activation.name != 'LeakyRelu')"),
    ("a clip is checked", '("Clip", "Tanh")', '("Tanh",)'),
    ("tanh is checked", '("Clip", "Tanh")', '("Clip",)'),
    ("a PReLU is not checked", '("Clip", "Tanh")', '("Clip", "Tanh", "Prelu")'),
    ("a table swaps its sides", "in activation.saturate]", "in activation.saturate[::-1]]"),
    ("a table is always checked", "[bool(side) for", "[False for"),
    ("a table is never checked", "[bool(side) for", "[True for"),
    ("a slope truncates", "rescale(r * activation.slope, 15)", "r * activation.slope >> 15"),
    ("a PReLU takes the larger", "np.where(r >= 0, r, rescale(r * activation.slope, 15))", "np.maximum(r, rescale(r * activation.slope, 15)) if np.all(activation.slope >= 0) else np.maximum(r, rescale(r * abs(activation.slope), 15))"),
    ("a clip has no floor", "r.clip(activation.low,", "r.clip(-LIMIT,"),
    ("a clip has no ceiling", "activation.low, activation.high)", "activation.low, LIMIT)"),
    ("a clip sees 16 bits", "r.clip(activation.low,", "r.astype(np.int16).astype(int).clip(activation.low,"),
    ("a table's input stays in range", "n = r.clip(-32768, 32767)", "n = r.clip(-LIMIT, LIMIT)"),
    ("a table's value may leave the range", "- 32768).clip(-LIMIT, LIMIT)", "- 32768)"),
    ("a table lacks its cubes", "horner(table, n >> 10", "horner(table[:3], n >> 10"),
    ("Horner's steps round", "((v * u) >> 16)", "rescale(v * u, 16)"),
    ("Horner's steps truncate", "((v * u) >> 16)", "np.sign(v * u) * (abs(v * u) >> 16)"),
    ("tanh is the true one", "r = np.where(r < 0, -v, v)", "r = np.rint(32767 * np.tanh(r / 6144)).astype(int).clip(-LIMIT, LIMIT)"),
    ("tanh sees 16 bits", "np.minimum(abs(r), 32767)", "abs(r) % 32768"),
    # Withheld places
    ("a window reads no withheld place", "out.withheld[there] |= source.withheld[here]", "pass"),
    ("only a first source is withheld", "for source in sources:\n        for _, here", "for source in sources[:1]:\n        for _, here"),
    ("a pool reads no withheld place", "out.withheld[there] |= source.withheld[here]", "out.withheld[there] |= source.withheld[here] & ('Pool' not in op.name)"),
    ("a zero weight reads no place", "for _, here, there in taps:\n            out.withheld", "for tap, here, there in taps:\n            if op.name != 'Conv' or op.weights.reshape(len(op.bias), len(taps), -1)[:, tap].any(): out.withheld"),
    ("the gaps of a dilated window are read", "for _, here, there in taps:\n            out.withheld", "for _, here, there in joins(Fields(**vars(op) | {'kernel': [(k - 1) * d + 1 for k, d in zip(op.kernel, op.dilation)], 'dilation': [1, 1]}), first, r):\n            out.withheld"),
    ("a sum's second source is never withheld", "op.shift), a.withheld | b.withheld)", "op.shift), a.withheld | (b.withheld & False))"),
    ("a product's second source is never withheld", "product, a.withheld | b.withheld", "product, a.withheld"),
    ("a zero border reads the edge", "out.withheld &= np.outer(*inside)", "pass"),
    ("a resize always reads the next place", "i + (f > 0)", "np.minimum(i + op.linear, n - 1)"),
    ("a resize reads one corner", "for corner in corners], 0)", "for corner in corners[:1]], 0)"),
    ("one entry channel withholds no place", "fits.all(-1)", "fits.any(-1)"),
    ("one result withholds no place", "outside.any(-1)", "outside.all(-1)"),
    ("version 1 withholds places", "if model.version == 1:\n        for", "if False:\n        for"),
    ("version 1 ignores what no output reads", "+ [tensor.withheld for tensor in tensors]", ""),
    ("version 2 withholds samples", "if model.version == 1:\n        for", "if True:\n        for"),
    ("places are counted", ".any((1, 2, 3)).sum()", ".any(-1).sum()"),
    # The exit
    ("the exit fuses its product and sum", "y = np.ldexp(last.values.astype(F32) * end.scale, e) + end.offset", "y = (np.ldexp(last.values * end.scale, e) + end.offset).astype(F32)"),
    ("the exit's offset grows with the exponent", "* end.scale, e) + end.offset", "* end.scale + end.offset, e)"),
    ("subnormal outputs are flushed", "if end.bypass.size:", "y = y * (abs(y) >= 2.0**-126)\n    if end.bypass.size:"),
    ("the bypass is summed first", "y = mix(y, end.bypass, x)", "y = y + mix(0 * y, end.bypass, x)"),
    ("the bypass reads inputs before the clip", "x = clip(x, entry.clip) if entry.clip.size else x\n    if entry.mix:", "if entry.clip.size:\n        t = entry.offset + entry.scale * clip(x, entry.clip)\n    elif entry.mix:"),
    ("infinite outputs are given", "last.withheld | ~np.isfinite(y).all(-1)", "last.withheld | np.isnan(y).any(-1)"),
    ("outputs always have channels last", "y if model.exit.last else", "y if True else"),
    ("softmax uses the true power", "p = np.ldexp(v, np.nan_to_num(n).astype(int))", "p = np.exp2(d)"),
    ("softmax has no least logit", "F32(-100)", "F32(-125)"),
    ("softmax splits at the floor", "n, v = np.rint(d),", "n, v = np.floor(d),"),
    ("softmax fuses its steps", "v = v * (d - n) + a", "v = (v.astype(float) * (d - n) + a).astype(F32)"),
    ("softmax sums from the right", "np.cumsum(p, -1)", "np.cumsum(p[..., ::-1], -1)"),
    ("softmax multiplies by a reciprocal", "p / np.cumsum(p, -1)[..., -1:]", "p * (1 / np.cumsum(p, -1)[..., -1:])"),
    # Passes
    ("a patch has one pass", "e = min(top, first)", "e = top"),
    ("the first pass is always at `first`", "e = min(top, first)", "e = first"),
    ("the first pass is always at 0", "e = min(top, first)", "e = 0"),
    ("a pixel has passes", "model.version == 1 or is_per_pixel(model)", "model.version == 1"),
    ("missing values are surveyed", "t = t[need(t) <= MAX_EXPONENT]", "t = t.ravel()"),
    ("passes rise by one", "wanted + (wanted - e) % 2", "wanted"),
    ("no pass is skipped", "wanted + (wanted - e) % 2", "e + 2"),
    ("a pass may exceed the top", "min(top, wanted + (wanted - e) % 2)", "wanted + (wanted - e) % 2"),
    ("the last pass wins", "np.where(np.isnan(y[one]), found, y[one])", "np.where(np.isnan(found), y[one], found)"),
    ("the trusted exponent is coarse", "e > trusted and", "e >= trusted and"),
    ("no pass is coarse", "e > trusted and", "False and"),
    ("a bright patch is coarse too", "octaves.sum() < len(octaves) * (e + bits)", "True"),
    ("a patch just bright enough is coarse", "octaves.sum() <", "octaves.sum() <="),
    ("zeros count in a patch's brightness", "np.frexp(t[t != 0])", "np.frexp(t)"),
    ("values below 1 do not count", "t[t != 0]", "t[abs(t) >= 1]"),
    ("values below 1 have negative octaves", "np.maximum(0, np.frexp(t[t != 0])[1] - 1)", "np.frexp(t[t != 0])[1] - 1"),
    ("a coarse pass needs every channel", "< floor).all(-1)", "< floor).any(-1)"),
    ("a coarse pass needs more than its floor", "< floor).all(-1)", "< floor + (floor > 0)).all(-1)"),
    # Streams
    ("a length is rounded up", "(n * up + extra) // down", "-((n * up + extra) // -down)"),
    ("extra steps are added after the stride", "(n * up + extra) // down", "n * up // down + extra // down"),
    ("a longer source is cut at its start", "source.at(np.arange(1), np.arange(n))", "source.at(np.arange(1), np.arange(-n, 0))"),
    ("no layer is wide", "model.extra.size and wide and", "False and"),
    ("a patch has wide layers", "model.extra.size and wide and", "wide and"),
    ("a depthwise layer is not wide", 'layer.op.name in ("Conv", "Depthwise") and', 'layer.op.name == "Conv" and'),
    ("a checked layer is wide", "and all(unchecked(layer.activation))", ""),
    ("a wide layer takes the marker", 'np.where(x == UNSEEN, F32("nan"), t)', "t"),
    ("a wide layer rounds its values", 'np.where(x == UNSEEN, F32("nan"), t)', 'np.where(x == UNSEEN, F32("nan"), np.rint(t))'),
    ("a wide layer rounds no value", "np.where(source.withheld[..., None], t, source.values.astype(F32))", "t"),
    ("a wide layer sums in doubles", "s = np.zeros(results.values.shape, F32)", "s = np.zeros(results.values.shape)"),
    ("a wide layer sums in the order of its taps", "reversed(taps) if transposed else taps", "taps"),
    ("a wide layer truncates", "r = np.rint(np.nan_to_num(", "r = np.floor(np.nan_to_num("),
    ("a wide layer takes infinite sums", "np.isfinite(s) &", "~np.isnan(s) &"),
    ("a wide layer is never uncertain", "<= 512", "<= 65536"),
    ("a wide layer allows less", "<= 512", "< 512"),
    ("a wide layer allows more", "<= 512", "<= 513"),
    ("a zero weight is uncertain", "np.where(weight == 0, 0,", "np.where(False, 0,"),
    ("uncertainty ignores the activation", "activate(layer.activation, rounded(s + h * d))", "rounded(s + h * d)"),
]
# fmt: on


def port(source: str) -> ModuleType:
    module = sys.modules["port"] = ModuleType("port")
    exec(source, vars(module))  # noqa: S102
    return module


def main() -> None:
    source = (KIT / "port.py").read_text()
    true = port(source)
    rows = [row for row in true.vectors(KIT) if "/" not in row["model"]]
    if not all(true.agrees(KIT, row) for row in rows):
        sys.exit("The port itself fails the kit.")
    failures = []
    for fault, right, wrong in MUTANTS:
        if source.count(right) != 1:
            failures.append(
                f"{fault}: the port has {right!r} {source.count(right)} times"
            )
            continue
        mutant = port(source.replace(right, wrong))
        for row in rows:
            # A mutant that cannot take a vector's shapes shows nothing about the vector.
            with contextlib.suppress(ValueError, IndexError):
                if not mutant.agrees(KIT, row):
                    rows.sort(key=lambda each: each is not row)
                    break
        else:
            failures.append(f"{fault}: it passes every vector")
    if failures:
        sys.exit("\n".join(failures))
    print(
        f"The kit's {len(rows)} synthetic vectors catch all {len(MUTANTS)} wrong ports."
    )


if __name__ == "__main__":
    main()
