"""Adding the raw recordings to an experiment that was stored without them, as in format 1."""

from dataclasses import replace

from cardiax.errors import InputError
from cardiax.problem.data import Data, iterate_sources
from cardiax.problem.experiment import Experiment
from cardiax.problem.kinds.normalized_beats import NormalizedSignal, select_last_pair
from cardiax.problem.kinds.scaled_signal import ScaledSignal
from cardiax.problem.pacing import MAX_AVERAGED_BEATS, measure_complete_apds
from cardiax.problem.provenance import Excerpt
from cardiax.problem.trial import Trial
from cardiax.recordings.beats import find_beats
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep


def attach_recordings(experiment: Experiment, data: Data) -> Experiment:
    """Give each trial that was made of a raw sweep an excerpt of it, if it has none.

    Args:
        experiment: The trials.
        data: What their `Problem` was given.
    """
    recordings = [source for _, source in iterate_sources(data) if isinstance(source, Recording)]
    sweeps = [sweep for recording in recordings for sweep in recording.sweeps]
    if not sweeps or len(experiment.signals) > 1:  # Format 1 had one signal.
        return experiment
    if len(sweeps) != len(experiment.trials):
        raise InputError(
            f"data has {len(sweeps)} sweeps, and the fit had {len(experiment.trials)}. "
            "Give the same data as the problem had, or none."
        )
    return experiment.with_trials(list(map(_attach_sweep, experiment.trials, sweeps, strict=True)))


def _attach_sweep(trial: Trial, sweep: Sweep) -> Trial:
    if trial.provenance.excerpt is not None or sweep.protocol is not None:
        return trial
    if sweep.clamp == "voltage":  # Its voltage is the command, and not the data.
        return trial
    design = trial.design
    if trial.cycle_length is None:
        excerpt = Excerpt.from_sweep(sweep)
    else:
        beats = find_beats(sweep)
        if isinstance(trial.observation, ScaledSignal):  # Format 1 did not test for drift.
            upstrokes = beats.upstrokes[: len(measure_complete_apds(beats))]
            excerpt = Excerpt.from_beats(beats, upstrokes[-MAX_AVERAGED_BEATS:])
        else:  # Format 1 does not tell normalized beats from a prepared table.
            excerpt = Excerpt.from_beats(beats, select_last_pair(beats))
            design = replace(design, observation=NormalizedSignal(trial.observation.state))
    return replace(trial, design=design, provenance=replace(trial.provenance, excerpt=excerpt))
