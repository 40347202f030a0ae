"""Where the library's notes go: information to the log, and assumptions to warnings."""

import logging
import sys
import warnings
from types import FrameType

from ._native import AssumptionWarning


def log(text: str) -> None:
    logging.getLogger("skysieve").info("%s", text)


def warn(text: str) -> None:
    """Warns at the caller's line: the first outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, AssumptionWarning, stacklevel=level)
