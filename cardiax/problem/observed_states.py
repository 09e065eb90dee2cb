"""The argument `observe`: which state of the model each signal of the recordings measures."""

from collections.abc import Mapping, Sequence

from cardiax._validation import require_known
from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.recordings.durations import Durations
from cardiax.recordings.recording import Recording
from cardiax.recordings.signals import MAIN_SIGNAL_NAMES
from cardiax.recordings.sweep import Sweep

type Observe = str | Mapping[str, str] | None


def get_main_signal_name(sweep: Sweep) -> str:
    """Return which of `MAIN_SIGNAL_NAMES` is the response of the cell in `sweep`."""
    return "current" if sweep.clamp == "voltage" else "voltage"


def resolve_observed_states(
    observe: Observe, model: Model, sources: Sequence[object]
) -> dict[str, str]:
    """Return the state of each signal to fit, with an entry for each of `MAIN_SIGNAL_NAMES`.

    Args:
        observe: The argument of `Problem`.
        model: Its first state is the default.
        sources: The recordings and the other data.
    """
    sweeps = [sweep for x in sources if isinstance(x, Recording) for sweep in x.sweeps]
    main_names = set(map(get_main_signal_name, sweeps))
    if any(isinstance(source, Durations) for source in sources):
        main_names.add("voltage")

    if isinstance(observe, Mapping):
        known_names = sorted(main_names.union(*(sweep.signals for sweep in sweeps)))
        if unknown_names := [name for name in observe if name not in known_names]:
            raise InputError(
                f"observe names the signal {unknown_names[0]!r}, but the data hold "
                f"{', '.join(known_names)}. Map each signal's name to a state of the model. To add "
                "a signal, use signals= of cx.read, cx.Recording.from_arrays or cx.Sweep."
            )
        states = dict.fromkeys(MAIN_SIGNAL_NAMES, model.states[0]) | dict(observe)
    elif not isinstance(observe, str | None):
        raise InputError(
            "observe must be the name of a state, or a dict such as {'calcium': 'ca'}, not "
            f"{observe!r}."
        )
    elif observe and len(main_names) > 1:
        raise InputError(
            f"observe={observe!r} is ambiguous, as the data hold both voltages and currents. Name "
            f"the signal, as in observe={{'current': {observe!r}}} or --observe current={observe}."
        )
    else:
        states = dict.fromkeys(MAIN_SIGNAL_NAMES, observe or model.states[0])
    for state in states.values():
        require_known("state or output", state, model.variables)
    return states
