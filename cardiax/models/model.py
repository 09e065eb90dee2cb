"""`Model`: the only interface between a cell's equations and the rest of cardiax."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Literal

import jax
import jax.numpy as jnp

from cardiax._validation import require_known, require_positive
from cardiax.errors import InputError

type Values = Mapping[str, Any]
"""Scalars by name: states, their derivatives, or parameters."""

Names = SimpleNamespace
"""The same scalars as attributes, as a model's equations receive them: `y.u`, `p.tau_in`."""

type Output = Callable[[Names, Names], Any]
"""`output(y, p)`, a scalar function of the states and the parameters."""

MEMBRANE_CURRENT = "current"
"""The name of the total ionic current, positive outward, in a model that states its unit."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """An excitable cell as a pure JAX vector field, with time in ms.

    Attributes:
        field: `field(y, p, current, **switches)` gives each state's derivative by name.
        initial: The states at time 0, or a function of `p` that gives them. The first state is
            the voltage.
        params: Every parameter, with its nominal value.
        name: The model's name in messages and results.
        outputs: Quantities besides the states, such as currents, each as `output(y, p)` by name.
            An output is evaluated only if it is read.
        clamped: Whether the voltage is only an input, as in a model of one channel. Such a model
            takes no protocol but `VoltageClamp`.
        switches: `switches(y, p)` names the quantities x whose step function H(x) the field
            needs. The solver decides how to evaluate H, and passes it to `field` by that name.
        stiff: States that relax to a varying steady state, as gates do. They are updated
            exponentially, which is stable at any step size.
        linearised: Instead of `stiff`, a function with the signature of `field` that returns the
            stiff entries of its Jacobian, as `{(row, column): value}`. Coupled states are updated
            together. An entry in the voltage's column couples nothing: it corrects the lag of a
            fast gate behind the voltage.
        priors: Default priors, in any form that `Problem` takes. A parameter without one stays
            at its nominal value.
        rule, step: The default step rule and step size, as in `Solver`.
        upstroke: Pairs of a time and a step, the shortest first: until that many ms after each
            pulse, the step is at most that. A clamp uses the first step throughout.
        stimulus: The default amplitude of a pulse.
        stimulus_duration: The default duration of a pulse.
        safe_stimulus: An amplitude that excites any cell within the default priors with a
            safety margin, if `stimulus` does not. `Durations` are fitted with it.
        trigger_stimulus: An amplitude that takes a cell past its threshold, and leaves most of the
            upstroke to the cell. Raw recordings are fitted with it, or else with `safe_stimulus`.
        threshold: `threshold(p)` gives the voltage at which a resting cell fires. A paced cell's
            resting voltage is then constrained to lie below it.
        span: The approximate resting and peak voltages, which scale the model to raw recordings.
        units: The unit of each state, output or parameter that has one. If that of "current" is
            "uA/cm^2", the model can be driven by a recording's current.
        fits_spike_features: Whether a raw current-clamp recording is fitted by its spike features,
            and not by its samples.
        source: Set by `load_model`: the file's text and the settings that rebuild this model.
    """

    field: Callable[..., Values]
    _: KW_ONLY
    initial: Values | Callable[[Names], Values]
    params: Mapping[str, float]
    name: str = "custom"
    outputs: Mapping[str, Output] = dataclasses.field(default_factory=dict)
    clamped: bool = dataclasses.field(default=False, metadata={"optional": True})
    switches: Callable[[Names, Names], Values] | None = None
    stiff: tuple[str, ...] = ()
    linearised: Callable[..., Mapping[tuple[str, str], Any]] | None = None
    priors: Values = dataclasses.field(default_factory=dict)
    rule: Literal["midpoint", "splitting"] = "midpoint"
    step: float = 0.25
    upstroke: tuple[tuple[float, float], ...] = ()
    stimulus: float = 1.0
    stimulus_duration: float = 1.0
    safe_stimulus: float | None = None
    trigger_stimulus: float | None = dataclasses.field(default=None, metadata={"optional": True})
    threshold: Callable[[Names], Any] | None = None
    span: tuple[float, float] = (0.0, 1.0)
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)
    fits_spike_features: bool = dataclasses.field(default=False, metadata={"optional": True})
    # With init=False, `dataclasses.replace` does not copy the source to a modified model.
    source: Values | None = dataclasses.field(default=None, init=False)

    def __post_init__(self) -> None:
        require_positive(step=self.step, stimulus_duration=self.stimulus_duration)
        for name in self.priors:
            require_known("parameter", name, self.params)
        if not (isinstance(self.outputs, Mapping) and all(map(callable, self.outputs.values()))):
            raise InputError(
                "outputs must be a dict of functions by name, such as "
                f"{{'I': lambda y, p: p.g * y.n}}, not {self.outputs!r}."
            )

    def __repr__(self) -> str:
        return f"Model({self.name!r}, states={self.states}, params={dict(self.params)})"

    @cached_property
    def states(self) -> tuple[str, ...]:
        """The names of the states, with the voltage first."""
        # Abstract evaluation, because defining a model must not initialize a JAX backend.
        return tuple(jax.eval_shape(lambda p: OrderedDict(self.start(p)), dict(self.params)))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names that can be observed: the states, the outputs and any `MEMBRANE_CURRENT`."""
        if clashes := self.outputs.keys() & self.states:
            raise InputError(f"{min(clashes)!r} is both a state and an output. Rename the output.")
        currents = [MEMBRANE_CURRENT] if MEMBRANE_CURRENT in self.units else []
        return tuple(dict.fromkeys([*self.states, *self.outputs, *currents]))

    def made_from(self, source: Values | None) -> Model:
        """Set the `source` of a newly constructed model, and return the model.

        Args:
            source: The data that rebuild the model, or None.
        """
        object.__setattr__(self, "source", source)
        return self

    def start(self, params: Values) -> Values:
        """Return the states at time 0.

        Args:
            params: The value of every parameter.
        """
        return self.initial(Names(**params)) if callable(self.initial) else self.initial

    def with_nominal(self, params: Values | None) -> dict[str, Any]:
        """Return the value of every parameter.

        Args:
            params: The values that override the nominal ones.
        """
        for name in params or {}:
            require_known(f"{self.name} parameter", name, self.params)
        return {**self.params, **(params or {})}

    def switch_arguments(self, state: Values, params: Values) -> Values:
        """Return the argument x of each switch H(x).

        Args:
            state: The value of every state.
            params: The value of every parameter.
        """
        return self.switches(Names(**state), Names(**params)) if self.switches else {}

    def derivative(self, state: Values, params: Values, current: Any, switches: Values) -> Values:
        """Return each state's time derivative.

        Args:
            state: The value of every state.
            params: The value of every parameter.
            current: The stimulus current.
            switches: The value of each switch, from 0 to 1.
        """
        rates = self.field(Names(**state), Names(**params), current, **switches)
        if not isinstance(rates, Mapping) or set(rates) != set(state):
            actual = list(rates) if isinstance(rates, Mapping) else type(rates).__name__
            raise InputError(
                f"The field of model {self.name!r} must return a dict with the derivative of "
                f"each state and nothing else: {', '.join(state)}. It returned {actual}."
            )
        return rates


