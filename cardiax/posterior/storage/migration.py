"""The migration from format 1, whose keys were the field names of release 0.1.0, to format 2.

The numbers here are those that release 0.1.0 used without storing them.
"""

import ast
import inspect
import json
import math
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

from cardiax.posterior.storage.prior_schema import CLASSES, CODEC_ERRORS
from cardiax.posterior.storage.problem_schema import Groups, Record
from cardiax.problem.parameters import get_base_name

CHECK_NAMES = {
    "The run was interrupted": "completion",
    "The budget ended": "completion",
    "The posterior has": "modes",
    "ABC stopped short": "abc_tolerance",
    "These are draws from the warm-up": "warmup",
    "R-hat is": "r_hat",
    "The effective sample size": "ess",
    "transitions diverged": "divergences",
    "The residuals have SD": "noise",
    "The model does not follow": "fit",
    "The model does not spike": "spikes",
    "Even at the finest step": "numerics",
}
"""Format 1 stored only the messages of failed checks. These phrases identify them."""
STATUSES = {"The run was interrupted": "interrupted", "The budget ended": "budget_exhausted"}


def migrate_format_1(settings: Record, groups: Groups) -> tuple[Record, Groups]:
    """Convert the contents of a format-1 file to those of format 2.

    Args:
        settings: The root attribute of that name, parsed.
        groups: The file's arrays.
    """
    experiment = settings["experiment"]
    groups = dict(groups)
    if "particles" in groups:
        names = [*groups["sample_stats"], "weight"]
        groups["particle_stats"] = {name: groups["particles"][name] for name in names}
    abc_solver = experiment["solver"] | {"smooth": False}
    migrated = {
        "model": _migrate_model(settings, groups),
        "priors": {name: _migrate_prior(text) for name, text in settings["priors"].items()},
        "fixed": experiment["fixed"],
        "differ": list(settings["trials"][0]["aliases"]),
        "noise": experiment["noise"],
        "likelihood_power": _infer_likelihood_power(settings, groups),
        "preset": experiment["preset"],
        "solver": experiment["solver"],
        "abc_solver": abc_solver,
        "trials": [_migrate_trial(trial, settings) for trial in settings["trials"]],
        "method": settings["method"],
        "status": _look_up_phrase(STATUSES, " ".join(settings["failures"]), "complete"),
        "info": settings["info"],
        "checks": [_migrate_failure(message) for message in settings["failures"]],
        "notes": settings["notes"],
        "variables": {name: name for name in settings["priors"]},
    }
    return migrated, groups


def is_superseded(path: Path) -> bool:
    """Test whether a file is a format-1 fit of mean beats, which a new fit would correct.

    Release 0.1.0 averaged drifting beats, and let a transient stand for alternans.

    Args:
        path: A posterior of any format version.
    """
    with h5netcdf.File(path, "r") as file:
        is_format_1 = file.attrs["format_version"] == 1
        return bool(is_format_1 and json.loads(file.attrs["settings"])["experiment"]["scaled"])


def _migrate_model(settings: Record, groups: Groups) -> Record:
    experiment = settings["experiment"]
    observed = groups["observed_data"]["voltage"]
    # Release 0.1.0 measured a simulated APD as the total time above its levels.
    tolerance = 0.02 * observed.mean() if experiment["duration"] else 1e-6 * np.ptp(observed)
    # A file written from `to_arviz()` has no check trace, so no model can match it.
    unknown_trace = {"check_trace": np.full_like(observed, np.nan)}
    groups["constant_data"] = unknown_trace | groups["constant_data"]
    return {
        "name": experiment["model_name"],
        "built_in": settings["built_in"],
        "whole_cell": "area" in map(get_base_name, [*settings["priors"], *experiment["fixed"]]),
        "source": experiment.get("source"),
        "check_tolerance": float(tolerance),
    }


