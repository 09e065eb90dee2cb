"""Blocked cross-validation with a gap between training and test bins."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from cardiax._validation import require_count, require_non_negative
from cardiax.sensors.patterns import InsufficientDataError

MAX_BLOCKS = 1000
_MAX_DEFAULT_BLOCKS = 100
_MAX_DEFAULT_GAP_MS = 5000.0
_MIN_GAPS_PER_RECORDING = 80  # Limits the default gap in a short recording.
_MIN_GAPS_PER_BLOCK = 4  # Limits the default number of blocks.


@dataclass(frozen=True)
class Split:
    """A partition of time into equal blocks, which are assigned to folds in round-robin order.

    Each fold is tested once, by a decoder trained on the others. Every fold spans the whole
    recording, so drift affects the training and the test data alike.

    Attributes:
        folds: The number of folds.
        blocks: The number of blocks. By default it is 100, or fewer if they would be shorter
            than four gaps.
        gap: Training excludes this many ms, plus the shift, on each side of a test block. Make
            it longer than a burst. By default it is 5 s, or 1/80 of the recording if that is less.
    """

    folds: int = 5
    blocks: int | None = None
    gap: float | None = None

    def __post_init__(self) -> None:
        require_count("folds", self.folds, 2, MAX_BLOCKS)
        if self.blocks is not None:
            require_count("blocks", self.blocks, self.folds, MAX_BLOCKS)
        require_non_negative(gap=self.gap)

    def margin(self, duration: float, shift: float) -> float:
        """Compute the time between training and test blocks, in ms.

        Args:
            duration: The length of the recording, in ms.
            shift: The shift between activity and stimulus, in ms.
        """
        gap = self.gap
        if gap is None:
            gap = min(_MAX_DEFAULT_GAP_MS, duration / _MIN_GAPS_PER_RECORDING)
        return gap + abs(shift)

    def layout(self, bins: int, bin_width: float, shift: float) -> Layout:
        """Apply the split to one recording.

        Args:
            bins: The number of bins.
            bin_width: The width of a bin, in ms.
            shift: The shift between activity and stimulus, in ms.
        """
        gap_bins = int(np.ceil(self.margin(bins * bin_width, shift) / bin_width))
        block_count = self.blocks
        if block_count is None:
            min_block_size = max(1, _MIN_GAPS_PER_BLOCK * gap_bins)
            block_count = max(self.folds, min(_MAX_DEFAULT_BLOCKS, bins // min_block_size))
        if block_count > bins:
            raise InsufficientDataError(
                f"{bins} bins cannot be split into {block_count} blocks. Check that the "
                "times were in ms and not in seconds, or use a longer recording."
            )
        edges = np.arange(block_count + 1) * bins // block_count
        return Layout(edges, self.folds, gap_bins)


@dataclass(frozen=True, eq=False)
class Layout:
    """A `Split` of one recording, in bins.

    Attributes:
        edges: The first bin of each block, and then the number of bins.
        folds: The number of folds.
        gap: The number of bins that training excludes on each side of a test block.
    """

    edges: Int[np.ndarray, " edge"]
    folds: int
    gap: int

    @property
    def block(self) -> Int[np.ndarray, " bin"]:
        """The block index of each bin."""
        return np.arange(len(self.edges) - 1, dtype=np.int16).repeat(np.diff(self.edges))

    def training(self, fold: int) -> Bool[np.ndarray, " bin"]:
        """Compute the mask of a fold's training bins.

        Args:
            fold: The index of the fold that is held out.
        """
        is_training = np.ones(self.edges[-1], bool)
        for block in range(fold, len(self.edges) - 1, self.folds):
            start = max(0, self.edges[block] - self.gap)
            stop = self.edges[block + 1] + self.gap
            is_training[start:stop] = False
        if not is_training.any():
            raise InsufficientDataError(
                f"A gap of {self.gap:,} bins leaves none of the {len(is_training):,} bins for "
                "training. Pass a split with a shorter gap, such as Split(gap=0), or with fewer "
                "blocks."
            )
        return is_training
