"""Whether each stimulus of a simulated train evokes an action potential."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cardiax.models.model import Values
from cardiax.problem.solution import SamplePoints, Solution
from cardiax.problem.trial import Constraint, PointTimes, Trial
from cardiax.simulation.protocols import PulseProtocol

DELAY_FRACTIONS = np.array([1, 0.5, 0])
"""Of `max_delay`: how long before a stimulus the voltage is tested for recovery."""
APD_FRACTIONS = np.array([0.2, 0.4, 0.6])
"""Of `apd`: how long after an upstroke it is tested for excitation. A shorter response is block."""


@dataclass(frozen=True)
class Capture(Constraint, kind="capture"):
    """The cell has recovered before each stimulus, and is excited after it.

    The residual of a sample is 1 if the latest stimulus before it was blocked, and otherwise 0.

    Attributes:
        level: The cell is excited above this voltage, in the model's unit.
        latency: The time in ms from a stimulus to the upstroke of the rested cell.
        apd: The APD75 of the rested cell in ms.
        max_delay: The most that the observation adds to a sample time, in ms.
    """

    level: float
    latency: float
    apd: float
    max_delay: float

    def get_sample_times(self, trial: Trial) -> PointTimes:
        assert isinstance(trial.protocol, PulseProtocol)
        onsets = trial.protocol.onsets
        recovery_times = np.subtract.outer(onsets, self.max_delay * DELAY_FRACTIONS)
        excitation_times = np.add.outer(onsets, self.latency + self.apd * APD_FRACTIONS)
        end_times = np.append(recovery_times[1:, 0], np.inf)
        times = np.hstack([recovery_times, np.minimum(excitation_times, end_times[:, None])])
        return times[onsets[1:].searchsorted(trial.time, "right")]

    def compute_residuals(
        self, solution: Solution, points: SamplePoints
    ) -> Float[Array, " sample"]:
        def detect_block(time: Array, states: Values, params: Values) -> Array:
            is_excited = states[solution.model.states[0]] > self.level
            before, after = jnp.split(is_excited, [len(DELAY_FRACTIONS)])
            return jnp.where(before.all() | ~after.any(), 1.0, 0.0)

        return solution.map_samples(detect_block, points)
