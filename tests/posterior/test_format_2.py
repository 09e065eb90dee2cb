"""Files of format 2 keep opening, with the log density that they were saved with."""

import numpy as np
import pytest

import cardiax as cx


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mean-beats", "normalized-beats", "current-clamp", "durations"])
def test_stored_problem_reproduces_the_stored_log_density(problems, name):
    posterior = cx.load(problems / "format-2" / f"{name}.nc")
    terms = posterior.problem.evaluate_log_density(posterior.sample())
    np.testing.assert_allclose(terms.log_density, posterior.stats["log_density"][0], rtol=1e-6)
