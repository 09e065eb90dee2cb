"""Natural sort order, in which "sweep 2" precedes "sweep 10"."""

import re


def get_natural_sort_key(name: str) -> tuple[int | str, ...]:
    """Return a sort key that compares runs of digits as integers.

    Args:
        name: The name of a file or of a sweep.

    Returns:
        The parts of `name`: text at the even indices, and integers at the odd indices.
    """
    parts = re.split(r"(\d+)", name)
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))
