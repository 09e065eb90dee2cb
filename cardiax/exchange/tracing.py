"""Conversion of a model's JAX equations into a Myokit model, by interpreting their jaxpr."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import myokit
import numpy as np
from jax.extend.core import Literal
from myokit import Divide, Exp, Expression, If, Minus, Multiply, Name, Number, Plus, PrefixMinus

from cardiax._parallel.devices import use_double_precision
from cardiax.errors import InputError
from cardiax.exchange.expressions import build_truncated_remainder, build_truncation
from cardiax.exchange.translation import OP_BY_EXPRESSION_TYPE
from cardiax.models.model import Model, Values

ZERO = Number(0)
ONE = Number(1)
TWO = Number(2)


def _cast_to_number(x: Expression) -> Expression:
    return If(x, ONE, ZERO) if isinstance(x, myokit.Condition) else x


def _cast_to_condition(x: Expression) -> Expression:
    return x if isinstance(x, myokit.Condition) else myokit.NotEqual(x, ZERO)


def _build_logistic(x: Expression) -> Expression:
    return Divide(ONE, Plus(ONE, Exp(PrefixMinus(x))))


PRIMITIVE_RULES: dict[str, Callable[..., Expression]] = {
    **{op: expression_type for expression_type, op in OP_BY_EXPRESSION_TYPE.items()},
    "lt": myokit.Less,
    "le": myokit.LessEqual,
    "gt": myokit.More,
    "ge": myokit.MoreEqual,
    "eq": myokit.Equal,
    "ne": myokit.NotEqual,
    "and": myokit.And,
    "or": myokit.Or,
    "not": myokit.Not,
    "log": myokit.Log,
    "ceil": myokit.Ceil,
    "logistic": _build_logistic,
    "tanh": lambda x: Minus(Multiply(TWO, _build_logistic(Multiply(TWO, x))), ONE),
    "cosh": lambda x: Divide(Plus(Exp(x), Exp(PrefixMinus(x))), TWO),
    "sinh": lambda x: Divide(Minus(Exp(x), Exp(PrefixMinus(x))), TWO),
    "expm1": lambda x: Minus(Exp(x), ONE),
    "log1p": lambda x: myokit.Log(Plus(ONE, x)),
    "square": lambda x: myokit.Power(x, TWO),
    "max": lambda a, b: If(myokit.More(a, b), a, b),
    "min": lambda a, b: If(myokit.Less(a, b), a, b),
    "rem": build_truncated_remainder,
    "select_n": lambda condition, if_false, if_true: If(condition, if_true, if_false),
    "convert_element_type": lambda x: x,
}
"""For each JAX primitive, the function from its operands to the equivalent Myokit expression."""
LOGICAL_PRIMITIVES = ("and", "or", "not")
CALL_PRIMITIVES = ("jit", "pjit", "custom_jvp_call")


def trace_model(model: Model, params: Values, amplitude: float) -> myokit.Model:
    """Convert a model to Myokit, with exact switches and a stimulus that is bound to pace.

    Args:
        model: A model whose equations are scalar arithmetic.
        params: The value of every parameter.
        amplitude: The stimulus current at a pace of 1.
    """
    myokit_model = myokit.Model(_to_identifier(model.name))
    engine = myokit_model.add_component("engine")
    membrane = myokit_model.add_component("membrane")

    def declare_variable(
        name: str, rhs: Expression | float, component: myokit.Component = membrane
    ) -> myokit.Variable:
        variable = component.add_variable_allow_renaming(_to_identifier(name))
        variable.set_rhs(rhs)
        unit = model.units.get(name)
        if unit not in (None, "C"):  # Myokit would read degrees Celsius as coulombs
            with suppress(myokit.ParseError):
                variable.set_unit(unit)
        return variable

    time = declare_variable("time", 0, engine)
    time.set_binding("time")
    time.set_unit("ms")
    pace = declare_variable("pace", 0, engine)
    pace.set_binding("pace")
    with use_double_precision():
        initial_state = {name: float(value) for name, value in model.start(params).items()}
        states = {name: declare_variable(name, 0) for name in model.states}
        constants = {name: declare_variable(name, value) for name, value in params.items()}
        stimulus = Multiply(Name(pace), Name(declare_variable("amplitude", amplitude)))
        current = declare_variable("i_stim", stimulus)
        closed_jaxpr = _trace_rates(model, initial_state, params)

    inputs = [Name(variable) for variable in jax.tree.leaves((states, constants, current))]
    rates = _convert_jaxpr(closed_jaxpr, inputs, lambda rhs: Name(declare_variable("term", rhs)))
    for (name, state), rate in zip(states.items(), rates, strict=True):
        state.promote(initial_state[name])
        state.set_rhs(rate)
    states[model.states[0]].set_label("membrane_potential")
    current.set_label("stimulus_current")
    myokit_model.validate()
    return myokit_model


def _trace_rates(model: Model, initial_state: Values, params: Values) -> Any:
    def compute_rates(y: Values, p: Values, current: Any) -> list[Any]:
        # The product casts each comparison to a float, and appears in the written file.
        switches = {name: (x >= 0) * 1.0 for name, x in model.switch_arguments(y, p).items()}
        rates = model.derivative(y, p, current, switches)
        return [rates[name] for name in model.states]

    return jax.make_jaxpr(compute_rates)(initial_state, dict(params), 0.0)


def _convert_jaxpr(
    closed_jaxpr: Any,
    inputs: list[Expression],
    declare_subexpression: Callable[[Expression], Expression],
) -> list[Expression]:
    """Return the outputs of a jaxpr as Myokit expressions.

    Args:
        closed_jaxpr: The jaxpr and its constants.
        inputs: The expression of each input.
        declare_subexpression: Assigns an expression to a new variable, and returns its name. It is
            called for each result that is used more than once.
    """
    jaxpr = closed_jaxpr.jaxpr
    environment = dict(zip(jaxpr.invars, inputs, strict=True))
    environment |= dict(zip(jaxpr.constvars, map(_to_number, closed_jaxpr.consts), strict=True))
    use_counts = Counter(id(atom) for equation in jaxpr.eqns for atom in equation.invars)

    def read_atom(atom: Any) -> Expression:
        return _to_number(atom.val) if isinstance(atom, Literal) else environment[atom]

    for equation in jaxpr.eqns:
        args = [read_atom(atom) for atom in equation.invars]
        if equation.primitive.name in CALL_PRIMITIVES:
            inner_jaxpr = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
            results = _convert_jaxpr(inner_jaxpr, args, declare_subexpression)
        else:
            results = [_convert_primitive(equation, args)]
        for variable, result in zip(equation.outvars, results, strict=True):
            is_always_inlined = isinstance(result, Name | Number | myokit.Condition)
            if use_counts[id(variable)] > 1 and not is_always_inlined:
                result = declare_subexpression(result)
            environment[variable] = result
    return [read_atom(atom) for atom in jaxpr.outvars]


def _convert_primitive(equation: Any, args: list[Expression]) -> Expression:
    """Return the result of one equation of a jaxpr. Myokit has only floats and conditions.

    Args:
        equation: The equation.
        args: Its operands. A boolean is a condition, or the number 0 or 1.
    """
    name = equation.primitive.name
    if name == "integer_pow":
        return myokit.Power(args[0], Number(equation.params["y"]))
    is_logical = name in LOGICAL_PRIMITIVES or name == "select_n"
    if name not in PRIMITIVE_RULES or (is_logical and equation.invars[0].aval.dtype != bool):
        raise InputError(
            f"The operation {name!r} has no equivalent in a model file. Write the equations with "
            "scalar arithmetic, elementary functions and jnp.where."
        )
    if name in LOGICAL_PRIMITIVES:
        operands = list(map(_cast_to_condition, args))
    elif name == "select_n":
        operands = [_cast_to_condition(args[0]), *map(_cast_to_number, args[1:])]
    else:
        operands = list(map(_cast_to_number, args))
    result = PRIMITIVE_RULES[name](*operands)

    input_kind = equation.invars[0].aval.dtype.kind
    output_kind = equation.outvars[0].aval.dtype.kind
    if output_kind == "b":
        return _cast_to_condition(result)
    is_truncated = output_kind in "iu" and (input_kind == "f" or name == "div")
    return build_truncation(result) if is_truncated else result


def _to_number(value: Any) -> Expression:
    if np.ndim(value):
        raise InputError(
            f"A model file cannot hold an array, but the equations use one of shape "
            f"{np.shape(value)}. Write its elements as separate scalars."
        )
    return Number(float(value))


def _to_identifier(name: str) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return name if name[:1].isalpha() and name not in myokit.KEYWORDS else f"x_{name}"
