"""Symbols, units and titles. Names that a user chose stay plain text."""

import re

from cardiax.curves.apd import ApdLevel
from cardiax.problem.experiment import Experiment
from cardiax.problem.parameters import find_condition, strip_condition
from cardiax.problem.problem import Problem
from cardiax.problem.trial import Trial

GREEK_LETTERS = {
    "alpha",
    "beta",
    "gamma",
    "delta",
    "epsilon",
    "lambda",
    "mu",
    "phi",
    "sigma",
    "tau",
    "theta",
}
GREEK_ABBREVIATIONS = {"eps": "epsilon"}
SIGN_SYMBOLS = {"plus": "+", "minus": "-", "inf": r"\infty", "star": "*"}
UNIT_SYMBOLS = {"^2": "²", "^3": "³", "uA": "µA", "uF": "µF", "uM": "µM", "um": "µm"}
IMPLICIT_SUBSCRIPT_PATTERN = re.compile(r"([gVEX])([A-Z0-9][A-Za-z0-9]*)|(q)(10)|(eps|mu)([0-9])")
"""Names such as `gNa`, whose subscript has no underscore before it."""
SCRIPT_PATTERN = re.compile("[A-Za-z0-9]{1,8}")
APD_PATTERN = re.compile(r"APD([\d.]+)")

MAX_AXIS_LABEL_LENGTH = 22
"""The most characters that fit under a small panel."""
MAX_TITLE_LENGTH = 30
MAX_UNIT_LENGTH = 20
TIME_LABEL = "Time (ms)"
CYCLE_LENGTH_LABEL = "Cycle length (ms)"


def escape_text(text: str, max_length: int = 40) -> str:
    """Make text that Matplotlib reads neither as mathematics nor as a label to hide.

    Args:
        text: Any text.
        max_length: Above this length, the middle is replaced by an ellipsis.
    """
    text = " ".join(text.split())
    if len(text) > max_length:
        half_length = max_length // 2
        text = f"{text[:half_length]}…{text[1 - half_length :]}"
    if text.startswith("_"):
        text = "\N{ZERO WIDTH SPACE}" + text
    return text.replace("$", r"\$")


def format_symbol(name: str) -> str:
    """Typeset a name as a mathematical symbol, or escape it if it fits no pattern.

    Args:
        name: Such as `tau_v1_minus` or `gNa`.
    """
    base, *scripts = name.split("_")
    if match := IMPLICIT_SUBSCRIPT_PATTERN.fullmatch(name):
        base, *scripts = filter(None, match.groups())
    base = GREEK_ABBREVIATIONS.get(base, base)
    is_letter = base in GREEK_LETTERS or re.fullmatch("[A-Za-z]", base)
    if not is_letter or len(scripts) > 2 or not all(map(SCRIPT_PATTERN.fullmatch, scripts)):
        return escape_text(name, MAX_AXIS_LABEL_LENGTH)

    formula = f"\\{base}" if base in GREEK_LETTERS else base
    for operator, script in zip("_^", scripts, strict=False):
        formula += rf"{operator}{{\mathrm{{{SIGN_SYMBOLS.get(script, script)}}}}}"
    return f"${formula}$"


def format_unit(experiment: Experiment, name: str) -> str:
    """Return the unit of a parameter or a state, or "" if it has none.

    Args:
        experiment: Supplies the units of the model and of the data.
        name: The parameter, with or without its condition, or the state.
    """
    base_name = strip_condition(name, find_condition(name, experiment.conditions))
    unit = _get_unit(experiment, base_name) or ""
    if (base_name, unit) == ("temperature", "C"):
        return "°C"
    for ascii_form, symbol in UNIT_SYMBOLS.items():
        unit = unit.replace(ascii_form, symbol)
    return unit


