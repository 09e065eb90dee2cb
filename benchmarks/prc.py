"""Accuracy and speed of the phase response estimators.

python benchmarks/prc.py errors           simulated experiments, against the baselines
python benchmarks/prc.py cells DIRECTORY  the pallidal neurons of Olivares, Wilson and Goldberg
python benchmarks/prc.py speed            400 pulse trials, and 50,000 spikes in a new process
"""

import subprocess
import sys
import tempfile
import time
import timeit
import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from harness import disable_disk_cache

from cardiax import FitWarning, prc

PHASE = np.linspace(0, 1, 201)
SINUSOID_DT_MS = 0.1
NOISE_DT_MS = 0.025
# Prints the process's peak resident memory in kB.
COLD_START_SCRIPT = """
import re, sys
from pathlib import Path
import numpy as np
import cardiax as cx
data = np.load(sys.argv[1])
cx.prc.from_spikes([data[f"arr_{i}"] for i in range(100)], data["currents"], dt=0.1)
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


class PulseExperiment(NamedTuple):
    """One table row. `equations` is "linear" for the observation model, or "phase" or "full"."""

    name: str
    cell: prc.Oscillator
    sigma: float
    amplitude: float
    duration: float
    trial_count: int = 100
    equations: str = "linear"

    @property
    def pulse(self) -> dict[str, float]:
        return {"amplitude": self.amplitude, "duration": self.duration}

    def simulate_intervals(self, onsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cell = self.cell
        if self.equations != "linear":
            return prc.simulate_pulses(
                cell, onsets, sigma=self.sigma, equations=self.equations, **self.pulse
            )
        # The midpoint rule, with 8 nodes in each pulse.
        times = onsets[..., None] + self.duration * (np.arange(8) + 0.5) / 8
        advance = self.amplitude * self.duration * cell(times / cell.period).mean(axis=-1)
        return cell.period - rng.normal(advance, self.sigma * np.sqrt(2 * cell.power))


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore", FitWarning)


def compute_relative_error(curve: prc.PhaseResponse, expected: prc.PhaseResponse) -> float:
    return float(np.linalg.norm(curve(PHASE) - expected(PHASE)) / np.linalg.norm(expected(PHASE)))


def make_sinusoids(frequencies: np.ndarray) -> np.ndarray:
    """Return sinusoidal currents of 20 pA and 10 s.

    Args:
        frequencies: The frequency of each trial in Hz.
    """
    seconds = np.arange(0, 10_000, SINUSOID_DT_MS) / 1000
    return 20 * np.sin(2 * np.pi * np.outer(frequencies, seconds))


def report_pulse_errors(
    experiment: PulseExperiment, set_count: int, rng: np.random.Generator
) -> None:
    cell = experiment.cell
    onsets = rng.uniform(0, cell.period - experiment.duration, (set_count, experiment.trial_count))
    errors = []
    sigma_ratios = []
    for trials in zip(onsets, experiment.simulate_intervals(onsets, rng), strict=True):
        estimate = prc.from_pulses(*trials, cell.period, **experiment.pulse)
        curves = [
            estimate,
            estimate.map,
            prc.baselines.gaussian_prior(estimate.trials),
            prc.baselines.least_squares(estimate.trials),
            prc.baselines.least_squares(estimate.trials, 10),
        ]
        errors.append([compute_relative_error(curve, cell) for curve in curves])
        sigma_ratios.append(estimate.sigma / experiment.sigma)
    median_errors = " | ".join(f"{error:.2f}" for error in np.median(errors, axis=0))
    lower, median, upper = np.quantile(sigma_ratios, [0.05, 0.5, 0.95])
    print(
        f"| {experiment.name} | {experiment.equations} | {experiment.trial_count} "
        f"| {median_errors} | {median:.2f} ({lower:.2f}-{upper:.2f}) |",
        flush=True,
    )


def report_white_noise_errors(
    cell: prc.Oscillator, set_count: int, rng: np.random.Generator
) -> None:
    sample_count = round(100.5 * cell.period / NOISE_DT_MS)  # For 100 intervals.
    currents = rng.normal(0, 0.2 * np.sqrt(2 / NOISE_DT_MS), (set_count, sample_count))
    spike_trains = prc.simulate_spikes(cell, currents, NOISE_DT_MS, sigma=0.1, equations="full")
    errors = []
    for spikes, current in zip(spike_trains, currents, strict=True):
        estimate = prc.from_spikes(spikes, current, NOISE_DT_MS)
        curves = [
            estimate,
            prc.baselines.least_squares(estimate.trials, 10),
            prc.baselines.weighted_average(spikes, current, NOISE_DT_MS),
        ]
        errors.append([compute_relative_error(curve, cell) for curve in curves])
    mean_error, least_squares_error, average_error = np.median(errors, axis=0)
    print(
        f"\nWhite noise: mean {mean_error:.2f}, LS {least_squares_error:.2f}, "
        f"weighted average {average_error:.2f}"
    )


@main.command("errors")
@click.option("--sets", "set_count", default=200, help="Data sets for each row.")
def report_errors(set_count: int) -> None:
    """Median relative L2 errors."""
    from cardiax.models.morris_lecar import TYPE_I

    rng = np.random.default_rng(0)
    hodgkin_huxley = prc.adjoint("hodgkin-huxley", 10)
    type_one = prc.adjoint("morris-lecar", 45, TYPE_I)
    type_two = prc.adjoint("morris-lecar", 100)
    reference = PulseExperiment("HH", hodgkin_huxley, sigma=0.2, amplitude=2, duration=0.5)
    experiments = [
        *(reference._replace(trial_count=count) for count in (40, 100, 400)),
        PulseExperiment("ML I", type_one, sigma=1, amplitude=8, duration=2),
        PulseExperiment("ML II", type_two, sigma=2, amplitude=16, duration=2),
        *(reference._replace(equations=equations) for equations in ("phase", "full")),
    ]
    print("| cell | data | trials | mean | MAP | Gaussian | LS, AICc | LS, 10 | sigma |")
    print("|---" * 9 + "|")
    for experiment in experiments:
        report_pulse_errors(experiment, set_count, rng)
    report_white_noise_errors(hodgkin_huxley, set_count, rng)


def estimate_pallidal_curve(directory: Path, cell_number: int) -> prc.Estimate:
    with zipfile.ZipFile(directory / f"cell_{cell_number}.zip") as archive:
        frequencies = np.arange(sum("spk_" in name for name in archive.namelist())) + 1
        spikes = [
            1000 * np.loadtxt(archive.open(f"cell{cell_number}/spk_{frequency}.txt"))
            for frequency in frequencies
        ]
    return prc.from_spikes(spikes, make_sinusoids(frequencies), SINUSOID_DT_MS, current_unit="pA")


@main.command("cells")
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def compare_published_curves(directory: Path) -> None:
    """Compare with the published curves. DIRECTORY holds cell_N.zip files and prcs_lr.txt."""
    published_curves = np.loadtxt(directory / "prcs_lr.txt")
    phase = (np.arange(50) + 0.5) / 50
    cell_numbers = [int(path.stem.removeprefix("cell_")) for path in directory.glob("cell_*.zip")]
    correlations = []
    print("| cell | intervals | excluded | correlation | mean / published |")
    print("|---" * 5 + "|")
    for cell_number in sorted(cell_numbers):
        estimate = estimate_pallidal_curve(directory, cell_number)
        estimated = 1000 * estimate(phase) / estimate.period  # In cycles per (pA s), as published.
        published = published_curves[cell_number - 1]
        correlations.append(np.corrcoef(estimated, published)[0, 1])
        print(
            f"| {cell_number} | {len(estimate.trials):,} "
            f"| {sum(estimate.trials.excluded.values())} | {correlations[-1]:.2f} "
            f"| {estimated.mean() / published.mean():.2f} |",
            *estimate.problems,
        )
    print(f"\nMedian correlation {np.median(correlations):.3f}")


@main.command("speed")
def report_speed() -> None:
    """Time an estimate from pulses, and a whole process that estimates from spikes (Linux)."""
    cell = prc.PhaseResponse(np.array([0.09, -0.04, -0.04]), period=20.0, unit="ms per (pA ms)")
    onsets = np.random.default_rng(0).uniform(0, 19, 400)
    pulse = {"amplitude": 50, "duration": 1}
    intervals = prc.simulate_pulses(cell, onsets, sigma=3, **pulse)
    durations = timeit.repeat(
        lambda: prc.from_pulses(onsets, intervals, cell.period, **pulse), number=1, repeat=21
    )
    print(f"400 pulse trials: {np.median(durations):.3f} s")

    currents = make_sinusoids(np.arange(100) + 1)
    spikes = prc.simulate_spikes(cell, currents, SINUSOID_DT_MS, sigma=3)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "cell.npz"
        np.savez(path, *spikes, currents=currents)
        start = time.perf_counter()
        kilobytes = int(subprocess.check_output([sys.executable, "-c", COLD_START_SCRIPT, path]))
        seconds = time.perf_counter() - start
    print(f"{sum(map(len, spikes)):,} spikes, cold: {seconds:.1f} s, {kilobytes / 1e6:.2f} GB")


if __name__ == "__main__":
    disable_disk_cache()
    main()
