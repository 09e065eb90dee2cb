"""The files in the output directory of one fit. Importing their names does not import NumPy."""

from typing import TYPE_CHECKING

from cardiax._io import encode_csv

if TYPE_CHECKING:
    from cardiax.posterior.posterior import Posterior

POSTERIOR_FILE = "posterior.nc"
SUMMARY_FILE = "summary.csv"
REPORT_FILE = "report.html"
RESULT_FILES = (POSTERIOR_FILE, SUMMARY_FILE, REPORT_FILE)
CHECKPOINT_FILE = "checkpoint.npz"
COMPARISON_FILE = "comparison.csv"


def encode_result_files(posterior: "Posterior") -> dict[str, bytes]:
    """Return the content of `POSTERIOR_FILE` and `SUMMARY_FILE` for `posterior`, by file name."""
    from cardiax.posterior.storage.netcdf import encode_tree

    return {
        POSTERIOR_FILE: encode_tree(posterior.to_arviz()),
        SUMMARY_FILE: encode_csv(posterior.summary()),
    }
