"""The files of `--priors`: TOML, or an earlier posterior."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cardiax as cx


def read_prior_files(paths: Sequence[Path]) -> dict[str, Any]:
    """Read priors by parameter name.

    Args:
        paths: TOML files and `.nc` files of posteriors. A later one overrides an earlier one.
    """
    from cardiax.problem.priors import POSTERIOR_SUFFIX, resolve_priors

    priors: dict[str, Any] = {}
    for path in paths:
        priors |= resolve_priors(cx.load(path) if path.suffix == POSTERIOR_SUFFIX else path)
    return priors
