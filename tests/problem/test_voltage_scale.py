"""A prepared sweep must be on its model's scale."""

import numpy as np
import pytest

import cardiax as cx

TIMES = np.arange(0, 400, 5.0)
NORMALIZED_BEAT = np.where((TIMES > 0) & (TIMES < 200), 1 - TIMES / 400, 0)


@pytest.mark.parametrize(
    ("model", "voltage"),
    [
        ("mitchell-schaeffer", -85 + 120 * NORMALIZED_BEAT),
        ("mitchell-schaeffer", 100 * NORMALIZED_BEAT),
        ("hodgkin-huxley", -0.065 + 0.1 * NORMALIZED_BEAT),
        ("hodgkin-huxley", NORMALIZED_BEAT),
    ],
)
def test_sweep_on_another_scale_raises_input_error(model, voltage):
    with pytest.raises(cx.InputError, match=f"but the voltage of {model} runs from about"):
        cx.Problem(model, cx.Sweep(TIMES, voltage, cx.Pacing(400, 1)))


@pytest.mark.parametrize(
    ("model", "voltage"),
    [
        ("mitchell-schaeffer", 0.01 * NORMALIZED_BEAT),
        ("mitchell-schaeffer", np.where(TIMES == 0, 50, NORMALIZED_BEAT)),
        ("hodgkin-huxley", -65 - 70 * NORMALIZED_BEAT),
    ],
    ids=["subthreshold", "artifact", "hyperpolarized"],
)
def test_unusual_sweep_on_model_scale_is_accepted(model, voltage):
    problem = cx.Problem(model, cx.Sweep(TIMES, voltage, cx.Pacing(400, 1)))
    np.testing.assert_array_equal(problem.observed, voltage)


def test_model_with_inaccurate_default_span_accepts_any_scale(line):
    problem = cx.Problem(line.model, cx.Sweep(TIMES, 0.5 * TIMES, cx.Pacing(400, 1)))
    np.testing.assert_array_equal(problem.observed, 0.5 * TIMES)
