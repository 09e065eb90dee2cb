"""The time to write a report in a new process.

Usage: python benchmarks/report.py posterior.nc

The time includes the import of Matplotlib and all of the report's own compilation.
"""

import sys
import tempfile
import time
from pathlib import Path

import cardiax as cx


def main():
    posterior = cx.load(sys.argv[1])
    posterior.summary()  # a fit has computed the summary before its report
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        path = cx.plots.report(posterior, Path(directory) / "report.html")
        seconds = time.perf_counter() - start_time
        size_mb = path.stat().st_size / 1e6
    print(f"{posterior.experiment.model_name}: {seconds:.1f} s, {size_mb:.1f} MB")


if __name__ == "__main__":
    main()
