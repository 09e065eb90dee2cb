"""Measurements of plain arrays."""
