"""Estimation of mains hum, as distinct from the harmonics of paced beats. Frequency is in kHz."""

import numpy as np
from jaxtyping import Complex

from cardiax.curves.crossings import Values

type Phasor = Complex[np.ndarray, " sample"]

MAINS_FREQUENCIES_KHZ = (0.05, 0.06)
COMMON_PERIOD_MS = 100.0  # a whole number of cycles of either
HARMONICS = (1, 2, 3)
BLOCK_DURATION_MS = 0.5  # the hum is estimated from means over blocks of this duration
MIN_TRACE_DURATION_MS = 150
ENVELOPE_WINDOW_MS = 1500.0  # the amplitude and phase of the hum are constant over this time
ENVELOPE_ITERATION_COUNT = 3

MAX_SPECTRUM_DURATION_MS = 60_000
SEGMENT_DURATION_MS = 4000
ZERO_PADDING_FACTOR = 8
MAX_CYCLES_PER_SAMPLE = 0.42  # the Nyquist limit of 0.5, with a margin for the neighboring band
MAX_RELATIVE_FREQUENCY_ERROR = 0.012
NEIGHBOR_BAND_KHZ = 0.0135  # half-width
MIN_POWER_RATIO = 4  # of a line to the maximum of its neighboring band
MIN_RELATIVE_AMPLITUDE = 5e-4  # of the range of the trace


def find_hum(values: Values, dt: float) -> tuple[Values, float] | None:
    """Estimate the hum at 50 or 60 Hz, with its harmonics.

    Args:
        values: A uniformly sampled trace.
        dt: The sample interval in ms.

    Returns:
        The hum at each sample and its nominal frequency in Hz, or None if there is no hum.
    """
    block_size = max(1, int(BLOCK_DURATION_MS / dt))
    block_dt = block_size * dt
    block_count = values.size // block_size
    if block_count * block_dt < MIN_TRACE_DURATION_MS:
        return None
    residual = values[: block_count * block_size].reshape(-1, block_size).mean(axis=1)
    for mains in MAINS_FREQUENCIES_KHZ:
        hum = np.zeros(values.size)
        for harmonic in HARMONICS:
            frequency = _find_spectral_line(residual, block_dt, mains, harmonic)
            if frequency is not None:
                envelope = _estimate_envelope(residual, block_dt, mains, frequency)
                phasor = envelope * _compute_carrier(frequency, block_dt, block_count)
                residual = residual - phasor.real
                hum += _upsample_phasor(phasor, frequency, dt, block_size)[: values.size]
            elif harmonic == 1:  # no fundamental, so no hum at this mains frequency
                break
        else:
            return hum, 1000 * mains
    return None


def _apply_high_pass(values: Values, dt: float, mains: float) -> tuple[Values, Values]:
    """Remove the components that are slower than the mains.

    Args:
        values: A uniformly sampled trace.
        dt: The sample interval in ms.
        mains: The nominal mains frequency.

    Returns:
        The filtered trace, and weights that are 0 around upstrokes and artifacts, and otherwise 1.
    """
    from scipy.ndimage import maximum_filter1d, uniform_filter1d

    period = int(1 / (mains * dt)) | 1
    filtered = values - uniform_filter1d(values, period)
    is_outlier = np.abs(filtered) > 4 * np.median(np.abs(filtered)) + 0.002 * np.ptp(values)
    is_outlier[[0, -1]] = True
    filtered -= uniform_filter1d(filtered, period)  # the second pass removes curvature
    return filtered, np.where(maximum_filter1d(is_outlier, period + 2), 0.0, 1.0)


