"""A time after which no further batch of simulations is started."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


class DeadlineError(Exception):
    """The deadline passed before every batch had started."""


@contextmanager
def use_deadline(deadline: float) -> Iterator[None]:
    """Make `map_threaded` and `map_batched` on this thread raise `DeadlineError` after `deadline`.

    Args:
        deadline: A value of `time.monotonic`.
    """
    with _deadline.set(deadline):
        yield


def get_deadline() -> float:
    """Return the calling thread's deadline, which by default is infinite."""
    return _deadline.get()


def check_deadline(deadline: float) -> None:
    """Raise `DeadlineError` if `time.monotonic` has passed `deadline`."""
    if time.monotonic() > deadline:
        raise DeadlineError
