"""`measure_spike_features`: a table of the spike features of a neuron's recording."""

from typing import TYPE_CHECKING

import numpy as np

from cardiax.curves.epochs import Epochs, find_epochs, simplify_current
from cardiax.curves.spike_measurement import measure_epochs
from cardiax.errors import InputError
from cardiax.recordings.recording import Recording

if TYPE_CHECKING:
    import pandas as pd


def measure_spike_features(recording: Recording) -> "pd.DataFrame":
    """Measure the spikes in each epoch of each sweep. An epoch lasts until the current's next step.

    Args:
        recording: Sweeps in mV, with their current in pA. A sweep without a current is one epoch.

    Returns:
        A row for each sweep and epoch: its `start`, `stop` and mean `current`, and then
        `spike_count`, `latency`, `mean_interval`, `adaptation`, `height`, `width`, `ahp` and
        `steady_voltage`, in ms and mV. A feature that needs more spikes is NaN.
    """
    import pandas as pd

    if not isinstance(recording, Recording):
        raise InputError(f"recording must be a Recording, not a {type(recording).__name__}.")
    if any(sweep.clamp == "voltage" for sweep in recording.sweeps):
        raise InputError(
            f"Spike features need a recording in current clamp, but {recording.name} is in voltage "
            "clamp, so its voltage is the command."
        )
    if recording.unit != "mV" or recording.current_unit not in (None, "pA"):
        raise InputError(
            f"Spike features need a voltage in mV and any current in pA, but {recording.name} has "
            f"unit={recording.unit!r} and current_unit={recording.current_unit!r}."
        )
    tables = {}
    for index, sweep in enumerate(recording.sweeps):
        if len(sweep.time) < 2:
            raise InputError(f"Sweep {index} of {recording.name} has only one sample.")
        current = np.full(len(sweep.time), np.nan) if sweep.current is None else sweep.current
        epochs = find_epochs(*simplify_current(sweep.time, current), sweep.time[-1])
        tables[index] = tabulate_epochs(sweep.time, sweep.voltage, epochs)
    return pd.concat(tables, names=["sweep", "epoch"])


def tabulate_epochs(time: np.ndarray, voltage: np.ndarray, epochs: Epochs) -> "pd.DataFrame":
    """Return the rows of `measure_spike_features` for one sweep.

    Args:
        time, voltage: Its samples, in ms and mV.
        epochs: Its epochs, on the same time axis.
    """
    import pandas as pd

    features = measure_epochs(time, voltage, epochs.edges)[0].compute_features()
    columns = {"start": epochs.edges[:-1], "stop": epochs.edges[1:], "current": epochs.current}
    return pd.DataFrame(columns | features._asdict()).astype({"spike_count": int})
