"""The output directory of `cardiax fit` and `cardiax demo`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cardiax as cx
from cardiax._io import lock_output_directory, require_absent, write_files
from cardiax.checks import Status
from cardiax.errors import InputError
from cardiax.posterior.storage.result_files import (
    CHECKPOINT_FILE,
    POSTERIOR_FILE,
    REPORT_FILE,
    RESULT_FILES,
    encode_result_files,
)


@contextmanager
def lock_fit_directory(directory: Path, *, overwrite: bool, resume: bool = False) -> Iterator[None]:
    """Create and lock the output directory. By default an earlier fit in it is an error.

    Args:
        directory: The value of `--out`.
        overwrite: Accept an earlier result or checkpoint.
        resume: Require a checkpoint, and accept an earlier result.
    """
    if resume and not (directory / CHECKPOINT_FILE).exists():
        raise InputError(f"{directory} holds no checkpoint to resume. Omit --resume.")
    with lock_output_directory(directory):
        if not (overwrite or resume):
            require_no_result(directory)
        yield


def require_no_result(directory: Path, *other_names: str) -> None:
    """Reject a `directory` that holds a checkpoint, a fit's result, or a file of `other_names`."""
    has_checkpoint = f"{directory} holds an unfinished fit. Add --resume, or --overwrite."
    has_result = f"{directory} already holds a result. Choose another --out, or add --overwrite."
    result_messages = dict.fromkeys([*RESULT_FILES, *other_names], has_result)
    require_absent(directory, {CHECKPOINT_FILE: has_checkpoint} | result_messages)


def save_result(posterior: "cx.Posterior", directory: Path) -> bool:
    """Write the posterior and its summary, unless an unfinished fit would replace a complete one.

    Args:
        posterior: The result of the fit.
        directory: The locked output directory.

    Returns:
        Whether the files were written.
    """
    if posterior.status is not Status.COMPLETE and may_be_complete(directory / POSTERIOR_FILE):
        return False
    write_files(directory, encode_result_files(posterior))
    (directory / REPORT_FILE).unlink(missing_ok=True)  # it describes the replaced posterior
    return True


def may_be_complete(posterior_path: Path) -> bool:
    """Test whether a file exists at `posterior_path` that is not known to be an unfinished fit."""
    from cardiax.posterior.loading import read_posterior

    try:
        return posterior_path.exists() and read_posterior(posterior_path).status is Status.COMPLETE
    except InputError:  # A later release, for example, may be able to read it.
        return True
