"""Models, and running them on arrays and streams."""

import json
from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from . import _native
from ._arrays import Floats, floats, samples
from ._maps import File


class Model:
    """A checked model that has passed its self-test. Threads may share it."""

    def __init__(self, file: "bytes | _native.Model") -> None:
        """Opens the bytes of a `.sieve` file; `load` takes a name or a path."""
        if not isinstance(file, bytes | _native.Model):
            raise TypeError(
                "Model takes a file's bytes; Model.load takes a name or a path"
            )
        self._native = (
            _native.Model.from_bytes(file) if isinstance(file, bytes) else file
        )

    @classmethod
    def load(cls, name_or_path: File, *, kernel: str | None = None) -> "Model":
        """Opens a built-in model or a `.sieve` file, by default on the fastest kernel."""
        return cls(_native.Model.load(name_or_path, kernel))

    def run(
        self,
        array: ArrayLike,
        *,
        out: Floats | None = None,
        threads: int | None = None,
        on: str | None = None,
        baud: int | None = None,
    ) -> Floats:
        """Runs a batch in the ONNX graph's own layout, and returns float32.

        Outputs that depend on a value that is masked, NaN, UNSEEN or out of range are NaN.
        A stream model takes any length along time, and integers too. `out` takes the
        result in place of a new array. `on` names a board or a serial port to run on.
        """
        if on is None and baud is not None:
            raise TypeError("baud is the rate of the serial port that `on` names")
        convert = samples if self._native.is_stream() else floats
        board = None if on is None else (on, baud)
        return self._native.run(convert(array, "the array"), out, threads, board)

    def stream(self) -> "Stream":
        """Starts a batch of signals that come in pieces, if this is a stream model."""
        return Stream(self)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What `inspect` reports: its name, shapes, size, bands and recipe."""
        return dict(json.loads(self._native.facts()))

    @property
    def kernel(self) -> str:
        """The kernel that runs it. All give the same bits."""
        return self._native.kernel()

    def __bytes__(self) -> bytes:
        return self._native.to_bytes()

    def __reduce__(self) -> tuple[type["Model"], tuple[bytes]]:
        # The file itself, since the other machine may have neither the path nor the kernel.
        return type(self), (bytes(self),)

    def __repr__(self) -> str:
        name, takes, gives = (self.facts[key] for key in ("name", "input", "output"))
        return f"<Model {name!r}: {takes} to {gives} on {self.kernel}>"


class Stream:
    """A batch of signals on their way through a stream model, for one thread at a time.

    However the signals are cut, the outputs joined along time have the bits of one `run`.
    """

    def __init__(self, model: Model) -> None:
        self._native = _native.Stream(model._native)

    @property
    def latency(self) -> int:
        """By how many input steps the outputs lag."""
        return self._native.latency()

    def feed(self, piece: ArrayLike, *, threads: int | None = None) -> Floats:
        """Takes the next steps of every signal, and returns the outputs that they settle.

        Both are in the ONNX graph's own layout, such as `[batch, channel, time]`.
        """
        return self._native.feed(samples(piece, "the piece"), threads)

    def finish(self) -> Floats:
        """Ends the signals and returns their last outputs. A later piece starts new ones."""
        return self._native.finish()


def loaded(model: Model | File) -> _native.Model:
    """The Rust object of a model, of a built-in model's name or of a path."""
    return (model if isinstance(model, Model) else Model.load(model))._native


def digest(array: ArrayLike) -> str:
    """The digest that `skysieve run` prints for this output. Equal digests mean equal bits."""
    return _native.digest(floats(array, "the array"))
