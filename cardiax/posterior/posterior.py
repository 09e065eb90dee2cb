"""`Posterior`: what every method returns, and every analysis and plot takes."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float

from cardiax._validation import require_count, require_known
from cardiax.curves.bands import Band, band
from cardiax.models.model import Model, Values
from cardiax.models.pulse_scale import PULSE_DURATION, PULSE_SCALE, select_paced_model
from cardiax.posterior.conditions import require_one_condition, select_posterior_condition
from cardiax.posterior.record import PosteriorRecord
from cardiax.posterior.sequential import build_priors
from cardiax.problem.experiment import Experiment
from cardiax.problem.prediction import (
    Prediction,
    predict_curves,
    predict_samples,
    resample_evenly,
    sample_noise,
)
from cardiax.problem.priors import describe_prior
from cardiax.simulation.protocols import Protocol, Pulse, PulseProtocol
from cardiax.simulation.pulse_stretching import can_stretch_pulses
from cardiax.simulation.simulate import Trace, simulate

if TYPE_CHECKING:
    import pandas as pd

    from cardiax.posterior.summary import Summary


class Posterior(PosteriorRecord):
    """The result of a fit. `posterior["tau_in"]` has the shape (chain, draw).

    Attributes:
        problem: What was fitted, with the numerics that the fit ended with.
        method: The name of the method.
        draws: Equally weighted draws of each free parameter.
        stats: For each draw, `pseudo_r2`, `sse` and whatever the method adds.
        prior_draws: Draws from each prior.
        info: The seed, simulations and seconds, and figures such as `log_evidence`.
        checks: Every `Check` that was made, passed or not.
        status: Why the run ended: "complete", "budget_exhausted" or "interrupted".
        notes: What is worth knowing but is no failure.
        particle_draws, particle_stats: For ABC, the parameters of its distinct particles, and
            their `weight` and other statistics.
    """

    def __getitem__(self, name: str) -> Float[np.ndarray, "chain draw"]:
        require_known("parameter", name, self.draws)
        return self.draws[name]

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def experiment(self) -> Experiment:
        """The problem's model, trials and `solver`."""
        return self.problem.experiment

    @property
    def model(self) -> Model:
        return self.experiment.model

    @property
    def conditions(self) -> tuple[str, ...]:
        return self.experiment.conditions

    @property
    def priors(self) -> dict[str, str]:
        """A description of each prior. `problem.priors` has the distributions."""
        return {name: describe_prior(prior) for name, prior in self.problem.priors.items()}

    @property
    def pulse(self) -> Pulse:
        """The pulse that the model was fitted with, at the median of its fitted parameters."""
        pulse = self.experiment.pulse
        scales = self.sample().get(PULSE_SCALE)
        model = self.experiment.available_model
        is_model_parameter = model is not None and PULSE_SCALE in model.params
        if scales is None or is_model_parameter or pulse.amplitude is None:
            return pulse
        amplitude = pulse.amplitude * float(np.median(scales))
        durations = self.sample().get(PULSE_DURATION)
        if durations is None or model is None or PULSE_DURATION in model.params:
            return replace(pulse, amplitude=amplitude)
        duration = float(np.median(durations))
        return Pulse(amplitude * model.stimulus_duration / duration, duration)

    @property
    def generations(self) -> "pd.DataFrame":
        """For each generation of ABC: its tolerance, acceptance rate, ESS and simulations."""
        import pandas as pd

        return pd.DataFrame(self.info.get("generations")).rename_axis("generation")

    def summary(self, level: float = 0.95) -> "Summary":
        """Tabulate the parameters, in a DataFrame that prints with the verdict of the checks.

        Args:
            level: The probability of the equal-tailed intervals.
        """
        from cardiax.posterior.summary import summarize

        return summarize(self, level)

    def params(self, draws: int | None = None) -> dict[str, Float[np.ndarray, " draw"]]:
        """Return the model's own parameters, as `cx.simulate` takes them.

        Args:
            draws: As in `sample`.
        """
        require_one_condition(self.experiment)
        values = self.sample(draws)
        return {name: values[name] for name in self.model.params}

    def condition(self, name: str | None = None, **values: float) -> Posterior:
        """Return the posterior of one condition, with its trials alone and plain parameter names.

        Its `sse` and `pseudo_r2` cover those trials, and are computed when they are first read. It
        has no `log_evidence`. Its checks and the sampler's statistics are those of the joint fit.
        A blocked parameter has its value under the drug.

        Args:
            name: One of `conditions`. With `values`, by default the first.
            values: New values of parameters that were known, such as `dose=3`, to predict at.
        """
        return select_posterior_condition(self, name, values)

    def to_priors(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        """Estimate the joint density of the draws, and return it as the `priors` of a later fit.

        Entries may be removed, renamed or replaced. The others keep their joint distribution.

        Args:
            names: The parameters to include. By default the model's, free or fixed, and those of
                any Hill curve. The rest, such as `sigma` and `gain`, are integrated out.
        """
        return build_priors(self, names)

    def predict(
        self, draws: int = 200, *, step: float | None = None, noise: bool = False, seed: int = 0
    ) -> list[Prediction]:
        """Predict each trial, in the recording's unit.

        Args:
            draws: How many draws to predict with.
            step: Predict every `step` ms, and not only at the fitted samples.
            noise: Add the fitted noise, to predict new measurements.
            seed: Fixes that noise.
        """
        values = self.sample(draws)
        experiment = self.experiment if step is None else resample_evenly(self.experiment, step)
        predicted = predict_samples(experiment, values)
        if noise:
            rng = np.random.default_rng(seed)
            predicted += sample_noise(experiment, self.problem.noise, values, rng)
        times = [trial.time for trial in experiment.trials]
        voltages = experiment.split_by_trial(predicted)
        return list(map(Prediction, self.experiment.trials, times, voltages, strict=True))

    def simulate(self, protocol: Protocol, times: Any = None, *, draws: int = 200) -> Trace:
        """Simulate every state, in the model's units, as NumPy arrays of shape (draw, time).

        Args:
            protocol: Any protocol. One that names no pulse gets each draw's fitted pulse.
            times: As in `cx.simulate`.
            draws: How many draws to simulate.
        """
        model = self.model
        params: Values = self.params(draws)
        if isinstance(protocol, PulseProtocol) and protocol.pulse == Pulse():
            if can_stretch_pulses(protocol) or PULSE_DURATION not in self.problem.parameters:
                protocol = replace(protocol, pulse=self.experiment.pulse)
                model, params = select_paced_model(model, self.sample(draws))
            else:
                protocol = replace(protocol, pulse=self.pulse)
        with jax.enable_x64(True):
            trace = simulate(model, protocol, params, times, solver=self.experiment.solver)
            return jax.device_get(trace)

    def band(
        self,
        state: str | None = None,
        level: float = 0.95,
        *,
        method: str = "calibrated",
        trial: int = 0,
        protocol: Protocol | None = None,
        times: Any = None,
        draws: int = 4000,
    ) -> Band:
        """Compute a simultaneous credible band of a state, without noise.

        Args:
            state: By default the observed one.
            level: The probability that a whole curve lies in the band.
            method: As in `cx.band`.
            trial: The fitted trial to cover. The observed state is then in the recording's unit.
            protocol: Any other protocol to cover instead, in the model's units.
            times: The times of the band. By default an even grid.
            draws: How many curves to make it of.
        """
        time, curves = self.curves(state, trial=trial, protocol=protocol, times=times, draws=draws)
        return band(curves, level, method=method, times=time)

    def curves(
        self,
        state: str | None = None,
        *,
        trial: int = 0,
        protocol: Protocol | None = None,
        times: Any = None,
        draws: int = 4000,
    ) -> tuple[Float[np.ndarray, " time"], Float[np.ndarray, "draw time"]]:
        """Return the times and the curves that `band` is made of.

        Args:
            state, trial, protocol, times, draws: As in `band`.
        """
        trials = self.experiment.trials
        require_count("trial", trial, 0, len(trials) - 1)
        state = state or trials[trial].observation.state
        if protocol is None:
            return predict_curves(self.experiment, trials[trial], self.sample(draws), state, times)
        trace = self.simulate(protocol, times, draws=draws)
        return np.asarray(trace.time), np.asarray(trace[state])

    def to_arviz(self) -> Any:
        """Return the `xarray.DataTree` that ArviZ takes, with the groups for `az.loo`."""
        from cardiax.posterior.storage.tree import build_tree

        return build_tree(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write netCDF in ArviZ's layout.

        Args:
            path: The file. If it exists, it is replaced whole or not at all.
        """
        from cardiax.posterior.storage.netcdf import write_tree

        write_tree(self.to_arviz(), path)