class Variables(dict[str, Any]):
    """The states by name. Indexing it by the name of an output evaluates that output.

    Args:
        model: The model.
        states: The value of every state, as arrays of one shape.
        params: The value of every parameter, which must broadcast to that shape.
    """

    def __init__(self, model: Model, states: Values, params: Values) -> None:
        super().__init__(states)
        self.model = model
        self.params = params

    def __missing__(self, name: str) -> jax.Array:
        model = self.model
        require_known("state or output", name, model.variables)
        output = model.outputs.get(name) or partial(_compute_membrane_current, model)
        leaves, structure = jax.tree.flatten(
            (dict(self), {x: self.params[x] for x in model.params})
        )

        def evaluate_output(*scalars: Any) -> Any:
            state, params = jax.tree.unflatten(structure, scalars)
            return output(Names(**state), Names(**params))

        return jnp.vectorize(evaluate_output)(*leaves)


def _compute_membrane_current(model: Model, y: Names, p: Names) -> jax.Array:
    """Compute the injected current that would hold the voltage constant."""
    voltage_name = model.states[0]
    zero = jnp.zeros_like(getattr(y, voltage_name))
    arguments = model.switch_arguments(vars(y), vars(p))
    switches = {name: jnp.where(x >= 0, 1, zero) for name, x in arguments.items()}

    def compute_voltage_rate(current: jax.Array) -> jax.Array:
        return model.derivative(vars(y), vars(p), current, switches)[voltage_name]

    rate, sensitivity = jax.jvp(compute_voltage_rate, (zero,), (zero + 1,))
    return -rate / sensitivity


def require_initial_voltage_in_span(model: Model, purpose: str) -> None:
    """Reject a model whose `span` cannot be that of its voltage, such as the default for one in mV.

    Args:
        model: The model to check.
        purpose: Begins the remedy in the message, such as "For a cable".
    """
    initial_voltage = float(model.start(model.params)[model.states[0]])
    rest, peak = model.span
    if not abs(initial_voltage - rest) <= abs(peak - rest) / 2:
        raise InputError(
            f"{model.name} starts at {initial_voltage:g}, far from its span {model.span}. "
            f"{purpose}, give the model its voltages at rest and at the peak as span=."
        )
