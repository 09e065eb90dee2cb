"""The statistics of one condition of a joint fit, computed when they are first read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardiax.problem.prediction import predict_samples
from cardiax.problem.problem import Problem

DRAWS_PER_CALL = 1024
"""Bounds the memory of the predictions, which have a value for each draw and sample."""


@dataclass(frozen=True, eq=False, repr=False)
class ConditionStatistics(Mapping[str, np.ndarray]):
    """The statistics of a joint fit, with `sse` and `pseudo_r2` over one condition's samples.

    Those two take a simulation of every draw. They are NaN if the model is not available.

    Attributes:
        joint_statistics: The statistics of the joint fit, which supply all other keys.
        problem: The condition's problem.
        draws: Its free parameters, each with the shape of a statistic.
    """

    joint_statistics: Mapping[str, np.ndarray]
    problem: Problem
    draws: Mapping[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        if name == "sse":
            return self._sse
        if name == "pseudo_r2":
            return self.problem.compute_pseudo_r2(self._sse)
        return self.joint_statistics[name]

    def __contains__(self, name: object) -> bool:
        return name in self.joint_statistics

    def __iter__(self) -> Iterator[str]:
        return iter(self.joint_statistics)

    def __len__(self) -> int:
        return len(self.joint_statistics)

    def __repr__(self) -> str:
        return repr(dict(self))

    @cached_property
    def _sse(self) -> np.ndarray:
        experiment = self.problem.experiment
        sse = np.full(self.joint_statistics["sse"].shape, np.nan)
        if experiment.available_model is None:
            return sse
        columns = {name: np.full(sse.size, value) for name, value in self.problem.fixed.items()}
        columns |= {name: values.ravel() for name, values in self.draws.items()}
        for start in range(0, sse.size, DRAWS_PER_CALL):
            rows = slice(start, start + DRAWS_PER_CALL)
            predicted = predict_samples(experiment, {name: x[rows] for name, x in columns.items()})
            sse.flat[rows] = experiment.compute_sse(predicted)
        return sse
