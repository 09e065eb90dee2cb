"""The binary format of Myokit's `DataLog`, a ZIP archive."""

from pathlib import Path

import numpy as np

from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.limits import require_archive_size
from cardiax.recordings.formats.third_party import import_reader
from cardiax.recordings.units import normalize_unit, split_label


def load_myokit_log(path: Path) -> list[Block]:
    """Load each variable as a column, with the unit in its metadata or else in its name.

    Args:
        path: A .zip file from `myokit.DataLog.save`.
    """
    require_archive_size(path)
    log = import_reader("myokit").DataLog.load(path)
    channels = []
    for key, values in log.items():
        name, unit = split_label(key)
        unit = normalize_unit(log.cmeta[key].get("unit", "").strip("[]")) or unit
        channels.append(Channel(np.array(values, dtype=float), name, unit))
    return [Block(channels, is_table=True)]
