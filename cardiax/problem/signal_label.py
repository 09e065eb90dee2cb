"""The signals of a problem, and the names of their parameters.

A signal is the set of trials that have one observation. Its `Observation` and its `Noise` read
their parameters under plain names, such as `sigma`, which the problem calls `calcium.sigma`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from cardiax.models.pulse_scale import PULSE_DURATION, PULSE_SCALE
from cardiax.problem.storable import Storable

CALIBRATION_NAMES = ("gain", "offset")
"""No signal takes these from another."""
SWEEP_NAMES = ("delay", "smoothing", PULSE_SCALE, PULSE_DURATION)
"""Only its host passes these to a signal. The `pulse_scale` of a raw recording must not scale the
known pulse of a prepared one."""


@dataclass(frozen=True)
class SignalLabel(Storable, kind="signal_label"):
    """Identifies one signal of a problem.

    Attributes:
        name: What messages, figures and the argument `noise` call it.
        is_primary: Whether its parameters and checks keep their plain names.
        host: The signal that it was recorded with, whose solves and `delay` it shares, if any.
    """

    name: str
    is_primary: bool = False
    host: SignalLabel | None = None

    def qualify_name(self, name: str) -> str:
        """Return the problem's name for the signal's own parameter or check `name`."""
        return name if self.is_primary else f"{self.name}.{name}"

    def select_own[T](self, values: Mapping[str, T]) -> dict[str, T]:
        """Return those `values` whose names have the signal's prefix, without that prefix."""
        prefix = self.qualify_name("")
        return {
            name.removeprefix(prefix): value
            for name, value in values.items()
            if name.startswith(prefix)
        }

    def select_parameters[T](
        self, values: Mapping[str, T], model_names: Collection[str]
    ) -> dict[str, T]:
        """Return the parameters that the signal is predicted with, its own under plain names.

        Args:
            values: Any values by the problem's parameter names.
            model_names: The parameters of the model, which every signal takes.
        """
        hidden_names = {*CALIBRATION_NAMES, *SWEEP_NAMES}
        inherited = values
        if self.host is not None:
            hidden_names = set(CALIBRATION_NAMES)
            inherited = self.host.select_parameters(values, model_names)
        hidden_names.difference_update(model_names)
        return {
            name: value
            for name, value in inherited.items()
            if name.partition("[")[0] not in hidden_names
        } | self.select_own(values)


ONLY_SIGNAL = SignalLabel("", is_primary=True)
"""The label of every trial in a problem that has one signal."""
