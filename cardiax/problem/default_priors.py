"""Which parameters a problem has, and the prior of each if the user gives none."""

from collections.abc import Mapping

import numpy as np
from numpyro.distributions import Distribution

from cardiax._validation import require_known
from cardiax.errors import InputError
from cardiax.models.model import Values
from cardiax.problem.experiment import Experiment
from cardiax.problem.joint_prior import Marginal
from cardiax.problem.parameters import (
    find_condition,
    qualify_name,
    require_unambiguous_names,
    strip_condition,
)
from cardiax.problem.signal_label import SignalLabel
from cardiax.problem.signal_noise import JointNoise


def collect_default_priors(experiment: Experiment, noise: JointNoise, overrides: Values) -> Values:
    """Gather the default of every parameter of the model, the observations and the noise.

    Args:
        experiment: The model, the trials and the parameters that differ between conditions.
        noise: The noise model of each signal.
        overrides: The user's priors, which decide which constants of an imported model are free.
    """
    defaults = {}
    nuisance_priors = {}
    for signal in experiment.signals:
        selected = experiment.select_signal(signal)
        defaults |= {**selected.model.params, **_select_model_priors(selected, overrides)}
        nuisance_priors |= _collect_nuisance_priors(selected, signal, noise)
    defaults |= nuisance_priors
    candidates = [name for name in defaults if name not in noise.parameters]
    for base_name in experiment.differ:
        require_known("parameter to differ", base_name, candidates)
    if bool(experiment.differ) != (len(experiment.conditions) > 1):
        raise InputError(
            "Conditions go with the parameters that may differ between them. Give both, as in "
            "Problem(model, {'control': a, 'drug': b}, differ=['tau_r']), or with --condition "
            "and --differ."
        )
    require_unambiguous_names(defaults, experiment.conditions)
    for base_name in experiment.differ:
        names = [qualify_name(base_name, condition) for condition in experiment.conditions]
        defaults |= dict.fromkeys(names, defaults.pop(base_name))
    return defaults


def _collect_nuisance_priors(
    experiment: Experiment, signal: SignalLabel, noise: JointNoise
) -> Values:
    """Gather the priors of one signal's observation and noise, under the problem's names.

    Args:
        experiment: The trials of that signal alone.
        signal: Its label in the problem.
        noise: The noise model of each signal.
    """
    model = experiment.model
    observation = experiment.observation
    duration = max(np.ptp(trial.time) for trial in experiment.trials) + 1
    sigma_prior = observation.get_default_sigma_prior(experiment.observed)
    priors = observation.get_default_priors(model, experiment.trials)
    priors |= noise.select_signal(signal).get_default_priors(sigma_prior, duration)
    names = {*priors, observation.delay_parameter}
    if clashes := sorted({*model.params, *signal.select_own(model.params)} & names):
        raise InputError(f"A fit has its own parameter {clashes[0]!r}. Rename the model's.")
    return {signal.qualify_name(name): prior for name, prior in priors.items()}


def _select_model_priors(experiment: Experiment, overrides: Values) -> Values:
    """Choose which of a model's default priors apply.

    An imported model's priors are on its conductances, which are only the usual choice. If the
    user frees any of its constants, those replace that choice.

    Args:
        experiment: The model, and the parameters that differ between conditions and so stay free.
        overrides: The user's priors.
    """
    model = experiment.model
    freed_names = {
        strip_condition(name, find_condition(name, experiment.conditions))
        for name, prior in overrides.items()
        if isinstance(prior, Mapping | Distribution | Marginal)
    }
    if model.source and freed_names & (model.params.keys() - {"area"}):
        kept_names = (*experiment.differ, "area")
        return {name: prior for name, prior in model.priors.items() if name in kept_names}
    return model.priors
