"""`find_beats`: the detection pipeline from a raw sweep to its beats. Time is in ms."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Bool, Float

from cardiax.curves.biomarkers import Biomarkers
from cardiax.curves.crossings import Values
from cardiax.errors import InputError
from cardiax.recordings.detection.action_potentials import is_inverted
from cardiax.recordings.detection.denoising import DenoisedTrace, denoise_trace, estimate_drift
from cardiax.recordings.detection.events import CellType, Events, find_events
from cardiax.recordings.detection.evidence import Evidence
from cardiax.recordings.detection.gaps import Gaps, find_unpadded_range
from cardiax.recordings.detection.grid import Grid, build_grid
from cardiax.recordings.detection.hum import COMMON_PERIOD_MS, find_hum
from cardiax.recordings.detection.rhythm import classify_rhythm
from cardiax.recordings.detection.stimulation import build_stimulation
from cardiax.recordings.detection.stimuli import infer_stimuli
from cardiax.recordings.detection.upstrokes import measure_upstrokes
from cardiax.recordings.sampling import MAX_SWEEP_SAMPLES
from cardiax.recordings.sweep import Sweep
from cardiax.recordings.units import infer_voltage_unit

MAX_GRID_GAP_MS = 20.0  # more interpolated points would bias the estimates of the noise
HUM_RELATIVE_ERROR = 0.02  # a residual below this fraction of the hum is estimation error


@dataclass(frozen=True, eq=False)
class Beats:
    """The result of `find_beats`.

    Attributes:
        time, voltage: The sweep without hum and slow drift, at its original mean level.
        usable: False inside stimulus artifacts and padding, and at the two ends of each gap, so
            that an interpolation across it can be masked.
        upstrokes: The time at which each beat rose through half of its amplitude.
        upstroke_rates: The maximum slope of each upstroke, per ms.
        rise_time: The median 10-90% time of the fast upstroke; NaN without beats.
        rest, peak: The median voltage before the beats and at their peaks.
        noise: The standard deviation of the high-frequency noise.
        cycle_length: The sweep's own, or else the period of regular stimuli or of regular beats.
        stimuli: The stimulus times, from the file or from artifacts.
        irregularity: A description of why there is not one beat in each cycle, or None.
        spiking: Whether the beats are a neuron's spikes.
        inverted: Whether the signal was negated, because its beats were negative deflections.
        hum: The frequency in Hz of the hum that was removed.
        drift: The range of the drift that was removed.
        has_artifacts: Whether any stimulus artifact was found.
        padding: The total duration of the constant values at the ends of the sweep.
        evidence: What this sweep alone shows about the type of cell.
        denoised: The trace on which `biomarkers` measures.
    """

    time: Float[np.ndarray, " sample"]
    voltage: Float[np.ndarray, " sample"]
    usable: Bool[np.ndarray, " sample"]
    upstrokes: Float[np.ndarray, " beat"]
    upstroke_rates: Float[np.ndarray, " beat"]
    rise_time: float
    rest: float
    peak: float
    noise: float
    cycle_length: float | None
    stimuli: Float[np.ndarray, " stimulus"] | None
    irregularity: str | None
    spiking: bool
    inverted: bool
    hum: float | None
    drift: float
    has_artifacts: bool
    padding: float
    evidence: Evidence = field(repr=False)
    denoised: DenoisedTrace = field(repr=False)

    def biomarkers(self, *, threshold: float | None = None, percent: float = 90) -> Biomarkers:
        """Measure each beat on the trace without its noise and artifacts.

        Args:
            threshold: Measure APD as the time above this voltage.
            percent: Without a threshold, measure APD to this percentage of repolarization.
        """
        measured = self.denoised.measure_biomarkers(threshold, percent)
        return replace(measured, upstroke_rate=self.upstroke_rates)

    def preserve_parity(self) -> Beats:
        """Drop the beat after a gap that hides an odd number of beats of a regular rhythm.

        Odd and even entries are then the odd and even cycles, as the analysis of alternans needs.
        """
        if self.cycle_length is None or self.irregularity or self.upstrokes.size == 0:
            return self
        cycle_counts = np.round(np.diff(self.upstrokes) / self.cycle_length)
        is_kept = np.append(True, cycle_counts % 2 == 1)
        return replace(
            self,
            upstrokes=self.upstrokes[is_kept],
            upstroke_rates=self.upstroke_rates[is_kept],
            denoised=self.denoised.select(is_kept),
        )


def find_beats(sweep: Sweep, *, cell_type: CellType | None = None) -> Beats:
    """Find the beats of a heart cell, or the spikes of a neuron, in any unit of voltage.

    Args:
        sweep: The trace. Its `current` and `stimuli`, if any, identify passive responses and
            artifacts. Its `stimuli` and `cycle_length` are checked against the beats.
        cell_type: What the recording's other sweeps show, as `find_beats_by_sweep` passes it.
    """
    if sweep.clamp == "voltage":
        raise InputError(
            "sweep is a voltage clamp, whose voltage is imposed, so it has no beats or biomarkers. "
            "To measure its command, give cx.biomarkers the pair (sweep.time, sweep.voltage)."
        )
    if sweep.time.size > MAX_SWEEP_SAMPLES:
        raise InputError(
            f"sweep has {sweep.time.size:,} samples, over the limit of {MAX_SWEEP_SAMPLES:,}. "
            "Split it or downsample it."
        )
    recorded = find_unpadded_range(sweep.voltage)
    unpadded = _cut_sweep(sweep, recorded)
    # Detection runs on `values`, on the grid. `voltage` receives the same corrections at the
    # sweep's own times.
    grid = build_grid(unpadded.time, lambda durations: np.minimum(durations, MAX_GRID_GAP_MS))
    voltage, hum_frequency, is_pure_hum = _remove_hum(unpadded, grid)
    time = grid.time
    dt = grid.dt
    gaps = Gaps(unpadded.time[grid.gap_indices], unpadded.time[grid.gap_indices + 1])
    values = np.full(time.size, voltage.mean()) if is_pure_hum else grid.resample_to_grid(voltage)
    stimulation = build_stimulation(unpadded, grid)

    is_millivolts = (sweep.unit or infer_voltage_unit([values])) == "mV"
    inverted = not is_millivolts and sweep.protocol is None and is_inverted(values, dt)
    if inverted:
        events = find_events(-values, dt, is_millivolts, stimulation, cell_type)
        inverted = not events.is_spiking  # otherwise the deflections were hyperpolarizing steps
    if inverted:
        values = -values
        voltage = -voltage
    else:
        events = find_events(values, dt, is_millivolts, stimulation, cell_type)

    denoised, biomarkers = denoise_trace(time, events, dt, gaps)
    detrended = events.repaired
    drift = None if events.is_spiking else estimate_drift(time, biomarkers, events.noise_sd)
    if drift is not None:
        voltage = voltage - grid.resample_to_sweep(drift)
        detrended = detrended - drift
        denoised = replace(denoised, smooth=denoised.smooth - drift)
        biomarkers = denoised.measure_biomarkers()

    upstrokes = biomarkers.upstroke
    rise_time, upstroke_rates = measure_upstrokes(detrended, denoised, biomarkers, events, dt)
    stimuli = stimulation.stimuli
    if stimuli is None:
        stimuli = infer_stimuli(time, values, events, upstrokes)
    cycle_length, irregularity = classify_rhythm(
        upstrokes,
        stimuli,
        sweep.cycle_length,
        (time[0], time[-1]),
        gaps,
        _select_hiding_gaps(gaps, events, denoised, dt),
    )
    usable = grid.resample_to_sweep(events.is_artifact) == 0
    usable[grid.gap_indices] = usable[grid.gap_indices + 1] = False
    padding_counts = (recorded.start, sweep.time.size - recorded.stop)
    has_beats = upstrokes.size > 0
    return Beats(
        time=sweep.time,
        voltage=np.pad(voltage, padding_counts, mode="edge") if any(padding_counts) else voltage,
        usable=np.pad(usable, padding_counts),
        upstrokes=upstrokes,
        upstroke_rates=upstroke_rates,
        rise_time=rise_time,
        rest=float(np.median(biomarkers.rest if has_beats else voltage)),
        peak=float(np.median(biomarkers.rest + biomarkers.amplitude if has_beats else voltage)),
        noise=events.noise_sd,
        cycle_length=None if cycle_length is None else float(cycle_length),
        stimuli=stimuli,
        irregularity=irregularity,
        spiking=events.is_spiking and has_beats,
        inverted=inverted,
        hum=hum_frequency,
        drift=0.0 if drift is None else float(np.ptp(drift)),
        has_artifacts=bool(events.is_artifact.any()),
        padding=float(np.ptp(sweep.time[[0, -1]]) - np.ptp(unpadded.time[[0, -1]])),
        evidence=events.evidence,
        denoised=denoised,
    )


def _cut_sweep(sweep: Sweep, samples: slice) -> Sweep:
    if samples.stop - samples.start == sweep.time.size:
        return sweep
    return replace(
        sweep,
        time=sweep.time[samples],
        voltage=sweep.voltage[samples],
        current=None if sweep.current is None else sweep.current[samples],
    )


def _remove_hum(sweep: Sweep, grid: Grid) -> tuple[Values, float | None, bool]:
    """Return the voltage without hum, the hum's frequency in Hz, and whether nothing else remains.

    Args:
        sweep: The trace.
        grid: The grid of `sweep`.
    """
    if grid.gap_indices.size:  # only whole cycles may be removed, to preserve the phase
        grid = build_grid(sweep.time, lambda durations: (durations - 1) % COMMON_PERIOD_MS + 1)
    hum, frequency = find_hum(grid.resample_to_grid(sweep.voltage), grid.dt) or (None, None)
    if hum is None:
        return sweep.voltage, None, False
    voltage = sweep.voltage - grid.resample_to_sweep(hum)
    return voltage, frequency, bool(voltage.std() < HUM_RELATIVE_ERROR * hum.std())


def _select_hiding_gaps(gaps: Gaps, events: Events, denoised: DenoisedTrace, dt: float) -> Gaps:
    """Select the gaps at which a beat starts, or which are long enough to contain one.

    Args:
        gaps: The gaps of the sweep.
        events: All beats, including those whose upstroke is missing.
        denoised: The beats whose upstroke is complete.
        dt: The interval of the grid in ms.
    """
    untimed = denoised.time[np.setdiff1d(events.onsets, denoised.onsets)]
    margin = max(dt, 1.0)  # the resolution of an onset
    earlier_counts = untimed.searchsorted(gaps.starts - margin)
    has_onset = earlier_counts < untimed.searchsorted(gaps.stops + margin, side="right")
    min_duration = dt * (events.ends - events.onsets).min(initial=denoised.time.size)
    is_hiding = has_onset | (gaps.stops - gaps.starts > min_duration / 2)
    return Gaps(gaps.starts[is_hiding], gaps.stops[is_hiding])
