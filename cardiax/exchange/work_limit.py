"""A deterministic limit on the work of third-party code, counted in function calls."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from cardiax.errors import InputError


class _CallLimitExceeded(BaseException):
    """Not an `Exception`, so that the interrupted code does not handle it."""


@contextmanager
def limit_function_calls(max_call_count: int, message: str) -> Iterator[None]:
    """Interrupt a block once the calling thread has made too many calls of Python functions.

    Args:
        max_call_count: The limit.
        message: The message of the `InputError` that is then raised.
    """
    call_counter = count()

    def count_call(frame: Any, event: str, argument: Any) -> None:
        if event == "call" and next(call_counter) == max_call_count:
            raise _CallLimitExceeded

    previous_profiler = sys.getprofile()
    sys.setprofile(count_call)
    try:
        yield
    except _CallLimitExceeded:
        raise InputError(message) from None
    finally:
        sys.setprofile(previous_profiler)
