"""Translation of Myokit's expressions into an expression graph."""

import math

import myokit

from cardiax.errors import InputError
from cardiax.exchange.equations import PACE, TIME, Equations
from cardiax.exchange.graph import ZERO, Node, apply_op, make_number, make_symbol
from cardiax.exchange.infinities import guard_infinities
from cardiax.exchange.outputs import find_current_units
from cardiax.exchange.program import Program, evaluate_node
from cardiax.exchange.units import convert_units

OP_BY_EXPRESSION_TYPE = {
    myokit.Plus: "add",
    myokit.Minus: "sub",
    myokit.Multiply: "mul",
    myokit.Divide: "div",
    myokit.Power: "pow",
    myokit.PrefixMinus: "neg",
    myokit.Exp: "exp",
    myokit.Sqrt: "sqrt",
    myokit.Abs: "abs",
    myokit.Floor: "floor",
    myokit.Sin: "sin",
    myokit.Cos: "cos",
    myokit.Tan: "tan",
    myokit.ASin: "asin",
    myokit.ACos: "acos",
    myokit.ATan: "atan",
}
"""The Myokit expressions that equal one graph operation on the same operands."""


def translate_model(
    model: myokit.Model, voltage: myokit.Variable, time_unit: str | None
) -> Equations:
    """Translate a Myokit model, with time in ms and the voltage in mV.

    Args:
        model: A validated model.
        voltage: The state that becomes the first.
        time_unit: "ms" or "s" to override the file's unit of time, or None.
    """
    translator = _Translator(model)
    states = [voltage, *(state for state in model.states() if state is not voltage)]
    equations = Equations(
        rates={state.qname(): translator.definitions[state.lhs()] for state in states},
        initial={
            state.qname(): translator.translate_expression(state.initial_value())
            for state in states
        },
        params=translator.params,
        units={
            variable.qname(): str(variable.unit())[1:-1]  # without Myokit's square brackets
            for variable in model.variables(deep=True)
            if variable.unit()
        }
        | find_current_units(model),
        time_unit_ms=1.0,
        outputs={
            variable.qname(): translator.definitions[variable.lhs()]
            for variable in model.variables(inter=True, deep=True)
        },
    )
    return convert_units(guard_infinities(equations), model.time(), voltage, time_unit)


def evaluate_constants(model: myokit.Model) -> dict[myokit.Variable, float]:
    """Return the value of every constant.

    Myokit's own `eval` raises on an intermediate infinity, and can take exponential time.

    Args:
        model: A validated model.
    """
    translator = _Translator(model)
    constants = model.variables(const=True, deep=True)
    program = Program({variable: translator.definitions[variable.lhs()] for variable in constants})
    return program.evaluate_numpy(translator.params)


class _Translator:
    """Translates a model's equations, each after those that it refers to.

    Args:
        model: A validated model.

    Attributes:
        definitions: The node of each left-hand side.
        params: The nominal value of each parameter.
    """

    def __init__(self, model: myokit.Model) -> None:
        self.definitions: dict[myokit.LhsExpression, Node] = {}
        self.params: dict[str, float] = {}
        for component_equations in model.solvable_order().values():
            for equation in component_equations:
                self._add_definition(equation.lhs)

    def _add_definition(self, lhs: myokit.LhsExpression) -> None:
        variable = lhs.var()
        if variable.binding() in (TIME, PACE):
            self.definitions[lhs] = make_symbol(variable.binding())
            return
        try:
            formula = self.translate_expression(variable.rhs())
        except InputError as error:
            raise InputError(f"In {variable.qname()}: {error}") from None
        # A variable that refers to another of the same name is a copy, not a second parameter.
        is_copy = any(other.name() == variable.name() for other in variable.refs_to())
        if variable.is_constant() and not is_copy:
            formula = self._add_parameter(variable.qname(), formula)
        self.definitions[lhs] = formula

    def _add_parameter(self, name: str, formula: Node) -> Node:
        """Register a constant as a parameter, and return the node that replaces its formula.

        A derived constant becomes `parameter * formula / nominal`, or `parameter + formula` if
        its nominal value is 0. It can then be set, and still varies with its inputs.

        Args:
            name: The constant's qualified name.
            formula: Its right-hand side. If that is not finite, no parameter is registered.
        """
        nominal = float(evaluate_node(formula, self.params))
        if not math.isfinite(nominal):
            return formula
        self.params[name] = nominal
        parameter = make_symbol(name)
        if not formula.symbols:
            return parameter
        return parameter * (formula / nominal) if nominal else parameter + formula

    def translate_expression(self, expression: myokit.Expression) -> Node:
        match expression:
            case myokit.Number():
                return make_number(expression.value())
            case myokit.Name() if expression.var().is_state():
                return make_symbol(expression.var().qname())
            case myokit.Name() | myokit.Derivative():
                return self.definitions[expression]
            case myokit.If() | myokit.Piecewise():
                *branches, default = expression
                result = self.translate_expression(default)
                pairs = list(zip(branches[::2], branches[1::2], strict=True))
                for condition, value in reversed(pairs):
                    if_true = self.translate_expression(value)
                    result = self._translate_conditional(condition, if_true, result)
                return result
        args = [self.translate_expression(operand) for operand in expression]
        return _translate_operation(expression, args)

    def _translate_conditional(
        self, condition: myokit.Expression, if_true: Node, if_false: Node
    ) -> Node:
        """Expand a conditional into nested selections, each on one "lt" or "eq" comparison.

        Args:
            condition: A logical expression, or a number, which is true unless it is 0.
            if_true, if_false: The values of the two branches.
        """
        match condition:
            case myokit.Not():
                return self._translate_conditional(condition[0], if_false, if_true)
            case myokit.And():
                inner = self._translate_conditional(condition[1], if_true, if_false)
                return self._translate_conditional(condition[0], inner, if_false)
            case myokit.Or():
                inner = self._translate_conditional(condition[1], if_true, if_false)
                return self._translate_conditional(condition[0], if_true, inner)
        if not isinstance(condition, myokit.BinaryComparison):
            is_zero = apply_op("eq", self.translate_expression(condition), ZERO)
            return apply_op("select", is_zero, if_false, if_true)

        operands = [self.translate_expression(operand) for operand in condition]
        if isinstance(condition, myokit.More | myokit.LessEqual):
            operands.reverse()
        op = "eq" if isinstance(condition, myokit.Equal | myokit.NotEqual) else "lt"
        comparison = apply_op(op, *operands)
        if isinstance(condition, myokit.NotEqual | myokit.MoreEqual | myokit.LessEqual):
            return apply_op("select", comparison, if_false, if_true)
        return apply_op("select", comparison, if_true, if_false)


def _translate_operation(expression: myokit.Expression, args: list[Node]) -> Node:
    match expression:
        case myokit.PrefixPlus():
            return args[0]
        case myokit.Log10():
            return apply_op("log", args[0]) / apply_op("log", 10)
        case myokit.Log() if len(args) == 2:
            return apply_op("log", args[0]) / apply_op("log", args[1])
        case myokit.Log():
            return apply_op("log", args[0])
        case myokit.Ceil():
            return -apply_op("floor", -args[0])
        case myokit.Quotient():
            return apply_op("floor", args[0] / args[1])
        case myokit.Remainder():
            return args[0] - args[1] * apply_op("floor", args[0] / args[1])
    if type(expression) not in OP_BY_EXPRESSION_TYPE:
        raise InputError(f"{type(expression).__name__} is not supported: {expression}.")
    return apply_op(OP_BY_EXPRESSION_TYPE[type(expression)], *args)
