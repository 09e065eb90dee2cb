"""Showing a run's progress: as a bar in a terminal or a notebook, and otherwise as plain lines."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

type ReportProgress = Callable[[str, float, int], None]
"""Takes the stage's label, the fraction of it that is done, and the simulations so far."""

BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
LINE_INTERVAL_SECONDS = 30


class _ProgressBar(tqdm):
    """A bar with a lock of its own. That of `tqdm` would start a helper process."""


_ProgressBar.set_lock(threading.RLock())


def is_interactive() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


@contextmanager
def show_progress(requested: bool | None) -> Iterator[ReportProgress]:
    """Yield a function that reports on standard error.

    Args:
        requested: As `progress` in `Options`.
    """
    has_bar = requested is not False and is_interactive()
    start_time = time.monotonic()
    next_line_seconds = 0 if requested else LINE_INTERVAL_SECONDS

    def report_progress(label: str, fraction: float, simulation_count: int) -> None:
        nonlocal next_line_seconds
        simulations = f"{simulation_count:,} simulations"
        seconds = time.monotonic() - start_time
        if has_bar:
            bar.n = fraction
            bar.set_postfix_str(simulations, refresh=False)
            bar.set_description_str(label)
        elif requested is not False and seconds >= next_line_seconds:
            next_line_seconds = seconds + LINE_INTERVAL_SECONDS
            print(f"{label}: {fraction:.0%}, {seconds:.0f} s, {simulations}", file=sys.stderr)

    with _ProgressBar(total=1, disable=not has_bar, leave=False, bar_format=BAR_FORMAT) as bar:
        yield report_progress
