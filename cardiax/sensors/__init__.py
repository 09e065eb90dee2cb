"""The information that a receptor, or a network of neurons, carries about its environment."""

from cardiax.sensors.binned import Binned
from cardiax.sensors.channel import Sensor
from cardiax.sensors.decoding import decode
from cardiax.sensors.groups import compare_groups
from cardiax.sensors.ising import Ising, fit_ising
from cardiax.sensors.molecules import adair, chemotaxis_cluster, lac_repressor, mwc_receptor
from cardiax.sensors.peristimulus import compute_peristimulus_histogram
from cardiax.sensors.selection import select_electrodes
from cardiax.sensors.spikes import bin_spikes
from cardiax.sensors.split import Split
from cardiax.sensors.surrogates import controls
from cardiax.sensors.sweeps import sweep_bin_width, sweep_hour, sweep_shift, sweep_size

__all__ = [
    "Binned",
    "Ising",
    "Sensor",
    "Split",
    "adair",
    "bin_spikes",
    "chemotaxis_cluster",
    "compare_groups",
    "compute_peristimulus_histogram",
    "controls",
    "decode",
    "fit_ising",
    "lac_repressor",
    "mwc_receptor",
    "select_electrodes",
    "sweep_bin_width",
    "sweep_hour",
    "sweep_shift",
    "sweep_size",
]
