"""Detection of the membrane currents of a Myokit model, and of the constants that scale them."""

import re
from collections.abc import Iterator
from itertools import chain

import myokit

from cardiax.exchange.variables import (
    find_dependencies,
    find_state_dependencies,
    has_compatible_unit,
)

CONDUCTANCE_NAME_PATTERN = re.compile(r"(?i)g(?!amma)|p_?(ca|na|k|cl)|.*(max|bar|_scale$)")
"""Matches the usual names of conductances, permeabilities and pump rates."""
CONDUCTANCE_UNITS = [myokit.parse_unit(unit) for unit in ("S", "S/F", "S/m^2", "A", "A/F", "A/m^2")]
ADDITIVE_TYPES = (myokit.Plus, myokit.Minus, myokit.PrefixMinus, myokit.PrefixPlus)


def declare_conductances(
    voltage: myokit.Variable, constants: dict[myokit.Variable, float]
) -> list[str]:
    """Return the qualified names of the constants that scale the membrane currents.

    A current whose magnitude is a literal in its equation gets a new factor, `<current>_scale`.
    A constant that is derived from another conductance is omitted.

    Args:
        voltage: The membrane potential. Its model is modified in place.
        constants: The value of each constant of that model.
    """
    search = _CurrentSearch(constants)
    conductances: dict[myokit.Variable, None] = {}
    for current in list(search.find_currents(voltage, set())):
        factors = search.find_conductances(current.rhs())
        if not factors:
            terms = search.split_terms(current.rhs())
            factors = [factor for term in terms for factor in search.find_conductances(term)]
        if not factors and current is not voltage:
            factors = [search.add_scale_factor(current)]
        conductances |= dict.fromkeys(factors)
    return [
        variable.qname()
        for variable in conductances
        if find_dependencies(variable).isdisjoint(conductances)
    ]


def find_output_conductances(
    model: myokit.Model, constants: dict[myokit.Variable, float]
) -> list[myokit.Variable]:
    """Return the constants that scale the intermediate variables on which nothing depends.

    Args:
        model: A model whose voltage is an input, so that no rate depends on its currents.
        constants: The value of each of its constants.
    """
    search = _CurrentSearch(constants)
    outputs = [x for x in model.variables(inter=True, deep=True) if not any(x.refs_by())]
    return list(dict.fromkeys(chain(*(search.find_conductances(x.rhs()) for x in outputs))))


class _CurrentSearch:
    """A search of a model's equations that expands each variable once, however often it is used.

    Args:
        constants: The value of each constant.
    """

    def __init__(self, constants: dict[myokit.Variable, float]) -> None:
        self.candidates = {
            variable
            for variable, value in constants.items()
            if value > 0 and _is_conductance(variable)
        }
        self.conductance_cache: dict[myokit.Variable, list[myokit.Variable]] = {}

    def add_scale_factor(self, current: myokit.Variable) -> myokit.Variable:
        scale = current.parent().add_variable_allow_renaming(f"{current.name()}_scale")
        scale.set_rhs(1)
        scale.set_unit(myokit.units.dimensionless)
        current.set_rhs(myokit.Multiply(myokit.Name(scale), current.rhs()))
        self.candidates.add(scale)
        self.conductance_cache.clear()
        return scale

    def find_currents(
        self, variable: myokit.Variable, visited: set[myokit.Variable]
    ) -> Iterator[myokit.Variable]:
        """Yield the variables whose equations define single currents, expanding sums recursively.

        Args:
            variable: The voltage, a sum of currents or a single current. It is yielded itself if
                its equation has a conductance or a term that is not a variable.
            visited: The variables that are expanded already. `variable` is added.
        """
        visited.add(variable)
        terms = list(self.split_terms(variable.rhs()))
        names = [term for term in terms if isinstance(term, myokit.Name)]
        term_variables = [name.var() for name in names if not name.var().is_state()]
        has_inline_terms = len(term_variables) < len(terms)
        has_conductance = not (
            variable.is_state() or self.candidates.isdisjoint(variable.refs_to())
        )
        is_current = has_conductance or has_inline_terms
        if is_current:
            yield variable
        if variable.is_state() or not is_current:
            for term_variable in term_variables:
                if term_variable not in visited:
                    yield from self.find_currents(term_variable, visited)

    def split_terms(self, expression: myokit.Expression) -> Iterator[myokit.Expression]:
        """Yield the state-dependent terms of a linear combination.

        Args:
            expression: The combination. Constant weights are dropped, unless they are conductances.
        """
        variable_operands = [operand for operand in expression if _depends_on_state(operand)]
        constant_operands = [operand for operand in expression if not _depends_on_state(operand)]
        if isinstance(expression, myokit.Multiply):
            has_conductance = any(map(self.find_conductances, constant_operands))
            is_combination = len(variable_operands) == 1 and not has_conductance
        elif isinstance(expression, myokit.Divide):
            is_combination = not _depends_on_state(expression[1])
        else:
            is_combination = isinstance(expression, ADDITIVE_TYPES)

        if is_combination:
            for operand in variable_operands:
                yield from self.split_terms(operand)
        elif _depends_on_state(expression):
            yield expression

    def find_conductances(self, expression: myokit.Expression) -> list[myokit.Variable]:
        """Return one conductance that an expression is proportional to, or none.

        Args:
            expression: The expression. A sum yields one conductance for each term, if all have one.
        """
        if isinstance(expression, myokit.Name):
            variable = expression.var()
            if not variable.is_intermediary():
                return [variable] if variable in self.candidates else []
            if variable not in self.conductance_cache:
                self.conductance_cache[variable] = self.find_conductances(variable.rhs())
            return self.conductance_cache[variable]
        if isinstance(expression, myokit.Plus):
            by_term = [self.find_conductances(term) for term in expression]
            return list(dict.fromkeys(chain(*by_term))) if all(by_term) else []
        for factor in sorted(_split_factors(expression), key=_depends_on_state):  # constants first
            if factor is not expression and (conductances := self.find_conductances(factor)):
                return conductances
        return []


def _split_factors(expression: myokit.Expression) -> Iterator[myokit.Expression]:
    """Yield the factors of a product, without signs and denominators.

    Args:
        expression: The product. Any other expression is its own only factor.
    """
    if isinstance(expression, myokit.Divide):
        yield from _split_factors(expression[0])
    elif isinstance(expression, myokit.Multiply | myokit.PrefixMinus):
        for operand in expression:
            yield from _split_factors(operand)
    else:
        yield expression


def _depends_on_state(expression: myokit.Expression) -> bool:
    # This separates the membrane currents from the stimulus.
    return any(find_state_dependencies(name.var()) for name in expression.references())


def _is_conductance(variable: myokit.Variable) -> bool:
    if not variable.is_constant():
        return False
    if has_compatible_unit(variable, CONDUCTANCE_UNITS):
        return True
    is_potential = has_compatible_unit(variable, [myokit.units.V])
    return not is_potential and CONDUCTANCE_NAME_PATTERN.match(variable.name()) is not None
