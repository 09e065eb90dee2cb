"""Samplers of a `LogDensity`, and the proposals that they share."""
