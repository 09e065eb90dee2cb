"""Construction of a `Model` from its source, the dict that `Model.source` holds.

Posterior files store the source, so its keys are part of the file format:

- "name", "text": The stem and the contents of the model file.
- "voltage", "time_unit": The arguments of `load_model`.
- "whole_cell": Present and true if the model is wrapped by `to_whole_cell`.
- "numerics": The settings chosen at the first load. "stiff" lists the implicit entries of the
  Jacobian, and "spikes" is true for a neuron. "stimulus", "stimulus_duration", "span", "step" and
  "upstroke" are the attributes of `Model`.
"""

import json
import math
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import myokit

from cardiax.exchange.channels import find_channel_parameters, get_channel_numerics, promote_voltage
from cardiax.exchange.conductance_detection import declare_conductances
from cardiax.exchange.equations import CURRENT, Equations
from cardiax.exchange.exponentials import share_exponentials
from cardiax.exchange.numerics_cache import load_or_choose_numerics
from cardiax.exchange.outputs import build_outputs
from cardiax.exchange.program import Program
from cardiax.exchange.reading import parse_text
from cardiax.exchange.reference_beats import simulate_reference_beats
from cardiax.exchange.reference_solver import ReferenceSolver
from cardiax.exchange.singularities import MARGIN, avoid_singularities, get_margin
from cardiax.exchange.step_selection import build_upstroke_tiers, choose_steps
from cardiax.exchange.stiffness import build_jacobian, find_stiff_entries
from cardiax.exchange.stimulus import FilePulse, bind_placeholder_stimulus, replace_stimulus
from cardiax.exchange.switches import extract_switches
from cardiax.exchange.translation import evaluate_constants, translate_model
from cardiax.exchange.voltage_detection import find_voltage, is_voltage_input
from cardiax.models.model import Model, Names, Values
from cardiax.models.whole_cell import to_whole_cell

LOG_CONDUCTANCE_SD = 0.7
"""95% of a conductance's log-normal prior is within a factor of 4 of the file's value."""

_model_cache: dict[str, Model] = {}


