"""A posterior as an `xarray.DataTree`. The keys here are the file format: never rename one."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from cardiax.checks import Check, Status
from cardiax.posterior.predictive import PredictiveDraws
from cardiax.posterior.record import PosteriorRecord
from cardiax.posterior.storage.model_check import describe_model, replace_model
from cardiax.posterior.storage.netcdf import set_root_attributes
from cardiax.posterior.storage.problem_schema import (
    Groups,
    Record,
    decode_problem,
    encode_problem,
    is_built_in,
)
from cardiax.problem.folds import assign_folds

GROUP_DIMENSIONS = {
    "posterior": ("chain", "draw"),
    "sample_stats": ("chain", "draw"),
    "prior": ("chain", "draw"),
    "log_likelihood": ("chain", "draw", "fold"),
    "fold_stats": ("fold",),
    # ArviZ's plots stack the chains and the draws into a dimension of the name "sample".
    "posterior_predictive": ("chain", "draw", "observation"),
    "observed_data": ("observation",),
    "constant_data": ("observation",),
    "recordings": ("point",),
    "particles": ("particle",),
    "particle_stats": ("particle",),
}
RESERVED_NAMES = {"chain", "draw", "particle", "", "."}
"""The dimensions of parameters, and what HDF5 does not accept as a name."""
INVALID_CHARACTERS = re.compile("[/\0\ud800-\udfff]")
"""An HDF5 name is a null-terminated component of a path, in UTF-8."""


def build_tree(record: PosteriorRecord) -> xr.DataTree:
    """Lay out `record` as it is stored."""
    predictive = record.predictive_draws
    if not is_built_in(record.problem.experiment):
        record = replace_model(record, describe_model(record))
    settings, problem_groups = encode_problem(record.problem)
    variables = _choose_variable_names(record.draws)
    settings |= {
        "method": record.method,
        "status": record.status.value,
        "info": record.info,
        "checks": [_encode_check(check) for check in record.checks],
        "notes": record.notes,
        "variables": variables,
    }
    groups = {
        "posterior": _rename(record.draws, variables),
        "sample_stats": dict(record.stats),
        "prior": {variables[name]: values[None] for name, values in record.prior_draws.items()},
        **problem_groups,
    }
    if record.particle_draws is not None and record.particle_stats is not None:
        groups["particles"] = {**record.particle_stats, **_rename(record.particle_draws, variables)}
        groups["particle_stats"] = dict(record.particle_stats)
    datasets = {name: _build_dataset(name, arrays) for name, arrays in groups.items()}
    if predictive:
        datasets |= _build_predictive_datasets(predictive, datasets["posterior"], record)
        datasets["constant_data"]["fold"] = "observation", assign_folds(record.problem.trials)
    tree = xr.DataTree.from_dict(datasets)
    set_root_attributes(tree, json.dumps(settings, default=lambda x: np.asarray(x).tolist()))
    return tree


def unpack_tree(tree: xr.DataTree) -> tuple[Record, Groups]:
    """Return the settings and the arrays of `tree`."""
    groups = {
        group_name: {str(name): variable.values for name, variable in group.data_vars.items()}
        for group_name, group in tree.children.items()
    }
    return json.loads(tree.attrs["settings"]), groups


def decode_record[T: PosteriorRecord](record_type: type[T], settings: Record, groups: Groups) -> T:
    """Invert `build_tree`.

    Args:
        record_type: The class to build.
        settings, groups: The contents of a tree in the current format.
    """

    def read_parameters(group_name: str) -> dict[str, np.ndarray]:
        return {name: groups[group_name][key] for name, key in settings["variables"].items()}

    predictive = None
    if "log_likelihood" in groups:
        predictive = PredictiveDraws(
            groups["log_likelihood"]["voltage"],
            groups["fold_stats"]["leverage"],
            groups["posterior_predictive"]["voltage"],
        )
    return record_type(
        problem=decode_problem(settings, groups),
        method=settings["method"],
        draws=read_parameters("posterior"),
        stats=groups["sample_stats"],
        prior_draws={name: values[0] for name, values in read_parameters("prior").items()},
        info=settings["info"],
        checks=[_decode_check(check) for check in settings["checks"]],
        status=Status(settings["status"]),
        notes=tuple(settings["notes"]),
        particle_draws=read_parameters("particles") if "particles" in groups else None,
        particle_stats=groups.get("particle_stats"),
        stored_predictive_draws=predictive,
    )


def _choose_variable_names(parameter_names: Collection[str]) -> dict[str, str]:
    """Name each variable after its parameter, as closely as the file allows."""
    variables: dict[str, str] = {}
    for name in parameter_names:
        variable = INVALID_CHARACTERS.sub("_", name)
        reserved = {*RESERVED_NAMES, *variables.values(), *set(parameter_names) - {name}}
        while variable in reserved:
            variable += "_"
        variables[name] = variable
    return variables


def _rename(arrays: Mapping[str, np.ndarray], names: Mapping[str, str]) -> dict[str, np.ndarray]:
    return {names[name]: values for name, values in arrays.items()}


def _build_dataset(group_name: str, arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
    dimensions = GROUP_DIMENSIONS[group_name]
    dataset = xr.Dataset({name: (dimensions, values) for name, values in arrays.items()})
    if group_name == "recordings":  # An index would add a third to the largest group.
        return dataset
    return dataset.assign_coords({name: np.arange(dataset.sizes[name]) for name in dimensions})


def _build_predictive_datasets(
    predictive: PredictiveDraws, posterior: xr.Dataset, record: PosteriorRecord
) -> dict[str, xr.Dataset]:
    likelihood_indices, replicate_indices, sample_indices = predictive.get_indices(
        posterior.sizes["draw"], len(record.problem.observed)
    )
    log_likelihood = _build_dataset("log_likelihood", {"voltage": predictive.log_likelihood})
    replicates = _build_dataset("posterior_predictive", {"voltage": predictive.replicates})
    return {
        "log_likelihood": log_likelihood.assign_coords(draw=likelihood_indices),
        "fold_stats": _build_dataset("fold_stats", {"leverage": predictive.leverages}),
        "posterior_predictive": replicates.assign_coords(
            draw=replicate_indices, observation=sample_indices
        ),
    }


def _encode_check(check: Check) -> dict[str, Any]:
    return {
        "name": check.name,
        "value": check.value,
        "threshold": check.threshold,
        "passed": check.passed,
        "message": check.message,
    }


def _decode_check(record: Record) -> Check:
    return Check(
        record["name"], record["value"], record["threshold"], record["passed"], record["message"]
    )
