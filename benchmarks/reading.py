"""Time `cardiax inspect` as a whole process, and the biomarkers of a large batch of curves.

Usage: python benchmarks/reading.py [DIRECTORY OF RECORDINGS]...
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cardiax.curves.biomarkers import measure_biomarkers

COMMAND = [sys.executable, "-c", "from cardiax.cli import main; main()", "inspect", "--json"]
RECORDING_SUFFIXES = {".abf", ".atf", ".csv", ".dat", ".mat", ".nwb", ".txt", ".wcp"}
DT_MS = 0.05
SAMPLES_PER_MINUTE = 1_200_000
CHUNK_SIZE = 100_000


class ProcessUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_memory_gb: float  # correct on Linux, where ru_maxrss is in kB
    exit_status: int


def run_inspect(path: Path, *options: str) -> ProcessUsage:
    start = time.perf_counter()
    process = subprocess.Popen(
        [*COMMAND, path, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, wait_status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    return ProcessUsage(
        wall_seconds=time.perf_counter() - start,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_memory_gb=usage.ru_maxrss / 1e6,
        exit_status=process.returncode,
    )


def print_usage(label: str, usage: ProcessUsage) -> None:
    print(
        f"{label:44} {usage.wall_seconds:5.2f} s, CPU {usage.cpu_seconds:5.2f} s, "
        f"{usage.peak_memory_gb:.2f} GB, exit {usage.exit_status}"
    )


def write_paced_recording(directory: Path, minutes: int) -> list[Path]:
    """Write a cell paced at 2 Hz and sampled at 20 kHz, as .npy and as .csv.

    Args:
        directory: The output directory.
        minutes: The duration of the recording.
    """
    npy_path = directory / f"{minutes} min.npy"
    csv_path = directory / f"{minutes} min.csv"
    sample_count = minutes * SAMPLES_PER_MINUTE
    npy_array = np.lib.format.open_memmap(npy_path, "w+", np.float32, (sample_count,))
    rng = np.random.default_rng(0)
    with csv_path.open("w") as csv_file:
        csv_file.write("Time (s),Voltage (mV)\n")
        for start in range(0, sample_count, CHUNK_SIZE):
            times = (start + np.arange(CHUNK_SIZE)) * DT_MS
            since_upstroke = times % 500 - 100
            beats = 110 * np.clip(since_upstroke, 0, 1) * np.exp(-((since_upstroke / 180) ** 4))
            artifacts = np.where(abs(since_upstroke + 10) < 0.5, 200, 0)
            hum = 2 * np.sin(0.1 * np.pi * times)
            drift = times / (6000 * minutes)
            voltage = -80 + beats + artifacts + hum + drift + rng.normal(size=CHUNK_SIZE)
            npy_array[start : start + CHUNK_SIZE] = voltage
            np.savetxt(csv_file, np.column_stack([times / 1000, voltage]), "%.5f,%.3f")
    return [npy_path, csv_path]


def measure_real_recordings(directory: Path) -> None:
    for path in sorted(directory.rglob("*")):
        if path.suffix in RECORDING_SUFFIXES:
            usage = run_inspect(path)
            if usage.exit_status and path.suffix in (".dat", ".txt"):  # it may lack a time column
                usage = run_inspect(path, "--dt", "1")
            print_usage(path.name, usage)


def measure_long_recordings() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for minutes in (1, 10):
            for path in write_paced_recording(Path(directory), minutes):
                print_usage(f"{path.name} at 20 kHz", run_inspect(path, "--dt", str(DT_MS)))


def measure_batched_biomarkers(curve_count: int) -> None:
    times = np.arange(0, 1000, 0.5)
    since_upstroke = (times % 500 - 20).astype(np.float32)
    durations = np.linspace(100, 250, curve_count, dtype=np.float32)[:, None]
    curves = np.where(since_upstroke > 0, np.exp(-((since_upstroke / durations) ** 4)), 0)
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    measure_biomarkers(times, curves)
    wall_seconds = time.perf_counter() - wall_start
    cpu_seconds = time.process_time() - cpu_start
    print(
        f"biomarkers of {curve_count} curves of {times.size} samples: {wall_seconds:.2f} s, "
        f"CPU {cpu_seconds:.2f} s"
    )


def main() -> None:
    for directory in sys.argv[1:]:
        measure_real_recordings(Path(directory))
    measure_long_recordings()
    for curve_count in (4000, 40_000):
        measure_batched_biomarkers(curve_count)


if __name__ == "__main__":
    main()
