"""The trial that a recording of a new protocol would be, if it were made like the fitted ones."""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from cardiax._validation import require_count
from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.problem.averaging import choose_offsets
from cardiax.problem.averaging_error import AveragingError, TrainError
from cardiax.problem.binning import BinningError
from cardiax.problem.capture import Capture
from cardiax.problem.kinds.beat_train import FULLY_SAMPLED_BEATS
from cardiax.problem.kinds.durations import Apd
from cardiax.problem.kinds.scaled_signal import INFORMATIVE_SAMPLES_PER_BEAT
from cardiax.problem.kinds.voltage_clamp import build_voltage_clamp_trial
from cardiax.problem.pacing import build_steady_pacing
from cardiax.problem.pacing_history import set_pacing_history
from cardiax.problem.provenance import Provenance
from cardiax.problem.signal_grouping import MAX_SAMPLES
from cardiax.problem.time_axes import BeatTrain, Responses, SteadyBeats, TimeAfterHolding, Times
from cardiax.problem.train_selection import MAX_SOLVED_BEATS, SLOW_HISTORY_BEATS
from cardiax.problem.trial import Trial
from cardiax.recordings.recording import Recording
from cardiax.simulation.limits import validate_sample_count
from cardiax.simulation.protocols import (
    Clamp,
    Pacing,
    Protocol,
    Pulse,
    PulseProtocol,
    Stimuli,
    VoltageClamp,
)

PAIR_APD_FACTORS = np.array([1.04, 1.0])
"""The assumed APDs of a steady pair. They differ, so that pacing induces any alternans."""
FALL_APD_FRACTION = 0.3
"""The assumed time from APD50 to APD90."""


