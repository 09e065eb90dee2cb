"""`CohortConfig`: the settings that all cells share, validated once and serialized for workers."""

import inspect
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from cardiax._validation import require_known
from cardiax.errors import InputError
from cardiax.inference import methods
from cardiax.inference.identity import RESULTS_VERSION, compute_digest, compute_file_digest
from cardiax.inference.method_names import METHOD_FUNCTION_NAMES
from cardiax.inference.options import Options
from cardiax.models import BUILT_IN_MODELS, get_model
from cardiax.models.model import Model, Values
from cardiax.problem.pacing_history import validate_prepacing
from cardiax.problem.priors import parse_prior, resolve_priors
from cardiax.problem.problem import Problem
from cardiax.recordings.read import read
from cardiax.recordings.window import validate_window

SINGLE_FIT_OPTIONS = ("checkpoint", "progress")
"""The options of a method that cannot be given for the cells of a cohort."""


@dataclass(frozen=True)
class CohortConfig:
    """How every cell is read and fitted.

    Attributes:
        model: The model, or its name if it is built in.
        priors: The priors that differ from the defaults, sorted by name.
        method: The name of the fitting function.
        read_options: Keyword arguments of `read`.
        problem_options: Keyword arguments of `Problem`.
        method_options: Keyword arguments of the fitting function.
    """

    model: Model | str
    priors: Values
    method: str
    read_options: Mapping[str, Any]
    problem_options: Mapping[str, Any]
    method_options: Mapping[str, Any]

    @classmethod
    def from_arguments(
        cls,
        model: Model | str,
        priors: Values | str | PathLike[str] | None,
        method: str,
        options: Mapping[str, Any],
    ) -> CohortConfig:
        """Validate the arguments of `fit_cohort`, and put them in canonical form.

        Args:
            model: A model, or the name of a built-in one.
            priors: Priors by parameter name, or the path of a TOML file of them.
            method: The name of the fitting function.
            options: Keyword arguments of `read`, `Problem` and the method. Those that are None or
                equal their default are dropped, so that they do not change the digest.
        """
        require_known("method", method, METHOD_FUNCTION_NAMES.values())
        model = get_model(model)
        priors = resolve_priors(priors)
        for name, prior in priors.items():
            parse_prior(name, prior)

        validate_prepacing(options.get("prepacing"))
        if options.get("window") is not None:
            options = {**options, "window": validate_window(options["window"])}

        read_defaults = _get_keyword_defaults(read)
        problem_defaults = _get_keyword_defaults(Problem)
        method_defaults = _get_keyword_defaults(getattr(methods, method))
        method_defaults |= {
            name: None for name in Options.__annotations__ if name not in SINGLE_FIT_OPTIONS
        }
        for name in options:
            require_known("option", name, read_defaults | problem_defaults | method_defaults)

        return cls(
            model=model.name if BUILT_IN_MODELS.get(model.name) is model else model,
            priors=dict(sorted(priors.items())),
            method=method,
            read_options=_select_options(options, read_defaults),
            problem_options=_select_options(options, problem_defaults),
            method_options=_select_options(options, method_defaults),
        )

    def compute_digest(self) -> str:
        """Compute the digest from which the key in each cell's `record.json` is derived."""
        priors = {
            name: prior if isinstance(prior, Mapping) else parse_prior(name, prior)
            for name, prior in self.priors.items()
        }
        # The tag, the keys and their order are a file format. Changing them refits every cohort.
        encoded = {
            "model": self.model,
            "priors": priors,
            "method": self.method,
            "reading": self.read_options,
            "setup": self.problem_options,
            "sampling": {name: _identify_option(x) for name, x in self.method_options.items()},
        }
        return compute_digest(RESULTS_VERSION, ("Recipe", encoded))

    def serialize(self) -> bytes:
        """Pickle the configuration, with the user's code that it refers to."""
        with _pickle_user_modules_by_value():
            try:
                return cloudpickle.dumps(self)
            except Exception as error:  # an object's __reduce__ may raise anything
                raise InputError(
                    f"The model or an option cannot be sent to a worker ({error}). Keep open files "
                    "and locks out of its functions, or fit in this process with workers=0."
                ) from error


def _identify_option(value: Any) -> Any:
    """Add its file's digest to a function that the user imported, whose pickle is only its name."""
    module = inspect.getmodule(value) if callable(value) else None
    if module and module.__name__ != "__main__" and _is_user_module(module.__name__, module):
        return value, compute_file_digest(Path(inspect.getfile(module)))
    return value


def _get_keyword_defaults(function: Callable[..., Any]) -> dict[str, Any]:
    return {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


def _select_options(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Select the options that override the defaults of one function.

    Args:
        options: The options of all functions.
        defaults: The function's keywords with their defaults, in the order of the result.
    """
    # Values are compared by repr, because == on an array is elementwise.
    return {
        name: options[name]
        for name, default in defaults.items()
        if options.get(name) is not None and repr(options[name]) != repr(default)
    }


@contextmanager
def _pickle_user_modules_by_value() -> Iterator[None]:
    """Pickle the code of modules that are not installed, since a worker may not have them."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name not in registered_names and _is_user_module(name, module)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_user_module(name: str, module: object) -> bool:
    if not isinstance(module, ModuleType) or name.partition(".")[0] == "cardiax":
        return False
    attributes = vars(module)  # getattr could trigger a lazy import
    path = str(attributes.get("__file__"))
    return (
        attributes.get("__name__") == name
        and path.endswith(".py")
        and not path.startswith(sysconfig.get_path("stdlib"))
        and not re.search("(site|dist)-packages", path)
    )
