"""Recordings that were not fitted, under the model and the noise of a fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution

from cardiax._parallel.batches import CPU_BATCH_SIZE, jit_for_platform, map_batched
from cardiax._parallel.devices import use_double_precision
from cardiax._parallel.padding import pad_axis, round_up_length
from cardiax.errors import InputError
from cardiax.models.model import Values
from cardiax.models.pulse_scale import PULSE_DURATION
from cardiax.problem.data import Preprocessor, Source
from cardiax.problem.experiment import Experiment, adapt_model
from cardiax.problem.kinds.current_clamp import ClampedSignal
from cardiax.problem.kinds.scaled_signal import INFORMATIVE_SAMPLES_PER_BEAT, ScaledSignal
from cardiax.problem.known_errors import widen_known_errors
from cardiax.problem.noise import Samples
from cardiax.problem.prediction import Draws, predict_samples, sample_noise
from cardiax.problem.priors import parse_prior
from cardiax.problem.problem import Problem
from cardiax.problem.shared_feature_error import SharedFeatureError
from cardiax.problem.signal_label import CALIBRATION_NAMES, ONLY_SIGNAL, SignalLabel
from cardiax.problem.signal_noise import JointNoise, SignalLikelihood, SignalNoise
from cardiax.problem.trial import Trial
from cardiax.recordings.recording import Recording
from cardiax.simulation.protocols import VoltageClamp
from cardiax.simulation.pulse_stretching import can_stretch_pulses

GAUSS_NEWTON_ITERATIONS = 8
"""Normal noise needs one."""


@dataclass(frozen=True, eq=False)
class HeldOutTrial:
    """One trial, and draws of all that it is predicted from.

    Attributes:
        experiment: That trial alone.
        noise: The fitted noise model.
        draws: The fitted parameters, with `gain` and `offset` at the centers of new priors.
        calibration_sds: The SD of those two priors, or 0 for a value that is known.
    """

    experiment: Experiment
    noise: JointNoise
    draws: Draws
    calibration_sds: tuple[float, float]

    def predict(self) -> tuple[Float[np.ndarray, " draw"], Float[np.ndarray, "draw sample"]]:
        """Return each draw's log likelihood and prediction.

        The likelihood is integrated over the gain and the offset, which the prediction has at their
        most probable values.
        """
        observed = self.experiment.observed
        predicted = predict_samples(self.experiment, self.draws)
        gain, offset = self.experiment.observation.get_calibration(self.draws)
        gain_sd, offset_sd = self.calibration_sds
        slopes = gain_sd * ((predicted.T - offset) / gain).T
        basis = np.stack([slopes, np.full_like(slopes, offset_sd)], axis=1)

        padded_count = round_up_length(len(observed))
        likelihood = SignalLikelihood.build(self.experiment, ONLY_SIGNAL, self.noise, padded_count)
        rows = (
            pad_axis(predicted - observed, padded_count, axis=1, fill=0),
            pad_axis(basis, padded_count, axis=2, fill=0),
            {name: self.draws[name] for name in self.noise.parameters},
        )
        with use_double_precision():
            log_likelihood, errors = map_batched(
                lambda batch: _integrate_calibration(likelihood, *batch), rows, CPU_BATCH_SIZE
            )
        return np.nan_to_num(log_likelihood, nan=-np.inf), observed + errors[:, : len(observed)]

    def sample_noise(self, rng: np.random.Generator) -> Float[np.ndarray, "draw sample"]:
        """Draw what a measurement adds to each prediction, with the generator `rng`."""
        return sample_noise(self.experiment, self.noise, self.draws, rng)


@jit_for_platform
def _integrate_calibration(
    likelihood: SignalLikelihood,
    errors: Float[Array, "draw sample"],
    basis: Float[Array, "draw 2 sample"],
    params: Values,
) -> tuple[Float[Array, " draw"], Float[Array, "draw sample"]]:
    """Integrate the likelihood of `errors` + x @ `basis` over a standard normal x.

    This is Laplace's method, which is exact for normal noise.
    """

    def integrate_draw(errors: Samples, basis: Array, params: Values) -> tuple[Array, Samples]:
        def whiten(x: Array) -> Samples:
            return likelihood.evaluate(errors + x @ basis, params)[1]

        def take_step(x: Array, _: None) -> tuple[Array, Array]:
            jacobian = jax.jacfwd(whiten)(x)
            precision = jnp.eye(2) + jacobian.T @ jacobian
            (a, b), (_, d) = precision
            determinant = a * d - b * b
            covariance = jnp.array([[d, -b], [-b, a]]) / determinant
            return x - covariance @ (x + jacobian.T @ whiten(x)), determinant

        x, determinants = jax.lax.scan(take_step, jnp.zeros(2), length=GAUSS_NEWTON_ITERATIONS)
        log_likelihood, _ = likelihood.evaluate(errors + x @ basis, params)
        return log_likelihood - (x @ x + jnp.log(determinants[-1])) / 2, errors + x @ basis

    return jax.vmap(integrate_draw)(errors, basis, params)


def build_held_out_trials(
    problem: Problem, draws: Draws, source: Source, capacitive_mask: float | None
) -> Iterator[HeldOutTrial]:
    """Preprocess a recording as those of a problem were.

    Args:
        problem: The fitted problem, which has no conditions.
        draws: All its parameters.
        source: The recording, or APDs.
        capacitive_mask: As in `Problem`.
    """
    if any(type(trial.observation) is ScaledSignal for trial in problem.trials):
        raise InputError("posterior is a raw fit of release 0.1.0, whose pulse differs. Fit again.")
    for trial in _build_preprocessor(problem, source, capacitive_mask).build_labeled_trials(source):
        trial = replace(widen_known_errors(trial), signal=ONLY_SIGNAL, baseline_parameter=None)
        if isinstance(trial.preprocessing_error, SharedFeatureError):  # Each sweep is scored alone.
            trial = replace(trial, preprocessing_error=None)
        model = adapt_model(problem.model, trial.observation)
        with use_double_precision():
            priors = trial.observation.get_default_priors(model, [trial])
            moments = {name: _compute_moments(name, prior) for name, prior in priors.items()}
        has_own_gain = "gain" in moments and moments["gain"][1] > 0
        signal = _find_fitted_signal(problem, trial, has_own_gain=has_own_gain)

        fixed = signal.select_parameters(problem.fixed, model.params)
        moments |= {name: (fixed[name], 0.0) for name in CALIBRATION_NAMES if name in fixed}
        if has_own_gain and "gain" in fixed:
            has_own_gain = False
            signal = _find_fitted_signal(problem, trial, has_own_gain=False)  # The unit must match.

        values = signal.select_parameters(draws, model.params)
        if not can_stretch_pulses(trial.protocol) and PULSE_DURATION not in model.params:
            values.pop(PULSE_DURATION, None)
        for name, (mean, _) in moments.items():
            # A fit without parameters of the pulse had the model's own.
            if name in CALIBRATION_NAMES or not (name in values or name.startswith("pulse_")):
                values[name] = np.full_like(values["sigma"], mean)
        if has_own_gain:
            amplitudes = [np.ptp(x.observed) for x in problem.trials if x.signal == signal]
            values["sigma"] = values["sigma"] * np.ptp(trial.observed) / np.median(amplitudes)
        gain_sd, offset_sd = (moments.get(name, (0.0, 0.0))[1] for name in CALIBRATION_NAMES)
        yield HeldOutTrial(
            Experiment(model, (trial,), problem.solver),
            JointNoise({ONLY_SIGNAL: SignalNoise(problem.noise.select_signal(signal), 1.0)}),
            values,
            (gain_sd, offset_sd),
        )


def _build_preprocessor(
    problem: Problem, source: Source, capacitive_mask: float | None
) -> Preprocessor:
    sweeps = source.sweeps if isinstance(source, Recording) else ()
    is_clamp = any(x.clamp == "voltage" or isinstance(x.protocol, VoltageClamp) for x in sweeps)
    state = problem.model.states[0]
    signal_states = {}
    for trial in problem.trials:
        if trial.signal.host:
            signal_states[trial.observation.signal_name] = trial.observation.state
        elif isinstance(trial.protocol, VoltageClamp) == is_clamp:
            state = trial.observation.state
    model = problem.model
    if any(isinstance(trial.observation, ClampedSignal) for trial in problem.trials):
        # The fit made it a whole cell, and only a membrane model is given such trials.
        model = replace(model, units={**model.units, "current": "uA/cm^2"})
    return Preprocessor(
        model,
        state,
        problem.preset,
        INFORMATIVE_SAMPLES_PER_BEAT,
        problem.prepacing,
        capacitive_mask,
        signal_states,
    )


def _compute_moments(name: str, specification: object) -> tuple[float, float]:
    prior = parse_prior(name, specification)
    if isinstance(prior, Distribution):
        return float(prior.mean), float(prior.variance) ** 0.5
    assert isinstance(prior, float)
    return prior, 0.0


def _find_fitted_signal(problem: Problem, trial: Trial, *, has_own_gain: bool) -> SignalLabel:
    """Return the fitted signal whose noise applies to `trial`."""

    def describe_kind(trial: Trial) -> str:
        observation = trial.observation
        unit = observation.get_unit(problem.model.units, trial.provenance.unit)
        kind = f"{observation.description} ({observation.signal_name}, {observation.state})"
        return f"{kind} in {unit}" if unit and not has_own_gain else kind

    signals = {describe_kind(fitted): fitted.signal for fitted in problem.trials}
    if describe_kind(trial) not in signals:
        raise InputError(
            f"{trial.name} holds {describe_kind(trial)}, but the fit has a noise model only for "
            f"{' and '.join(signals)}. Score data of a kind that was fitted."
        )
    return signals[describe_kind(trial)]
