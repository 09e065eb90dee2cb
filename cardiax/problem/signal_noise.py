"""The noise of each signal of a problem, and the likelihood that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cardiax._parallel.padding import pad_axis, round_up_length
from cardiax._validation import require_known
from cardiax.models.model import Values
from cardiax.problem.experiment import Experiment
from cardiax.problem.noise import NOISE_MODELS, Intervals, KnownSd, Noise, Samples
from cardiax.problem.signal_label import SignalLabel


class SignalNoise(NamedTuple):
    """The noise model of one signal, and the exponent of its likelihood."""

    noise: Noise
    likelihood_power: float


@dataclass(frozen=True, eq=False)
class JointNoise:
    """The noise of every signal. The errors of different signals are independent.

    Attributes:
        members: The noise of each signal, with that of the primary one first.
    """

    members: Mapping[SignalLabel, SignalNoise]

    @classmethod
    def from_argument(
        cls, experiment: Experiment, noise: str | Mapping[str, str] | None, samples_per_beat: int
    ) -> JointNoise:
        """Choose the noise of each signal.

        Args:
            experiment: Supplies the signals and their default noise.
            noise, samples_per_beat: The arguments of `Problem`.
        """
        observations = {x: experiment.select_signal(x).observation for x in experiment.signals}
        names = [signal.name or x.signal_name for signal, x in observations.items()]
        choices = noise if isinstance(noise, Mapping) else dict.fromkeys(names, noise)
        for name in choices:
            require_known("signal", name, names)
        members = {}
        for name, (signal, observation) in zip(names, observations.items(), strict=True):
            noise_name = choices.get(name) or observation.default_noise
            require_known("noise", noise_name, NOISE_MODELS)
            power = observation.get_likelihood_power(noise_name, samples_per_beat)
            members[signal] = SignalNoise(observation.adapt_noise(NOISE_MODELS[noise_name]), power)
        return cls(members)

    @property
    def primary(self) -> SignalNoise:
        return next(iter(self.members.values()))

    @property
    def name(self) -> str:
        """The name of each distinct noise model."""
        return " and ".join(dict.fromkeys(member.noise.name for member in self.members.values()))

    @property
    def parameters(self) -> tuple[str, ...]:
        """The problem's names for the parameters of all the noise models."""
        return tuple(
            signal.qualify_name(name)
            for signal, member in self.members.items()
            for name in member.noise.parameters
        )

    def select_signal(self, signal: SignalLabel) -> Noise:
        """Return the noise model of `signal`."""
        return self.members[signal].noise


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SignalLikelihood:
    """The likelihood of one signal's errors.

    Attributes:
        signal, noise: The signal and the distribution of its errors.
        indices: Its samples among those of all trials, padded. None if it has them all.
        sample_intervals, preprocessing_sd: The arguments of `Noise.whiten`, padded.
        sample_count: How many of the padded samples are data.
        power: The likelihood's exponent.
    """

    signal: SignalLabel = field(metadata={"static": True})
    noise: Noise = field(metadata={"static": True})
    indices: Int[np.ndarray, " sample"] | None
    sample_intervals: Intervals
    preprocessing_sd: KnownSd
    sample_count: int
    power: float

    @classmethod
    def build(
        cls, experiment: Experiment, signal: SignalLabel, noise: JointNoise, padded_count: int
    ) -> SignalLikelihood:
        """Lay out one signal as arrays.

        Args:
            experiment: The trials of all signals.
            signal: One of its signals.
            noise: The noise of each.
            padded_count: The length of the errors that `evaluate` takes.
        """
        indices = None
        if len(experiment.signals) > 1:
            indices = experiment.find_signal_samples(signal)
            padded_count = round_up_length(len(indices))
            indices = pad_axis(indices, padded_count)
        selected = experiment.select_signal(signal)
        known_sd = selected.preprocessing_sd
        return cls(
            signal=signal,
            noise=noise.members[signal].noise,
            indices=indices,
            sample_intervals=pad_axis(selected.sample_intervals, padded_count, fill=np.inf),
            preprocessing_sd=pad_axis(known_sd, padded_count) if known_sd.any() else None,
            sample_count=len(known_sd),
            power=noise.members[signal].likelihood_power,
        )

    def evaluate(self, errors: Samples, params: Values) -> tuple[Float[Array, ""], Samples]:
        """Return the log likelihood and the whitened residuals, both weighted by `power`.

        Args:
            errors: The predictions less the data, for all signals.
            params: Every parameter of the problem.
        """
        whitened, log_normalizers = self.whiten_errors(errors, params)
        log_normalizer = jnp.sum(log_normalizers, where=self._mark_observed())
        log_likelihood = log_normalizer - jnp.sum(whitened**2) / 2
        return self.power * log_likelihood, whitened * self.power**0.5

    def whiten_errors(self, errors: Samples, params: Values) -> tuple[Samples, Samples]:
        """Apply `Noise.whiten` to this signal's `errors`. The arguments are as in `evaluate`."""
        if self.indices is not None:
            errors = jnp.where(self._mark_observed(), errors[self.indices], 0.0)
        return self.noise.whiten(
            errors, self.signal.select_own(params), self.sample_intervals, self.preprocessing_sd
        )

    def _mark_observed(self) -> Array:
        return jnp.arange(len(self.sample_intervals)) < self.sample_count
