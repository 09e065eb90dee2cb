"""Argument checks. Each raises an `InputError` that names the argument and its value."""

import difflib
import importlib
import math
import numbers
from collections.abc import Collection
from types import ModuleType
from typing import Any

import numpy as np

from cardiax.errors import InputError

MIN_CYCLE_LENGTH_MS = 5.0


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    """Reject a `name` that is not in `known`, and suggest the closest match.

    Args:
        kind: What `name` names, such as "parameter".
        name: The value to check.
        known: The valid values.
    """
    if name not in known:
        matches = difflib.get_close_matches(str(name), list(known), n=1)
        hint = f" Did you mean {matches[0]!r}?" if matches else ""
        raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def require_positive(**values: float | None) -> None:
    """Reject any keyword argument that is neither None nor a positive, finite number."""
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be a positive, finite number, not {value}.")


def require_cycle_in_milliseconds(**values: float) -> None:
    """Reject any keyword argument that is too short for the interval between two beats in ms."""
    for name, value in values.items():
        if value < MIN_CYCLE_LENGTH_MS:
            raise InputError(
                f"{name} is {value:g} ms, under the minimum of {MIN_CYCLE_LENGTH_MS:g} ms. All "
                "times are in ms, so multiply seconds by 1000."
            )


def require_non_negative(**values: float | None) -> None:
    """Reject any keyword argument that is negative or not finite. None is accepted."""
    for name, value in values.items():
        if value is not None and not 0 <= value < math.inf:
            raise InputError(f"{name} must be a finite number from 0 up, not {value}.")


def require_probability(**values: float) -> None:
    """Reject any keyword argument that is not strictly between 0 and 1."""
    for name, value in values.items():
        if not 0 < value < 1:
            raise InputError(f"{name} must lie between 0 and 1, such as 0.95, not {value}.")


def require_count(name: str, value: int, low: int, high: int) -> None:
    """Reject a `value` that is not an integer in a closed interval.

    Args:
        name: The argument's name in the message.
        value: The value to check.
        low, high: The smallest and the largest valid value.
    """
    if not isinstance(value, numbers.Integral) or not low <= value <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value}.")


def require_increasing(name: str, values: np.ndarray, *, strict: bool = True) -> None:
    """Reject a vector that is not sorted in increasing order.

    Args:
        name: The argument's name in the message.
        values: A vector of finite numbers.
        strict: Whether equal neighbors are rejected too.
    """
    is_unordered = values[1:] <= values[:-1] if strict else values[1:] < values[:-1]
    if is_unordered.any():
        index = int(is_unordered.argmax())
        remedy = "Sort them and drop repeats" if strict else "Sort them"
        raise InputError(
            f"{name} must increase, but {values[index + 1]:.10g} follows {values[index]:.10g} at "
            f"sample {index + 2}. {remedy}."
        )


def to_float_array(name: str, values: Any) -> np.ndarray:
    """Convert an argument to float64, with NaN for masked entries.

    Args:
        name: The argument's name in the message.
        values: Its value.
    """
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error}).") from error


def to_finite_array(name: str, values: Any) -> np.ndarray:
    """Convert an argument to float64, and reject NaN and infinity.

    Args:
        name, values: As in `to_float_array`.
    """
    array = to_float_array(name, values)
    if not np.isfinite(array).all():
        index = np.argmin(np.isfinite(array))
        raise InputError(
            f"{name} is {'NaN' if np.isnan(array.flat[index]) else 'infinite'} at sample "
            f"{index + 1}, and must be finite. Remove that sample or fill it in."
        )
    return array


def to_finite_vector(name: str, values: Any) -> np.ndarray:
    """Convert an argument to a one-dimensional, finite float64 array.

    Args:
        name, values: As in `to_float_array`.
    """
    array = to_finite_array(name, values)
    if array.ndim != 1:
        raise InputError(f"{name} must be one-dimensional, not of shape {array.shape}.")
    return array


def import_optional(name: str, purpose: str) -> ModuleType:
    """Import a package of the extra `all`, or raise an error that says how to install it.

    Args:
        name: The module to import.
        purpose: The subject of the message, such as "Reading a model file".
    """
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise InputError(
            f"{purpose} needs the package {package}. Run `pip install {package}`, or for every "
            'optional package `pip install ".[all]"` in the directory of cardiax\'s source.'
        ) from error
