"""Recognition of the excursions that are a passive membrane's response to the injected current."""

import numpy as np
from jaxtyping import Bool

from cardiax.curves.crossings import Values
from cardiax.recordings.detection.action_potentials import ActionPotentials
from cardiax.recordings.detection.decomposition import TRANSIENT_WIDTH_MS, Decomposition
from cardiax.recordings.detection.stimulation import Stimulation

TIME_CONSTANTS_MS = np.geomspace(1, 256, 17)
MIN_MARGIN_MS = 30.0  # of the fitted window on each side of an excursion
MIN_CORRELATION = 0.3  # of the current with the voltage; a lower one is not worth a fit
# The RMS residual, as a fraction of the amplitude. The response to a step may sag or carry spikes,
# whereas a short action potential differs from the response to its pulse only in the upstroke.
MAX_STEP_RESIDUAL = 0.07
MAX_PULSE_RESIDUAL = 0.02
MAX_FAILED_FIT_COUNT = 20  # in succession; it bounds the cost of a long, active recording


def mark_passive_responses(
    trace: Decomposition, excursions: ActionPotentials, stimulation: Stimulation
) -> Bool[np.ndarray, " span"]:
    """Mark the excursions that an RC circuit in series with the electrode's resistance explains.

    Args:
        trace: The decomposed trace.
        excursions: The excursions of its slow component.
        stimulation: The input to the cell.
    """
    is_passive = np.zeros(excursions.onsets.size, bool)
    if stimulation.current is None or is_passive.size == 0:
        return is_passive
    stride = max(1, int(1 / trace.dt))
    dt = stride * trace.dt
    current = _average_blocks(stimulation.current, stride)
    voltage = _average_blocks(trace.values if stimulation.is_pulsed else trace.slow, stride)
    tolerance = MAX_PULSE_RESIDUAL if stimulation.is_pulsed else MAX_STEP_RESIDUAL
    noise_variance = trace.noise_sd**2 / stride

    failed_count = 0
    spans = zip(excursions.onsets // stride, excursions.ends // stride, strict=True)
    for index, (onset, end) in enumerate(spans):
        margin = max((end - onset) // 4, round(MIN_MARGIN_MS / dt), 2)
        window = slice(max(0, onset - margin), end + margin)
        if _is_driven(current[window], voltage[window], dt):
            residual_variance, has_lag = _fit_circuit(current, voltage, window, dt)
            max_variance = (tolerance * excursions.amplitudes[index]) ** 2 + noise_variance
            # A dynamic clamp computes its current from the voltage, so it fits with no lag. It does
            # not switch off at once, as a step does.
            is_causal = has_lag or _has_abrupt_end(current[window], end - window.start)
            is_passive[index] = residual_variance < max_variance and is_causal
            failed_count = 0 if is_passive[index] else failed_count + 1
            if failed_count == MAX_FAILED_FIT_COUNT:
                break
    return is_passive


def _average_blocks(values: Values, size: int) -> Values:
    return values[: values.size // size * size].reshape(-1, size).mean(axis=1)


def _is_driven(current: Values, voltage: Values, dt: float) -> bool:
    """Return whether the current correlates with the voltage, and is more than a brief stimulus.

    Args:
        current, voltage: The samples around one excursion.
        dt: Their interval in ms.
    """
    current = current - current.mean()
    voltage = voltage - voltage.mean()
    high_count = np.count_nonzero(current > (current.min() + current.max()) / 2)
    if min(high_count, current.size - high_count) * dt < TRANSIENT_WIDTH_MS:
        return False
    norm = np.linalg.norm(current) * np.linalg.norm(voltage)
    return bool(abs(current @ voltage) > MIN_CORRELATION * norm)


def _has_abrupt_end(current: Values, end: int) -> bool:
    return bool(np.ptp(current[max(0, end - 2) : end + 2]) > 0.8 * np.ptp(current))


def _fit_circuit(current: Values, voltage: Values, window: slice, dt: float) -> tuple[float, bool]:
    """Fit `voltage = a + b * current + c * lowpass(current)` at each time constant.

    Args:
        current, voltage: The samples of the whole trace.
        window: The range to fit.
        dt: The sample interval in ms.

    Returns:
        The least mean squared residual, and whether that fit is mainly a low-pass response with a
        time constant above the least one.
    """
    observed = voltage[window]
    history_start = max(0, window.start - round(3 * TIME_CONSTANTS_MS[-1] / dt))
    history = current[history_start : window.stop]
    deviation = history - history[0]
    length = 1 << (2 * deviation.size - 1).bit_length()  # avoids circular convolution
    spectrum = np.fft.rfft(deviation, length)

    fits = []
    for time_constant in TIME_CONSTANTS_MS:
        kernel = np.exp(-np.arange(deviation.size) * dt / time_constant)
        kernel *= -np.expm1(-dt / time_constant)
        response = np.fft.irfft(np.fft.rfft(kernel, length) * spectrum, length)[: deviation.size]
        regressors = np.column_stack([deviation, response])[-observed.size :]
        regressors -= regressors.mean(axis=0)
        gains = np.linalg.lstsq(regressors, observed - observed.mean())[0]
        has_lag = time_constant > TIME_CONSTANTS_MS[0] and abs(gains[1]) > abs(gains[0])
        fits.append((float(np.var(observed - regressors @ gains)), bool(has_lag)))
    return min(fits)
