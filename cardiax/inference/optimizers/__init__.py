"""Optimizers of a `LogDensity`."""
