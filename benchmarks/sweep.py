"""Time every public function and command: first and second call, at three sizes, with peak memory.

Usage: python benchmarks/sweep.py [SUBSTRING...]

Each case in cases.py runs in a new process, at a small size, the usual size and ten times that. The
first call at the small size therefore includes imports, and each first call includes any
compilation. Arguments select the cases whose names contain them.
"""

import resource
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir

from case_inputs import write_shared_files
from cases import CASES
from harness import disable_disk_cache, time_call

SIZE_FACTORS = (0.2, 1, 10)
MAX_REPEATED_SECONDS = 15
"""A slower call is not timed a second time."""


def format_seconds(seconds):
    return f"{float(f'{seconds:.2g}'):g}"  # two significant digits, without an exponent


def measure_case(name):
    """Time one case in this process, and print its row of the table.

    Args:
        name: A key of `CASES`.
    """
    warnings.simplefilter("ignore")
    case = CASES[name]
    is_command = name.startswith("cardiax ")  # a second call would be as cold as the first
    columns = []
    for factor in SIZE_FACTORS:
        call = case.prepare_call(max(round(factor * case.usual_size), 1))
        durations = [time_call(call)[1]]
        if durations[0] < MAX_REPEATED_SECONDS and not is_command:
            durations.append(time_call(call)[1])
        columns.append(", ".join(map(format_seconds, durations)))
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak_gb = max(usage.ru_maxrss for usage in usages) / 2**20
    size = f"{case.usual_size:,} {case.unit}"
    print(f"| `{name}` | {size} | {' | '.join(columns)} | {peak_gb:.1f} |", flush=True)


def print_table(substrings):
    """Run each selected case in a new process.

    Args:
        substrings: A case is selected if its name contains one of them, or if there are none.
    """
    print("| call | usual size | a fifth | usual | ten times | GB |")
    print("|---" * 6 + "|", flush=True)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        # In a child process, because later children would inherit this one's peak memory.
        subprocess.run([sys.executable, __file__, "--shared"], check=True)
        for name in CASES:
            if not substrings or any(substring in name for substring in substrings):
                subprocess.run([sys.executable, __file__, "--case", name])


if __name__ == "__main__":
    disable_disk_cache()
    match sys.argv[1:]:
        case ["--case", case_name]:
            measure_case(case_name)
        case ["--shared"]:
            write_shared_files()
        case arguments:
            print_table(arguments)
