"""Division of an NWB file into sweeps: ranges of its responses, each with its stimulus."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from cardiax.recordings.formats.natural_sort import get_natural_sort_key

# In order of priority, what identifies a pair among series of one electrode and sweep number.
TIEBREAKERS = ((), ("start",), ("name_numbers",), ("description",), ("description", "name_numbers"))


@dataclass(frozen=True)
class Segment:
    """The samples of a `pynwb.TimeSeries` from index `start` up to `stop`."""

    series: Any
    start: int
    stop: int

    @classmethod
    def from_series(cls, series: Any) -> Segment:
        """Select every sample.

        Args:
            series: A `pynwb.TimeSeries`.
        """
        return cls(series, 0, len(series.data))

    @property
    def size(self) -> int:
        """The number of samples."""
        return self.stop - self.start

    @property
    def is_partial(self) -> bool:
        """Whether the series has other samples."""
        return self.size < len(self.series.data)


def pair_segments(
    responses: list[Any], stimuli: list[Any], table: Any
) -> dict[Segment, Segment | None]:
    """Map the segment of each sweep to that of its stimulus, or to None if none is identified.

    Args:
        responses: The recorded series, in the order of the result.
        stimuli: The series that may have been applied.
        table: The file's table of intracellular recordings, or None. Its rows take priority over
            the attributes of the series.
    """
    rows_by_series: defaultdict[Any, dict[Segment, Segment | None]] = defaultdict(dict)
    if table is not None:
        response_column = table.category_tables["responses"]["response"][:]
        stimulus_column = table.category_tables["stimuli"]["stimulus"][:]
        for references in zip(response_column, stimulus_column, strict=True):
            response, stimulus = map(_convert_reference, references)
            if response is not None:
                rows = rows_by_series[response.series]
                rows[response] = rows.get(response) or stimulus
    matches = _match_by_attributes(responses, stimuli)
    pairs = {}
    for series in responses:
        rows = rows_by_series.get(series, {Segment.from_series(series): None})
        for segment in sorted(rows, key=lambda segment: segment.start):
            pairs[segment] = rows[segment] or matches.get(series)
    return pairs


def _convert_reference(reference: Any) -> Segment | None:
    if reference.timeseries is None or not reference.isvalid():
        return None
    start = int(reference.idx_start)
    return Segment(reference.timeseries, start, start + int(reference.count))


def _match_by_attributes(responses: list[Any], stimuli: list[Any]) -> dict[Any, Segment]:
    """Pair a response with a stimulus only where no other response or stimulus has their key."""
    matches: dict[Any, Segment] = {}
    for tiebreaker in TIEBREAKERS:
        stimuli_by_key = _index_by_unique_key(stimuli, tiebreaker)
        for key, response in _index_by_unique_key(responses, tiebreaker).items():
            if key in stimuli_by_key:
                matches.setdefault(response, Segment.from_series(stimuli_by_key[key]))
    return matches


def _index_by_unique_key(all_series: list[Any], tiebreaker: tuple[str, ...]) -> dict[Hashable, Any]:
    groups = defaultdict(list)
    for series in all_series:
        attributes = {
            "start": series.get_starting_time(),
            "name_numbers": get_natural_sort_key(series.name)[1::2],
            "description": getattr(series, "stimulus_description", None),
        }
        key = (getattr(series, "electrode", None), getattr(series, "sweep_number", None))
        groups[*key, *(attributes[name] for name in tiebreaker)].append(series)
    return {key: group[0] for key, group in groups.items() if len(group) == 1}
