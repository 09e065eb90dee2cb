"""Data, priors and a model as a `Problem`, and the `LogDensity` that samplers evaluate."""
