"""The identity of a fit: digests of its inputs that are equal in every process.

Cohort records and checkpoints store these digests, and cell seeds derive from them. A change to the
encoding therefore invalidates stored results and changes draws.
"""

import dataclasses
import hashlib
import inspect
import json
from collections.abc import Callable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

import cloudpickle
import jax
import numpy as np

from cardiax._parallel.batches import CPU_BATCH_SIZE
from cardiax._parallel.devices import use_double_precision
from cardiax.models.model import Model, Names, Values
from cardiax.problem.log_density import LogDensity, evaluate_batch

RESULTS_VERSION = "0.1.0"
"""The last release that changed what every fit gives. Raising it refits all cohorts."""

SEED_HEX_DIGITS = 8
"""A spreadsheet stores a 32-bit seed without rounding."""

_JSON_SCALARS = (str, int, float, type(None))


def compute_digest(*values: Any) -> str:
    """Compute the SHA-256 digest of `values`, in hexadecimal.

    Args:
        values: Any nesting of scalars, sequences, mappings, arrays, enums, named tuples,
            dataclasses, models, densities and NumPyro distributions. Any other object is identified
            by its pickle. Numbers are compared as float64, so 1 equals 1.0. The order of a mapping
            matters, and so do the class name and field names of a named tuple or a dataclass.
    """
    normalized = json.loads(json.dumps(_encode_value(values)), parse_int=float)
    return hashlib.sha256(json.dumps(normalized).encode()).hexdigest()


def compute_file_digest(path: Path) -> str:
    """Compute the SHA-256 digest of a file's content, in hexadecimal.

    Args:
        path: The file, which is read in chunks.
    """
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derive_seed(name: str, seed: int) -> int:
    """Derive the seed of one fit among many.

    Args:
        name: The name of the fit, such as that of its cell.
        seed: The seed that all the fits share.
    """
    return int(compute_digest(name, str(seed))[:SEED_HEX_DIGITS], 16)


def _encode_value(value: Any) -> Any:
    """Convert `value` to JSON scalars, lists and dicts."""
    if isinstance(value, _JSON_SCALARS):
        return value
    if isinstance(value, dict) and all(isinstance(key, _JSON_SCALARS) for key in value):
        return {key: _encode_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
        return [_encode_value(item) for item in value]
    return _encode_value(_decompose_object(value))


def _decompose_object(value: Any) -> Any:
    """Return the components that identify an object that JSON has no type for."""
    type_name = type(value).__name__
    if isinstance(value, Model):
        return _decompose_model(value)
    if isinstance(value, LogDensity):
        return _decompose_density(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Enum):
        return type_name, value.name
    if isinstance(value, tuple):
        return type_name, value._asdict()  # type: ignore[attr-defined]
    if hasattr(value, "log_prob") and hasattr(value, "support"):  # a NumPyro distribution
        point = np.full(value.shape(), 0.5) if value.shape() else 0.5
        return type_name, _lower_to_text(value.log_prob, point), vars(value.support)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type_name, _get_fields(value)
    return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()


def _decompose_model(model: Model) -> Any:
    """Identify an imported model by its source, and any other by what it computes."""
    if model.source:
        return sorted(model.source.items())

    def evaluate_equations(params: Values) -> Any:
        initial_state = model.start(params)
        # Without the barrier, terms of a constant state would be folded and dropped from the text.
        state, current = jax.lax.optimization_barrier((dict(initial_state), 0.0))
        switches = model.switch_arguments(state, params)
        threshold = model.threshold and model.threshold(Names(**params))
        arguments = (Names(**state), Names(**params), current)
        jacobian = model.linearised and model.linearised(*arguments, **switches)
        equations = dict(model.derivative(state, params, current, switches)), threshold, jacobian
        outputs = {name: output(*arguments[:2]) for name, output in model.outputs.items()}
        return (*equations, outputs) if outputs else equations

    declarations = {name: x for name, x in _get_fields(model).items() if not callable(x)}
    del declarations["outputs"]
    return declarations, model.states, _lower_to_text(evaluate_equations, dict(model.params))


def _decompose_density(density: LogDensity) -> Any:
    """Identify a density by its data and its program, which includes all of the user's code."""
    # The CPU's program, whatever the device. JAX reuses this lowering for `evaluate_batch`.
    z = np.zeros((CPU_BATCH_SIZE, density.dimension))
    with jax.default_device(None), use_double_precision():
        lowered = jax.jit(inspect.unwrap(evaluate_batch)).lower(density, z)
    return [np.asarray(leaf) for leaf in jax.tree.leaves(density)], _format_program(lowered)


def _get_fields(instance: Any) -> dict[str, Any]:
    # Stored digests predate a field that is marked "optional", so its default must not change them.
    return {
        field.name: getattr(instance, field.name)
        for field in dataclasses.fields(instance)
        if not (
            field.metadata.get("optional") and getattr(instance, field.name) == _get_default(field)
        )
    }


def _get_default(field: dataclasses.Field) -> Any:
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )


def _lower_to_text(function: Callable[[Any], Any], argument: Any) -> str:
    """Return the program of `function`, as `_format_program` gives it.

    Args:
        function: A JAX function of one argument.
        argument: An example of that argument, of which only the structure and shapes matter.
    """
    with jax.enable_x64(True):
        # The lambda keeps the name of `function` out of the text.
        return _format_program(jax.jit(lambda x: function(x), keep_unused=True).lower(argument))


def _format_program(lowered: jax.stages.Lowered) -> str:
    """Return the StableHLO, and digests of the large constants that JAX leaves out of it."""
    constants = lowered._lowering.const_args  # JAX has no public accessor.
    return lowered.as_text() + "".join(compute_digest(np.asarray(x)) for x in constants)
