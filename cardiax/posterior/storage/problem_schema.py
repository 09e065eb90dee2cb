"""A problem as JSON and arrays. The keys here are the file format: never rename one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cardiax.models import BUILT_IN_MODELS
from cardiax.models.model import Model
from cardiax.models.whole_cell import to_whole_cell
from cardiax.posterior.storage.prior_schema import decode_priors, encode_priors
from cardiax.problem.experiment import Experiment, MissingModel
from cardiax.problem.noise import NOISE_MODELS
from cardiax.problem.parameters import build_parameters
from cardiax.problem.presets import PRESETS
from cardiax.problem.problem import Problem
from cardiax.problem.provenance import DetectedBeats, Excerpt, Provenance
from cardiax.problem.signal_label import ONLY_SIGNAL, SignalLabel
from cardiax.problem.signal_noise import JointNoise, SignalNoise
from cardiax.problem.storable import decode_storable
from cardiax.problem.trial import Design, Trial
from cardiax.simulation.protocols import (
    S1S2,
    Clamp,
    Pacing,
    Protocol,
    Pulse,
    Stimuli,
    VoltageClamp,
)
from cardiax.simulation.solver import Solver

type Record = dict[str, Any]
type Groups = dict[str, dict[str, np.ndarray]]
"""Arrays by the name of their group and their variable."""

# These keys equal the documented arguments of public classes.
SOLVER_KEYS = "rule", "smooth", "step", "refine", "tolerance", "upstroke_step"
PULSE_KEYS = "amplitude", "duration", "biphasic"
PROTOCOL_SCHEMAS: dict[str, tuple[type, tuple[str, ...]]] = {
    "Pacing": (Pacing, ("cycle_length", "beats", "pulse")),
    "S1S2": (S1S2, ("s1", "s2", "beats", "pulse")),
    "Stimuli": (Stimuli, ("times", "pulse")),
    "Clamp": (Clamp, ("times", "current", "ramp")),
    "VoltageClamp": (VoltageClamp, ("times", "voltage", "ramp")),
}


def is_built_in(experiment: Experiment) -> bool:
    """Test whether the model of `experiment` can be stored by its name alone."""
    built_in = BUILT_IN_MODELS.get(experiment.model_name)
    if built_in is None:
        return False
    model = experiment.model_definition
    return model is built_in or model is to_whole_cell(built_in)


def encode_problem(problem: Problem) -> tuple[Record, Groups]:
    """Return the settings and the arrays of a problem.

    Args:
        problem: A problem whose model is built in, or is a `MissingModel`.
    """
    experiment = problem.experiment
    trials = experiment.trials
    model: Record = {"name": experiment.model_name, "built_in": True}
    groups: Groups = {
        "observed_data": {"voltage": experiment.observed},
        "constant_data": {
            "time": np.concatenate([trial.time for trial in trials]),
            "trial": np.repeat(np.arange(len(trials)), [len(trial.time) for trial in trials]),
        },
    }
    definition = experiment.model_definition
    if isinstance(definition, Model):
        model["whole_cell"] = definition is not BUILT_IN_MODELS[definition.name]
    else:
        model["built_in"] = False
        model["source"] = definition.source
        model["check_tolerance"] = definition.check_tolerance
        groups["constant_data"]["check_trace"] = definition.check_trace
    if excerpts := [trial.provenance.excerpt for trial in trials if trial.provenance.excerpt]:
        groups["recordings"] = _concatenate_excerpts(excerpts)
    settings = {
        "model": model,
        "priors": encode_priors(problem.priors),
        "fixed": problem.fixed,
        "differ": experiment.differ,
        "blocks": [block.encode() for block in experiment.blocks],
        **_encode_noise(problem.noise.primary),
        "preset": problem.preset.name,
        "solver": _encode_fields(experiment.solver, SOLVER_KEYS),
        "abc_solver": _encode_fields(problem.preset.abc_solver, SOLVER_KEYS),
        "trials": [_encode_trial(trial) for trial in trials],
    }
    if ONLY_SIGNAL not in problem.noise.members:
        settings["signals"] = [
            {"signal": signal.encode(), **_encode_noise(member)}
            for signal, member in problem.noise.members.items()
        ]
    return settings, groups


def decode_problem(settings: Record, groups: Groups) -> Problem:
    """Invert `encode_problem`.

    Args:
        settings, groups: Its results, to which other keys may have been added.
    """
    constant_data = groups["constant_data"]
    sample_ends = np.bincount(constant_data["trial"]).cumsum()[:-1]
    times = np.split(constant_data["time"], sample_ends)
    observed = np.split(groups["observed_data"]["voltage"], sample_ends)
    excerpts = _split_excerpts(settings["trials"], groups.get("recordings", {}))
    trials = tuple(map(_decode_trial, settings["trials"], times, observed, excerpts, strict=True))

    record = settings["model"]
    model: Model | MissingModel
    if record["built_in"]:
        model = BUILT_IN_MODELS[record["name"]]
        if record["whole_cell"]:
            model = to_whole_cell(model)
    else:
        check_trace = constant_data["check_trace"]
        model = MissingModel(
            record["name"], record["source"], check_trace, record["check_tolerance"]
        )
    priors = decode_priors(settings["priors"])
    blocks = tuple(map(decode_storable, settings.get("blocks", ())))
    return Problem.from_fields(
        experiment=Experiment(
            model, trials, Solver(**settings["solver"]), tuple(settings["differ"]), blocks
        ),
        parameters=build_parameters(settings["fixed"] | priors, {}),
        noise=JointNoise(
            {
                _decode_signal(x): _decode_noise(x, trials)
                for x in settings.get("signals", [settings])
            }
        ),
        preset=replace(PRESETS[settings["preset"]], abc_solver=Solver(**settings["abc_solver"])),
    )


def _encode_noise(member: SignalNoise) -> Record:
    return {"noise": member.noise.name, "likelihood_power": member.likelihood_power}


def _decode_noise(record: Record, trials: tuple[Trial, ...]) -> SignalNoise:
    noise = NOISE_MODELS[record["noise"]]
    # The posterior of one condition may have no trial of a signal.
    if trial := next((x for x in trials if x.signal == _decode_signal(record)), None):
        noise = trial.observation.adapt_noise(noise)
    return SignalNoise(noise, record["likelihood_power"])


def _decode_signal(record: Record) -> SignalLabel:
    return decode_storable(record["signal"]) if "signal" in record else ONLY_SIGNAL


def _encode_trial(trial: Trial) -> Record:
    design = trial.design
    provenance = trial.provenance
    record = {
        "name": trial.name,
        "protocol": _encode_protocol(design.protocol),
        "observation": design.observation.encode(),
        "constraints": [constraint.encode() for constraint in design.constraints],
        "time_axis": design.time_axis.encode(),
        "cycle_length": trial.cycle_length,
        "condition": trial.condition,
        "preprocessing_error": trial.preprocessing_error and trial.preprocessing_error.encode(),
        "baseline_parameter": trial.baseline_parameter,
        "unit": provenance.unit,
        "notes": provenance.notes,
        "recording": provenance.excerpt and _encode_excerpt(provenance.excerpt),
    }
    if trial.signal != ONLY_SIGNAL:
        record |= {"signal": trial.signal.encode(), "sweep_index": trial.sweep_index}
    return record


def _decode_trial(
    record: Record, time: np.ndarray, observed: np.ndarray, excerpt: Excerpt | None
) -> Trial:
    design = Design(
        _decode_protocol(record["protocol"]),
        decode_storable(record["observation"]),
        tuple(map(decode_storable, record["constraints"])),
        decode_storable(record["time_axis"]),
    )
    error = record["preprocessing_error"]
    return Trial(
        record["name"],
        design,
        time,
        observed,
        cycle_length=record["cycle_length"],
        condition=record["condition"],
        preprocessing_error=error and decode_storable(error),
        provenance=Provenance(record["unit"], tuple(record["notes"]), excerpt),
        baseline_parameter=record.get("baseline_parameter"),
        signal=_decode_signal(record),
        sweep_index=record.get("sweep_index", 0),
    )


def _encode_protocol(protocol: Protocol) -> Record:
    kind = next(kind for kind, (cls, _) in PROTOCOL_SCHEMAS.items() if isinstance(protocol, cls))
    record = {"kind": kind, **_encode_fields(protocol, PROTOCOL_SCHEMAS[kind][1])}
    if "pulse" in record:
        record["pulse"] = _encode_fields(record["pulse"], PULSE_KEYS)
    if isinstance(protocol, Stimuli) and protocol.background is not None:
        record["background"] = _encode_protocol(protocol.background)
    return record


def _decode_protocol(record: Record) -> Protocol:
    protocol_type, keys = PROTOCOL_SCHEMAS[record["kind"]]
    arguments = {key: record[key] for key in keys}
    if "pulse" in arguments:
        arguments["pulse"] = Pulse(**arguments["pulse"])
    if "background" in record:
        arguments["background"] = _decode_protocol(record["background"])
    return protocol_type(**arguments)


def _encode_fields(value: object, keys: tuple[str, ...]) -> Record:
    return {key: getattr(value, key) for key in keys}


def _encode_excerpt(excerpt: Excerpt) -> Record:
    record: Record = {"point_count": len(excerpt.time), "beats": None}
    if (beats := excerpt.beats) is not None:
        record["beats"] = {
            "onsets": beats.onsets,
            "peaks": beats.peaks,
            "fitted_upstrokes": beats.fitted_upstrokes,
            "total_count": beats.total_count,
            "rest_window": beats.rest_window,
        }
    return record


def _concatenate_excerpts(excerpts: list[Excerpt]) -> dict[str, np.ndarray]:
    arrays = {
        "time": np.concatenate([excerpt.time for excerpt in excerpts]),
        "voltage": np.concatenate([excerpt.voltage for excerpt in excerpts]),
    }
    if any(excerpt.beats for excerpt in excerpts):
        arrays["denoised"] = np.concatenate(
            [excerpt.beats.denoised if excerpt.beats else excerpt.voltage for excerpt in excerpts]
        )
    return arrays


def _split_excerpts(trials: list[Record], arrays: Mapping[str, np.ndarray]) -> list[Excerpt | None]:
    excerpts: list[Excerpt | None] = []
    start = 0
    for record in (trial["recording"] for trial in trials):
        if record is None:
            excerpts.append(None)
            continue
        points = slice(start, start + record["point_count"])
        beats = record["beats"] and DetectedBeats(
            denoised=arrays["denoised"][points],
            onsets=np.array(record["beats"]["onsets"]),
            peaks=np.array(record["beats"]["peaks"]),
            fitted_upstrokes=np.array(record["beats"]["fitted_upstrokes"]),
            total_count=record["beats"]["total_count"],
            rest_window=record["beats"]["rest_window"],
        )
        excerpts.append(Excerpt(arrays["time"][points], arrays["voltage"][points], beats))
        start = points.stop
    return excerpts
