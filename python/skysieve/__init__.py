"""Separates microwave sky maps into CMB and Galactic emission with neural networks.

Each function is the command of its name, and each keyword the option of its name.
"""

from ._native import VERSION as __version__
from ._native import (
    AssumptionWarning,
    Error,
    FormatError,
    ImplausibleError,
    MismatchError,
    OverwriteError,
    UnstatedError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._analyses import Table, regions, spectra
    from ._clean import clean, validate
    from ._commands import demo, inspect, plot, quantize, simulate, train
    from ._maps import Cleaned, Component, Map, Picture
    from ._model import Model, Stream, digest
    from ._study import study
else:
    # The `skysieve` command imports this package too, and should not wait for NumPy.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'skysieve' has no attribute {name!r}")
        from . import _analyses, _clean, _commands, _maps, _model, _study

        modules = (_analyses, _clean, _commands, _maps, _model, _study)
        globals()[name] = next(vars(m)[name] for m in modules if name in vars(m))
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AssumptionWarning",
    "Cleaned",
    "Component",
    "Error",
    "FormatError",
    "ImplausibleError",
    "Map",
    "MismatchError",
    "Model",
    "OverwriteError",
    "Picture",
    "Stream",
    "Table",
    "UnstatedError",
    "__version__",
    "clean",
    "demo",
    "digest",
    "inspect",
    "plot",
    "quantize",
    "regions",
    "simulate",
    "spectra",
    "study",
    "train",
    "validate",
]
