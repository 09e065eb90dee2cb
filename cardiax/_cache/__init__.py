"""The disk cache of compiled code and of the numerics of imported models."""
