"""How a trial's sample times relate to its protocol."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cardiax._parallel.padding import round_up_length, round_up_to_power_of_two
from cardiax._validation import require_count
from cardiax.errors import InputError
from cardiax.problem.limit_cycle import LimitCycle
from cardiax.problem.oscillation import OscillationPlan
from cardiax.problem.storable import Storable
from cardiax.simulation.protocols import Clamp, Protocol, PulseProtocol, Stimuli
from cardiax.simulation.simulate import validate_sample_times

type Times = Float[np.ndarray, " sample"]

MAX_GRID_POINTS = 10**6
RESTING_LEAD_MS = 200.0
"""A train without an approach is solved from this long before its first stimulus."""


class Prepacing(NamedTuple):
    """The pacing that precedes the solver's time 0.

    Attributes:
        approach, approach_duration: The stimuli from rest, and for how many ms they are applied.
        cycle, period: The stimuli of one period of the rhythm, and its length in ms.
    """

    approach: Stimuli
    approach_duration: float
    cycle: Stimuli
    period: float


@dataclass(frozen=True)
class TimeAxis(Storable, kind="protocol_time"):
    """Times that count from the start of the protocol, with the cell in its initial state."""

    locates_events: ClassVar[bool] = False
    """Whether the default step rule is "events", for a model that it suits."""
    has_jumps: ClassVar[bool] = False
    """Whether the predictions jump where a change of the parameters makes a stimulus capture."""
    rate_label: ClassVar[str] = "CL"
    """What a title calls the trial's `cycle_length`."""

    def shift_to_solver_time(self, protocol: Protocol) -> tuple[Protocol, float]:
        """Return the protocol as it is solved, and the solver's time at the trial's time 0.

        Args:
            protocol: The trial's protocol.
        """
        return protocol, 0.0

    def round_up_length(self, length: int) -> int:
        """Return the length to which an axis of the trial's arrays is padded.

        Args:
            length: The unpadded length.
        """
        return round_up_length(length)

    def get_prepacing(self, protocol: Protocol) -> Prepacing | None:
        """Return the pacing that takes the cell to its state at the solver's time 0, if any.

        Args:
            protocol: The trial's protocol.
        """
        return None

    def get_limit_cycle(self) -> LimitCycle | None:
        """Return the limit cycle that the solve starts from, if not from the initial state."""
        return None

    def get_oscillation_plan(self) -> OscillationPlan | None:
        """Return how to solve a cell that beats by itself, if the times count from its upstroke."""
        return None

    def get_stated_prepacing(self) -> int | None:
        """Return the number of beats before the fitted ones, if the user stated it."""
        return None

    def get_origin(self, protocol: Protocol) -> float:
        """Return the time from which figures count.

        Args:
            protocol: The trial's protocol.
        """
        return 0.0

    def get_beat_onsets(self, protocol: PulseProtocol) -> Times:
        """Return the stimuli at which figures divide the samples into beats.

        Args:
            protocol: The trial's protocol.
        """
        return protocol.onsets

    def to_sweep_time(self, time: Times, start_time: float) -> Times | None:
        """Return when each sample of a raw sweep was recorded, or None if it has no one such time.

        Args:
            time: The trial's sample times.
            start_time: The time of the sweep's first sample.
        """
        return None

    def get_duration(self, time: Times) -> float:
        """Return the length in ms of the interval that the samples stand for.

        Args:
            time: The trial's sample times.
        """
        return float(np.ptp(time))

    def get_alternative_order(self, sample_count: int) -> Int[np.ndarray, " sample"] | None:
        """Return another order in which the predictions may match the data, if there is one.

        Args:
            sample_count: The number of samples in the trial.
        """
        return None

    def split_repeats(self, time: Times) -> Float[np.ndarray, "repeat offset"]:
        """Reshape the sample times into rows that must be sampled at the same offsets.

        Args:
            time: The trial's sample times.
        """
        return time[None]

    def build_even_grid(self, time: Times, step: float) -> Times:
        """Return evenly spaced times that cover the samples.

        Args:
            time: The trial's sample times.
            step: The interval of the grid in ms.
        """
        return _build_grid(time[:1], np.ptp(time) + step / 2, step)

    def validate_times(self, times: object, trial_name: str) -> Times:
        """Check times that a user chose to predict at, and return them as a vector.

        Args:
            times: The user's argument.
            trial_name: The trial's name in error messages.
        """
        return validate_sample_times(times)


