"""Padding arrays to a few common lengths, so that similar inputs share compiled code."""

from typing import Any

import numpy as np


def round_up_length(length: int) -> int:
    """Round a length up to a multiple of 32 or, from 512 on, by at most an eighth.

    Args:
        length: The unpadded length.
    """
    multiple = 1 << max(length.bit_length() - 4, 5)
    return -(-length // multiple) * multiple


def round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def round_down_to_power_of_two(count: int) -> int:
    """Return the largest power of two that does not exceed `count`.

    Args:
        count: A non-negative integer. The result for 0 is 1.
    """
    return 1 << max(count.bit_length() - 1, 0)


def pad_axis(values: Any, length: int, axis: int = 0, fill: float | None = None) -> np.ndarray:
    """Extend one axis of an array at its end.

    Args:
        values: The array.
        length: The length of `axis` in the result.
        axis: The axis to extend.
        fill: The value of the new entries. By default the last entry is repeated.
    """
    widths = [(0, 0)] * np.ndim(values)
    widths[axis] = (0, length - np.shape(values)[axis])
    if fill is None:
        return np.pad(values, widths, mode="edge")
    return np.pad(values, widths, constant_values=fill)
