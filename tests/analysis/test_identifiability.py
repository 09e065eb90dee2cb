import numpy as np
import pytest

import cardiax as cx


@pytest.mark.slow
def test_identifiability_names_determined_ratio():
    model = cx.Model(
        lambda state, params, _: {"x": params.a / params.b},
        initial={"x": 0.0},
        params={"a": 1.0, "b": 1.0},
        priors={name: {"log_normal": [0, 1]} for name in ("a", "b")},
        step=1.0,
    )
    data = cx.synthesize(model, cx.Stimuli([]), times=np.arange(9.0), sigma=0.2, solver=cx.Solver())
    result = cx.identifiability(cx.fit(cx.Problem(model, data, {"sigma": 0.2})))
    assert result.narrowing.tolist() == pytest.approx([1 - 0.5**0.5] * 2, abs=0.05)
    assert result.combinations["combination"].tolist() in (["a / b^1"], ["b / a^1"])
    assert result.trade_offs["correlation"].item() > 0.99