def _find_spectral_line(values: Values, dt: float, mains: float, harmonic: int) -> float | None:
    """Find the frequency of a line near a harmonic, if its power far exceeds that of its neighbors.

    The spectrum is an average of windowed periodograms (Welch, 1967). Paced beats also have a line
    spectrum, but their adjacent lines are of similar power.

    Args:
        values: A uniformly sampled trace.
        dt: The sample interval in ms.
        mains: The nominal mains frequency.
        harmonic: The multiple of `mains` to test.
    """
    nominal = mains * harmonic
    if nominal * dt > MAX_CYCLES_PER_SAMPLE:
        return None
    filtered, weights = _apply_high_pass(values[: int(MAX_SPECTRUM_DURATION_MS / dt)], dt, mains)
    length = min(filtered.size, int(SEGMENT_DURATION_MS / dt))
    segments = (filtered * weights)[: filtered.size // length * length].reshape(-1, length)
    spectra = np.fft.rfft(segments * np.hanning(length) ** 0.5, ZERO_PADDING_FACTOR * length)
    power = (np.abs(spectra) ** 2).mean(axis=0)
    frequencies = np.fft.rfftfreq(ZERO_PADDING_FACTOR * length, dt)

    offsets = np.abs(frequencies - nominal)
    peak = np.argmax(np.where(offsets < MAX_RELATIVE_FREQUENCY_ERROR * nominal, power, 0))
    main_lobe_half_width = max(0.001, 1.7 / (length * dt))
    is_outside_lobe = np.abs(frequencies - frequencies[peak]) > main_lobe_half_width
    neighbor_power = power[is_outside_lobe & (offsets < NEIGHBOR_BAND_KHZ)].max(initial=0)
    # Under this window, a sinusoid of amplitude A has a spectral peak of A * length / pi.
    amplitude = np.pi * np.sqrt(power[peak]) / (length * max(weights.mean(), 0.1))
    is_prominent = power[peak] > MIN_POWER_RATIO * neighbor_power
    if is_prominent and amplitude > MIN_RELATIVE_AMPLITUDE * np.ptp(values):
        return float(frequencies[peak])
    return None


def _compute_carrier(frequency: float, dt: float, sample_count: int) -> Phasor:
    return np.exp(2j * np.pi * frequency * dt * np.arange(sample_count))


def _estimate_envelope(values: Values, dt: float, mains: float, frequency: float) -> Phasor:
    """Estimate the complex amplitude of a spectral line by weighted complex demodulation.

    Args:
        values: A uniformly sampled trace.
        dt: The sample interval in ms.
        mains: The nominal mains frequency.
        frequency: The frequency of the line.
    """
    from scipy.ndimage import uniform_filter1d

    def apply_low_pass(signal: np.ndarray) -> np.ndarray:
        for _ in range(2):  # two moving averages make a triangular window
            signal = uniform_filter1d(signal, int(ENVELOPE_WINDOW_MS / dt) | 1, mode="constant")
        return signal

    carrier = _compute_carrier(frequency, dt, values.size)
    envelope = np.zeros_like(carrier)
    # Each iteration leaves less hum in the residual, so the next masks the upstrokes more exactly.
    for _ in range(ENVELOPE_ITERATION_COUNT):
        filtered, weights = _apply_high_pass(values - (envelope * carrier).real, dt, mains)
        demodulated = apply_low_pass(weights * filtered * carrier.conj())
        envelope += 2 * demodulated / (apply_low_pass(weights) + 1e-3)
    return envelope


def _upsample_phasor(phasor: Phasor, frequency: float, dt: float, block_size: int) -> Values:
    """Evaluate a line at every sample, with a constant envelope within each block.

    Args:
        phasor: The analytic signal at the center of each block.
        frequency: The frequency of the line.
        dt: The sample interval in ms.
        block_size: The number of samples in a block.

    Returns:
        The samples of all blocks, and of one more that covers an incomplete last block.
    """
    block_dt = block_size * dt
    phasor = np.append(phasor, phasor[-1] * np.exp(2j * np.pi * frequency * block_dt))
    offsets = np.arange(block_size) - (block_size - 1) / 2
    rotation = np.exp(2j * np.pi * frequency * dt * offsets)
    # The real part of the outer product, without a complex array of the full size.
    return (np.column_stack([phasor.real, -phasor.imag]) @ [rotation.real, rotation.imag]).ravel()