@dataclass(frozen=True, eq=False)
class TrialPlanner:
    """Builds trials with the observation, the sampling and the known errors of a fitted one.

    Their `observed` values are placeholders, which put the longer beat of a steady pair first.

    Attributes:
        template: The fitted trial.
        model: The fitted model.
        capture: Describes its action potential. None if it has none, or was not paced.
        likelihood_power: That of the template's signal.
        prepacing: That of the problem.
    """

    template: Trial
    model: Model
    capture: Capture | None
    likelihood_power: float
    prepacing: int | None

    def build_trial(self, protocol: Protocol, times: Times | None = None) -> Trial:
        """Build the trial of one protocol.

        Args:
            protocol: An instance of `get_protocol_types(template)`.
            times: The sample times, if the template's samples are as they were recorded.
        """
        template = self.template
        error = template.preprocessing_error
        is_paced_to_rhythm = isinstance(template.design.time_axis, SteadyBeats | BeatTrain)
        if times is not None and (is_paced_to_rhythm or error is not None):
            raise InputError(
                f"times does not apply to a fit of {template.observation.description}, whose "
                "samples are chosen in preprocessing. Omit it."
            )
        if isinstance(protocol, PulseProtocol) and protocol.pulse == Pulse():
            protocol = replace(protocol, pulse=getattr(template.protocol, "pulse", Pulse()))

        if isinstance(error, BinningError):
            return self._build_binned_trial(protocol, error)
        if not is_paced_to_rhythm:
            times = self._choose_prepared_times(protocol) if times is None else times
            return self._build_empty_trial(protocol, times)
        assert isinstance(protocol, PulseProtocol)
        if self.capture is None or not protocol.onsets.size:
            raise InputError(
                f"A fit of {template.observation.description} needs beats, so the protocol must "
                "have stimuli, and the fitted cell must fire when it is paced."
            )
        if isinstance(protocol, Pacing):
            trial = self._build_steady_trial(protocol, self.capture.apd)
        else:
            trial = self._build_train_trial(protocol, self.capture.apd)
        return set_pacing_history(trial, self.model, self.prepacing)

    def _build_empty_trial(self, protocol: Protocol, time: Times) -> Trial:
        require_count("The number of samples of a protocol", len(time), 1, MAX_SAMPLES)
        has_stimuli = isinstance(protocol, PulseProtocol) and protocol.onsets.size
        constraints = (self.capture,) if self.capture and has_stimuli else ()
        return replace(
            self.template,
            design=replace(self.template.design, protocol=protocol, constraints=constraints),
            time=time,
            observed=np.zeros(len(time)),
            provenance=Provenance(),
        )

    def _choose_prepared_times(self, protocol: Protocol) -> Times:
        """Repeat the template's times: in each beat if there are beats, and else as a whole."""
        template = self.template
        if not isinstance(protocol, PulseProtocol):
            last_event = np.asarray(protocol.times)[-1]
        elif self.capture is None or not protocol.onsets.size:
            last_event = protocol.onsets.max(initial=0)
        else:
            return self._repeat_beat_times(protocol)
        is_covered = last_event < template.time[-1]
        return template.time if is_covered else _extend_times(template.time, protocol.duration)

    def _repeat_beat_times(self, protocol: PulseProtocol) -> Times:
        fitted = self.template.protocol
        assert isinstance(fitted, PulseProtocol)
        beat_indices = fitted.onsets[1:].searchsorted(self.template.time, "right")
        index = np.bincount(beat_indices).argmax()
        offsets = self.template.time[beat_indices == index] - fitted.onsets[index]
        unsampled_duration = _get_intervals(fitted)[index] - offsets[-1]
        beat_count = len(fitted.onsets) - beat_indices[0] if beat_indices[0] else MAX_SOLVED_BEATS

        times = []
        onsets = protocol.onsets[-beat_count:]
        for onset, interval in zip(onsets, _get_intervals(protocol)[-beat_count:], strict=True):
            own_offsets = _extend_times(offsets, interval - unsampled_duration)
            times.append(onset + own_offsets[own_offsets < interval])
        return np.sort(np.concatenate(times))

    def _build_steady_trial(self, protocol: Pacing, apd: float) -> Trial:
        """Sample the last two beats of a steady rhythm, or their APDs."""
        cycle_length = float(protocol.cycle_length)
        apds = PAIR_APD_FACTORS * apd
        onsets = build_steady_pacing(self.model, cycle_length, apds).onsets
        offsets = np.zeros(1)
        error = self.template.preprocessing_error
        if isinstance(error, AveragingError):
            offsets = choose_offsets(error.rise_time, cycle_length, apd, self._samples_per_beat)
            standard_errors = (self._standard_error,) * (2 * len(offsets))
            error = AveragingError(error.amplitude, error.rise_time, error.scatter, standard_errors)
        time = np.add.outer(onsets[-2:], offsets).ravel()
        trial = self._build_empty_trial(self._build_stimuli(onsets, protocol), time)
        return replace(
            trial,
            design=replace(trial.design, time_axis=SteadyBeats(2, cycle_length)),
            observed=np.repeat(apds, len(offsets)),
            cycle_length=cycle_length,
            preprocessing_error=error,
        )

    def _build_train_trial(self, protocol: PulseProtocol, apd: float) -> Trial:
        """Sample single beats, which follow a few others at the train's first interval."""
        error = self.template.preprocessing_error
        assert isinstance(error, AveragingError)
        all_intervals = _get_intervals(protocol)
        onsets = protocol.onsets[-MAX_SOLVED_BEATS:]
        intervals = all_intervals[-MAX_SOLVED_BEATS:]
        sample_count = round(self._samples_per_beat * min(FULLY_SAMPLED_BEATS / len(onsets), 1))
        beat_times = [
            onset + choose_offsets(error.rise_time, interval, apd, sample_count)
            for onset, interval in zip(onsets, intervals, strict=True)
        ]
        time = np.unique(np.concatenate(beat_times))
        time_axis = BeatTrain(
            approach=(float(all_intervals[0]),) * SLOW_HISTORY_BEATS,
            transition=(),
            leading_intervals=(),
            beat_onsets=tuple(onsets.tolist()),
            beat_stops=tuple(float(times[-1]) for times in beat_times),
            shifts=(0.0,) * len(onsets),
            solved=Responses.from_arrays(protocol.onsets, np.full(len(all_intervals), np.nan)),
            whole=None,
        )
        error = TrainError(
            amplitude=error.amplitude,
            rise_time=error.rise_time,
            scatter=error.scatter,
            standard_errors=(self._standard_error * self._averaged_beat_count**0.5,) * len(time),
            upstrokes=time_axis.beat_onsets,
            ends=tuple((onsets + np.minimum(apd, intervals)).tolist()),
            fall_duration=FALL_APD_FRACTION * apd,
        )
        trial = self._build_empty_trial(self._build_stimuli(protocol.onsets, protocol), time)
        return replace(
            trial, design=replace(trial.design, time_axis=time_axis), preprocessing_error=error
        )

    def _build_stimuli(self, onsets: Times, protocol: PulseProtocol) -> Stimuli:
        """Apply the protocol's pulse at `onsets`, over its background or else the fitted one."""
        backgrounds = (getattr(x, "background", None) for x in (protocol, self.template.protocol))
        return Stimuli(onsets, protocol.pulse, next(filter(None, backgrounds), None))

    def _build_binned_trial(self, protocol: Protocol, error: BinningError) -> Trial:
        """Sample a command at about the fitted rate, and bin it as a recording would be."""
        assert isinstance(protocol, VoltageClamp)
        template = self.template
        interval = np.median(np.diff(template.time) / np.convolve(error.counts, [0.5] * 2, "valid"))
        validate_sample_count(protocol.duration / interval)
        time = np.arange(0, protocol.duration, interval)
        knot_times, knot_voltages = np.array([protocol.times, protocol.voltage], dtype=float)
        if protocol.ramp:
            voltage = np.interp(time, knot_times, knot_voltages)
        else:
            voltage = knot_voltages[knot_times[1:].searchsorted(time, "right")]
        recording = Recording.from_arrays(voltage, time=time, current=0 * time, clamp="voltage")
        sweep = recording.sweeps[0]
        state = template.observation.state
        binned = build_voltage_clamp_trial("a protocol", sweep, recording, self.model, state, None)
        assert isinstance(binned.preprocessing_error, BinningError)
        error = replace(binned.preprocessing_error, scatter=error.scatter)
        return replace(self._build_empty_trial(protocol, binned.time), preprocessing_error=error)

    @property
    def _samples_per_beat(self) -> int:
        return round(INFORMATIVE_SAMPLES_PER_BEAT / self.likelihood_power)

    @property
    def _standard_error(self) -> float:
        error = self.template.preprocessing_error
        assert isinstance(error, AveragingError)
        return float(np.median(error.standard_errors or error.scatter))

    @property
    def _averaged_beat_count(self) -> float:
        """How many recorded beats each sample of the template is the mean of."""
        time_axis = self.template.design.time_axis
        excerpt = self.template.provenance.excerpt
        if not (isinstance(time_axis, SteadyBeats) and excerpt and excerpt.beats):
            return 1.0
        return len(excerpt.beats.fitted_upstrokes) / time_axis.beat_count


