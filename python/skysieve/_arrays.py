"""NumPy arrays of any float type and layout, as the float32 that the engine takes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]

FLOAT32 = np.dtype(np.float32)


def floats(array: ArrayLike, name: str, *, integers: bool = False) -> Floats:
    """Float32 in C order, with NaN where masked. It copies only if it must."""
    values = np.asarray(array)
    if values.dtype.kind not in ("fiub" if integers else "f"):
        raise TypeError(f"{name} has dtype {values.dtype}; give float32 or float64")
    flags = values.flags
    if not (values.dtype == FLOAT32 and flags.c_contiguous and flags.aligned):
        # A value too large for float32 becomes infinite, and so counts as missing.
        with np.errstate(over="ignore"):
            values = values.astype(FLOAT32, order="C")
    if isinstance(array, np.ma.MaskedArray) and array.mask.any():
        values = np.where(array.mask, np.float32("nan"), values)
    return values


def samples(array: ArrayLike, name: str) -> Floats | NDArray[np.int16]:
    """A stream's input: int16 counts as they are, and any other numbers as `floats`."""
    values = np.asarray(array)
    if values.dtype == np.int16 and not np.ma.is_masked(array):
        return np.require(values, requirements=("C", "A"))
    return floats(array, name, integers=True)
