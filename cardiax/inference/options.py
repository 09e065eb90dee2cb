"""The options that every fitting method takes."""

from os import PathLike
from typing import TypedDict

from cardiax.inference.checkpoint import Checkpoint


class Options(TypedDict, total=False):
    """The keyword arguments that every method also takes.

    Attributes:
        max_simulations, max_seconds: Stop at about this limit, and return the draws so far.
        checkpoint: A file to save progress in, and to resume from if it exists. It is removed
            when the run is complete.
        device: "cpu" or "gpu". By default a GPU is used only for large populations.
        progress: Show progress: as a bar in a terminal or a notebook, and otherwise as a line on
            standard error every 30 s.
    """

    max_simulations: float | None
    max_seconds: float | None
    checkpoint: str | PathLike[str] | Checkpoint | None
    device: str | None
    progress: bool | None
