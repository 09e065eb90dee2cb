"""Lazy import of the third-party readers of binary formats."""

from types import ModuleType

import numpy as np

from cardiax._validation import import_optional


def import_reader(module_name: str) -> ModuleType:
    """Import a reader, or raise an `InputError` that says how to install it.

    Args:
        module_name: The module to import.
    """
    with np.printoptions():  # restores the print options, which importing pyABF changes
        return import_optional(module_name, "This format")
