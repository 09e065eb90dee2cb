"""Restitution: how the action potential duration (APD) depends on the pacing rate."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from cardiax._validation import require_count, require_positive, to_float_array
from cardiax.analysis.pacing import CellBatch
from cardiax.curves.apd import ALTERNANS_THRESHOLD_MS, ApdLevel
from cardiax.errors import InputError
from cardiax.models import get_model
from cardiax.models.model import Model, Values
from cardiax.posterior.conditions import require_one_condition
from cardiax.posterior.posterior import Posterior
from cardiax.simulation.limits import validate_work
from cardiax.simulation.protocols import Pacing, Pulse, Stimuli, build_pacing_ramp
from cardiax.simulation.solver import Solver

if TYPE_CHECKING:
    import pandas as pd

type BeatPairs = Float[np.ndarray, "draw 2"]

MIN_CYCLE_LENGTH_MS = 20
MAX_CYCLE_LENGTH_MS = 60_000
RESTED_CYCLE_LENGTH_MS = 1000.0
DEFAULT_BEAT_COUNT = 100
MAX_CELL_COUNT = 10**6
RAMP_PAUSE_MS = 3.0
"""Takes a cell off an unstable even rhythm, on which a smooth ramp would leave it."""
MIN_APD_FRACTION = 0.2
"""A response shorter than this fraction of the rested cell's APD counts as block."""
SUMMARY_QUANTILES = [0.5, 0.025, 0.975]


@dataclass(frozen=True, eq=False)
class Restitution:
    """The last two beats at each cycle length, in ms. Both are NaN where either was blocked.

    For an S1-S2 curve these are the last S1 beat and the S2 beat, and only the latter is NaN.

    Attributes:
        cycle_lengths: The pacing intervals or, for an S1-S2 curve, the S1-S2 intervals.
        apd: The APD of each beat, with shape (draw, cycle length, 2).
        diastolic_interval: The interval before each of those beats.
        s1, percent, threshold: The arguments of `restitution`.
    """

    cycle_lengths: Float[np.ndarray, " length"]
    apd: Float[np.ndarray, "draw length 2"] = field(repr=False)
    diastolic_interval: Float[np.ndarray, "draw length 2"] = field(repr=False)
    s1: float | None = None
    percent: float = 90
    threshold: float | None = None

    @property
    def block(self) -> Bool[np.ndarray, "draw length"]:
        """Whether either beat is blocked."""
        return np.isnan(self.apd).any(axis=-1)

    @property
    def alternans(self) -> Bool[np.ndarray, "draw length"]:
        """Whether the two APDs differ by more than 2 ms. Always false on an S1-S2 curve."""
        if self.s1 is not None:
            return np.zeros(self.apd.shape[:-1], dtype=bool)
        return np.abs(self.apd[..., 1] - self.apd[..., 0]) > ALTERNANS_THRESHOLD_MS

    @property
    def block_probability(self) -> Float[np.ndarray, " length"]:
        """The fraction of the draws with block at each cycle length."""
        return self.block.mean(axis=0)

    @property
    def alternans_probability(self) -> Float[np.ndarray, " length"]:
        """The fraction of the draws with alternans at each cycle length."""
        return self.alternans.mean(axis=0)

    @property
    def block_onset(self) -> Float[np.ndarray, " draw"]:
        """The longest of the cycle lengths with block, or NaN if none has it."""
        return self._find_onset(self.block)

    @property
    def alternans_onset(self) -> Float[np.ndarray, " draw"]:
        """The longest of the cycle lengths with alternans, or NaN if none has it."""
        return self._find_onset(self.alternans)

    def _find_onset(self, is_present: np.ndarray) -> Float[np.ndarray, " draw"]:
        return np.fmax.reduce(np.where(is_present, self.cycle_lengths, np.nan), axis=1)

    def branches(self) -> Float[np.ndarray, "3 length branch"]:
        """Return the median and 95% interval of the shorter and the longer APD, or of the S2 APD.

        They exclude the draws that block, and are NaN where most draws do.
        """
        apd = np.sort(self.apd, axis=-1) if self.s1 is None else self.apd[..., 1:]
        quantiles = np.full((len(SUMMARY_QUANTILES), *apd.shape[1:]), np.nan)
        is_captured = self.block_probability <= 0.5
        if is_captured.any():
            captured_apd = apd[:, is_captured]
            quantiles[:, is_captured] = np.nanquantile(captured_apd, SUMMARY_QUANTILES, axis=0)
        return quantiles

    def summary(self) -> "pd.DataFrame":
        """Tabulate the mean APD's median and 95% interval, and both probabilities, at each rate."""
        import pandas as pd

        apd = pd.DataFrame(self.apd.mean(axis=-1) if self.s1 is None else self.apd[..., 1])
        table = apd.quantile(SUMMARY_QUANTILES).T.set_axis(["apd", "2.5%", "97.5%"], axis=1)
        table = table.assign(alternans=self.alternans_probability, block=self.block_probability)
        return table.set_index(pd.Index(self.cycle_lengths, name="cycle_length"))


