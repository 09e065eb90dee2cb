"""The disk cache of an imported model's numerics, whose choice is nearly all of its load time."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax
import myokit
import numpy as np
import scipy

from cardiax._cache.store import open_cache
from cardiax.models.model import Values

SOURCE_PACKAGES = ("exchange", "models", "simulation")
"""The packages whose code determines the numerics."""


def load_or_choose_numerics(
    source: Values, choose_numerics: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Return the numerics of a model from the cache, where they are JSON, or choose and store them.

    Args:
        source: The model's source. Its "text" includes the files that the model imports.
        choose_numerics: Computes the numerics on a cache miss.
    """
    versions = [library.__version__ for library in (jax, myokit, np, scipy)]
    disk_cache = open_cache(f"numerics, {versions}, {_hash_source_code()}")
    key = json.dumps([source["text"], source["voltage"], source["time_unit"]])
    content = disk_cache.get(key) if disk_cache else None
    if content is None:
        content = json.dumps(choose_numerics()).encode()
        if disk_cache:
            disk_cache.put(key, content)
    return json.loads(content)


@cache
def _hash_source_code() -> str:
    # Installations from different commits can have the same version number.
    digest = hashlib.sha256()
    for package in SOURCE_PACKAGES:
        for path in sorted((Path(__file__).parents[1] / package).glob("[!.]*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