def get_protocol_types(template: Trial) -> tuple[type, ...]:
    """Return the types of protocol that can be observed as a fitted trial was.

    Args:
        template: The trial. The result is empty if its samples depend on the cell's response.
    """
    time_axis = template.design.time_axis
    if time_axis.get_oscillation_plan():
        return ()
    if isinstance(template.observation, Apd):
        return (Pacing,)
    if not template.observation.is_continuous:
        return ()
    if isinstance(template.protocol, VoltageClamp):
        return (VoltageClamp,)
    if isinstance(time_axis, TimeAfterHolding):
        return (Clamp,)
    if isinstance(template.preprocessing_error, AveragingError):
        return get_args(PulseProtocol)
    if isinstance(time_axis, SteadyBeats):
        return ()
    return (*get_args(PulseProtocol), Clamp)


def _get_intervals(protocol: PulseProtocol) -> Times:
    """Return the time from each stimulus to the next one, or to the end of the protocol."""
    return np.diff(protocol.onsets, append=protocol.duration)


def _extend_times(time: Times, end_time: float) -> Times:
    """Continue ascending times at their last interval, up to `end_time`."""
    intervals = np.diff(np.unique(time))
    if not intervals.size:
        return time
    validate_sample_count((end_time - time[-1]) / intervals[-1])
    return np.append(time, np.arange(time[-1] + intervals[-1], end_time, intervals[-1]))
