"""Replacement of a file's stimulus with the protocol's current.

The stimulus is every term that depends on time or on pace. It is characterized by evaluating it, so
its form does not matter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import myokit
import numpy as np
from jaxtyping import Float
from myokit.lib import guess

from cardiax.errors import InputError
from cardiax.exchange.differentiation import differentiate_node
from cardiax.exchange.equations import CURRENT, PACE, TIME, Equations
from cardiax.exchange.graph import Node, make_number, make_symbol, sort_nodes, substitute_nodes
from cardiax.exchange.program import Program, evaluate_node

SEARCH_GRIDS_MS = ((0.005, 2500.0), (0.05, 60_000.0))
"""The spacing and the end of each time grid on which a stimulus is searched for, in order."""
GRID_CHUNK_COUNT = 32
"""A grid is evaluated in this many chunks, to bound the memory of intermediate results."""
BASELINE_STRIDE = 7
"""The median that estimates a baseline is taken over a subsample with this stride."""
ACTIVITY_THRESHOLD = 1e-3
"""A term is active while it deviates from its baseline by this fraction of its peak deviation."""
MAX_DUTY_CYCLE = 0.5
"""A term that is active for a larger fraction of the grid is not a pulse."""
MAX_SINGLE_PULSE_MS = 10.0
"""A longer event of a protocol is a current step, unless it recurs."""
TIMING_DECIMALS = 6
MAX_LISTED_STATES = 5

type Levels = dict[Node, tuple[float, float]]
"""The value of each stimulus term between pulses and during a pulse."""


class FilePulse(NamedTuple):
    """The stimulus that a file defines. An attribute is None if the file does not determine it.

    Attributes:
        amplitude: The stimulus's contribution to the time derivative of the voltage.
        duration, period: In ms.
    """

    amplitude: float | None = None
    duration: float | None = None
    period: float | None = None


def bind_placeholder_stimulus(model: myokit.Model, constants: dict[myokit.Variable, float]) -> bool:
    """Bind to pace a constant 0 that is a placeholder for the stimulus, if there is one.

    Args:
        model: The model, which is modified in place unless it has a pace binding.
        constants: The value of each of its constants.

    Returns:
        Whether the placeholder is the stimulus current itself, which then has no amplitude.
    """
    if model.binding("pace") is not None:
        return False
    pace_variables = [x for x in model.variables(deep=True) if x.name().lower() == "pace"]
    for variable in (*pace_variables, guess.stimulus_current(model)):
        if variable is not None and variable.is_literal() and constants[variable] == 0:
            variable.set_label(None)
            variable.set_binding("pace")
            return variable not in pace_variables
    return False


def replace_stimulus(
    equations: Equations, protocol: myokit.Protocol | None
) -> tuple[Equations, FilePulse]:
    """Replace the stimulus with the symbol `CURRENT`, scaled to a coefficient of 1 in dV/dt.

    The stimulus is replaced in every equation, such as a potassium balance. If there is none, the
    current is added to dV/dt.

    Args:
        equations: Equations that may depend on `TIME` or `PACE`.
        protocol: The file's protocol, which defines `PACE`.

    Returns:
        The new equations, and the stimulus that was replaced.
    """
    levels, pulse = _measure_stimulus(equations, protocol)
    current = make_symbol(CURRENT)
    voltage_name = equations.voltage_name
    replacements = {
        term: make_number(off) + current * (on - off) for term, (off, on) in levels.items()
    }
    rates = substitute_nodes(equations.rates, replacements)
    coefficient = differentiate_node(rates[voltage_name], CURRENT)
    amplitude = float(evaluate_node(coefficient, equations.initial_values | {CURRENT: 0.0}))
    if amplitude and np.isfinite(amplitude) and coefficient.symbols <= equations.params.keys():
        rates = substitute_nodes(rates, {current: current / amplitude})
        return equations._replace(rates=rates), pulse._replace(amplitude=amplitude)
    if any(CURRENT in rate.symbols for rate in rates.values()):
        raise _make_time_dependence_error(equations)
    rates[voltage_name] += current
    return equations._replace(rates=rates), FilePulse()


def find_first_pulse(protocol: myokit.Protocol | None) -> myokit.ProtocolEvent | None:
    """Return the first event whose level and duration are not 0, if there is one.

    Args:
        protocol: A file's protocol.
    """
    return next((event for event in protocol or () if event.level() and event.duration()), None)


def _measure_stimulus(
    equations: Equations, protocol: myokit.Protocol | None
) -> tuple[Levels, FilePulse]:
    terms = list(dict.fromkeys(_find_stimulus_terms(equations)))
    timed_terms = [term for term in terms if TIME in term.symbols]
    paced_terms = [term for term in terms if TIME not in term.symbols]
    levels, pulse = _measure_timed_terms(timed_terms, equations)
    if not paced_terms:
        return levels, pulse
    if any(off != on for off, on in levels.values()):
        raise InputError("The model is driven both by pace and by a function of time. Remove one.")

    event = find_first_pulse(protocol)
    pace_level = event.level() if event else 1.0
    for term in paced_terms:
        off = float(evaluate_node(term, equations.params | {PACE: 0.0}))
        on = float(evaluate_node(term, equations.params | {PACE: pace_level}))
        levels[term] = (off, on)
    if event is None:
        return levels, pulse
    duration = event.duration() * equations.time_unit_ms
    period = event.period() * equations.time_unit_ms
    if period or duration <= MAX_SINGLE_PULSE_MS:
        pulse = FilePulse(duration=duration, period=period or None)
    return levels, pulse


def _is_time_dependent(node: Node) -> bool:
    return TIME in node.symbols or PACE in node.symbols


def _find_stimulus_terms(equations: Equations) -> Iterator[Node]:
    """Yield the largest subexpressions that depend on time or pace, and on no state.

    Args:
        equations: The equations to search. A constant added to such a term is not part of it.
    """

    def should_descend(node: Node) -> bool:
        if not _is_time_dependent(node):
            return False
        if not node.symbols.isdisjoint(equations.rates):
            return True
        dependent_args = [arg for arg in node.args if _is_time_dependent(arg)]
        return node.op in ("add", "sub", "neg") and len(dependent_args) == 1

    rates = list(equations.rates.values())
    operands = [arg for node in sort_nodes(rates, should_descend) for arg in node.args]
    for node in rates + operands:
        if _is_time_dependent(node) and not should_descend(node):
            yield node


def _measure_timed_terms(terms: list[Node], equations: Equations) -> tuple[Levels, FilePulse]:
    """Sample functions of time, which must form one common pulse train or step.

    Args:
        terms: The functions.
        equations: The equations that contain them.

    Returns:
        Each term's baseline and its mean over the first pulse, and the timing of that pulse.
    """
    if not terms:
        return {}, FilePulse()
    program = Program(dict(enumerate(terms)))
    for spacing, end in SEARCH_GRIDS_MS:
        samples = _sample_terms(program, equations.params, np.arange(spacing / 2, end, spacing))
        medians = np.median(samples[:, ::BASELINE_STRIDE], axis=1)
        baselines = np.where((samples == 0).any(axis=1), 0, medians)
        deviations = np.abs(samples - baselines[:, None])
        is_active = deviations > ACTIVITY_THRESHOLD * deviations.max(axis=1, keepdims=True)
        if is_active.any():
            break
    else:
        constants = zip(terms, baselines, strict=True)
        return {term: (value, value) for term, value in constants}, FilePulse()

    masks = is_active[is_active.any(axis=1)]
    edges = np.flatnonzero(np.diff(masks[0], prepend=False, append=False))
    first_pulse = samples[:, edges[0] : edges[1]]
    is_pulse = edges[1] < samples.shape[1] and masks[0].mean() < MAX_DUTY_CYCLE
    is_step = np.ptp(first_pulse, axis=1).max() == 0
    if (masks != masks[0]).any() or not (is_pulse or is_step):
        raise _make_time_dependence_error(equations)
    levels = dict(zip(terms, zip(baselines, first_pulse.mean(axis=1), strict=True), strict=True))
    if not is_pulse:
        return levels, FilePulse()
    # The duration, and the period if there is a second pulse.
    timing = np.round((edges[1:3] - edges[0]) * spacing, TIMING_DECIMALS).tolist()
    return levels, FilePulse(None, *timing)


def _sample_terms(
    program: Program, params: dict[str, float], times: Float[np.ndarray, " time"]
) -> Float[np.ndarray, "term time"]:
    chunks = [
        list(program.evaluate_numpy(params | {TIME: chunk, PACE: 0.0}).values())
        for chunk in np.array_split(times, GRID_CHUNK_COUNT)
    ]
    return np.hstack(chunks).astype(float)


def _make_time_dependence_error(equations: Equations) -> InputError:
    names = [name for name, rate in equations.rates.items() if _is_time_dependent(rate)]
    return InputError(
        "Dependence on time is supported only as a stimulus current, but the rate of "
        f"{', '.join(names[:MAX_LISTED_STATES])} has another. Replace that input with a constant."
    )
