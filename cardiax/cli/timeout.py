"""The end of a command whose preparation alone exceeds its `--max-seconds`."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from cardiax.cli.options import ExitStatus


@contextmanager
def exit_unless_started(checkpoint_path: Path, start_time: float, timeout: float) -> Iterator[None]:
    """End the process if the fit has not saved its first step after `timeout` seconds.

    A compilation cannot be interrupted, so an exception would come too late. Nothing is lost:
    there is no result yet, and the disk cache is written atomically.

    Args:
        checkpoint_path: The fit's checkpoint, which exists from its first step on.
        start_time: The command's start, by `time.monotonic`.
        timeout: Counted from `start_time`. It may be infinite.
    """

    def watch_checkpoint() -> None:
        remaining_seconds = start_time + timeout - time.monotonic()
        if not is_finished.wait(remaining_seconds) and not checkpoint_path.exists():
            click.echo(
                "Error: Loading and compiling the model and its first simulations took more "
                f"than {timeout:.0f} s, so there is no fit yet. Give a larger --max-seconds.",
                err=True,
            )
            os._exit(ExitStatus.BAD_INPUT.value)

    is_finished = threading.Event()
    if math.isfinite(timeout):
        threading.Thread(target=watch_checkpoint, daemon=True).start()
    try:
        yield
    finally:
        is_finished.set()
