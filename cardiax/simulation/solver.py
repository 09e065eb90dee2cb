"""`Solver`: the numerical method and its step sizes."""

from dataclasses import dataclass, field
from typing import Literal

from cardiax._validation import require_known, require_positive

UPSTROKE_WINDOW_MS = 4.0
"""For this many ms from each stimulus, the step is at most `Solver.upstroke_step`."""
PHASE_ENDS_MS = (1.0, 3.0, 7.0, 15.0)
"""From the end of a pulse. They divide a beat into phases, whose last lasts to the next pulse."""

type Coarsening = tuple[float, ...]
"""The factor by which the step is lengthened, in each phase."""

NO_COARSENING: Coarsening = (1,) * (len(PHASE_ENDS_MS) + 1)
RULE_NAMES = ("midpoint", "events", "splitting", "euler", "diffrax")


@dataclass(frozen=True)
class Solver:
    """The numerical method that solves a model's equations.

    Attributes:
        rule: By default the model's. "midpoint" is of second order and differentiates exact
            switches correctly. "events" also ends a step wherever a switch changes, but treats no
            state as stiff. "splitting" is of fourth order for a voltage and its gates. "euler"
            is forward Euler, as published. "diffrax" is the adaptive reference, Tsit5.
        smooth: Replace each switch H(x) by (1 + tanh(50 x))/2.
        step: The step in ms, by default the model's.
        refine: Divide every step by this.
        tolerance: The relative and absolute tolerance of "diffrax".
        upstroke_step: The longest step for 4 ms from each stimulus, unless the model has its own
            `upstroke`.
    """

    rule: Literal["midpoint", "events", "splitting", "euler", "diffrax"] | None = None
    smooth: bool = False
    step: float | None = None
    refine: float = 1.0
    tolerance: float = 1e-8
    upstroke_step: float = field(default=0.1, metadata={"optional": True})

    def __post_init__(self) -> None:
        if self.rule:
            require_known("rule", self.rule, RULE_NAMES)
        require_positive(
            step=self.step,
            refine=self.refine,
            tolerance=self.tolerance,
            upstroke_step=self.upstroke_step,
        )

    @property
    def method(self) -> Solver:
        """This solver without its step sizes, which are data to the compiled code."""
        return Solver(self.rule, self.smooth, tolerance=self.tolerance)


@dataclass(frozen=True)
class GradedSolver(Solver):
    """A solver whose steps were lengthened for one fit's data, and so are not stored with it."""

    coarsening: Coarsening = NO_COARSENING