class ImportedModel(Model):
    """A model that is pickled as its source, so that each process builds and compiles it once."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (build_model, (self.source,)) if self.source else super().__reduce_ex__(protocol)


class ParsedModel(NamedTuple):
    """A model file, in Myokit's representation and as an expression graph.

    Attributes:
        myokit_model: The model, with a constant for the conductance of every current.
        protocol: The file's protocol, if it has one.
        conductances: The qualified names of the conductances, and of a channel's rate constants.
        equations: The equations, with the stimulus replaced by the symbol `CURRENT`.
        pulse: The stimulus that the file defines.
        pace_amplitude: The amplitude of the stimulus in `myokit_model`. `pulse` omits it if that
            stimulus is a placeholder.
        is_clamped: Whether the voltage is an input.
    """

    myokit_model: myokit.Model
    protocol: myokit.Protocol | None
    conductances: list[str]
    equations: Equations
    pulse: FilePulse
    pace_amplitude: float | None
    is_clamped: bool = False


def parse_source(source: Values) -> ParsedModel:
    """Parse a model, and identify its voltage, conductances and stimulus.

    Args:
        source: A mapping with the keys "text", "voltage" and "time_unit".
    """
    myokit_model, protocol = parse_text(source["text"], not source["time_unit"])
    voltage = find_voltage(myokit_model, source["voltage"])
    if is_voltage_input(voltage):
        voltage = promote_voltage(voltage)
        free_names = find_channel_parameters(voltage.model(), evaluate_constants(voltage.model()))
        equations = translate_model(voltage.model(), voltage, source["time_unit"])
        equations, _ = replace_stimulus(equations, None)
        return ParsedModel(myokit_model, protocol, free_names, equations, FilePulse(), None, True)
    constants = evaluate_constants(myokit_model)
    has_placeholder_current = bind_placeholder_stimulus(myokit_model, constants)
    conductances = declare_conductances(voltage, constants)
    equations = translate_model(myokit_model, voltage, source["time_unit"])
    equations, pulse = replace_stimulus(equations, protocol)
    return ParsedModel(
        myokit_model=myokit_model,
        protocol=protocol,
        conductances=conductances,
        equations=equations,
        pulse=FilePulse() if has_placeholder_current else pulse,
        pace_amplitude=pulse.amplitude,
    )


def build_model(source: Values) -> Model:
    """Return the model of a source. Equal sources give one object, which is compiled once.

    Args:
        source: A mapping with the keys that this module lists. If "numerics" is absent, the
            numerics are chosen and added to the model's `source`.
    """
    if source.get("whole_cell"):
        inner_source = {key: value for key, value in source.items() if key != "whole_cell"}
        return to_whole_cell(build_model(inner_source))
    cache_key = json.dumps(source, sort_keys=True)
    if cache_key not in _model_cache:
        parsed = parse_source(source)
        numerics = source.get("numerics") or load_or_choose_numerics(
            source, partial(_choose_numerics, parsed)
        )
        complete_source = {**source, "numerics": numerics}
        model = _assemble_model(parsed, source["name"], numerics).made_from(complete_source)
        complete_key = json.dumps(complete_source, sort_keys=True)
        _model_cache[cache_key] = _model_cache.setdefault(complete_key, model)
    return _model_cache[cache_key]


def _choose_numerics(parsed: ParsedModel) -> dict[str, Any]:
    if parsed.is_clamped:
        return get_channel_numerics(parsed.equations)
    solver = ReferenceSolver(parsed.equations)
    beats = simulate_reference_beats(parsed.equations, solver, parsed.pulse)
    numerics: dict[str, Any] = {
        "stiff": find_stiff_entries(parsed.equations, solver, beats),
        "spikes": beats.has_spikes,
        "stimulus": beats.pulse_amplitude,
        "stimulus_duration": beats.pulse_duration,
        "span": list(beats.voltage_span),
    }
    step, upstroke_step = choose_steps(_assemble_model(parsed, "", numerics), beats)
    tiers = build_upstroke_tiers(step, upstroke_step, beats.upstroke_window)
    return numerics | {"step": step, "upstroke": tiers}


def _assemble_model(parsed: ParsedModel, name: str, numerics: Values) -> Model:
    """Compile the equations into programs, and wrap those in a model.

    Args:
        parsed: The model file. Constants that no program uses do not become parameters.
        name: The model's name.
        numerics: The source's "numerics". "step" and "upstroke" are absent until they are chosen.
    """
    equations, switch_arguments = extract_switches(parsed.equations)
    rates, jacobian = _build_programs(equations, numerics["stiff"])
    switches = Program(switch_arguments)
    initial = Program(equations.initial)

    used_symbols = {*rates.symbols, *switches.symbols, *initial.symbols}
    if parsed.is_clamped:  # No rate depends on a channel's conductance or reversal potential.
        used_symbols.update(*(node.symbols for node in equations.outputs.values()))
    params = {key: value for key, value in equations.params.items() if key in used_symbols}
    priors = {
        key: {"log_normal": [math.log(params[key]), LOG_CONDUCTANCE_SD]}
        for key in parsed.conductances
        if key in params
    }
    units = {
        key: unit
        for key, unit in equations.units.items()
        if key in params or key in equations.rates or key in equations.outputs
    }
    if equations.is_in_millivolts and not parsed.is_clamped:
        units["current"] = "uA/cm^2" if numerics["spikes"] else "uA/uF"
    constant_initial = {key: node.value for key, node in equations.initial.items()}
    return ImportedModel(
        partial(_run_program, rates),
        name=name,
        initial=partial(_run_program, initial, Names()) if initial.symbols else constant_initial,
        params=params,
        outputs=build_outputs(equations, params),
        clamped=parsed.is_clamped,
        switches=partial(_run_program, switches) if switch_arguments else None,
        linearised=partial(_run_program, jacobian),
        priors=priors,
        step=numerics.get("step", Model.step),
        upstroke=tuple(map(tuple, numerics.get("upstroke", ()))),
        stimulus=numerics["stimulus"],
        stimulus_duration=numerics["stimulus_duration"],
        span=tuple(numerics["span"]),
        units=units,
    )


def _build_programs(
    equations: Equations, stiff_entries: list[list[str]]
) -> tuple[Program, Program]:
    """Return the programs of the rates and of the Jacobian.

    Both are rewritten as one graph, so that they share their subexpressions.

    Args:
        equations: The equations, with their switches extracted.
        stiff_entries: The row and the column of each entry of the Jacobian.
    """
    jacobian = build_jacobian(equations.rates, stiff_entries)
    nodes = share_exponentials(equations.rates | jacobian, equations.voltage_name)
    nodes = avoid_singularities(equations, nodes)
    rate_program = Program({name: nodes[name] for name in equations.rates})
    jacobian_program = Program({entry: nodes[entry] for entry in jacobian})
    return rate_program, jacobian_program


def _run_program(
    program: Program, y: Names, p: Names, current: Any = 0.0, **switches: Any
) -> dict[Any, Any]:
    dtype = jnp.result_type(float, *vars(y).values())
    values = vars(y) | vars(p) | switches | {CURRENT: current, MARGIN: get_margin(dtype)}
    return program.evaluate_jax(values, dtype)