def _get_unit(experiment: Experiment, base_name: str) -> str | None:
    model = experiment.available_model
    if model and (base_name in model.params or base_name in model.variables):
        return model.units.get(base_name)
    signal = next(
        (x for x in reversed(experiment.signals) if x.select_own({base_name: None})), None
    )
    if signal is None:
        return None
    (base_name,) = signal.select_own({base_name: None})
    experiment = experiment.select_signal(signal)
    nuisance_units = {
        "sigma": experiment.unit,
        "offset": experiment.unit,
        "gain": _get_gain_unit(experiment),
        "baseline": experiment.unit,
        "capacitance": "pF",
        "delay": "ms",
        "smoothing": "ms",
        "correlation_time": "ms",
    }
    return nuisance_units.get(base_name.rstrip("_0123456789"))


def _get_gain_unit(experiment: Experiment) -> str | None:
    model = experiment.available_model
    state_unit = model.units.get(experiment.observation.state) if model else None
    if not experiment.unit or experiment.unit == state_unit:
        return None
    return f"{experiment.unit}/{state_unit}" if state_unit else experiment.unit


def append_unit(label: str, unit: str | None) -> str:
    """Append a unit to a label, in parentheses.

    Args:
        label: Text that is already escaped or typeset.
        unit: Plain text. Without one, `label` is returned unchanged.
    """
    return f"{label} ({escape_text(unit, MAX_UNIT_LENGTH)})" if unit else label


def format_variable_label(problem: Problem, name: str) -> str:
    """Build the axis label of a parameter or a state.

    A second line holds any condition, and an imported model's component if that is needed to
    distinguish the variable.

    Args:
        problem: Supplies the model and the units.
        name: Such as `tau_r`, `tau_r[drug]` or `ikr.g`.
    """
    condition = find_condition(name, problem.experiment.conditions)
    base_name = strip_condition(name, condition)
    component, _, variable = base_name.rpartition(".")
    qualifiers = [component, condition] if _is_ambiguous(problem, base_name) else [condition]
    second_line = escape_text(", ".join(filter(None, qualifiers)), MAX_AXIS_LABEL_LENGTH)

    label = append_unit(format_symbol(variable), format_unit(problem.experiment, name))
    is_too_long = len(label) > MAX_AXIS_LABEL_LENGTH and not label.startswith("$")
    if not second_line:
        return label.replace(" (", "\n(") if is_too_long else label
    if is_too_long:
        label = escape_text(label.replace(r"\$", "$"), MAX_AXIS_LABEL_LENGTH)
    return f"{label}\n{second_line}"


def _is_ambiguous(problem: Problem, base_name: str) -> bool:
    """Test whether another component may have a state or free parameter of the same name.

    The component of a name that is not the model's is a signal, which is always shown.
    """
    model = problem.experiment.available_model
    if model is None or base_name not in {*model.params, *model.states}:
        return True
    suffix = "." + base_name.rpartition(".")[2]
    other_names = {*model.params, *model.states} - {*problem.fixed, base_name}
    return any(name.endswith(suffix) for name in other_names)


def format_observation_label(experiment: Experiment) -> str:
    """Build the axis label of the fitted samples.

    Args:
        experiment: Supplies the observed quantity and its unit.
    """
    observation = experiment.observation
    if observation.quantity == observation.state:
        symbol = format_symbol(observation.state.rpartition(".")[2])
    else:
        symbol = _format_quantity(observation.quantity)
    return append_unit(symbol, experiment.unit)


def format_apd_label(level: ApdLevel) -> str:
    """Build the axis label of APDs.

    Args:
        level: The level at which they were measured.
    """
    return append_unit(_format_quantity(level.name), "ms")


def _format_quantity(quantity: str) -> str:
    if match := APD_PATTERN.fullmatch(quantity):
        return rf"$\mathrm{{APD}}_{{{match[1]}}}$"
    return escape_text(quantity)


def format_trial_title(trial: Trial) -> str:
    """Join a trial's condition with its cycle length or else its name.

    Args:
        trial: The trial. Its names are not escaped.
    """
    label = trial.design.time_axis.rate_label
    title = f"{label} {trial.cycle_length:.4g} ms" if trial.cycle_length else trial.name
    if trial.cycle_length and not trial.signal.is_primary:
        title += f", {trial.signal.name}"
    return f"{trial.condition}, {title}" if trial.condition else title
