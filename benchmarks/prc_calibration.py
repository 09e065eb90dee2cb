"""Coverage of the 95% band of a phase response curve, with few baselines and with noisy cells.

Usage: python benchmarks/prc_calibration.py [--sets COUNT]
"""

import warnings
from typing import NamedTuple

import click
import numpy as np

from cardiax import FitWarning, prc

TRIAL_COUNT = 200
DRAW_COUNT = 1000
PULSE_DURATION_CYCLES = 0.02
PHASE = np.linspace(0, 1, 201)


class Experiment(NamedTuple):
    """One table row. The peak advance equals the standard deviation of an interval.

    Attributes:
        name: The name of the cell.
        cell: The true curve.
        interval_cv: The coefficient of variation of unperturbed intervals.
        baseline_count: The number of unperturbed intervals, or 0 if the period is exact.
    """

    name: str
    cell: prc.PhaseResponse
    interval_cv: float
    baseline_count: int


def measure_coverage(experiment: Experiment, set_count: int, seed: int) -> tuple[int, int]:
    """Simulate data sets by the phase equation, and estimate a band from each.

    Args:
        experiment: The cell and the protocol.
        set_count: The number of data sets.
        seed: The seed of the onsets and of the cell's noise.

    Returns:
        The number of bands that contain the whole true curve, and the number that show a delay at
        a phase where the true curve has none.
    """
    cell = experiment.cell
    expected = cell(PHASE)
    interval_sd = experiment.interval_cv * cell.period
    duration = PULSE_DURATION_CYCLES * cell.period
    amplitude = interval_sd / (duration * expected.max())
    amplitudes = np.repeat([amplitude, 0], [TRIAL_COUNT, experiment.baseline_count])
    shape = (set_count, len(amplitudes))
    onsets = np.random.default_rng(seed).uniform(0, cell.period - duration, shape)
    sigma = interval_sd / np.sqrt(2 * cell.power)
    intervals = prc.simulate_pulses(
        cell, onsets, amplitude=amplitudes, duration=duration, sigma=sigma, seed=seed
    )
    covered_count = 0
    false_delay_count = 0
    for set_onsets, set_intervals in zip(onsets, intervals, strict=True):
        perturbed, baselines = np.split(set_intervals, [TRIAL_COUNT])
        estimate = prc.from_pulses(
            set_onsets[:TRIAL_COUNT],
            perturbed,
            baselines if baselines.size else cell.period,
            amplitude=amplitude,
            duration=duration,
        )
        band = estimate.band(count=DRAW_COUNT)
        covered_count += int(band.contains(expected))
        false_delay_count += int(np.any((band.upper < 0) & (expected >= 0)))
    return covered_count, false_delay_count


@click.command(help=__doc__)
@click.option("--sets", "set_count", default=200, help="Data sets for each row.")
def main(set_count: int) -> None:
    warnings.simplefilter("ignore", FitWarning)
    type_one = prc.PhaseResponse(np.array([np.sqrt(2), -1, 0]), period=50.0, unit="")
    type_two = prc.adjoint("hodgkin-huxley", 10)
    experiments = [
        Experiment("1 - cos", type_one, interval_cv=0.05, baseline_count=10),
        Experiment("1 - cos", type_one, interval_cv=0.1, baseline_count=10),
        Experiment("Hodgkin-Huxley", type_two, interval_cv=0.1, baseline_count=0),
    ]
    print("| curve | CV | baseline intervals | covered | false delay |")
    print("|---" * 5 + "|")
    for seed, experiment in enumerate(experiments):
        covered_count, false_delay_count = measure_coverage(experiment, set_count, seed)
        print(
            f"| {experiment.name} | {experiment.interval_cv} "
            f"| {experiment.baseline_count or 'exact period'} "
            f"| {covered_count / set_count:.1%} | {false_delay_count / set_count:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
