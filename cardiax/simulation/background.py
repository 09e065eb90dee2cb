"""The background current of `Stimuli`, which restarts at each stimulus."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from cardiax.simulation.protocols import Stimuli

type PerPiece = Float[np.ndarray, " piece"]


def subdivide_pieces(
    starts: Any, protocol: Stimuli
) -> tuple[PerPiece, Int[np.ndarray, " piece"], PerPiece]:
    """Split the pieces of a stimulus wherever its background current changes.

    Args:
        starts: The ascending start times of the pieces in ms, from 0.
        protocol: Stimuli with a `background`.

    Returns:
        For each new piece: its start, the index of the piece that held it, and the background.
    """
    assert protocol.background is not None
    onsets = protocol.onsets
    # As in any `Clamp`, there is no current before the first time.
    offsets = np.append(0.0, protocol.background.times)
    levels = np.append(0.0, protocol.background.current)
    edges = np.add.outer(onsets, offsets)
    is_reached = edges < np.append(onsets, np.inf)[1:, None]
    currents = np.append(levels[-1], np.broadcast_to(levels, edges.shape)[is_reached])
    edges = edges[is_reached]
    new_starts = np.union1d(starts, edges)
    indices = np.searchsorted(starts, new_starts, side="right") - 1
    return new_starts, indices, currents[edges.searchsorted(new_starts, side="right")]