def restitution(
    source: Posterior | Model | str,
    cycle_lengths: ArrayLike,
    params: Values | None = None,
    *,
    percent: float = 90,
    threshold: float | None = None,
    s1: float | None = None,
    beats: int | None = None,
    draws: int = 1000,
) -> Restitution:
    """Pace a posterior's draws, or a model, to a steady state at each cycle length.

    Args:
        source: A posterior, a model, or the name of a built-in model.
        cycle_lengths: The pacing intervals in ms, from 20 to 60,000.
        params: For a model, the parameters that differ from their nominal values.
        percent, threshold: APD is measured to this much repolarization or, if a threshold in the
            model's unit is given, as the time above it.
        s1: Compute the S1-S2 curve: pace at `s1`, then stimulate once after each cycle length.
        beats: The number of stimuli at each rate: by default 100, or a fit's `prepacing` and two
            more. They start from rest, or from the limit cycle if the fit did. A cell that blocks
            is paced again with a train that starts at a slower rate. A fit that was paced down to
            its rates gets that train first, so that it reaches the rhythms that were fitted.
        draws: For a posterior, the number of draws to simulate.
    """
    lengths = validate_cycle_lengths(cycle_lengths)
    if beats is None:
        beats = get_default_beat_count(source)
    require_count("beats", beats, 4, 10_000)
    require_positive(s1=s1)
    cells = _build_cells(source, params, draws)
    require_count("The number of parameter sets", cells.cell_count, 1, MAX_CELL_COUNT)
    # Every beat has one upstroke, so the work is affine in the cycle length.
    validate_work(
        len(lengths) * cells.estimate_work(s1 or lengths.mean(), beats),
        f"{cells.cell_count:,} draws at {len(lengths):,} cycle lengths with beats={beats}",
        "Use fewer draws, cycle_lengths or beats.",
    )
    level = ApdLevel(percent, threshold)

    rested_train = Pacing(RESTED_CYCLE_LENGTH_MS, 3, cells.pulse)
    rested_cells = replace(cells, starts_on_limit_cycle=False)
    rested_beats = rested_cells.measure_last_beats(rested_train, RESTED_CYCLE_LENGTH_MS, level)
    min_apd = MIN_APD_FRACTION * rested_beats.apd[:, 1]
    results = [_measure_beat_pairs(cells, length, s1, beats, level, min_apd) for length in lengths]
    apd, diastolic_interval = np.stack(results, axis=2)
    return Restitution(lengths, apd, diastolic_interval, s1, percent, threshold)


def get_default_beat_count(source: Posterior | Model | str) -> int:
    """Return the number of stimuli with which `restitution` paces `source` by default."""
    if isinstance(source, Posterior) and source.problem.prepacing:
        return source.problem.prepacing + 2
    return DEFAULT_BEAT_COUNT


def validate_cycle_lengths(cycle_lengths: ArrayLike) -> Float[np.ndarray, " length"]:
    """Check the argument `cycle_lengths`, and return it as a vector."""
    lengths = np.atleast_1d(to_float_array("cycle_lengths", cycle_lengths))
    require_count("The number of cycle lengths", lengths.size, 1, 2000)
    if lengths.ndim != 1:
        raise InputError(
            f"cycle_lengths must be a one-dimensional list of times, not of shape {lengths.shape}."
        )
    is_valid = (lengths >= MIN_CYCLE_LENGTH_MS) & (lengths <= MAX_CYCLE_LENGTH_MS)
    if not is_valid.all():
        raise InputError(
            f"cycle_lengths must be a list of times in ms, from {MIN_CYCLE_LENGTH_MS} to "
            f"{MAX_CYCLE_LENGTH_MS:,}, but it contains {lengths[~is_valid][0]:g}."
        )
    return lengths


def _build_cells(source: Posterior | Model | str, params: Values | None, draws: int) -> CellBatch:
    if not isinstance(source, Posterior):
        return CellBatch(get_model(source), params or {}, Pulse(), Solver(refine=2))
    if params is not None:
        raise InputError(
            f"params sets {list(params)}, but source is a posterior, which supplies the "
            "parameters. Omit params, or pass a model."
        )
    require_one_condition(source.experiment)
    return CellBatch.from_posterior(source, source.sample(draws))


def _measure_beat_pairs(
    cells: CellBatch,
    cycle_length: float,
    s1: float | None,
    beat_count: int,
    level: ApdLevel,
    min_apd: Float[np.ndarray, " draw"],
) -> tuple[BeatPairs, BeatPairs]:
    """Return the APDs and the diastolic intervals of the last two beats, with NaN at block.

    Args:
        cells: The cells to pace.
        cycle_length: The pacing interval or, with `s1`, the S1-S2 interval.
        s1: The pacing interval before a single S2 stimulus, if any.
        beat_count: The number of stimuli before any S2 stimulus.
        level: The level at which APDs are measured.
        min_apd: For each cell, the shortest response that is an action potential.
    """
    pacing_interval = s1 or cycle_length
    apd = np.full((len(min_apd), 2), np.nan)
    diastolic_interval = np.full_like(apd, np.nan)
    # An abrupt fast rate can lock a cell in 2:1 block, so blocked cells are retried with a ramp.
    pause = RAMP_PAUSE_MS if cells.starts_with_ramp else 0.0
    trains: list[Pacing | Stimuli] = [
        Pacing(pacing_interval, beat_count, cells.pulse),
        build_pacing_ramp(pacing_interval, beat_count, cells.pulse, pause),
    ]
    if cells.starts_with_ramp:
        trains.reverse()
    for train in trains:
        indices = np.flatnonzero(np.isnan(apd[:, 0]))
        if not indices.size:
            break
        if s1:
            train = Stimuli(np.append(train.onsets, train.onsets[-1] + cycle_length), cells.pulse)
        biomarkers = cells.measure_last_beats(train, pacing_interval, level, indices)
        is_blocked = np.isnan(biomarkers.apd) | (biomarkers.apd < min_apd[indices, None])
        if s1:
            is_blocked[:, 1] |= is_blocked[:, 0]
        else:
            is_blocked = is_blocked.any(axis=1, keepdims=True)
        apd[indices] = np.where(is_blocked, np.nan, biomarkers.apd)
        diastolic_interval[indices] = np.where(is_blocked, np.nan, biomarkers.diastolic_interval)
    return apd, diastolic_interval
