"""Posteriors as netCDF in ArviZ's layout. docs/posterior.md describes the format."""
