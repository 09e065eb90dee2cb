"""The known errors of raw beats, in the form that is the same for every model."""

from dataclasses import replace

from cardiax.problem.kinds.scaled_signal import SmoothedSignal, TriggeredSignal
from cardiax.problem.trial import Trial


def widen_known_errors(trial: Trial) -> Trial:
    """Return `trial` with the known errors of a model whose pulse is not fitted.

    A model of two states is fitted with narrower ones, which alone would change its likelihood by
    several nats for each beat. The predictions and the parameters stay the same.
    """
    if not isinstance(trial.observation, TriggeredSignal):
        return trial
    observation = SmoothedSignal(trial.observation.state)
    return replace(trial, design=replace(trial.design, observation=observation))
