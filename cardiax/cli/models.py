"""Resolving the value of `--model`."""

from collections.abc import Sequence
from pathlib import Path

import cardiax as cx
from cardiax.errors import InputError

MODEL_FILE_SUFFIXES = (".cellml", ".mmt", ".xml")


def resolve_model(name_or_path: str) -> "cx.Model":
    """Return a built-in model, or load one from a file.

    Args:
        name_or_path: The name of a built-in model, or the path of a CellML or .mmt file. A built-in
            model takes precedence over a file of the same name.
    """
    from cardiax.models import get_model

    return cx.load_model(name_or_path) if _is_model_file(name_or_path) else get_model(name_or_path)


def name_models(values: Sequence[str]) -> dict[str, str]:
    """Return each of the `values` of `--model` under the name of its output directory.

    No model file is read.
    """
    from cardiax.models import get_model

    values_by_name: dict[str, str] = {}
    for value in values:
        name = Path(value).stem if _is_model_file(value) else get_model(value).name
        # Some file systems ignore case, and the stem of "...mmt" would be the parent directory.
        name = name.lower().strip(".") or "model"
        if name in values_by_name:
            raise InputError(
                f"--model {values_by_name[name]} and --model {value} both have the name {name!r}. "
                "Give each model once, and give model files different names."
            )
        values_by_name[name] = value
    return values_by_name


def _is_model_file(name_or_path: str) -> bool:
    from cardiax.models import BUILT_IN_MODELS

    path = Path(name_or_path)
    is_built_in = name_or_path.lower().replace("_", "-") in BUILT_IN_MODELS
    return not is_built_in and (path.suffix.lower() in MODEL_FILE_SUFFIXES or path.is_file())
