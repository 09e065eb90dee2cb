"""From the data that a user gives to the trials that are fitted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cardiax.errors import InputError
from cardiax.models.currents import select_current
from cardiax.models.model import Model
from cardiax.problem.baselines import assign_baselines
from cardiax.problem.constraints import RestBelowThreshold
from cardiax.problem.kinds.auxiliary_signal import build_auxiliary_trials
from cardiax.problem.kinds.current_clamp import build_current_clamp_trial
from cardiax.problem.kinds.durations import build_duration_trials
from cardiax.problem.kinds.prepared import build_prepared_trial
from cardiax.problem.kinds.spike_features import build_spike_feature_trial, limit_spike_counts
from cardiax.problem.kinds.spontaneous import build_cycle_trial
from cardiax.problem.kinds.variable_beats import add_beat_variability
from cardiax.problem.kinds.voltage_clamp import build_voltage_clamp_trial
from cardiax.problem.notes import add_note
from cardiax.problem.observed_states import get_main_signal_name
from cardiax.problem.pacing_history import require_prepacing_used, set_pacing_history
from cardiax.problem.presets import Preset
from cardiax.problem.recorded_current import mask_electrode_drop
from cardiax.problem.recorded_pulse import OWN_PULSE_NOTE, apply_recorded_pulse
from cardiax.problem.shared_feature_error import add_shared_feature_errors
from cardiax.problem.signal_grouping import label_trials, require_fittable
from cardiax.problem.trial import Trial
from cardiax.problem.voltage_scale import require_model_scale
from cardiax.recordings.beats import find_beats
from cardiax.recordings.durations import Durations
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import PulseProtocol, VoltageClamp

type Source = Recording | Durations | Trial
type Data = Source | Sweep | Sequence[Source | Sweep] | Mapping[str, Any]
"""One or more sources, or a dict of such data by condition."""

MAX_TOTAL_EXCERPT_POINTS = 2**19
"""The trials share this many points of their raw sweeps, which take 24 bytes each in a file."""
MIN_EXCERPT_POINTS = 2**11


def iterate_sources(data: Data) -> Iterator[tuple[str | None, Source]]:
    """Yield each recording, table of durations or trial, after its condition.

    Args:
        data: What `Problem` takes. Without conditions, each source comes after None.
    """
    for condition, sources in data.items() if isinstance(data, Mapping) else [(None, data)]:
        if condition is not None:
            _require_condition_name(condition)
        is_list = isinstance(sources, list | tuple) and len(sources) > 0
        for source in sources if is_list else [sources]:
            if isinstance(source, Sweep):
                source = Recording((source,), unit=source.unit)
            if not isinstance(source, Recording | Durations | Trial):
                raise InputError(
                    "data must be one or more recordings, from cx.read(path), "
                    "cx.Recording.from_arrays or cx.synthesize, or cx.Durations, not "
                    f"{type(source).__name__}."
                )
            yield condition, source


def _require_condition_name(condition: object) -> None:
    if not (isinstance(condition, str) and condition.strip()):
        raise InputError(
            f"{condition!r} cannot name a condition. Use text that is not blank or, "
            "for APDs by cycle length, cx.Durations."
        )


@dataclass(frozen=True)
class Preprocessor:
    """Chooses the kind of each source, and builds its trials.

    Attributes:
        model: The model to fit.
        state: The state that was recorded.
        preset: Supplies the preprocessing of raw, paced sweeps.
        samples_per_beat: About how many samples to keep of each raw beat.
        prepacing: The number of beats before the fitted ones, if the user stated it.
        capacitive_mask: The ms that are left out after each step of a voltage clamp, if stated.
        signal_states: The state or output that each signal of a sweep measures, by name.
    """

    model: Model
    state: str
    preset: Preset
    samples_per_beat: int
    prepacing: int | None = None
    capacitive_mask: float | None = None
    signal_states: Mapping[str, str] = field(default_factory=dict)

    def build_trials(self, data: Data) -> tuple[Trial, ...]:
        """Build the trials of `data`, which `Problem` takes, and check that they can be fitted."""
        trials = self.build_labeled_trials(data)
        require_fittable(trials)
        require_prepacing_used(trials, self.prepacing)
        point_count = max(MAX_TOTAL_EXCERPT_POINTS // len(trials), MIN_EXCERPT_POINTS)
        return tuple(_thin_excerpt(trial, point_count) for trial in assign_baselines(trials))

    def build_labeled_trials(self, data: Data) -> Sequence[Trial]:
        """Build the trials of `data`, and label each with its condition and its signal."""
        unlabeled = [
            replace(self._add_rest_constraint(trial), condition=condition or trial.condition)
            for condition, source in iterate_sources(data)
            for trial in self._preprocess(source)
        ]
        return label_trials(list(add_shared_feature_errors(list(limit_spike_counts(unlabeled)))))

    def _preprocess(self, source: Source) -> Iterator[Trial]:
        if isinstance(source, Trial):
            yield source
        elif self.model.clamped and not _is_voltage_clamp(source):
            raise InputError(
                f"The voltage of {self.model.name} is an input, so it needs recordings in voltage "
                'clamp. Read them with clamp="voltage" or --clamp voltage.'
            )
        elif isinstance(source, Durations):
            trials = build_duration_trials(source, self.state, self.model)
            yield from map(self._set_pacing_history, trials)
        else:
            for name, sweep in zip(source.sweep_names, source.sweeps, strict=True):
                state = self.signal_states.get(get_main_signal_name(sweep), self.state)
                trial = replace(self, state=state)._preprocess_sweep(name, sweep, source)
                trial = self._set_pacing_history(trial)
                yield from self._add_signals(trial, sweep, source.name)

    def _add_signals(self, trial: Trial, sweep: Sweep, recording_name: str) -> Iterator[Trial]:
        for name in sweep.signals:
            if name not in self.signal_states:
                note = f"the signal {name!r} was not fitted, since observe does not name it."
                trial = add_note(trial, f"{recording_name}: {note}")
        yield trial
        yield from build_auxiliary_trials(trial, sweep, self.signal_states, self.samples_per_beat)

    def _preprocess_sweep(self, name: str, sweep: Sweep, recording: Recording) -> Trial:
        if sweep.clamp == "voltage":
            return build_voltage_clamp_trial(
                name, sweep, recording, self.model, self.state, self.capacitive_mask
            )
        notes = list(recording.notes)
        if isinstance(sweep.protocol, VoltageClamp):
            trial = build_prepared_trial(name, sweep, select_current(self.model, self.state))
        elif sweep.protocol is not None:
            if self.state == self.model.states[0]:
                require_model_scale(name, sweep, self.model)
            trial = build_prepared_trial(name, sweep, self.state)
        elif self.model.fits_spike_features:
            unit = recording.current_unit
            trial = build_spike_feature_trial(name, sweep, self.state, unit, self.model)
            notes.append("the model was driven by the recorded current, and fits spike features.")
        elif sweep.current is not None and self.model.units.get("current") == "uA/cm^2":
            trial = build_current_clamp_trial(name, sweep, self.state, recording.current_unit)
            notes.append("the model was driven by the recorded current.")
        else:
            trial, pulse_notes = self._preprocess_beats(name, sweep, recording.current_unit)
            notes += pulse_notes
        provenance = replace(
            trial.provenance,
            unit=recording.unit,
            notes=(*(f"{recording.name}: {note}" for note in notes), *trial.provenance.notes),
        )
        return replace(trial, provenance=provenance)

    def _preprocess_beats(
        self, name: str, sweep: Sweep, current_unit: str | None
    ) -> tuple[Trial, list[str]]:
        """Build the trial of a raw sweep of paced or spontaneous beats, and notes on its pulse."""
        beats = find_beats(sweep)
        arguments = self.state, self.model, self.samples_per_beat
        if not self.preset.adapts_pacing:
            trial = self.preset.build_paced_trial(name, sweep, beats, *arguments)
            return trial, [] if sweep.current is None else [OWN_PULSE_NOTE]

        beats = mask_electrode_drop(sweep, beats)
        cycle_trial = build_cycle_trial(name, sweep, beats, current_unit, *arguments)
        trial = cycle_trial or self.preset.build_paced_trial(name, sweep, beats, *arguments)
        if beats.irregularity:
            trial = add_beat_variability(trial)
        if cycle_trial or sweep.current is None:
            return trial, []
        trial, note = apply_recorded_pulse(trial, sweep, current_unit, self.model)
        return trial, [note]

    def _set_pacing_history(self, trial: Trial) -> Trial:
        if not self.preset.adapts_pacing:
            return trial
        return set_pacing_history(trial, self.model, self.prepacing)

    def _add_rest_constraint(self, trial: Trial) -> Trial:
        if not (self.preset.requires_rest and isinstance(trial.protocol, PulseProtocol)):
            return trial
        if trial.observation.get_host() is not None:  # The host's trial constrains their solve.
            return trial
        if trial.design.time_axis.get_oscillation_plan():
            return trial
        constraints = tuple(dict.fromkeys([RestBelowThreshold(), *trial.design.constraints]))
        return replace(trial, design=replace(trial.design, constraints=constraints))


def _is_voltage_clamp(source: Recording | Durations) -> bool:
    return isinstance(source, Recording) and all(
        sweep.clamp == "voltage" or isinstance(sweep.protocol, VoltageClamp)
        for sweep in source.sweeps
    )


def _thin_excerpt(trial: Trial, point_count: int) -> Trial:
    excerpt = trial.provenance.excerpt
    if excerpt is None:
        return trial
    return replace(trial, provenance=replace(trial.provenance, excerpt=excerpt.thin(point_count)))
