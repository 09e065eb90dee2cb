"""Conversion of a Myokit protocol into a function of time, since CellML has no protocols."""

import myokit
import numpy as np
from myokit.lib import guess

from cardiax.errors import InputError

STIMULUS_TAG = "membrane_stimulus_current"
"""The "oxmeta" annotation by which tissue simulators identify the stimulus."""
MAX_CHECKED_OCCURRENCES = 10_000
"""How many occurrences of each event are checked for an overlap."""
OVERLAP_TOLERANCE = 1e-9
"""Adjacent events may overlap by this fraction of their end time, through rounding."""


def embed_protocol(model: myokit.Model, protocol: myokit.Protocol) -> None:
    """Define pace as a piecewise function of time, with one piece for each event.

    Args:
        model: A model with a pace binding, which is modified in place.
        protocol: A protocol with at least one event.
    """
    events = list(protocol)
    _require_disjoint_events(events)
    time = model.time()
    pace = model.binding("pace")
    current = guess.stimulus_current(model)
    if current is not None:
        current.meta["oxmeta"] = STIMULUS_TAG
    # A simulator that finds the timing annotated replaces the stimulus with an endless train.
    is_endless_train = len(events) == 1 and events[0].period() and not events[0].multiplier()

    def declare_timing(name: str, value: float) -> str:
        variable = pace.parent().add_variable_allow_renaming(f"stimulus_{name}")
        variable.set_rhs(myokit.Number(value, time.unit()))
        variable.set_unit(time.unit())
        if is_endless_train:
            variable.meta["oxmeta"] = f"{STIMULUS_TAG}_{name}"
        return variable.qname()

    pieces = []
    for index, event in enumerate(events):
        suffix = f"_{index + 1}" if index else ""
        offset = declare_timing(f"offset{suffix}", event.start())
        duration = declare_timing(f"duration{suffix}", event.duration())
        conditions = [f"{time.qname()} >= {offset}"]
        elapsed = f"({time.qname()} - {offset})"
        if event.period():
            period = declare_timing(f"period{suffix}", event.period())
            conditions.append(f"{elapsed} % {period} < {duration}")
            if event.multiplier():
                conditions.append(f"{elapsed} // {period} < {event.multiplier()}")
        else:
            conditions.append(f"{elapsed} < {duration}")
        pieces.append(f"{' and '.join(conditions)}, {event.level()!r}")
    pace.set_binding(None)
    pace.set_rhs(f"piecewise({', '.join(pieces)}, 0)")


def _require_disjoint_events(events: list[myokit.ProtocolEvent]) -> None:
    # In Myokit, an event ends the one that it interrupts. Independent pieces cannot express that.
    intervals = []
    for event in events:
        count = (event.multiplier() or MAX_CHECKED_OCCURRENCES) if event.period() else 1
        onsets = event.start() + event.period() * np.arange(min(count, MAX_CHECKED_OCCURRENCES))
        intervals.append([onsets, onsets + event.duration()])
    onsets, ends = np.hstack(intervals)
    order = np.argsort(onsets)
    next_onsets = onsets[order][1:]
    is_overlapping = next_onsets < ends[order][:-1] * (1 - OVERLAP_TOLERANCE)
    if is_overlapping.any():
        raise InputError(
            f"Two events of the protocol overlap at time {next_onsets[is_overlapping][0]:g}, so it "
            "cannot be written as CellML. Use the suffix .mmt."
        )
