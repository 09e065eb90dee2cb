"""Synthetic data sets."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from cardiax._validation import require_non_negative
from cardiax.errors import InputError
from cardiax.models import get_model
from cardiax.models.currents import select_current
from cardiax.models.model import Model, Values
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.limits import validate_sample_count
from cardiax.simulation.protocols import Clamp, Pacing, Protocol, VoltageClamp, validate_protocol
from cardiax.simulation.simulate import simulate
from cardiax.simulation.solver import Solver

EVEN_SAMPLE_COUNT = 501
PUBLISHED_SAMPLE_INTERVAL_MS = 15


def synthesize(
    model: Model | str,
    protocols: Protocol | Sequence[Protocol],
    params: Values | None = None,
    times: Any = None,
    *,
    sigma: float = 0.03,
    seed: int = 0,
    solver: Solver | None = None,
    observe: str | None = None,
) -> Recording:
    """Simulate a prepared recording with Gaussian noise.

    Args:
        model: A model, or the name of a built-in one.
        protocols: One protocol for each sweep.
        params: The values that differ from the nominal ones.
        times: The sample times of every sweep. By default, a train is sampled as published: its
            last two beats, every 0.5 ms for 4 ms and then every 15 ms. A clamp gets 501 samples.
        sigma: The SD of the noise.
        seed: Fixes the noise.
        solver: By default the adaptive reference, with exact switches. An imported model is
            too stiff for that, and gets steps 16 times finer than its own.
        observe: The state to record, if not the voltage.
    """
    require_non_negative(sigma=sigma)
    model = get_model(model)
    solver = solver or (Solver(refine=16) if model.linearised else Solver("diffrax"))
    rng = np.random.default_rng(seed)
    sweeps = []
    for protocol in protocols if isinstance(protocols, Sequence) else [protocols]:
        state = observe or model.states[0]
        if isinstance(protocol, VoltageClamp):
            state = select_current(model, state)
        time = _get_default_times(protocol) if times is None else np.asarray(times, dtype=float)
        with jax.enable_x64(True):
            noiseless = np.asarray(simulate(model, protocol, params, time, solver=solver)[state])
        if noiseless.ndim != 1 or not np.isfinite(noiseless).all():
            raise InputError(
                f"params must be single numbers that give a stable solve, not {params}."
            )
        voltage = noiseless + sigma * rng.standard_normal(len(time))
        cycle_length = protocol.cycle_length if isinstance(protocol, Pacing) else None
        sweeps.append(Sweep(time, voltage, protocol, cycle_length, unit=model.units.get(state)))
    return Recording(tuple(sweeps), "synthetic")


def _get_default_times(protocol: Protocol) -> np.ndarray:
    validate_protocol(protocol)
    if isinstance(protocol, Clamp | VoltageClamp) or not len(protocol.onsets):
        return np.linspace(0, protocol.duration, EVEN_SAMPLE_COUNT)
    edges = np.append(protocol.onsets[-2:], protocol.duration)
    validate_sample_count(np.ptp(edges) / PUBLISHED_SAMPLE_INTERVAL_MS)
    beats = [
        start + np.r_[0:4:0.5, 4 : end - start : PUBLISHED_SAMPLE_INTERVAL_MS]
        for start, end in pairwise(edges)
    ]
    return np.unique(np.concatenate(beats))