def _migrate_trial(trial: Record, settings: Record) -> Record:
    experiment = settings["experiment"]
    signal = {"kind": "signal", "state": experiment["observe"]}
    observation = signal
    time_axis: Record = {"kind": "protocol_time"}
    constraints: list[Record] = []
    has_clamp = any(other["protocol"]["kind"] == "Clamp" for other in settings["trials"])
    if experiment["preset"] == "default" and not has_clamp:
        constraints.append({"kind": "rest_below_threshold"})
    if experiment["holding"]:
        observation = signal | {"kind": "clamped_signal"}
        time_axis = {"kind": "after_holding", "holding_time": experiment["holding"]}
    if experiment["scaled"]:
        observation = signal | {"kind": "scaled_signal"}
        constraints.append({"kind": "periodicity", "observation": signal, "tolerance": 0.02})
    if experiment["duration"]:
        percent, threshold = experiment["duration"]
        observation = signal | {"kind": "apd", "percent": percent, "threshold": threshold}
        constraints.append({"kind": "periodicity", "observation": observation, "tolerance": 0.5})
    if trial["steady_beats"]:
        time_axis = {
            "kind": "steady_beats",
            "beat_count": trial["steady_beats"],
            "cycle_length": trial["cycle_length"],
        }
    preprocessing_error = None
    if trial.get("upstroke_time"):
        preprocessing_error = {
            "kind": "mean_beat_error",
            "upstroke_duration": trial["upstroke_time"],
            "upstroke_sd": trial["upstroke_error"],
        }
    return {
        "name": trial["name"],
        "protocol": trial["protocol"],
        "observation": observation,
        "constraints": constraints,
        "time_axis": time_axis,
        "cycle_length": trial["cycle_length"],
        "condition": trial["condition"],
        "preprocessing_error": preprocessing_error,
        "unit": experiment["unit"],
        "notes": [],
        "recording": None,
    }


def _infer_likelihood_power(settings: Record, groups: Groups) -> float:
    """Recover 36 / `samples_per_beat` from the spacing of the samples on the plateau.

    That spacing was the plateau's end time / (0.65 * the samples of one mean beat).
    """
    experiment = settings["experiment"]
    if not experiment["scaled"] or experiment["noise"] != "correlated":
        return 1.0
    estimates = []
    for index, trial in enumerate(settings["trials"]):
        time = groups["constant_data"]["time"][groups["constant_data"]["trial"] == index]
        beat_count = trial["steady_beats"]
        offsets = time.reshape(beat_count, -1)[-1] - trial["protocol"]["times"][-1]
        offsets = offsets[offsets > trial.get("upstroke_time", 0) - 1e-6]
        intervals = np.diff(offsets)
        spacing = np.quantile(intervals, 0.4, method="lower")
        plateau_end = offsets[1:][np.isclose(intervals, spacing)].max() + spacing / 2
        estimates.append(plateau_end / (0.65 * spacing) * beat_count / 2)
    samples_per_beat = np.mean(estimates)
    return 1.0 if samples_per_beat < 37 else 36 / round(samples_per_beat)


def _migrate_prior(description: str) -> Record:
    """Rebuild a prior from a description such as `Uniform(0.1, 1)`, which has six digits."""
    try:
        distribution = _parse_expression(ast.parse(description, mode="eval").body)
    except (SyntaxError, *CODEC_ERRORS):
        distribution = None
    return {"description": description, "distribution": distribution}


def _parse_expression(node: ast.expr) -> Any:
    if not isinstance(node, ast.Call):
        return float(ast.unparse(node))
    class_name = ast.unparse(node.func)
    prior_type: Any = CLASSES[class_name]
    values = [_parse_expression(argument) for argument in node.args]
    names = list(prior_type.arg_constraints)
    if len(values) > len(names):
        names.insert(0, "base_dist")
    accepted_names = inspect.signature(prior_type).parameters
    arguments = dict(zip(names, values, strict=True))
    arguments = {name: value for name, value in arguments.items() if name in accepted_names}
    return {"class": class_name, "arguments": arguments}


def _migrate_failure(message: str) -> Record:
    return {
        "name": _look_up_phrase(CHECK_NAMES, message, "unknown"),
        "value": math.nan,
        "threshold": math.nan,
        "passed": False,
        "message": message,
    }


def _look_up_phrase(table: dict[str, str], text: str, default: str) -> str:
    return next((value for phrase, value in table.items() if phrase in text), default)
