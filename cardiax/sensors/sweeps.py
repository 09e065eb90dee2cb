"""Parameter sweeps of `decode`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from cardiax._validation import require_count, require_positive
from cardiax.errors import FitWarning, InputError
from cardiax.sensors.binned import Binned, require_binned
from cardiax.sensors.decoding import DEFAULT_SPLIT, decode
from cardiax.sensors.patterns import InsufficientDataError
from cardiax.sensors.scores import Decoding
from cardiax.sensors.split import Split

if TYPE_CHECKING:
    import pandas as pd

HOUR_MS = 3_600_000.0
MAX_WINDOWS = 10_000
_DEFAULT_SHIFTS_BINS = range(-5, 6)
_DEFAULT_WIDTH_FACTORS = (1, 2, 4, 8)
_MAX_DEFAULT_SIZE = 6
_SHIFT_DECIMALS = 9  # Shifts are keys, so 3 * 0.1 must equal 0.3.


@dataclass(frozen=True, eq=False, repr=False)
class Decodings(Mapping[Any, Decoding]):
    """A mapping from each value of a swept variable to its `Decoding`.

    Attributes:
        variable: The name and unit of the variable.
        results: The `Decoding` for each value.
    """

    variable: str
    results: dict[Any, Decoding]

    def __post_init__(self) -> None:
        if not self.results:
            raise InputError(f"The sweep is empty. Pass at least one value of {self.variable}.")

    def __getitem__(self, value: Any) -> Decoding:
        return self.results[value]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Tabulate the scores, with a row for each value.

        `summary()["accuracy"]` has the columns of `Decoding.summary`.

        Args:
            level: The confidence level of the intervals.
        """
        import pandas as pd

        rows = {value: result.summary(level).stack() for value, result in self.items()}
        return pd.DataFrame(rows).T.rename_axis(self.variable)

    def __repr__(self) -> str:
        table = self.summary().xs("value", axis=1, level=1)
        table.insert(1, "baseline_accuracy", [result.baseline_accuracy for result in self.values()])
        return table.to_string(float_format="{:.4f}".format)


def sweep_shift(data: Binned, shifts: Iterable[float] | None = None, **options: Any) -> Decodings:
    """Decode at each shift between activity and stimulus.

    Args:
        data: The recording.
        shifts: Shifts in ms. Negative ones test memory, and positive ones test prediction. The
            default is -5 to 5 bins.
        options: Keyword arguments of `decode`.
    """
    require_binned(data)
    if shifts is None:
        shifts = [round(bins * data.bin_width, _SHIFT_DECIMALS) for bins in _DEFAULT_SHIFTS_BINS]
    results = {shift: decode(data, shift=shift, **options) for shift in shifts}
    return Decodings("shift (ms)", results)


def sweep_bin_width(
    data: Binned,
    widths: Iterable[float] | None = None,
    *,
    shift: float = 0.0,
    split: Split = DEFAULT_SPLIT,
    **options: Any,
) -> Decodings:
    """Decode at each bin width.

    Args:
        data: The recording.
        widths: Multiples of the data's bin width, in ms. The default is 1, 2, 4 and 8 times it.
        shift: As for `decode`. It is applied before bins are merged, so it need not be a multiple
            of every width.
        split: The blocks and folds of the cross-validation.
        options: Other keyword arguments of `decode`.
    """
    require_binned(data)
    if widths is None:
        widths = [factor * data.bin_width for factor in _DEFAULT_WIDTH_FACTORS]
    data = data.shifted(shift)
    split = replace(split, gap=split.margin(len(data) * data.bin_width, shift))
    results = {width: decode(data.coarsened(width), split=split, **options) for width in widths}
    return Decodings("bin width (ms)", results)


def sweep_size(data: Binned, sizes: Iterable[int] | None = None, **options: Any) -> Decodings:
    """Decode from each number of greedily selected electrodes.

    Args:
        data: The recording.
        sizes: Numbers of electrodes, by default 1 to 6. A size may also be the total number.
        options: Keyword arguments of `decode`.
    """
    require_binned(data)
    if sizes is None:
        sizes = range(1, min(_MAX_DEFAULT_SIZE, len(data.electrodes)) + 1)
    return Decodings("electrodes", {size: decode(data, select=size, **options) for size in sizes})


def sweep_hour(
    data: Binned, *, window: float = HOUR_MS, refit: bool = True, **options: Any
) -> Decodings:
    """Decode consecutive windows of time. The key of each is its start time in hours.

    Args:
        data: The recording.
        window: The length of a window, in ms. A remainder shorter than half a window is merged
            into the last one.
        refit: If true, decode each window separately, which tests whether the information
            persists. If false, score the held-out predictions for the whole recording in each
            window, which tests whether one decoder stays valid.
        options: Keyword arguments of `decode`.
    """
    require_binned(data)
    require_positive(window=window)
    window_bins = max(1, round(window / data.bin_width))
    window_count = max(1, round(len(data) / window_bins))
    require_count("The number of windows", window_count, 1, MAX_WINDOWS)
    edges = [*range(0, window_count * window_bins, window_bins), len(data)]
    full_decoding = None if refit else decode(data, **options)

    results = {}
    errors = {}
    for start, stop in pairwise(edges):
        hour = start * data.bin_width / HOUR_MS
        try:
            if full_decoding is None:
                results[hour] = decode(data[start:stop], **options)
            else:
                results[hour] = _slice_decoding(full_decoding, start, stop, data.bin_width, options)
        except InsufficientDataError as error:
            errors[hour] = error

    if errors:
        cause = f"In the first: {next(iter(errors.values()))}"
        if not results:
            raise InputError(f"No window could be decoded with window={window:g} ms. {cause}")
        hours = ", ".join(f"{hour:g}" for hour in errors)
        message = f"The windows that start at hour {hours} are omitted. {cause}"
        warnings.warn(message, FitWarning, stacklevel=2)
    return Decodings("time (h)", results)


def _slice_decoding(
    decoding: Decoding, start: int, stop: int, bin_width: float, options: dict[str, Any]
) -> Decoding:
    """Restrict a decoding to one window, and divide the window into new bootstrap blocks.

    Args:
        decoding: The decoding of the whole recording.
        start, stop: The window, as bin indices of the unshifted activity.
        bin_width: The width of a bin, in ms.
        options: The keyword arguments of `decode` that produced `decoding`.
    """
    shift = options.get("shift", 0.0)
    # A negative shift drops the first bins of the activity.
    dropped_count = max(0, round(-shift / bin_width))
    bins = slice(max(0, start - dropped_count), max(0, stop - dropped_count))
    stimulus = decoding.stimulus[bins]
    layout = options.get("split", DEFAULT_SPLIT).layout(len(stimulus), bin_width, shift)
    return replace(
        decoding,
        stimulus=stimulus,
        guess=decoding.guess[bins],
        log_odds=decoding.log_odds[bins],
        fold=decoding.fold[bins],
        block=layout.block,
    )