@dataclass(frozen=True)
class TimeAfterHolding(TimeAxis, kind="after_holding", schema={"holding_time": "holding_time"}):
    """Times of a current clamp whose first current was already on for `holding_time` ms."""

    holding_time: float

    def shift_to_solver_time(self, protocol: Protocol) -> tuple[Protocol, float]:
        assert isinstance(protocol, Clamp)
        times = np.append(0, np.add(protocol.times, self.holding_time)[1:])
        return replace(protocol, times=times), self.holding_time

    def to_sweep_time(self, time: Times, start_time: float) -> Times:
        return time + start_time


@dataclass(frozen=True)
class SteadyBeats(
    TimeAxis,
    kind="steady_beats",
    schema={"beat_count": "beat_count", "cycle_length": "cycle_length"},
):
    """The last beats of a train that was paced to its steady state, each sampled alike.

    Attributes:
        beat_count: 1 or 2. Whether the long or the short beat of a pair comes first is arbitrary.
        cycle_length: The pacing interval in ms.
    """

    beat_count: int
    cycle_length: float

    def get_origin(self, protocol: Protocol) -> float:
        assert isinstance(protocol, PulseProtocol)
        return float(protocol.onsets[-self.beat_count])

    def get_duration(self, time: Times) -> float:
        return self.beat_count * self.cycle_length

    def get_alternative_order(self, sample_count: int) -> Int[np.ndarray, " sample"]:
        return np.roll(np.arange(sample_count), sample_count // self.beat_count)

    def split_repeats(self, time: Times) -> Float[np.ndarray, "repeat offset"]:
        return time.reshape(self.beat_count, -1)

    def build_even_grid(self, time: Times, step: float) -> Times:
        return _build_grid(self.split_repeats(time)[:, 0], self.cycle_length, step)

    def validate_times(self, times: object, trial_name: str) -> Times:
        raise InputError(
            f"`times` requires `protocol`: trial {trial_name!r} is a steady rhythm and has no "
            "absolute time axis."
        )


@dataclass(frozen=True)
class PeriodicOrbit(SteadyBeats, kind="periodic_orbit"):
    """Steady beats that are solved from the periodic orbit which the train approaches."""

    def shift_to_solver_time(self, protocol: Protocol) -> tuple[Protocol, float]:
        assert isinstance(protocol, Stimuli)
        onsets = self._get_final_onsets(protocol)
        return replace(protocol, times=onsets - onsets[0]), -float(onsets[0])

    def get_prepacing(self, protocol: Protocol) -> Prepacing:
        assert isinstance(protocol, Stimuli)
        cycle = replace(protocol, times=[0, self.cycle_length])
        start = float(self._get_final_onsets(protocol)[0])
        return Prepacing(protocol, start, cycle, 2 * self.cycle_length)

    def _get_final_onsets(self, protocol: Stimuli) -> Times:
        # The fitted beats, the period that they are compared with, and the diastole before it.
        return protocol.onsets[-2 * self.beat_count - 1 :]


@dataclass(frozen=True)
class EventOrbit(PeriodicOrbit, kind="event_orbit"):
    """A periodic orbit whose steps end at each switch, so that solver error cannot hold it."""

    locates_events: ClassVar[bool] = True


@dataclass(frozen=True)
class PrepacedBeats(SteadyBeats, kind="prepaced_beats", schema={"prepacing": "prepacing"}):
    """The beats that follow `prepacing` others at the same rate, from the initial state."""

    prepacing: int

    def get_stated_prepacing(self) -> int:
        return self.prepacing


@dataclass(frozen=True)
class LimitCycleBeats(SteadyBeats, kind="limit_cycle_beats", schema={"limit_cycle": "limit_cycle"}):
    """The last beats of an even train that starts from `limit_cycle`.

    The slow states jump after each of the train's first `JUMP_COUNT` periods.
    """

    limit_cycle: LimitCycle

    def get_limit_cycle(self) -> LimitCycle:
        return self.limit_cycle


@dataclass(frozen=True)
class Responses(Storable, kind="responses", schema={"onsets": "onsets", "apds": "apds"}):
    """How a cell responded to the stimuli of a train.

    Attributes:
        onsets: The time of each stimulus in ms.
        apds: The APD75 that each evoked: 0 for none, and None if it is not to be compared.
    """

    onsets: tuple[float, ...]
    apds: tuple[float | None, ...]

    @classmethod
    def from_arrays(cls, onsets: Times, apds: Times) -> Responses:
        """Build the responses of `onsets` and of `apds`, in which NaN stands for None."""
        return cls(tuple(onsets.tolist()), tuple(None if np.isnan(x) else x for x in apds.tolist()))


@dataclass(frozen=True)
class BeatTrain(
    TimeAxis,
    kind="beat_train",
    schema={
        x: x
        for x in (
            "approach",
            "transition",
            "leading_intervals",
            "beat_onsets",
            "beat_stops",
            "shifts",
            "solved",
            "whole",
        )
    },
):
    """Times from the first sample of a sweep of any rhythm, without the beats that were omitted.

    Attributes:
        approach: The intervals of the stimuli that take the cell from rest to a steady rhythm.
        transition: Those from the last of them to the protocol's first stimulus.
        leading_intervals: Those of the recorded stimuli up to the protocol's first.
        beat_onsets, beat_stops: The stimulus and the last sample of each fitted beat.
        shifts: The trial's time minus the recording's, in each fitted beat.
        solved: The responses to the trial's protocol.
        whole: Those to the sweep's stimuli, if the protocol omits any.
    """

    approach: tuple[float, ...]
    transition: tuple[float, ...]
    leading_intervals: tuple[float, ...]
    beat_onsets: tuple[float, ...]
    beat_stops: tuple[float, ...]
    shifts: tuple[float, ...]
    solved: Responses
    whole: Responses | None

    has_jumps: ClassVar[bool] = True
    rate_label: ClassVar[str] = "median CL"

    def shift_to_solver_time(self, protocol: Protocol) -> tuple[Protocol, float]:
        assert isinstance(protocol, Stimuli)
        lead_time = 0 if self.approach else RESTING_LEAD_MS
        *earlier_onsets, start = np.cumsum([lead_time, *self.approach, *self.transition])
        offset = float(start - protocol.onsets[0])
        return replace(protocol, times=np.append(earlier_onsets, protocol.onsets + offset)), offset

    def round_up_length(self, length: int) -> int:
        # The lengths differ from cell to cell, and compiling takes longer than solving the padding.
        return round_up_to_power_of_two(length)

    def get_beat_onsets(self, protocol: PulseProtocol) -> Times:
        return np.array(self.beat_onsets)

    def to_sweep_time(self, time: Times, start_time: float) -> Times:
        beat_indices = np.maximum.accumulate(self.beat_stops).searchsorted(time)
        return time - np.take(self.shifts, beat_indices)


@dataclass(frozen=True)
class PrepacedTrain(BeatTrain, kind="prepaced_train"):
    """A train whose `approach` the user stated."""

    def get_stated_prepacing(self) -> int:
        return len(self.approach)


@dataclass(frozen=True)
class LimitCycleTrain(BeatTrain, kind="limit_cycle_train", schema={"limit_cycle": "limit_cycle"}):
    """A train whose `approach` starts from `limit_cycle`, as in `LimitCycleBeats`."""

    limit_cycle: LimitCycle

    def get_limit_cycle(self) -> LimitCycle:
        return self.limit_cycle


def _build_grid(starts: Times, duration: float, step: float) -> Times:
    require_count("The number of predicted times", int(duration / step) + 1, 1, MAX_GRID_POINTS)
    return np.add.outer(starts, np.arange(0, duration - 1e-6 * step, step)).ravel()
