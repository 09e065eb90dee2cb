"""scikit-fda's modified band depth."""

import numpy as np
import skfda
from harness import measure_best_ms
from published import generate_random_walks
from skfda.exploratory.depth import ModifiedBandDepth

import cardiax as cx


def time_band_depth():
    curves = generate_random_walks()
    grid = skfda.FDataGrid(curves)
    # scikit-fda integrates over time, whereas cardiax takes the mean over the samples.
    assert np.allclose(ModifiedBandDepth()(grid), cx.band_depth(curves), atol=3e-3)
    return {"seconds": measure_best_ms(lambda: ModifiedBandDepth()(grid), repeats=2) / 1000}


TASKS = {"depth": time_band_depth}
