"""`Problem`: a model, its data, its priors and its noise, ready for any method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cardiax._parallel.devices import use_double_precision
from cardiax._validation import require_count, require_known, to_float_array
from cardiax.errors import InputError
from cardiax.models import get_model
from cardiax.models.model import Model, Values
from cardiax.problem.data import Data, Preprocessor, iterate_sources
from cardiax.problem.default_priors import collect_default_priors
from cardiax.problem.dose_series import (
    DoseSeries,
    select_condition_parameters,
    validate_block_priors,
)
from cardiax.problem.experiment import Experiment, adapt_shared_model
from cardiax.problem.hill_block import add_blocked_values
from cardiax.problem.kinds.scaled_signal import INFORMATIVE_SAMPLES_PER_BEAT
from cardiax.problem.log_density import LogDensityTerms
from cardiax.problem.observed_states import Observe, resolve_observed_states
from cardiax.problem.pacing_history import get_stated_prepacing, validate_prepacing
from cardiax.problem.parameters import (
    Parameter,
    assign_conditions,
    build_parameters,
    require_differences,
    validate_noise_prior,
)
from cardiax.problem.presets import PRESETS, Preset
from cardiax.problem.priors import (
    MissingPrior,
    Prior,
    Priors,
    describe_prior,
    resolve_priors,
    validate_distribution,
)
from cardiax.problem.problem_density import ProblemDensity
from cardiax.problem.signal_noise import JointNoise
from cardiax.problem.trial import Samples, Trial
from cardiax.problem.unconstrained_prior import DRAW_BATCH_SIZE, UnconstrainedPrior
from cardiax.simulation.solver import Solver


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Problem:
    """What to fit. Give it to `fit`, `nuts`, `smc`, `abc_smc` or `optimize`. It is immutable.

    Args:
        model: A model, or the name of a built-in one.
        data: One or more recordings or `Durations` of one preparation, or a dict of such data by
            condition. Raw recordings share a `gain` and an `offset` (recorded = offset + gain *
            model) and the `delay` from stimulus to upstroke. Each further kind of data, and each
            further signal, has such parameters and a noise of its own, as in `apd90.sigma`.
        priors: Priors that differ from the defaults, or the path of a TOML file of them. Each is
            a NumPyro distribution, a family such as `{"uniform": [0.1, 1]}`, or a number, which
            fixes the parameter. `sigma` is the noise's SD, in the unit of the data. Of an
            imported model, just the constants given a prior are free, or else its conductances.
            A tuple of names takes a joint prior. An earlier posterior may be given instead.
        differ: The parameters that have their own value in each condition, as `tau_r[drug]`.
            Numbers under such names in `priors` are values that are known in each condition.
        doses: The concentration of a drug in each condition, in any one unit.
        block: The conductances that the drug scales by 1 / (1 + (dose / ic50)^hill), or time
            constants that it divides by that. Each gains `NAME_ic50` and `NAME_hill`.
        noise: "independent", "student-t", "correlated" or "discrepancy". Raw recordings, whose
            residuals are never independent, get the last if they are paced, or else "correlated".
            A dict chooses by the name of the signal.
        preset: "paper" for the published numerics and preprocessing.
        solver: Numerics other than the preset's. Outside "paper", a fit refines them if needed.
        observe: The state that was recorded, if not the voltage. Or a dict that gives the state
            or output of each signal to fit, as in `{"voltage": "u", "calcium": "ca"}`.
        samples_per_beat: About how many samples to keep of each raw beat.
        prepacing: The number of beats, from 3 to 2,000, that precede the fitted ones of a raw
            recording or of `Durations`. They start from the model's initial state, at the recorded
            rate, and every simulation paces them all. By default the rhythm is steady, and an
            imported model is extrapolated to its limit cycle.
        capacitive_mask: In voltage clamp, the ms after each step that are left out. By default 5.
    """

    experiment: Experiment
    parameters: Mapping[str, Parameter]
    noise: JointNoise
    preset: Preset

    def __init__(
        self,
        model: Model | str,
        data: Data,
        priors: Priors | None = None,
        *,
        differ: Sequence[str] = (),
        doses: Mapping[str, float] | None = None,
        block: Sequence[str] = (),
        noise: str | Mapping[str, str] | None = None,
        preset: str = "default",
        solver: Solver | None = None,
        observe: Observe = None,
        samples_per_beat: int = INFORMATIVE_SAMPLES_PER_BEAT,
        prepacing: int | None = None,
        capacitive_mask: float | None = None,
    ) -> None:
        model = get_model(model)
        states = resolve_observed_states(observe, model, [x for _, x in iterate_sources(data)])
        require_known("preset", preset, PRESETS)
        require_count("samples_per_beat", samples_per_beat, 8, 2000)
        validate_prepacing(prepacing)
        settings = PRESETS[preset]
        if solver is not None:
            settings = replace(settings, solver=solver, abc_solver=solver)

        preprocessor = Preprocessor(
            model, states["voltage"], settings, samples_per_beat, prepacing, capacitive_mask, states
        )
        trials = preprocessor.build_trials(data)
        if solver is None:
            solver = settings.solver
            for observation in dict.fromkeys(trial.observation for trial in trials):
                solver = observation.adapt_solver(solver)
        experiment = Experiment(adapt_shared_model(model, trials), trials, solver)
        series = DoseSeries.from_arguments(experiment, differ, doses, block)
        experiment = replace(experiment, differ=series.differ, blocks=series.blocks)
        joint_noise = JointNoise.from_argument(experiment, noise, samples_per_beat)

        overrides = resolve_priors(priors)
        defaults = collect_default_priors(experiment, joint_noise, overrides)
        defaults = series.adapt_defaults(defaults, experiment.conditions)
        vars(self).update(
            experiment=experiment,
            parameters=build_parameters(defaults, overrides, experiment.conditions),
            noise=joint_noise,
            preset=settings,
        )
        self._validate_priors()
        require_differences(self.parameters)

    @classmethod
    def from_fields(cls, **values: Any) -> Problem:
        """Build a problem from the `values` of its fields, with no preprocessing."""
        problem = object.__new__(cls)
        conditions = values["experiment"].conditions
        values["parameters"] = assign_conditions(values["parameters"], conditions)
        vars(problem).update({field.name: values[field.name] for field in fields(cls)})
        return problem

    def __repr__(self) -> str:
        width = max(map(len, self.parameters))
        size = f"{len(self.observed)} samples in {len(self.trials)} trials"
        lines = [f"Problem: {self.experiment.model_name}, {size}"]
        lines += [f"  {name:{width}} ~ {describe_prior(x)}" for name, x in self.priors.items()]
        lines += [f"  {name:{width}} = {value:g}" for name, value in self.fixed.items()]
        return "\n".join(lines)

    @property
    def model(self) -> Model:
        return self.experiment.model

    @property
    def trials(self) -> tuple[Trial, ...]:
        return self.experiment.trials

    @property
    def solver(self) -> Solver:
        return self.experiment.solver

    @property
    def likelihood_power(self) -> float:
        """The exponent of the primary signal's likelihood."""
        return self.noise.primary.likelihood_power

    @property
    def prepacing(self) -> int | None:
        """The number of beats before the fitted ones, if it was stated."""
        return get_stated_prepacing(self.trials)

    @property
    def observed(self) -> Samples:
        """The samples of all trials."""
        return self.experiment.observed

    @property
    def notes(self) -> tuple[str, ...]:
        """What was inferred or assumed in reading and preprocessing the data."""
        notes = (note for trial in self.trials for note in trial.provenance.notes)
        return tuple(dict.fromkeys(notes))

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The distribution of each free parameter."""
        priors = {name: parameter.prior for name, parameter in self.parameters.items()}
        return {name: prior for name, prior in priors.items() if not isinstance(prior, float)}

    @cached_property
    def fixed(self) -> dict[str, float]:
        """The value of each fixed parameter."""
        priors = {name: parameter.prior for name, parameter in self.parameters.items()}
        return {name: prior for name, prior in priors.items() if isinstance(prior, float)}

    @cached_property
    def space(self) -> UnconstrainedPrior:
        """The joint prior, with its map from unconstrained coordinates to the parameters."""
        distributions = {}
        for name, prior in self.priors.items():
            if isinstance(prior, MissingPrior):
                raise InputError(
                    f"This problem does not hold the prior of {name}, {prior.description}. Give "
                    f"one: problem.with_priors({{{name!r}: ...}})."
                )
            distributions[name] = prior
        with use_double_precision():
            return UnconstrainedPrior.from_priors(distributions)

    @cached_property
    def prior_draws(self) -> dict[str, np.ndarray]:
        """Draws that stand for each prior, since not every distribution has a quantile function."""
        with use_double_precision():
            draws = self.space.sample_parameters(np.random.default_rng(0), DRAW_BATCH_SIZE)
        return dict(zip(self.priors, draws.T, strict=True))

    @property
    def prior_medians(self) -> dict[str, float]:
        return {name: float(np.median(draws)) for name, draws in self.prior_draws.items()}

    def with_priors(self, priors: Priors) -> Problem:
        """Return the problem with some of its priors replaced.

        Args:
            priors: The new priors by name, in any form that `Problem` takes.
        """
        parameters = build_parameters(
            self.fixed | self.priors, resolve_priors(priors), self.experiment.conditions
        )
        problem = self._replace(parameters=parameters)
        problem._validate_priors()
        return problem

    def with_solver(self, solver: Solver) -> Problem:
        """Return the problem with other numerics.

        Args:
            solver: The numerics.
        """
        return self._replace(experiment=replace(self.experiment, solver=solver))

    def with_experiment(self, experiment: Experiment) -> Problem:
        """Return the problem with another `experiment` that has the same parameters."""
        return self._replace(experiment=experiment)

    def select_condition(self, condition: str | None, values: Values | None = None) -> Problem:
        """Return the problem of one condition, with its parameters under their base names.

        Args:
            condition: The condition's name, or None if the problem has no conditions.
            values: New values of fixed parameters, by base name.
        """
        return self._replace(
            experiment=self.experiment.select_condition(condition),
            parameters=select_condition_parameters(
                self.parameters, self.experiment, condition, values or {}
            ),
        )

    def target(self, solver: Solver | None = None) -> ProblemDensity:
        """Build the flat `LogDensity` that samplers see. Use it with `jax.enable_x64`.

        Args:
            solver: Numerics other than the problem's.
        """
        experiment = replace(self.experiment, solver=solver or self.solver)
        return ProblemDensity.build(experiment, self.space, self.fixed, self.noise)

    def evaluate_log_density(self, params: Mapping[str, ArrayLike]) -> LogDensityTerms:
        """Evaluate the unnormalized log posterior density at any parameter values.

        The result has `log_prior`, `log_likelihood`, their sum `log_density`, and `sse`. The
        prior includes any penalties for rest and steadiness. Outside its support, both logarithms
        are minus infinity.

        Args:
            params: A number or an array for each free parameter. They are broadcast together.
                Fixed parameters may be included at their values, as in `Posterior.sample`.
        """
        points = _stack_free_parameters(self, params)
        z = self.space.to_coordinates(points.reshape(-1, len(self.priors)))
        is_inside = np.isfinite(z).all(axis=1)
        z[~is_inside] = 0
        with use_double_precision(len(z)):
            terms = self.target().compute_terms(z)
        log_jacobian = self.space.transform(z)[1].sum(axis=1)
        shape = points.shape[:-1]
        return LogDensityTerms(
            np.where(is_inside, terms.log_prior - log_jacobian, -np.inf).reshape(shape),
            np.where(is_inside, terms.log_likelihood, -np.inf).reshape(shape),
            np.where(is_inside, terms.sse, np.inf).reshape(shape),
        )

    def compute_pseudo_r2(self, sse: Any) -> Any:
        """Return 1 - SSE / the total sum of squares of the samples.

        Args:
            sse: One sum of squared errors, or an array of them.
        """
        return self.experiment.compute_pseudo_r2(sse)

    def _replace(self, **changes: Any) -> Problem:
        problem = Problem.from_fields(**vars(self) | changes)
        if "parameters" not in changes:
            vars(problem).update(vars(self) | changes)  # The cached priors are still valid.
        return problem

    def _validate_priors(self) -> None:
        if not self.priors.keys() - set(self.noise.parameters):
            example_name = next(iter(self.parameters))
            raise InputError(
                f"No parameter of {self.experiment.model_name} is free. Give at least one a prior, "
                f"such as priors={{{example_name!r}: {{'uniform': [0.1, 1]}}}}."
            )
        for name, prior in self.priors.items():
            if not isinstance(prior, MissingPrior):
                validate_distribution(name, prior)
        for name in self.noise.parameters:
            validate_noise_prior(self.parameters[name])
        validate_block_priors(self.parameters, self.experiment.blocks)


def _stack_free_parameters(problem: Problem, params: Mapping[str, ArrayLike]) -> np.ndarray:
    """Check `params`, and broadcast the free ones into an array of shape (..., parameter)."""
    arrays = {name: to_float_array(name, value) for name, value in params.items()}
    known = add_blocked_values(dict.fromkeys(problem.parameters, 1.0), problem.experiment.blocks)
    for name, values in arrays.items():
        require_known("parameter", name, known)
        if name in problem.fixed and np.any(values != problem.fixed[name]):
            raise InputError(
                f"{name} is fixed at {problem.fixed[name]:g}. To change it, use with_priors."
            )
    if missing_names := [name for name in problem.priors if name not in arrays]:
        raise InputError(f"params has no value for {', '.join(missing_names)}. Give one for each.")
    shapes = {name: arrays[name].shape for name in problem.priors}
    try:
        points = np.stack(np.broadcast_arrays(*(arrays[name] for name in shapes)), axis=-1)
    except ValueError:
        raise InputError(
            f"The arrays in params must broadcast together, unlike {shapes}."
        ) from None
    if not points.size:
        raise InputError(f"The arrays in params are empty: {shapes}. Give at least one value each.")
    return points
