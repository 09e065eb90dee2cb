"""A model that a file cannot hold is stored as one prediction, which a later model must match."""

from dataclasses import replace

import numpy as np

from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.models.whole_cell import to_whole_cell
from cardiax.posterior.record import PosteriorRecord
from cardiax.problem.experiment import MissingModel, adapt_shared_model
from cardiax.problem.prediction import predict_samples

RELATIVE_CHECK_TOLERANCE = 1e-6
"""As a fraction of the range of the data."""


def describe_model(record: PosteriorRecord) -> MissingModel:
    """Return what identifies the model of `record` without its equations."""
    experiment = record.problem.experiment
    model = experiment.model_definition
    if isinstance(model, MissingModel):
        return model
    check_trace = predict_samples(experiment, record.sample(1))[0]
    tolerance = RELATIVE_CHECK_TOLERANCE * float(np.ptp(experiment.observed))
    return MissingModel(model.name, model.source, check_trace, tolerance)


def replace_model[T: PosteriorRecord](record: T, model: Model | MissingModel) -> T:
    """Return the posterior with another model, unchecked.

    Args:
        record: The posterior.
        model: The model, or a record of it.
    """
    experiment = replace(record.problem.experiment, model_definition=model)
    return replace(record, problem=record.problem.with_experiment(experiment))


def attach_model[T: PosteriorRecord](record: T, model: Model) -> T:
    """Return the posterior with a model that the user supplied.

    Args:
        record: The posterior.
        model: It must predict what the fitted model did.
    """
    base_names = {*record.problem.parameters, *record.problem.experiment.differ}
    if len(record.problem.experiment.signals) > 1:
        model = adapt_shared_model(model, record.problem.trials)
    elif "area" in base_names - model.params.keys():
        model = to_whole_cell(model)
    expected = describe_model(record)
    record = replace_model(record, model)
    state = record.problem.experiment.observation.state
    is_compatible = model.params.keys() <= base_names and state in model.variables
    if not is_compatible or not np.allclose(
        describe_model(record).check_trace, expected.check_trace, 0, expected.check_tolerance
    ):
        raise InputError(
            f"The model {model.name!r} does not give the trace that {expected.name!r} gave when it "
            "was fitted. Give the same equations, or load the draws without a model."
        )
    return record
