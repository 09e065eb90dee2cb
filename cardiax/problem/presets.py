"""Presets: the numerics, the preprocessing and ABC's tolerances, as one value."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from cardiax.models.model import Model
from cardiax.problem.kinds.beat_train import build_paced_trial
from cardiax.problem.kinds.normalized_beats import build_normalized_trial
from cardiax.problem.trial import Trial
from cardiax.recordings.beats import Beats
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.solver import Solver


class AbcSchedule(Enum):
    """How ABC lowers its tolerance when the user gives none."""

    ADAPTIVE = auto()
    HALVING = auto()


@dataclass(frozen=True)
class Preset:
    """A named set of defaults.

    Attributes:
        name: The value of `preset=` that selects it.
        solver, abc_solver: The numerics of likelihoods, and of ABC's distances.
        refines_numerics: Whether draws are checked against a finer solve.
        requires_rest: Whether a paced cell must rest below its threshold.
        build_paced_trial: Preprocesses a raw, paced sweep.
        adapts_pacing: Whether paced trials take a recorded pulse, `prepacing` and a limit cycle.
        abc_schedule: How ABC lowers its tolerance by default.
    """

    name: str
    solver: Solver
    abc_solver: Solver
    refines_numerics: bool
    requires_rest: bool
    build_paced_trial: Callable[[str, Sweep, Beats, str, Model, int], Trial]
    adapts_pacing: bool
    abc_schedule: AbcSchedule


PRESETS = {
    "default": Preset(
        name="default",
        solver=Solver(),
        abc_solver=Solver(),
        refines_numerics=True,
        requires_rest=True,
        build_paced_trial=build_paced_trial,
        adapts_pacing=True,
        abc_schedule=AbcSchedule.ADAPTIVE,
    ),
    "paper": Preset(
        name="paper",
        solver=Solver("euler", smooth=True),
        abc_solver=Solver("euler"),
        refines_numerics=False,
        requires_rest=False,
        build_paced_trial=build_normalized_trial,
        adapts_pacing=False,
        abc_schedule=AbcSchedule.HALVING,
    ),
}
