"""A phase response curve as a Fourier series."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

type Coefficients = Float[np.ndarray, " coefficient"]


@dataclass(frozen=True, eq=False)
class PhaseResponse:
    """The advance of a cell's spike in ms per unit of injected charge, as a function of phase.

    Call it on phases, in cycles after a spike. Divide by `period` for an advance in cycles.
    `coefficients` multiply the constant, then each harmonic's cosine and sine. These basis
    functions are orthonormal over `period` ms.
    """

    coefficients: Coefficients = field(repr=False)
    period: float
    unit: str

    def __call__(self, phase: ArrayLike) -> Float[np.ndarray, "*phase"]:
        cosines = self.coefficients[1::2]
        sines = self.coefficients[2::2]
        series = np.append(self.coefficients[0], np.sqrt(2) * (cosines - 1j * sines))
        phasor = np.exp(2j * np.pi * np.asarray(phase, dtype=float))
        return np.polyval(series[::-1] / np.sqrt(self.period), phasor).real

    @property
    def power(self) -> float:
        """The integral of the curve's square over one period."""
        return float(self.coefficients @ self.coefficients)


def evaluate_fourier_basis(
    phase: ArrayLike, harmonic_count: int, period: float
) -> Float[np.ndarray, "*phase coefficient"]:
    """Evaluate the basis functions that `PhaseResponse.coefficients` multiply.

    Args:
        phase: Phases in cycles, of any shape.
        harmonic_count: The number of harmonics.
        period: The period in ms, which sets the normalization.
    """
    index = np.arange(2 * harmonic_count + 1)
    phase_lag = np.where(index % 2 == 0, np.pi / 2, 0)  # Even indices are sines.
    angle = 2 * np.pi * np.expand_dims(phase, -1) * get_harmonic_numbers(harmonic_count) - phase_lag
    return np.where(index > 0, np.sqrt(2) * np.cos(angle), 1) / np.sqrt(period)


def get_harmonic_numbers(harmonic_count: int) -> Int[np.ndarray, " coefficient"]:
    """Return the harmonic number of each coefficient: 0, 1, 1, 2, 2, ...

    Args:
        harmonic_count: The number of harmonics.
    """
    return np.arange(1, 2 * harmonic_count + 2) // 2


def differentiate_series(
    coefficients: Float[np.ndarray, "*batch coefficient"],
) -> Float[np.ndarray, "*batch coefficient"]:
    """Return the coefficients of each curve's derivative with respect to phase.

    Args:
        coefficients: As in `PhaseResponse`, along the last axis.
    """
    rotated = np.zeros_like(coefficients)
    rotated[..., 1::2] = coefficients[..., 2::2]
    rotated[..., 2::2] = -coefficients[..., 1::2]
    return 2 * np.pi * get_harmonic_numbers(coefficients.shape[-1] // 2) * rotated


def compute_fourier_coefficients(
    values: Float[np.ndarray, " phase"], period: float
) -> Coefficients:
    """Return the coefficients of the series that interpolates a sampled curve.

    Args:
        values: The curve at equally spaced phases, starting at 0.
        period: The period in ms.
    """
    spectrum = np.fft.rfft(values)[: (len(values) + 1) // 2] * np.sqrt(period) / len(values)
    pairs = np.sqrt(2) * np.column_stack([spectrum.real, -spectrum.imag])[1:]
    return np.append(spectrum[0].real, pairs)


def format_response_unit(current_unit: str | None) -> str:
    """Return the unit of a phase response curve.

    Args:
        current_unit: The unit of the injected current, or None if it is unknown.
    """
    return f"ms per ({current_unit or 'unit of current'} × ms)"  # noqa: RUF001
